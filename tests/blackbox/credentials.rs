//! What a node shows to its agents.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use a2a_mesh_harness::*;
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;

use crate::provider::{Provider, form};
use crate::{alone, invited, lone_node, node, pair};

/// Whether the node's log or any file in its data folder has `text`.
pub(crate) fn is_stored(node: &Node, text: &str) -> bool {
    let files =
        fs::read_dir(node.path("data")).unwrap().filter_map(|it| fs::read(it.unwrap().path()).ok());
    files.chain([node.log().into()]).any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

async fn problem(node: &Node) -> String {
    eventually("a problem", async || {
        let problem =
            node.admin().get("/api/agents").await.json()[0]["problem"].as_str()?.to_owned();
        Some(problem).filter(|it| !it.contains("not answered yet"))
    })
    .await
}

/// The request with which `agent` is handed a turn, which it then answers.
async fn turn_at(caller: &Caller, agent: &MockAgent) -> Received {
    let id = caller.submit(message("hi")).await;
    let turn = agent.next_turn().await;
    turn.answer("done");
    assert_eq!(output(&caller.settled(&id).await), "done");
    turn.request
}

#[tokio::test]
async fn headers_and_token_files_are_sent_and_an_agent_that_refuses_them_is_unavailable() {
    let agent = MockAgent::start().await;
    agent.admit(|it| it.header("authorization") == "Bearer second");
    let keys =
        "token = { file = 'token' }\nheaders = { X-Team = { file = 'team' }, X-Tier = 'gold' }";
    let node = lone_node().with(&(agent.config("mock") + keys));
    fs::write(node.path("token"), "first\n").unwrap();
    fs::write(node.path("team"), "blue").unwrap();
    let node = node.started().await;
    assert_has(problem(&node).await, "refuses this node's credentials");

    fs::write(node.path("token"), "second\r\n").unwrap();
    fs::write(node.path("team"), "red").unwrap();
    let request = turn_at(&node.at(""), &agent).await;
    assert_eq!([request.header("x-team"), request.header("x-tier")], ["red", "gold"]);

    fs::remove_file(node.path("token")).unwrap();
    turn_at(&node.at(""), &agent).await;
    agent.admit(|_| false);
    let id = node.at("").submit(message("waits")).await;
    assert_has(problem(&node).await, "refuses this node's credentials");
    agent.admit(|_| true);
    agent.next_turn().await.answer("late");
    assert_eq!(output(&node.at("").settled(&id).await), "late");
}

#[tokio::test]
async fn a_token_is_cached_and_renewed_after_a_401_and_a_failing_server_is_named() {
    let (provider, agent) = (Provider::start().await, MockAgent::start().await);
    provider.guard(&agent);
    let oauth =
        provider.oauth(", scopes = ['read', 'pay'], audience = 'ledger', resource = 'urn:ledger'");
    let mut node = alone(&(agent.config("mock") + &oauth)).await;
    for _ in 0..3 {
        turn_at(&node.at(""), &agent).await;
    }
    let [request] = &provider.requests("/token")[..] else { panic!("not one request") };
    let expected = json!({ "grant_type": "client_credentials", "scope": "read pay", "audience": "ledger", "resource": "urn:ledger" });
    assert_eq!(json!(form(request)), expected);

    provider.state.lock().issued[0].0 = "revoked".into();
    assert_eq!(turn_at(&node.at(""), &agent).await.header("authorization"), "Bearer node-1");

    node.set(&(agent.config("mock") + &provider.oauth("").replace("right", "wrong")));
    node.reload().await;
    assert_has(problem(&node).await, "/token: invalid_client");
    assert_has(node.run(&["doctor"]).await.stdout, "invalid_client");
    node.set(&(agent.config("mock") + &provider.oauth(", secret_in_body = true")));
    node.reload().await;
    turn_at(&node.at(""), &agent).await;
    assert_eq!(provider.requests("/token").last().unwrap().header("authorization"), "");
}

#[tokio::test]
async fn a_polled_task_outlives_two_tokens_and_a_restart_of_its_worker() {
    let (provider, agent) = (Provider::start().await, MockAgent::start().await);
    provider.guard(&agent);
    provider.state.lock().life_seconds = 2;
    provider.state.lock().is_odd = true;
    let polled = agent.config("mock") + "streaming = false\npoll_interval = '100ms'\n";
    let (home, mut worker) = pair("", &(polled + &provider.oauth("")), "mock").await;
    let id = home.agent("mock").submit(message("long")).await;
    let turn = agent.next_turn().await;
    let tokens = || {
        let polls = agent
            .server
            .received()
            .into_iter()
            .filter(|it| it.at > turn.request.at && it.is("GetTask"));
        BTreeSet::from_iter(polls.map(|it| it.header("authorization").to_owned())).len()
    };
    until("a fourth token", async || tokens() >= 4).await;
    worker.kill();
    worker.start().await;
    turn.answer("done");
    assert_eq!(output(&home.at("").settled(&id).await), "done");
    assert_eq!(agent.heard(), ["long"]);
}

#[tokio::test]
async fn a_users_token_is_exchanged_and_is_never_logged_stored_in_the_clear_or_sent_to_a_box() {
    let (provider, agent, far) =
        (Provider::start().await, MockAgent::start().await, MockAgent::start().await);
    provider.guard(&agent);
    let keys = format!(
        "allow = ['ci', 'corp:*']\nstreaming = false\npoll_interval = '50ms'\n{}",
        provider.oauth(", on_behalf = true")
    );
    let callers = "log.level = 'trace'\ncallers = [{ name = 'ci', token = 'ci' }]\n";
    let settings = format!("log.level = 'trace'\n{}{keys}", agent.config("mock"));
    let (home, mut worker) =
        pair(&format!("{callers}{}", provider.issuer()), &settings, "mock").await;
    let token = provider.token(json!({}));
    let alice = home.agent("mock").token(&token);
    let id = alice.submit(message("pay")).await;
    let turn = agent.next_turn().await;
    assert_has(turn.request.header("authorization"), "Bearer alice-");
    let exchange = provider
        .requests("/token")
        .iter()
        .map(form)
        .find(|it| it.contains_key("subject_token"))
        .unwrap();
    assert_eq!(exchange["grant_type"], "urn:ietf:params:oauth:grant-type:token-exchange");
    assert_eq!(exchange["subject_token"], token);

    // It is sealed in the worker's store, and so is exchanged again.
    alice.task_when(&id, |task| state(task) == "WORKING").await;
    worker.kill();
    let known = provider.state.lock().issued.len();
    worker.start().await;
    until("a new exchange", async || {
        provider.state.lock().issued[known..].iter().any(|it| it.0.starts_with("alice"))
    })
    .await;
    // Once it has expired, the turn is followed in the node's name, and no other begins.
    provider.state.lock().refusal = Some("invalid_grant");
    provider.state.lock().issued.clear();
    turn.answer("paid");
    assert_eq!(output(&alice.settled(&id).await), "paid");
    assert_has(reason(&alice.ask("again").await), "invalid_grant: not …");
    provider.state.lock().refusal = Some("invalid_scope");
    assert_has(reason(&alice.ask("again").await), "invalid_scope");
    assert!(
        !worker.log().contains("agent is unavailable"),
        "one user's lack is held against the agent"
    );
    assert_has(reason(&home.agent("mock").token("ci").ask("no user").await), "on a user's behalf");
    assert_eq!(agent.heard(), ["pay"]);

    // Now the only replica that is available is a box's.
    provider.state.lock().refusal = None;
    worker.stop().await;
    let invite = home.invite(&["--name", "box", "--agents", "mock"]).await;
    let edge = invited(&invite, &(far.config("mock") + &keys)).started().await;
    assert_has(reason(&alice.ask("at the box").await), "an invited node is sent none");
    let signature = token.rsplit('.').next().unwrap();
    assert!([&home, &worker, &edge].iter().all(|node| !is_stored(node, signature)));
    assert!(!format!("{:?}", agent.server.received()).contains(signature));
}

#[tokio::test]
async fn an_agent_can_check_who_is_calling_against_the_keys_of_any_core_node() {
    let (provider, agent, untold) =
        (Provider::start().await, MockAgent::start().await, MockAgent::start().await);
    let allow = "allow = ['corp:group:finance']\n";
    let agents = format!(
        "{}{allow}{}{allow}assert_caller = false",
        agent.config("ledger"),
        untold.config("untold")
    );
    let (home, _worker) = pair(&provider.issuer(), &agents, "untold").await;
    let token = provider.token(json!({ "groups": ["finance", "chess"] }));
    let alice = |name| home.agent(name).token(&token).header("a2a-mesh-caller", "forged");
    let id = alice("ledger").submit(message("hi")).await;
    let request = agent.next_turn().await.request;

    let keys: JwkSet =
        serde_json::from_value(home.at("").get("/.well-known/jwks.json").await.json()).unwrap();
    let mut rules = Validation::new(Algorithm::EdDSA);
    rules.set_audience(&["ledger"]);
    rules.set_issuer(&["a2a-mesh"]);
    let key = DecodingKey::from_jwk(&keys.keys[0]).unwrap();
    let claims = jsonwebtoken::decode::<Value>(request.header("a2a-mesh-caller"), &key, &rules)
        .unwrap()
        .claims;
    assert_eq!(
        [&claims["sub"], &claims["task"], &claims["groups"]],
        [&json!("corp:alice"), &json!(id), &json!(["finance"])]
    );
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 120);
    assert_eq!(turn_at(&alice("untold"), &untold).await.header("a2a-mesh-caller"), "");
}

