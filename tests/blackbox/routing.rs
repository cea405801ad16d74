//! Rules, affinity, and the choice between replicas.
//!
//! Shares are random. Each bound is at least five standard deviations from what is expected.

use a2a_mesh_harness::*;

use crate::{alone, answered, fleet, pair, with};

fn says(name: &str, skills: &[&str]) -> String {
    format!("{}skills = {skills:?}\n", command_agent(name, &format!("printf {name}")))
}

#[tokio::test]
async fn the_matching_rule_of_the_highest_priority_wins() {
    let rules = "routing.default_agent = 'general'
        routing.rules = [
            { name = 'code', pattern = '\\b(rust|python)\\b', agent = 'coder' },
            { name = 'urgent', priority = 5, tags = ['urgent', 'p0'], pattern = 'rust', agent = 'oncall' },
            { name = 'languages', pattern = '^translate', skills = ['french'] },
            { name = 'unskilled', priority = 9, skills = ['flying'], agent = 'coder' },
        ]";
    let agents = [
        says("general", &[]),
        says("coder", &[]),
        says("oncall", &[]),
        says("linguist", &["french"]),
    ]
    .concat();
    let (home, worker) = pair(rules, &agents, "linguist").await;
    let tagged = |text| with(message(text), "metadata", json!({ "tags": ["p0"] }));
    let cases = [
        (message("fix my RUST"), "coder"),
        (tagged("fix my rust"), "oncall"),
        (tagged("trust me not"), "oncall"),
        (tagged("hello"), "general"),
        (message("Translate this"), "linguist"),
    ];
    for (message, agent) in cases {
        assert_eq!(output(&home.at("").send(message).await), agent);
    }
    assert_eq!(output(&home.agent("general").ask("fix my rust").await), "general");

    let route = home.run(&["route", "fix my rust", "--tag", "urgent", "--json"]).await.json();
    assert_eq!(
        ["rule", "agent", "nodeName", "breaker"].map(|key| &route[0][key]),
        ["urgent", "oncall", "worker", "closed"]
    );
    assert_has(home.run(&["route", "hello"]).await.stdout, "general");
    assert_eq!(worker.metric(&["mesh_turns_total"]).await, 6.0);
}

#[tokio::test]
#[ignore = "heavy; .ci/run runs it"]
async fn agents_are_drawn_in_proportion_to_their_hill_score() {
    // Their affinities are 1 and 0.25.
    let agents = says("expert", &["a", "b", "c", "d"])
        + "[[agents]]\nname = 'novice'\nkind = 'echo'\nskills = ['a']";
    let shares = [
        ("hill_coefficient = 1, kd = 0.01", 1.0, 90..210),
        ("hill_coefficient = 8, kd = 0.5", 1.0, 0..15),
        ("hill_coefficient = 8, kd = 0.5", 0.0, 90..210),
    ];
    for (curve, skills, expected) in shares {
        let weights = format!(
            "weights = {{ skills = {skills:?}, tags = {:?}, pattern = 0, success_rate = 0 }}",
            1.0 - skills
        );
        let node = alone(&format!("routing = {{ rules = [{{ skills = ['a', 'b', 'c', 'd'] }}], affinity = {{ {curve}, {weights} }} }}\n{agents}")).await;
        let novice = answered(&node.at(""), 300, |_| message("novice"), "novice").await;
        assert!(expected.contains(&novice), "{curve}, {weights}: {novice}");
    }
}

#[tokio::test]
async fn the_measured_success_rate_moves_a_skills_traffic() {
    let node =
        alone(&format!("{}{}skills = ['s']", says("good", &["s"]), command_agent("bad", "exit 1")))
            .await;
    assert!(answered(&node.at("/skills/s"), 200, |_| message(""), "good").await > 165);
}

#[tokio::test]
async fn an_agent_is_drawn_only_as_often_as_its_breaker_lets_turns_through() {
    let blind = "routing.affinity.weights.success_rate = 0";
    let breaker =
        "breaker = { soft_threshold = 1, failure_threshold = 1000, desensitized_capacity = 0.02 }";
    let unreachable = crate::breakers::hollow().await;
    let (good, bad) = (says("good", &["s"]), unreachable.config("bad"));
    let node =
        alone(&format!("retry.max_attempts = 1\n{blind}\n{breaker}\n{good}{bad}skills = ['s']"))
            .await;
    assert!(answered(&node.at("/skills/s"), 100, |_| message(""), "good").await > 75);
}

#[tokio::test]
async fn tasks_stay_in_their_zone_until_it_is_full_or_failing() {
    let agent = MockAgent::start().await;
    let near = format!("node.zone = 'here'\n{}max_concurrent = 4", agent.config("work"));
    let (entry, _replicas) =
        fleet("node.zone = 'here'", &[&near, &command_agent("work", "printf far")]).await;
    let (caller, mut turns) = (entry.agent("work"), Vec::new());
    for _ in 0..4 {
        turns.push((caller.submit(message("near")).await, agent.next_turn().await));
    }
    assert_eq!(output(&caller.ask("full").await), "far");
    for (id, turn) in turns {
        turn.set("FAILED", "sick");
        caller.settled(&id).await;
    }
    let spilled = async { while output(&caller.ask("refuse").await) != "far" {} };
    tokio::time::timeout(DEADLINE, spilled).await.unwrap();
}

/// `sickness` is what the third replica does while its folder has a file named `sick`. The file
/// holds ten times the seconds that a healthy task takes here, which depends on the machine's load.
async fn a_sick_replica_is_avoided_and_recovers(sickness: &str) {
    let script = |name| format!("[ -e sick ] && {{ {sickness}; }}; sleep 0.05; printf {name}");
    let replicas = ["well", "well", "third"].map(|name| command_agent("work", &script(name)));
    let settings = "breaker = { reset_timeout = '3s', recovery_rate = 5 }";
    let (entry, nodes) = fleet(settings, &replicas.each_ref().map(|it| &**it)).await;
    let (caller, turns) =
        (entry.agent("work"), async || nodes[2].metric(&["mesh_turns_total"]).await);
    let began = std::time::Instant::now();
    answered(&caller, 4, |_| message(""), "").await;
    let tenfold = (10.0 * began.elapsed().as_secs_f64()).max(1.0);
    std::fs::write(nodes[2].path("sick"), format!("{tenfold:.1}")).unwrap();
    answered(&caller, 60, |_| message(""), "").await;
    let before = turns().await;
    // Half of them in contexts that the node mints, and half in ones that the caller chose.
    answered(
        &caller,
        400,
        |n| {
            with(message(""), "contextId", if n % 2 == 0 { String::new() } else { format!("c{n}") })
        },
        "",
    )
    .await;
    let share = turns().await - before;
    assert!(share < 40.0, "{share}");
    std::fs::remove_file(nodes[2].path("sick")).unwrap();
    until("its share to return", async || {
        answered(&caller, 40, |_| message(""), "third").await >= 10
    })
    .await;
}

#[tokio::test]
#[ignore = "heavy; .ci/run runs it"]
async fn a_replica_that_fails_half_of_its_tasks_gets_under_a_tenth() {
    a_sick_replica_is_avoided_and_recovers(
        "if rm flip 2>/dev/null; then :; else touch flip; exit 1; fi",
    )
    .await;
}

#[tokio::test]
#[ignore = "heavy; .ci/run runs it"]
async fn a_replica_that_is_ten_times_slower_gets_under_a_tenth() {
    a_sick_replica_is_avoided_and_recovers("sleep $(cat sick)").await;
}
