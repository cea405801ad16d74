//! What the tools return. A host shows its model the text or the structured content, so each of
//! the two has the answer and says what to do next.

use a2a_mesh_actors::catalog::Listed;
use a2a_mesh_proto::a2a::TaskState;
use rmcp::model::CallToolResult;
use serde_json::json;

use crate::delegation::{Entry, Page, Progress};
use crate::mcp;

/// The arguments of `a2a_delegate` that lead to a task's context again.
pub(super) struct Conversation {
    pub(super) name: String,
    /// As the model gave it. A skill's context is not that of the agent which has the skill.
    pub(super) agent: String,
    /// The node made up the name.
    pub(super) is_new: bool,
}

pub(super) fn agents(agents: &[Listed], query: &str) -> CallToolResult {
    let line = |Listed { name, description, skills, available }: &Listed| {
        let away = if *available { "" } else { " Offline now: a task for it waits." };
        format!("- {name}: {description} Skills: {}.{away}\n", skills.join(", "))
    };
    let text = if agents.is_empty() && !query.trim().is_empty() {
        "No agent fits these words. Call again with no query to see all.".into()
    } else if agents.is_empty() {
        "There is no agent that you may delegate to.".into()
    } else {
        agents.iter().map(line).collect()
    };
    mcp::result(true, text, json!({ "agents": agents }))
}

pub(super) fn task(progress: &Progress, conversation: Option<&Conversation>) -> CallToolResult {
    let Progress { id, agent, state, answer, is_answer_refused, .. } = progress;
    let who = agent.as_deref().unwrap_or("the agent");
    let next = next_step(progress);
    let mut text = match state {
        TaskState::Completed => answer.clone(),
        state if state.is_terminal() => format!("Task {id} of {who} is {state}. {answer}"),
        state if state.is_interrupted() => format!("{answer}\n\n[Task {id} is {state}. {next}]"),
        state => format!("Task {id} of {who} is still {state}. {next} {answer}"),
    };
    text.truncate(text.trim_end().len());
    let is_ok = !matches!(state, TaskState::Failed | TaskState::Rejected) && !is_answer_refused;
    let mut details = json!({ "ok": is_ok, "task_id": id, "agent": agent, "state": state.name(), "answer": answer, "next": next });
    if *is_answer_refused {
        details["answer_refused"] = true.into();
    }
    if let Some(Conversation { name, agent, is_new }) = conversation {
        details["conversation"] = name.as_str().into();
        details["next"] =
            format!("{next} The conversation is {name:?}, with agent {agent:?}.").into();
        if *is_new {
            text += &format!("\n\n[To continue, pass conversation \"{name}\".]");
        }
    }
    mcp::result(is_ok, text, details)
}

fn next_step(progress: &Progress) -> String {
    let refusal = if progress.is_answer_refused {
        "The agent refused your answer, and its question stands. "
    } else {
        ""
    };
    let form = if progress.asks_with_data {
        " The question is data, so the agent may want `data` rather than `message`."
    } else {
        ""
    };
    match progress.state {
        TaskState::InputRequired => format!("{refusal}Reply with a2a_answer and this task_id, or with a2a_delegate in the same conversation.{form}"),
        TaskState::AuthRequired => format!("{refusal}Tell the user what the agent needs, and send no credentials. When that is done, call a2a_wait with this task_id, or a2a_answer if the agent asks for a reply.{form}"),
        TaskState::Failed | TaskState::Rejected => "Tell the user why. If the outcome is unknown, the work may have been done: ask before you repeat it.".into(),
        TaskState::Completed | TaskState::Canceled => "The task is over. To continue, call a2a_delegate with the same agent and conversation.".into(),
        _ => "Call a2a_wait with this task_id; do not send the message again.".into(),
    }
}

pub(super) fn tasks(Page { entries, next }: &Page) -> CallToolResult {
    let mut text = String::new();
    let mut tasks = Vec::new();
    for Entry { id, agent, state, updated, request } in entries {
        let next = match state {
            state if state.is_terminal() => "a2a_wait gives its result.",
            state if state.is_interrupted() => {
                "a2a_wait gives its question, and a2a_answer replies."
            }
            _ => "a2a_wait waits for it, and a2a_cancel stops it.",
        };
        text += &format!("- Task {id} of {agent} is {state}: {request:?}. {next}\n");
        tasks.push(json!({ "task_id": id, "agent": agent, "state": state.name(), "updated": updated, "request": request, "next": next }));
    }
    let mut details = json!({ "tasks": tasks });
    if !next.is_empty() {
        let more = format!("There may be older tasks: call a2a_tasks again with page {next:?}.");
        text += &more;
        details["page"] = next.as_str().into();
        details["next"] = more.into();
    } else if entries.is_empty() {
        text += "There is no such task.";
    }
    mcp::result(true, text, details)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_answer_is_an_error_that_gives_the_reason_and_the_question_again() {
        let parts = json!([{ "text": "the agent refused the answer: send data" }, { "data": { "id": "7" }, "metadata": { "kind": "approval" } }]);
        let message = json!({ "parts": parts, "metadata": { "a2a-mesh/cause": "answer-refused" } });
        let waiting = json!({ "id": "t", "status": { "state": "TASK_STATE_INPUT_REQUIRED", "message": message } });
        let waiting = serde_json::from_str(&waiting.to_string()).unwrap();
        let result = task(&Progress::of(&waiting, None, 1000), None);
        assert_eq!(result.is_error, Some(true));
        let details = result.structured_content.unwrap();
        assert_eq!(
            (&details["state"], &details["answer_refused"]),
            (&json!("input-required"), &json!(true))
        );
        for shown in [details.to_string(), serde_json::to_string(&result.content).unwrap()] {
            for part in [
                "send data",
                r#"{\"id\":\"7\"}"#,
                "approval",
                "its question stands",
                "a2a_answer",
                "`data`",
            ] {
                assert!(shown.contains(part), "{part} is not in {shown}");
            }
        }
    }
}
