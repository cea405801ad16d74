//! Keys and conversations are found at their keepers, and silence is not taken for "no".

use a2a_mesh_actors::store::Subject;
use a2a_mesh_harness::*;
use futures::future::join_all;
use rustix::process::Signal;

use crate::{ECHO, alone, node, with};

const KEYS: usize = 24;

/// Core nodes named from `n0` on. The first has the agent `echo`.
async fn cores(count: usize) -> Vec<Node> {
    let mut nodes = vec![node("n0").joining(&[]).with(ECHO).started().await];
    grow(&mut nodes, count).await;
    nodes
}

async fn grow(nodes: &mut Vec<Node>, count: usize) {
    while nodes.len() < count {
        let new = node(&format!("n{}", nodes.len())).joining(&[&nodes[0]]);
        nodes.push(new.started().await);
    }
    // Each key has then had its answer from sure keepers, at every node.
    for (number, node) in nodes.iter().enumerate() {
        until("every peer", async || node.peers().await.len() == count).await;
        send_keys(node, &format!("warm {count} {number}")).await;
    }
}

async fn send_keys(node: &Node, prefix: &str) -> Vec<String> {
    let send = async |number| {
        let key = format!("{prefix} {number}");
        node.agent("echo").header("idempotency-key", &key).submit(message(&key)).await
    };
    join_all((0..KEYS).map(send)).await
}

#[tokio::test]
async fn a_key_is_for_one_message_to_one_agent() {
    let nodes = cores(2).await;
    let other =
        node("other").joining(&[&nodes[0]]).with(&command_agent("work", "cat")).started().await;
    let keyed = |node: &Node, agent| node.agent(agent).header("idempotency-key", "k");
    let data = |data: Value| with(message(""), "parts", json!([{ "data": data }]));
    let first = keyed(&nodes[0], "echo").send(data(json!({ "pay": 1 }))).await;
    for node in [&nodes[0], &other] {
        node.sees("work", 1).await;
        assert_eq!(keyed(node, "echo").send(data(json!({ "pay": 1.0 }))).await, first);
        for (agent, pay, difference) in
            [("echo", 2, "another message"), ("work", 1, "another agent")]
        {
            let send = json!({ "message": data(json!({ "pay": pay })) });
            let (code, why) = keyed(node, agent).error("SendMessage", send.clone()).await;
            assert_eq!((code, why.contains(difference)), (-32044, true), "{why}");
            assert_eq!(keyed(node, agent).post("/a2a/rest/message:send", send).await.status, 409);
        }
    }
}

#[tokio::test]
async fn a_node_that_has_just_started_runs_no_key_again() {
    let mut nodes = cores(3).await;
    nodes[2].stop().await;
    let first = send_keys(&nodes[1], "k").await;
    nodes[2].start().await;
    assert_eq!(send_keys(&nodes[2], "k").await, first);
}

#[tokio::test]
async fn a_node_that_has_just_started_takes_no_conversation_from_its_replica() {
    let work = |name| command_agent("work", &format!("printf {name}"));
    let holder = node("holder").joining(&[]).with(&work("holder")).started().await;
    let settings = format!("routing.sticky_wait = '1ms'\n{}", work("other"));
    let mut other = node("other").joining(&[&holder]).with(&settings).started().await;
    other.stop().await;
    let first = holder.agent("work").ask("").await;
    other.start().await;
    let next =
        other.agent("work").send(with(message(""), "contextId", first["contextId"].clone())).await;
    assert_eq!((&*output(&next), next.get("metadata")), ("holder", None));
}

#[tokio::test]
async fn one_keeper_may_be_frozen_and_a_send_that_lacks_two_names_them() {
    let mut nodes = cores(3).await;
    nodes[1].signal(Signal::STOP);
    let first = send_keys(&nodes[0], "k").await;
    assert_eq!(send_keys(&nodes[2], "k").await, first);
    nodes[1].kill();
    nodes[2].stop().await;

    let keyed = nodes[0].agent("echo").header("idempotency-key", "new");
    let refusal = keyed.rpc("SendMessage", json!({ "message": message("") })).await;
    assert_eq!((refusal.status, refusal.header("retry-after")), (503, "1"));
    ["n1", "n2"].into_iter().for_each(|name| assert_has(refusal.json(), name));
    assert_eq!(send_keys(&nodes[0], "k").await, first, "a home knows its own keys");
    let chat = nodes[0].agent("echo").send(with(message("hi"), "contextId", "c")).await;
    assert_eq!(output(&chat), "hi", "one replica leaves nothing to find out");

    nodes[2].start().await;
    assert_eq!(output(&keyed.ask("at last").await), "at last");
}

