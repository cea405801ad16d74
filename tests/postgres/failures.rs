//! The database stops, falls silent, or loses a reply.

use a2a_mesh_harness::*;

use crate::server::{Fault, Link, url};
use crate::{ECHO, core, node_at, server};

async fn is_ready(node: &Node) -> bool {
    node.admin().get("/readyz").await.status == 200
}

async fn behind_a_link(name: &str, settings: &str) -> (Node, Link) {
    let link = Link::to(server().port).await;
    let url = url(link.port, "mesh") + "?sslmode=disable";
    (node_at(&url, name).joining(&[]).with(settings).started().await, link)
}

#[tokio::test]
async fn an_outage_longer_than_a_lease_costs_no_running_command_its_result() {
    let gate = tempfile::tempdir().unwrap();
    let open = gate.path().join("open");
    let script = format!("printf a; until [ -e {} ]; do sleep 0.1; done; printf b", open.display());
    // The outage spans the deadline.
    let worker =
        core("worker", &(command_agent("work", &script) + "deadline = '8s'\n" + ECHO)).await;
    let other = core("other", "").await;
    let id = worker.agent("work").submit(message("")).await;
    other.at("").task_when(&id, |task| output(task) == "a").await;

    server().crash();
    std::fs::write(open, "").unwrap();
    until("it to notice", async || !is_ready(&worker).await).await;
    let refusal = worker.agent("echo").rpc("SendMessage", json!({ "message": message("") })).await;
    assert_eq!((refusal.status, refusal.header("retry-after")), (503, "1"));
    assert_eq!(other.at("").rpc("GetTask", json!({ "id": id })).await.status, 503);
    assert_eq!(worker.admin().get("/healthz").await.status, 200);
    // Each failed renewal is counted, and they are a second apart.
    until("the leases to lapse", async || other.metric(&["store_failures_total"]).await > 9.0)
        .await;
    assert_eq!(worker.metric(&["lease_valid"]).await, 0.0);
    worker.signal(rustix::process::Signal::STOP);
    server().resume();
    until("the other to be first back", async || is_ready(&other).await).await;
    worker.signal(rustix::process::Signal::CONT);
    assert_eq!(output(&other.at("").settled(&id).await), "ab");
}

#[tokio::test]
async fn a_node_that_is_cut_off_refuses_sends_and_loses_its_tasks() {
    let agent = MockAgent::start().await;
    let settings = agent.config("mock") + "poll_interval = '50ms'";
    let (cut_off, link) = behind_a_link("cut-off", &settings).await;
    let id = cut_off.agent("mock").submit(message("running")).await;
    let turn = agent.next_turn().await;
    cut_off.at("").task_when(&id, |task| state(task) == "WORKING").await;
    let other = core("other", &settings).await;
    link.set(Fault::Silence);
    until("it to notice", async || !is_ready(&cut_off).await).await;
    assert_eq!(
        cut_off.agent("mock").rpc("SendMessage", json!({ "message": message("new") })).await.status,
        503
    );
    turn.answer("done");
    let task = other.at("").settled(&id).await;
    link.set(Fault::None);
    until("it to be back", async || {
        is_ready(&cut_off).await && cut_off.metric(&["active_tasks"]).await == 0.0
    })
    .await;
    assert_eq!((cut_off.at("").task(&id).await, agent.heard().len()), (task, 1));
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_stored_and_run_once() {
    let agent = MockAgent::start().await;
    let (node, link) = behind_a_link("a", &agent.config("mock")).await;
    link.set(Fault::LoseReply("first"));
    let id = node.at("").submit(message("first")).await;
    assert!(link.fault() == Fault::None);
    link.set(Fault::LoseReply("output"));
    agent.next_turn().await.answer("output");
    assert_eq!(output(&node.at("").settled(&id).await), "output");
    assert!(link.fault() == Fault::None);

    link.set(Fault::LoseReplyAndFallSilent("second"));
    let keyed = node.at("").header("idempotency-key", "k");
    assert_has(
        keyed.error("SendMessage", json!({ "message": message("second") })).await.1,
        "may or may not",
    );
    link.set(Fault::None);
    agent.next_turn().await.answer("late");
    assert_eq!(output(&keyed.ask("second").await), "late");
    assert_eq!(agent.heard(), ["first", "second"]);
}

#[tokio::test]
async fn a_database_that_refuses_writes_makes_its_node_unready() {
    let node = core("a", ECHO).await;
    server().query("mesh", "REVOKE INSERT ON a2a_mesh.events FROM mesh");
    let echo = node.agent("echo");
    until("it to notice", async || {
        assert_eq!(echo.rpc("SendMessage", json!({ "message": message("") })).await.status, 503);
        !is_ready(&node).await
    })
    .await;
    assert_has(node.run(&["doctor"]).await.stdout, "lacks rights");
    server().query("mesh", "GRANT INSERT ON a2a_mesh.events TO mesh");
    assert_eq!(output(&echo.ask("hi").await), "hi");
    assert!(is_ready(&node).await);
}

#[tokio::test]
async fn a_task_that_a_lagging_standby_brings_back_goes_on() {
    let agent = MockAgent::start().await;
    let node = core("a", &(agent.config("mock") + "poll_interval = '50ms'")).await;
    let id = node.at("").submit(message("running")).await;
    let turn = agent.next_turn().await;
    turn.chunk("before, ");
    node.at("").task_when(&id, |task| !output(task).is_empty()).await;
    server().query(
        "mesh",
        "CREATE TABLE tasks AS TABLE a2a_mesh.tasks; CREATE TABLE events AS TABLE a2a_mesh.events",
    );
    turn.answer("after");
    let ended = output(&node.at("").settled(&id).await);
    server().query(
        "mesh",
        "TRUNCATE a2a_mesh.tasks, a2a_mesh.events; INSERT INTO a2a_mesh.events TABLE events;
          ALTER TABLE tasks DROP went_wrong;
          DO $$ BEGIN EXECUTE format('INSERT INTO a2a_mesh.tasks (%s) TABLE tasks', (
              SELECT string_agg(attname, ',' ORDER BY attnum) FROM pg_attribute
              WHERE attrelid = 'tasks'::regclass AND attnum > 0 AND NOT attisdropped)); END $$",
    );
    server().crash();
    until("it to notice", async || !is_ready(&node).await).await;
    server().resume();
    until("it to be back", async || is_ready(&node).await).await;
    assert_eq!(output(&node.at("").settled(&id).await), ended);
}
