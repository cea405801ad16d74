//! What an invited node is told of the mesh.

use a2a_mesh_harness::*;

use crate::{ECHO, invited, node};

async fn join(core: &Node, name: &str, settings: &str) -> Node {
    invited(&core.invite(&["--name", name, "--agents", "*"]).await, settings).started().await
}

async fn knows(node: &Node, expected: &str) {
    until(expected, async || {
        let mut names = Vec::from_iter(node.peers().await.iter().map(|it| it["name"].to_string()));
        names.sort();
        names.join(" ").replace('"', "") == expected
    })
    .await;
}

#[tokio::test]
async fn a_box_knows_the_core_nodes_and_the_boxes_that_serve_it_for_as_long_as_they_do() {
    let first = node("first").joining(&[]).started().await;
    let second = node("second").joining(&[&first]).started().await;
    let till = join(&first, "till", "").await;
    let mut camera = join(&second, "camera", &format!("{ECHO}allow = ['till/*']")).await;
    let _other = join(&second, "other", &command_agent("private", "cat")).await;
    knows(&first, "camera first other second till").await;
    knows(&till, "camera first second till").await;
    assert_eq!(output(&till.agent("echo").ask("hi").await), "hi");
    knows(&camera, "camera first second").await;

    first.run(&["grant", "camera", "--agents", "nothing"]).await;
    knows(&till, "first second till").await;
    first.run(&["grant", "camera", "--agents", "echo"]).await;
    till.sees("echo", 1).await;

    camera.kill();
    until("the verdict", async || till.peer("camera").await["state"] == "dead").await;
    camera.start().await;
    till.sees("echo", 1).await;
}

#[tokio::test]
async fn a_box_that_restarts_finds_the_worker_of_its_task_although_it_may_send_it_no_more() {
    let (core, agent) = (node("core").joining(&[]).started().await, MockAgent::start().await);
    let mut till = join(&core, "till", "").await;
    let _camera = join(&core, "camera", &(agent.config("mock") + "allow = ['till/*']")).await;
    till.sees("mock", 1).await;
    let id = till.agent("mock").submit(message("hi")).await;
    let turn = agent.next_turn().await;
    core.run(&["grant", "camera", "--agents", "nothing"]).await;
    till.sees("mock", 0).await;

    till.stop().await;
    till.start().await;
    turn.answer("done");
    assert_eq!(output(&till.at("").settled(&id).await), "done");
    knows(&till, "core till").await;
}

#[tokio::test]
async fn quorum_sensing_counts_the_boxes_that_a_box_is_not_told_of() {
    let core = node("core").joining(&[]).started().await;
    let sensor = join(&core, "sensor", "discovery = { activate = 3, deactivate = 2 }").await;
    let senses = async |mode| {
        until(mode, async || sensor.metric(&["discovery_mode", mode]).await == 1.0).await;
    };
    senses("explore").await;
    let mut hidden = [join(&core, "one", "").await, join(&core, "two", "").await];
    senses("stable").await;
    knows(&sensor, "core sensor").await;
    for node in &mut hidden {
        node.stop().await;
    }
    senses("explore").await;
}

#[tokio::test]
async fn a_box_that_can_be_dialled_keeps_two_core_nodes_and_is_missed_when_it_dies() {
    let mut cores = vec![node("core-0").joining(&[]).started().await];
    for name in ["core-1", "core-2"] {
        cores.push(node(name).joining(&[&cores[0]]).started().await);
    }
    let mut public = join(&cores[0], "public", &format!("mesh.behind_nat = false\n{ECHO}")).await;
    knows(&public, "core-0 core-1 core-2 public").await;
    cores[0].kill();
    until("the news", async || public.peer("core-0").await["state"] == "dead").await;
    assert_eq!(output(&cores[2].agent("echo").ask("hi").await), "hi");
    public.kill();
    for core in &cores[1..] {
        until("the verdict", async || core.peer("public").await["state"] == "dead").await;
    }
}

#[tokio::test]
async fn a_box_whose_grant_is_withdrawn_cannot_offer_its_agent_to_a_box_that_it_calls() {
    let core = node("core").joining(&[]).started().await;
    let rogue =
        join(&core, "rogue", &(command_agent("camera", "cat") + "allow = ['till/*']")).await;
    core.run(&["grant", "rogue", "--agents", "nothing"]).await;
    let till = join(&core, "till", &format!("{ECHO}allow = ['rogue/*']")).await;
    rogue.sees("echo", 1).await;
    assert_eq!(output(&rogue.agent("echo").ask("hi").await), "hi");
    assert!(!till.log().contains("peer=\"rogue\""), "{}", till.log());
    let refusal =
        till.agent("camera").error("SendMessage", json!({ "message": message("") })).await;
    assert_has(refusal.1, "no agent named");
}

#[tokio::test]
async fn boxes_that_can_be_dialled_find_each_other_with_no_core_node() {
    let mut core = node("core").joining(&[]).started().await;
    let public = "mesh = { behind_nat = false, suspect_timeout = '1s' }\n";
    let till = join(&core, "till", public).await;
    let _camera = join(&core, "camera", &format!("{public}{ECHO}allow = ['till/*']")).await;
    till.sees("echo", 1).await;
    core.stop().await;
    until("a connection", async || till.peer("camera").await["path"] == "direct").await;
    assert_eq!(output(&till.agent("echo").ask("hi").await), "hi");
}
