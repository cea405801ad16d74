//! What the logs, the metrics and the audit log are told of a task's turns.

use a2a_mesh_proto::event::{Event, Update};
use jiff::Timestamp;
use metrics::{counter, histogram};

use super::Environment;
use super::machine::{Action, Machine};
use crate::clock::{self, TimeExt};
use crate::store::Record;

/// Lives as long as the task's actor, and so for one turn.
pub(super) struct Observer {
    began: Timestamp,
    /// When this node's agent was given the turn.
    ran: Option<Timestamp>,
    has_output: bool,
    is_routed: bool,
    /// Otherwise the turn began before a restart.
    saw_the_opening: bool,
}

impl Observer {
    pub(super) fn new() -> Self {
        Self {
            began: clock::now(),
            ran: None,
            has_output: false,
            is_routed: false,
            saw_the_opening: false,
        }
    }

    /// `events` have been stored.
    pub(super) fn stored(&mut self, env: &Environment, machine: &Machine, events: &[Event]) {
        let record = machine.record();
        let view = machine.view();
        let is_home = record.home == env.policy.node;
        let agent = || record.agent.clone();
        // A worker cannot go by the home's clock.
        let took = match view.opened.filter(|_| is_home && !self.saw_the_opening) {
            Some(opened) => opened.time_to(clock::time_of_day(clock::now())),
            None => self.began.time_to(clock::now()),
        };
        for Event { update, .. } in events {
            match &**update {
                Update::Turn(_) if self.saw_the_opening => {
                    *self = Self { saw_the_opening: true, ..Self::new() }
                }
                Update::Turn(_) => self.saw_the_opening = true,
                Update::Artifact(_)
                    if is_home && !std::mem::replace(&mut self.has_output, true) =>
                {
                    histogram!("a2a_mesh_first_chunk_seconds", "agent" => agent()).record(took);
                }
                Update::Status(change) => {
                    let state = change.status.state;
                    let cause = change.cause;
                    tracing::debug!(task = %record.id, agent = record.agent, %state, ?cause, "task status");
                }
                _ => {}
            }
        }
        if view.state().ends_turn() && events.iter().any(|event| event.update.ends_turn()) {
            env.audit.turn_ended(record, view, took);
            if let Some(ran) = self.ran.take() {
                histogram!("a2a_mesh_run_seconds", "agent" => agent())
                    .record(ran.time_to(clock::now()));
            }
            if is_home {
                histogram!("a2a_mesh_turn_duration_seconds", "agent" => agent()).record(took);
            }
            if is_home && view.state().is_terminal() {
                counter!("a2a_mesh_tasks_total", "agent" => agent(), "state" => view.state().name()).increment(1);
            }
        }
    }

    /// `action` is about to be carried out.
    pub(super) fn acts(&mut self, env: &Environment, record: &Record, action: &Action) {
        let placement = match action {
            Action::Run(_) => {
                let waited = self.began.time_to(*self.ran.insert(clock::now()));
                histogram!("a2a_mesh_queue_wait_seconds", "agent" => record.agent.clone())
                    .record(waited);
                "local"
            }
            Action::Start { worker, opening: Some(_), .. }
            | Action::Pass { holder: worker, .. }
                if !self.is_routed =>
            {
                let membership = env.directory.membership();
                let is_near = membership
                    .get(*worker)
                    .is_some_and(|it| it.verified.record.zone == env.catalog.zone);
                if is_near { "zone" } else { "remote" }
            }
            Action::Retry { .. } => {
                self.is_routed = false;
                self.ran = None;
                return;
            }
            _ => return,
        };
        // The node that passed a first turn to this one has counted it.
        let was_passed = placement == "local" && record.holder.is_some() && !self.saw_the_opening;
        if record.home == env.policy.node && !was_passed {
            self.is_routed = true;
            counter!("a2a_mesh_routed_total", "agent" => record.agent.clone(), "placement" => placement).increment(1);
        }
    }
}
