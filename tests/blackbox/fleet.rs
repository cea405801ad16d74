//! An operator runs nodes that they never log in to. It runs on both stores.

use a2a_mesh_harness::*;
use futures::future::join_all;

use crate::{CALLERS, ECHO, SHARES_STORE, invited, node};

async fn core(name: &str, seeds: &[&Node], settings: &str) -> Node {
    node(name).joining(seeds).with(settings).started().await
}

async fn field(at: &Node, command: &str, name: &str) -> Vec<Value> {
    at.run(&[command, "--json"])
        .await
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it[name].clone())
        .collect()
}

#[tokio::test]
async fn one_token_enrols_boxes_by_their_hosts_until_it_is_used_up() {
    let open = command_agent("open", "printf %s $A2A_MESH_CALLER") + "allow = ['store-*/*']\n";
    let first = core("first", &[], &open).await;
    let other = core("other", &[&first], "").await;
    let ran = first.run(&["invite", "--name", "store", "--uses", "3"]).await;
    assert_has(&ran.stderr, "leads only to 127.0.0.1");
    let public = first
        .run(&["invite", "--name", "far", "--agents", "a", "--address", "dc.example.com:1"])
        .await;
    assert_eq!(public.stderr, "");
    let on = |host: &str| invited(ran.stdout.trim(), &format!("node.name = '{host}'\n{ECHO}"));
    let mut oslo = on("oslo.example.com").started().await;
    until("the list", async || field(&other, "invites", "usesLeft").await == [1, 2]).await;
    let _twins = join_all(["pi", "pi"].map(|host| on(host).started())).await;
    assert_has(on("late").run(&["run"]).await.stderr, "the invite has been used");
    until("the boxes", async || other.peers().await.len() == 5).await;
    let names = field(&other, "grants", "name").await;
    assert_eq!(names[..2], ["store-oslo", "store-pi"]);
    assert!(names[2].as_str().unwrap().starts_with("store-pi-"), "{names:?}");
    assert_eq!(field(&other, "invites", "name").await, ["far"]);

    oslo.kill();
    oslo.start().await;
    oslo.sees("open", 1).await;
    assert_eq!(output(&oslo.agent("open").ask("").await), "store-oslo/anonymous");
    let doctor = other.run(&["doctor", "store-oslo"]).await;
    assert_eq!(doctor.code, 1);
    assert_has(doctor.stdout, "store-oslo may not offer echo");
    assert_has(other.run(&["grant", "store-p*", "--agents", "echo"]).await.stdout, "(2 in all)");
    first.sees("echo", 2).await;
    assert_eq!(
        field(&first, "grants", "agents").await,
        [json!([]), json!(["echo"]), json!(["echo"])]
    );
}

#[tokio::test]
async fn the_secret_changes_with_no_visit_and_a_box_that_missed_it_stays_listed() {
    let (new, mock) = ("1".repeat(64), MockAgent::start().await);
    let mut first = core("first", &[], "server.forward_headers = ['x-team']").await;
    let mut second = core("second", &[&first], "").await;
    let join = async |name, settings: &str| {
        invited(&first.invite(&["--name", name, "--agents", "*"]).await, settings).started().await
    };
    let mut online = join("online", &(mock.config("mock") + ECHO)).await;
    let (mut late, mut asleep, mut stolen) =
        (join("late", "").await, join("asleep", "").await, join("stolen", "").await);
    until("all", async || second.peers().await.len() == 6).await;
    first.run(&["grant", "online", "--agents", "mock"]).await;
    first.run(&["grant", "asleep", "--agents", "outdated"]).await;
    first.sees("echo", 0).await;
    let id = first.agent("mock").header("x-team", "blue").submit(message("hi")).await;
    let turn = mock.next_turn().await;
    join_all([&mut late, &mut asleep].map(Node::stop)).await;

    let both = format!("mesh.secret = '{new}'\nmesh.previous_secret = '{SECRET}'");
    first.stop().await;
    first.set(&both);
    first.start().await;
    until("the old core node to stay in the mesh", async || {
        second.peer("first").await["state"] == "alive"
    })
    .await;
    until("the renewal", async || stolen.log().contains("has its new certificate")).await;
    stolen.stop().await;
    // Signed with the old secret alone.
    assert_eq!(second.run(&["revoke", "stolen"]).await.code, 0);
    until("the revocation", async || first.peer("stolen").await.is_null()).await;
    second.stop().await;
    second.set(&both);
    second.start().await;
    late.start().await;
    until("one box to be left", async || {
        first.run(&["doctor"]).await.stdout.contains("only the old one: asleep\n")
    })
    .await;

    for core in [&mut first, &mut second] {
        core.stop().await;
        let config = std::fs::read_to_string(core.path("node.toml")).unwrap();
        std::fs::write(core.path("node.toml"), config.replace("previous_secret", "#")).unwrap();
        core.start().await;
    }
    until("the old secret to be dropped", async || online.log().contains("no longer believed"))
        .await;
    online.kill();
    online.start().await;
    turn.answer("kept");
    assert_eq!(output(&first.at("").settled(&id).await), "kept");
    until("the late box", async || second.peer("late").await["state"] == "alive").await;
    assert_eq!(second.peer("online").await["notGranted"], json!(["echo"]));
    assert_eq!(second.peer("asleep").await["state"], "left-out");
    assert_has(second.run(&["doctor"]).await.stdout, "have missed its change: asleep");
    stolen.start().await;
    until("the stolen box to stay out", async || stolen.log().contains("it has been revoked"))
        .await;
    let thief = Node::new(crate::BINARY, "thief").joining(&[&online]).started().await;
    until("the old secret to be refused", async || thief.log().contains("another mesh secret"))
        .await;

    asleep.environment = vec![("A2A_MESH_JOIN", first.invite(&["--name", "asleep"]).await)];
    asleep.start().await;
    until("its return", async || second.peer("asleep").await["state"] == "alive").await;
    assert_eq!(field(&second, "nodes", "oldSecret").await, [false; 5]);
    let grants = first.run(&["grants", "--json"]).await.json();
    assert_eq!([&grants[0]["name"], &grants[0]["agents"]], [&json!("asleep"), &json!([])]);
}

