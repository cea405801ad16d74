//! The store looks after itself, and is read no more than an answer needs.

use std::fs;
use std::os::unix::fs::FileExt;

use a2a_mesh_harness::raw::RawAgent;
use a2a_mesh_harness::*;

use crate::{ECHO, alone};

#[tokio::test]
async fn a_store_that_has_lost_its_tasks_stops_the_start_until_that_is_accepted() {
    for kept in [None, Some(0), Some(8192)] {
        let mut node = alone(ECHO).await;
        let id = node.at("").ask(&"x".repeat(100_000)).await["id"].take();
        node.stop().await;
        let (store, key) =
            (node.path("data/tasks.db"), fs::read(node.path("data/node.key")).unwrap());
        match kept {
            None => fs::remove_file(&store).unwrap(),
            Some(length) => {
                fs::File::options().write(true).open(&store).unwrap().set_len(length).unwrap()
            }
        }
        let backup = node.path("backup.tar");
        assert_has(
            node.run(&["backup", "--out", backup.to_str().unwrap()]).await.stderr,
            "has lost",
        );
        assert_has(node.run(&["doctor"]).await.stdout, "has lost");
        assert!(!backup.exists());
        // Twice, since the first refusal must not make a store that the second start accepts.
        for _ in 0..2 {
            let ran = node.run(&["run"]).await;
            assert_eq!(ran.code, 1, "{ran:?}");
            assert_has(ran.stderr, "--accept-lost-tasks");
        }
        assert_eq!(node.run(&["run", "--accept-lost-tasks", "--stop-with-stdin"]).await.code, 0);
        node.start().await;
        assert_eq!(node.at("").error("GetTask", json!({ "id": id })).await.0, -32001);
        assert_eq!(fs::read(node.path("data/node.key")).unwrap(), key);
        assert_eq!(fs::metadata(node.path("data/tasks.db.damaged")).ok().map(|it| it.len()), kept);
    }
}

#[tokio::test]
async fn a_store_with_broken_pages_has_the_same_cure() {
    let mut node = alone(ECHO).await;
    node.stop().await;
    let store = fs::File::options().write(true).open(node.path("data/tasks.db")).unwrap();
    let select = "SELECT rootpage FROM sqlite_schema WHERE tbl_name = 'tasks' AND rootpage > 0";
    let sql = rusqlite::Connection::open(node.path("data/tasks.db")).unwrap();
    for page in sql.prepare(select).unwrap().query_map([], |row| row.get::<_, u32>(0)).unwrap() {
        store.write_all_at(&[0; 4096], u64::from(page.unwrap() - 1) * 4096).unwrap();
    }
    drop(sql);
    assert_has(node.run(&["run"]).await.stderr, "--accept-lost-tasks");
    assert_eq!(node.run(&["run", "--accept-lost-tasks", "--stop-with-stdin"]).await.code, 0);
    node.start().await;
    assert_eq!(output(&node.at("").ask("hi").await), "hi");
}

#[tokio::test]
async fn the_file_shrinks_after_a_sweep() {
    let mut node = alone(ECHO).await;
    for _ in 0..5 {
        node.at("").ask(&"x".repeat(1_000_000)).await;
    }
    node.stop().await;
    let paths = ["data/tasks.db", "data/tasks.db-wal"].map(|name| node.path(name));
    let size =
        || paths.iter().filter_map(|it| fs::metadata(it).ok()).map(|it| it.len()).sum::<u64>();
    assert!(size() > 10_000_000);
    node.set("tasks = { ttl = '1ms', sweep_interval = '50ms' }");
    node.start().await;
    until("the file to shrink", async || size() < 1_000_000).await;
}

fn edit(node: &Node, change: &str) {
    let store = rusqlite::Connection::open(node.path("data/tasks.db")).unwrap();
    assert!(store.execute(change, []).unwrap() > 0, "{change}");
}

#[tokio::test]
async fn a_list_reads_no_output_that_it_does_not_show() {
    let mut node = alone(&command_agent("long", "seq 100000")).await;
    let id = node.at("").ask("count").await["id"].take();
    node.stop().await;
    edit(&node, r#"UPDATE events SET body = '{"artifact": broken' WHERE body LIKE '{"artifact"%'"#);
    node.start().await;
    let page = node.at("").result("ListTasks", json!({})).await;
    assert_eq!(page["tasks"][0]["history"][0]["parts"][0]["text"], "count");
    node.at("").error("GetTask", json!({ "id": id })).await;
}

#[tokio::test]
async fn a_task_that_cannot_be_read_at_the_start_is_tried_again_and_holds_up_no_other() {
    let agent = MockAgent::start().await;
    let mut node = alone(&(agent.config("mock") + "max_concurrent = 1")).await;
    for text in ["running", "unreadable", "last"] {
        node.at("").submit(message(text)).await;
    }
    let running = agent.next_turn().await;
    node.kill();
    edit(&node, "UPDATE events SET body = body || '!' WHERE body LIKE '%unreadable%'");
    node.start().await;
    running.answer("done");
    agent.next_turn().await.answer("done");
    edit(&node, "UPDATE events SET body = rtrim(body, '!') WHERE body LIKE '%unreadable%'");
    agent.next_turn().await;
    assert_eq!(agent.heard(), ["running", "last", "unreadable"]);
}

#[tokio::test]
async fn a_task_with_very_many_artifacts_comes_back_whole() {
    let (mut task, count) = (raw::task("COMPLETED", ""), 20_000);
    let artifact = |n| json!({ "artifactId": format!("row-{n:07}"), "parts": [{ "text": "x" }] });
    task["artifacts"] = (0..count).map(artifact).collect();
    let agent = RawAgent::streaming(vec![json!({ "task": task })], task.clone()).await;
    let node = alone(&agent.config()).await;
    assert!(node.at("").ask("go").await["artifacts"] == task["artifacts"]);
}
