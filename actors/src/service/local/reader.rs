//! Reads tasks from the store for their callers: gets, lists and subscriptions.

use std::sync::Arc;

use a2a_mesh_proto::a2a::{Item, ListRequest, Message, Task, TaskPage, TaskRequest, TaskState};
use a2a_mesh_proto::event::{Cause, EventId, Update};
use a2a_mesh_proto::{Error, ErrorKind, NodeId};
use futures::StreamExt;
use futures::future::try_join_all;
use tokio_util::sync::CancellationToken;

use crate::admission::shutting_down;
use crate::lookup::Lookup;
use crate::memory::{COPIES, Charge, LARGE_BYTES, Memory};
use crate::peer::Directory;
use crate::planted::Bug;
use crate::service::call::{Call, ItemStream, ends_subscription, ends_task};
use crate::service::pages::{DEFAULT_PAGE_SIZE, read_token, token};
use crate::store::answers::Fate;
use crate::store::feed::Follower;
use crate::store::reading::{Reading, Wanted};
use crate::store::view::voids_copy;
use crate::store::{Query, Record, Store, View};
use crate::task::{Lag, TaskActors, notice};

/// A subscriber gets more new output than this as chunks, and not in the task that comes first.
const MOST_OUTPUT_AT_ONCE: usize = 1 << 20;

/// What to do when the caller's share of the memory is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    RefuseSoon,
    /// The call has changed the task, and a refusal would say that it has not.
    Wait,
}

#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) node: NodeId,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) tasks: Arc<TaskActors>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) lookup: Lookup,
    pub(crate) memory: Memory,
    /// Cancelled at the end of a shutdown. Waits and streams end.
    pub(crate) closed: CancellationToken,
}

impl Reader {
    /// Every operation on an existing task starts here, so each one checks the owner.
    pub(super) async fn load_as_stored(
        &self,
        caller: &str,
        id: &str,
    ) -> Result<(Record, View), Error> {
        let is_shown = |(record, view): &(Record, View)| {
            (record.owner == caller || Bug::MergeCallers.is_planted())
                && view.may_be_shown(record, self.node)
        };
        let stored = self.store.load(&id.into()).await?.filter(is_shown);
        let (record, view) = stored.ok_or_else(|| Error::task_not_found(id))?;
        if self.may_be_rolled_back(&record, &view) {
            return Err(ErrorKind::Unavailable.because(format_args!(
                "the worker of task {id} was restored from a backup, so only its home knows how far it is; try again"
            )));
        }
        Ok((record, view))
    }

    /// Whether this is a worker's copy that was unfinished in a backup, and may have gone on after that.
    fn may_be_rolled_back(&self, record: &Record, view: &View) -> bool {
        let restored = self.lookup.keepers().and_then(|it| it.lost_before());
        let has_ended = view.state().is_terminal() && view.task.status.timestamp < restored;
        record.is_copy(self.node) && record.id.minted_at() < restored && !has_ended
    }

    /// The same, with what its worker has done on its own, if a caller may know of that.
    pub(crate) async fn load(&self, caller: &str, id: &str) -> Result<(Record, View), Error> {
        let (record, view) = self.load_as_stored(caller, id).await?;
        let is_waiting = view.state().is_interrupted() && record.proposal.is_none();
        let is_behind = Box::pin(self.learn_the_end(&record, &view)).await?
            || (is_waiting && Box::pin(self.tasks.catch_up(&record, &view)).await == Lag::Closed);
        if is_behind { self.load_as_stored(caller, id).await } else { Ok((record, view)) }
    }

    /// Copies the task's end if its worker may have shown one. Returns whether the store now has more.
    pub(super) async fn learn_the_end(&self, record: &Record, view: &View) -> Result<bool, Error> {
        let Some(locator) = self.lookup.keepers() else { return Ok(false) };
        let is_shown_there =
            record.worker.is_some_and(|it| it != self.node) && !record.is_provisional;
        if !is_shown_there
            || view.state().is_terminal()
            || !locator.may_have_ended(&record.id).await
        {
            return Ok(false);
        }
        match self.tasks.catch_up(record, view).await {
            Lag::Unknown => Err(ErrorKind::Unavailable.because(format_args!(
                "task {} may have ended at its worker, which is out of reach; try again",
                record.id
            ))),
            lag => Ok(lag == Lag::Closed),
        }
    }

    pub(super) async fn get(&self, call: &Call, get: &TaskRequest) -> Result<Task, Error> {
        let (record, view) = self.load(&call.caller, &get.id).await?;
        let reading = Reading::new(view, Wanted::with_history(get.history_length));
        let mut task = self.show_once(call, &record, reading, Patience::RefuseSoon).await?;
        if Bug::NeverEnd.is_planted() && task.status.state == TaskState::Failed {
            task.status.state = TaskState::Working;
        }
        Ok(task)
    }