#[tokio::test]
async fn a_drained_node_finishes_its_turn_and_takes_no_other_until_it_is_resumed() {
    let (home, mock) = (core("home", &[], "").await, MockAgent::start().await);
    let agent = mock.config("work") + "max_concurrent = 1";
    let mut edge =
        invited(&home.invite(&["--name", "box", "--agents", "*"]).await, &agent).started().await;
    home.sees("work", 1).await;
    let (running, turn) =
        (home.agent("work").submit(message("running")).await, mock.next_turn().await);
    let waiting = home.agent("work").submit(message("waiting")).await;
    until("the queue", async || edge.metric(&["agent_turns", "queued"]).await == 1.0).await;
    let _spare = core("spare", &[&home], &command_agent("work", "cat")).await;
    edge.sees("work", 2).await;

    assert_eq!(home.run(&["drain", "box"]).await.code, 0);
    assert_eq!(output(&home.at("").settled(&waiting).await), "waiting");
    assert_eq!(edge.admin().get("/readyz").await.text, "drained\n");
    turn.set("INPUT_REQUIRED", "sure?");
    home.at("").settled(&running).await;
    let mut answer = message("yes");
    answer["taskId"] = running.clone().into();
    home.at("").submit(answer).await;
    mock.next_turn().await.answer("finished");
    assert_eq!(output(&home.at("").settled(&running).await), "finished");
    assert_has(home.run(&["drain", "box"]).await.stdout, "idle");

    edge.stop().await;
    until("the reason", async || {
        home.metric(&["node_away_seconds", r#"node="box",reason="drained""#]).await > 0.0
    })
    .await;
    assert_has(home.run(&["resume", "box"]).await.stderr, "cannot ask box: it is down");
    edge.start().await;
    until("its return", async || home.run(&["nodes"]).await.stdout.contains("alive, drained"))
        .await;
    assert_has(home.run(&["agents"]).await.stdout, "its node is drained");
    assert_eq!(home.run(&["resume", "box"]).await.code, 0);
    home.sees("work", 2).await;
    assert_eq!(
        (edge.admin().get("/readyz").await.status, mock.heard()),
        (200, vec!["running".into(), "yes".into()])
    );
}

#[tokio::test]
async fn the_waiting_tasks_of_a_forgotten_node_end_at_their_homes_and_workers() {
    let mock = MockAgent::start().await;
    let agent = |name| mock.config(name) + "allow = ['*', '*/*']";
    let stays = core("stays", &[], &agent("near")).await;
    let _third = core("third", &[&stays], "").await;
    let mut gone = match SHARES_STORE {
        true => {
            invited(&stays.invite(&["--name", "gone", "--agents", "*"]).await, &agent("far"))
                .started()
                .await
        }
        false => core("gone", &[&stays], &agent("far")).await,
    };
    let mut ids = Vec::new();
    for (home, agent) in [(&stays, "far"), (&gone, "near")] {
        home.sees(agent, 1).await;
        let id = home.agent(agent).submit(message("hi")).await;
        mock.next_turn().await.set("INPUT_REQUIRED", "which?");
        home.at("").settled(&id).await;
        ids.push(id);
    }
    let running = gone.agent("near").submit(message("running")).await;
    let turn = mock.next_turn().await;
    gone.kill();
    stays.sees("far", 0).await;
    let listed = stays.run(&["tasks", "--state", "unfinished", "--json"]).await;
    assert_eq!(listed.json().as_array().unwrap().len(), 3, "{listed:?}");
    until("the counts to have them too", async || {
        let counts = stays.admin().get("/api/counts").await.json();
        let counts = counts["tasks"].as_array().unwrap().iter();
        counts.map(|it| it["tasks"].as_u64().unwrap()).sum::<u64>() == 3
    })
    .await;

    assert_eq!(stays.run(&["forget", "gone"]).await.code, 0);
    let caller = if SHARES_STORE { "gone/anonymous" } else { "anonymous" };
    assert_has(stays.run(&["tasks", "--caller", caller]).await.stdout, &running);
    turn.set("INPUT_REQUIRED", "asked too late");
    for (id, whose) in ids.iter().chain([&running]).zip(["its worker", "its home", "its home"]) {
        until("the end", async || {
            stays.run(&["tasks", id]).await.stdout.contains(&format!("{whose} has been forgotten"))
        })
        .await;
    }
    assert_eq!(stays.run(&["tasks"]).await.stderr, "");
    if !SHARES_STORE {
        assert_eq!(state(&stays.at("").task(&ids[1]).await), "FAILED");
        let lost = format!("{}000000000000", &ids[1][..36]);
        assert_eq!(stays.at("").error("GetTask", json!({ "id": lost })).await.0, -32001);
        let again = gone.run(&["run"]).await;
        assert!(again.code == 1 && again.stderr.contains("has been forgotten"), "{again:?}");
    }
}

#[tokio::test]
async fn doctor_tells_of_core_nodes_that_differ_of_changes_that_wait_and_of_a_failed_join() {
    let first = core("first", &[], &format!("{CALLERS}{ECHO}")).await;
    let unlike = "routing.rules = [{ pattern = 'x', agent = 'echo' }]\ncallers = [{ name = 'one', token = 'other' }]";
    let mut second = core("second", &[&first], &format!("{unlike}\n{ECHO}allow = ['one']")).await;
    first.sees("echo", 2).await;
    second.set("limits.max_parts = 7\nrouting.sticky_wait = '1s'");
    let said = first.run(&["doctor"]).await.stdout;
    for part in [
        "differ in caller one",
        "caller two is missing on second",
        "differ in the allow list of agent echo",
        "differ in the routing rules",
        "changes to [limits] on second wait for a restart",
        "changes on second wait for a reload",
    ] {
        assert_has(&said, part);
    }
    assert!(!said.contains("Nothing has failed"), "{said}");
    second.reload().await;
    assert!(!first.run(&["doctor", "second"]).await.stdout.contains("wait for a reload"));

    let down = format!(
        "[[agents]]\nname = 'down'\nkind = 'a2a'\ncard_url = 'http://127.0.0.1:{}'",
        ports(1)
    );
    let _edge =
        invited(&first.invite(&["--name", "box", "--agents", "*"]).await, &down).started().await;
    until("the real problem", async || {
        second.run(&["agents"]).await.stdout.to_lowercase().contains("connection refused")
    })
    .await;

    let mut late = invited(&first.invite(&["--name", "late", "--expires", "0s"]).await, "");
    assert_has(late.run(&["doctor"]).await.stdout, "has an invite, and has not joined");
    late.run(&["run"]).await;
    late.environment.clear();
    let doctor = late.run(&["doctor"]).await;
    assert_eq!(doctor.code, 1);
    assert_has(
        doctor.stdout,
        "could not join: the inviting node refuses this one, because the invite has expired",
    );
}

#[tokio::test]
async fn each_tokens_last_use_is_known_across_nodes_and_restarts() {
    let first = core("first", &[], CALLERS).await;
    let mut second = core("second", &[&first], &format!("{CALLERS}{ECHO}")).await;
    second.agent("echo").token("token-2").ask("hi").await;
    second.stop().await;
    second.start().await;
    first.sees("echo", 1).await;
    let tokens = first.run(&["tokens", "--json"]).await.json();
    let of = |holder| tokens.as_array().unwrap().iter().find(|it| it["holder"] == holder).unwrap();
    assert_eq!([&of("two")["node"], &of("two")["source"]], ["second", "127.0.0.1"]);
    assert!(of("two")["lastUsed"].is_string() && of("one")["lastUsed"].is_null());
    assert!(!tokens.to_string().contains("token-"));
    assert_eq!(first.admin().get("/api/tokens").await.status, 401);
}

#[tokio::test]
async fn an_invite_is_withdrawn_at_any_core_node() {
    let mut issuer = core("issuer", &[], "").await;
    let seat = core("seat", &[&issuer], "").await;
    issuer.invite(&["--name", "store", "--uses", "5"]).await;
    assert_eq!(seat.run(&["revoke", "store"]).await.stdout, "withdrew the invite for store\n");
    assert_eq!(issuer.run(&["invites", "--json"]).await.json(), json!([]));
    issuer.stop().await;
    if !SHARES_STORE {
        assert_has(seat.run(&["revoke", "store"]).await.stderr, "may have one: issuer");
    }
}
