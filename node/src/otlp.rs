//! `[tracing]`: exports spans to an OpenTelemetry collector, by OTLP over HTTP.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use a2a_mesh_actors::tables;
use a2a_mesh_actors::trace::{Collector, ERROR_TYPE};
use a2a_mesh_common::http_client::{self, root_cause};
use a2a_mesh_common::settings::names::is_http;
use a2a_mesh_common::settings::{ConfigError, LiveSecret, Secret};
use a2a_mesh_proto::wire::{self, Attribute, Span};
use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderName, StatusCode};
use itertools::Itertools;
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags};
use opentelemetry::{InstrumentationScope, KeyValue, TraceId};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;
use url::Url;

const NAME: &str = "a2a-mesh";
const PATH: &str = "/v1/traces";
const ANSWER_WAIT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 64 * 1024;

tables! {
    Tracing {
        otlp_endpoint: Option<Url> = None,
        headers: BTreeMap<String, Secret> = BTreeMap::new(),
        sample_ratio: Option<f64> = None,
    }
}

/// Absent if it is empty, as OpenTelemetry has it.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|it| it.trim().to_lowercase()).filter(|it| !it.is_empty())
}

/// That for traces, or else that for all signals.
fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Tracing {
    pub(crate) fn check(&self) -> Result<(), String> {
        if !self.otlp_endpoint.as_ref().is_none_or(is_http) {
            Err("tracing.otlp_endpoint must be like http://collector:4318".into())
        } else if !self.sample_ratio.is_none_or(|it| (0.0..=1.0).contains(&it)) {
            Err("tracing.sample_ratio must be from 0 to 1".into())
        } else {
            Ok(())
        }
    }

    fn is_asked_for(&self) -> bool {
        let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|it| it == "true")
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|it| !it.contains("otlp"));
        self.otlp_endpoint.is_some() || (otlp_variable("ENDPOINT").is_some() && !is_off)
    }

    fn ratio(&self) -> f64 {
        let by_variables = match variable("OTEL_TRACES_SAMPLER") {
            Some(sampler) if sampler.ends_with("always_off") => Some(0.0),
            Some(sampler) if sampler.ends_with("traceidratio") => {
                variable("OTEL_TRACES_SAMPLER_ARG").and_then(|it| it.parse().ok())
            }
            _ => None,
        };
        self.sample_ratio.or(by_variables).unwrap_or(1.0)
    }
}

pub(crate) struct Otlp {
    exporter: tokio::sync::Mutex<opentelemetry_otlp::SpanExporter>,
    /// Why the last request failed, which the library does not pass on.
    problem: Arc<Mutex<Option<Problem>>>,
    ratio: f64,
    node: String,
}

struct Problem {
    why: String,
    /// The collector would refuse these spans again.
    is_final: bool,
}

impl Otlp {
    /// Absent if tracing is off. The inner error is that of the `OTEL_*` variables, which are often
    /// set for every program on a machine, and must not keep the node from starting.
    pub(crate) fn new(
        settings: &Tracing,
        (folder, node): (&Path, &str),
        tls: &rustls::ClientConfig,
    ) -> Result<Option<Result<Self, String>>, ConfigError> {
        let header = |(name, secret): (&String, &Secret)| {
            let setting = format!("{name:?} in tracing.headers");
            let name =
                name.parse().map_err(|_| ConfigError(format!("{setting} is no header's name")))?;
            Ok((name, LiveSecret::new(secret, Secret::token, folder, setting)?))
        };
        let headers = settings.headers.iter().map(header).collect::<Result<_, ConfigError>>()?;
        Ok(settings.is_asked_for().then(|| {
            if settings.otlp_endpoint.is_none() && otlp_variable("PROTOCOL").is_some_and(|it| it == "grpc") {
                return Err("OTEL_EXPORTER_OTLP_PROTOCOL is grpc, and the node exports over HTTP; set tracing.otlp_endpoint to the collector's port 4318".into());
            }
            let http = http_client::builder(tls).redirect(reqwest::redirect::Policy::none()).timeout(ANSWER_WAIT);
            let problem = Arc::default();
            let poster = Poster { http: http.build().map_err(|it| it.to_string())?, headers, problem: Arc::clone(&problem) };
            // With no endpoint, the library reads the variables.
            let base = settings.otlp_endpoint.as_ref().map(|it| it.as_str().trim_end_matches('/').trim_end_matches(PATH));
            let exporter = opentelemetry_otlp::SpanExporter::builder()
                .with_http()
                .with_protocol(Protocol::HttpBinary)
                .with_endpoint(base.map(|it| format!("{it}{PATH}")).unwrap_or_default())
                .with_http_client(poster)
                .with_retry_policy(RetryPolicy::disabled())
                .build();
            let exporter = exporter.map_err(|error| error.to_string())?.into();
            Ok(Self { exporter, problem, ratio: settings.ratio(), node: node.into() })
        }))
    }

