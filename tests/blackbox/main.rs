//! Black-box tests of the built binary. One test binary, because linking is slow.
#![cfg(test)]

mod accidents;
mod admission;
mod agents;
mod anywhere;
mod audit;
mod bad_input;
mod breakers;
mod browsers;
mod budgets;
mod callers;
mod cards;
mod chat;
mod cli;
mod coders;
mod command;
mod config;
mod confinement;
mod crashes;
mod credentials;
mod delegation;
mod dialects;
mod doctor;
mod failover;
mod fairness;
mod files;
mod finding;
mod fleet;
mod history;
mod import;
mod invites;
mod issuers;
mod keepers;
mod leaks;
mod lifecycle;
mod limits;
mod listing;
mod membership;
mod mesh;
mod models;
mod openclaw;
mod operations;
mod operator;
mod permissions;
mod propagation;
mod provider;
mod push;
mod registered;
mod released;
mod reload;
mod restores;
mod retries;
mod rogue;
mod routing;
mod setups;
mod sight;
mod stickiness;
mod store;
mod streams;
mod tasks;
mod traces;
mod transparency;
mod watching;

use a2a_mesh_harness::Node;

use self::setups::*;

const SHARES_STORE: bool = false;

fn node(name: &str) -> Node {
    Node::new(BINARY, name)
}

/// One that will be in no mesh.
fn lone_node() -> Node {
    node("alone")
}

async fn back_up(node: &Node) {
    let file = node.path("backup.tar");
    assert_eq!(node.run(&["backup", "--out", file.to_str().unwrap()]).await.code, 0);
}

/// Restarts `node` on its backup, and returns what the operator is told.
async fn restore(node: &mut Node, flags: &[&str]) -> String {
    let file = node.path("backup.tar");
    node.stop().await;
    std::fs::remove_dir_all(node.path("data")).unwrap();
    let restored =
        node.run(&[&["restore", "--from", file.to_str().unwrap()], flags].concat()).await;
    assert_eq!(restored.code, 0, "{}", restored.stderr);
    node.start().await;
    restored.stdout
}
