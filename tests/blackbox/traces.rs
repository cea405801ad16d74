//! Spans, as an OTLP receiver gets them. `tests/frameworks` has a trace with real agents in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use a2a_mesh_harness::*;
use http::StatusCode;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value::StringValue;
use prost::Message;

use crate::{ECHO, alone, invited, lone_node, node};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLERS_SPAN: &str = "b7ad6b7169203331";

struct Collector {
    server: Server,
    is_down: Arc<AtomicBool>,
}

#[derive(Clone, Debug)]
struct Span {
    trace: String,
    id: String,
    parent: String,
    /// The first word of its name, and its node.
    name: String,
    milliseconds: u64,
    /// With those of its resource.
    attributes: BTreeMap<String, String>,
}

impl Collector {
    async fn start() -> Self {
        let is_down = Arc::new(AtomicBool::new(false));
        let flag = is_down.clone();
        let answer = move |_: &Received| match flag.load(Ordering::SeqCst) {
            true => StatusCode::SERVICE_UNAVAILABLE,
            false => StatusCode::OK,
        };
        Self { server: Server::start(answer).await, is_down }
    }

    fn config(&self) -> String {
        format!("tracing.otlp_endpoint = '{}'\n", self.server.url())
    }

    fn spans(&self) -> Vec<Span> {
        let text = |it: &KeyValue| match it.value.clone()?.value? {
            StringValue(value) => Some((it.key.clone(), value)),
            _ => None,
        };
        let mut spans = Vec::new();
        for request in self.server.received().into_iter().filter(|it| it.path == "/v1/traces") {
            for resource in ExportTraceServiceRequest::decode(request.bytes).unwrap().resource_spans
            {
                let shared = resource.resource.unwrap().attributes;
                for span in resource.scope_spans.into_iter().flat_map(|it| it.spans) {
                    let attributes =
                        BTreeMap::from_iter(span.attributes.iter().chain(&shared).filter_map(text));
                    spans.push(Span {
                        trace: hex::encode(span.trace_id),
                        id: hex::encode(span.span_id),
                        parent: hex::encode(span.parent_span_id),
                        name: format!(
                            "{} {}",
                            span.name.split(' ').next().unwrap(),
                            attributes["service.instance.id"]
                        ),
                        milliseconds: (span.end_time_unix_nano - span.start_time_unix_nano)
                            / 1_000_000,
                        attributes,
                    });
                }
            }
        }
        spans
    }

    async fn span(&self, task: &str, name: &str) -> Span {
        let fits = |it: &Span| it.name == name && it.attributes["a2a_mesh.task.id"] == task;
        eventually(name, async || self.spans().into_iter().find(fits)).await
    }
}

fn traced(caller: &Caller, flags: &str) -> Caller {
    caller.header("traceparent", &format!("00-{TRACE}-{CALLERS_SPAN}-{flags}"))
}

#[tokio::test]
async fn one_trace_leads_through_a_box_that_knows_no_collector_and_outlasts_restarts() {
    let (collector, agent, hook) =
        (Collector::start().await, MockAgent::start().await, Server::start(|_| "").await);
    let settings = collector.config() + "outbound.webhooks = ['127.0.0.1']";
    let mut home = node("home").joining(&[]).with(&settings).started().await;
    let invite = home.invite(&["--name", "box", "--agents", "mock"]).await;
    let mut edge = invited(&invite, &(agent.config("mock") + "max_concurrent = 1")).started().await;
    home.sees("mock", 1).await;
    let caller = traced(&home.agent("mock"), "01");
    caller.submit(message("ahead")).await;
    let ahead = agent.next_turn().await;
    let configuration =
        json!({ "returnImmediately": true, "taskPushNotificationConfig": { "url": hook.url() } });
    let send = json!({ "message": message("confidential"), "configuration": configuration });
    let id = caller.result("SendMessage", send).await["task"]["id"].as_str().unwrap().to_owned();
    until("the queue", async || edge.metric(&["agent_turns", "queued"]).await == 1.0).await;
    let accept = collector.span(&id, "accept home").await;
    ahead.answer("done");
    let turn = agent.next_turn().await;
    let (route, queue) =
        (collector.span(&id, "route home").await, collector.span(&id, "queue box").await);
    caller.task_when(&id, |task| state(task) == "WORKING").await;
    for node in [&mut edge, &mut home] {
        node.kill();
        node.start().await;
    }
    turn.set("FAILED", "confidential");

    let (hop, ran) =
        (collector.span(&id, "hop home").await, collector.span(&id, "invoke_agent box").await);
    let push = collector.span(&id, "push home").await;
    let parents = [&accept, &route, &hop, &push, &queue, &ran].map(|it| &*it.parent);
    assert_eq!(parents, [CALLERS_SPAN, &accept.id, &accept.id, &accept.id, &hop.id, &hop.id]);
    assert_eq!(turn.request.header("traceparent"), format!("00-{TRACE}-{}-01", ran.id));
    assert_has(hook.received()[0].header("traceparent"), TRACE);
    assert!(queue.milliseconds > 0 && hop.milliseconds >= queue.milliseconds);
    let named = ["gen_ai.operation.name", "gen_ai.agent.name", "error.type", "service.name"];
    assert_eq!(
        named.map(|key| &ran.attributes[key]),
        ["invoke_agent", "mock", "failed", "a2a-mesh"]
    );
    assert!(
        collector
            .spans()
            .iter()
            .all(|it| it.trace == TRACE && !format!("{it:?}").contains("confidential"))
    );
}

