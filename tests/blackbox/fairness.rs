//! What callers share, no one of them can take.

use std::net::Ipv4Addr;

use a2a_mesh_harness::*;
use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::{CALLERS, ECHO, alone};

#[tokio::test]
async fn hanging_webhooks_hold_up_neither_another_caller_nor_another_host() {
    let settings = "outbound.webhooks = ['127.0.0.1', 'localhost']\npush.timeout = '1h'";
    let node = alone(&format!("{settings}\n{CALLERS}{ECHO}")).await;
    let hanging = Server::on(ports(1), |_| std::future::pending()).await;
    let quick = Server::start(|_| ()).await;
    let send = async |token: &str, url: String| {
        let configuration = json!({ "taskPushNotificationConfig": { "url": url } });
        let send = json!({ "message": message("hi"), "configuration": configuration });
        node.at("").token(token).result("SendMessage", send).await;
    };
    futures::stream::iter(0..300).for_each_concurrent(16, |_| send("token-1", hanging.url())).await;
    until("the receiver's share", async || hanging.received().len() >= 64).await;

    send("token-2", format!("{}/two", quick.url())).await;
    send("token-1", format!("http://localhost:{}/one", quick.port)).await;
    for path in ["/two", "/one"] {
        quick.receives(|it| it.path == path).await;
    }
    assert_eq!(hanging.received().len(), 64);
}

#[tokio::test]
async fn a_flood_of_refusals_is_counted_and_rotates_no_real_entry_away() {
    let mut node =
        alone(&format!("audit = {{ max_size = '4KiB', keep = 1 }}\n{CALLERS}{ECHO}")).await;
    let id = node.at("").token("token-1").ask("hi").await["id"].take();
    let stranger = node.at("").token("guess");
    let guess = async |_| assert_eq!(stranger.get("/a2a/rest/tasks").await.status, 401);
    futures::stream::iter(0..300).for_each_concurrent(8, guess).await;
    node.stop().await;

    let entries = node.run(&["audit", "--json"]).await.json();
    let entries = entries.as_array().unwrap();
    assert!(entries.iter().any(|it| it["taskId"] == id));
    assert_eq!(entries.iter().filter_map(|it| it["count"].as_u64()).sum::<u64>(), 200);
    assert_has(node.run(&["audit", "--refusals"]).await.stdout, "200 more requests");
}

#[tokio::test]
async fn strangers_are_limited_by_the_address_that_a_trusted_proxy_gives() {
    for (proxies, other_status) in [("['127.0.0.0/8']", 401), ("['10.0.0.7']", 429)] {
        let settings =
            format!("limits.max_strangers_per_minute = 2\nserver.trusted_proxies = {proxies}");
        let node = alone(&format!("{settings}\n{CALLERS}{ECHO}")).await;
        let from = |client| node.at("").header("x-forwarded-for", client);
        let stranger = from("198.51.100.9, 192.0.2.1");
        for status in [401, 401, 429] {
            assert_eq!(stranger.get("/a2a/rest/tasks").await.status, status);
        }
        assert_has(
            stranger.get("/.well-known/agent-card.json").await.text,
            "limits.max_strangers_per_minute",
        );
        // Addresses share allowances by a hash, so one of two may have met the stranger's.
        let others = [
            from("192.0.2.2").get("/a2a/rest/tasks").await,
            from("192.0.2.3").get("/a2a/rest/tasks").await,
        ];
        assert!(others.iter().any(|it| it.status == other_status), "{others:?}");

        let id = stranger.token("token-1").ask("hi").await["id"].take();
        let source = node.audited(|it| it["taskId"] == id).await["source"].take();
        assert_eq!(source == "192.0.2.1", other_status == 401, "{source}");
    }
}

/// A connection from `127.0.0.<host>`, if the node serves it.
async fn connection(node: &Node, host: u8) -> Option<TcpStream> {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::new(127, 0, 0, host), 0).into()).unwrap();
    let mut stream = socket.connect((Ipv4Addr::LOCALHOST, node.port).into()).await.unwrap();
    stream.write_all(b"GET /a2a/rest/tasks HTTP/1.1\r\nhost: localhost\r\n\r\n").await.ok()?;
    stream.read_u8().await.ok().map(|_| stream)
}

#[tokio::test]
async fn a_host_may_hold_no_more_connections_than_it_leaves_free() {
    let node = alone(&format!("limits.max_connections = 4\n{ECHO}")).await;
    let mut held = Vec::new();
    for host in [1, 1, 1, 2, 2, 3, 4] {
        held.push(connection(&node, host).await);
    }
    assert_eq!(
        Vec::from_iter(held.iter().map(Option::is_some)),
        [true, true, false, true, false, true, false]
    );
    assert_eq!(node.metric(&["refusals_total", "max_connections"]).await, 3.0);
    drop(held);
    until("room", async || connection(&node, 4).await.is_some()).await;
}

#[tokio::test]
async fn an_upload_of_unknown_length_takes_memory_as_it_arrives() {
    let node = alone(ECHO).await;
    let mut upload = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
    let head = "POST /a2a/jsonrpc HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked";
    upload
        .write_all(format!("{head}\r\n\r\nfffff\r\n{}", " ".repeat(70_000)).as_bytes())
        .await
        .unwrap();
    let in_flight =
        async || Some(node.metric(&["a2a_mesh_bytes_in_flight"]).await).filter(|it| *it > 0.0);
    assert!(eventually("the upload", in_flight).await < 2e6);
}

#[tokio::test]
async fn one_callers_large_turns_and_slow_uploads_leave_memory_for_another() {
    let agent = MockAgent::start().await;
    let limits = "limits = { max_bytes_in_flight = '4MiB', in_flight_wait = '500ms' }";
    let node = alone(&format!("{limits}\n{CALLERS}{ECHO}{}", agent.config("mock"))).await;
    let (greedy, large) = (node.at("").token("token-1"), "x".repeat(200_000));
    // A turn that is under way holds no copy of its message.
    for _ in 0..12 {
        node.agent("mock").token("token-1").submit(message(&large)).await;
        agent.next_turn().await;
    }
    until("the memory", async || node.metric(&["a2a_mesh_bytes_in_flight"]).await == 0.0).await;

    let mut upload = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
    let head = "POST /a2a/jsonrpc HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer token-1\r\ncontent-length: 9000000";
    upload.write_all(format!("{head}\r\n\r\n{large}").as_bytes()).await.unwrap();
    until("its share", async || node.metric(&["a2a_mesh_bytes_in_flight"]).await > 0.0).await;
    let (_, refusal) = greedy.error("SendMessage", json!({ "message": message(&large) })).await;
    assert_has(refusal, "limits.max_bytes_in_flight");
    assert_eq!(output(&greedy.ask("small").await), "small");
    assert!(output(&node.at("").token("token-2").ask(&large).await) == large);
}
