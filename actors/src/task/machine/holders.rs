//! How a task changes hands among nodes that share a store.
//!
//! A holder *passes* a first turn to the node whose agent is to run it, which is then both home and
//! worker. The store gives out the tasks of a node that is gone, and the new holder *takes over*.

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::event::{Cause, Update};
use jiff::Timestamp;

use super::{Action, Input, Machine};
use crate::agent::INSIDE;
use crate::backend::Report;
use crate::breaker::Outcome;
use crate::store::Phase;

/// This node's agent of the task's name.
pub struct LocalAgent {
    pub backend: String,
    pub is_available: bool,
}

impl Machine {
    /// Puts this node in the place of the one that last wrote the task. It comes before [`Self::recover`].
    pub fn take_over(&mut self, agent: Option<LocalAgent>) {
        if self.is_idle() && self.view.state().is_terminal() {
            return;
        }
        let here = self.policy.node;
        let is_home = self.is_home();
        let last = if is_home { Some(self.record.home) } else { self.record.worker };
        let has_moved = last != Some(here);
        if self.record.worker == last {
            self.record.worker = Some(here);
        }
        if is_home {
            self.record.home = here;
        }
        let own = agent.as_ref().map(|it| &*it.backend);
        let lacks_backend = self.record.needed_backend().is_some_and(|needed| Some(needed) != own);
        // A node that has kept its task may have been given another URL for the same agent.
        let is_stranded = lacks_backend && (has_moved || self.record.is_stranded);
        // The store counts an active task as given until its holder has written it.
        self.head_changed |= has_moved || !self.is_idle() || is_stranded != self.record.is_stranded;
        self.record.is_stranded = is_stranded;
        let is_for_here = self.record.worker.is_none() && self.record.preferred == Some(here);
        if has_moved
            && is_for_here
            && self.record.phase == Phase::Queued
            && agent.is_some_and(|it| it.is_available)
        {
            self.action = Some(Action::Admit);
        }
    }

    /// The turn is running at an agent that this node cannot reach. Another node may yet.
    pub(super) fn strand(&mut self, now: Timestamp) {
        let agent = &self.record.agent;
        if self.record.is_provisional || self.record.backend.starts_with(INSIDE) {
            self.report(Report::Lost("the node was lost while the turn was running".into()), now);
        } else if self.view.cause != Some(Cause::Waiting) && !self.view.state().is_terminal() {
            let notice = format!(
                "its node was lost; waiting for one that has agent {agent} at the same URL"
            );
            self.report(Report::Notice(Cause::Waiting, notice), now);
        }
    }

    /// Once this is synced, this node can write the task no more.
    pub(super) fn pass(&mut self, holder: NodeId, now: Timestamp) {
        self.place(holder, now);
        self.record.preferred = Some(holder);
        self.record.holder = Some(holder);
        self.head_changed = true;
        self.since = now;
        self.action = Some(Action::Pass { holder, cursor: self.view.cursor.sequence });
    }

    /// A machine that has passed its task on only looks on until the turn ends, so that this node's
    /// limits and breakers count the turn.
    pub fn is_passed(&self) -> bool {
        self.record.is_held_elsewhere(self.policy.node)
    }

    /// What follows is never stored.
    pub(super) fn begin_to_look_on(&mut self) {
        self.record.worker = self.record.holder;
        self.record.phase = Phase::Handed { confirmed: true };
    }

    pub(super) fn look_on(&mut self, input: Input, now: Timestamp) {
        let events = match input {
            Input::Relayed(batch) => batch.events,
            Input::Disconnected(_) => return self.record.phase = Phase::Idle,
            _ => return,
        };
        for event in events.iter() {
            if let Update::Status(change) = &*event.update {
                self.judge(change, now);
            }
            self.view.apply(event);
            let was_taken_back = self.view.cause == Some(Cause::Retried);
            if was_taken_back {
                let unheard = Outcome::Unheard { asked: self.since, given_up: now };
                self.outcomes.extend(self.record.worker.map(|worker| (worker, unheard)));
            }
            if was_taken_back || event.update.ends_turn() {
                return self.record.phase = Phase::Idle;
            }
        }
    }
}
