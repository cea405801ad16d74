//! The one budget for whatever is large: requests, answers, streams, turns and agents' output.
//!
//! A caller may hold no more than it leaves free. So one can take half of the budget, the next
//! a quarter, and there is always some left for another.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::{Error, Setting};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::admission::{Limiter, Permit};

/// Anything smaller never waits, so that files cannot hold up ordinary calls.
pub const LARGE_BYTES: usize = 64 * 1024;
/// What content costs on its way through: as it came, decoded, encoded again, and in the store's hands.
pub const COPIES: usize = 4;
/// Reads of whole logs at once. The store has more readers, which stay free for small reads.
const BULK_READS: usize = 2;

#[derive(Clone)]
pub struct Memory(Arc<Shared>);

struct Shared {
    total: usize,
    wait: Duration,
    held: Mutex<Held>,
    released: Notify,
    /// Only the first of a caller's waiting requests listens for free memory.
    waiting: Limiter,
    bulk: Limiter,
    /// One holder at a time may grow past its share, or holders that all need more would wait for ever.
    overdraft: Arc<Semaphore>,
}

#[derive(Default)]
struct Held {
    all: usize,
    by_caller: BTreeMap<Arc<str>, usize>,
}

impl Memory {
    /// A caller's request is refused after it has waited for `wait`.
    pub fn new(total: usize, wait: Duration) -> Self {
        Self(Arc::new(Shared {
            total,
            wait,
            held: Mutex::default(),
            released: Notify::new(),
            waiting: Limiter::default(),
            bulk: Limiter::new(BULK_READS),
            overdraft: Arc::new(Semaphore::new(1)),
        }))
    }

    pub fn in_flight(&self) -> usize {
        self.0.held.lock().all
    }

    pub fn of(&self, caller: &str) -> Account {
        Account { shared: self.0.clone(), caller: caller.into() }
    }
}

/// One caller's access to the budget.
#[derive(Clone)]
pub struct Account {
    shared: Arc<Shared>,
    caller: Arc<str>,
}

/// Given back when it is dropped.
pub struct Charge {
    account: Account,
    bytes: usize,
}

impl Account {
    /// Counts what is in memory already, even past the budget.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.take(&mut self.shared.held.lock(), bytes)
    }

    /// A request for more than a caller could ever have is charged less, so that it can run at all:
    /// half of what is free, and at least an eighth of the budget.
    pub fn try_reserve(&self, bytes: usize) -> Option<Charge> {
        let total = self.shared.total;
        let mut held = self.shared.held.lock();
        let free = total.saturating_sub(held.all);
        let own = held.by_caller.get(&self.caller).copied();
        let bytes = bytes.min((free / 2).max(total / 8).max(own.map_or(0, |_| total / 4)));
        (own.unwrap_or_default() + 2 * bytes <= free).then(|| self.take(&mut held, bytes))
    }

    /// Waits for as long as it takes, so hold no other charge meanwhile. Safe to cancel.
    pub async fn reserve(&self, bytes: usize) -> Charge {
        let permit = self.shared.waiting.enqueue(&self.caller, "");
        permit.ready().await;
        loop {
            let released = self.shared.released.notified();
            match self.try_reserve(bytes) {
                Some(charge) => return charge,
                None => released.await,
            }
        }
    }

    /// For a request that can still be refused.
    pub async fn reserve_soon(&self, bytes: usize) -> Result<Charge, Error> {
        self.soon(self.reserve(bytes)).await
    }

    /// Gives up on a wait for memory once it has taken too long.
    pub async fn soon<T>(&self, wait: impl Future<Output = T>) -> Result<T, Error> {
        let why = "the caller's share of limits.max_bytes_in_flight has no room for this";
        let reserved = tokio::time::timeout(self.shared.wait, wait).await;
        reserved.map_err(|_| Setting::MaxBytesInFlight.refuses(why))
    }

    /// Waits for a turn at reading a large log. Callers take turns.
    pub(crate) async fn bulk_read(&self) -> Permit {
        let permit = self.shared.bulk.enqueue(&self.caller, "");
        permit.ready().await;
        permit
    }

    fn take(&self, held: &mut Held, bytes: usize) -> Charge {
        if bytes > 0 {
            held.all += bytes;
            *held.by_caller.entry(self.caller.clone()).or_default() += bytes;
        }
        Charge { account: self.clone(), bytes }
    }
}

