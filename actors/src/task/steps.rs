//! Makes the [spans](crate::trace) of a turn from what its machine does.

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::{Cause, Event, Update};
use a2a_mesh_proto::json;
use jiff::Timestamp;

use super::Environment;
use super::machine::{Action, Machine};
use crate::clock;
use crate::store::Phase;
use crate::trace::{Context, ERROR_TYPE, Step, TRACEPARENT};

#[derive(Default)]
pub(super) struct Steps {
    /// When the last step ended. Absent if that was before a restart.
    since: Option<Timestamp>,
    is_routed: bool,
    is_queued: bool,
    open: Option<Open>,
}

/// A hop, a wait or a turn that has begun.
struct Open {
    /// Absent for this node's own agent.
    worker: Option<NodeId>,
    began: Timestamp,
    /// How often the turn had been taken back before.
    take_backs: usize,
}

impl Steps {
    /// `action` is about to be carried out.
    pub(super) fn acts(&mut self, env: &Environment, machine: &Machine, action: &Action) {
        let record = machine.record();
        if record.phase == Phase::Watching {
            return;
        }
        let worker = match action {
            Action::Start { worker, .. } | Action::Pass { holder: worker, .. } => Some(*worker),
            Action::Admit | Action::Run(_) | Action::Reattach => None,
            _ => return,
        };
        let is_resumed = matches!(action, Action::Reattach | Action::Start { opening: None, .. });
        let is_first_turn = record.turn == 1 && record.proposal.is_none();
        let is_routed = std::mem::replace(&mut self.is_routed, true);
        if !is_routed && !is_resumed && is_first_turn && record.home == env.policy.node {
            self.end(env, machine, Step::Route, env.tracer.parent(&machine.view().headers));
        }
        let take_backs = machine.view().take_backs;
        if matches!(action, Action::Run(_)) && self.open.is_none() {
            self.end(env, machine, Step::Queue, at_worker(env, machine, take_backs));
        }
        self.is_queued = matches!(action, Action::Admit);
        // The node that a turn is passed to is its home from then on.
        if !matches!(action, Action::Admit | Action::Pass { .. }) {
            let began = if is_resumed { self.since(machine) } else { clock::now() };
            self.open.get_or_insert(Open { worker, began, take_backs });
        }
    }

    /// `events` have been stored.
    pub(super) fn stored(&mut self, env: &Environment, machine: &Machine, events: &[Event]) {
        for Event { update, .. } in events {
            match &**update {
                Update::Turn(_) => self.since = Some(clock::now()),
                Update::Status(it) if update.ends_turn() || it.cause == Some(Cause::Retried) => {
                    let take_backs = machine.view().take_backs;
                    let queued = || Open { worker: None, began: self.since(machine), take_backs };
                    let ending = (it.status.state, it.cause);
                    match &self.open {
                        Some(open) => open.end(env, machine, ending, false),
                        None if self.is_queued => queued().end(env, machine, ending, true),
                        None => {}
                    }
                    *self = Self { since: Some(clock::now()), ..Self::default() };
                }
                _ => {}
            }
        }
    }

    fn since(&self, machine: &Machine) -> Timestamp {
        let opened = || machine.view().opened?.checked_sub(clock::skew()).ok();
        self.since.or_else(opened).unwrap_or_else(clock::now)
    }

    fn end(&mut self, env: &Environment, machine: &Machine, step: Step, parent: Option<Context>) {
        if let Some(parent) = parent {
            env.tracer.end(parent.new_child(), step, self.since(machine), machine.record(), &[]);
        }
        self.since = Some(clock::now());
    }
}

impl Open {
    fn end(
        &self,
        env: &Environment,
        machine: &Machine,
        (state, cause): (TaskState, Option<Cause>),
        is_queued: bool,
    ) {
        let Self { worker, began, take_backs } = *self;
        let (step, span) = match worker {
            Some(_) => (Step::Hop, hop(env, machine, take_backs)),
            None if is_queued => {
                (Step::Queue, at_worker(env, machine, take_backs).map(Context::new_child))
            }
            None => (Step::Turn, turn(env, machine, take_backs)),
        };
        let Some(span) = span else { return };
        let worker = worker.map(|node| env.directory.name(node));
        let has_failed =
            matches!(state, TaskState::Failed | TaskState::Rejected) || !state.ends_turn();
        // The agent's own words may quote the message.
        let cause = cause.map(|it| json::encode(&it));
        let error = cause.as_deref().map_or(state.name(), |it| it.trim_matches('"'));
        let mut attributes = vec![("a2a_mesh.task.state", state.name())];
        attributes.extend(worker.as_deref().map(|name| ("a2a_mesh.worker", name)));
        attributes.extend(has_failed.then_some((ERROR_TYPE, error)));
        env.tracer.end(span, step, began, machine.record(), &attributes);
    }
}

/// The header under which the agent's own spans nest.
pub(super) fn header_for_agent(env: &Environment, machine: &Machine) -> Option<(String, String)> {
    Some((TRACEPARENT.into(), turn(env, machine, machine.view().take_backs)?.header()))
}

fn hop(env: &Environment, machine: &Machine, take_backs: usize) -> Option<Context> {
    let accepted = env.tracer.parent(&machine.view().headers)?;
    Some(accepted.child(&format!("hop {} {take_backs}", machine.record().id)))
}

/// The parent of the worker's spans.
fn at_worker(env: &Environment, machine: &Machine, take_backs: usize) -> Option<Context> {
    match machine.record().is_copy(env.policy.node) && env.tracer.is_on_everywhere() {
        true => hop(env, machine, take_backs),
        false => env.tracer.parent(&machine.view().headers),
    }
}

fn turn(env: &Environment, machine: &Machine, take_backs: usize) -> Option<Context> {
    let parent = at_worker(env, machine, take_backs)?;
    Some(parent.child(&format!("turn {} {take_backs}", machine.record().id)))
}