#[tokio::test]
async fn a_client_certificate_is_shown_and_a_renewed_one_needs_no_reload() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    let signed = params.signed_by(&key, &authority).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone()).build().unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap();
    let tls = tls.with_client_cert_verifier(clients);
    let tls = tls
        .with_single_cert(vec![signed.der().clone()], key.serialize_der().try_into().unwrap())
        .unwrap();

    let (agent, port) = (MockAgent::start().await, ports(1));
    agent.edit_card(|card| {
        card["supportedInterfaces"][0]["url"] = format!("https://127.0.0.1:{port}/rpc").into()
    });
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    let (acceptor, plain) = (tokio_rustls::TlsAcceptor::from(Arc::new(tls)), agent.server.port);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let accepted = acceptor.accept(socket);
            tokio::spawn(async move {
                let mut inner = tokio::net::TcpStream::connect(("127.0.0.1", plain)).await?;
                tokio::io::copy_bidirectional(&mut accepted.await?, &mut inner).await
            });
        }
    });

    let node = node("alone").with(&format!(
        "outbound.ca_file = 'ca.pem'\n[[agents]]\nname = 'mock'\nkind = 'a2a'\ncard_url = 'https://127.0.0.1:{port}'\n\
         client_cert = {{ cert = 'own.pem', key = 'own.key' }}"
    ));
    fs::write(node.path("ca.pem"), authority.pem()).unwrap();
    fs::write(node.path("own.key"), key.serialize_pem()).unwrap();
    fs::write(node.path("own.pem"), params.self_signed(&key).unwrap().pem()).unwrap();
    let node = node.started().await;
    assert_has(problem(&node).await, "cannot reach");
    fs::write(node.path("own.pem"), signed.pem()).unwrap();
    turn_at(&node.at(""), &agent).await;
}

#[tokio::test]
async fn credentials_that_contradict_each_other_are_refused() {
    let oauth = "oauth = { token_url = 'https://id.example', client_id = 'a' }";
    for (keys, problem) in [
        (format!("token = 't'\n{oauth}"), "has a token too"),
        (format!("headers.Authorization = 't'\n{oauth}"), "sets it too"),
        (oauth.replace("https", "http"), "set allow_http"),
        (oauth.replace("https", "http").replace(" }", ", allow_http = true }"), "valid: "),
        ("headers.A2A-Mesh-Caller = 'x'".into(), "writes that one itself"),
        ("headers.X-Team = \"a\\nb: c\"".into(), "one line"),
    ] {
        let agent =
            format!("[[agents]]\nname = 'a'\nkind = 'a2a'\ncard_url = 'https://a.example'\n{keys}");
        let ran = lone_node().with(&agent).run(&["check"]).await;
        assert_has(ran.stdout + &ran.stderr, problem);
    }
}
