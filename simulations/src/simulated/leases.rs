//! The leases in a simulated store that nodes share. Its clock is the kernel's own.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use a2a_mesh_actors::store::{Holding, LEASE, Renewal, SharedStore, Stage, Standing, StoreError};
use a2a_mesh_proto::{NodeId, TaskId};
use async_trait::async_trait;
use rand::seq::IndexedRandom;

use super::disk::Disk;
use super::store::SimulatedStore;
use crate::kernel;

pub(super) const STORE_ID: u64 = 1;

pub(super) struct Lease {
    renewed: Duration,
    /// It has been renewed with no gap from then on.
    since: Duration,
    terms: Renewal,
}

impl Lease {
    fn is_live(&self) -> bool {
        kernel::now() - self.renewed <= LEASE
    }
}

impl Disk {
    fn renew(&mut self, node: NodeId, terms: Renewal) -> Standing {
        let now = kernel::now();
        let old = self.leases.get(&node);
        let had_lapsed = old.is_none();
        let since = old.filter(|it| now - it.renewed <= LEASE / 2).map_or(now, |it| it.since);
        self.leases.insert(node, Lease { renewed: now, since, terms });
        self.leases.retain(|_, it| it.is_live() || now - since < LEASE);
        let shared_out = self.share_out(None);
        let has_released = self.share_out(Some(node)) > 0;
        Standing {
            had_lapsed,
            has_released,
            has_given: self.tasks.values().any(|it| it.holder == Some(node) && it.is_given),
            shared_out,
            live: self
                .leases
                .iter()
                .filter(|(_, it)| it.is_live())
                .map(|(node, _)| *node)
                .collect(),
            ..Standing::default()
        }
    }

    /// Gives out what `releaser` cannot go on with, or else what nodes with no lease hold. Counts the tasks.
    fn share_out(&mut self, releaser: Option<NodeId>) -> u64 {
        let Self { leases, tasks, pushes, .. } = self;
        let takers =
            Vec::from_iter(leases.iter().filter(|(_, it)| it.terms.takes_tasks && it.is_live()));
        let draw =
            |among: &[(&NodeId, &Lease)]| kernel::draw(|dice| among.choose(dice).map(|it| *it.0));
        let is_gone = |node: Option<NodeId>| {
            releaser.is_none() && node.is_some_and(|it| !leases.contains_key(&it))
        };
        let is_stopping = releaser.is_some_and(|it| !leases[&it].terms.takes_tasks);
        let mut count = 0;
        for task in tasks.values_mut() {
            let is_waiting = matches!(task.head.stage, Stage::Interrupted { .. });
            let is_released = releaser.is_some()
                && task.holder == releaser
                && (task.is_stranded || is_stopping && is_waiting);
            if !is_released && !is_gone(task.holder) {
                continue;
            }
            let needed = task.head.record.needed_backend();
            let mut fit = takers.clone();
            fit.retain(|(_, lease)| {
                needed.is_none_or(|needed| lease.terms.backends.iter().any(|it| it == needed))
            });
            if let Some(node) = draw(if fit.is_empty() && !is_released { &takers } else { &fit }) {
                task.holder = Some(node);
                task.term += 1;
                task.is_given = task.head.stage == Stage::Active;
                task.is_stranded = fit.is_empty();
                count += 1;
            }
        }
        for push in pushes.values_mut().filter(|it| it.due.is_some() && is_gone(it.node)) {
            push.node = draw(&takers).or(push.node);
        }
        count
    }
}

impl SimulatedStore {
    fn node(&self) -> Result<NodeId, StoreError> {
        self.writer.ok_or_else(|| StoreError::Failed("the store is not shared".into()))
    }
}

#[async_trait]
impl SharedStore for SimulatedStore {
    fn id(&self) -> u64 {
        STORE_ID
    }

    async fn renew(&self, renewal: Renewal) -> Result<Standing, StoreError> {
        let node = self.node()?;
        let renew = move |disk: &mut Disk| {
            let standing = disk.renew(node, renewal);
            (standing, disk.pushes.values().any(|it| it.due.is_some() && it.node == Some(node)))
        };
        let (mut standing, has_due) = self.write(renew).await?;
        if has_due {
            self.push_due.notify_one();
        }
        standing.had_lapsed &= self.has_had_lease.swap(true, Relaxed);
        Ok(standing)
    }

    async fn leave(&self) -> Result<(), StoreError> {
        let node = self.node()?;
        self.write(move |disk| {
            disk.leases.remove(&node);
            disk.share_out(None);
        })
        .await
    }

    async fn given(&self) -> Result<Vec<TaskId>, StoreError> {
        self.read(|disk| {
            disk.held(self.writer, |_| true).filter(|id| disk.tasks[id].is_given).collect()
        })
        .await
    }

    async fn holdings(&self, ids: Vec<TaskId>) -> Result<Vec<Holding>, StoreError> {
        let holding = |disk: &Disk, task: TaskId| {
            let stored = disk.tasks.get(&task)?;
            let owner = stored.head.record.owner.clone();
            Some(Holding {
                task,
                owner,
                holder: stored.holder,
                term: stored.term,
                sequence: stored.latest(),
            })
        };
        self.read(|disk| ids.into_iter().filter_map(|id| holding(disk, id)).collect()).await
    }

    async fn last_backend(
        &self,
        owner: &str,
        context_id: &str,
        agent: &str,
    ) -> Result<Option<String>, StoreError> {
        self.read(|disk| {
            let records = disk.tasks.values().rev().map(|task| &task.head.record);
            let mut fitting = records.filter(|it| {
                (&*it.owner, &*it.context_id, &*it.agent) == (owner, context_id, agent)
            });
            fitting.find_map(|it| it.needed_backend()).map(Into::into)
        })
        .await
    }
}
