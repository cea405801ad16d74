//! One line about a task, and whose word counts for it.

use a2a_mesh_actors::clock::TimeExt;
use a2a_mesh_proto::caller::invited_node;
use a2a_mesh_proto::wire::Signed;
use a2a_mesh_proto::{NodeId, TaskId};
use a2a_mesh_store::Summary;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::timeline::{has_failed, shortened, text_of};
use super::waits::{Reason, Wait};
use crate::Admin;
use crate::orders::Source;

/// Each may have two events of 256 KiB.
pub(super) const READ_AT_ONCE: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskEntry {
    pub id: String,
    pub agent: String,
    pub caller: String,
    pub context_id: String,
    pub state: String,
    pub home: String,
    pub worker: Option<String>,
    pub created: Timestamp,
    pub updated: Timestamp,
    /// The start of the first message.
    pub text: String,
    pub waiting: Option<Wait>,
    /// It has waited for `tasks.silent_after`, and not for its caller.
    pub stuck: bool,
    /// A cancel is stored, and has not been confirmed.
    pub canceling: bool,
    /// The last line of the reason why it failed.
    pub failure: Option<String>,
    /// This is its worker's copy, since its home has not answered or is not asked.
    pub from_worker: bool,
}

/// An entry as nodes tell each other of it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Found {
    pub(super) entry: TaskEntry,
    pub(super) home: NodeId,
    pub(super) worker: Option<NodeId>,
    pub(super) has_ended: bool,
    /// The body and the signature of the home's hand-over to an invited worker.
    proof: (Vec<u8>, Vec<u8>),
}

impl Found {
    /// The node whose agent has the turn, or would be the first to.
    pub(super) fn runner(&self) -> NodeId {
        self.worker.unwrap_or(self.home)
    }
}

impl Admin {
    /// Those of `ids` that this node's store has, newest first.
    pub(crate) async fn tasks_here(&self, ids: &[String]) -> Result<Vec<Found>, String> {
        let mut found = Vec::new();
        for ids in ids.chunks(READ_AT_ONCE) {
            let summaries =
                self.store.summaries(ids.into()).await.map_err(|error| error.to_string())?;
            found.extend(summaries.into_iter().map(|it| self.found(it)));
        }
        Ok(found)
    }

    fn found(&self, task: Summary) -> Found {
        let waiting = self.wait_of(&task);
        let Summary { record, state, is_copy, first, last } = task;
        let is_long =
            |it: &Wait| it.since.time_to(Timestamp::now()) >= self.service.settings.silent_after;
        let last_line = || {
            let reason = text_of(last.1.as_ref());
            shortened(
                reason.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default().trim(),
            )
        };
        let proof = record.handed.as_ref().map(|it| it.proof()).unwrap_or_default();
        let entry = TaskEntry {
            id: record.id.to_string(),
            agent: record.agent,
            caller: record.owner,
            context_id: record.context_id,
            state: state.name().into(),
            home: self.audit.name_of(record.home),
            worker: record.worker.map(|node| self.audit.name_of(node)),
            created: first.0,
            updated: last.0,
            text: shortened(&text_of(first.1.as_ref())),
            stuck: waiting.as_ref().is_some_and(|it| it.reason != Reason::Caller && is_long(it)),
            waiting,
            canceling: record.cancel && !state.is_terminal(),
            failure: has_failed(state).then(last_line),
            from_worker: is_copy,
        };
        let proof = (proof.body.into(), proof.signature.into());
        Found {
            entry,
            home: record.home,
            worker: record.worker,
            has_ended: state.is_terminal(),
            proof,
        }
    }

    /// An invited node speaks for its own callers' tasks, and for those that it was handed.
    pub(super) fn believes(&self, source: &Source, found: &Found) -> bool {
        let id = TaskId::from(found.entry.id.as_str());
        let (body, signature) = found.proof.clone();
        let proof = Signed { body: body.into(), signature: signature.into() };
        let directory = &self.service.directory;
        if source.is_core || source.node == self.service.node {
            true
        } else if found.entry.from_worker {
            (id.was_minted_by(found.home) || directory.is_core(found.home))
                && found.worker == Some(source.node)
                && directory.is_hand_over(&proof, found.home, &id, source.node)
        } else {
            id.was_minted_by(source.node)
                && found.home == source.node
                && invited_node(&found.entry.caller) == Some(&source.name)
        }
    }
}
