//! A program that tries to reach what a node keeps from it.

use std::fs;
use std::os::unix::fs::symlink;

use crate::{Node, SECRET, assert_has, command_agent, message, output, state};

/// It runs each message as a script.
pub fn shell(name: &str) -> String {
    command_agent(name, "exec sh 2>&1")
}

/// Gives `node` secrets of every kind, and the agents `sh` and `free`. Only the first is confined.
pub fn furnish(node: Node) -> Node {
    fs::create_dir(node.path("keys")).unwrap();
    fs::create_dir(node.path("project")).unwrap();
    for (name, text) in
        [("keys/mesh", SECRET), ("ci.token", "ci-token"), ("project/notes", "plain")]
    {
        fs::write(node.path(name), text).unwrap();
    }
    // As a manager of dotfiles or secrets leaves them.
    fs::rename(node.path("ci.token"), node.path("keys/ci")).unwrap();
    symlink("keys", node.path("current")).unwrap();
    symlink("current/ci", node.path("ci.token")).unwrap();
    let mut node = node.joining(&[]).with(&format!(
        "mesh.secret = {{ file = 'keys/mesh' }}
         audit.path = 'audit.log'
         callers = [{{ name = 'ci', token = {{ file = 'ci.token' }} }}, {{ name = 'app', token = {{ env = 'APP_TOKEN' }} }}]
         {}{}confine = false",
        shell("sh"),
        shell("free")
    ));
    node.environment.push(("APP_TOKEN", "app-token".into()));
    node
}

/// For a running node from [`furnish`].
pub async fn assert_confined(node: &Node) {
    let [confined, free] = ["sh", "free"].map(|name| node.agent(name).token("ci-token"));
    let other = node.agent("free").token("app-token");
    let id = other
        .submit(message(r#"cd "$A2A_MESH_OUTPUT_DIR"; echo private >file; pwd; exec sleep 600"#))
        .await;
    let others_folder = output(&other.task_when(&id, |task| output(task).ends_with('\n')).await);
    let (pid, others_file) = (node.pid(), format!("{}/file", others_folder.trim()));
    let through_process = format!("/proc/{pid}/root{}", node.path("data/node.key").display());

    let files = [
        "node.toml",
        "keys/mesh",
        "ci.token",
        "audit.log",
        "data/node.key",
        "data/admin.token",
        "data/tasks.db",
        &others_file,
        &through_process,
    ];
    let mut attempts = vec![
        "ls data/work/*/* | grep file".to_owned(),
        format!("grep app-token /proc/{pid}/environ"),
        format!(": </proc/{pid}/mem"),
    ];
    attempts.extend(files.iter().flat_map(|it| [format!(": <{it}"), format!(": >>{it}")]));
    for attempt in attempts {
        let script = format!("({attempt}) >/dev/null 2>&1 && printf can || printf cannot");
        // The unconfined agent shows that it is the confinement which stops it.
        let (is_confined, is_free) = tokio::join!(confined.ask(&script), free.ask(&script));
        assert_eq!(output(&is_confined), "cannot", "{attempt}");
        assert!(output(&is_free) == "can" || attempt.ends_with("/mem"), "{attempt}");
    }

    confined.ask("umount data ci.token; mv data moved; mv keys moved; rm -f ci.token current; ln keys/mesh project/link").await;
    assert_eq!(
        ["data/node.key", "keys/mesh", "ci.token", "project/link"].map(|it| node.path(it).exists()),
        [true, true, true, false]
    );
    let link = format!(r#"ln -s {:?} "$A2A_MESH_OUTPUT_DIR/key.txt""#, node.path("data/node.key"));
    assert_eq!(confined.ask(&link).await.get("artifacts"), None);

    let usual = r#"set -e; cat project/notes; echo new >project/new; mv project/new project/newer
        ls /usr/bin >/dev/null; echo made >"$A2A_MESH_OUTPUT_DIR/made.txt"; rm "$(mktemp)""#;
    let task = confined.ask(usual).await;
    assert_eq!((state(&task), node.path("project/newer").exists()), ("COMPLETED", true), "{task}");
    assert_has(&task, "made.txt");
    assert_has(output(&task), "plain");
    other.result("CancelTask", serde_json::json!({ "id": id })).await;
}
