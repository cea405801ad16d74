//! Gives each `Idempotency-Key` to one task.
//!
//! A home claims the key for a task that it has yet to store, and stores it only once a majority of
//! the keepers has the claim. Whoever meets a claim asks its home whether the task came to be.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use a2a_mesh_proto::wire::{KeepRequest, StoresReply, StoresRequest};
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use futures::StreamExt;
use futures::future::join_all;
use jiff::Timestamp;
use tokio::sync::OwnedRwLockReadGuard;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::tally::Tally;
use super::{Locator, PATIENCE, RETRY, request};
use crate::entropy;
use crate::peer::FAN_OUT;
use crate::planted::Bug;
use crate::store::{Entry, StoreError, Subject};

const NOUN: &str = "Idempotency-Key";
/// How long a round waits for its last keeper once it has met a rival. That keeper may be frozen.
const RIVAL_WAIT: Duration = Duration::from_millis(250);

pub(crate) enum Key<T> {
    Free(T),
    /// This task has it.
    Taken(Entry),
    /// This task has it if it was stored, which its home cannot be asked.
    Claimed(Entry),
}

pub(crate) fn key_of_lost_task(task: &TaskId) -> Error {
    ErrorKind::Conflict.because(format_args!(
        "this {NOUN} was used for task {task}, which was lost with its node's store and may have run; to run it again, use a new key"
    ))
}

/// The right to store a task under a key. Dropping it before that gives the key up.
pub(crate) struct Claim {
    locator: Arc<Locator>,
    subject: Subject,
    pub(crate) task: TaskId,
    is_used: AtomicBool,
    /// Those to the keepers, of which the last may outlast the round.
    requests: TaskTracker,
    /// This node is the only keeper, and the claim is to be stored with the task.
    alone: Option<OwnedRwLockReadGuard<()>>,
}

impl Claim {
    fn new(locator: &Arc<Locator>, Entry { subject, task, .. }: &Entry) -> Self {
        locator.pending.lock().insert(task.clone());
        Self {
            locator: locator.clone(),
            subject: *subject,
            task: task.clone(),
            is_used: false.into(),
            requests: TaskTracker::new(),
            alone: None,
        }
    }

    /// The task is stored.
    pub(crate) fn used(&self) {
        self.is_used.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.alone.is_some()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.locator.pending.lock().remove(&self.task);
        if !*self.is_used.get_mut()
            && self.alone.is_none()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let withdrawal = self.locator.clone().withdraw(
                self.subject,
                self.task.clone(),
                self.requests.clone(),
            );
            self.locator.withdrawals.spawn_on(withdrawal, &runtime);
        }
    }
}

/// How one round of questions to the keepers has ended.
enum Round {
    Decided(Key<()>),
    /// A claim has turned out to be void, and is to be deleted.
    Voided,
    /// A keeper is not sure yet, and soon will be.
    Unsettled(Tally),
    /// Other sends are under way, of which this task has the lowest id.
    Racing(TaskId),
    TooFew(Tally),
    /// The home of this task has lost its store since, so nobody can say whether the task ran.
    Lost(TaskId),
}

impl Locator {
    /// Claims the key of `entry`. `mint` makes another id for the task, for after a race.
    pub(crate) async fn claim(
        self: &Arc<Self>,
        mut entry: Entry,
        mint: impl Fn() -> TaskId,
    ) -> Result<Key<Claim>, Error> {
        let began = Instant::now();
        let mut void = Vec::new();
        let mut retry = 0;
        let mut held = None;
        loop {
            let is_new = held.is_none();
            let mut claim = held.take().unwrap_or_else(|| Claim::new(self, &entry));
            if is_new && self.ring().is_alone() && !self.may_lack_core_nodes() {
                claim.alone = Some(self.claiming.clone().read_owned().await);
                // A node that has had peers still has their claims.
                let has_served = self.share.lock().has_served;
                let is_claimed = has_served && !self.store.entries(entry.subject).await?.is_empty();
                if self.ring().is_alone() && !is_claimed {
                    return Ok(Key::Free(claim));
                }
                claim.alone = None;
            }
            let mut round =
                self.round(entry.subject, Some((&entry, &claim.requests)), &mut void).await;
            // Two that each had a part of the keepers would wait for each other for ever, so the
            // one with the higher id gives its part up, and looks on until the other is done.
            if matches!(&round, Round::Racing(rival) if *rival < entry.task) {
                drop(claim);
                void.push(std::mem::replace(&mut entry.task, mint()));
                while let Round::Racing(_) = round {
                    self.pause(round, began, retry).await?;
                    retry += 1;
                    round = self.round(entry.subject, None, &mut void).await;
                }
            } else if let Round::Decided(Key::Free(())) = round {
                return Ok(Key::Free(claim));
            } else {
                held = Some(claim);
            }
            match round {
                Round::Decided(Key::Taken(first)) => return Ok(Key::Taken(first)),
                Round::Decided(Key::Claimed(first)) => return Ok(Key::Claimed(first)),
                round => self.pause(round, began, retry).await?,
            }
            retry += 1;
        }
    }