    /// Starts with a snapshot, or else with the events that a returning subscriber has missed.
    pub(super) async fn subscribe(&self, call: &Call, id: &str) -> Result<ItemStream, Error> {
        let mut follower = self.tasks.follow(&id.into(), &call.caller);
        let (record, mut view) = self.load(&call.caller, id).await?;
        self.tasks.look_on(&record);
        view.shed();
        follower.resume(view.cursor.sequence, view.cursor.sequence);
        let latest = view.cursor.sequence;
        let is_last = ends_subscription(call.version);
        // A subscriber who has been reading from the worker may be ahead of the home.
        let may_lag = !view.state().is_terminal()
            && record.holder.is_none()
            && record.worker.is_some_and(|it| it != self.node);
        let skipped =
            |seen: u64| u64::from(Bug::SkipEvent.is_planted() && seen > 0 && seen < latest);
        match call.last_event.map(|id| id.sequence + skipped(id.sequence)) {
            Some(seen) if seen > latest && !may_lag => {
                Err(Error::invalid("Last-Event-ID", "is not an event of this task"))
            }
            Some(seen) if seen < latest || !view.state().is_terminal() => {
                follower.resume(seen.min(latest), latest);
                // Skipped here, so that the stream still ends with the task if `seen` never comes.
                let is_last = if seen > latest { ends_task } else { is_last };
                let is_new = move |item: &Result<(EventId, _), _>| {
                    std::future::ready(!matches!(item, Ok((id, _)) if id.sequence <= seen))
                };
                Ok(self
                    .items(Record { proposal: None, ..record }, follower, is_last)
                    .filter(is_new)
                    .boxed())
            }
            _ if view.state().is_terminal() => {
                let message = format!("task {id} is {}; get it instead", view.state());
                Err(ErrorKind::UnsupportedOperation.because(message))
            }
            _ => {
                let mut cursor = view.cursor;
                let all = Wanted::with_history(None);
                let reading = if view.bytes() - view.after_said.bytes > MOST_OUTPUT_AT_ONCE {
                    cursor = view.after_said.cursor;
                    follower.resume(cursor.sequence, latest);
                    Reading::before_last_output(view, all)
                } else {
                    Reading::new(view, all)
                };
                let (task, charge) =
                    self.show(call, &record, reading, Patience::RefuseSoon).await?;
                Ok(starting_with(
                    (cursor, Item::Task(task)),
                    charge,
                    self.items(Record { proposal: None, ..record }, follower, is_last),
                ))
            }
        }
    }

    /// Streams what `follower` brings, up to an item that `is_last`. If the record has a proposal,
    /// the stream is that answer's, and fails if it is not taken.
    pub(super) fn items(
        &self,
        mut record: Record,
        mut follower: Follower,
        is_last: fn(&Item) -> bool,
    ) -> ItemStream {
        let closed = self.closed.clone();
        let is_copy = record.is_copy(self.node);
        Box::pin(async_stream::try_stream! {
            loop {
                let events = closed.run_until_cancelled(follower.next()).await;
                for event in events.ok_or_else(shutting_down)??.iter() {
                    if is_copy && matches!(&*event.update, Update::Status(it) if voids_copy(it.cause)) {
                        Err(given_back(&record))?;
                    } else if record.decide_proposal(&event.update) == Some(Fate::NotTaken) {
                        Err(record.not_taken_error())?;
                    }
                    let Some(item) = View::item(&record, &event.update) else { continue };
                    let is_last = if record.proposal.is_some() { ends_task(&item) } else { is_last(&item) };
                    yield (event.id, item);
                    if is_last {
                        return;
                    }
                }
            }
        })
    }

