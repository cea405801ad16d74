//! The nodes and settings that many tests begin with, whichever store `crate::node` gives them.

use a2a_mesh_harness::{Caller, MockAgent, Node, Value, output};
use futures::StreamExt;

use crate::{lone_node, node};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_a2a-mesh");
pub(crate) const ECHO: &str = "[[agents]]\nname = 'echo'\nkind = 'echo'\n";
pub(crate) const CALLERS: &str =
    "callers = [{ name = 'one', token = 'token-1' }, { name = 'two', token = 'token-2' }]\n";

/// A running node that is in no mesh.
pub(crate) async fn alone(settings: &str) -> Node {
    lone_node().with(settings).started().await
}

/// Two running nodes. The home can reach `agent` on the worker.
pub(crate) async fn pair(home: &str, worker: &str, agent: &str) -> (Node, Node) {
    let worker = node("worker").joining(&[]).with(worker).started().await;
    let home = node("home").joining(&[&worker]).with(home).started().await;
    home.sees(agent, 1).await;
    (home, worker)
}

/// A mock agent named `mock`, one hop from the home. `worker` may go on in the agent's table.
pub(crate) async fn hop(home: &str, worker: &str) -> (Node, Node, MockAgent) {
    let agent = MockAgent::start().await;
    let (home, worker) = pair(home, &(agent.config("mock") + worker), "mock").await;
    (home, worker, agent)
}

/// `message` with one more field.
pub(crate) fn with(
    mut message: serde_json::Value,
    key: &str,
    value: impl Into<serde_json::Value>,
) -> serde_json::Value {
    message[key] = value.into();
    message
}

/// An entry node, and a node for each of `replicas`, whose settings give it an agent named `work`.
pub(crate) async fn fleet(entry: &str, replicas: &[&str]) -> (Node, Vec<Node>) {
    let (entry, mut nodes) = (node("entry").joining(&[]).with(entry).started().await, Vec::new());
    for (number, settings) in replicas.iter().enumerate() {
        nodes.push(node(&format!("r{number}")).joining(&[&entry]).with(settings).started().await);
    }
    entry.sees("work", replicas.len()).await;
    (entry, nodes)
}

/// Sends `count` copies of `message` four at a time, and counts those that are answered with `answer`.
pub(crate) async fn answered(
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

/// A node with no secret and no bootstrap list, which always has a store of its own.
pub(crate) fn invited(token: &str, settings: &str) -> Node {
    let mut edge = Node::new(BINARY, "unnamed");
    edge.set(&format!("mesh.listen = ['{}']", edge.tcp()));
    edge.environment = vec![("A2A_MESH_JOIN", token.into())];
    edge.with(settings)
}
