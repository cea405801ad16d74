//! Writes events into the task's log, and keeps those that a worker may have to be given.

use a2a_mesh_proto::a2a::{Message, Role, TaskState, TaskStatus};
use a2a_mesh_proto::event::{Cause, Event, EventId, StatusChange, Turn, Update};
use jiff::Timestamp;

use super::{Machine, Opening};
use crate::store::Phase;
use crate::store::view::{Mark, SMALL_BYTES};
use crate::task::notice;
use crate::trace::TRACEPARENT;

pub(super) fn status_change(
    state: TaskState,
    mut message: Option<Message>,
    cause: Option<Cause>,
) -> StatusChange {
    if let Some(message) = &mut message
        && let Some(cause) = cause.filter(|cause| *cause != Cause::LoneMessage)
    {
        notice::mark(message, cause);
    }
    let status = TaskStatus { state, message, timestamp: None };
    StatusChange { status, cause, ..StatusChange::default() }
}

/// A turn is stored in the clear. The record has these headers, and the store seals them.
pub(super) fn drop_secret_headers(turn: &mut Turn) {
    turn.headers.retain(|name, _| name == TRACEPARENT);
}

impl Machine {
    pub(super) fn set_status(
        &mut self,
        state: TaskState,
        message: Option<Message>,
        cause: Option<Cause>,
        now: Timestamp,
    ) {
        self.write_status(status_change(state, message, cause), now);
    }

    pub(super) fn write_status(&mut self, mut change: StatusChange, now: Timestamp) {
        change.status.timestamp = self.time_of_day(now);
        let inserted = change.history.iter_mut().map(|it| &mut it.message);
        for (index, message) in change.status.message.iter_mut().chain(inserted).enumerate() {
            self.adopt(message);
            if message.role == Role::Unspecified {
                message.role = Role::Agent;
            }
            if message.message_id.is_empty() {
                let sequence = self.view.cursor.sequence + 1;
                message.message_id = format!("{}-{sequence}-{index}", self.record.id);
            }
        }
        self.judge(&change, now);
        self.write(Update::Status(change));
    }

    /// Gives `message` the task's ids. A backend's own ids mean nothing to the caller.
    pub(super) fn adopt(&self, message: &mut Message) {
        message.task_id = self.record.id.to_string();
        message.context_id.clone_from(&self.record.context_id);
    }

    pub(super) fn write(&mut self, update: Update) {
        self.write_in(self.view.cursor.epoch.max(1), update);
    }

    pub(super) fn write_in(&mut self, epoch: u32, update: Update) {
        self.append(Event {
            id: EventId { epoch, sequence: self.view.cursor.sequence + 1 },
            update: update.into(),
        });
    }

    pub(super) fn append(&mut self, mut event: Event) {
        self.record.decide_proposal(&event.update);
        if let Update::Turn(turn) = &*event.update {
            self.note_sender(turn);
            if !self.record.headers.is_empty()
                && let Update::Turn(turn) = event.update.edit()
            {
                drop_secret_headers(turn);
            }
            self.opening = Some(Vec::new());
        } else if event.update.ends_turn() && self.is_home() {
            self.has_settled |= std::mem::take(&mut self.record.is_provisional);
        }
        self.view.apply(&event);
        if let Update::Turn(_) | Update::Status(_) = *event.update {
            self.head_changed = true;
            self.record.cancel &= self.view.cause != Some(Cause::CancelRefused);
        }
        // Only a turn that may start over needs the events that came after it was handed.
        let may_start_over =
            self.record.is_provisional || self.view.state() == TaskState::Submitted;
        let is_needed = self.record.phase == Phase::Queued || (self.is_home() && may_start_over);
        match &mut self.opening {
            Some(opening)
                if is_needed && self.view.bytes() - self.view.before_turn.bytes <= SMALL_BYTES =>
            {
                opening.push(event.clone())
            }
            opening => *opening = None,
        }
        self.unsaved.push(event);
    }

    pub(super) fn note_sender(&mut self, turn: &Turn) {
        self.record.groups.clone_from(&turn.groups);
        self.record.headers = turn.headers.clone();
        self.record.headers.remove(TRACEPARENT);
    }

    pub(super) fn opening(&self) -> Opening {
        let Mark { cursor, bytes } = self.view.before_turn;
        let stored = Opening::Stored {
            after: cursor.sequence,
            until: self.view.cursor.sequence,
            bytes: self.view.bytes() - bytes,
        };
        self.opening.clone().map_or(stored, Opening::Held)
    }
}
