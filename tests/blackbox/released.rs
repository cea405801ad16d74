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

/// The core node with its folder, not yet started, and what its caller last saw.
fn sample() -> (Node, Value) {
    let core = node("dc").joining(&[]);
    let mut unpack = Command::new("tar");
    unpack
        .args(["--strip-components=1", "--no-same-owner", "-xzf", FORMAT_1, "-C"])
        .arg(core.path(""));
    assert!(unpack.status().unwrap().success());
    let expected: Value =
        serde_json::from_slice(&fs::read(core.path("expected.json")).unwrap()).unwrap();
    let callers =
        ["alice", "bob"].map(|it| format!("[[callers]]\nname = '{it}'\ntoken = '{}'\n", token(it)));
    let core = core
        .with(&format!("node.data_dir = 'dc'\nmesh.secret = {}\n{FOR_EVER}", expected["secret"]))
        .with(&callers.concat());
    (core, expected)
}

async fn start_edge(core: &Node) -> Node {
    let (folder, seed, port) = (core.path("edge"), core.tcp(), ports(1));
    let mesh =
        format!("listen = ['/ip4/127.0.0.1/tcp/{port}'], bootstrap = ['{seed}'], mdns = false");
    node("edge")
        .with(&format!("node.data_dir = {folder:?}\nmesh = {{ {mesh} }}"))
        .with(&format!("{FOR_EVER}{}", command_agent("shout", "tr a-z A-Z")))
        .started()
        .await
}

#[tokio::test]
async fn format_1_opens_whole() {
    let ((core, expected), agent) = (sample(), MockAgent::start().await);
    let tasks = &expected["tasks"];
    let core = core.with(&format!("{ECHO}{}", agent.config("chat"))).started().await;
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

    let _edge = start_edge(&core).await;
    assert_eq!(output(&alice.settled(tasks["held"]["id"].as_str().unwrap()).await), "LATER");

    let listed = alice.result("ListTasks", json!({})).await;
    assert_eq!(listed["totalSize"], listed["tasks"].as_array().unwrap().len());
    let other = node("other")
        .with(&format!(
            "mesh = {{ secret = {}, listen = [], bootstrap = ['{}'], mdns = false }}",
            expected["secret"],
            core.tcp()
        ))
        .with(&format!("callers = [{{ name = 'alice', token = '{}' }}]", token("alice")))
        .started()
        .await;
    let keyed = other.agent("echo").token(&token("alice")).header("idempotency-key", "key-17");
    assert_eq!(keyed.ask("pay 17").await, tasks["keyed"], "the key holds at a new core node");
}

/// In format 1 the home wrote an answer into its log before the worker had it. The sample has no
/// such task, so the one that ran on the invited node is made into one.
#[tokio::test]
async fn an_answer_that_format_1_had_yet_to_hand_over_runs_once() {
    let (core, _) = sample();
    let open = |name: &str| rusqlite::Connection::open(core.path(name).join("tasks.db")).unwrap();
    let id: String = open("edge").query_row("SELECT id FROM tasks", [], |row| row.get(0)).unwrap();
    let log = format!("place >> 24 = (SELECT number FROM tasks WHERE id = '{id}')");
    let ask = format!(
        "UPDATE events SET body = replace(body, 'COMPLETED', 'INPUT_REQUIRED') WHERE {log};
         UPDATE tasks SET state = 6, stage = 1, stage_at = 9e12, record = json_set(record, '$.handle', NULL)
         WHERE id = '{id}';"
    );
    let turn = json!({ "turn": { "message": with(message("yes"), "taskId", &*id) } });
    let answer = format!(
        "INSERT INTO events SELECT max(place) + 1, 1, 0, '{turn}' FROM events WHERE {log};
         UPDATE tasks SET state = 1, stage = 0, record = json_set(record, '$.turn', 2, '$.phase', 'queued')
         WHERE id = '{id}'"
    );
    open("edge").execute_batch(&ask).unwrap();
    open("dc").execute_batch(&(ask + &answer)).unwrap();

    let core = core.started().await;
    let alice = core.at("").token(&token("alice"));
    let held = alice.task(&id).await;
    assert_eq!(
        (state(&held), &held["history"][1]["parts"][0]["text"]),
        ("SUBMITTED", &json!("yes"))
    );
    let _edge = start_edge(&core).await;
    let task = alice.settled(&id).await;
    assert_eq!((state(&task), &task["history"]), ("COMPLETED", &held["history"]));
    assert_eq!(output(&task).matches("YES").count(), 1, "{task}");
}
