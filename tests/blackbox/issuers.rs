//! Callers whose tokens come from an identity provider.

use a2a_mesh_harness::*;
use a2a_pb::proto as pb;
use a2a_pb::proto::a2a_service_client::A2aServiceClient;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures::future::join_all;
use jsonwebtoken::{EncodingKey, Header};

use crate::provider::{Provider, now, signer};
use crate::{ECHO, alone, invited, node};

const FOR_CORP: &str = "[[agents]]\nname = 'echo'\nkind = 'echo'\nallow = ['corp:*']\n";

async fn status(node: &Node, token: &str) -> u16 {
    node.at("").token(token).get("/a2a/rest/tasks").await.status
}

/// What each binding says to `token`, and whether that is its form of 401.
async fn on_every_binding(node: &Node, token: &str) -> Vec<(bool, String)> {
    let caller = node.at("").token(token).header("accept", "application/json, text/event-stream");
    let send = json!({ "message": message("hi") });
    let old = json!({ "message": { "kind": "message", "messageId": "m", "role": "user", "parts": [{ "kind": "text", "text": "hi" }] } });
    let replies = [
        caller.rpc("SendMessage", send.clone()).await,
        caller.rpc("SendStreamingMessage", send.clone()).await,
        caller.rpc("message/send", old).await,
        caller.post("/a2a/rest/message:send", &send).await,
        caller.get("/a2a/rest/v1/card").await,
        caller.get("/.well-known/agent-card.json").await,
        caller.post("/mcp", json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" })).await,
        caller.get("/a2a/metrics").await,
    ];
    let refused =
        |it: &Reply| it.status == 401 && it.header("www-authenticate").contains("invalid_token");
    assert!(replies.iter().all(|it| it.status == 200 || refused(it)), "{replies:?}");
    let channel = tonic::transport::Endpoint::try_from(node.url()).unwrap().connect_lazy();
    let mut request = tonic::Request::new(pb::ListTasksRequest::default());
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    let grpc = A2aServiceClient::new(channel).list_tasks(request).await.err();
    let grpc = grpc.map_or((false, String::new()), |it| {
        (it.code() == tonic::Code::Unauthenticated, it.message().into())
    });
    replies.into_iter().map(|it| (refused(&it), it.text)).chain([grpc]).collect()
}

#[tokio::test]
async fn each_kind_of_bad_token_is_refused_with_its_reason_on_every_binding() {
    let provider = Provider::start().await;
    let node = alone(&(provider.issuer() + FOR_CORP)).await;
    let good = provider.token(json!({}));
    assert!(on_every_binding(&node, &good).await.iter().all(|(is_refused, _)| !is_refused));

    let [head, _, signature] = good.split('.').collect::<Vec<_>>()[..] else { panic!() };
    let encode = |value: Value| URL_SAFE_NO_PAD.encode(value.to_string());
    let claims = provider.claims(json!({ "sub": "root" }));
    let public_key =
        EncodingKey::from_secret(signer(0).jwk()["x"].as_str().unwrap().as_bytes()).unwrap();
    let bad = [
        (provider.token(json!({ "exp": now() - 60 })), "expired at"),
        (provider.token(json!({ "nbf": now() + 600 })), "not valid before"),
        (provider.token(json!({ "exp": null })), "lacks a proper exp"),
        (provider.token(json!({ "aud": null })), "lacks a proper aud"),
        (provider.token(json!({ "aud": ["payroll"] })), "ask the issuer for one for mesh"),
        (
            provider.token(json!({ "iss": "https://other.example" })),
            "not among this node's issuers",
        ),
        (provider.token(json!({ "sub": null })), "must name its owner"),
        (provider.token(json!({ "sub": "a\u{0}b" })), "must name its owner"),
        (provider.token(json!({ "cnf": { "jkt": "x" } })), "bound to a key"),
        (
            format!("{}.{}.", encode(json!({ "alg": "none" })), encode(claims.clone())),
            "is unsigned",
        ),
        (
            jsonwebtoken::encode(&Header::default(), &claims, &public_key).unwrap(),
            "not among the algorithms",
        ),
        (
            format!("{head}.{}.{signature}", encode(claims.clone())),
            "signature is not that of issuer corp",
        ),
        ("0p4qu3".into(), "no JWT"),
    ];
    for (token, reason) in bad {
        for (is_refused, text) in on_every_binding(&node, &token).await {
            assert!(
                is_refused && text.contains(reason) && !text.contains(&token),
                "{reason}: {text}"
            );
        }
    }
    let by_stranger = node.at("").token(&signer(9).jwt(&claims)).get("/a2a/rest/tasks").await;
    assert!(
        by_stranger.status == 401 && by_stranger.text.contains("does not have"),
        "{by_stranger:?}"
    );
}

#[tokio::test]
async fn allow_names_subjects_groups_and_issuers_at_a_box_and_a_star_covers_none() {
    let provider = Provider::start().await;
    let mut home = node("home").joining(&[]).with(&(provider.issuer() + ECHO)).started().await;
    let agent = |name: &str, allow: &str| {
        command_agent(name, "printf %s $A2A_MESH_CALLER") + &format!("allow = ['{allow}']\n")
    };
    let agents = agent("ledger", "corp:group:finance")
        + &agent("deploy", "corp:repo:org/*")
        + &agent("wiki", "corp:*");
    let edge =
        invited(&home.invite(&["--name", "box", "--agents", "*"]).await, &agents).started().await;
    let mut answers = Vec::new();
    for name in ["ledger", "deploy", "wiki"] {
        home.sees(name, 1).await;
    }
    for claims in [
        json!({ "groups": ["finance", "chess"] }),
        json!({ "sub": "repo:org/app" }),
        json!({ "sub": "group:finance" }),
    ] {
        for name in ["echo", "ledger", "deploy", "wiki"] {
            let send = json!({ "message": message("hi") });
            let reply = home
                .agent(name)
                .token(&provider.token(claims.clone()))
                .rpc("SendMessage", send)
                .await
                .json();
            answers.extend(reply.get("result").map(|it| format!("{name} {}", output(&it["task"]))));
        }
    }
    let expected = [
        "ledger corp:alice",
        "wiki corp:alice",
        "deploy corp:repo:org/app",
        "wiki corp:repo:org/app",
        "wiki corp:group:finance",
    ];
    assert_eq!(answers, expected);
    assert!(!crate::credentials::is_stored(&edge, "chess"));

    let listed = home.run(&["tasks", "--caller", "corp:repo:org/app", "--json"]).await.json();
    assert_eq!(listed.as_array().unwrap().len(), 2);
    home.set(&(provider.issuer() + "groups_claim = 'realm.roles'\nsubject_claim = 'email'"));
    home.reload().await;
    let claims = json!({ "realm": { "roles": "finance" }, "email": "bo@example.com" });
    assert_eq!(
        output(&home.agent("ledger").token(&provider.token(claims)).ask("hi").await),
        "corp:bo@example.com"
    );
    for (verified, expected) in [(json!(false), 401), (json!("false"), 401), (json!("true"), 200)] {
        let claims = json!({ "email": "bo@example.com", "email_verified": verified });
        assert_eq!(status(&home, &provider.token(claims)).await, expected);
    }
    let route = ["route", "hi", "--target", "ledger", "--caller", "corp:bo", "--group"];
    assert_has(home.run(&[&route[..], &["finance"]].concat()).await.stdout, "ledger");
    assert_has(home.run(&[&route[..], &["chess"]].concat()).await.stderr, "allow list lacks");
}

#[tokio::test]
async fn a_worker_refuses_the_answer_of_a_user_who_has_left_the_group() {
    let provider = Provider::start().await;
    let (home, _worker, agent) =
        crate::hop(&provider.issuer(), "allow = ['corp:group:finance']").await;
    let member = home.agent("mock").token(&provider.token(json!({ "groups": ["finance"] })));
    let id = member.submit(message("pay")).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "sure?");
    member.settled(&id).await;
    let former = home.at("").token(&provider.token(json!({})));
    former
        .rpc("SendMessage", json!({ "message": crate::with(message("yes"), "taskId", &*id) }))
        .await;
    assert_has(reason(&former.settled(&id).await), "not in the allow list");
    assert_eq!(agent.heard(), ["pay"]);
}

