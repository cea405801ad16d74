//! No text and no name reaches somebody who may not see it.

use std::fs;

use a2a_mesh_harness::*;

use crate::{CALLERS, ECHO, alone, hop, with};

#[tokio::test]
async fn a_named_callers_task_needs_the_admin_token_at_a_worker_with_no_callers() {
    let (home, worker, agent) = hop(CALLERS, "").await;
    let id = home.agent("mock").token("token-1").submit(message("the launch code")).await;
    agent.next_turn().await.answer("done");
    worker.audited(|it| it["taskId"] == id).await;
    let token = fs::read_to_string(worker.path("data/admin.token")).unwrap();
    for path in ["/api/tasks", &format!("/api/tasks/{id}"), "/api/audit"] {
        assert_eq!(worker.admin().get(path).await.status, 401, "{path}");
        assert_has(worker.admin().token(token.trim()).get(path).await.text, &id);
    }
}

#[tokio::test]
async fn a_restricted_agent_looks_like_none_and_a_wrong_token_is_refused() {
    let restricted = command_agent("payroll", "cat") + "allow = ['one']\nskills = ['payroll']";
    let node = alone(&format!("{CALLERS}{restricted}\n{ECHO}")).await;
    let card = "/.well-known/agent-card.json";
    for caller in [node.at(""), node.at("").token("token-2")] {
        for form in
            ["/agents/NAME/", &format!("/agents/NAME{card}"), &format!("/skills/NAME{card}")]
        {
            let answer = async |name| {
                let reply = caller.get(&form.replace("NAME", name)).await;
                (reply.status, reply.text.replace(name, "NAME"))
            };
            assert_eq!(answer("payroll").await, answer("unknown").await);
        }
        assert!(!caller.get(card).await.text.contains("payroll"));
    }
    let send = json!({ "message": message("hi") });
    assert!(!node.at("").token("token-2").rpc("SendMessage", send).await.text.contains("payroll"));
    assert_eq!(node.agent("payroll").token("token-1").get(card).await.status, 200);
    for base in ["", "/agents/echo", "/agents/payroll", "/agents/unknown"] {
        assert_eq!(node.at(base).token("token-3").get(card).await.status, 401, "{base}");
    }
}

fn stored(node: &Node) -> String {
    let files =
        fs::read_dir(node.path("data")).unwrap().filter_map(|it| fs::read(it.unwrap().path()).ok());
    files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

#[tokio::test]
async fn a_forwarded_header_is_sealed_while_its_task_lasts_and_then_gone() {
    let (listing, agent) = ("server.forward_headers = ['x-user-key']\n", MockAgent::start().await);
    let (mut home, mut worker) =
        crate::pair(listing, &(listing.to_owned() + &agent.config("mock")), "mock").await;
    let caller = home.agent("mock").header("x-user-key", "open-sesame");
    let id = caller.submit(message("first")).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "and?");
    caller.settled(&id).await;
    caller.submit(with(message("the second turn"), "taskId", &*id)).await;
    let turn = agent.next_turn().await;
    turn.chunk("begun");
    caller.task_when(&id, |task| output(task) == "begun").await;

    worker.kill();
    let seen = agent.server.received().len();
    worker.start().await;
    let poll = eventually("a poll", async || {
        agent.server.received().drain(seen..).find(|it| it.is("GetTask"))
    })
    .await;
    assert_eq!(poll.header("x-user-key"), "open-sesame");
    for node in [&home, &worker] {
        assert!(stored(node).contains("the second turn") && !stored(node).contains("open-sesame"));
    }

    turn.answer("done");
    caller.settled(&id).await;
    for node in [&mut home, &mut worker] {
        node.stop().await;
        let store = rusqlite::Connection::open(node.path("data/tasks.db")).unwrap();
        let sealed: i64 =
            store.query_row("SELECT count(headers) FROM tasks", [], |row| row.get(0)).unwrap();
        assert_eq!(sealed, 0);
    }
}
