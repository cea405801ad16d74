//! `server.cors_origins`. `tests/console` has a real page on another origin.

use a2a_mesh_harness::*;
use http::Method;

use crate::{CALLERS, ECHO, alone, lone_node};

const PAGE: &str = "https://app.example.com";
const ALLOWED: &str = "access-control-allow-origin";

async fn preflight(node: &Node, origin: &str, path: &str) -> Reply {
    let caller =
        node.at("").header("origin", origin).header("access-control-request-method", "POST");
    let caller = caller.header("access-control-request-headers", "authorization,a2a-version");
    Reply::to(caller.request(Method::OPTIONS, path)).await.unwrap()
}

#[tokio::test]
async fn a_listed_origin_may_call_everything_and_read_refusals() {
    let node =
        alone(&format!("server.cors_origins = ['HTTPS://App.example.com:443/']\n{CALLERS}{ECHO}"))
            .await;
    let page = node.at("").header("origin", PAGE);
    for path in [
        "/.well-known/agent-card.json",
        "/agents/echo/a2a/jsonrpc",
        "/a2a/rest/message:stream",
        "/mcp",
    ] {
        let asked = preflight(&node, PAGE, path).await;
        assert_eq!((asked.status, asked.header(ALLOWED)), (200, PAGE), "{path}");
        assert_has(asked.header("access-control-allow-headers"), "authorization");
        assert_eq!(page.post(path, "{}").await.header(ALLOWED), PAGE);
        assert_eq!(preflight(&node, "https://other.example.com", path).await.header(ALLOWED), "");
    }
    assert_has(
        page.post("/mcp", "{}").await.header("access-control-expose-headers"),
        "www-authenticate",
    );
    let card = page.get("/.well-known/agent-card.json").await;
    assert_has(format!("{:?}", Vec::from_iter(card.headers.get_all("vary"))), "origin");
}

#[tokio::test]
async fn it_is_off_by_default_and_a_node_with_no_callers_admits_only_the_listed_pages() {
    let closed = alone(ECHO).await;
    assert_eq!(preflight(&closed, PAGE, "/a2a/jsonrpc").await.header(ALLOWED), "");
    let node = alone(&format!("server.cors_origins = ['{PAGE}']\n{ECHO}")).await;
    for (origin, status) in [(PAGE, 200), ("https://other.example.com", 401)] {
        assert_eq!(
            node.at("").header("origin", origin).get("/a2a/rest/tasks").await.status,
            status
        );
    }
    for (origin, problem) in [
        ("*", "any web page"),
        ("app.example.com", "an origin is like"),
        ("https://*.example.com", "no path or pattern"),
    ] {
        let node = lone_node().with(&format!("server.cors_origins = ['{origin}']"));
        assert_has(node.run(&["check"]).await.stderr, problem);
    }
}
