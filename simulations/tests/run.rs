//! The simulator, through its binary.
#![cfg(test)]

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

/// Returns the exit code, and all that was printed.
fn sim(arguments: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_a2a-mesh-sim")).args(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn run(arguments: &[&str]) -> Value {
    let (code, text) = sim(&[&["run", "--json"], arguments].concat());
    let report: Value = serde_json::from_str(&text).expect(&text);
    assert_eq!(code, i32::from(report["passed"] != true));
    report
}

fn own(name: &str) -> String {
    format!("{}/tests/scenarios/{name}.toml", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn a_seed_gives_the_same_trace_alone_and_in_a_sweep_and_another_seed_does_not() {
    let (code, text) = sim(&["run", "smoke", "--seeds", "1..3", "--jobs", "1", "--json"]);
    assert_eq!(code, 0, "{text}");
    let swept: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(swept[1], run(&["smoke", "--seed", "2"]));
    assert_ne!(swept[0]["trace_hash"], swept[1]["trace_hash"]);
    assert!(swept[0]["figures"]["completed"].as_f64().unwrap() > 50.0);
}

#[test]
fn the_scenarios_for_planted_bugs_pass_without_one() {
    assert_eq!(run(&["planted-upkeep"])["passed"], true);
    assert_eq!(run(&["planted"])["passed"], true);
    assert_eq!(run(&["planted-history"])["passed"], true);
    assert_eq!(run(&["planted-shared"])["passed"], true);
}

#[test]
fn a_task_is_not_denied_by_a_node_that_has_yet_to_hear_of_its_home() {
    let (code, text) = sim(&["run", &own("unknown-home"), "--events"]);
    assert!(code == 0 && text.contains("Get at west-1: UNAVAILABLE"), "{text}");
}

#[test]
fn a_home_that_restarts_does_not_take_its_turns_from_a_worker_that_lives() {
    let (code, text) = sim(&["run", &own("restarted-home"), "--events"]);
    assert!(code == 0 && text.contains("search on far-1 begins"), "{text}");
    assert!(!text.contains("the worker is dead"), "{text}");
}

#[test]
fn an_end_that_is_lost_with_its_workers_disk_is_unavailable_and_then_unknown() {
    let (code, text) = sim(&["run", &own("lost-ending"), "--events"]);
    assert_eq!(code, 0, "{text}");
    let at_home = |words| text.lines().position(|it| it.contains("at dc-1") && it.contains(words));
    let (doubt, end) = (at_home("may have ended"), at_home("the outcome is unknown"));
    assert!(doubt.is_some() && doubt < end, "{text}");
}

#[test]
fn a_peer_that_has_restarted_is_not_called_on_its_old_connections() {
    assert_eq!(run(&[&own("quick-restart")])["missed"].to_string(), "[]");
}

#[test]
fn a_node_that_wakes_does_not_hold_its_live_peers_to_be_dead() {
    for size in ["--set=zones.dc.nodes = 3", "--set=zones.dc.nodes = 12"] {
        assert_eq!(run(&[&own("long-freeze"), size])["missed"].to_string(), "[]");
    }
}

#[test]
fn a_node_that_returns_does_not_suspect_the_peers_that_it_has_just_heard_of() {
    assert_eq!(run(&[&own("long-isolation")])["missed"].to_string(), "[]");
}

#[test]
fn a_fault_that_cannot_strike_is_named_and_yields_no_figure() {
    let faults = "faults = [{ kind = 'pause', nodes = ['dc-2'] }, { kind = 'crash', at = '1s', for = '1s', nodes = ['dc-2'] }]";
    let report = run(&["planted", "--set", faults, "--set", "duration = '3s'"]);
    assert_eq!(
        report["not_injected"][0],
        "crash at 1.0s, since dc-2 was down or paused throughout"
    );
    assert_eq!(report["figures"].get("detection"), None);
}

#[test]
fn a_breaker_that_a_partition_opened_closes_when_its_peer_is_back() {
    let partition = "faults = [{ kind = 'partition', at = '1s', for = '9s', nodes = ['dc-3'] }]";
    let changes = [
        "--set",
        partition,
        "--set",
        "agents.coder = { on = ['dc-1'], latency = '100ms', failure_rate = 0 }",
    ];
    let report =
        run(&[&["planted", "--set", "workloads.all.through = ['dc-3']"], &changes[..]].concat());
    assert!(report["figures"]["p99"].as_f64().unwrap() < 20.0, "{report}");
}

macro_rules! planted {
    ($scenario:literal, $($test:ident: $bug:literal => $checker:literal,)*) => {$(
        #[test]
        fn $test() {
            let report = run(&[$scenario, "--plant", $bug]);
            let violations = report["violations"].as_array().unwrap();
            assert!(violations.iter().any(|it| it["checker"] == $checker), "{report}");
        }
    )*};
}

planted! {
    "planted-upkeep",
    a_write_that_failed_and_is_acknowledged_is_caught: "ignore-disk-error" => "stored",
    a_push_that_is_not_retried_is_caught: "drop-push" => "pushed",
    a_task_that_is_missing_from_a_list_is_caught: "skip-listed" => "any-node",
    a_task_that_is_purged_early_is_caught: "purge-early" => "stored",
    a_task_that_is_never_purged_is_caught: "never-purge" => "bounded",
    a_revoked_node_that_is_given_tasks_is_caught: "ignore-revocation" => "least-trust",
}

planted! {
    "planted-shared",
    a_node_that_goes_on_with_tasks_that_it_has_lost_is_caught: "skip-fence" => "truthful",
}

planted! {
    "planted-history",
    a_key_that_runs_again_at_a_node_that_has_just_started_is_caught: "silence-is-no" => "at-most-once",
    a_home_that_overrules_its_workers_ending_is_caught: "home-overrules" => "truthful",
    an_ending_that_the_home_takes_back_is_caught: "forget-ending" => "truthful",
    a_box_that_is_believed_about_a_task_that_it_never_had_is_caught: "believe-anyone" => "least-trust",
}

planted! {
    "planted",
    a_write_that_is_acknowledged_before_its_sync_is_caught: "sync-late" => "stored",
    a_turn_that_runs_again_after_a_crash_is_caught: "run-again" => "at-most-once",
    a_failure_that_is_passed_off_as_success_is_caught: "hide-failure" => "truthful",
    a_task_that_is_denied_while_out_of_reach_is_caught: "deny-task" => "any-node",
    a_gap_in_a_resumed_stream_is_caught: "skip-event" => "streams",
    callers_who_see_each_others_tasks_are_caught: "merge-callers" => "separate",
    an_agent_that_is_given_too_much_is_caught: "exceed-limit" => "bounded",
    a_task_that_never_ends_is_caught: "never-end" => "settles",
    a_mesh_that_never_converges_is_caught: "never-refute" => "settles",
    an_actor_that_panics_is_caught: "panic" => "no-panic",
}

#[test]
fn a_failure_prints_its_events_and_a_command_that_repeats_it() {
    let (code, text) = sim(&[
        "run",
        "planted",
        "--seeds",
        "4..5",
        "--plant",
        "run-again",
        "--set",
        "settle='40s'",
    ]);
    assert_eq!(code, 1, "{text}");
    assert!(text.contains("is killed") && text.matches("begins turn 1").count() == 2, "{text}");

    let replay = text.lines().find_map(|line| line.strip_prefix("replay: a2a-mesh-sim")).unwrap();
    let again = Command::new("sh")
        .args(["-c", &format!("\"$0\"{replay}"), env!("CARGO_BIN_EXE_a2a-mesh-sim")])
        .output();
    let again = String::from_utf8(again.unwrap().stdout).unwrap();
    assert!(text.starts_with(&again[again.find("FAILED").unwrap()..]), "{again}");
}

#[test]
fn a_missed_expectation_fails_the_run_and_shows_on_the_page() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let changes =
        ["--set", "expect = { p99 = '1ms', spread = '1s' }", "--set", "description = '<script>'"];
    let report =
        run(&[&["planted", "--report", page.path().to_str().unwrap()], &changes[..]].concat());
    assert_eq!((&report["passed"], report["violations"].to_string()), (&false.into(), "[]".into()));
    assert!(report["missed"][0].as_str().unwrap().starts_with("p99 is "), "{report}");
    assert!(report["missed"][1].as_str().unwrap().starts_with("spread could not be measured"));

    let page = std::fs::read_to_string(page.path()).unwrap();
    for part in [
        "missed: p99",
        "crash: dc-1, dc-2",
        "<h2>Success",
        "<h2>Latency",
        "<h2>Live nodes",
        "<h2>Breakers",
        "<h2>Gossip",
    ] {
        assert!(page.contains(part), "the page lacks {part}");
    }
    assert!(!["<script", "src=", "href=", "NaN"].iter().any(|it| page.contains(it)));
}

#[test]
fn variants_are_given_the_same_tasks() {
    let short = ["--set", "duration = '3s'", "--set", "faults = []"];
    let (code, text) =
        sim(&[&["compare", "compare-admission", "--seeds", "0..1", "--json"], &short[..]].concat());
    assert_eq!(code, 0, "{text}");
    let figures = |line| serde_json::from_str::<Value>(line).unwrap()["runs"][0]["figures"].take();
    let [plain, soft, _] = &Vec::from_iter(text.lines().map(figures))[..] else { panic!("{text}") };
    assert_eq!(plain["tasks"], soft["tasks"]);
    assert!(plain["p50"].as_f64() < soft["p50"].as_f64());
}

#[test]
fn a_mistake_in_a_scenario_is_named() {
    for (change, complaint) in [
        ("zones.dc.nodez = 3", "unknown field `nodez`"),
        ("agents.coder.on = ['dc-9']", "in agents.coder.on: dc-9 is no zone, node or range"),
        ("agents.coder.failure_rate = 2.0", "agents.coder.failure_rate must be from 0 to 1"),
        ("workloads.all.targets = ['nobody']", "no agent is nobody"),
        ("agents.coder.on = ['dc-3..2']", "dc-3..2 is no zone, node or range"),
        ("expect.success_rate = 95", "expect.success_rate must be from 0 to 1"),
        ("settings.mesh.suspect_timeout = '0s'", "mesh.suspect_timeout must be more than zero"),
        ("faults = [{ kind = 'crash', count = 0 }]", "`count` must be at least 1"),
        ("faults = [{ kind = 'overload', factor = 2, stagger = '1s' }]", "it takes no `stagger`"),
        ("faults = [{ kind = 'partition', nodes = ['dc-1'], others = ['dc-1'] }]", "no link"),
        (
            "faults = [{ kind = 'hung-agent', agent = 'coder', nodes = ['dc-1'] }]",
            "none of its nodes",
        ),
        ("faults = [{ kind = 'revoke', nodes = ['dc-1'] }]", "none of its nodes is invited"),
        ("faults = [{ kind = 'loss' }]", "in fault 1 (loss): it needs `rate`"),
        ("faults = [{ kind = 'crash', by = '1s' }]", "it takes no `by`"),
        ("faults = [{ kind = 'crash', at = '1h' }]", "it begins after the scenario's duration"),
        ("settings.tasks.sweep_interval = '0s'", "tasks.sweep_interval must be more than zero"),
        ("settings.tasks.ttl = '1s'", "settings.tasks.ttl must be longer than duration and settle"),
    ] {
        let (code, text) = sim(&["run", "smoke", "--set", change]);
        assert!(code == 2 && text.contains(complaint), "{change}: {text}");
    }
}

#[test]
fn the_report_shows_an_outage_that_patient_callers_outlast() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let report = run(&[&own("only-core"), "--report", page.path().to_str().unwrap()]);
    let figure = |name: &str| report["figures"][name].as_f64().unwrap();
    assert_eq!(figure("success_rate"), 1.0);
    assert!((0.2..0.45).contains(&figure("first_try_rate")), "{report}");
    assert!((19.0..21.0).contains(&figure("downtime")), "{report}");
    assert_eq!(
        report["faults"],
        json!([{ "kind": "crash", "from": 5.0, "until": 25.0, "nodes": ["dc-1"] }])
    );
    let verdicts = report["expectations"].as_array().unwrap().iter().map(|it| &it["is_met"]);
    assert_eq!(Vec::from_iter(verdicts), [true, false, false]);
    assert_eq!(report["groups"]["by_target"]["coder"]["tasks"], report["figures"]["tasks"]);

    let (_, text) = sim(&["run", &own("only-core")]);
    for shown in [text, fs::read_to_string(page).unwrap()] {
        for row in ["crash: dc-1", "25.0 s", "sent to coder", "run in edge", "at most 1.0 s"] {
            assert!(shown.contains(row), "{row} is not in {shown}");
        }
    }
}

