//! Spans for the steps of a turn, on their way to a collector.
//!
//! A turn's `traceparent` is in its task's log, and the spans that have children get ids that follow
//! from it. So whichever node goes on with a task goes on with its trace, and stores nothing for that.
//! A node with no collector gives its spans to a core node that has one.

mod context;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Attribute, Span, SpanKind, Spans};
use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub(crate) use self::context::Context;
use crate::backoff::Backoff;
use crate::peer::{Directory, PeerError, PeerResult};
use crate::store::Record;
use crate::{clock, entropy};

/// The one forwarded header that is no secret, and that a task's log keeps.
pub const TRACEPARENT: &str = "traceparent";
/// A span that has this attribute has failed.
pub const ERROR_TYPE: &str = "error.type";
/// Past this many waiting spans, the oldest are dropped.
const MAX_WAITING: usize = 16_384;
const MAX_BATCH: usize = 512;
const MAX_VALUE_CHARS: usize = 256;
/// More than any span that a node makes.
const MAX_SPAN_BYTES: usize = 4096;
/// For more spans to share a call.
const GATHERING: Duration = Duration::from_millis(200);
const RETRY: Backoff = Backoff::from_millis(500, 5_000);
const PEER_WAIT: Duration = Duration::from_secs(10);
const MILLION: u64 = 1_000_000;

#[async_trait]
pub trait Collector: Send + Sync + 'static {
    /// Of a million sends that belong to no trace, how many begin one.
    fn traced_per_million(&self) -> u32;
    /// Leaves in `spans` those that are worth sending again.
    async fn export(&self, spans: &mut Vec<Span>) -> Result<(), String>;
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// From a send's arrival until its turn is stored.
    Accept,
    /// Until a replica is found that takes the turn.
    Route,
    /// At the home, for as long as another node has the turn.
    Hop,
    /// The wait for one of the agent's slots.
    Queue,
    /// At the agent.
    Turn,
    Push,
}

pub struct Tracer {
    collector: Option<Arc<dyn Collector>>,
    is_core: bool,
    directory: Arc<Directory>,
    /// What a core node with a collector says of sampling, as of this version of the directory.
    announced: Mutex<(Option<u64>, Option<u32>)>,
    waiting: Mutex<VecDeque<Span>>,
    has_spans: Notify,
    /// Held while a batch is out of `waiting`.
    sending: tokio::sync::Mutex<()>,
}

impl Tracer {
    pub(crate) fn new(
        collector: Option<Arc<dyn Collector>>,
        is_core: bool,
        directory: Arc<Directory>,
    ) -> Self {
        Self {
            collector,
            is_core,
            directory,
            announced: Mutex::default(),
            waiting: Mutex::default(),
            has_spans: Notify::new(),
            sending: tokio::sync::Mutex::default(),
        }
    }

    /// For this node's record. Absent if it has no collector.
    pub fn traced_per_million(&self) -> Option<u32> {
        self.collector.as_ref().map(|it| it.traced_per_million())
    }

    fn announced(&self) -> Option<u32> {
        let version = Some(self.directory.version());
        let mut announced = self.announced.lock();
        if announced.0 != version {
            *announced = (version, self.exporters().into_iter().map(|it| it.1).max());
        }
        announced.1
    }

    fn exporters(&self) -> Vec<(NodeId, u32)> {
        let membership = self.directory.membership();
        membership
            .cores()
            .filter_map(|it| Some((it.node(), it.verified.record.traced_per_million?)))
            .collect()
    }

    /// Absent if tracing is off.
    fn sampling(&self) -> Option<u32> {
        self.traced_per_million().or_else(|| self.announced())
    }

    /// Otherwise a home may have made no span of its hop.
    pub(crate) fn is_on_everywhere(&self) -> bool {
        (self.is_core && self.collector.is_some()) || self.announced().is_some()
    }

    /// The span that a turn with these `headers` was accepted in, if the turn is traced.
    pub(crate) fn parent(&self, headers: &BTreeMap<String, String>) -> Option<Context> {
        Context::parse(headers.get(TRACEPARENT)?).filter(|_| self.sampling().is_some())
    }

    /// Begins the first span of a turn, and puts it in the place of the caller's.
    pub(crate) fn begin(&self, headers: &mut BTreeMap<String, String>) -> Option<Context> {
        let per_million = self.sampling()?;
        let span = match headers.get(TRACEPARENT) {
            Some(callers) => Context::parse(callers)?.new_child(),
            None => (entropy::draw() % MILLION < per_million.into()).then(Context::new_trace)?,
        };
        headers.insert(TRACEPARENT.into(), span.header());
        Some(span)
    }