#[tokio::test]
async fn a_task_outlives_its_token_and_a_stream_does_not() {
    let (provider, agent) = (Provider::start().await, MockAgent::start().await);
    let node = alone(&format!(
        "{}leeway = '0s'\n{}allow = ['corp:*']",
        provider.issuer(),
        agent.config("mock")
    ))
    .await;
    let lasting = node.at("").token(&provider.token(json!({})));
    let id = lasting.submit(message("long")).await;
    let turn = agent.next_turn().await;
    let brief = node.at("").token(&provider.token(json!({ "exp": now() + 3 })));
    let events = brief.stream("SubscribeToTask", json!({ "id": id })).await.rest().await;
    assert_has(&events.last().unwrap()["error"], "the token has expired");
    turn.answer("done");
    assert_eq!(output(&lasting.settled(&id).await), "done");
    let other = node.at("").token(&provider.token(json!({ "sub": "bo" })));
    assert_eq!(other.error("GetTask", json!({ "id": id })).await.0, -32001);
}

#[tokio::test]
async fn keys_follow_a_rotation_and_outlast_an_outage_and_unknown_ones_flood_nobody() {
    let provider = Provider::start().await;
    let mut node = alone(&(provider.issuer() + FOR_CORP)).await;
    let old = provider.token(json!({}));
    assert_eq!(status(&node, &old).await, 200);

    let forged =
        Vec::from_iter((1..=100).map(|seed| signer(seed).jwt(&provider.claims(json!({})))));
    assert_eq!(join_all(forged.iter().map(|it| status(&node, it))).await, [401; 100]);
    let fetches = provider.requests("/keys");
    assert!(
        fetches.len() < 10 && fetches.windows(2).all(|it| (it[1].at - it[0].at).as_secs() >= 1)
    );

    provider.state.lock().key = 200;
    let new = provider.token(json!({}));
    assert_eq!(status(&node, &new).await, 200);
    let copy = || std::fs::read_to_string(node.path("data/issuers.json")).unwrap_or_default();
    until("the copy", async || copy().contains(&signer(200).id)).await;
    provider.state.lock().is_down = true;
    node.kill();
    node.start().await;
    assert_eq!([status(&node, &new).await, status(&node, &old).await], [200, 503]);
    assert_has(node.run(&["doctor"]).await.stdout, "FAIL  issuer corp");

    provider.state.lock().is_down = false;
    provider.state.lock().key = 201;
    node.set(&(provider.issuer() + "refresh_interval = '1s'"));
    node.reload().await;
    until("the withdrawn key to be dropped", async || status(&node, &new).await == 401).await;
}

