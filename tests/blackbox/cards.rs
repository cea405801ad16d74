//! Agent Cards.

use a2a_mesh_harness::*;

use crate::{CALLERS, ECHO, alone, hop, node};

const CARD: &str = "/.well-known/agent-card.json";

#[tokio::test]
async fn every_url_in_a_card_works_and_none_names_the_backend() {
    let agent = MockAgent::start().await;
    let inner = format!(
        "agents = [{{ name = 'mock', kind = 'a2a', card_url = '{}/inner/x' }}]",
        agent.server.url()
    );
    let node = node("front").with(&inner);
    let public = format!("http://localhost:{}/pub/y", node.port);
    let node = node.with(&format!("server.public_url = '{public}/'")).started().await;
    for base in ["", "/agents/mock", "/pub/y/agents/mock", "/skills/mocking"] {
        let card = node.at(base).header("host", "spoofed.example").card().await;
        let text = card.to_string();
        assert!(
            ["inner", "spoofed", &format!(":{}", agent.server.port)]
                .iter()
                .all(|it| !text.contains(it)),
            "{text}"
        );
        assert_eq!(
            card["url"],
            format!("{public}{}/a2a/jsonrpc", base.trim_start_matches("/pub/y"))
        );
        let checks = node.run(&["health", &format!("{}{base}", node.url()), "--json"]).await.json()
            ["checks"]
            .take();
        let checks = checks.as_array().unwrap();
        assert_eq!(
            checks.iter().filter(|check| check.get("problem").is_none()).count(),
            5,
            "{checks:?}"
        );
    }
}

#[tokio::test]
async fn a_card_has_a_form_for_both_generations_and_a_pure_one() {
    let (home, _worker, _agent) = hop(
        "server = { card_max_age = '7s', grpc_public_address = 'rpc.example:443' }",
        "description = 'Ours.'",
    )
    .await;
    let caller = home.agent("mock");
    let reply = caller.get(CARD).await;
    let union = reply.json();
    assert_eq!(
        (&union["name"], &union["description"], &union["protocolVersion"]),
        (&json!("Mock"), &json!("Ours."), &json!("0.3.0"))
    );
    assert_eq!(union["skills"][0]["description"], "A secret skill.");
    assert!(!reply.text.contains("GRPC"));
    let for_grpc = caller.get(&format!("/a2a/grpc{CARD}")).await.json();
    let grpc: Vec<_> = for_grpc["supportedInterfaces"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["protocolBinding"] == "GRPC")
        .collect();
    assert_eq!(
        grpc,
        [
            &json!({ "url": "rpc.example:443", "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": "mock" })
        ]
    );
    assert_eq!(caller.get("/.well-known/agent.json").await.json(), union);

    let pure = caller.header("a2a-version", "1.0").card().await;
    assert!(pure.get("url").is_none() && !pure.to_string().contains("\"0.3"));
    let always_pure = caller.get(&format!("/a2a/1.0{CARD}")).await.json();
    assert_eq!(
        always_pure,
        caller.header("a2a-version", "1.0").get(&format!("/a2a/grpc{CARD}")).await.json()
    );

    assert_eq!(
        (reply.header("cache-control"), reply.header("vary")),
        ("max-age=7", "A2A-Version, Authorization, X-API-Key")
    );
    let cached = caller.header("if-none-match", &format!("\"old\", W/{}", reply.header("etag")));
    assert_eq!(
        (cached.get(CARD).await.status, cached.header("a2a-version", "1.0").get(CARD).await.status),
        (304, 200)
    );
    assert_has(&home.at("").card().await["skills"][0], "/agents/mock");
}

#[tokio::test]
async fn only_the_extended_card_describes_an_agent_with_an_allow_list() {
    let agent = MockAgent::start().await;
    let node = alone(&format!("{CALLERS}{ECHO}{}allow = ['one']", agent.config("mock"))).await;
    for base in ["", "/agents/mock"] {
        assert!(!node.at(base).card().await.to_string().contains("mocking"));
        assert_has(
            node.at(base).token("token-1").result("GetExtendedAgentCard", json!({})).await,
            "mocking",
        );
        assert!(
            !node.at(base).token("token-2").get("/a2a/rest/v1/card").await.text.contains("mocking")
        );
    }
}

#[tokio::test]
async fn the_card_for_grpc_clients_has_addresses_that_work() {
    let node = alone(ECHO).await;
    let checks = node.run(&["health", &format!("{}/a2a/grpc/", node.url()), "--json"]).await.json();
    let checks = checks["checks"].as_array().unwrap();
    assert_eq!(checks.iter().filter(|it| it.get("problem").is_none()).count(), 7, "{checks:?}");
}

#[tokio::test]
async fn a_base_url_gives_its_card_and_one_that_lost_its_name_says_why() {
    let node = alone(ECHO).await;
    for base in ["/", "/agents/echo", "/agents/echo/"] {
        let card = node.at(base.trim_end_matches('/')).card().await;
        assert_eq!(node.at("").get(base).await.json(), card);
    }
    assert_has(node.at("").get(&format!("/agents{CARD}")).await.text, "must end in a slash");
}

#[tokio::test]
async fn only_a_node_with_callers_has_an_extended_card_and_security() {
    let anonymous = alone(ECHO).await;
    let card = anonymous.agent("echo").card().await;
    assert_ne!(card["capabilities"]["extendedAgentCard"], true);
    assert_ne!(card["supportsAuthenticatedExtendedCard"], true);
    assert_eq!(anonymous.agent("echo").error("GetExtendedAgentCard", json!({})).await.0, -32004);

    let node = alone(&format!("{CALLERS}{ECHO}")).await;
    let card = node.agent("echo").card().await;
    assert_eq!(card["capabilities"]["extendedAgentCard"], true);
    // The Go SDK cannot parse the 1.0 form.
    assert!(card.get("securityRequirements").is_none() && card["security"].is_array());
    let pure = node.agent("echo").header("a2a-version", "1.0").card().await;
    assert!(pure["securityRequirements"].is_array());
    let go = node.agent("echo").token("token-1").header("user-agent", "Go-http-client/1.1");
    let extended = go.result("GetExtendedAgentCard", json!({})).await;
    for card in [extended, go.header("a2a-version", "1.0").card().await] {
        assert!(card.get("securityRequirements").is_none() && card["securitySchemes"].is_object());
    }
}
