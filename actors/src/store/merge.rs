//! Makes one task of a home's and its worker's copy, when both move into one shared store.

use a2a_mesh_proto::event::{Event, EventId, Turn, Update};
use jiff::Timestamp;

use super::{Head, Phase, Record, Stage, View};

/// All that a store has of a task, apart from its push configs.
#[derive(Clone, Debug)]
pub struct WholeTask {
    pub head: Head,
    /// Each event with when it was stored.
    pub log: Vec<(Timestamp, Event)>,
    pub proposal: Option<Turn>,
}

impl WholeTask {
    pub fn view(&self) -> View {
        let mut view = View::new(&self.head.record);
        self.log.iter().for_each(|(_, event)| view.apply(event));
        view
    }

    /// The task as if its worker had been its home. Absent if `copy` has nothing to add to this,
    /// the home's: the task has ended here, or has been taken back from that worker.
    pub fn merged(&self, copy: &Self, now: Timestamp) -> Option<Self> {
        let (own_view, mut view) = (self.view(), copy.view());
        let (own, theirs) = (&self.head.record, &copy.head.record);
        let is_handed = own.worker.is_some_and(|worker| worker != own.home)
            && own_view.take_backs == view.take_backs;
        if !is_handed
            || own_view.state().is_terminal()
            || copy.head.is_void
            || copy.log.len() < self.log.len()
        {
            return None;
        }
        let mut record = Record {
            home: theirs.worker?,
            key: own.key.clone(),
            content: own.content.clone(),
            cancel: own.cancel || theirs.cancel,
            cancel_metadata: own.cancel_metadata.clone(),
            is_provisional: own.is_provisional && !view.state().ends_turn(),
            retries: own.retries,
            placed: own.placed,
            proposal: own.proposal.clone(),
            not_taken: own.not_taken.clone(),
            handed: None,
            ..theirs.clone()
        };
        let mut log = copy.log.clone();
        log[self.log.len()..].iter().for_each(|(_, it)| _ = record.decide_proposal(&it.update));
        let mut stage = copy.head.stage;
        // The worker would have taken the answer that the home still has.
        if let Some(turn) = record
            .proposal
            .take()
            .and(self.proposal.clone())
            .filter(|_| view.state().is_interrupted())
        {
            let id = EventId { sequence: view.cursor.sequence + 1, ..view.cursor };
            view.apply(&log.push_mut((now, Event { id, update: Update::Turn(turn).into() })).1);
            record = Record {
                turn: record.turn + 1,
                phase: Phase::Queued,
                deadline: own.deadline,
                headers: own.headers.clone(),
                groups: own.groups.clone(),
                ..record
            };
            stage = Stage::Active;
        } else if record.cancel && view.state().is_interrupted() {
            record.phase = Phase::Running { attached: true };
            stage = Stage::Active;
        }
        let updated = view.task.status.timestamp.unwrap_or(copy.head.updated);
        let head = Head {
            record,
            state: view.state(),
            is_copy: false,
            updated,
            stage,
            ..copy.head.clone()
        };
        Some(Self { head, log, proposal: None })
    }
}
