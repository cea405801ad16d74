//! What an operator is shown of tasks, whoever their callers are.

use a2a_mesh_actors::store::{Record, StoreError};
use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::Update;
use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// It never reads an event that is larger.
pub(crate) const SHOWN_BYTES: u32 = 256 * 1024;

#[async_trait]
pub trait Overview {
    /// The ids of the newest tasks that fit, newest first. Only minted ids begin with their time,
    /// so imported tasks are left out.
    async fn search(&self, search: Search) -> Result<Vec<String>, StoreError>;

    /// Of those of `ids` that are stored, newest first.
    async fn summaries(&self, ids: Vec<String>) -> Result<Vec<Summary>, StoreError>;

    /// Up to `limit` of the task's events after `sequence`, in order.
    async fn steps(&self, id: &str, sequence: u64, limit: usize)
    -> Result<Vec<Stored>, StoreError>;

    /// Several may be of one agent and state.
    async fn counts(&self, copies: &Copies) -> Result<Vec<Count>, StoreError>;

    async fn gauges(&self) -> Gauges;
}

/// Nodes are given by their short ids.
#[derive(Clone, Serialize, Deserialize)]
pub struct Search {
    /// None stands for all.
    pub states: Vec<TaskState>,
    pub agent: Option<String>,
    pub caller: Option<String>,
    pub context: Option<String>,
    /// The home or the worker.
    pub node: Option<String>,
    /// Ids lie between these two.
    pub after: String,
    pub before: String,
    pub copies: Copies,
    /// Of a shared store's unfinished tasks, only those that this node holds.
    pub is_held_here: bool,
    pub limit: usize,
}

/// Which of the tasks of other homes are wanted.
#[derive(Clone, Serialize, Deserialize)]
pub enum Copies {
    All,
    /// The unfinished ones of these homes.
    Of(Vec<String>),
}

impl Copies {
    pub fn include(&self, home: &String) -> bool {
        self.homes().is_none_or(|homes| homes.contains(home))
    }

    pub(crate) fn homes(&self) -> Option<&Vec<String>> {
        if let Self::Of(homes) = self { Some(homes) } else { None }
    }
}

impl Search {
    /// Sorts after every minted id.
    pub const NEWEST: &str = "g";

    /// The tasks in these states that this node writes, be it as their home or their worker.
    pub fn held(states: &[TaskState]) -> Self {
        Self {
            states: states.into(),
            agent: None,
            caller: None,
            context: None,
            node: None,
            after: String::new(),
            before: Self::NEWEST.into(),
            copies: Copies::All,
            is_held_here: true,
            limit: usize::MAX,
        }
    }

    pub(crate) fn wants_ended(&self) -> bool {
        self.states.is_empty() || self.states.iter().any(|state| state.is_terminal())
    }

    /// One page from the unfinished tasks' and the ended ones'. A task may end between the two reads.
    pub(crate) fn merge(&self, mut ids: Vec<String>) -> Vec<String> {
        ids.sort_by(|a, b| b.cmp(a));
        ids.dedup();
        ids.truncate(self.limit);
        ids
    }
}

pub struct Summary {
    pub record: Record,
    pub state: TaskState,
    pub is_copy: bool,
    pub first: Stored,
    pub last: Stored,
}

/// When an event was stored, and the event unless it is large.
pub type Stored = (Timestamp, Option<Update>);

pub struct Count {
    pub agent: String,
    pub state: TaskState,
    pub tasks: u64,
}

/// Each is absent if the store cannot say, or has no such thing.
#[derive(Default)]
pub struct Gauges {
    /// The webhooks that this node has something to deliver to.
    pub outbox: Option<u64>,
    /// The tasks that this node holds, and lacks the backend of.
    pub stranded: Option<u64>,
    pub pool: Option<PoolGauges>,
}

/// Of the connections for reading.
pub struct PoolGauges {
    pub busy: usize,
    pub idle: usize,
    /// Reads that wait for one.
    pub waiting: usize,
}
