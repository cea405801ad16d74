//! The part of the store that says where keys, conversations and tasks are. See [`crate::locate`].

use a2a_mesh_proto::{NodeId, TaskId, wire};
use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Content, Record, Store, StoreError};

/// What an entry is about, as a hash. It is also the entry's position on the ring of keepers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject(pub u128);

impl Subject {
    pub fn key(owner: &str, key: &str) -> Self {
        Self::of(&format!("key\0{owner}\0{key}"))
    }

    pub fn conversation(owner: &str, context_id: &str) -> Self {
        Self::of(&format!("conversation\0{owner}\0{context_id}"))
    }

    pub fn task(id: &TaskId) -> Self {
        Self::of(&format!("task\0{id}"))
    }

    /// That the task's worker has shown its end, which its home may not have heard.
    pub(crate) fn ending(id: &TaskId) -> Self {
        Self::of(&format!("ending\0{id}"))
    }

    /// Subjects are stored, so this never changes.
    fn of(name: &str) -> Self {
        Self(u128::from_be_bytes(Sha256::digest(name).as_chunks().0[0]))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    pub fn from_slice(bytes: &[u8]) -> Option<Self> {
        Some(Self(u128::from_be_bytes(bytes.try_into().ok()?)))
    }
}

/// Either a *claim*, by which a task has a key, or a *place*, which names the worker of a
/// conversation or of a task.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub subject: Subject,
    pub task: TaskId,
    pub agent: String,
    /// A place's.
    pub worker: Option<NodeId>,
    /// Zero for a claim. A place replaces those of its subject and agent that have a lower one.
    pub version: u64,
    /// A claim's. Empty if it is from format 1.
    pub content: Content,
}

impl Entry {
    /// Absent if the task has no key.
    pub fn claim(record: &Record) -> Option<Self> {
        Some(Self {
            subject: Subject::key(&record.owner, record.key.as_ref()?),
            task: record.id.clone(),
            agent: record.agent.clone(),
            worker: None,
            version: 0,
            content: record.content.clone().unwrap_or_default(),
        })
    }

    pub fn place(subject: Subject, record: &Record, worker: NodeId, version: u64) -> Self {
        Self {
            subject,
            task: record.id.clone(),
            agent: record.agent.clone(),
            worker: Some(worker),
            version,
            content: Content::default(),
        }
    }

    pub(crate) fn from_wire(entry: wire::Entry) -> Option<Self> {
        Some(Self {
            subject: Subject::from_slice(&entry.subject)?,
            task: entry.task_id.as_str().into(),
            agent: entry.agent,
            worker: NodeId::from_slice(&entry.worker),
            version: entry.version,
            content: Content { target: entry.target, digest: entry.digest },
        })
    }
}

impl From<Entry> for wire::Entry {
    fn from(Entry { subject, task, agent, worker, version, content }: Entry) -> Self {
        Self {
            subject: subject.to_bytes().to_vec().into(),
            task_id: task.to_string(),
            agent,
            worker: worker.map(|node| node.0.to_vec().into()).unwrap_or_default(),
            version,
            target: content.target,
            digest: content.digest,
        }
    }
}

/// How much of the ring a node answers for. Each distance runs back from its own position.
/// The serde form is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    /// It has copied what others had this far, and has been a keeper of it ever since.
    pub sure: u128,
    /// The most that `sure` has been since it last took over from a keeper that is gone.
    pub held: u128,
    /// It has kept entries, if only those of format 1.
    pub has_served: bool,
    /// It has once had all of its share. If that grows, it is because a keeper is gone for good.
    pub was_complete: bool,
    /// There were two core nodes when it last looked.
    pub is_one_of_two: bool,
    /// Its store was emptied or restored at this time of day. An older task that it lacks may have run.
    pub lost_before: Option<Timestamp>,
    /// Some keeper may lack the claims of this node's tasks from this time of day on.
    pub missed_since: Option<Timestamp>,
}

impl Share {
    /// Of a node that has been in its mesh from the start.
    pub const WHOLE: Self = Self {
        sure: u128::MAX,
        held: u128::MAX,
        has_served: true,
        was_complete: true,
        is_one_of_two: false,
        lost_before: None,
        missed_since: None,
    };

    /// Whether what it lacks of its share is only that it has joined lately, and nothing was lost.
    pub(crate) fn is_newcomer(&self) -> bool {
        !self.was_complete && self.lost_before.is_none()
    }
}

/// What a store adds when it is a node's own, so that the node can be a keeper.
/// [`Store::commit`] adds the entries of this node's own tasks, as *unsent* ones.
#[async_trait]
pub trait Entries: Store {
    /// Deletes the claims of the `void` tasks on the subject, and adds `claim` if no other is left.
    /// Returns the subject's entries.
    async fn claim(&self, claim: Entry, void: Vec<TaskId>) -> Result<Vec<Entry>, StoreError>;

    /// Adds those that are not there, and not outdated.
    async fn add_entries(&self, entries: Vec<Entry>) -> Result<(), StoreError>;

    /// The entries above `after` and up to `until`, in order. A page that is cut has at least
    /// `limit` entries, and ends with all that its last subject has.
    async fn entries_between(
        &self,
        after: Subject,
        until: Subject,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError>;

    /// Up to `limit` unsent entries above `after`, in order.
    async fn unsent(&self, after: Subject, limit: usize) -> Result<Vec<Entry>, StoreError>;

    async fn mark_sent(&self, entries: Vec<Entry>) -> Result<(), StoreError>;

    /// Up to `limit` claims that were stored or renewed before `cutoff`.
    async fn old_claims(&self, cutoff: Timestamp, limit: usize) -> Result<Vec<Entry>, StoreError>;

    async fn review_claims(&self, delete: Vec<Entry>, renew: Vec<Entry>) -> Result<(), StoreError>;

    async fn share(&self) -> Result<Share, StoreError>;

    async fn set_share(&self, share: Share) -> Result<(), StoreError>;
}
