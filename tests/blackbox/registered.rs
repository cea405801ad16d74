//! Replicas that register themselves with a node.

use std::cell::Cell;
use std::sync::Arc;

use a2a_mesh_harness::*;
use http::Method;
use rustix::process::Signal;
use tokio_util::task::AbortOnDropHandle;

use crate::{alone, lone_node, node, pair, with};

const GUARD: &str = "outbound.agents = ['127.0.0.1']\n";

fn entry(name: &str, lease: &str) -> String {
    format!(
        "[[agents]]\nname = '{name}'\nkind = 'a2a'\ntoken = 'for-pods'\nregister = {{ token = 'of-{name}', lease = '{lease}' }}\n"
    )
}

fn settings(lease: &str) -> String {
    format!("{GUARD}{}", entry("pod", lease))
}

async fn call(node: &Node, method: Method, token: &str, name: &str, url: &str) -> Reply {
    let request = node.admin().token(token).request(method, "/api/agents");
    Reply::to(request.json(&json!({ "name": name, "card_url": url }))).await.unwrap()
}

/// An agent that answers with its URL, and leaves the texts "hold" and "ask" to the test.
struct Pod {
    agent: Arc<MockAgent>,
    url: String,
    held: tokio::sync::mpsc::UnboundedReceiver<Turn>,
    _working: AbortOnDropHandle<()>,
}

impl Pod {
    async fn start() -> Self {
        Self::ending_in("COMPLETED").await
    }

    async fn ending_in(state: &'static str) -> Self {
        let agent = Arc::new(MockAgent::start().await);
        let url = agent.server.url();
        let (hold, held) = tokio::sync::mpsc::unbounded_channel();
        let (own, name) = (agent.clone(), url.clone());
        let work = async move {
            loop {
                let turn = own.wait_for_turn().await;
                match turn.text() {
                    "hold" => hold.send(turn).unwrap(),
                    "ask" => turn.set("INPUT_REQUIRED", "which?"),
                    _ => {
                        turn.chunk(&name);
                        turn.set(state, "");
                    }
                }
            }
        };
        Self { agent, url, held, _working: AbortOnDropHandle::new(tokio::spawn(work)) }
    }

    async fn join(&self, node: &Node) -> u16 {
        call(node, Method::POST, "of-pod", "pod", &self.url).await.status
    }

    /// Keeps its lease while `work` goes on.
    async fn renewing<T>(&self, node: &Node, work: impl Future<Output = T>) -> T {
        self.join(node).await;
        let renew = async {
            loop {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                self.join(node).await;
            }
        };
        tokio::select! {
            done = work => done,
            never = renew => never,
        }
    }

    async fn leave(&self, node: &Node) {
        assert_eq!(call(node, Method::DELETE, "of-pod", "pod", &self.url).await.status, 200);
    }

    fn has_worked(&self) -> bool {
        !self.agent.heard().is_empty()
    }
}

async fn registrations(node: &Node) -> Vec<Value> {
    node.admin().get("/api/registrations").await.json().as_array().unwrap().clone()
}

fn in_context(text: &str, task: &Value) -> Value {
    with(message(text), "contextId", task["contextId"].clone())
}

#[tokio::test]
async fn an_agent_scales_from_one_replica_to_ten_and_back_and_no_task_fails() {
    let (home, worker) = {
        let worker = node("worker").joining(&[]).with(&settings("1h")).started().await;
        (node("home").joining(&[&worker]).started().await, worker)
    };
    let first = Pod::start().await;
    first.join(&worker).await;
    home.sees("pod", 1).await;
    let is_over = Cell::new(false);
    let load = |is_one_conversation: bool| {
        let (caller, is_over) = (home.agent("pod"), &is_over);
        async move {
            let mut last = Value::Null;
            while !is_over.get() {
                let sent =
                    if is_one_conversation { in_context("go", &last) } else { message("go") };
                last = caller.send(sent).await;
                assert_eq!(state(&last), "COMPLETED", "{last}");
            }
        }
    };
    let scale = async {
        let mut pods = vec![first];
        for _ in 1..10 {
            pods.push(Pod::start().await);
            assert_eq!(pods.last().unwrap().join(&worker).await, 201);
        }
        until("all to have work", async || pods.iter().all(Pod::has_worked)).await;
        let last = pods.pop().unwrap();
        for pod in pods {
            pod.leave(&worker).await;
        }
        let before = last.agent.heard().len();
        until("the last to go on", async || last.agent.heard().len() > before + 10).await;
        is_over.set(true);
        last
    };
    tokio::join!(scale, load(true), load(false), load(false));
    assert_eq!(registrations(&worker).await.len(), 1);
}

