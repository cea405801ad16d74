//! Real nodes under real faults. It needs root, and `a2a-mesh` beside `a2a-mesh-sim`.
#![cfg(test)]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

fn chaos(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_a2a-mesh-sim"));
    command.args(["chaos", "smoke", "--json"]).args(arguments);
    command
}

#[track_caller]
fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// The report of a run that has kept every promise, with every fault injected.
#[track_caller]
fn passed(output: &Output) -> Value {
    let text = String::from_utf8_lossy(&output.stdout);
    let report: Value =
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("{}: {text}", output.status));
    assert!(output.status.success(), "{report:#}");
    assert_eq!(report["not_injected"], json!([]));
    report
}

#[test]
fn real_nodes_keep_the_promises_and_feel_the_faults() {
    let folder = tempfile::tempdir().unwrap();
    let kept = folder.path().join("run");
    let output =
        chaos(&["--keep", kept.to_str().unwrap()]).stderr(Stdio::inherit()).output().unwrap();
    let report = passed(&output);
    assert!(report["figures"]["completed"].as_f64().unwrap() > 50.0);

    let log = |node: &str| fs::read_to_string(kept.join(node).join("log")).unwrap();
    assert_eq!(log("dc-3").matches("node is ready").count(), 2);
    assert!(log("dc-2").lines().any(|it| it.contains("peer is dead") && it.contains("dc-4")));
}

#[test]
fn nodes_that_share_a_database_lose_no_task_with_their_disks_or_its_primary() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_a2a-mesh-sim"));
    let output = command
        .args(["chaos", "lost-machines", "--json"])
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    let report = passed(&output);
    assert!(report["figures"]["completed"].as_f64().unwrap() > 300.0);
}

#[test]
fn a_runner_that_is_killed_leaves_nothing_behind_and_names_what_it_cannot_inject() {
    let folder = tempfile::tempdir().unwrap();
    let kept = folder.path().join("run");
    let faults = "faults = [{ kind = 'pause', nodes = ['dc-2'] }, { kind = 'skew', nodes = ['dc-1'], by = '5s' }]";
    let mut command = chaos(&["--set", faults, "--keep", kept.to_str().unwrap()]);
    let mut runner =
        command.env("A2A_MESH_FAKETIME", "absent").stderr(Stdio::piped()).spawn().unwrap();
    let said: Vec<_> =
        BufReader::new(runner.stderr.take().unwrap()).lines().take(2).map(Result::unwrap).collect();
    assert!(said[0].starts_with("chaos needs root"));
    assert_eq!(said[1], "cannot inject skew 5s: dc-1, for lack of libfaketime");

    // The state and the parent follow the name, which is in brackets.
    let stat = |process: &Path| {
        let text = fs::read_to_string(process.join("stat")).ok()?;
        let mut fields = text.rsplit_once(") ")?.1.split(' ').map(str::to_owned);
        fields.next().zip(fields.next())
    };
    let children = || {
        let all = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
        Vec::from_iter(all.filter(|it| stat(it).is_some_and(|it| it.1 == runner.id().to_string())))
    };
    until("a node to be paused", || {
        children().iter().any(|it| stat(it).is_some_and(|it| it.0 == "T"))
    });
    // Five nodes, and the holders of their namespaces, of a NAT's and of the hub's.
    let children = children();
    assert!(children.len() >= 12, "{children:?}");
    runner.kill().and_then(|()| runner.wait()).unwrap();
    until("them all to end", || children.iter().all(|it| stat(it).is_none_or(|it| it.0 == "Z")));
}
