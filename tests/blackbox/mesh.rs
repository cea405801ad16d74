//! Joining, and finding an agent wherever it runs.

use a2a_mesh_harness::*;
use rustix::process::Signal;

use crate::{ECHO, alone, hop, node, pair, with};

#[tokio::test]
async fn nodes_learn_of_each_other_through_one_seed() {
    let seed = node("seed").joining(&[]).started().await;
    let quic = node("quic").joining(&[]).with(ECHO).with("node.zone = 'edge'");
    let only_quic =
        format!("mesh = {{ listen = ['{}'], bootstrap = ['{}'] }}", quic.quic(), seed.quic());
    let _quic = quic.with(&only_quic).started().await;
    let by_name = format!("mesh.bootstrap = ['/dns4/localhost/tcp/{}']", seed.port + 3);
    let late = node("late").joining(&[]).with(&by_name).started().await;
    late.sees("echo", 1).await;
    assert_eq!(output(&late.agent("echo").ask("hello").await), "hello");

    let nodes = late.run(&["nodes", "--json"]).await.json();
    let row =
        |it: &Value| format!("{} {} {}", it["name"], it["zone"], it["state"]).replace('"', "");
    let rows: Vec<_> = nodes.as_array().unwrap().iter().map(row).collect();
    assert_eq!(rows, ["late default self", "quic edge alive", "seed default alive"]);
    assert_eq!(late.metric(&["a2a_mesh_peers", "alive"]).await, 2.0);
}

#[tokio::test]
async fn a_node_with_another_secret_is_told_why_and_learns_nothing() {
    let member = node("member").joining(&[]).with(ECHO).started().await;
    for address in [member.tcp(), member.quic()] {
        let settings =
            format!("mesh = {{ secret = '{}', bootstrap = ['{address}'] }}", "0".repeat(64));
        let stranger = node("stranger").joining(&[]).with(&settings).started().await;
        until("the refusal", async || stranger.log().contains("another mesh secret")).await;
        assert_has(
            stranger
                .agent("echo")
                .error("SendMessage", json!({ "message": message("hi") }))
                .await
                .1,
            "no agent named",
        );
        for node in [&member, &stranger] {
            assert_eq!(node.metric(&["a2a_mesh_peers"]).await, 0.0);
        }
    }
    assert!(member.metric(&["handshakes_refused_total"]).await >= 1.0);
}

#[tokio::test]
async fn a_task_waits_for_an_offline_agent_even_across_its_homes_restart() {
    let (mut home, mut worker, agent) = hop("", "").await;
    worker.stop().await;
    home.sees("mock", 0).await;
    let caller = home.agent("mock");
    let (kept, dropped) =
        (caller.submit(message("kept")).await, caller.submit(message("dropped")).await);
    home.stop().await;
    home.start().await;
    let waiting = caller.task(&kept).await;
    assert_eq!(
        (state(&waiting), reason(&waiting)),
        ("SUBMITTED", "waiting for agent mock to become available")
    );
    assert_eq!(state(&caller.result("CancelTask", json!({ "id": dropped })).await), "CANCELED");
    assert_eq!(caller.card().await["skills"][0]["id"], "mocking");
    worker.start().await;
    agent.next_turn().await.answer("done");
    assert_eq!(output(&caller.settled(&kept).await), "done");
    assert_eq!(agent.heard(), ["kept"]);
}

#[tokio::test]
async fn a_node_that_stays_away_is_forgotten() {
    let (home, mut worker) = pair("mesh.forget_after = '300ms'", ECHO, "echo").await;
    worker.stop().await;
    until("the agent to be unknown", async || {
        home.agent("echo").get("/.well-known/agent-card.json").await.status == 404
    })
    .await;
}

#[tokio::test]
async fn a_frozen_replica_is_passed_over_and_runs_nothing_when_it_thaws() {
    let (home, frozen, unused) = hop("", "").await;
    let _healthy = node("healthy")
        .joining(&[&home])
        .with("agents = [{ name = 'mock', kind = 'echo' }]")
        .started()
        .await;
    home.sees("mock", 2).await;
    frozen.signal(Signal::STOP);
    let caller = home.agent("mock");
    // Enough conversations that some prefer the frozen replica.
    let tasks = futures::future::join_all(
        (0..24).map(|n| caller.send(with(message("hi"), "contextId", format!("c{n}")))),
    )
    .await;
    assert!(tasks.iter().all(|task| output(task) == "hi"));
    frozen.signal(Signal::CONT);
    frozen.sees("mock", 2).await;
    assert_eq!((unused.heard().len(), frozen.metric(&["mesh_turns_total"]).await), (0, 0.0));
}

#[tokio::test]
async fn base_urls_select_the_default_agent_a_name_or_a_skill() {
    let shout = command_agent("shout", "tr a-z A-Z") + "skills = ['upper case']\n";
    let private = command_agent("private", "cat") + "share = false\n";
    let (home, worker) =
        pair(&format!("routing.default_agent = 'shout'\n{ECHO}"), &(private + &shout), "shout")
            .await;
    for (base, answer) in [("", "HI"), ("/agents/echo", "hi"), ("/skills/upper%20case", "HI")] {
        assert_eq!(output(&home.at(base).ask("hi").await), answer, "{base}");
    }
    assert_eq!(output(&worker.agent("private").ask("hi").await), "hi");
    for base in ["/agents/private", "/agents/nobody", "/skills/flying"] {
        assert_has(
            home.at(base).error("SendMessage", json!({ "message": message("hi") })).await.1,
            "is known",
        );
    }
    assert_has(
        alone("").await.at("").error("SendMessage", json!({ "message": message("hi") })).await.1,
        "routing.default_agent",
    );
}
