//! Which conversations have a process, and which process gives way when there are too many.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use a2a_mesh_proto::TaskId;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::session::{Run, Session};

/// Conversations are known by the names of their folders.
#[derive(Clone, Default)]
pub struct Processes(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    locks: HashMap<String, Weak<tokio::sync::Mutex<()>>>,
    /// By agent. Each process holds a clone.
    seats: HashMap<String, Seat>,
    parked: HashMap<String, Parked>,
}

/// The right to one process of an agent.
pub(super) type Seat = Arc<()>;

pub(super) struct Process {
    pub(super) session: Session,
    pub(super) seat: Seat,
    /// One that waits for permission.
    pub(super) run: Option<Run>,
}

/// A process between turns.
struct Parked {
    process: Process,
    since: Instant,
    timer: AbortOnDropHandle<()>,
}

impl Processes {
    /// Whoever works on a conversation holds this. It is given in the order of asking.
    pub(super) fn lock(&self, conversation: &str) -> Arc<tokio::sync::Mutex<()>> {
        let locks = &mut self.0.lock().locks;
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(conversation).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(conversation.into(), Arc::downgrade(&lock));
        lock
    }

    /// Absent if the conversation has a process, or is about to.
    pub(super) fn lock_unused(&self, conversation: &str) -> Option<OwnedMutexGuard<()>> {
        let guard = self.lock(conversation).try_lock_owned().ok()?;
        (!self.0.lock().parked.contains_key(conversation)).then_some(guard)
    }

    /// Whether the conversation's process waits for permission to go on with `task`.
    pub(super) fn waits_for(&self, conversation: &str, task: &TaskId) -> bool {
        let table = self.0.lock();
        let run = table.parked.get(conversation).and_then(|it| it.process.run.as_ref());
        run.is_some_and(|it| it.task == *task)
    }

    pub(super) fn take(&self, conversation: &str) -> Option<Process> {
        Some(self.0.lock().parked.remove(conversation)?.process)
    }

    /// It ends after `stay`, unless it is taken first.
    pub(super) fn park(&self, conversation: &str, process: Process, stay: Duration) {
        let (table, key) = (Arc::downgrade(&self.0), conversation.to_owned());
        let lock = self.lock(conversation);
        let end = async move {
            tokio::time::sleep(stay).await;
            let _guard = lock.lock().await;
            let parked = table.upgrade().and_then(|it| it.lock().parked.remove(&key));
            // The timer is this very task, so it must outlive the close.
            if let Some(Parked { process, timer: _timer, .. }) = parked {
                process.session.connection.close().await;
            }
        };
        let table = &mut self.0.lock().parked;
        let timer = AbortOnDropHandle::new(tokio::spawn(end));
        table.insert(conversation.into(), Parked { process, since: Instant::now(), timer });
    }

    /// If `agent` has `most` processes, the one that has been idle longest ends, or else one
    /// that has waited for permission for longer than `idle`.
    pub(super) async fn seat(&self, agent: &str, most: usize, idle: Duration) -> Option<Seat> {
        let Process { session, seat, .. } = {
            let Table { seats, parked, locks } = &mut *self.0.lock();
            let seat = seats.entry(agent.into()).or_default();
            if Arc::strong_count(seat) <= most {
                return Some(seat.clone());
            }
            let is_wanted = |key: &String| {
                locks.get(key).and_then(Weak::upgrade).is_some_and(|it| it.try_lock().is_err())
            };
            let spare = parked.iter().filter(|(key, it)| {
                Arc::ptr_eq(&it.process.seat, seat)
                    && (it.process.run.is_none() || it.since.elapsed() > idle)
                    && !is_wanted(key)
            });
            let key = spare.min_by_key(|(_, it)| (it.process.run.is_some(), it.since))?.0.clone();
            parked.remove(&key)?.process
        };
        session.connection.close().await;
        Some(seat)
    }
}
