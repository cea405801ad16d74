//! What works between a client and an agent works the same through two nodes.
//! `tests/frameworks` shows the same with real frameworks.

mod following;
mod manners;
mod requests;
mod results;

use a2a_mesh_harness::raw::RawAgent;
use a2a_mesh_harness::*;

use crate::{pair, with};

struct Path {
    caller: Caller,
    worker: Node,
    _home: Node,
}

/// Puts `agent` one hop from a caller. `worker` may go on in the agent's table.
async fn path_to(agent: &RawAgent, home: &str, worker: &str) -> Path {
    let (home, worker) = pair(home, &(agent.config() + worker), "raw").await;
    Path { caller: home.agent("raw"), worker, _home: home }
}

/// The task that one message gives, on default settings.
async fn outcome(agent: &RawAgent) -> Value {
    path_to(agent, "", "").await.caller.ask("go").await
}

fn answer_to(task: &Value, text: &str) -> Value {
    with(message(text), "taskId", task["id"].clone())
}

fn id(task: &Value) -> &str {
    task["id"].as_str().unwrap()
}
