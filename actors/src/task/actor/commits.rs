//! Syncs the machine's changes, publishes them, and only then has its action carried out.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;

use super::activity::{PendingOffer, offer};
use super::{Driver, STORE_RETRY};
use crate::clock::{self, TimeExt};
use crate::entropy;
use crate::planted::Bug;
use crate::store::{StoreError, Subscription, Write, reading};
use crate::task::machine::{Action, Input, Machine};

/// The most that a worker's answer may put off the first commit, and with it the caller's receipt.
const EARLY_OFFER_WAIT: Duration = Duration::from_millis(10);

impl Driver {
    pub(super) async fn fill(&mut self, machine: &mut Machine) -> Result<(), StoreError> {
        let record = machine.record();
        let store = &*self.env.store;
        let (whole, held) =
            reading::whole(store, record, machine.view(), &self.env.memory.of(&record.owner))
                .await?;
        machine.fill(whole);
        self.filled = Some(held);
        Ok(())
    }

    fn poll_write(&mut self, machine: &mut Machine) -> Option<Write> {
        let write = machine.poll_write(clock::now());
        self.recovering = None;
        self.filled = None;
        write
    }

    /// Syncs the machine's changes and then acts on them. What an agent has done cannot be done
    /// again, so while the store fails, its result waits here.
    pub(super) async fn settle(&mut self, machine: &mut Machine) {
        let action = self.advance(machine);
        if let Some(write) = self.poll_write(machine) {
            let began = clock::now();
            let mut retry = 0;
            while let Err(error) = self.commit(machine, &write).await {
                self.refuse(error);
                if self.is_stale {
                    return;
                }
                tokio::time::sleep(STORE_RETRY.delay(retry, entropy::draw())).await;
                retry = retry.saturating_add(1);
            }
            if retry > 0 {
                machine.make_up_for(began.time_to(clock::now()));
            }
        }
        self.act(machine, action);
    }

    pub(super) async fn settle_new_turn(
        &mut self,
        machine: &mut Machine,
        push: Option<Subscription>,
    ) -> Result<(), StoreError> {
        let action = self.advance(machine);
        let (action, offer) = self.offer_early(machine, action).await;
        if let Some(write) = self.poll_write(machine) {
            let write = Write { push, ..write };
            let mut result = self.commit(machine, &write).await;
            // If it is stored, it must also run, so the write is made again until the store can tell.
            if let Err(error @ StoreError::InDoubt(_)) = &result {
                self.refuse(error.clone());
                let mut retry = 0;
                while !matches!(result, Ok(()) | Err(StoreError::Stale | StoreError::KeyTaken)) {
                    tokio::time::sleep(STORE_RETRY.delay(retry, entropy::draw())).await;
                    retry = retry.saturating_add(1);
                    result = self.commit(machine, &write).await;
                }
            }
            result?;
        }
        self.offer = offer;
        self.act(machine, action);
        Ok(())
    }

    /// An offer runs nothing, so it need not wait for the task to be stored. If its answer comes soon,
    /// one commit stores both. Returns the next action, and the offer if that is still to wait for it.
    async fn offer_early(
        &mut self,
        machine: &mut Machine,
        action: Option<Action>,
    ) -> (Option<Action>, Option<PendingOffer>) {
        // A task that is then not stored would hold a place in the worker's queue for nothing. In a
        // shared store, every repeat of a key is one.
        let is_likely_stored =
            self.env.lookup.lease().is_none() && !self.env.is_store_failing.load(Relaxed);
        let Some(Action::Offer { worker, handover }) = action.as_ref().filter(|_| is_likely_stored)
        else {
            return (action, None);
        };
        let mut pending = offer(&self.env, *worker, handover.clone());
        let Ok(answer) = tokio::time::timeout(EARLY_OFFER_WAIT, pending.get_mut()).await else {
            return (action, Some(pending));
        };
        machine.handle(Input::Answered(answer), clock::now());
        (self.advance(machine), None)
    }

    /// Answers the request that is being handled, although the work on it goes on.
    fn refuse(&mut self, error: StoreError) {
        if let Some(reply) = self.reply.take() {
            let _ = reply.sender.send(Err(error.into()));
        }
    }

    async fn commit(&mut self, machine: &Machine, write: &Write) -> Result<(), StoreError> {
        if Bug::SyncLate.is_planted() {
            let store = self.env.store.clone();
            let write = write.clone();
            let late = tokio::time::sleep(Duration::from_secs(5));
            tokio::spawn(late.then(async move |()| store.commit(write).await));
        } else if let Err(error) = self.env.store.commit(write.clone()).await
            && !Bug::IgnoreDiskError.is_planted()
        {
            self.is_stale = matches!(error, StoreError::Stale);
            self.env.is_store_failing.store(true, Relaxed);
            return Err(error);
        }
        self.env.is_store_failing.store(false, Relaxed);
        if let Some(locator) = self.env.lookup.keepers().filter(|_| !write.entries.is_empty()) {
            Box::pin(locator.spread(&write.entries)).await;
        }
        // Before anyone hears of the end, so that their next task finds the permits free.
        self.permits.adjust(&self.env, machine, false);
        if !write.events.is_empty() {
            self.observer.stored(&self.env, machine, &write.events);
            self.steps.stored(&self.env, machine, &write.events);
            self.env.feeds.publish(
                &write.id,
                write.events.clone(),
                &self.env.memory,
                &machine.record().owner,
            );
        }
        Ok(())
    }
}
