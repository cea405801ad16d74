//! Black-box tests of the built binary. One test binary, because linking is slow.
#![cfg(test)]

mod accidents;
mod admission;
mod agents;
mod anywhere;
mod audit;
mod bad_input;
mod breakers;
mod callers;
mod cards;
mod cli;
mod command;
mod config;
mod confinement;
mod crashes;
mod delegation;
mod dialects;
mod doctor;
mod failover;
mod fairness;
mod files;
mod history;
mod import;
mod invites;
mod keepers;
mod leaks;
mod lifecycle;
mod limits;
mod listing;
mod membership;
mod mesh;
mod openclaw;
mod operations;
mod permissions;
mod propagation;
mod push;
mod released;
mod reload;
mod retries;
mod rogue;
mod routing;
mod stickiness;
mod store;
mod streams;
mod tasks;
mod transparency;
mod watching;

use a2a_mesh_harness::{Caller, MockAgent, Node, Value, output};
use futures::StreamExt;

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

/// An entry node, and a node for each of `replicas`, whose settings give it an agent named `work`.
async fn fleet(entry: &str, replicas: &[&str]) -> (Node, Vec<Node>) {
    let (entry, mut nodes) = (node("entry").joining(&[]).with(entry).started().await, Vec::new());
    for (number, settings) in replicas.iter().enumerate() {
        nodes.push(node(&format!("r{number}")).joining(&[&entry]).with(settings).started().await);
    }
    entry.sees("work", replicas.len()).await;
    (entry, nodes)
}

/// Sends `count` copies of `message` four at a time, and counts those that are answered with `answer`.
async fn answered(
    caller: &Caller,
    count: usize,
    message: impl Fn(usize) -> Value,
    answer: &str,
) -> usize {
    let tasks = futures::stream::iter(0..count)
        .map(|number| caller.send(message(number)))
        .buffer_unordered(4);
    tasks.filter(|task| std::future::ready(output(task) == answer)).count().await
}