    /// Has the keepers delete a claim that came to nothing, or it would bar its key while this node is down.
    async fn withdraw(self: Arc<Self>, subject: Subject, task: TaskId, requests: TaskTracker) {
        // A withdrawal that overtook the claim would leave it standing.
        requests.close();
        requests.wait().await;
        let void = vec![task.to_string()];
        if self.ask_home(Some(self.node), void.clone()).await == Some(StoresReply::default()) {
            let keepers = self.ring().keepers(subject);
            let request = KeepRequest { void, ..request(subject, &keepers) };
            self.poll(keepers, &request, &requests).count().await;
        }
    }

    /// For a node that is stopping.
    pub(crate) async fn finish(&self) {
        if let Err(error) = self.store_first_miss().await {
            tracing::warn!(%error, "cannot store which claims a keeper has missed");
        }
        self.withdrawals.close();
        self.withdrawals.wait().await;
    }

    /// Looks a key up, and claims nothing.
    pub(crate) async fn find_key(self: &Arc<Self>, subject: Subject) -> Result<Key<()>, Error> {
        let began = Instant::now();
        let mut void = Vec::new();
        let mut retry = 0;
        loop {
            match self.round(subject, None, &mut void).await {
                Round::Decided(key) => return Ok(key),
                round => self.pause(round, began, retry).await?,
            }
            retry += 1;
        }
    }

    /// Returns when another round is worth making.
    async fn pause(&self, round: Round, began: Instant, retry: u32) -> Result<(), Error> {
        let rest = async {
            sleep(RETRY.delay(retry, entropy::draw())).await;
            Ok(())
        };
        match round {
            Round::TooFew(tally) => Err(self.too_few(NOUN, &tally)),
            Round::Lost(task) => Err(key_of_lost_task(&task)),
            Round::Voided | Round::Decided(_) if began.elapsed() < 2 * PATIENCE => Ok(()),
            Round::Unsettled(_) if began.elapsed() < PATIENCE => rest.await,
            Round::Racing(_) if began.elapsed() < 2 * PATIENCE => rest.await,
            Round::Unsettled(tally) => Err(self.too_few(NOUN, &tally)),
            _ => Err(ErrorKind::Unavailable
                .because(format_args!("another send with this {NOUN} is under way; try again"))),
        }
    }

