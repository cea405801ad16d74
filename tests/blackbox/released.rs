//! Data folders that released versions wrote open whole.
//!
//! `format-1.tar.gz` has those of a core node that was killed and of an invited node that was
//! stopped, and `expected.json`, with the tasks as their caller last saw them.

use std::fs;
use std::process::Command;

use a2a_mesh_harness::*;

use crate::{ECHO, node, with};

const FORMAT_1: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/blackbox/released/format-1.tar.gz");
/// Nothing in the sample may expire, however old it gets.
const FOR_EVER: &str = "mesh.forget_after = '36500d'\n\
    tasks = { ttl = '36500d', deadline = '36500d', input_wait = '36500d' }\n";

fn token(caller: &str) -> String {
    format!("tok-{caller}-0123456789abcdef")
}

#[tokio::test]
async fn format_1_opens_whole() {
    let (core, agent) = (node("dc").joining(&[]), MockAgent::start().await);
    let mut unpack = Command::new("tar");
    unpack
        .args(["--strip-components=1", "--no-same-owner", "-xzf", FORMAT_1, "-C"])
        .arg(core.path(""));
    assert!(unpack.status().unwrap().success());
    let expected: Value =
        serde_json::from_slice(&fs::read(core.path("expected.json")).unwrap()).unwrap();
    let tasks = &expected["tasks"];
    let callers =
        ["alice", "bob"].map(|it| format!("[[callers]]\nname = '{it}'\ntoken = '{}'\n", token(it)));
    let core = core
        .with(&format!("node.data_dir = 'dc'\nmesh.secret = {}\n{FOR_EVER}", expected["secret"]))
        .with(&format!("{}{ECHO}{}", callers.concat(), agent.config("chat")))
        .started()
        .await;
    let [alice, bob] = ["alice", "bob"].map(|it| core.agent("echo").token(&token(it)));

    for (name, task) in tasks.as_object().unwrap() {
        let get = json!({ "id": task["id"] });
        assert_eq!(alice.result("GetTask", get.clone()).await, *task, "{name}");
        assert_eq!(bob.error("GetTask", get).await.0, -32001);
    }
    let hook = json!({ "taskId": tasks["question"]["id"], "id": "hook" });
    assert_eq!(alice.result("GetTaskPushNotificationConfig", hook).await["id"], "hook");
    let again = with(message("pay 17"), "messageId", "m17");
    assert_eq!(alice.header("idempotency-key", "key-17").send(again).await, tasks["keyed"]);

    let chat = core.agent("chat").token(&token("alice"));
    for (name, context) in expected["contexts at the agent"].as_object().unwrap() {
        chat.submit(with(message("more"), "contextId", tasks[name]["contextId"].clone())).await;
        assert_eq!(agent.next_turn().await.message()["contextId"], *context, "{name}");
    }

    let (folder, seed, port) = (core.path("edge"), core.tcp(), ports(1));
    let mesh =
        format!("listen = ['/ip4/127.0.0.1/tcp/{port}'], bootstrap = ['{seed}'], mdns = false");
    let _edge = node("edge")
        .with(&format!("node.data_dir = {folder:?}\nmesh = {{ {mesh} }}"))
        .with(&format!("{FOR_EVER}{}", command_agent("shout", "tr a-z A-Z")))
        .started()
        .await;
    assert_eq!(output(&alice.settled(tasks["held"]["id"].as_str().unwrap()).await), "LATER");
}