    /// The page ends before it passes `most_bytes`, but has at least one task.
    pub(crate) async fn list(
        &self,
        call: &Call,
        agents: Option<Vec<String>>,
        list: &ListRequest,
        most_bytes: usize,
    ) -> Result<TaskPage, Error> {
        let page_size = list.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let not_ours = || Error::invalid("pageToken", "is not one that a node gave out");
        let query = Query {
            owner: call.caller.clone(),
            agents,
            context_id: Some(list.context_id.clone()).filter(|id| !id.is_empty()),
            with_copies: false,
            state: Some(list.status).filter(|state| *state != TaskState::Unspecified),
            since: list.status_timestamp_after,
            before: (!list.page_token.is_empty())
                .then(|| read_token(&list.page_token).ok_or_else(not_ours))
                .transpose()?,
            // One more shows whether another page follows.
            limit: page_size as usize + 1,
        };
        let (mut found, total_size) = self.store.list(query).await?;
        if Bug::SkipListed.is_planted() && !found.is_empty() {
            found.remove(0);
        }
        let mut page = TaskPage { page_size, total_size, ..TaskPage::default() };
        let wanted = Wanted { history: list.history_length, artifacts: list.include_artifacts };
        let mut readings = Vec::new();
        let mut bytes = 0;
        let mut last = None;
        for (index, position) in found.into_iter().enumerate() {
            // The sweep may have deleted it in the meantime.
            let stored =
                if index < page_size as usize { self.store.load(&position.1).await? } else { None };
            let reading = stored.map(|(record, view)| (record, Reading::new(view, wanted)));
            let size = reading.as_ref().map_or(0, |(record, reading)| reading.bytes(record));
            if index == page_size as usize || (bytes + size > most_bytes && !readings.is_empty()) {
                page.next_page_token = last.as_ref().map(token).unwrap_or_default();
                break;
            }
            bytes += size;
            last = Some(position);
            readings.extend(reading);
        }
        let update =
            |(record, reading): (Record, Reading)| async move {
                let is_behind = self.learn_the_end(&record, reading.view()).await?;
                let stored = if is_behind { self.store.load(&record.id).await? } else { None };
                Ok::<_, Error>(stored.map_or((record, reading), |(record, view)| {
                    (record, Reading::new(view, wanted))
                }))
            };
        let readings = try_join_all(readings.into_iter().map(update)).await?;
        self.reserve_memory(call, bytes, Patience::RefuseSoon)
            .await?
            .into_iter()
            .for_each(|it| call.memory.keep(it));
        let account = self.memory.of(&call.caller);
        for (record, reading) in readings {
            match reading.task(&*self.store, &record, &account).await {
                Err(error) if error.kind == ErrorKind::TaskNotFound => {}
                task => page.tasks.push(task?),
            }
        }
        Ok(page)
    }

    async fn reserve_memory(
        &self,
        call: &Call,
        bytes: usize,
        patience: Patience,
    ) -> Result<Option<Charge>, Error> {
        if bytes <= LARGE_BYTES {
            return Ok(None);
        }
        let account = self.memory.of(&call.caller);
        Ok(Some(match patience {
            Patience::RefuseSoon => account.reserve_soon(bytes * COPIES).await?,
            Patience::Wait => {
                let reserved = self.closed.run_until_cancelled(account.reserve(bytes * COPIES));
                reserved.await.ok_or_else(shutting_down)?
            }
        }))
    }

    /// Makes the task that a caller is shown, once there is memory for it. The charge covers the task until it has been encoded.
    pub(super) async fn show(
        &self,
        call: &Call,
        record: &Record,
        reading: Reading,
        patience: Patience,
    ) -> Result<(Task, Option<Charge>), Error> {
        let charge = self.reserve_memory(call, reading.bytes(record), patience).await?;
        let mut task = reading.task(&*self.store, record, &self.memory.of(&call.caller)).await?;
        let is_held = record.proposal.is_some() && task.status.state == TaskState::Submitted;
        if is_held && !record.worker.is_some_and(|node| self.directory.is_up(node)) {
            let mut message = Message {
                message_id: format!("{}-{}-waiting", task.id, record.turn),
                task_id: task.id.clone(),
                context_id: task.context_id.clone(),
                ..Message::from_agent(format!(
                    "waiting for agent {} to become available",
                    record.agent
                ))
            };
            notice::mark(&mut message, Cause::Waiting);
            task.status.message = Some(message);
        }
        Ok((task, charge))
    }

    /// For an answer that is no stream.
    pub(super) async fn show_once(
        &self,
        call: &Call,
        record: &Record,
        reading: Reading,
        patience: Patience,
    ) -> Result<Task, Error> {
        let (task, charge) = self.show(call, record, reading, patience).await?;
        charge.into_iter().for_each(|it| call.memory.keep(it));
        Ok(task)
    }
}

/// For a caller at a worker whose copy has just become void.
pub(super) fn given_back(record: &Record) -> Error {
    ErrorKind::Unavailable
        .because(format_args!("task {} has gone back to its home; try again", record.id))
}

/// `first`, whose `charge` ends when the next item is asked for, and then `rest`.
pub(super) fn starting_with(
    first: (EventId, Item),
    charge: Option<Charge>,
    rest: ItemStream,
) -> ItemStream {
    Box::pin(async_stream::stream! {
        yield Ok(first);
        drop(charge);
        for await item in rest {
            yield item;
        }
    })
}
