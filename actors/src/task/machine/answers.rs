//! Opens a turn for a caller's message, unless the message is a repeat.

use std::time::Duration;

use a2a_mesh_proto::a2a::{Message, TaskState};
use a2a_mesh_proto::event::{Cause, Turn, Update};
use a2a_mesh_proto::{Error, ErrorKind, Setting};
use jiff::Timestamp;

use super::Machine;
use super::log::drop_secret_headers;
use crate::clock::TimeExt;
use crate::store::answers::AnswerId;
use crate::store::{Phase, Proposal, Record};

const OTHER_AGENT: &str = "this URL does not lead to the agent that had this conversation, so another takes it, without its history";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opened {
    New,
    /// The task has this answer already, and is as it was.
    Repeat,
}

impl Machine {
    /// Opens a turn that may take `deadline`. An error leaves the task as it was.
    pub fn open(
        &mut self,
        mut turn: Turn,
        deadline: Duration,
        now: Timestamp,
    ) -> Result<Opened, Error> {
        if self.record.has_answer(&self.view, &AnswerId::of(&turn))? {
            return Ok(Opened::Repeat);
        }
        self.check_open(&turn, now)?;
        self.adopt(&mut turn.message);
        turn.timestamp = self.time_of_day(now);
        if self.remote_worker().is_some() {
            self.allow(deadline, now);
            self.note_sender(&turn);
            drop_secret_headers(&mut turn);
            self.record.proposal = Some(Proposal::of(&turn));
            self.proposal = Some(turn.into());
            self.hand(now);
        } else {
            self.begin_turn(turn, deadline, now);
            if std::mem::take(&mut self.changes_agent) {
                let notice = Some(Message::from_agent(OTHER_AGENT));
                self.set_status(TaskState::Submitted, notice, Some(Cause::Moved), now);
            }
            self.route();
        }
        Ok(Opened::New)
    }

    pub(super) fn begin_turn(&mut self, turn: Turn, deadline: Duration, now: Timestamp) {
        self.record.turn += 1;
        self.allow(deadline, now);
        self.set_phase(Phase::Queued);
        self.write(Update::Turn(turn));
    }

    pub(super) fn allow(&mut self, deadline: Duration, now: Timestamp) {
        self.record.deadline = now.plus(deadline);
        self.record.allowance = deadline;
    }

    fn check_open(&self, turn: &Turn, now: Timestamp) -> Result<(), Error> {
        let Record { id, context_id, .. } = &self.record;
        let state = self.view.state();
        let refuse =
            |why: &str| Err(ErrorKind::UnsupportedOperation.because(format!("task {id} {why}")));
        if !turn.message.context_id.is_empty() && turn.message.context_id != *context_id {
            return Err(Error::invalid("message.contextId", "is not the context of this task"));
        } else if state.is_terminal() {
            return refuse(&format!("is {state} and takes no more messages"));
        } else if self.record.cancel || now >= self.record.deadline {
            return refuse("is being canceled or is past its deadline");
        } else if self.record.proposal.is_some() {
            return refuse("is submitted; it takes a message when it asks for input");
        } else if !self.is_between_turns() {
            return refuse(&format!("is {state}; it takes a message when it asks for input"));
        }
        if self.view.bytes() + turn.size() > self.max_bytes() {
            return Err(Setting::MaxTaskSize.refuses(self.too_large()));
        }
        Ok(())
    }
}
