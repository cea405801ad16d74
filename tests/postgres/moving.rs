//! `store move`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use a2a_mesh_harness::*;

use crate::connecting::refusal;
use crate::{BINARY, ECHO, core, server, with};

const FORMAT_1: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/blackbox/released/format-1.tar.gz");

fn files(node: &Node, folder: &str) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(node.path(folder)).unwrap().map(|it| it.unwrap().path());
    entries
        .filter(|it| it.is_file())
        .map(|it| (it.display().to_string(), fs::read(it).unwrap()))
        .collect()
}

async fn move_store(node: &mut Node) -> Value {
    let moved = node.run(&["store", "move", "--to", &server().url("mesh"), "--json"]).await.json();
    node.set(&format!("store.url = '{}'", server().url("mesh")));
    moved
}

#[tokio::test]
async fn a_released_store_moves_whole_and_stays_as_it_is() {
    let mut old = Node::new(BINARY, "dc").joining(&[]);
    let unpack = ["--strip-components=1", "--no-same-owner", "-xzf", FORMAT_1, "-C"];
    assert!(Command::new("tar").args(unpack).arg(old.path("")).status().unwrap().success());
    let expected: Value =
        serde_json::from_slice(&fs::read(old.path("expected.json")).unwrap()).unwrap();
    let (agent, tasks, token) =
        (MockAgent::start().await, &expected["tasks"], "tok-alice-0123456789abcdef");
    let settings = format!(
        "mesh.secret = {}\ntasks = {{ ttl = '36500d', deadline = '36500d', input_wait = '36500d' }}\n\
         callers = [{{ name = 'alice', token = '{token}' }}]\n{ECHO}{}",
        expected["secret"],
        agent.config("chat")
    );
    old.set(&format!("node.data_dir = 'dc'\n{settings}"));
    old.set(&format!("store.url = '{}'", server().url("mesh")));
    fs::write(old.path("dc/lock"), "").unwrap();
    let before = files(&old, "dc");
    assert_has(refusal(&old).await, "a2a-mesh store move");
    let count = move_store(&mut old).await["moved"].clone();
    assert_eq!(move_store(&mut old).await, json!({ "moved": 0, "known": count, "awaited": [] }));
    assert!(files(&old, "dc") == before);

    let new = core("new", &settings).await;
    let alice = new.agent("echo").token(token);
    for (name, task) in tasks.as_object().unwrap() {
        assert_eq!(alice.result("GetTask", json!({ "id": task["id"] })).await, *task, "{name}");
    }
    assert_eq!(new.at("").token(token).result("ListTasks", json!({})).await["totalSize"], count);
    let hook = json!({ "taskId": tasks["question"]["id"], "id": "hook" });
    assert_eq!(alice.result("GetTaskPushNotificationConfig", hook).await["id"], "hook");
    assert_eq!(alice.header("idempotency-key", "key-17").ask("pay 17").await, tasks["keyed"]);
    for (name, context) in expected["contexts at the agent"].as_object().unwrap() {
        new.agent("chat")
            .token(token)
            .submit(with(message("more"), "contextId", tasks[name]["contextId"].clone()))
            .await;
        assert_eq!(agent.next_turn().await.message()["contextId"], *context, "{name}");
    }
}

/// The home and the worker each have a copy of three tasks in flight, which become one in the database.
async fn moves_with_tasks_in_flight(is_home_first: bool) {
    let agent = MockAgent::start().await;
    let own = |name, seeds: &[&Node]| {
        Node::new(BINARY, name).joining(seeds).with("node.shutdown_timeout = '1ms'")
    };
    let mut worker =
        own("worker", &[]).with(&(agent.config("mock") + "poll_interval = '50ms'")).started().await;
    let mut home = own("home", &[&worker]).started().await;
    home.sees("mock", 1).await;
    let mut ids = Vec::new();
    let mut turns = Vec::new();
    for (text, wanted) in
        [("running", "WORKING"), ("asking", "INPUT_REQUIRED"), ("answered", "INPUT_REQUIRED")]
    {
        let id = ids.push_mut(
            home.agent("mock").header("idempotency-key", text).submit(message(text)).await,
        );
        turns.push_mut(agent.next_turn().await).set(wanted, "");
        home.at("").task_when(id, |task| state(task) == wanted).await;
    }
    assert_has(
        home.run(&["store", "move", "--to", &server().url("mesh")]).await.stderr,
        "stop that node",
    );
    worker.stop().await;
    until("the goodbye", async || home.peer("worker").await["state"] == "left").await;
    home.at("").submit(with(message("yes"), "taskId", &*ids[2])).await;
    home.stop().await;

    let (first, second, name) = if is_home_first {
        (&mut home, &mut worker, "worker")
    } else {
        (&mut worker, &mut home, "home")
    };
    assert_eq!(move_store(first).await["awaited"], json!([name]));
    first.start().await;
    let keyed = first.agent("mock").header("idempotency-key", "new");
    assert_has(keyed.error("SendMessage", json!({ "message": message("") })).await.1, name);
    assert_has(first.at("").error("ListTasks", json!({})).await.1, name);
    move_store(second).await;
    second.start().await;

    agent.next_turn().await.answer("third");
    turns[0].answer("first");
    home.at("").submit(with(message("fine"), "taskId", &*ids[1])).await;
    agent.next_turn().await.answer("second");
    for (id, expected) in ids.iter().zip(["first", "second", "third"]) {
        assert_eq!(output(&worker.at("").settled(id).await), expected);
    }
    assert_eq!(
        worker.agent("mock").header("idempotency-key", "running").submit(message("running")).await,
        ids[0]
    );
    assert_eq!(agent.heard(), ["running", "asking", "answered", "yes", "fine"]);
    assert_eq!(worker.at("").result("ListTasks", json!({})).await["totalSize"], 3);
}

#[tokio::test]
async fn a_mesh_moves_home_first() {
    moves_with_tasks_in_flight(true).await;
}

#[tokio::test]
async fn a_mesh_moves_worker_first() {
    moves_with_tasks_in_flight(false).await;
}

#[tokio::test]
async fn a_store_whose_tasks_have_gone_on_in_the_database_is_not_used_again() {
    let mut node = Node::new(BINARY, "a").with(ECHO).started().await;
    let config = fs::read(node.path("node.toml")).unwrap();
    node.stop().await;
    move_store(&mut node).await;
    node.start().await;
    node.stop().await;
    fs::write(node.path("old.toml"), config).unwrap();
    let refusal =
        Command::new(BINARY).args(["run", "--config"]).arg(node.path("old.toml")).output().unwrap();
    assert_has(String::from_utf8(refusal.stderr).unwrap(), "set store.url, or delete");
}
