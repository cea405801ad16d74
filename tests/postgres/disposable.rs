//! Core nodes that share a database are one home, and any of them can be replaced.

use std::collections::BTreeSet;

use a2a_mesh_harness::*;
use futures::future::join_all;

use crate::{ECHO, core, edge, server, with};

#[tokio::test]
async fn nodes_that_start_at_once_make_one_schema_meet_and_agree_on_every_key() {
    let names = ["a", "b", "c", "d"];
    let nodes = join_all(names.map(|name| core(name, ECHO))).await;
    let send = async |node: &Node, key: usize| {
        node.agent("echo").header("idempotency-key", &key.to_string()).ask(&key.to_string()).await["id"].to_string()
    };
    join_all(nodes.iter().map(|node| node.sees("echo", 4))).await;
    let ids = join_all((0..20).flat_map(|key| nodes.iter().map(move |node| send(node, key)))).await;
    assert_eq!(BTreeSet::from_iter(ids).len(), 20);
    let other = json!({ "message": message("something else") });
    assert_eq!(
        nodes[3].agent("echo").header("idempotency-key", "0").error("SendMessage", other).await.0,
        -32044
    );

    let last = nodes.into_iter().next_back().unwrap();
    assert_eq!(last.at("").result("ListTasks", json!({})).await["totalSize"], 20);
    assert_eq!(
        output(&last.agent("echo").header("idempotency-key", "new").ask("alone").await),
        "alone"
    );
}

#[tokio::test]
async fn invites_grants_and_revocations_outlast_every_core_node() {
    let mut old = core("old", "").await;
    let address = old.host_and_port();
    let [first, later, doomed] = [
        old.invite(&["--name", "first"]).await,
        old.invite(&["--name", "later", "--agents", "till"]).await,
        old.invite(&["--name", "doomed"]).await,
    ];
    let (_first, mut doomed) = (edge(&first, ECHO).await, edge(&doomed, "").await);
    assert_eq!(old.run(&["grant", "first", "--agents", "echo"]).await.code, 0);
    doomed.stop().await;
    assert_eq!(old.run(&["revoke", "doomed"]).await.code, 0);
    old.stop().await;

    // As behind a name or a load balancer, a new node answers at the old address.
    let new = core("new", &format!("mesh.listen = ['{address}']")).await;
    new.sees("echo", 1).await;
    assert_eq!(output(&new.agent("echo").ask("hi").await), "hi");
    let _later = edge(&later, &command_agent("till", "cat")).await;
    new.sees("till", 1).await;
    doomed.start().await;
    until("the refusal", async || doomed.log().contains("revoked")).await;
}

#[tokio::test]
async fn a_node_that_has_been_replaced_leaves_no_entry() {
    let (gone, stays) = (core("gone", ECHO).await, core("stays", ECHO).await);
    let edge = edge(&stays.invite(&["--name", "box"]).await, "").await;
    until("the box to know it", async || edge.peer("gone").await["state"] == "alive").await;
    drop(gone);
    until("its death", async || stays.peer("gone").await["state"] == "dead").await;
    for node in [&stays, &edge] {
        until("it to be forgotten", async || node.peer("gone").await.is_null()).await;
    }
    let rows =
        "SELECT (SELECT count(*) FROM a2a_mesh.members), (SELECT count(*) FROM a2a_mesh.leases)";
    until("its rows to go", async || server().query("mesh", rows) == "2|1").await;
}

#[tokio::test]
async fn text_of_any_kind_and_size_is_stored_as_it_is() {
    let node = core("a", ECHO).await;
    let context = "'); DROP TABLE tasks; \0 é";
    let large = "\0é".repeat(300_000);
    let task = node.at("").send(with(message(&large), "contextId", context)).await;
    assert!(output(&node.at("").task(task["id"].as_str().unwrap()).await) == large);
    assert_eq!(
        node.at("").result("ListTasks", json!({ "contextId": context, "historyLength": 0 })).await
            ["totalSize"],
        1
    );
    assert_eq!(node.at("").error("GetTask", json!({ "id": "\0" })).await.0, -32001);
    let shown = node.run(&["tasks", "--json"]).await.json();
    assert_eq!(shown[0]["id"], task["id"]);
    assert_has(
        node.run(&["tasks", task["id"].as_str().unwrap()]).await.stdout,
        "too large to show",
    );
}
