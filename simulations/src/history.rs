//! What callers and agents saw of a run. The checkers judge by this alone.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use a2a_mesh_proto::ErrorKind;
use a2a_mesh_proto::a2a::{Artifact, Item, Task, TaskState, TaskStatus};
use a2a_mesh_proto::event::{Cause, EventId};
use a2a_mesh_proto::json;
use serde::Serialize;

use crate::agents::{CHUNK_END, Run};
use crate::plan::{Order, Plan};
use crate::testbed::{Failure, Stop};

#[derive(Default)]
pub(crate) struct History {
    /// One for each of the plan's orders.
    pub(crate) tasks: Vec<Story>,
    pub(crate) runs: Vec<Run>,
    pub(crate) changes: Vec<(Duration, usize, Change)>,
    pub(crate) listings: Vec<Listing>,
    pub(crate) revocations: Vec<Revocation>,
    pub(crate) samples: Vec<Sample>,
    /// By invited node, the bytes of upkeep in each second, in whichever direction was the busier.
    pub(crate) upkeep: BTreeMap<usize, Vec<f64>>,
    /// From a crash until every other node holds the node to be down.
    pub(crate) detections: Vec<Duration>,
    /// How long those crashes lasted that were over before every node had noticed.
    pub(crate) unnoticed: Vec<Duration>,
    /// From a new node's start until every other one knows it and its agents.
    pub(crate) spreads: Vec<Duration>,
    /// From the end of the last fault under way until all nodes agree.
    pub(crate) convergences: Vec<Duration>,
    /// What kept the mesh from converging at the end.
    pub(crate) disagreement: Option<String>,
    /// The faults that could not be injected.
    pub(crate) left_out: Vec<String>,
    pub(crate) panics: Vec<String>,
    /// When each node polled for outside agents. Only a simulation notes it.
    pub(crate) polls: Vec<Vec<Duration>>,
    /// Absent unless a Prometheus watched.
    pub(crate) alerts: Option<Vec<Alert>>,
}

/// One alert about one subject. Times are seconds of the run.
#[derive(Serialize)]
pub(crate) struct Alert {
    pub(crate) name: String,
    pub(crate) labels: BTreeMap<String, String>,
    /// When its condition first held.
    pub(crate) from: f64,
    /// When it last held.
    pub(crate) until: f64,
    /// Absent if the condition did not hold for as long as the rule asks.
    pub(crate) fired: Option<f64>,
}

/// All pages of one caller's list at one node.
pub(crate) struct Listing {
    /// The name by which the mesh knows the caller.
    pub(crate) owner: String,
    pub(crate) node: usize,
    /// As a workload names it.
    pub(crate) target: String,
    pub(crate) ids: Result<Vec<String>, Failure>,
    /// Absent if the mesh had settled.
    pub(crate) asked: Option<Duration>,
}

pub(crate) struct Revocation {
    /// When the core node `by` confirmed it.
    pub(crate) at: Duration,
    pub(crate) by: usize,
    pub(crate) node: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Started,
    Stopped(Stop),
    Paused,
    Resumed,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    pub(crate) at: Duration,
    pub(crate) running: usize,
    /// The fewest and the most nodes that a core node holds to be up, itself included.
    pub(crate) believed: (usize, usize),
    pub(crate) breakers: [usize; 3],
    /// This and the next are per node and second.
    pub(crate) gossip_received: f64,
    pub(crate) upkeep_sent: Option<f64>,
}

/// All that was asked and answered about one order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Story {
    /// The task's id and its home, once a send has been answered.
    pub(crate) task: Option<(String, usize)>,
    pub(crate) notes: Vec<Note>,
    /// As its workload names it.
    pub(crate) target: String,
    /// Whether a stream broke off before its turn had ended.
    pub(crate) has_lost_stream: bool,
    /// The states that its webhook was told of, if it has one.
    pub(crate) pushed: Option<Vec<TaskState>>,
    /// What its home answered to a get after `tasks.ttl`, if the run went on for that long.
    pub(crate) after_ttl: Option<Note>,
}