#[test]
fn only_an_outage_of_every_node_is_downtime() {
    let figures = |changes: &[&str]| {
        let mut arguments = vec![own("only-core")];
        arguments.extend(changes.iter().map(|it| format!("--set={it}")));
        let report = run(&Vec::from_iter(arguments.iter().map(String::as_str)));
        ["first_try_rate", "downtime"].map(|it| report["figures"][it].as_f64().unwrap())
    };
    assert_eq!(figures(&["faults = []"]), [1.0, 0.0]);
    let [first_try, downtime] = figures(&["zones.dc.nodes = 3"]);
    assert!(first_try < 0.9 && downtime == 0.0, "{first_try} {downtime}");
    let [_, frozen] = figures(&["faults = [{ kind = 'pause', at = '5s', for = '10s' }]"]);
    assert!((9.0..11.0).contains(&frozen), "{frozen}");
}

#[test]
fn boxes_behind_one_nat_have_callers_and_lose_their_uplink_together() {
    let report = run(&["shops"]);
    assert_eq!(report["passed"], true);
    assert_eq!(report["faults"][1]["nodes"], json!(["south-1", "south-2"]));
    let south = &report["groups"]["by_entry_zone"]["south"];
    assert!(south["completed"].as_f64() > Some(30.0) && south["p99"].as_f64() > Some(8.0));
}

