//! Invited nodes: joining, what they may do, and being shut out.

use a2a_mesh_harness::*;
use reqwest::Method;
use rustix::process::Signal;

use crate::{CALLERS, ECHO, answered, invited as edge, node};

async fn core(settings: &str) -> Node {
    node("core").joining(&[]).with(settings).started().await
}

async fn refusal(token: &str) -> String {
    let ran = edge("", "").run(&["run", "--join", token]).await;
    assert_eq!((ran.code, ran.stderr.lines().count()), (1, 1), "{ran:?}");
    ran.stderr
}

#[tokio::test]
async fn a_token_admits_one_node_once() {
    let core = core("").await;
    let token = core.invite(&["--name", "edge-1", "--agents", "*"]).await;
    let wrapped = format!(" {}\r\n{}\n", &token[..40], &token[40..]);
    let mut edge = edge(&wrapped, ECHO).started().await;
    core.sees("echo", 1).await;
    assert_eq!(output(&core.agent("echo").ask("hi").await), "hi");
    assert_eq!(core.peer("edge-1").await["role"], "invited");
    assert_has(refusal(&token).await, "the invite has been used");

    // With the token still given, as in a service file, and then without it.
    for environment in [edge.environment.clone(), Vec::new()] {
        edge.stop().await;
        until("the goodbye", async || core.peer("edge-1").await["state"] == "left").await;
        edge.environment = environment;
        edge.start().await;
        core.sees("echo", 1).await;
    }
    assert_has(core.run(&["invite", "--name", "edge-1"]).await.stderr, "already has a node named");
    assert_has(edge.run(&["invite", "--name", "friend"]).await.stderr, "only a core node");
    assert_eq!(
        core.admin().post("/api/invites", json!({ "name": "x", "expires": "1h" })).await.status,
        401
    );
}

#[tokio::test]
async fn a_token_that_cannot_be_used_says_why() {
    let mut core = core("").await;
    assert_has(
        refusal(&core.invite(&["--name", "late", "--expires", "0s"]).await).await,
        "expired",
    );
    let token = core.invite(&["--name", "regretted"]).await;
    assert_has(refusal(&token[..token.len() - 4]).await, "not a whole invite");
    assert_eq!(core.run(&["revoke", "regretted"]).await.code, 0);
    assert_has(refusal(&token).await, "withdrawn");
    assert_has(core.run(&["revoke", "nobody"]).await.stderr, "no invited node");
    assert_has(core.run(&["revoke", "core"]).await.stderr, "change the secret");

    let token = core.invite(&["--name", "far", "--address", &core.host_and_port()]).await;
    core.stop().await;
    assert_has(refusal(&token).await, "cannot reach the inviting node");
}

#[tokio::test]
async fn an_invited_node_offers_and_reaches_only_what_it_is_allowed() {
    let open = command_agent("open", "printf %s $A2A_MESH_CALLER") + "allow = ['edge-1/one']\n";
    let core = core(&format!("{CALLERS}{ECHO}{open}")).await;
    let token = core.invite(&["--name", "edge-1", "--agents", "till"]).await;
    let edge = edge(
        &token,
        &format!("{CALLERS}{}{}", command_agent("till", "cat"), command_agent("coder", "cat")),
    )
    .started()
    .await;
    core.sees("till", 1).await;
    edge.sees("open", 1).await;

    let send = json!({ "message": message("hi") });
    assert_eq!(output(&edge.agent("open").token("token-1").ask("hi").await), "edge-1/one");
    for (caller, token) in [
        (edge.agent("open"), "token-2"),
        (edge.agent("echo"), "token-1"),
        (core.agent("coder"), "token-1"),
    ] {
        assert_has(
            caller.token(token).error("SendMessage", send.clone()).await.1,
            "no agent named",
        );
    }
    assert_eq!(output(&edge.agent("coder").token("token-1").ask("hi").await), "hi");
    // The edge's caller has the same name as the core's, and is somebody else.
    let id = core.agent("till").token("token-1").ask("hi").await["id"].take();
    assert_eq!(edge.at("").token("token-1").error("GetTask", json!({ "id": id })).await.0, -32001);
}

#[tokio::test]
async fn a_revocation_holds_across_restarts_and_for_a_node_that_was_away() {
    let (mut core, agent) = (core("").await, MockAgent::start().await);
    let mut away = node("away").joining(&[&core]).started().await;
    let mut edge =
        edge(&core.invite(&["--name", "edge-1", "--agents", "*"]).await, &agent.config("mock"))
            .started()
            .await;
    away.sees("mock", 1).await;
    away.stop().await;
    let id = core.agent("mock").submit(message("hi")).await;
    agent.next_turn().await;

    assert_eq!(core.run(&["revoke", "edge-1"]).await.stdout, "revoked edge-1\n");
    assert_has(reason(&core.at("").settled(&id).await), "revoked");
    until("the edge to be told", async || edge.log().contains("it has been revoked")).await;
    core.kill();
    core.start().await;
    away.start().await;
    until("the news", async || away.log().contains("peer is revoked")).await;
    core.stop().await;
    away.stop().await;
    away.start().await;

    edge.kill();
    edge.set(&format!("mesh.bootstrap = ['{}']", away.tcp()));
    edge.start().await;
    until("the refusal", async || away.metric(&["handshakes_refused_total"]).await > 0.0).await;
    assert_eq!(
        (away.peer("edge-1").await, away.metric(&["a2a_mesh_connections"]).await),
        (json!(null), 0.0)
    );
}

