//! Loads that would take many times the memory that the kernel lets the node have.

use a2a_mesh_harness::*;
use futures::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::{ECHO, node};

const BUDGET: &str =
    "limits = { max_bytes_in_flight = '128MiB', max_task_size = '16MiB', in_flight_wait = '5m' }";
/// The kernel counts what is mapped, which is more than what is in use. An allocation past it ends the node.
const CAP: &str = "--data=536870912";

fn capped(name: &str) -> Node {
    let mut node = node(name).with(BUDGET);
    node.launcher = vec!["prlimit".into(), CAP.into()];
    node
}

/// The budget, and as much again for the rest of an unoptimised node.
#[track_caller]
fn assert_within_budget(node: &Node) {
    assert!(node.peak_memory_kib() < 256 * 1024, "{} KiB", node.peak_memory_kib());
}

fn prints(bytes: usize, then: &str) -> String {
    command_agent("big", &format!("head -c {bytes} /dev/zero | tr '\\0' x; {then}"))
}

#[tokio::test]
async fn slow_subscribers_hold_no_copy_of_their_task() {
    let node = capped("n")
        .with(&prints(10_000_000, "until [ -e go ]; do sleep 0.1; done"))
        .started()
        .await;
    let id = node.at("").submit(message("go")).await;
    node.at("").task_when(&id, |task| output(task).len() == 10_000_000).await;
    let mut readers = Vec::new();
    for _ in 0..80 {
        let mut socket = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
        let request =
            format!("GET /a2a/rest/tasks/{id}:subscribe HTTP/1.1\r\nhost: localhost\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        readers.push(socket);
    }
    for reader in &readers {
        let mut start = [0; 12];
        tokio::time::timeout(DEADLINE, reader.peek(&mut start)).await.unwrap().unwrap();
        assert_eq!(&start, b"HTTP/1.1 200");
    }
    std::fs::write(node.path("go"), "").unwrap();
    node.audited(|it| it["taskId"] == id).await;
    assert_within_budget(&node);
    drop(readers);
    until("the memory", async || node.metric(&["a2a_mesh_bytes_in_flight"]).await == 0.0).await;
}

#[tokio::test]
async fn running_turns_hold_no_copy_of_their_output() {
    let script = "echo >>printed; until [ $(wc -l <printed) = 40 ]; do sleep 0.5; done";
    let node = capped("n").with(&prints(15_000_000, script)).started().await;
    let caller = node.at("");
    let ids = join_all((0..40).map(|_| caller.submit(message("go")))).await;
    let have_ended = async || {
        let completed = json!({ "status": "TASK_STATE_COMPLETED" });
        caller.result("ListTasks", completed).await["totalSize"] == ids.len()
    };
    for ended in 1..=ids.len() {
        let stored = || std::fs::metadata(node.path("data/tasks.db")).unwrap().len() as usize;
        until("more output", async || stored() > ended * 14_000_000 || have_ended().await).await;
    }
    until("every end", have_ended).await;
    assert_eq!(output(&caller.task(&ids[0]).await).len(), 15_000_000);
    assert_within_budget(&node);
}

fn with_bulky_metadata() -> Value {
    let mut message = message("hi");
    message["metadata"] = json!({ "bulk": "x".repeat(5_000_000) });
    json!({ "message": message, "configuration": { "returnImmediately": true, "historyLength": 0 } })
}

#[tokio::test]
async fn a_list_of_tasks_whose_bulk_is_metadata_comes_in_pages() {
    let node = capped("n").with(ECHO).started().await;
    for _ in 0..50 {
        node.at("").result("SendMessage", with_bulky_metadata()).await;
    }
    let caller = node.at("");
    for page in join_all((0..4).map(|_| caller.result("ListTasks", json!({})))).await {
        assert!((1..=4).contains(&page["tasks"].as_array().unwrap().len()));
        assert!(page["totalSize"] == 50 && page["nextPageToken"] != "");
    }
    assert_within_budget(&node);
}

#[tokio::test]
async fn turns_that_a_peer_hands_over_wait_in_the_store() {
    let waits = command_agent("work", "until [ -e go ]; do sleep 0.5; done") + "max_concurrent = 8";
    let mut worker = capped("worker").joining(&[]).with(&waits).started().await;
    let home = capped("home").joining(&[&worker]).started().await;
    home.sees("work", 1).await;
    worker.stop().await;
    for _ in 0..60 {
        home.agent("work").result("SendMessage", with_bulky_metadata()).await;
    }
    worker.start().await;
    for count in 1..=60 {
        let is_handed = async || {
            worker.run(&["tasks", "--json", "--limit", "99"]).await.json().as_array().unwrap().len()
                >= count
        };
        until("a hand-over", is_handed).await;
    }
    assert_within_budget(&home);
    assert_within_budget(&worker);
}