    async fn round(
        self: &Arc<Self>,
        subject: Subject,
        claim: Option<(&Entry, &TaskTracker)>,
        void: &mut Vec<TaskId>,
    ) -> Round {
        let (claim, requests) = claim.unzip();
        let ring = self.ring();
        let keepers = ring.keepers(subject);
        let request = KeepRequest {
            claim: claim.cloned().map(Into::into),
            void: void.iter().map(TaskId::to_string).collect(),
            ..request(subject, &keepers)
        };
        let mut replies =
            self.poll(keepers.clone(), &request, &requests.cloned().unwrap_or_default());
        let ignored = void.iter().chain(claim.map(|it| &it.task)).cloned().collect();
        let mut tally = Tally::new(keepers, ignored);
        let mut checked = 0;
        let mut unconfirmed = None;
        let mut racing = Vec::new();
        loop {
            let patience =
                if racing.is_empty() && unconfirmed.is_none() { Duration::MAX } else { RIVAL_WAIT };
            let Ok(Some((node, reply))) = timeout(patience, replies.next()).await else { break };
            tally.add(node, reply);
            if tally.is_clear() {
                return Round::Decided(Key::Free(()));
            }
            for rival in &tally.entries[checked..] {
                let id = rival.task.to_string();
                match self.ask_home(ring.home_of(&rival.task), vec![id.clone()]).await {
                    Some(it) if it.stored.contains(&id) => {
                        return Round::Decided(Key::Taken(rival.clone()));
                    }
                    Some(it) if it.pending.contains(&id) => racing.push(rival.task.clone()),
                    Some(it) if it.lost.contains(&id) => return Round::Lost(rival.task.clone()),
                    Some(_) => {
                        void.push(rival.task.clone());
                        return Round::Voided;
                    }
                    None => unconfirmed = Some(rival.clone()),
                }
            }
            checked = tally.entries.len();
        }
        if let Some(lowest) = racing.into_iter().min() {
            return Round::Racing(lowest);
        }
        match unconfirmed {
            Some(rival) => Round::Decided(Key::Claimed(rival)),
            None if Bug::SilenceIsNo.is_planted() => Round::Decided(Key::Free(())),
            None if !tally.unsure.is_empty() && !ring.is_alone() => Round::Unsettled(tally),
            None => Round::TooFew(tally),
        }
    }

    async fn ask_home(&self, home: Option<NodeId>, task_ids: Vec<String>) -> Option<StoresReply> {
        let request = StoresRequest { task_ids };
        let home = home?;
        if home == self.node {
            return self.stores(request).await.ok();
        }
        self.in_time(home, async {
            self.directory.brief_session(home).await?.stores(request).await
        })
        .await
    }

    /// Goes through up to `limit` claims from before `cutoff`, and counts them. A claim lasts as
    /// long as its task does, or as long as the node that would have the task is known and silent.
    pub(crate) async fn review_claims(
        self: &Arc<Self>,
        cutoff: Timestamp,
        limit: usize,
    ) -> Result<usize, StoreError> {
        let old = self.store.old_claims(cutoff, limit).await?;
        let count = old.len();
        let ring = self.ring();
        let mut by_home = BTreeMap::<_, Vec<Entry>>::new();
        old.into_iter().for_each(|it| by_home.entry(ring.home_of(&it.task)).or_default().push(it));
        let review = async |(home, claims): (Option<NodeId>, Vec<Entry>)| {
            let tasks = Vec::from_iter(claims.iter().map(|it| it.task.to_string()));
            let kept = match home {
                Some(_) => (self.ask_home(home, tasks.clone()).await)
                    .map_or(tasks, |it| [it.stored, it.pending].concat()),
                None => self.at_workers(tasks).await,
            };
            let kept = BTreeSet::from_iter(kept);
            let (renew, delete) =
                claims.into_iter().partition(|it| kept.contains(it.task.as_str()));
            self.store.review_claims(delete, renew).await
        };
        join_all(by_home.into_iter().map(review)).await.into_iter().collect::<Result<(), _>>()?;
        Ok(count)
    }

    /// Those of `tasks` that a worker may still have, although their home is gone for good.
    async fn at_workers(self: &Arc<Self>, tasks: Vec<String>) -> Vec<String> {
        let check = async |task: String| {
            let id = task.as_str().into();
            let (worker, is_sure) = self.find_worker(&id).await;
            let is_there = match worker {
                _ if !is_sure => true,
                Some(node) if self.directory.membership().get(node).is_some() => {
                    let latest = async { self.directory.session(node).await?.latest(&task).await };
                    self.in_time(node, latest).await != Some(0)
                }
                _ => !self.store.stored(vec![id]).await.is_ok_and(|it| it.is_empty()),
            };
            is_there.then_some(task)
        };
        let checked = futures::stream::iter(tasks).map(check).buffer_unordered(FAN_OUT);
        checked.filter_map(std::future::ready).collect().await
    }
}