#[tokio::test]
async fn each_turn_of_a_task_is_in_the_trace_of_its_own_send() {
    let collector = Collector::start().await;
    let (home, _worker, agent) = crate::hop(&collector.config(), "").await;
    let id = home.agent("mock").submit(message("pay")).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "sure?");
    let first = collector.span(&id, "hop home").await;
    traced(&home.at(""), "01").submit(crate::with(message("yes"), "taskId", &*id)).await;
    agent.next_turn().await.answer("paid");
    let later = || {
        BTreeMap::from_iter(
            collector
                .spans()
                .into_iter()
                .filter(|it| it.trace == TRACE)
                .map(|it| (it.name.clone(), it)),
        )
    };
    until("the second turn's spans", async || later().len() == 4).await;
    let later = later();
    assert_ne!(first.trace, TRACE);
    assert_eq!(later["invoke_agent worker"].parent, later["hop home"].id);
    assert_eq!(later["hop home"].parent, later["accept home"].id);
}

#[tokio::test]
async fn a_turn_that_ends_in_the_queue_has_a_span_for_its_wait_even_after_an_empty_traceparent() {
    let (collector, agent) = (Collector::start().await, MockAgent::start().await);
    let node =
        alone(&format!("{}{}max_concurrent = 1", collector.config(), agent.config("mock"))).await;
    let caller = node.at("").header("traceparent", &format!("00-{:032}-{:016}-01", 0, 0));
    caller.submit(message("first")).await;
    let _first = agent.next_turn().await;
    let id = caller.submit(message("second")).await;
    caller.rpc("CancelTask", json!({ "id": id })).await;
    let is_wait =
        |it: &Span| it.name.starts_with("queue") && it.attributes["a2a_mesh.task.id"] == id;
    let wait = eventually("the wait", async || collector.spans().into_iter().find(is_wait)).await;
    assert_has(wait.attributes["a2a_mesh.task.state"].to_lowercase(), "canceled");
}

#[tokio::test]
async fn a_collector_that_is_down_costs_no_task_and_gets_its_spans_later() {
    let collector = Collector::start().await;
    collector.is_down.store(true, Ordering::SeqCst);
    let node = alone(&format!("{}tracing.headers.X-Key = 'k'\n{ECHO}", collector.config())).await;
    assert_eq!(output(&node.at("").ask("hi").await), "hi");
    assert_eq!(collector.server.receives(|_| true).await.header("x-key"), "k");
    assert_has(node.run(&["doctor"]).await.stdout, "the collector answered 503");
    collector.is_down.store(false, Ordering::SeqCst);
    until("the spans", async || node.metric(&["spans_total", "exported"]).await == 4.0).await;
}

#[tokio::test]
async fn sampling_follows_the_caller_and_else_the_ratio_and_the_variables_stand_in_for_the_config()
{
    let (collector, agent) = (Collector::start().await, MockAgent::start().await);
    let mut node =
        lone_node().with(&format!("tracing.sample_ratio = 0.0\n{}", agent.config("mock")));
    node.environment = vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.server.url()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=k".into()),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip".into()),
        ("OTEL_SERVICE_NAME", "gateway".into()),
    ];
    node.start().await;
    let mut seen = Vec::new();
    for caller in [node.at(""), traced(&node.at(""), "00"), traced(&node.at(""), "01")] {
        let id = caller.submit(message("hi")).await;
        let turn = agent.next_turn().await;
        turn.answer("done");
        caller.settled(&id).await;
        seen.push((id, turn.request.header("traceparent").to_owned()));
    }
    node.stop().await;
    assert_eq!([&seen[0].1, &seen[1].1], ["", &format!("00-{TRACE}-{CALLERS_SPAN}-00")]);
    let spans = collector.spans();
    assert!(
        spans.len() == 4 && spans.iter().all(|it| it.attributes["a2a_mesh.task.id"] == seen[2].0),
        "{spans:?}"
    );
    assert_eq!(spans[0].attributes["service.name"], "gateway");
    assert_eq!(collector.server.received()[0].header("x-key"), "k");

    node.environment.push(("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc".into()));
    node.start().await;
    assert_has(node.log(), "the node exports over HTTP");
}
