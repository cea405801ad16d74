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

use std::rc::Rc;

use a2a_mesh_harness::Node;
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