    /// Ends `span` now. `began` is by the steady clock.
    pub(crate) fn end(
        &self,
        span: Context,
        step: Step,
        began: Timestamp,
        task: &Record,
        attributes: &[(&str, &str)],
    ) {
        let (name, kind) = match step {
            Step::Accept => ("accept", SpanKind::Server),
            Step::Route => ("route", SpanKind::Internal),
            Step::Hop => ("hop", SpanKind::Client),
            Step::Queue => ("queue", SpanKind::Internal),
            Step::Turn => ("invoke_agent", SpanKind::Client),
            Step::Push => ("push", SpanKind::Client),
        };
        let of_task = [
            ("gen_ai.agent.name", &*task.agent),
            ("gen_ai.conversation.id", &task.context_id),
            ("a2a_mesh.task.id", task.id.as_str()),
        ];
        let operation = matches!(step, Step::Turn).then_some(("gen_ai.operation.name", name));
        let attribute = |(key, value): &(&str, &str)| Attribute {
            key: (*key).into(),
            value: format!("{value:.MAX_VALUE_CHARS$}"),
        };
        let now = clock::now();
        self.add([Span {
            trace_id: span.trace.to_be_bytes().to_vec().into(),
            id: span.id,
            parent: span.parent,
            name: format!("{name} {}", task.agent),
            kind: kind.into(),
            start: clock::time_of_day(began.min(now)).as_millisecond(),
            end: clock::time_of_day(now).as_millisecond(),
            attributes: of_task.iter().chain(&operation).chain(attributes).map(attribute).collect(),
            node: String::new(),
        }]);
    }

    /// Takes the spans of the peer with this `name`. Peers get half of the room, and keep what does not fit.
    pub(crate) fn receive(&self, name: &str, mut spans: Vec<Span>) -> PeerResult<()> {
        let has_room = self.waiting.lock().len() + spans.len() <= MAX_WAITING / 2;
        if self.collector.is_none() || !has_room {
            return Err(PeerError::Unavailable("its collector takes no spans now".into()));
        }
        let given = spans.len();
        spans.retain(|it| it.encoded_len() <= MAX_SPAN_BYTES);
        count("dropped", given - spans.len());
        self.add(spans.into_iter().map(|span| Span { node: name.into(), ..span }));
        Ok(())
    }

    fn add(&self, spans: impl IntoIterator<Item = Span>) {
        let mut waiting = self.waiting.lock();
        waiting.extend(spans);
        let excess = waiting.len().saturating_sub(MAX_WAITING);
        waiting.drain(..excess);
        count("dropped", excess);
        self.has_spans.notify_one();
    }

    /// Sends spans on, for ever.
    pub async fn run(self: Arc<Self>) {
        loop {
            self.has_spans.notified().await;
            sleep(GATHERING).await;
            let mut failures = 0;
            while let Err(problem) = self.flush().await {
                if failures == 0 {
                    tracing::warn!(
                        problem,
                        "cannot export spans; they are kept for later, as far as there is room"
                    );
                }
                sleep(RETRY.delay(failures, entropy::draw())).await;
                failures = failures.saturating_add(1);
            }
        }
    }

    /// Returns when no span waits.
    pub async fn flush(&self) -> Result<(), String> {
        let _sending = self.sending.lock().await;
        loop {
            let mut batch = {
                let mut waiting = self.waiting.lock();
                let length = waiting.len().min(MAX_BATCH);
                Vec::from_iter(waiting.drain(..length))
            };
            if batch.is_empty() {
                return Ok(());
            }
            let sent = match &self.collector {
                Some(collector) => collector.export(&mut batch).await,
                None => self.forward(&batch).await.inspect(|()| count("forwarded", batch.len())),
            };
            if sent.is_err() {
                self.add(batch);
                return sent;
            }
        }
    }

    async fn forward(&self, spans: &[Span]) -> Result<(), String> {
        let mut nodes = self.exporters();
        nodes.retain(|(node, _)| self.directory.is_up(*node));
        let chosen = (entropy::draw() as usize).checked_rem(nodes.len());
        let (node, _) = nodes[chosen.ok_or("no core node that has a collector is up")?];
        let spans = Spans { spans: spans.into() };
        let export = async { self.directory.brief_session(node).await?.export(spans).await };
        let sent = timeout(PEER_WAIT, export).await.map_err(|_| "a core node does not answer")?;
        sent.map_err(|error| format!("{}: {error}", self.directory.name(node)))
    }
}

fn count(outcome: &'static str, spans: usize) {
    if spans > 0 {
        metrics::counter!("a2a_mesh_spans_total", "outcome" => outcome).increment(spans as u64);
    }
}
