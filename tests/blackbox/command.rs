//! The `command` backend.

use std::os::unix::fs::PermissionsExt;

use a2a_mesh_harness::*;

use crate::{alone, node, with};

/// Leaves a child that ignores SIGTERM, and prints its pid.
const LINGERER: &str = "(trap '' TERM; exec sleep 600) & echo $!; wait";

async fn child_of(caller: &Caller, id: &str) -> String {
    output(&caller.task_when(id, |task| output(task).ends_with('\n')).await).trim().into()
}

async fn wait_for_end_of(pid: &str) {
    let stat = || std::fs::read_to_string(format!("/proc/{pid}/stat"));
    until("the child to end", async || stat().ok().is_none_or(|stat| stat.contains(") Z "))).await;
}

#[tokio::test]
async fn text_and_data_go_to_stdin_and_never_to_a_shell() {
    let node = alone("agents = [{ name = 'cat', kind = 'command', command = ['cat'] }]").await;
    let text = "$(touch pwned); `touch pwned` 'å' \"🦀\"";
    let task = node
        .at("")
        .send(with(message(""), "parts", json!([{ "text": text }, { "data": { "n": 1 } }])))
        .await;
    assert_eq!(output(&task), format!("{text}\n{{\"n\":1}}"));
    assert!(!node.path("pwned").exists());
    // More than a pipe holds, with characters that straddle the reads.
    let long = "é🦀".repeat(200_000);
    assert!(output(&node.at("").ask(&long).await) == long);
}

#[tokio::test]
async fn output_streams_while_the_program_runs() {
    let node =
        alone(&command_agent("steps", "echo one; until [ -e go ]; do sleep 0.02; done; echo two"))
            .await;
    let mut events =
        node.at("").stream("SendStreamingMessage", json!({ "message": message("") })).await;
    assert_eq!(events.chunk().await.unwrap(), "one\n");
    std::fs::write(node.path("go"), "").unwrap();
    assert_eq!(events.chunk().await.unwrap(), "two\n");
}

#[tokio::test]
async fn a_failure_carries_the_end_of_stderr() {
    let missing = "[[agents]]\nname = 'missing'\nkind = 'command'\ncommand = ['./no-such-program']";
    let node = alone(
        &(command_agent("fails", "seq 100000 >&2; echo out of cheese >&2; exit 3") + missing),
    )
    .await;
    let task = node.agent("fails").ask("unread").await;
    assert_eq!((state(&task), task.get("artifacts")), ("FAILED", None));
    assert_has(reason(&task), "exit status: 3");
    assert!(reason(&task).ends_with("100000\nout of cheese") && reason(&task).len() < 2200);
    assert_has(
        node.run(&["agents"]).await.stdout,
        "unavailable: there is no program ./no-such-program",
    );
}

#[tokio::test]
async fn a_program_that_cannot_be_started_fails_over_and_one_that_only_says_so_does_not() {
    let agents = "agents = [{ name = 'work', kind = 'command', command = ['./script'] }]";
    let mut node = node("unstartable").with(agents).with("retry.max_attempts = 2");
    let write = |node: &Node, text: &str| {
        std::fs::write(node.path("script"), text).unwrap();
        std::fs::set_permissions(node.path("script"), PermissionsExt::from_mode(0o755)).unwrap();
    };
    write(&node, "#!/nonexistent\n");
    node.start().await;
    let task = node.at("").ask("").await;
    assert_eq!((cause(&task), node.metric(&["failovers_total"]).await), ("not-sent", 1.0));
    write(&node, &format!("#!/bin/sh\necho '{}' >&2; exit 126", reason(&task)));
    assert_eq!(cause(&node.at("").ask("").await), "backend");
}

#[tokio::test]
async fn cancel_deadline_and_recovery_end_the_whole_process_group() {
    let mut node = alone(
        &(command_agent("long", LINGERER) + &command_agent("short", LINGERER) + "deadline = '2s'"),
    )
    .await;
    let caller = node.agent("long");
    let (canceled, orphaned) = (caller.submit(message("")).await, caller.submit(message("")).await);
    let expired = node.agent("short").submit(message("")).await;
    let mut children = Vec::new();
    for id in [&canceled, &expired, &orphaned] {
        children.push(child_of(&caller, id).await);
    }
    assert_eq!(state(&caller.result("CancelTask", json!({ "id": canceled })).await), "CANCELED");
    wait_for_end_of(&children[0]).await;
    assert_has(reason(&caller.settled(&expired).await), "deadline");
    wait_for_end_of(&children[1]).await;
    node.kill();
    node.start().await;
    assert_has(reason(&caller.settled(&orphaned).await), "the outcome is unknown");
    wait_for_end_of(&children[2]).await;
}

#[tokio::test]
async fn a_child_left_behind_does_not_hold_the_task_open() {
    let node = alone(&command_agent("forks", "sleep 600 & echo $!")).await;
    let task = node.at("").ask("").await;
    assert_eq!(state(&task), "COMPLETED");
    wait_for_end_of(output(&task).trim()).await;
}

#[tokio::test]
async fn a_command_sees_only_the_environment_that_it_is_given() {
    let agent = command_agent("env", "env; pwd")
        + "working_dir = '/usr'\nenv = { PLAIN = 'a ${gap}', PASSED = { env = 'FOR_AGENT' } }";
    let mut node = node("env").joining(&[]).with(&agent).with("mesh.secret = { env = 'MESH' }");
    node.environment = vec![("MESH", SECRET.into()), ("FOR_AGENT", "passed on".into())];
    let node = node.started().await;
    let seen = output(&node.at("").ask("").await);
    assert!(!seen.contains(SECRET) && !seen.contains("FOR_AGENT"));
    for line in
        ["PLAIN=a ${gap}\n", "PASSED=passed on\n", "A2A_MESH_CALLER=anonymous\n", "\n/usr\n"]
    {
        assert_has(&seen, line);
    }
}