    /// Sends a batch with no span in it.
    pub(crate) async fn check(&self) -> Result<(), String> {
        self.post(&self.node, Vec::new()).await.map_err(|it| it.why)
    }

    async fn post(&self, node: &str, spans: Vec<SpanData>) -> Result<(), Problem> {
        let mut resource = Resource::builder()
            .with_attribute(KeyValue::new("service.instance.id", node.to_owned()));
        if variable("OTEL_SERVICE_NAME").is_none()
            && variable("OTEL_RESOURCE_ATTRIBUTES").is_none_or(|it| !it.contains("service.name="))
        {
            resource = resource.with_service_name(NAME);
        }
        let mut exporter = self.exporter.lock().await;
        exporter.set_resource(&resource.build());
        exporter.export(spans).await.map_err(|error| {
            self.problem.lock().take().unwrap_or(Problem { why: error.to_string(), is_final: true })
        })
    }
}

#[async_trait]
impl Collector for Otlp {
    fn traced_per_million(&self) -> u32 {
        (self.ratio.clamp(0.0, 1.0) * 1e6).round() as u32
    }

    async fn export(&self, spans: &mut Vec<Span>) -> Result<(), String> {
        let nodes = Vec::from_iter(spans.iter().map(|it| it.node.clone()).unique());
        for node in nodes {
            let batch = Vec::from_iter(spans.iter().filter(|it| it.node == node).map(data));
            let count = batch.len() as u64;
            let outcome =
                match self.post(if node.is_empty() { &self.node } else { &node }, batch).await {
                    Ok(()) => "exported",
                    Err(Problem { why, is_final: false }) => return Err(why),
                    Err(Problem { why, .. }) => {
                        tracing::warn!(problem = why, count, "the collector has refused spans");
                        "dropped"
                    }
                };
            metrics::counter!("a2a_mesh_spans_total", "outcome" => outcome).increment(count);
            spans.retain(|it| it.node != node);
        }
        Ok(())
    }
}

fn data(span: &Span) -> SpanData {
    let trace = TraceId::from_bytes(span.trace_id.first_chunk().copied().unwrap_or_default());
    let time = |millis: i64| {
        SystemTime::UNIX_EPOCH + Duration::from_millis(millis.clamp(0, 1 << 43).unsigned_abs())
    };
    let attribute =
        |Attribute { key, value }: &Attribute| KeyValue::new(key.clone(), value.clone());
    let error = span.attributes.iter().find(|it| it.key == ERROR_TYPE);
    SpanData {
        span_context: SpanContext::new(
            trace,
            span.id.into(),
            TraceFlags::SAMPLED,
            false,
            Default::default(),
        ),
        parent_span_id: span.parent.into(),
        parent_span_is_remote: span.kind() == wire::SpanKind::Server && span.parent != 0,
        span_kind: match span.kind() {
            wire::SpanKind::Internal => SpanKind::Internal,
            wire::SpanKind::Server => SpanKind::Server,
            wire::SpanKind::Client => SpanKind::Client,
        },
        name: span.name.clone().into(),
        start_time: time(span.start),
        end_time: time(span.end),
        attributes: span.attributes.iter().map(attribute).collect(),
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: error.map_or(Status::Unset, |it| Status::error(it.value.clone())),
        instrumentation_scope: InstrumentationScope::builder(NAME)
            .with_version(env!("CARGO_PKG_VERSION"))
            .build(),
    }
}

/// Makes the library's requests with the node's own TLS.
struct Poster {
    http: reqwest::Client,
    headers: Vec<(HeaderName, LiveSecret)>,
    problem: Arc<Mutex<Option<Problem>>>,
}

impl Poster {
    async fn post(&self, request: http::Request<Bytes>) -> Result<Bytes, Problem> {
        let failed = |why| Problem { why, is_final: false };
        let (head, body) = request.into_parts();
        let mut request = self.http.post(head.uri.to_string()).headers(head.headers).body(body);
        for (name, value) in &self.headers {
            request = request.header(name, value.get());
        }
        let response = request.send().await.map_err(|error| failed(root_cause(&error)))?;
        let status = response.status();
        if !status.is_success() {
            let is_final =
                [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE].contains(&status);
            return Err(Problem { why: format!("the collector answered {status}"), is_final });
        }
        Ok(http_client::read(response, MAX_ANSWER_BYTES).await.unwrap_or_default())
    }
}

#[async_trait]
impl HttpClient for Poster {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let answer = self.post(request).await.map(http::Response::new);
        answer.map_err(|problem| self.problem.lock().insert(problem).why.clone().into())
    }
}

impl std::fmt::Debug for Poster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Poster")
    }
}