impl Charge {
    pub fn shrink_to(&mut self, bytes: usize) {
        let Account { shared, caller } = &self.account;
        let freed = self.bytes.saturating_sub(bytes);
        if freed == 0 {
            return;
        }
        self.bytes -= freed;
        let mut held = shared.held.lock();
        held.all -= freed;
        match held.by_caller.get_mut(caller) {
            Some(own) if *own > freed => *own -= freed,
            _ => _ = held.by_caller.remove(caller),
        }
        drop(held);
        shared.released.notify_waiters();
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// What one call, or one turn at its agent, holds. A clone shares it. The default counts nothing.
#[derive(Clone, Default)]
pub struct MemoryScope(Option<Arc<(Account, Mutex<Contents>)>>);

#[derive(Default)]
struct Contents {
    charges: Vec<Charge>,
    /// What the charges were asked for.
    covered: usize,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl MemoryScope {
    pub fn new(account: Account) -> Self {
        Self(Some(Arc::new((account, Mutex::default()))))
    }

    pub fn account(&self) -> Option<&Account> {
        self.0.as_deref().map(|(account, _)| account)
    }

    pub fn keep(&self, charge: Charge) {
        if let Some((_, contents)) = self.0.as_deref() {
            let mut contents = contents.lock();
            contents.covered += charge.bytes;
            contents.charges.push(charge);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.as_deref().is_none_or(|(_, contents)| contents.lock().charges.is_empty())
    }

    pub fn empty(&self) {
        drop(self.0.as_deref().map(|(_, contents)| std::mem::take(&mut *contents.lock())));
    }

    /// Waits until it holds enough for `bytes` of content. For what grows as it is read, it takes
    /// twice as much each time.
    pub async fn cover(&self, bytes: usize) {
        let Some((account, contents)) = self.0.as_deref().filter(|_| bytes > LARGE_BYTES) else {
            return;
        };
        let (covered, is_overdrawn) = {
            let contents = contents.lock();
            (contents.covered, contents.overdraft.is_some())
        };
        if bytes * COPIES <= covered {
            return;
        }
        let more = (bytes * COPIES - covered).max(covered);
        let (charge, overdraft) = if is_overdrawn {
            (account.charge(more), None)
        } else {
            tokio::select! {
                biased;
                charge = account.reserve(more) => (charge, None),
                permit = account.shared.overdraft.clone().acquire_owned(), if covered > 0 => (account.charge(more), permit.ok()),
            }
        };
        let mut contents = contents.lock();
        contents.covered += more;
        contents.charges.push(charge);
        contents.overdraft = overdraft.or(contents.overdraft.take());
    }
}

impl fmt::Debug for MemoryScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemoryScope")
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_greedy_caller_leaves_room_and_gives_all_of_it_back() {
        let memory = Memory::new(120, Duration::ZERO);
        let all_of =
            |caller| Vec::from_iter(std::iter::from_fn(|| memory.of(caller).try_reserve(10)));
        let held = ["a", "b", "c"].map(all_of);
        assert_eq!(held.each_ref().map(Vec::len), [6, 3, 1]);
        drop(held);
        assert!(memory.in_flight() == 0 && memory.0.held.lock().by_caller.is_empty());
    }

    #[test]
    fn callers_who_each_take_all_that_they_can_leave_room_for_a_small_request() {
        let memory = Memory::new(1024 * MIB, Duration::ZERO);
        let _held =
            ["a", "b", "c", "d", "e"].map(|caller| memory.of(caller).try_reserve(usize::MAX));
        assert!(memory.in_flight() < 1024 * MIB && memory.of("f").try_reserve(MIB).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_ends_when_there_is_room_or_time_is_up() {
        let account = Memory::new(100, Duration::from_secs(1)).of("a");
        let held = account.reserve(usize::MAX).await;
        assert!(account.reserve_soon(1).await.is_err());
        let (reserved, ()) = tokio::join!(account.reserve_soon(1), async { drop(held) });
        assert!(reserved.is_ok());
    }

    #[tokio::test]
    async fn of_holders_that_all_need_more_one_goes_on() {
        let account = Memory::new(20 * MIB, Duration::ZERO).of("a");
        let [first, second] = [(); 2].map(|()| MemoryScope::new(account.clone()));
        first.cover(MIB).await;
        second.cover(MIB).await;
        assert!(first.cover(4 * MIB).now_or_never().is_some());
        assert!(second.cover(4 * MIB).now_or_never().is_none());
        first.empty();
        assert!(second.cover(4 * MIB).now_or_never().is_some());
    }
}