#[tokio::test]
async fn the_secret_is_changed_without_losing_a_task() {
    let (mut core, agent) = (core("").await, MockAgent::start().await);
    let mut edge =
        edge(&core.invite(&["--name", "edge-1", "--agents", "*"]).await, &agent.config("mock"))
            .started()
            .await;
    core.sees("mock", 1).await;
    let id = core.agent("mock").submit(message("hi")).await;
    core.at("").task_when(&id, |task| state(task) == "WORKING").await;

    let unused = core.invite(&["--name", "edge-2"]).await;
    core.kill();
    core.set(&format!("mesh.secret = '{}'", "1".repeat(64)));
    core.start().await;
    until("the old certificate to fail", async || edge.log().contains("another mesh secret")).await;
    assert_has(refusal(&unused).await, "the mesh secret has changed");
    agent.next_turn().await.answer("kept");
    edge.kill();
    edge.environment =
        vec![("A2A_MESH_JOIN", core.invite(&["--name", "edge-1", "--agents", "*"]).await)];
    edge.start().await;
    assert_eq!(output(&core.at("").settled(&id).await), "kept");
    assert_eq!(agent.heard(), ["hi"]);
}

#[tokio::test]
async fn two_invites_for_one_name_admit_one_node() {
    let core = core("").await;
    let other = node("other").joining(&[&core]).started().await;
    let (first, second) = (
        core.invite(&["--name", "twin", "--agents", "echo"]).await,
        other.invite(&["--name", "twin"]).await,
    );
    let _twin = edge(&first, ECHO).started().await;
    other.sees("echo", 1).await;
    assert_has(refusal(&second).await, "has joined meanwhile");
}

#[tokio::test]
async fn a_box_offers_nothing_until_any_core_node_grants_it_a_name() {
    let core = core(&command_agent("payroll", "printf core")).await;
    let mut other = node("other").joining(&[&core]).started().await;
    let invited = core.run(&["invite", "--name", "box"]).await;
    assert_has(&invited.stderr, "offer none");
    let agents = command_agent("payroll", "printf box") + &command_agent("till", "printf box");
    let _box = edge(invited.stdout.trim(), &agents).started().await;
    for node in [&core, &other] {
        until("the box", async || {
            node.peer("box").await["notGranted"] == json!(["payroll", "till"])
        })
        .await;
    }
    assert_eq!(answered(&core.agent("payroll"), 40, |_| message(""), "core").await, 40);
    assert_has(core.run(&["doctor"]).await.stdout, "a2a-mesh grant box --agents payroll,till");

    assert_eq!(
        other.run(&["grant", "box", "--agents", "till"]).await.stdout,
        "box may offer till\n"
    );
    core.sees("till", 1).await;
    assert_eq!(output(&core.agent("till").ask("").await), "box");
    assert_eq!(answered(&core.agent("payroll"), 40, |_| message(""), "core").await, 40);

    // A node that was away hears of the change, and it outlasts a restart.
    other.stop().await;
    assert_eq!(core.run(&["grant", "box", "--agents", "payroll"]).await.code, 0);
    for _ in 0..2 {
        other.kill();
        other.start().await;
        other.sees("payroll", 2).await;
        other.sees("till", 0).await;
    }
    assert_has(core.run(&["grant", "other", "--agents", "*"]).await.stderr, "is a core node");
    assert_has(core.run(&["grant", "nobody", "--agents", "*"]).await.stderr, "no invited node");
    assert_has(core.run(&["grant", "box", "--agents", "pay*"]).await.stderr, "a-z, 0-9");
}

#[tokio::test]
async fn a_name_that_is_not_shared_means_the_local_agent() {
    let core = core(&(command_agent("payroll", "printf core") + "share = false")).await;
    let token = core.invite(&["--name", "box", "--agents", "*"]).await;
    let _box = edge(&token, &(command_agent("payroll", "printf box") + ECHO)).started().await;
    core.sees("echo", 1).await;
    for caller in [core.agent("payroll"), core.at("/skills/payroll"), core.at("")] {
        assert_eq!(answered(&caller, 20, |_| message(""), "core").await, 20);
    }
}

#[tokio::test]
async fn a_node_that_no_core_node_remembers_is_revoked_by_its_key() {
    let mut core = core("").await;
    let mut edge = edge(&core.invite(&["--name", "edge-1"]).await, "").started().await;
    let key = edge.peer("edge-1").await["id"].as_str().unwrap().to_owned();
    edge.stop().await;
    core.stop().await;
    std::fs::remove_dir_all(core.path("data")).unwrap();
    core.start().await;

    assert_has(core.run(&["revoke", "edge-1"]).await.stderr, "no invited node");
    assert_eq!(core.run(&["revoke", &key]).await.code, 0);
    edge.start().await;
    until("the refusal", async || edge.log().contains("it has been revoked")).await;
}

#[tokio::test]
async fn an_invite_waits_for_a_core_node_that_is_starting() {
    // A new node gives a seed that is frozen some time to answer.
    let seed = node("seed").joining(&[]).started().await;
    seed.signal(Signal::STOP);
    let mut core = node("core").joining(&[&seed]);
    let (admin, mut invite) = (core.admin(), core.command(&["invite", "--name", "box"]));
    let early = async {
        until("the admin listener", async || {
            let probe = Reply::to(admin.request(Method::GET, "/readyz")).await;
            probe.is_ok_and(|it| it.text.contains("recovering"))
        })
        .await;
        tokio::task::spawn_blocking(move || invite.output()).await.unwrap().unwrap()
    };
    let ((), invited) = tokio::join!(core.start(), early);
    assert!(invited.status.success(), "{}", String::from_utf8_lossy(&invited.stderr));
}