#[tokio::test]
async fn new_keepers_copy_the_keys_of_their_share() {
    let mut nodes = cores(2).await;
    let first = send_keys(&nodes[0], "k").await;
    grow(&mut nodes, 6).await;
    assert_eq!(send_keys(&nodes[5], "k").await, first);
}

#[tokio::test]
async fn a_node_that_ran_alone_brings_its_keys_into_a_mesh() {
    let mut first = alone(ECHO).await;
    let ids = send_keys(&first, "k").await;
    first.stop().await;
    first.set("");
    let first = first.joining(&[]).with(ECHO).started().await;
    let second = node("second").joining(&[&first]).started().await;
    assert_eq!(send_keys(&second, "k").await, ids);
}

#[tokio::test]
async fn a_node_that_has_reached_no_seed_does_not_take_itself_for_the_whole_mesh() {
    let seed = node("seed").joining(&[]);
    let early = node("early").joining(&[&seed]).with(ECHO).started().await;
    let keyed = early.agent("echo").header("idempotency-key", "k");
    assert_has(
        keyed.error("SendMessage", json!({ "message": message("") })).await.1,
        "mesh.bootstrap",
    );
    assert_has(keyed.error("ListTasks", json!({})).await.1, "mesh.bootstrap");
    let _seed = seed.started().await;
    until("the seed", async || early.peers().await.len() == 2).await;
    assert_eq!(output(&keyed.ask("hi").await), "hi");
}

#[tokio::test]
async fn new_nodes_do_not_found_a_mesh_of_their_own_while_a_seed_is_down() {
    let mut first = node("first").joining(&[]).with(ECHO).started().await;
    let ids = send_keys(&first, "k").await;
    first.stop().await;
    let second = node("second").joining(&[&first]).with(ECHO).started().await;
    let third = node("third").joining(&[&first, &second]).started().await;
    third.sees("echo", 1).await;
    let keyed = third.agent("echo").header("idempotency-key", "k 0");
    assert_has(
        keyed.error("SendMessage", json!({ "message": message("k 0") })).await.1,
        "mesh.bootstrap",
    );
    assert_has(keyed.error("ListTasks", json!({})).await.1, "mesh.bootstrap");
    first.start().await;
    until("the seed", async || third.peers().await.len() == 3).await;
    assert_eq!(send_keys(&third, "k").await, ids);
}

#[tokio::test]
async fn a_node_that_has_lost_its_store_runs_no_key_again() {
    let mut nodes = cores(3).await;
    let others = send_keys(&nodes[2], "theirs").await;
    send_keys(&nodes[0], "own").await;
    // A node remembers the addresses that it has dialled.
    nodes[0].stop().await;
    nodes[0].start().await;
    nodes[0].stop().await;
    std::fs::remove_file(nodes[0].path("data/tasks.db")).unwrap();
    nodes[1..].iter().for_each(|node| node.signal(Signal::STOP));
    nodes[0].run(&["run", "--accept-lost-tasks", "--stop-with-stdin"]).await;
    nodes[0].start().await;
    let send = async |key: &str| send_key(&nodes[0], "echo", key).await;
    assert_has(send("theirs 0").await.text, "its former peers");
    nodes[1..].iter().for_each(|node| node.signal(Signal::CONT));
    let refusal =
        eventually("the peers", async || Some(send("own 0").await).filter(|it| it.status != 503))
            .await;
    assert_has(refusal.text, "was lost with its node's store and may have run");
    assert_eq!(
        nodes[2]
            .agent("echo")
            .header("idempotency-key", "theirs 0")
            .submit(message("theirs 0"))
            .await,
        others[0]
    );
}

#[tokio::test]
async fn a_send_that_was_refused_does_not_bar_its_key_while_its_node_is_down() {
    let mut nodes = cores(3).await;
    let keyed = |node: &Node| node.agent("echo").header("idempotency-key", "k");
    let push = json!({ "taskPushNotificationConfig": { "url": "ftp://nowhere" } });
    keyed(&nodes[1])
        .error("SendMessage", json!({ "message": message("pay"), "configuration": push }))
        .await;
    nodes[1].stop().await;
    assert_eq!(output(&keyed(&nodes[2]).ask("pay").await), "pay");
}

#[tokio::test]
async fn one_key_at_two_nodes_makes_one_task_while_the_third_is_frozen() {
    let nodes = cores(3).await;
    nodes[1].signal(Signal::STOP);
    let (here, there) = tokio::join!(send_keys(&nodes[0], "k"), send_keys(&nodes[2], "k"));
    assert_eq!(here, there);
}

