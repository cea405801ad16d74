//! A conversation keeps to its replica.

use a2a_mesh_harness::*;

use crate::{alone, fleet, hop, node, with};

async fn three(entry: &str) -> (Node, Vec<Node>) {
    let replicas = ["0", "1", "2"].map(|name| command_agent("work", &format!("printf {name}")));
    fleet(entry, &replicas.each_ref().map(|it| &**it)).await
}

async fn go_on(node: &Node, earlier: &Value) -> Value {
    node.agent("work").send(with(message(""), "contextId", earlier["contextId"].clone())).await
}

#[tokio::test]
async fn through_any_node_and_after_restarts() {
    let (mut entry, mut replicas) = three("").await;
    let mut firsts = Vec::new();
    for number in 0..8 {
        let context = if number % 2 == 0 { String::new() } else { format!("c{number}") };
        firsts.push(entry.agent("work").send(with(message(""), "contextId", context)).await);
    }
    for node in replicas.iter_mut().chain([&mut entry]) {
        node.stop().await;
        node.start().await;
    }
    // A newcomer changes what hashing alone would choose.
    let newcomer =
        node("new").joining(&[&entry]).with(&command_agent("work", "printf new")).started().await;
    for node in replicas.iter().chain([&entry, &newcomer]) {
        node.sees("work", 4).await;
        for first in &firsts {
            let next = go_on(node, first).await;
            assert_eq!((output(&next), next.get("metadata")), (output(first), None));
        }
    }
}

#[tokio::test]
async fn it_waits_for_a_replica_that_restarts_and_visibly_leaves_one_that_is_gone() {
    let (entry, mut replicas) = three("routing.sticky_wait = '1h'").await;
    let hasty =
        node("hasty").joining(&[&entry]).with("routing.sticky_wait = '100ms'").started().await;
    hasty.sees("work", 3).await;
    let first = entry.agent("work").ask("").await;
    let holder = &mut replicas[output(&first).parse::<usize>().unwrap()];
    holder.stop().await;
    let waiting = entry
        .agent("work")
        .submit(with(message(""), "contextId", first["contextId"].clone()))
        .await;
    holder.start().await;
    assert_eq!(output(&entry.at("").settled(&waiting).await), output(&first));

    holder.stop().await;
    let moved = go_on(&hasty, &first).await;
    assert!(
        output(&moved) != output(&first) && moved["metadata"]["a2a-mesh/moved"] == true,
        "{moved}"
    );
    holder.start().await;
    entry.sees("work", 3).await;
    let after = go_on(&entry, &first).await;
    assert_eq!((output(&after), after.get("metadata")), (output(&moved), None));
}

#[tokio::test]
async fn it_keeps_its_agent_when_no_rule_matches_any_more() {
    let agents =
        command_agent("general", "printf general") + &command_agent("coder", "printf coder");
    let node =
        alone(&format!("routing.rules = [{{ pattern = 'rust', agent = 'coder' }}]\n{agents}"))
            .await;
    let first = node.at("").ask("some rust, please").await;
    assert_eq!(
        output(
            &node
                .at("")
                .send(with(message("thanks"), "contextId", first["contextId"].clone()))
                .await
        ),
        "coder"
    );
}

#[tokio::test]
async fn an_answer_with_only_the_context_reaches_the_same_conversation() {
    let (home, _worker, agent) =
        hop("tasks = { input_wait = '300ms', sweep_interval = '50ms' }", "").await;
    let abandoned = home.agent("mock").submit(message("weather?")).await;
    let question = agent.next_turn().await;
    question.set("INPUT_REQUIRED", "which city?");
    let context = home.at("").settled(&abandoned).await["contextId"].take();
    let _other = node("other")
        .joining(&[&home])
        .with("agents = [{ name = 'mock', kind = 'echo' }]")
        .started()
        .await;
    home.sees("mock", 2).await;

    home.agent("mock").submit(with(message("Oslo"), "contextId", context)).await;
    assert_eq!(agent.next_turn().await.message()["contextId"], "context-of-agent-task-0");
    home.at("").task_when(&abandoned, |task| state(task) == "FAILED").await;
}

