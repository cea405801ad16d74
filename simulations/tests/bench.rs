//! The benchmark at a small scale. It needs `a2a-mesh`, `a2a-mesh-peers` and PostgreSQL, and asserts no time.
#![cfg(test)]

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

#[test]
fn every_part_yields_its_figures_and_leaves_no_folder() {
    let folder = tempfile::tempdir().unwrap();
    // PostgreSQL runs as another user if this one is root.
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_a2a-mesh-sim"))
        .args(["bench", "--json", "--rounds", "2", "--scale", "0.003", "--folder"])
        .arg(folder.path())
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    let findings: Vec<Value> = serde_json::from_slice(&output.stdout).expect(&said);
    let is_missed = findings.iter().any(|it| it["missed"] == true);
    assert_eq!(output.status.code(), Some(is_missed.into()));

    for (name, values) in [
        ("keyed task: rate", 2),
        ("floor: rate", 2),
        ("contextId: rate", 2),
        ("placing a task among 1000 replicas", 2),
        ("SDK: rate", 2),
        ("gRPC: p99", 2),
        ("hop: memory", 2),
        ("one at a time, hop: in commits", 2),
        ("paced chunk: CPU", 2),
        ("key, 4 / 3 replicas: CPU", 2),
        ("idle node: memory", 10),
        ("each of 30 open streams: memory", 1),
        ("large store: ready after SIGKILL", 1),
        ("takeover of 3 tasks", 2),
        ("PostgreSQL at 3000 tasks: rate", 2),
        ("soak: actors", 1),
    ] {
        let finding = findings.iter().find(|it| it["name"] == name).expect(name);
        assert_eq!(finding["values"].as_array().unwrap().len(), values, "{finding}");
        assert!(finding["median"].as_f64().unwrap() > 0.0, "{finding}");
    }
    assert!(said.contains("Restate is left out"), "{said}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