#[tokio::test]
async fn empty_metadata_is_no_other_content() {
    let node = alone(ECHO).await;
    let keyed = node.at("").header("idempotency-key", "k");
    let first = keyed.ask("pay").await;
    let padded = with(
        with(message(""), "parts", json!([{ "text": "pay", "metadata": {} }])),
        "metadata",
        json!({}),
    );
    assert_eq!(
        keyed.result("SendMessage", json!({ "message": padded, "metadata": {} })).await["task"],
        first
    );
}

#[tokio::test]
async fn a_core_node_that_is_forgotten_holds_up_no_list_and_no_key() {
    let mut nodes = cores(3).await;
    let first = send_keys(&nodes[0], "k").await;
    assert_has(nodes[0].run(&["forget", "n2"]).await.stderr, "n2 is running");
    for gone in [2, 1] {
        let name = format!("n{gone}");
        nodes[gone].stop().await;
        until("the goodbye", async || nodes[0].peer(&name).await["state"] == "left").await;
        assert_has(nodes[0].run(&["doctor"]).await.stdout, &format!("a2a-mesh forget {name}"));
        assert_eq!(nodes[0].run(&["forget", &name]).await.code, 0);
        let new = node(&format!("new{gone}")).joining(&[&nodes[0]]).started().await;
        send_keys(&new, &name).await;
        nodes[gone] = new;
    }
    assert_eq!(send_keys(&nodes[1], "k").await, first);
    assert!(nodes[1].at("").result("ListTasks", json!({})).await["totalSize"].as_u64() > Some(0));
}

#[tokio::test]
async fn a_key_outlasts_its_home_and_another_keeper_if_the_third_has_been_back() {
    let mut nodes = cores(3).await;
    nodes[2].stop().await;
    send_keys(&nodes[0], "k").await;
    nodes[0].stop().await;
    nodes[0].start().await;
    nodes[2].set(ECHO);
    nodes[2].start().await;
    let given = format!("keeper=\"n2\" keys={KEYS}");
    until("the keys", async || nodes[0].log().contains(&given)).await;
    nodes[0].stop().await;
    nodes[1].stop().await;
    for lost in ["n0", "n1"] {
        forget(&nodes[2], lost).await;
    }
    // Left alone, it would wait for the node that it was told to join.
    nodes[2].stop().await;
    nodes[2].set("mesh.bootstrap = []");
    nodes[2].start().await;
    for number in 0..KEYS {
        let refusal = send_key(&nodes[2], "echo", &format!("k {number}")).await;
        assert_has(refusal.text, "may have run; to run it again");
    }
}

#[tokio::test]
async fn the_last_two_keepers_give_each_other_the_keys_of_a_forgotten_home() {
    let mut nodes = cores(3).await;
    nodes[2].stop().await;
    send_keys(&nodes[0], "k").await;
    nodes[0].kill();
    nodes[2].set(ECHO);
    nodes[2].start().await;
    forget(&nodes[2], "n0").await;
    until("one to hear of it", async || nodes[1].peers().await.len() == 2).await;
    send_keys(&nodes[2], "both have their share").await;
    nodes[1].stop().await;
    std::fs::remove_file(nodes[1].path("data/tasks.db")).unwrap();
    nodes[1].run(&["run", "--accept-lost-tasks", "--stop-with-stdin"]).await;
    nodes[1].start().await;
    let repeat =
        async || Some(send_key(&nodes[2], "echo", "k 0").await).filter(|it| it.status != 503);
    assert_has(eventually("the keepers", repeat).await.text, "may have run; to run it again");
}

#[tokio::test]
async fn a_key_outlasts_both_keepers_that_have_it_if_its_home_does() {
    let mut nodes = cores(6).await;
    // Neighbours on the ring keep keys together, and the home is not to be one of them.
    let mut ring = Vec::new();
    for number in 0..nodes.len() {
        let peer = nodes[0].peer(&format!("n{number}")).await;
        ring.push((peer["id"].as_str().unwrap().to_owned(), number));
    }
    ring.sort();
    let home = ring.iter().position(|it| it.1 == 0).unwrap();
    let [one, two, third] = [1, 2, 3].map(|step| ring[(home + step) % ring.len()].1);
    nodes[third].stop().await;
    // How many keys an arc gets is chance, so they are aimed at the one that these three keep.
    let position = |step: usize| &ring[(home + step) % ring.len()].0[..32];
    let [after, until] = [0, 1].map(|step| u128::from_str_radix(position(step), 16).unwrap());
    let is_in_arc = |key: &String| {
        Subject::key("anonymous", key).0.wrapping_sub(after) < until.wrapping_sub(after)
    };
    let mut first = Vec::new();
    for key in (0..).map(|number| format!("k {number}")).filter(is_in_arc).take(4) {
        let id = send_key(&nodes[0], "echo", &key).await.json()["result"]["task"]["id"].take();
        first.push((key, id.as_str().unwrap().to_owned()));
    }
    nodes[one].stop().await;
    nodes[two].stop().await;
    for name in [one, two].map(|lost| format!("n{lost}")) {
        forget(&nodes[0], &name).await;
    }
    nodes[third].start().await;
    for (key, id) in &first {
        let repeat = async || send_key(&nodes[third], "echo", key).await;
        let answer =
            eventually("new keepers", async || Some(repeat().await).filter(|it| it.status != 503));
        assert_eq!(answer.await.json()["result"]["task"]["id"], **id);
    }
}

