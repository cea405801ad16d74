//! Draining, rolling restarts, backup and restore.

use std::cell::Cell;

use a2a_mesh_harness::*;
use futures::future::join_all;
use rustix::process::Signal;

use crate::{ECHO, alone, node};

#[tokio::test]
async fn a_draining_worker_finishes_its_turn_and_gives_back_those_that_wait() {
    let agent = MockAgent::start().await;
    let (home, mut worker) = crate::pair(
        "retry.max_attempts = 1",
        &format!("{}max_concurrent = 1", agent.config("work")),
        "work",
    )
    .await;
    let (running, turn) =
        (home.agent("work").submit(message("running")).await, agent.next_turn().await);
    let waiting = home.agent("work").submit(message("waiting")).await;
    until("the queue", async || worker.metric(&["agent_turns", "queued"]).await == 1.0).await;
    let _spare =
        node("spare").joining(&[&home]).with(&command_agent("work", "cat")).started().await;
    home.sees("work", 2).await;

    worker.signal(Signal::TERM);
    assert_eq!(output(&home.at("").settled(&waiting).await), "waiting");
    home.sees("work", 1).await;
    turn.answer("finished");
    assert_eq!(
        (output(&home.at("").settled(&running).await), worker.exit_code().await),
        ("finished".into(), Some(0))
    );
    assert_eq!(agent.heard(), ["running"]);
}

#[tokio::test]
async fn a_rolling_restart_under_load_loses_no_task_and_fails_none() {
    let runs = tempfile::NamedTempFile::new().unwrap();
    let work = command_agent(
        "work",
        &format!("read text; echo $text >> {}; sleep 0.1; printf $text", runs.path().display()),
    ) + "max_concurrent = 2";
    let mut nodes: Vec<_> = ["a", "b", "c"].map(node).into();
    let seeds: Vec<_> = nodes.iter().map(Node::tcp).collect();
    nodes =
        join_all(nodes.into_iter().map(|it| {
            it.joining(&[]).with(&format!("mesh.bootstrap = {seeds:?}\n{work}")).started()
        }))
        .await;
    join_all(nodes.iter().map(|node| node.sees("work", 3))).await;

    let (entries, sent, is_over) =
        (nodes.iter().map(|node| node.at("")).collect::<Vec<_>>(), Cell::new(0), Cell::new(false));
    // As a client behind a load balancer does, it tries the next node when one does not serve it.
    let call = async |number: usize, method: &str, params: Value| {
        let mut entries = entries.iter().cycle().skip(number % 3);
        eventually("a node that serves", async || {
            let request = entries
                .next()?
                .header("idempotency-key", &number.to_string())
                .rpc_request(method, params.clone());
            let reply = Reply::to(request).await.ok().filter(|reply| reply.status != 503)?.json();
            Some(reply.get("result").unwrap_or_else(|| panic!("{reply}")).clone())
        })
        .await
    };
    let client = async || {
        while !is_over.get() {
            let number = sent.replace(sent.get() + 1);
            let mut task =
                call(number, "SendMessage", json!({ "message": message(&number.to_string()) }))
                    .await["task"]
                    .take();
            until("the task's end", async || {
                task = call(number, "GetTask", json!({ "id": task["id"] })).await;
                !["SUBMITTED", "WORKING"].contains(&state(&task))
            })
            .await;
            assert_eq!((state(&task), output(&task)), ("COMPLETED", number.to_string()), "{task}");
        }
    };
    let restarts = async {
        for node in &mut nodes {
            let before = sent.get();
            until("load", async || sent.get() > before + 20).await;
            node.stop().await;
            node.start().await;
            node.sees("work", 3).await;
        }
        is_over.set(true);
    };
    tokio::join!(restarts, join_all((0..10).map(|_| client())));
    let mut ran: Vec<usize> = std::fs::read_to_string(runs.path())
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    ran.sort();
    assert_eq!(ran, Vec::from_iter(0..sent.get()));
}