#[derive(Clone, Debug)]
pub(crate) struct Note {
    /// When the call was made. The items of a stream share it.
    pub(crate) asked: Duration,
    pub(crate) at: Duration,
    pub(crate) node: usize,
    pub(crate) op: Op,
    pub(crate) answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Send,
    /// A send that waits for its turn to end.
    BlockingSend,
    /// The second turn.
    Reply,
    Get,
    Subscribe,
    Cancel,
    /// The first send again, with its key, although it has been answered.
    Repeat,
    /// Another message with that key.
    Reuse,
    /// A get through any node, beside the calls by which the caller follows its task.
    Watch,
    /// Any call by another caller.
    Snoop,
    /// A get once the mesh has settled.
    Audit,
    /// The home's whole log, read once the mesh has settled.
    Replay,
}

impl Op {
    /// Whether the caller goes on without regard to the answer.
    pub(crate) fn is_aside(self) -> bool {
        matches!(self, Self::Repeat | Self::Reuse | Self::Watch | Self::Snoop)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    /// In a stream it has the id of its last event.
    Task {
        id: String,
        cursor: Option<EventId>,
        status: Status,
        output: Vec<String>,
    },
    Status(EventId, Status),
    Chunk(EventId, Vec<String>),
    Failed(Failure),
    /// The caller stopped waiting.
    Silence,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Status {
    pub(crate) state: TaskState,
    pub(crate) cause: Option<Cause>,
    pub(crate) text: String,
}

impl Status {
    pub(crate) fn is_unknown_outcome(&self) -> bool {
        self.state == TaskState::Failed && self.cause == Some(Cause::UnknownOutcome)
    }
}

impl From<&TaskStatus> for Status {
    fn from(TaskStatus { state, message, .. }: &TaskStatus) -> Self {
        let cause = || {
            let cause = message.as_ref()?.metadata.as_ref()?.get("a2a-mesh/cause")?;
            json::decode(cause.as_str().as_bytes(), "").ok()
        };
        let text = message.as_ref().map(|it| it.text()).unwrap_or_default();
        Self { state: *state, cause: cause(), text }
    }
}

impl Answer {
    pub(crate) fn of_task(task: &Task, cursor: Option<EventId>) -> Self {
        let output = task.artifacts.iter().flat_map(texts).collect();
        Self::Task { id: task.id.clone(), cursor, status: (&task.status).into(), output }
    }

    pub(crate) fn of_item(id: EventId, item: &Item) -> Self {
        match item {
            Item::Task(task) => Self::of_task(task, Some(id).filter(|id| id.sequence > 0)),
            Item::StatusUpdate(update) => Self::Status(id, (&update.status).into()),
            Item::ArtifactUpdate(update) => Self::Chunk(id, texts(&update.artifact).collect()),
            // No agent here answers with a lone message.
            Item::Message(_) => Self::Failed(Failure::Broken),
        }
    }

    pub(crate) fn status(&self) -> Option<&Status> {
        match self {
            Self::Task { status, .. } | Self::Status(_, status) => Some(status),
            _ => None,
        }
    }

    pub(crate) fn output(&self) -> &[String] {
        match self {
            Self::Task { output, .. } | Self::Chunk(_, output) => output,
            _ => &[],
        }
    }

    pub(crate) fn event(&self) -> Option<EventId> {
        match self {
            Self::Status(id, _) | Self::Chunk(id, _) => Some(*id),
            _ => None,
        }
    }

    pub(crate) fn error(&self) -> Option<a2a_mesh_proto::ErrorKind> {
        if let Self::Failed(Failure::Refused(error)) = self { Some(error.kind) } else { None }
    }
}

/// Its chunks. An empty one voids the artifact.
fn texts(artifact: &Artifact) -> impl Iterator<Item = String> {
    let chunks = |text| str::split_inclusive(text, CHUNK_END).chain(text.is_empty().then_some(""));
    artifact.parts.iter().filter_map(|part| part.as_text()).flat_map(chunks).map(str::to_owned)
}

impl Story {
    /// Whether the last thing that its caller was told is to try again.
    pub(crate) fn is_unavailable(&self) -> bool {
        self.notes.last().is_some_and(|it| it.answer.error() == Some(ErrorKind::Unavailable))
    }

    /// The first terminal state that its caller saw.
    pub(crate) fn end(&self) -> Option<(Duration, &Status)> {
        let own = self
            .notes
            .iter()
            .filter(|it| !it.op.is_aside() && !matches!(it.op, Op::Audit | Op::Replay));
        own.filter_map(|it| Some((it.at, it.answer.status()?))).find(|it| it.1.state.is_terminal())
    }
}

impl History {
    pub(crate) fn has_lost_disk(&self, node: usize, since: Duration) -> bool {
        self.changes_of(node).any(|(at, it)| at >= since && it == Change::Stopped(Stop::LoseDisk))
    }

    /// Whether the keepers of `order` may be too few for good, since two core nodes have lost their disks.
    pub(crate) fn may_lack_keepers(&self, plan: &Plan, order: &Order) -> bool {
        let is_lost_core = |(_, node, change): &&(_, usize, Change)| {
            *change == Change::Stopped(Stop::LoseDisk) && !plan.hosts[*node].zone.invited
        };
        (order.has_key || !order.context.is_empty())
            && self.changes.iter().filter(is_lost_core).count() >= 2
    }

    pub(crate) fn changes_of(&self, node: usize) -> impl Iterator<Item = (Duration, Change)> {
        self.changes.iter().filter(move |it| it.1 == node).map(|(at, _, change)| (*at, *change))
    }

    /// What happened, in order. With an `order`, the other tasks are left out.
    pub(crate) fn lines(&self, plan: &Plan, order: Option<usize>) -> Vec<String> {
        let name = |node: usize| &plan.hosts[node].name;
        let mut lines = Vec::new();
        for span in &plan.spans {
            lines.push((
                span.from,
                format!("fault until {:.3}, {}", span.until.as_secs_f64(), span.describe(plan)),
            ));
        }
        for (at, node, change) in self.changes.iter().filter(|it| !it.0.is_zero()) {
            lines.push((*at, format!("{} {change}", name(*node))));
        }
        for Revocation { at, by, node } in &self.revocations {
            lines.push((*at, format!("{} has revoked {}", name(*by), name(*node))));
        }
        for run in self.runs.iter().filter(|run| order.is_none_or(|order| order == run.order)) {
            let Run { number, order, turn, agent, verdict, .. } = run;
            let place = name(run.node);
            lines.push((
                run.began,
                format!("task {order}: {agent} on {place} begins turn {turn} as run {number}"),
            ));
            lines.push((run.ends, format!("task {order}: run {number} is {verdict}")));
        }
        for (number, story) in self.tasks.iter().enumerate() {
            for note in story.notes.iter().filter(|_| order.is_none_or(|order| order == number)) {
                let Note { op, answer, .. } = note;
                lines.push((
                    note.at,
                    format!("task {number}: {op:?} at {}: {answer}", name(note.node)),
                ));
            }
        }
        lines.sort_by_key(|(at, _)| *at);
        lines.into_iter().map(|(at, text)| format!("{:9.3}  {text}", at.as_secs_f64())).collect()
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Started => "has started",
            Self::Stopped(Stop::Kill) => "is killed",
            Self::Stopped(Stop::Drain) => "is told to shut down",
            Self::Stopped(Stop::LoseDisk) => "is killed and loses its disk",
            Self::Paused => "is paused",
            Self::Resumed => "is resumed",
        })
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.state)?;
        if self.text.is_empty() { Ok(()) } else { write!(f, " ({})", self.text) }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task { id, cursor, status, output } => {
                write!(f, "{id} is {status} with {output:?}")?;
                cursor.map_or(Ok(()), |cursor| write!(f, " as of event {cursor}"))
            }
            Self::Status(id, status) => write!(f, "event {id}, {status}"),
            Self::Chunk(id, texts) => write!(f, "event {id}, output {texts:?}"),
            Self::Failed(Failure::Refused(error)) => write!(f, "{}: {error}", error.kind.reason()),
            Self::Failed(Failure::NotSent) => f.write_str("nothing listens"),
            Self::Failed(Failure::Broken) => f.write_str("the connection broke"),
            Self::Silence => f.write_str("no answer"),
        }
    }
}
