//! A request for permission as a question, and a caller's words as its answer. It does no I/O.

use std::path::Path;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Content, Message, Part};
use a2a_mesh_proto::json::Json;
use agent_client_protocol::v1::schema::{
    ContentBlock, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    SelectedPermissionOutcome, ToolCall, ToolCallContent, ToolKind,
};
use serde_json::{Value, json};
use similar::TextDiff;

use super::progress::{below, paths};

/// The first word of each is the one that a question shows.
const WORDS: [(PermissionOptionKind, &[&str]); 4] = [
    (PermissionOptionKind::AllowOnce, &["yes", "y", "allow", "approve"]),
    (PermissionOptionKind::AllowAlways, &["always"]),
    (PermissionOptionKind::RejectOnce, &["no", "n", "deny", "reject"]),
    (PermissionOptionKind::RejectAlways, &["never"]),
];

/// After this long a diff is made less neatly.
const DIFF_TIME: Duration = Duration::from_millis(200);

/// The caller approves what it sees, so the text has all that the agent says of the call.
pub(super) fn question(call: &ToolCall, options: &[PermissionOption]) -> Vec<Part> {
    let mut lines = vec![format!("The agent asks for permission: {}", call.title)];
    lines.extend(paths(call).into_iter().map(|it| it.display().to_string()));
    let mut has_diff = false;
    for content in &call.content {
        match content {
            ToolCallContent::Diff(diff) => {
                let old = diff.old_text.as_deref().unwrap_or_default();
                let changes =
                    TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, &*diff.new_text);
                let path = diff.path.to_string_lossy();
                lines.push(changes.unified_diff().header(&path, &path).to_string());
                has_diff = true;
            }
            ToolCallContent::Content(it) if let ContentBlock::Text(it) = &it.content => {
                lines.push(it.text.clone());
            }
            _ => {}
        }
    }
    // An edit's input only repeats its diff.
    let is_shown = has_diff && call.kind == ToolKind::Edit;
    let input = call.raw_input.as_ref().filter(|it| **it != json!({}) && !is_shown);
    lines.extend(input.map(Value::to_string));
    let offered = WORDS.iter().filter_map(|(kind, words)| match only(options, *kind) {
        Some(option) => Some(format!("{} ({})", words[0], option.name)),
        None => (*kind == PermissionOptionKind::RejectOnce).then(|| words[0].into()),
    });
    let is_unnamed = |it: &&PermissionOption| only(options, it.kind) != Some(it);
    let others =
        options.iter().filter(is_unnamed).map(|it| format!("{} ({})", it.option_id, it.name));
    lines.push(format!("Answer {}.", Vec::from_iter(offered.chain(others)).join(", or ")));
    let data = json!({ "toolCallId": call.tool_call_id, "kind": call.kind, "rawInput": input, "options": options });
    vec![Part::text(lines.join("\n")), Part::new(Content::Data(Json::of(&data)))]
}

/// Absent unless `answer` says one thing and nothing else: "yes, but…" approves nothing, and
/// neither does an answer that names another call than `call`.
pub(super) fn choice(
    answer: &Message,
    call: &str,
    options: &[PermissionOption],
) -> Option<RequestPermissionOutcome> {
    let by_id = |id: &str| options.iter().find(|it| &*it.option_id.0 == id).map(select);
    let [part] = &answer.parts[..] else { return None };
    let text = match &part.content {
        Content::Data(data) => {
            let data: Value = serde_json::from_str(data.as_str()).ok()?;
            return by_id(data["optionId"].as_str().filter(|_| data["toolCallId"] == call)?);
        }
        _ => part.as_text()?.trim(),
    };
    let word = text.trim_end_matches(['.', '!']).to_lowercase();
    // The words come first, so that no agent can give "no" another meaning.
    match WORDS.iter().find(|(_, words)| words.contains(&&*word)) {
        Some((PermissionOptionKind::RejectOnce, _)) => Some(
            (options.iter().find(|it| it.kind == PermissionOptionKind::RejectOnce))
                .map_or(RequestPermissionOutcome::Cancelled, select),
        ),
        Some((kind, _)) => only(options, *kind).map(select),
        None => by_id(text),
    }
}

/// Allows this one call, if it is of an `approved` kind. One that works on files must also name
/// them, and only such as are below `work`.
pub(super) fn approval(
    call: &ToolCall,
    options: &[PermissionOption],
    approved: &[ToolKind],
    work: &Path,
) -> Option<RequestPermissionOutcome> {
    let paths = paths(call);
    let is_inside = matches!(call.kind, ToolKind::Execute | ToolKind::Fetch)
        || (!paths.is_empty() && paths.iter().all(|it| below(work, it).is_some()));
    let once = only(options, PermissionOptionKind::AllowOnce);
    once.filter(|_| approved.contains(&call.kind) && is_inside).map(select)
}

/// With several of a kind, a word would not say which is meant.
fn only(options: &[PermissionOption], kind: PermissionOptionKind) -> Option<&PermissionOption> {
    let mut options = options.iter().filter(|it| it.kind == kind);
    options.next().filter(|_| options.next().is_none())
}

fn select(option: &PermissionOption) -> RequestPermissionOutcome {
    RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone()))
}

#[cfg(test)]
mod tests {
    use PermissionOptionKind::*;
    use agent_client_protocol::v1::schema::Diff;

    use super::*;

    fn chosen(text: &str, options: &[(&'static str, PermissionOptionKind)]) -> Option<String> {
        let options = options.iter().map(|(id, kind)| PermissionOption::new(*id, "", *kind));
        choice(&Message::from_agent(text), "c", &Vec::from_iter(options)).map(|it| match it {
            RequestPermissionOutcome::Selected(it) => it.option_id.to_string(),
            _ => "cancelled".into(),
        })
    }

    #[test]
    fn only_a_plain_answer_chooses() {
        let usual = [("1", AllowOnce), ("2", AllowAlways), ("3", RejectOnce)];
        for (text, id) in [(" Yes.\n", "1"), ("always", "2"), ("NO", "3"), ("2", "2")] {
            assert_eq!(chosen(text, &usual).unwrap(), id);
        }
        for text in ["", "yes, but only the first", "not yes", "never", "yes?"] {
            assert_eq!(chosen(text, &usual), None, "{text}");
        }
    }

    #[test]
    fn a_question_shows_only_the_lines_that_change() {
        let old = String::from_iter((0..2000).map(|it| format!("line {it}\n")));
        let diff = Diff::new("a.txt", old.replace("line 70\n", "new\n")).old_text(old);
        let call = ToolCall::new("c", "edit").kind(ToolKind::Edit).content(vec![diff.into()]);
        let parts = question(&call, &[]);
        assert!(parts[0].as_text().unwrap().contains("\n-line 70\n+new\n"));
        assert!(parts.iter().map(Part::size).sum::<usize>() < 1000);
    }

    #[test]
    fn a_word_never_gives_more_than_it_says() {
        assert_eq!(chosen("yes", &[("yes", AllowAlways)]), None);
        assert_eq!(chosen("no", &[("no", AllowOnce)]).unwrap(), "cancelled");
        assert_eq!(chosen("always", &[("tool", AllowAlways), ("server", AllowAlways)]), None);
    }
}