#[tokio::test]
async fn a_key_that_changes_and_keeps_its_id_is_fetched() {
    let provider = Provider::start().await;
    provider.state.lock().key_id = Some(signer(1).id);
    let node = alone(&(provider.issuer() + FOR_CORP)).await;
    let token = signer(1).jwt(&provider.claims(json!({})));
    assert_eq!(status(&node, &token).await, 401);
    provider.state.lock().key = 1;
    until("the new key", async || status(&node, &token).await == 200).await;
}

#[tokio::test]
async fn keys_may_come_from_a_file_or_a_url_and_an_issuer_sets_its_algorithms_and_rate() {
    let provider = Provider::start().await;
    let url = provider.server.url();
    let entry = |name: &str, more: &str| {
        format!("[[issuers]]\nname = '{name}'\nurl = '{name}'\naudience = ['x', 'mesh']\n{more}\n")
    };
    let node = crate::lone_node().with(
        &[
            entry("filed", "jwks_file = 'keys.json'\nmax_requests_per_minute = 1"),
            entry("fetched", &format!("jwks_url = '{url}/keys'")),
            entry("strict", "jwks_file = 'keys.json'\nalgorithms = ['RS256']"),
        ]
        .concat(),
    );
    std::fs::write(node.path("keys.json"), json!({ "keys": [signer(0).jwk()] }).to_string())
        .unwrap();
    let node = node.started().await;
    let mut statuses = Vec::new();
    for (issuer, subject) in
        [("filed", "a"), ("filed", "a"), ("filed", "b"), ("fetched", "a"), ("strict", "a")]
    {
        statuses
            .push(status(&node, &provider.token(json!({ "iss": issuer, "sub": subject }))).await);
    }
    assert_eq!(statuses, [200, 429, 200, 200, 401]);
    assert!(provider.requests("/.well-known/openid-configuration").is_empty());
}

#[tokio::test]
async fn cards_and_the_metadata_for_mcp_hosts_name_the_issuer() {
    let provider = Provider::start().await;
    provider.state.lock().is_odd = true;
    let node = alone(&format!("{}scopes = ['agents']\n{FOR_CORP}", provider.issuer())).await;
    let discovery = format!("{}/.well-known/openid-configuration", provider.server.url());
    let card = node.at("").card().await;
    assert_eq!(card["securitySchemes"]["corp"]["openIdConnectUrl"], discovery);
    assert_eq!(card["security"][2], json!({ "corp": [] }));
    let card = node.at("").header("a2a-version", "1.0").card().await;
    assert_eq!(
        card["securitySchemes"]["corp"]["openIdConnectSecurityScheme"]["openIdConnectUrl"],
        discovery
    );

    let path = "/.well-known/oauth-protected-resource/mcp";
    let challenge = format!(r#"Bearer resource_metadata="{}{path}""#, node.url());
    assert_eq!(node.at("").post("/mcp", "{}").await.header("www-authenticate"), challenge);
    assert_eq!(status(&node, &provider.token(json!({}))).await, 200);
    let metadata = node.at("").get(path).await.json();
    assert_eq!(metadata["resource"], node.url() + "/mcp");
    assert_eq!(metadata["authorization_servers"], json!([provider.server.url() + "/"]));
    assert_eq!(metadata["scopes_supported"], json!(["agents"]));
}

#[tokio::test]
async fn an_issuer_that_would_be_unsafe_is_refused() {
    for (keys, problem) in [
        ("url = 'https://id.example'", "needs an audience"),
        ("url = 'http://id.example'\naudience = 'a'", "allow_http"),
        ("url = 'https://id.example'\naudience = 'a'\nalgorithms = ['HS256']", "a public key"),
        ("url = 'http://id.example'\naudience = 'a'\nallow_http = true", "valid: "),
        (
            "url = 'https://id.example'\naudience = 'a'\n[[budgets]]\nname = 'b'\ncallers = ['*']\nmax_tasks_at_once = 1",
            "can match none",
        ),
    ] {
        let ran = crate::lone_node()
            .with(&format!("[[issuers]]\nname = 'corp'\n{keys}"))
            .run(&["check"])
            .await;
        assert_has(ran.stdout + &ran.stderr, problem);
    }
}
