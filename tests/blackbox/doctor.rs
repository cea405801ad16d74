//! `doctor` names the leg that fails, and the cure.

use a2a_mesh_harness::*;

use crate::{CALLERS, ECHO, alone, node};

/// Each failed leg, with what is said of it.
async fn failures(node: &Node) -> Vec<String> {
    let ran = node.run(&["doctor"]).await;
    let failed: Vec<String> = ran
        .stdout
        .lines()
        .filter_map(|line| {
            Some(line.strip_prefix("FAIL")?.split_whitespace().collect::<Vec<_>>().join(" "))
        })
        .collect();
    assert_eq!(ran.code, i32::from(!failed.is_empty()), "{ran:?}");
    failed
}

async fn assert_fails(node: &Node, leg: &str, cure: &str) {
    let failed = failures(node).await;
    assert!(failed.iter().any(|it| it.starts_with(leg) && it.contains(cure)), "{failed:?}");
}

#[tokio::test]
async fn it_examines_a_node_that_is_not_running_and_leaves_no_trace() {
    let guarded = alone(&format!("{CALLERS}{ECHO}")).await;
    let agent = |keys: &str| format!("[[agents]]\nname = 'far'\nkind = 'a2a'\n{keys}");
    let cases = [
        ("mesh.secret = { env = 'NOT_SET_ANYWHERE' }".into(), "config", "export it"),
        ("audit.path = 'missing/a.log'".into(), "audit", "change audit.path"),
        ("node.data_dir = 'node.toml/data'".into(), "disk", "change node.data_dir"),
        (format!("server.listen = '127.0.0.1:{}'", guarded.port), "ports", "change server.listen"),
        (
            format!("admin.listen = '127.0.0.1:{}'", guarded.port + 2),
            "ports",
            "another node, alone",
        ),
        (
            agent(&format!("card_url = 'http://127.0.0.1:{}'", ports(1))),
            "agent far: card",
            "correct its card_url",
        ),
        (
            agent(&format!("card_url = '{}'\ntoken = 'stale'", guarded.url())),
            "agent far: credentials",
            "correct its token",
        ),
        (
            "agents = [{ name = 'c', kind = 'command', command = ['no-such-program'] }]".into(),
            "agent c: program",
            "no-such-program",
        ),
    ];
    for (settings, leg, cure) in cases {
        assert_fails(&node("ill").with(&settings), leg, cure).await;
    }
    let stale = node("stale")
        .with("server.tls = { cert = 'c.pem', key = 'k.pem' }\nrouting.default_agent = 'typo'");
    let (mut expired, key) = (
        rcgen::CertificateParams::new(["localhost".into()]).unwrap(),
        rcgen::KeyPair::generate().unwrap(),
    );
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    std::fs::write(stale.path("c.pem"), expired.self_signed(&key).unwrap().pem()).unwrap();
    std::fs::write(stale.path("k.pem"), key.serialize_pem()).unwrap();
    assert_fails(&stale, "certificate", "expired at 2020").await;
    assert_has(stale.run(&["doctor"]).await.stdout, "names the agent typo");

    let well =
        node("well").with(&agent(&format!("card_url = '{}'\ntoken = 'token-1'", guarded.url())));
    assert_eq!((failures(&well).await, well.path("data").exists()), (Vec::new(), false));
}

#[tokio::test]
async fn it_examines_a_running_nodes_peers_relay_and_readiness() {
    let mut core = node("core").joining(&[]).started().await;
    let agents = format!(
        "mesh.behind_nat = true\nbreaker.failure_threshold = 1\nretry.max_attempts = 1\n{}",
        command_agent("sick", "cat")
    );
    let edge = node("edge").joining(&[&core]).with(&agents).started().await;
    until("all to be well", async || failures(&edge).await.is_empty()).await;
    assert_has(edge.run(&["doctor"]).await.stdout, "reached through core");

    let stranger = node("stranger")
        .joining(&[&core])
        .with(&format!("mesh.secret = '{}'", "1".repeat(64)))
        .started()
        .await;
    assert_fails(&stranger, "peers", "the same mesh.secret").await;
    // With no place for its files, the program cannot be started.
    std::fs::write(edge.path("data/work"), "").unwrap();
    edge.at("").ask("hi").await;
    edge.sees("sick", 1).await;
    assert_fails(&edge, "agent sick: readiness", "breaker is open").await;
    core.stop().await;
    until("the goodbye", async || {
        edge.peer("core").await["state"] == "left" && edge.peer("edge").await["relays"] == json!([])
    })
    .await;
    assert_fails(&edge, "peers", "cannot connect to /ip4/127.0.0.1").await;
    assert_fails(&edge, "relay", "needs a core node").await;
}