#[tokio::test]
async fn a_replica_keeps_its_conversations_until_it_leaves_and_then_finishes_its_turns() {
    let mut node = alone(&settings("1h")).await;
    let caller = node.agent("pod");
    let (mut first, second) = (Pod::start().await, Pod::start().await);
    assert_eq!([first.join(&node).await, first.join(&node).await], [201, 200]);
    let [opening, asking] = [caller.ask("go").await, caller.ask("ask").await];
    let held = caller.submit(message("hold")).await;
    let turn = first.held.recv().await.unwrap();
    assert_eq!(turn.request.header("authorization"), "Bearer for-pods");
    caller.task_when(&held, |it| state(it) == "WORKING").await;
    second.join(&node).await;

    node.kill();
    node.start().await;
    node.reload().await;
    until("the second to have work", async || output(&caller.ask("go").await) == second.url).await;
    for _ in 0..8 {
        assert_eq!(output(&caller.send(in_context("go", &opening)).await), first.url);
    }
    let contexts = first.agent.server.received().into_iter().filter(Received::is_send);
    assert!(contexts.into_iter().all(|it| !it.message().to_string().contains("replica")));
    let answer = with(message("this"), "taskId", asking["id"].clone());
    assert_eq!(output(&caller.send(answer).await), first.url);

    let unanswered = caller.send(in_context("ask", &opening)).await;
    let has_left = Cell::new(false);
    let leave = async {
        first.leave(&node).await;
        has_left.set(true);
    };
    let meanwhile = async {
        let is_leaving = |it: &Value| it["leaseSeconds"] == 0 && it["running"] == 1;
        until("it to be leaving", async || registrations(&node).await.iter().any(is_leaving)).await;
        let sent = json!({ "message": in_context("go", &opening) });
        let events = json!(caller.stream("SendStreamingMessage", sent).await.rest().await);
        assert_has(&events, "without its history");
        assert_has(&events, &second.url);
        assert!(!has_left.get());
        turn.answer("late");
    };
    tokio::join!(leave, meanwhile);
    drop(first);
    assert_eq!(output(&caller.settled(&held).await), "late");
    let answer = with(message("this"), "taskId", unanswered["id"].clone());
    assert_has(reason(&caller.send(answer).await), "the replica that had this task has left");
    assert_eq!(output(&caller.ask("go").await), second.url);
    node.audited(|it| it.to_string().contains("deregister http")).await;
}

#[tokio::test]
async fn when_a_nodes_last_replica_leaves_its_conversations_move_to_another_node_at_once() {
    let other = Pod::start().await;
    let patient = format!("routing.sticky_wait = '1h'\n{}", settings("1h"));
    let (home, worker) =
        pair(&patient, &format!("{patient}[[agents]]\nname = 'e'\nkind = 'echo'"), "e").await;
    let pod = Pod::start().await;
    pod.join(&worker).await;
    let opening = home.agent("pod").ask("go").await;
    other.join(&home).await;
    home.sees("pod", 2).await;
    pod.leave(&worker).await;
    assert_eq!(output(&home.agent("pod").send(in_context("go", &opening)).await), other.url);
}

#[tokio::test]
async fn a_replica_that_dies_is_passed_over_and_its_conversation_waits_for_the_lease_or_sticky_wait()
 {
    for (lease, sticky_wait) in [("1h", "1s"), ("2s", "1h")] {
        let node =
            alone(&format!("routing.sticky_wait = '{sticky_wait}'\n{}", settings(lease))).await;
        let caller = node.agent("pod");
        let (dying, living) = (Pod::start().await, Pod::start().await);
        let opening = dying.renewing(&node, caller.ask("go")).await;
        drop(dying);
        let moves = async {
            assert_eq!(output(&caller.ask("go").await), living.url);
            assert_eq!(output(&caller.send(in_context("go", &opening)).await), living.url);
            let listed = if lease == "1h" { 2 } else { 1 };
            until("the list", async || registrations(&node).await.len() == listed).await;
        };
        living.renewing(&node, moves).await;
    }
}

#[tokio::test]
async fn a_leaving_replica_is_not_told_that_its_turns_have_ended_when_the_node_stops() {
    let mut node = alone(&format!("node.shutdown_timeout = '1ms'\n{}", settings("1h"))).await;
    let mut pod = Pod::start().await;
    pod.join(&node).await;
    let id = node.agent("pod").submit(message("hold")).await;
    let turn = pod.held.recv().await.unwrap();
    node.agent("pod").task_when(&id, |it| state(it) == "WORKING").await;
    let stop = async {
        until("it to be leaving", async || registrations(&node).await[0]["leaseSeconds"] == 0)
            .await;
        node.signal(Signal::TERM);
    };
    let (reply, ()) = tokio::join!(call(&node, Method::DELETE, "of-pod", "pod", &pod.url), stop);
    assert_eq!(reply.status, 503);
    node.exit_code().await;
    node.start().await;
    turn.answer("late");
    pod.leave(&node).await;
    assert_eq!(output(&node.agent("pod").settled(&id).await), "late");
}

