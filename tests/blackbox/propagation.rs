//! What travels with a request from agent to agent: listed headers, the trace, and the chain.

use a2a_mesh_harness::*;

use crate::{BINARY, CALLERS, ECHO, alone, hop, node};

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// An agent that is another node's.
fn through(name: &str, node: &Node, agent: &str) -> String {
    format!(
        "[[agents]]\nname = '{name}'\nkind = 'a2a'\ncard_url = '{}/agents/{agent}'\nprobe_interval = '50ms'\n",
        node.url()
    )
}

#[tokio::test]
async fn only_the_trace_and_listed_headers_reach_the_agent() {
    let listing = "server.forward_headers = ['X-User', 'x-only-at-home']\n";
    let agent = MockAgent::start().await;
    let (home, _worker) = crate::pair(
        &format!("{CALLERS}{listing}"),
        &format!("server.forward_headers = ['x-user']\n{}", agent.config("mock")),
        "mock",
    )
    .await;
    let front = alone(&format!(
        "callers = [{{ name = 'app', token = 'own' }}]\n{listing}{}token = 'token-1'",
        through("far", &home, "mock")
    ))
    .await;
    let caller = front
        .at("")
        .token("own")
        .header("x-user", "ada")
        .header("x-unlisted", "1")
        .header("x-only-at-home", "1");
    for (trace, arrives) in [(TRACE, TRACE), ("not a trace", "")] {
        caller.header("traceparent", trace).submit(message("hi")).await;
        let request = agent.next_turn().await.request;
        let names = ["traceparent", "x-user", "x-unlisted", "x-only-at-home", "authorization"];
        assert_eq!(names.map(|name| request.header(name)), [arrives, "ada", "", "", ""]);
        assert_eq!(
            request.body["params"]["metadata"]["a2a-mesh/chain"].as_array().unwrap().len(),
            2
        );
    }
}

#[tokio::test]
async fn a_ring_of_agents_is_refused_when_it_closes() {
    let mut ring = node("ring");
    // Each passes its text on with the client, which takes the chain from its environment.
    let passing = |name: &str, next: &str| {
        command_agent(
            name,
            &format!(
                "echo $TRACEPARENT >> traces; exec {BINARY} send {next} - --node {}",
                ring.url()
            ),
        )
    };
    let agents = [passing("a", "b"), passing("b", "c"), passing("c", "a")].concat();
    ring.set(&agents);
    ring.start().await;
    let task = ring.agent("a").header("traceparent", TRACE).ask("go").await;
    assert_has(reason(&task), "may not be delegated back");
    assert_eq!(
        std::fs::read_to_string(ring.path("traces")).unwrap(),
        format!("{TRACE}\n").repeat(3)
    );
    assert_eq!(ring.audited(|it| it["type"] == "refusal").await["cause"], "DELEGATION_LOOP");
}

#[tokio::test]
async fn a_chain_ends_at_the_hop_limit() {
    let (home, _worker, _agent) = hop(&format!("limits.max_hops = 2\n{ECHO}"), "").await;
    let send =
        |chain: Value| json!({ "message": message("hi"), "metadata": { "a2a-mesh/chain": chain } });
    assert_eq!(
        output(&home.at("").result("SendMessage", send(json!(["x@1"]))).await["task"]),
        "hi"
    );
    let (code, why) = home.agent("mock").error("SendMessage", send(json!(["x@1", 2]))).await;
    assert_eq!(code, -32043);
    assert_has(why, "limits.max_hops");
}