async fn send_key(node: &Node, agent: &str, key: &str) -> Reply {
    let keyed = node.agent(agent).header("idempotency-key", key);
    keyed.rpc("SendMessage", json!({ "message": message(key) })).await
}

async fn forget(at: &Node, name: &str) {
    let is_down = |peer: Value| peer["state"] == "dead" || peer["state"] == "left";
    until("the node to be down", async || is_down(at.peer(name).await)).await;
    assert_eq!(at.run(&["forget", name]).await.code, 0);
}

#[tokio::test]
async fn a_keeper_that_makes_up_for_a_lost_copy_waits_for_the_node_that_has_the_other() {
    let run = async |is_replaced: bool| {
        let mut nodes = cores(3).await;
        nodes[2].stop().await;
        let first = send_keys(&nodes[0], "k").await;
        nodes[1].stop().await;
        nodes[0].stop().await;
        nodes[2].start().await;
        if is_replaced {
            forget(&nodes[2], "n1").await;
            nodes[1] = node("n1").joining(&[&nodes[2]]);
        } else {
            std::fs::remove_file(nodes[1].path("data/tasks.db")).unwrap();
            nodes[1].run(&["run", "--accept-lost-tasks", "--stop-with-stdin"]).await;
        }
        nodes[1].start().await;
        until("a refusal that names both", async || {
            let refusal = send_key(&nodes[2], "echo", "k 0").await;
            assert_eq!(refusal.status, 503, "{}", refusal.text);
            // One of the last two has to copy from the other too.
            let also = if is_replaced { "this node, which is still catching up, " } else { "" };
            refusal.text.contains(&format!("missing: n0, {also}n1, which is still catching up"))
        })
        .await;
        nodes[0].start().await;
        until("the keepers", async || send_key(&nodes[2], "echo", "k 0").await.status == 200).await;
        assert_eq!(send_keys(&nodes[2], "k").await, first);
    };
    tokio::join!(run(false), run(true));
}

#[tokio::test]
async fn the_key_of_a_task_that_is_gone_with_a_forgotten_home_is_a_conflict() {
    let mut nodes = cores(3).await;
    send_keys(&nodes[0], "k").await;
    nodes[0].stop().await;
    forget(&nodes[1], "n0").await;
    until("the conflict", async || {
        send_key(&nodes[1], "echo", "k 0").await.text.contains("may have run; to run it again")
    })
    .await;
}

#[tokio::test]
async fn the_key_of_a_forgotten_home_lasts_while_a_worker_has_its_task() {
    let agent = MockAgent::start().await;
    let brief = "tasks = { ttl = '1s', sweep_interval = '100ms' }\n";
    let worker = node("worker").joining(&[]).with(brief).with(&agent.config("mock"));
    let worker = worker.started().await;
    let asked = node("asked").joining(&[&worker]).with(brief).started().await;
    let mut home = node("home").joining(&[&worker, &asked]).with(ECHO).started().await;
    home.sees("mock", 1).await;
    let keyed = |node: &Node| node.agent("mock").header("idempotency-key", "long");
    let id = keyed(&home).submit(message("long")).await;
    let turn = agent.next_turn().await;
    turn.chunk("begun");
    home.at("").task_when(&id, |task| !output(task).is_empty()).await;
    assert_eq!(send_key(&home, "echo", "short").await.status, 200);
    home.stop().await;
    forget(&asked, "home").await;
    until("a later claim to be deleted", async || {
        send_key(&asked, "echo", "short").await.text.contains("UNKNOWN_TARGET")
    })
    .await;
    assert_eq!((keyed(&asked).submit(message("long")).await, agent.heard().len()), (id, 1));
}
