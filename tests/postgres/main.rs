//! Nodes on a real PostgreSQL. Each test has a server of its own, on loopback.
#![cfg(test)]

#[path = "../blackbox/budgets.rs"]
mod budgets;
mod connecting;
#[path = "../blackbox/crashes.rs"]
mod crashes;
mod disposable;
mod failures;
#[path = "../blackbox/fleet.rs"]
mod fleet;
#[path = "../blackbox/listing.rs"]
mod listing;
#[path = "../blackbox/models.rs"]
mod models;
mod moving;
#[path = "../blackbox/operator.rs"]
mod operator;
#[path = "../blackbox/push.rs"]
mod push;
#[path = "../blackbox/restores.rs"]
mod restores;
#[path = "../blackbox/retries.rs"]
mod retries;
mod server;
#[path = "../blackbox/setups.rs"]
#[expect(dead_code, reason = "other black-box tests use the rest")]
mod setups;
#[path = "../blackbox/streams.rs"]
mod streams;
mod takeover;
#[path = "../blackbox/tasks.rs"]
mod tasks;

use std::process::Command;
use std::rc::Rc;

use a2a_mesh_harness::{Node, assert_has};
use a2a_mesh_store::{Address, Database};
use ed25519_dalek::SigningKey;

use self::server::Postgres;
use self::setups::*;

const SHARES_STORE: bool = true;

thread_local! {
    static SERVER: Rc<Postgres> = Postgres::start().into();
}

/// That of the test on this thread.
fn server() -> Rc<Postgres> {
    SERVER.with(Rc::clone)
}

fn node_at(url: &str, name: &str) -> Node {
    Node::new(BINARY, name).with(&format!("store.url = '{url}'"))
}

fn node(name: &str) -> Node {
    node_at(&server().url("mesh"), name)
}

fn lone_node() -> Node {
    node_at(&server().new_database(), "alone")
}

/// A running core node, which finds the others through the database.
async fn core(name: &str, settings: &str) -> Node {
    node(name).joining(&[]).with("mesh.mdns = false").with(settings).started().await
}

/// A running invited node.
async fn edge(token: &str, settings: &str) -> Node {
    invited(token, settings).started().await
}

#[tokio::test]
async fn it_keeps_the_contract_of_a_shared_store() {
    let (folder, key) = (tempfile::tempdir().unwrap(), SigningKey::from_bytes(&[7; 32]));
    let address = Address::parse(&server().url("mesh"), folder.path()).unwrap();
    let [a, b] = a2a_mesh_contract::NODES.map(|node| {
        Database::join(address.clone(), node, std::slice::from_ref(&key), folder.path())
    });
    let (a, b) = tokio::try_join!(a, b).unwrap();
    a2a_mesh_contract::check_shared([&a, &b]).await.unwrap();
}

/// Runs one of PostgreSQL's own programs on the database of `node`.
fn client(program: &str, node: &Node, args: &[&str]) {
    let config: toml::Table =
        std::fs::read_to_string(node.path("node.toml")).unwrap().parse().unwrap();
    let url = config["store"]["url"].as_str().unwrap();
    let output = Command::new(program).args(["--dbname", url]).args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

async fn back_up(node: &Node) {
    let file = node.path("mesh.dump");
    let args = ["--schema", "a2a_mesh", "--format", "custom", "--file", file.to_str().unwrap()];
    client("pg_dump", node, &args);
}

/// Restarts `node` on its backup, and returns what the operator is told.
async fn restore(node: &mut Node, flags: &[&str]) -> String {
    let file = node.path("mesh.dump");
    let command = [&["store", "restored"], flags].concat();
    assert_has(node.run(&command).await.stderr, "stop them all first");
    node.stop().await;
    client("psql", node, &["-c", "DROP SCHEMA IF EXISTS a2a_mesh CASCADE"]);
    assert_has(node.run(&command).await.stderr, "restore the backup first");
    client("pg_restore", node, &["--single-transaction", "--no-owner", file.to_str().unwrap()]);
    let restored = node.run(&command).await;
    assert_eq!(restored.code, 0, "{}", restored.stderr);
    node.start().await;
    restored.stdout
}
