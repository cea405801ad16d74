//! SIGHUP, and TLS.

use std::fs;

use a2a_mesh_harness::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::{CALLERS, ECHO, alone, node};

#[tokio::test]
async fn callers_agents_and_rules_change_under_an_open_stream() {
    let agent = MockAgent::start().await;
    let mut node = node("busy")
        .joining(&[])
        .with(&format!("{CALLERS}{}", agent.config("mock")))
        .started()
        .await;
    let peer = crate::node("peer").joining(&[&node]).started().await;
    let mut stream = node
        .at("")
        .token("token-1")
        .stream("SendStreamingMessage", json!({ "message": message("hi") }))
        .await;
    let turn = agent.next_turn().await;

    let settings = "callers = [{ name = 'one', token = 'rotated' }]\nrouting.rules = [{ pattern = 'loud', agent = 'shout' }]\ntasks.ttl = '1h'\nlog.level = 'debug'\nadmin.metrics_token = 'm'";
    node.set(&format!("{settings}\n{ECHO}{}", command_agent("shout", "tr a-z A-Z")));
    assert_has(node.reload().await, r#"only at a restart tables="tasks, log""#);
    let caller = node.at("").token("rotated");
    assert_eq!(
        [output(&caller.ask("loud").await), output(&caller.ask("soft").await)],
        ["LOUD", "soft"]
    );
    assert_eq!(node.at("").token("token-1").get("/a2a/rest/tasks").await.status, 401);
    assert_eq!(node.admin().get("/metrics").await.status, 401);
    peer.sees("shout", 1).await;
    peer.sees("mock", 0).await;

    turn.answer("all there");
    assert_eq!(stream.chunk().await.unwrap(), "all there");
    assert_eq!(state(&stream.rest().await.pop().unwrap()["statusUpdate"]), "COMPLETED");
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_says_why() {
    let node = alone(&format!("{CALLERS}{ECHO}")).await;
    let cases = [
        ("", "anyone could call"),
        ("[[agnets]]", "nearest known key is `agents`"),
        ("callers = [{ name = 'one', token = { file = 'gone' } }]", "cannot read"),
    ];
    for (text, cause) in cases {
        fs::write(node.path("node.toml"), text).unwrap();
        assert_has(node.reload().await, cause);
        assert_eq!(output(&node.at("").token("token-1").ask("hi").await), "hi");
    }
    assert_eq!(node.metric(&["reloads_total", "failed"]).await, 3.0);
}

#[tokio::test]
async fn a_queued_turn_does_not_outlive_its_permission_and_a_new_secret_is_not_missed() {
    let agent = MockAgent::start().await;
    let entry = format!("{}max_concurrent = 1\n", agent.config("mock"));
    let mut node = node("strict").joining(&[]).with(&format!("{CALLERS}{entry}")).started().await;
    let caller = node.at("").token("token-1");
    let (_, turn) = (caller.submit(message("running")).await, agent.next_turn().await);
    let queued = caller.submit(message("queued")).await;
    node.set(&format!("mesh.secret = '{}'\n{entry}allow = ['two']", "1".repeat(64)));
    assert_has(node.reload().await, r#"tables="mesh""#);
    turn.answer("done");
    assert_has(reason(&caller.settled(&queued).await), "may no longer use");
    assert_eq!(agent.heard(), ["running"]);
}

/// Gives `node` a certificate for `name` from a new authority, and returns that one's.
fn certify(node: &Node, name: &str) -> String {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (authority, key) = (
        CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap(),
        KeyPair::generate().unwrap(),
    );
    let certificate =
        CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    fs::write(node.path("cert.pem"), certificate.pem()).unwrap();
    fs::write(node.path("key.pem"), key.serialize_pem()).unwrap();
    authority.pem()
}

#[tokio::test]
async fn tls_is_served_from_files_and_trusted_by_a_custom_authority() {
    let mut secure = node("secure")
        .with(&format!("server.tls = {{ cert = 'cert.pem', key = 'key.pem' }}\n{ECHO}"));
    let (first, url) =
        (certify(&secure, "localhost"), format!("https://localhost:{}", secure.port));
    secure.start().await;
    assert_eq!(secure.run(&["send", "echo", "own client"]).await.stdout, "own client\n");

    let mut other = node("other")
        .with(&format!("agents = [{{ name = 'far', kind = 'a2a', card_url = '{url}' }}]"));
    assert_has(other.run(&["health", &url]).await.stdout, "outbound.ca_file");
    assert_has(other.run(&["health", &secure.url()]).await.stdout, "use https://");
    fs::write(other.path("ca.pem"), first).unwrap();
    other.set("outbound.ca_file = 'ca.pem'");
    other.start().await;
    assert_eq!(output(&other.at("").ask("hi").await), "hi");
    let checks = other.run(&["health", &url, "--json"]).await.json()["checks"].take();
    assert!(
        checks.as_array().unwrap().iter().all(|it| it["url"]
            .as_str()
            .unwrap()
            .starts_with("https")
            && it.get("problem").is_none()),
        "{checks}"
    );
    assert_has(
        other.run(&["health", &url.replace("localhost", "127.0.0.1")]).await.stdout,
        "not valid for name",
    );

    let old_key = fs::read(secure.path("key.pem")).unwrap();
    certify(&secure, "localhost");
    fs::write(secure.path("key.pem"), old_key).unwrap();
    assert_has(secure.reload().await, "the key that fits it");
    assert_eq!(other.run(&["health", &url]).await.code, 0);

    let second = certify(&secure, "localhost");
    secure.reload().await;
    assert_eq!(other.run(&["health", &url]).await.code, 1);
    fs::write(other.path("ca.pem"), second).unwrap();
    assert_eq!(other.run(&["health", &url]).await.code, 0);
}