#[tokio::test]
async fn a_turn_does_not_wait_for_a_frozen_replica_whose_lease_has_lapsed() {
    let pod = alone(&command_agent("pod", "sleep 600")).await;
    let node = alone(&settings("2s").replace("token = 'for-pods'", "")).await;
    let url = format!("{}/agents/pod", pod.url());
    let id = node.agent("pod").submit(message("go")).await;
    until("the turn to begin", async || {
        call(&node, Method::POST, "of-pod", "pod", &url).await;
        state(&node.agent("pod").task(&id).await) == "WORKING"
    })
    .await;
    pod.signal(Signal::STOP);
    let task = node.agent("pod").settled(&id).await;
    pod.signal(Signal::CONT);
    assert_has(reason(&task), "its replica has gone");
}

#[tokio::test]
async fn a_replica_whose_card_names_another_host_gets_no_turn() {
    let node = alone(&settings("1h")).await;
    let pod = Pod::start().await;
    pod.agent
        .edit_card(|card| card["supportedInterfaces"][0]["url"] = "http://127.0.0.2:1/".into());
    pod.join(&node).await;
    let problem = async || json!(registrations(&node).await).to_string();
    until("its problem", async || problem().await.contains("name its own address")).await;
}

#[tokio::test]
async fn a_replica_that_fails_its_tasks_gets_few() {
    let node = alone(&settings("1h")).await;
    let (sick, well) = (Pod::ending_in("FAILED").await, Pod::start().await);
    tokio::join!(sick.join(&node), well.join(&node));
    let mut in_a_row = 0;
    until("thirty tasks in a row to complete", async || {
        let is_completed = state(&node.agent("pod").ask("go").await) == "COMPLETED";
        in_a_row = if is_completed && sick.has_worked() { in_a_row + 1 } else { 0 };
        in_a_row == 30
    })
    .await;
}

#[tokio::test]
async fn a_token_is_good_for_its_names_only_and_a_url_passes_the_guard() {
    let admin = "admin.token = 'of-admin'\n";
    let node = alone(&format!("{admin}{}{}", settings("1h"), entry("other", "1h"))).await;
    let url = format!("http://127.0.0.1:{}", ports(1));
    let unlisted = url.replace("127.0.0.1", "127.0.0.2");
    for (token, name, url, status, why) in [
        ("wrong", "pod", &*url, 401, "register.token"),
        ("of-other", "pod", &url, 403, "may register [other]"),
        ("of-admin", "stranger", &url, 403, "may register [pod, other]"),
        ("of-pod", "pod", &unlisted, 403, "not allowed by outbound.agents"),
        ("of-pod", "pod", "file:///card.json", 403, "only http"),
        ("of-pod", "pod", &url.replace("//", "//me:secret@"), 400, "no user or password"),
        ("of-pod", "pod", "nowhere", 422, "card_url"),
        ("of-pod", "pod", &url, 201, "3600"),
    ] {
        let reply = call(&node, Method::POST, token, name, url).await;
        assert_eq!(reply.status, status, "{}", reply.text);
        assert_has(reply.text, why);
    }
    assert_eq!(call(&node, Method::DELETE, "of-other", "pod", &url).await.status, 403);
    assert_eq!(node.admin().token("of-pod").get("/api/agents").await.status, 401);
    until("its problem", async || {
        node.admin().token("of-admin").get("/api/registrations").await.text.contains("cannot reach")
    })
    .await;
    assert_has(node.run(&["doctor"]).await.stdout, "cannot reach");

    let config = |keys: &str| format!("{}{keys}", settings("1h"));
    for (settings, error) in [
        (entry("pod", "1h"), "outbound.agents"),
        (settings("0s"), "register.lease"),
        (config("card_url = 'http://a'"), "both register and a card_url"),
        (config("each_address = true"), "DNS name"),
        (format!("admin.token = 'of-pod'\n{}", config("")), "is an admin token"),
    ] {
        assert_has(lone_node().with(&settings).run(&["check"]).await.stderr, error);
    }
}

#[tokio::test]
async fn a_stored_registration_is_guarded_again_after_a_restart() {
    let mut node = alone(&settings("1h")).await;
    let pod = Pod::start().await;
    pod.join(&node).await;
    node.stop().await;
    let before = pod.agent.server.received().len();
    node.set("outbound.agents = ['127.0.0.2']");
    node.start().await;
    until("its problem", async || {
        json!(registrations(&node).await).to_string().contains("not allowed")
    })
    .await;
    assert_eq!(pod.agent.server.received().len(), before);
}