#[tokio::test]
async fn a_backup_of_a_live_node_restores_its_identity_and_tasks() {
    let mut old = alone(ECHO).await;
    let (id, file) = (old.at("").ask("kept").await["id"].take(), old.path("backup.tar"));
    let (identity, file) = (old.peer("alone").await["id"].take(), file.to_str().unwrap());
    assert_eq!(old.run(&["backup", "--out", file]).await.code, 0);
    assert_has(old.run(&["restore", "--from", file]).await.stderr, "locked");
    old.kill();
    assert_has(old.run(&["restore", "--from", file]).await.stderr, "holds a node already");

    let (mut new, cut) = (node("alone").with(ECHO), format!("{file}.cut"));
    std::fs::write(&cut, &std::fs::read(file).unwrap()[..20_000]).unwrap();
    assert_has(new.run(&["restore", "--from", &cut]).await.stderr, "not a whole backup");
    assert_has(new.run(&["backup", "--out", &cut]).await.stderr, "no node's data folder");
    assert_eq!(new.run(&["restore", "--from", file]).await.code, 0);
    new.start().await;
    assert_eq!(
        (
            output(&new.at("").task(id.as_str().unwrap()).await),
            new.peer("alone").await["id"].take()
        ),
        ("kept".into(), identity)
    );
}

#[tokio::test]
async fn a_restore_voids_the_invites_that_were_open() {
    let mut core = node("core").joining(&[]).started().await;
    let (token, file) = (core.invite(&["--name", "edge"]).await, core.path("backup.tar"));
    core.run(&["backup", "--out", file.to_str().unwrap()]).await;
    core.stop().await;
    std::fs::remove_dir_all(core.path("data")).unwrap();
    assert_has(
        core.run(&["restore", "--from", file.to_str().unwrap()]).await.stdout,
        "repeat every `revoke`",
    );
    core.start().await;
    assert_has(
        node("edge").with("mesh.listen = []").run(&["run", "--join", &token]).await.stderr,
        "withdrawn",
    );
}

#[tokio::test]
async fn a_core_node_serves_on_after_it_is_no_longer_ready_and_then_to_the_end_of_its_calls() {
    let agent = MockAgent::start().await;
    let (mut home, _worker) =
        crate::pair("node.shutdown_delay = '1h'", &agent.config("work"), "work").await;
    home.signal(Signal::TERM);
    until("/readyz to turn", async || home.admin().get("/readyz").await.status == 503).await;
    let reply = home.agent("work").rpc("SendMessage", json!({ "message": message("reply") })).await;
    assert_eq!((reply.status, reply.header("connection")), (200, "close"));
    home.signal(Signal::TERM);
    assert_eq!(home.exit_code().await, Some(0));

    home.set("node.shutdown_delay = '1ms'");
    home.start().await;
    home.sees("work", 1).await;
    let caller = home.agent("work");
    let (task, ()) = tokio::join!(caller.ask("slow"), async {
        let turn = agent.next_turn().await;
        home.signal(Signal::TERM);
        until("the port to close", async || {
            std::net::TcpStream::connect(("127.0.0.1", home.port)).is_err()
        })
        .await;
        // Longer than a node with no delay waits for a turn at another.
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        turn.answer("whole");
    });
    assert_eq!((output(&task), home.exit_code().await), ("whole".into(), Some(0)));
}

#[tokio::test]
async fn an_idle_connection_outlasts_the_header_timeout_and_ends_at_its_own() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    for (idle_timeout, answers) in [("1h", 2), ("100ms", 1)] {
        let node = alone(&format!(
            "limits = {{ header_timeout = '1s', idle_timeout = '{idle_timeout}' }}"
        ))
        .await;
        let mut socket =
            tokio::net::TcpStream::connect(("127.0.0.1", node.port + 2)).await.unwrap();
        socket.write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        let _ = socket
            .write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")
            .await;
        let mut said = Vec::new();
        let _ = socket.read_to_end(&mut said).await;
        assert_eq!(String::from_utf8(said).unwrap().matches("200 OK").count(), answers);
    }
}
