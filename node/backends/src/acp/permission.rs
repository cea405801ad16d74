//! A request for permission as a question, and a caller's words as its answer. It does no I/O.

use a2a_mesh_proto::a2a::{Content, Message, Part};
use a2a_mesh_proto::json::Json;
use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, SelectedPermissionOutcome,
    ToolCall, ToolCallContent,
};
use serde_json::{Value, json};

/// The first word of each is the one that a question shows.
const WORDS: [(PermissionOptionKind, &[&str]); 4] = [
    (PermissionOptionKind::AllowOnce, &["yes", "y", "allow", "approve"]),
    (PermissionOptionKind::AllowAlways, &["always"]),
    (PermissionOptionKind::RejectOnce, &["no", "n", "deny", "reject"]),
    (PermissionOptionKind::RejectAlways, &["never"]),
];

/// All that the agent says of the call is shown, since the caller approves what it sees.
pub(super) fn question(call: &ToolCall, options: &[PermissionOption]) -> Vec<Part> {
    let mut lines = vec![format!("The agent asks for permission: {}", call.title)];
    let input = call.raw_input.as_ref().filter(|it| **it != json!({}));
    lines.extend(input.map(Value::to_string));
    for content in &call.content {
        if let ToolCallContent::Diff(diff) = content
            && input.is_none()
        {
            let old = diff.old_text.iter().flat_map(|it| it.lines());
            lines.push(diff.path.display().to_string());
            lines.extend(old.map(|it| format!("-{it}")));
            lines.extend(diff.new_text.lines().map(|it| format!("+{it}")));
        }
    }
    let offered = WORDS.iter().filter_map(|(kind, words)| match only(options, *kind) {
        Some(option) => Some(format!("{} ({})", words[0], option.name)),
        None => (*kind == PermissionOptionKind::RejectOnce).then(|| words[0].into()),
    });
    let is_unnamed = |it: &&PermissionOption| only(options, it.kind) != Some(it);
    let others =
        options.iter().filter(is_unnamed).map(|it| format!("{} ({})", it.option_id, it.name));
    lines.push(format!("Answer {}.", Vec::from_iter(offered.chain(others)).join(", or ")));
    let data = json!({ "toolCall": call, "options": options });
    vec![Part::text(lines.join("\n")), Part::new(Content::Data(Json::of(&data)))]
}

/// Absent unless `answer` says one thing and nothing else: "yes, but…" approves nothing.
pub(super) fn choice(
    answer: &Message,
    options: &[PermissionOption],
) -> Option<RequestPermissionOutcome> {
    let by_id = |id: &str| options.iter().find(|it| &*it.option_id.0 == id).map(select);
    let [part] = &answer.parts[..] else { return None };
    let text = match &part.content {
        Content::Data(data) => {
            return by_id(serde_json::from_str::<Value>(data.as_str()).ok()?["optionId"].as_str()?);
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

/// Allows this one call, if the agent offers that.
pub(super) fn approval(options: &[PermissionOption]) -> Option<RequestPermissionOutcome> {
    only(options, PermissionOptionKind::AllowOnce).map(select)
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

    use super::*;

    fn chosen(text: &str, options: &[(&'static str, PermissionOptionKind)]) -> Option<String> {
        let options = options.iter().map(|(id, kind)| PermissionOption::new(*id, "", *kind));
        choice(&Message::from_agent(text), &Vec::from_iter(options)).map(|it| match it {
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
    fn a_word_never_gives_more_than_it_says() {
        assert_eq!(chosen("yes", &[("yes", AllowAlways)]), None);
        assert_eq!(chosen("no", &[("no", AllowOnce)]).unwrap(), "cancelled");
        assert_eq!(chosen("always", &[("tool", AllowAlways), ("server", AllowAlways)]), None);
    }
}
