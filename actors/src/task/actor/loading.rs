//! Makes the machine from the store, and again whenever the task may have changed hands.

use super::{Driver, STORE_RETRY, now_for};
use crate::store::{Record, StoreError, View};
use crate::task::machine::{LocalAgent, Machine};
use crate::task::observer::Observer;
use crate::task::onlooker;
use crate::task::permits::Permits;
use crate::task::request::Request;
use crate::{clock, entropy};

pub(super) enum Loaded {
    Absent,
    Here(Box<Machine>),
    /// Another node that shares the store holds it.
    Elsewhere(Box<(Record, View)>),
}

impl Loaded {
    pub(super) fn machine(self) -> Option<Box<Machine>> {
        if let Self::Here(machine) = self { Some(machine) } else { None }
    }
}

impl Driver {
    pub(super) async fn load(&mut self, crashes: u32) -> Result<Loaded, StoreError> {
        self.note_tenure();
        let Some((record, view)) = self.env.store.load(&self.registration.key).await? else {
            return Ok(Loaded::Absent);
        };
        if record.is_held_elsewhere(self.env.policy.node) {
            onlooker::start(&self.env, &record.id);
            return Ok(Loaded::Elsewhere((record, view).into()));
        }
        let is_shared = record.holder.is_some();
        let mut machine =
            Machine::load(self.env.policy, record, view, entropy::draw(), clock::now());
        if is_shared {
            let agent = self.env.catalog.agent(&machine.record().agent);
            machine.take_over(agent.map(|it| LocalAgent {
                backend: it.settings.backend(),
                is_available: it.is_available(),
            }));
        }
        if machine.needs_whole_to_recover() {
            self.fill(&mut machine).await?;
        }
        if crashes > 0 || is_shared {
            // The crash may have fallen between a commit and its publication, or another node have made it.
            self.env.feeds.nudge(&self.registration.key);
        }
        self.permits.acquire(&self.env, machine.record());
        let now = now_for(&mut machine);
        machine.recover(crashes, now);
        self.settle(&mut machine).await;
        Ok(Loaded::Here(machine.into()))
    }

    pub(super) fn note_tenure(&mut self) {
        self.tenure = self.env.lookup.lease().map(|it| it.tenure()).unwrap_or_default();
    }

    /// Ends all that was done for a machine that is no longer what is stored.
    pub(super) fn let_go(&mut self) {
        self.activities += 1;
        self.activity = None;
        self.timer = None;
        self.permits = Permits::default();
        self.observer = Observer::new();
        self.is_stale = false;
    }

    pub(super) async fn reload(&mut self) -> Option<Box<Machine>> {
        let mut retry = 0;
        loop {
            self.let_go();
            match self.load(0).await {
                Ok(loaded) => return loaded.machine(),
                Err(_) => tokio::time::sleep(STORE_RETRY.delay(retry, entropy::draw())).await,
            }
            retry = retry.saturating_add(1);
        }
    }

    /// Whether the task may have changed hands since `machine` was made, as far as `request` must know.
    pub(super) async fn is_outdated(
        &self,
        machine: &Machine,
        request: &Request,
    ) -> Result<bool, StoreError> {
        let Some(lease) = self.env.lookup.lease() else { return Ok(false) };
        if machine.is_passed() {
            // It may have been passed back.
            let holding = lease.holding(&self.registration.key).await?;
            Ok(holding.is_none_or(|it| it.holder != machine.record().holder))
        } else if matches!(request, Request::Recover(_)) {
            Ok(!lease.holds(machine.record()).await?)
        } else {
            Ok(false)
        }
    }
}