#[test]
fn an_agents_own_deadline_holds() {
    let hung = "faults = [{ kind = 'hung-agent' }]";
    let report = run(&[&own("only-core"), "--set", hung, "--set", "agents.coder.deadline = '5s'"]);
    assert!(report["figures"]["failed"].as_f64() > Some(50.0), "{report}");
    assert_eq!(report["violations"], json!([]));
}

#[test]
fn a_scenario_is_drafted_from_real_configs_and_holds_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    };
    let shipped = |name| format!("{}/../deploy/config/{name}", env!("CARGO_MANIFEST_DIR"));
    let far = file(
        "far.toml",
        "\u{feff}node.zone = 'EU.west'\r\nmesh = { secret = 'hunter2', suspect_timeout = '2s' }\r\n\
         [[agents]]\r\nname = 'coder'\r\nkind = 'a2a'\r\ntoken = 'hunter2'\r\nmax_concurrent = 3\r\n\
         skills = [{ id = 'rust' }]",
    );
    let (code, text) = sim(&["draft", &shipped("edge.toml:4"), &far, &shipped("core.toml:2")]);
    assert!(code == 0 && !text.contains("hunter2"), "{text}");
    assert!(text.contains("# Left out: its [mesh]"), "{text}");
    let draft: Value = toml::from_str(&text).unwrap();
    assert_eq!(draft["settings"], json!({ "mesh": { "suspect_timeout": "2s" } }));
    assert_eq!(
        draft["agents"]["coder"],
        json!({ "on": ["eu_west-1"], "latency": "1s", "max_concurrent": 3, "skills": ["rust"] })
    );
    assert_eq!(draft["agents"]["shout"]["deadline"], "12h");
    let report = run(&[&file("mine.toml", &text), "--set", "workloads.core.rate = 1"]);
    assert_eq!((&report["passed"], &report["nodes"]), (&json!(true), &json!(7)), "{report}");
    assert!(report["groups"]["by_entry_zone"]["edge"]["completed"].as_f64() > Some(10.0));

    let (code, text) = sim(&["draft", &file("bad.toml", "[mesh]\nsecret = hunter2")]);
    assert!(code == 2 && text.contains("bad.toml: line 2") && !text.contains("hunter2"), "{text}");
    assert!(sim(&["draft", &shipped("edge.toml")]).1.contains("no file has mesh.secret"));
}
