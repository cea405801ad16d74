//! Why a task waits, and since when.

use std::collections::BTreeMap;

use a2a_mesh_actors::backend::LONG_SILENCE;
use a2a_mesh_actors::clock::{self, TimeExt};
use a2a_mesh_actors::store::{Phase, Record};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::{Cause, Update};
use a2a_mesh_store::Summary;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entry::Found;
use super::timeline::{shortened, text_of};
use crate::Admin;
use crate::orders::{Order, Source};

#[derive(Clone, Serialize, Deserialize)]
pub struct Wait {
    pub reason: Reason,
    pub since: Timestamp,
    /// In a queue: how many turns run or have waited longer.
    pub ahead: Option<usize>,
    /// The same in words.
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Queued,
    NoReplica,
    WorkerDown,
    AgentSilent,
    AgentBusy,
    /// For an answer.
    Caller,
}

impl Reason {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::NoReplica => "no-replica",
            Self::WorkerDown => "worker-down",
            Self::AgentSilent => "agent-silent",
            Self::AgentBusy => "agent-busy",
            Self::Caller => "caller",
        }
    }
}

impl Admin {
    /// Absent for a task that has ended, or whose agent is at work.
    pub(super) fn wait_of(
        &self,
        Summary { record, state, first, last, .. }: &Summary,
    ) -> Option<Wait> {
        let wait = |reason, since, text: String| Some(Wait { reason, since, ahead: None, text });
        let change = if let Some(Update::Status(change)) = &last.1 { Some(change) } else { None };
        let cause = change.and_then(|it| it.cause);
        let said = change.and_then(|it| it.status.message.as_ref()).map(|it| it.text());
        let is_late_notice =
            cause == Some(Cause::Silent) && said.is_some_and(|it| it.starts_with(LONG_SILENCE));
        let silent_after = self.service.settings.silent_after;
        // A node's own notices are no progress.
        let since = match record.proposal.as_ref().and_then(|it| it.timestamp) {
            Some(answered) => answered,
            None if is_late_notice => last.0.minus(silent_after),
            None if record.turn == 1 && *state == TaskState::Submitted => first.0,
            None => last.0,
        };
        let is_running =
            *state == TaskState::Working || matches!(record.phase, Phase::Running { .. });
        if state.is_terminal() {
            None
        } else if state.is_interrupted() && !record.cancel {
            wait(Reason::Caller, since, "for its caller's answer".into())
        } else if let Some((worker, seen)) =
            record.worker.and_then(|it| Some((it, self.down_since(it)?)))
        {
            wait(
                Reason::WorkerDown,
                since.max(seen),
                format!("its worker {} is down", self.audit.name_of(worker)),
            )
        } else if record.is_stranded {
            wait(
                Reason::NoReplica,
                since,
                "its node is gone, and no other has the same agent at the same URL".into(),
            )
        } else if cause == Some(Cause::Waiting)
            && (record.phase != Phase::Queued || record.worker.is_some())
            && self.has_replica(record, record.worker)
        {
            wait(Reason::AgentBusy, since, shortened(&text_of(last.1.as_ref())))
        } else if cause == Some(Cause::Silent) || is_running || state.is_interrupted() {
            let is_silent = since.time_to(Timestamp::now()) >= silent_after;
            wait(Reason::AgentSilent, since, format!("agent {} says nothing", record.agent))
                .filter(|_| is_silent)
        } else if record.phase == Phase::Queued
            && let Some(text) = self.lack_of_replica(record)
        {
            wait(Reason::NoReplica, since, text)
        } else {
            let text = match cause {
                Some(Cause::Waiting) => "no replica has had room for it",
                _ => "queued behind earlier turns",
            };
            wait(Reason::Queued, since, text.into())
        }
    }

    /// Absent if it is up.
    fn down_since(&self, node: NodeId) -> Option<Timestamp> {
        let membership = self.service.directory.membership();
        match membership.get(node) {
            _ if node == self.service.node => None,
            Some(member) if member.is_up() => None,
            Some(member) => Some(clock::time_of_day(member.last_seen(clock::now()))),
            None => Some(Timestamp::MIN),
        }
    }

    fn has_replica(&self, record: &Record, at: Option<NodeId>) -> bool {
        let index = self.service.catalog.index();
        let mut replicas =
            index.named(&record.agent).filter(|it| at.is_none_or(|node| it.node == node));
        replicas.any(|it| it.is_available() && it.allows(Some(record.who())))
    }

    fn lack_of_replica(&self, record: &Record) -> Option<String> {
        let Record { agent, worker, preferred, bound_until, .. } = record;
        match worker.or(preferred.filter(|_| bound_until.is_some())) {
            bound if self.has_replica(record, bound) => None,
            Some(node) => Some(format!(
                "agent {agent} on {} has its conversation, and is not available",
                self.audit.name_of(node)
            )),
            None => Some(format!("no replica of agent {agent} is available")),
        }
    }

    pub(crate) fn places_here(&self, ids: &[String]) -> BTreeMap<String, usize> {
        let waiting = self.service.catalog.agents().into_iter().flat_map(|agent| agent.waiting());
        waiting
            .map(|(id, ahead)| (id.to_string(), ahead))
            .filter(|(id, _)| ids.contains(id))
            .collect()
    }

    /// Only the node whose agent has a turn in its queue knows its place there.
    pub(super) async fn add_places(&self, tasks: &mut [(Source, Found)]) {
        let may_be_queued = |found: &Found| {
            found
                .entry
                .waiting
                .as_ref()
                .is_some_and(|it| matches!(it.reason, Reason::Queued | Reason::NoReplica))
        };
        let queued = tasks.iter().filter(|(_, found)| may_be_queued(found));
        let mut by_node =
            queued.map(|(_, found)| (found.runner(), found.entry.id.clone())).into_group_map();
        let with_ids =
            |source: Source| Some((Order::Places(by_node.remove(&source.node)?), source));
        let orders = Vec::from_iter(self.sources().into_iter().filter_map(with_ids));
        let orders = Vec::from_iter(orders.iter().map(|(order, source)| (source.clone(), order)));
        for (source, places) in self.ask_each::<BTreeMap<String, usize>>(orders).await.given {
            for (_, found) in tasks.iter_mut().filter(|(_, found)| found.runner() == source.node) {
                if let Some((wait, ahead)) =
                    found.entry.waiting.as_mut().zip(places.get(&found.entry.id))
                {
                    let text = format!("queued behind {ahead} at {}", source.name);
                    *wait = Wait {
                        reason: Reason::Queued,
                        since: wait.since,
                        ahead: Some(*ahead),
                        text,
                    };
                }
            }
        }
    }
}
