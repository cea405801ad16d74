//! Reads from the store what an outline lacks, within the memory budget.

use a2a_mesh_proto::a2a::{Message, Task};
use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::{Error, TaskId};
use jiff::Timestamp;

use super::{Record, Span, Store, StoreError, View};
use crate::admission::Permit;
use crate::memory::{Account, COPIES, Charge, LARGE_BYTES};

/// Where a page of events ends, so that a reader who is far behind holds little at once.
const PAGE_BYTES: usize = 256 * 1024;

/// What an answer shows of a task.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted {
    /// The newest so many messages, or all.
    pub(crate) history: Option<u32>,
    pub(crate) artifacts: bool,
}

impl Wanted {
    pub(crate) fn with_history(history: Option<u32>) -> Self {
        Self { history, artifacts: true }
    }
}

/// A task that is about to be shown.
pub(crate) struct Reading {
    view: View,
    wanted: Wanted,
    /// What must be read for it.
    span: Span,
    /// The size of that.
    bytes: usize,
}

impl Reading {
    pub(crate) fn new(view: View, wanted: Wanted) -> Self {
        let has_history = |length: u32| length as usize <= view.task.history.len();
        let said = view.omitted.is_some_and(|it| {
            it.status_message
                || it.metadata
                || (it.messages > 0 && !wanted.history.is_some_and(has_history))
        });
        let output = view.is_outline()
            && ((wanted.artifacts && view.has_artifacts) || (said && view.has_retired));
        let after = if said { 0 } else { view.output_after };
        let bytes = usize::from(said) * view.said_bytes + usize::from(output) * view.output_bytes;
        Self {
            span: Span { after, until: view.cursor.sequence, said, output },
            view,
            wanted,
            bytes,
        }
    }

    /// The task as it was just after the last event that is no chunk.
    pub(crate) fn before_last_output(mut view: View, wanted: Wanted) -> Self {
        view.cursor = view.after_said.cursor;
        view.output_bytes = view.after_said.bytes - view.said_bytes;
        Self::new(view, wanted)
    }

    pub(crate) fn view(&self) -> &View {
        &self.view
    }

    /// Roughly the size of the task as it will be shown.
    pub(crate) fn bytes(&self, record: &Record) -> usize {
        self.bytes + self.view.task.size() + record.proposal.as_ref().map_or(0, |it| it.bytes)
    }

    pub(crate) async fn task(
        self,
        store: &dyn Store,
        record: &Record,
        account: &Account,
    ) -> Result<Task, Error> {
        let is_wanted = record.proposal.is_some() && self.wanted.history != Some(0);
        let proposed = if is_wanted { store.proposal(&record.id).await? } else { None };
        let proposed = proposed.map(|turn| turn.message);
        if !self.span.said && !self.span.output {
            return Ok(self.join(None, record, proposed));
        }
        let _turn = if self.bytes > LARGE_BYTES { Some(account.bulk_read().await) } else { None };
        let read = store.replay(&record.id, self.span, View::whole(record)).await?;
        // The sweep may have deleted it in the meantime.
        let read = read.ok_or_else(|| Error::task_not_found(&record.id))?;
        Ok(self.join(Some(read), record, proposed))
    }

    /// `read` is the sum of the span's events.
    fn join(self, read: Option<View>, record: &Record, proposed: Option<Message>) -> Task {
        let keeps_status = self.view.cause.is_none();
        let mut task = match read {
            Some(read) if self.span.said => read.task,
            Some(read) if self.span.output => {
                Task { artifacts: read.task.artifacts, ..self.view.task }
            }
            _ => self.view.task,
        };
        if !self.wanted.artifacts {
            task.artifacts = Vec::new();
        }
        record.show_answers(&mut task, proposed, keeps_status);
        task.with_history(self.wanted.history)
    }
}

/// All of the task that `outline` is of. It does not wait for memory, so drop it soon.
pub(crate) async fn whole(
    store: &dyn Store,
    record: &Record,
    outline: &View,
    account: &Account,
) -> Result<(View, (Charge, Permit)), StoreError> {
    let turn = account.bulk_read().await;
    let span = Span { after: 0, until: outline.cursor.sequence, said: true, output: true };
    let charge = account.charge(outline.bytes() * COPIES);
    let view = store.replay(&record.id, span, View::whole(record)).await?;
    Ok((view.ok_or_else(|| StoreError::Failed("the task is gone".into()))?, (charge, turn)))
}

/// Some of the events after `sequence`, each with when it was stored. Empty only when there is none.
pub(crate) async fn page(
    store: &dyn Store,
    id: &TaskId,
    sequence: u64,
    account: &Account,
) -> Result<(Vec<(Timestamp, Event)>, Option<Charge>), StoreError> {
    // A reader who has missed little does not wait for memory.
    let mut max_bytes = super::view::SMALL_BYTES;
    let mut charge = account.try_reserve(PAGE_BYTES * COPIES);
    if charge.is_some() {
        max_bytes = PAGE_BYTES;
    }
    loop {
        let page = store.events_after(id, sequence, max_bytes).await?;
        if !page.events.is_empty() || page.next_bytes == 0 {
            let bytes: usize = page.events.iter().map(|(_, it)| it.update.size()).sum();
            charge.iter_mut().for_each(|it| it.shrink_to(bytes * COPIES));
            return Ok((page.events, charge));
        }
        drop(charge);
        max_bytes = page.next_bytes.max(PAGE_BYTES);
        charge = Some(account.reserve(max_bytes * COPIES).await);
    }
}

#[cfg(test)]
mod tests;
