//! Black-box tests of the built binary. One test binary, because linking is slow.
#![cfg(test)]

mod agents;
mod anywhere;
mod bad_input;
mod callers;
mod cards;
mod cli;
mod command;
mod config;
mod crashes;
mod dialects;
mod files;
mod invites;
mod lifecycle;
mod listing;
mod membership;
mod mesh;
mod push;
mod streams;
mod tasks;

use a2a_mesh_harness::{MockAgent, Node};

const BINARY: &str = env!("CARGO_BIN_EXE_a2a-mesh");
const ECHO: &str = "[[agents]]\nname = 'echo'\nkind = 'echo'\n";
const CALLERS: &str =
    "callers = [{ name = 'one', token = 'token-1' }, { name = 'two', token = 'token-2' }]\n";

fn node(name: &str) -> Node {
    Node::new(BINARY, name)
}

/// A running node that is in no mesh.
async fn alone(settings: &str) -> Node {
    node("alone").with(settings).started().await
}

/// Two running nodes. The home can reach `agent` on the worker.
async fn pair(home: &str, worker: &str, agent: &str) -> (Node, Node) {
    let worker = node("worker").joining(&[]).with(worker).started().await;
    let home = node("home").joining(&[&worker]).with(home).started().await;
    home.sees(agent, 1).await;
    (home, worker)
}

/// A mock agent named `mock`, one hop from the home. `worker` may go on in the agent's table.
async fn hop(home: &str, worker: &str) -> (Node, Node, MockAgent) {
    let agent = MockAgent::start().await;
    let (home, worker) = pair(home, &(agent.config("mock") + worker), "mock").await;
    (home, worker, agent)
}

/// `message` with one more field.
fn with(
    mut message: serde_json::Value,
    key: &str,
    value: impl Into<serde_json::Value>,
) -> serde_json::Value {
    message[key] = value.into();
    message
}