#[tokio::test]
async fn it_does_not_slip_away_from_a_node_that_is_both_its_home_and_its_worker() {
    let mut first =
        node("first").joining(&[]).with(&command_agent("work", "printf first")).started().await;
    let other =
        node("other").joining(&[&first]).with("node.zone = 'far'\nrouting.sticky_wait = '100ms'");
    let other = other.with(&command_agent("work", "printf other")).started().await;
    first.sees("work", 2).await;
    let keyed = |node: &Node| node.agent("work").header("idempotency-key", "k");
    let mut here = vec![keyed(&first).ask("").await];
    for number in 0..24 {
        here.push(
            first.agent("work").send(with(message(""), "contextId", format!("c{number}"))).await,
        );
    }
    here.retain(|task| output(task) == "first");
    first.stop().await;

    assert_eq!(
        keyed(&other).rpc("SendMessage", json!({ "message": message("") })).await.status,
        503
    );
    for earlier in &here[..2] {
        assert_eq!(go_on(&other, earlier).await["metadata"]["a2a-mesh/moved"], true, "{earlier}");
    }
}

#[tokio::test]
async fn tasks_that_wait_in_line_follow_the_first_wherever_it_goes() {
    let (entry, replicas) = three("").await;
    replicas[0].signal(rustix::process::Signal::STOP);
    let caller = entry.agent("work");
    let conversation = async |number: usize| {
        let send = || caller.send(with(message(""), "contextId", format!("c{number}")));
        let (first, second) = tokio::join!(send(), send());
        assert_eq!((output(&first), second.get("metadata")), (output(&second), None));
    };
    futures::future::join_all((0..12).map(conversation)).await;
}

#[tokio::test]
async fn a_lone_message_comes_as_a_task_when_its_conversation_has_moved() {
    let agent = MockAgent::start().await;
    let mut first = node("first").joining(&[]).with(&agent.config("mock")).started().await;
    let send = json!({ "message": with(message("reply"), "contextId", "c") });
    let second = node("second").joining(&[&first]).with("routing.sticky_wait = '1ms'");
    let second = second.started().await;
    let reply = first.agent("mock").result("SendMessage", send).await;
    assert!(reply["message"].is_object(), "{reply}");
    let third = node("third").joining(&[&first, &second]).with(&agent.config("mock"));
    let _third = third.started().await;
    second.sees("mock", 2).await;
    first.stop().await;
    second.sees("mock", 1).await;
    let moved = second.agent("mock").send(with(message("reply"), "contextId", "c")).await;
    assert_eq!((reason(&moved), &moved["metadata"]["a2a-mesh/moved"]), ("just this", &json!(true)));
}

#[tokio::test]
async fn a_conversation_says_once_that_its_skill_has_led_to_another_agent() {
    let agent = |name: &str| {
        let config = command_agent(name, &format!("printf {name}"));
        format!("{config}\nskills = [{{ id = 'tax', name = 'Tax', description = 'Tax' }}]\n")
    };
    let mut old = node("old").joining(&[]).with(&agent("old")).started().await;
    let entry = node("entry").joining(&[&old]).started().await;
    entry.sees("old", 1).await;
    let say = async |path: &str, context: &Value| {
        entry.at(path).send(with(message(""), "contextId", context.clone())).await
    };
    let mut contexts = Vec::new();
    for context in ["", "chosen", "named"] {
        contexts.push(say("/skills/tax", &json!(context)).await["contextId"].take());
    }
    let new = node("new").joining(&[&entry]).with(&agent("new")).started().await;
    entry.sees("new", 1).await;
    new.agent("new").header("idempotency-key", "has its share").ask("").await;
    let strayed = say("/agents/new", &json!("")).await["contextId"].take();
    say("/agents/old", &strayed).await;
    contexts.insert(0, strayed);
    old.stop().await;
    until("the goodbye", async || entry.peer("old").await["state"] == "left").await;
    assert_eq!(entry.run(&["forget", "old"]).await.code, 0);
    for context in &contexts[..3] {
        for is_marked in [true, false] {
            let task = say("/skills/tax", context).await;
            let marked = task["metadata"]["a2a-mesh/moved"] == true;
            assert_eq!((&*output(&task), marked), ("new", is_marked), "{context}");
        }
    }
    assert_eq!(say("/agents/new", &contexts[3]).await.get("metadata"), None);
}

#[tokio::test]
async fn a_task_that_overtakes_the_first_of_its_conversation_shares_the_agents_context() {
    let (mut home, mut worker, agent) = hop("", "").await;
    worker.stop().await;
    let first = home.agent("mock").submit(message("one")).await;
    let context = home.at("").task(&first).await["contextId"].take();
    home.stop().await;
    worker.start().await;
    let second = worker.agent("mock").submit(with(message("two"), "contextId", context)).await;
    let turn = agent.next_turn().await;
    turn.answer("2");
    assert!(worker.at("").settled(&second).await["metadata"]["a2a-mesh/moved"].is_null());
    home.start().await;
    let late = agent.next_turn().await;
    assert!(turn.message()["contextId"].is_null() && late.message()["contextId"].is_string());
}
