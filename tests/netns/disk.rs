//! A full disk.

use std::path::PathBuf;

use a2a_mesh_harness::lab::sh;
use a2a_mesh_harness::*;

use crate::{ECHO, node};

struct Mount(PathBuf);

impl Mount {
    /// A small volume as the node's data folder.
    fn small(node: &Node) -> Self {
        let data = node.path("data");
        sh(&format!("mkdir {data:?}; mount -t tmpfs -o size=14m tmpfs {data:?}"));
        Self(data)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        sh(&format!("umount --lazy {:?}", self.0));
    }
}

#[tokio::test]
async fn a_full_disk_refuses_new_tasks_and_loses_no_acknowledged_one() {
    let agent = MockAgent::start().await;
    let mut node = node("full").with(&format!("{ECHO}{}", agent.config("mock")));
    let data = Mount::small(&node);
    sh(&format!("head -c 7m /dev/zero >{:?}/ballast", data.0));
    node.start().await;
    let running = node.agent("mock").submit(message("running")).await;
    node.at("").task_when(&running, |task| state(task) == "WORKING").await;

    let (text, mut acknowledged) = ("x".repeat(20_000), Vec::new());
    let refusal = loop {
        let send =
            json!({ "message": message(&text), "configuration": { "returnImmediately": true } });
        let reply = node.at("").rpc("SendMessage", send).await;
        match reply.json()["result"]["task"]["id"].as_str() {
            Some(id) => acknowledged.push(id.to_owned()),
            None => break reply,
        }
    };
    assert_eq!(refusal.status, 503);
    assert_has(refusal.text, "the disk is full");
    agent.next_turn().await.answer(&text);
    for id in &acknowledged {
        assert_eq!(node.at("").task(id).await["history"][0]["parts"][0]["text"], text);
    }

    std::fs::remove_file(data.0.join("ballast")).unwrap();
    for id in acknowledged.iter().chain([&running]) {
        assert!(output(&node.at("").settled(id).await) == text);
    }
    node.kill();
    node.start().await;
    assert_eq!(
        node.at("").result("ListTasks", json!({ "pageSize": 1 })).await["totalSize"],
        acknowledged.len() + 1
    );
}

#[tokio::test]
async fn a_full_volume_is_not_ready_and_recovers_once_its_tasks_expire() {
    let mut node =
        node("full").with(&format!("tasks = {{ ttl = '8s', sweep_interval = '100ms' }}\n{ECHO}"));
    let _data = Mount::small(&node);
    node.start().await;
    let is_accepted = async |length| {
        let send = json!({ "message": message(&"x".repeat(length)), "configuration": { "returnImmediately": true } });
        node.at("").rpc("SendMessage", send).await.status == 200
    };
    let is_ready = async || node.admin().get("/readyz").await.status == 200;
    while is_accepted(100_000).await {}
    until("the node to say so", async || !is_accepted(1).await && !is_ready().await).await;
    // No send prompts it, since a balancer gives it none.
    until("the node to be ready", is_ready).await;
    until("room", async || is_accepted(100_000).await).await;
}
