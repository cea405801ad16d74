//! Brings a stopped node's own store into the database. Whatever is there already stays, so a move
//! that was cut short is simply made again.

use std::collections::BTreeMap;
use std::path::Path;

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{
    Fence, Handed, Head, MemberStore, Stage, Store, StoreError, Subject, Subscription, WholeTask,
    Write,
};
use a2a_mesh_common::data_dir::node_of;
use a2a_mesh_proto::wire::{Certificate, NodeRecord, Role, Signed};
use a2a_mesh_proto::{NodeId, TaskId};
use ed25519_dalek::SigningKey;
use jiff::{SignedDuration, Timestamp};
use prost::Message;

use super::changes::{self, Change, Columns, NamesRow, PushRow, as_params};
use super::connection::describe;
use super::params::{call, text, typed};
use super::rows::{at, count_at, json_or_none_at, state_at, time_at};
use super::tasks::RECORD;
use super::writer::{BATCH_BYTES, verdicts};
use super::{Address, ConnectError, Database};
use crate::sqlite::Export;
use crate::{OpenError, stage};

const BATCH: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum MoveError {
    #[error(transparent)]
    Source(#[from] OpenError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("the move has stopped: {0}; it can be run again")]
    Store(#[from] StoreError),
}

/// What the node's config says of one of its agents, which its own store had no need to know.
pub struct AgentOfNode {
    pub backend: String,
    pub is_private: bool,
}

#[derive(Debug, Default)]
pub struct Moved {
    pub tasks: u64,
    /// Those that an earlier move has brought, from this node or from the task's other one.
    pub known: u64,
    /// The names of the core nodes that have yet to be moved.
    pub awaited: Vec<String>,
}

pub struct Mover {
    source: Export,
    stamp: String,
    target: Database,
    agents: BTreeMap<String, AgentOfNode>,
    /// From the node's steady clock to the database's.
    shift: SignedDuration,
    /// A task with no later event has been moved before. If the database lacks it, it has expired.
    moved_until: Option<Timestamp>,
}

/// A task on its way, with the time of its last event by its node's clock.
struct Incoming {
    task: WholeTask,
    pushes: Vec<Subscription>,
    changed: Timestamp,
}

impl Mover {
    /// `key` is the node's own, and `keys` are as for [`Database::join`].
    pub async fn new(
        folder: &Path,
        key: &SigningKey,
        address: Address,
        keys: &[SigningKey],
        agents: BTreeMap<String, AgentOfNode>,
    ) -> Result<Self, MoveError> {
        let target = Database::connect(address, node_of(key), keys).await?;
        target.check_mesh().await?;
        let stamp = Export::stamp(folder);
        let source = Export::open(folder, key).map_err(|error| OpenError::of(folder, error))?;
        let shift = target.now().await?.duration_since(clock::now());
        let earlier = target
            .readers
            .all(
                "SELECT moved_until FROM a2a_mesh.moves WHERE node = $1 AND stamp IS NOT NULL",
                &[&target.me()],
            )
            .await?;
        let moved_until = earlier.first().map(|row| time_at(row, 0)).transpose()?;
        Ok(Self { source, stamp, target, agents, shift, moved_until })
    }

    pub fn count(&self) -> Result<u64, MoveError> {
        Ok(self.source.count()?)
    }

    /// `progress` is told how many tasks have been gone through.
    pub async fn run(self, progress: impl Fn(u64)) -> Result<Moved, MoveError> {
        // First, so that nodes which already share the database know that it lacks something.
        let mut moved = Moved { awaited: self.move_mesh().await?, ..Moved::default() };
        self.move_conversations().await?;
        let mut after = String::new();
        let mut latest = self.moved_until.unwrap_or_default();
        loop {
            let batch = self.read_batch(&after)?;
            let Some(last) = batch.last() else { break };
            after = last.task.head.record.id.to_string();
            latest = batch.iter().map(|it| it.changed).fold(latest, Timestamp::max);
            let count = batch.len() as u64;
            let added = self.move_tasks(batch).await?;
            moved.tasks += added;
            moved.known += count - added;
            progress(moved.tasks + moved.known);
        }
        let done = "UPDATE a2a_mesh.moves SET stamp = $2, moved_until = $3 WHERE node = $1 RETURNING a2a_mesh.be_durable()";
        self.target
            .readers
            .all(done, &[&self.target.me(), &self.stamp, &latest.as_millisecond()])
            .await?;
        Ok(moved)
    }

    fn shifted(&self, time: Timestamp) -> Timestamp {
        time.checked_add(self.shift).unwrap_or(time)
    }

    /// Returns the names of the other core nodes that have yet to be moved.
    async fn move_mesh(&self) -> Result<Vec<String>, StoreError> {
        let Self { source, target, .. } = self;
        let mut members = source.members()?;
        let cores = BTreeMap::from_iter(
            members.iter().filter_map(|(node, record, _)| Some((*node, unshared_core(record)?))),
        );
        let nodes = Vec::from_iter(cores.keys().chain([&target.node]).map(|it| &it.0[..]));
        let expect = "INSERT INTO a2a_mesh.moves (node) SELECT unnest($1) ON CONFLICT DO NOTHING";
        target.readers.all(expect, &[&nodes]).await?;
        members.iter_mut().for_each(|it| it.2 = self.shifted(it.2));
        target.set_members(members, source.revocations()?, source.grants()?).await?;
        // An invite that has been withdrawn since an earlier move must not come back.
        for (digest, mut invite) in source
            .invites()?
            .into_iter()
            .filter(|it| self.moved_until.is_none() || it.1.node.is_some())
        {
            invite.expires = self.shifted(invite.expires);
            target.put_invite(digest, &invite, false).await?;
        }
        let awaited =
            target.readers.all("SELECT node FROM a2a_mesh.moves WHERE stamp IS NULL", &[]).await?;
        let name = |row| cores.get(&NodeId::from_slice(at(row, 0).ok()?)?).cloned();
        Ok(awaited.iter().filter_map(name).collect())
    }

    async fn move_conversations(&self) -> Result<(), StoreError> {
        let add = async |function, mut columns: Columns<'_>| {
            columns.push(Box::new(Vec::<String>::new()));
            self.target.readers.all(&call(function, columns.len()), &as_params(&columns)).await
        };
        let mut after = String::new();
        while let page = self.source.names_after(&after, BATCH)?
            && let Some((last, _)) = page.last()
        {
            after = last.task.to_string();
            let row = |(names, at): (a2a_mesh_actors::store::Names, _)| {
                let backend = self.agents.get(&names.agent).map(|it| it.backend.clone());
                NamesRow::new(names, backend, self.shifted(at))
            };
            let rows = Vec::from_iter(page.into_iter().map(row));
            add("add_names", changes::of_names(&Vec::from_iter(&rows))).await?;
        }
        let mut after = Subject(0);
        while let page = self.source.places_after(after, BATCH)?
            && let Some(last) = page.last()
        {
            after = last.subject;
            add("add_places", changes::of_places(&Vec::from_iter(&page))).await?;
        }
        Ok(())
    }

    fn read_batch(&self, after: &str) -> Result<Vec<Incoming>, StoreError> {
        let mut batch = Vec::<Incoming>::new();
        let mut bytes = 0;
        while batch.len() < BATCH && bytes < BATCH_BYTES {
            let after = batch.last().map_or(after, |it| it.task.head.record.id.as_str());
            let Some((task, pushes)) = self.source.task_after(after)? else { break };
            bytes += task.log.iter().map(|(_, it)| it.update.size()).sum::<usize>();
            let changed = task.log.last().map(|(at, _)| *at).unwrap_or_default();
            batch.push(Incoming { task: self.adapted(task), pushes, changed });
        }
        Ok(batch)
    }

    /// As a node that shares the database would have stored it.
    fn adapted(&self, mut task: WholeTask) -> WholeTask {
        task.log.iter_mut().for_each(|(at, _)| *at = self.shifted(*at));
        let Head { record, stage, is_copy, .. } = &mut task.head;
        if let Stage::Interrupted { deadline: at } | Stage::Ended { at } = stage {
            *at = self.shifted(*at);
        }
        record.deadline = self.shifted(record.deadline);
        record.bound_until = record.bound_until.map(|it| self.shifted(it));
        record.holder = Some(self.target.node);
        if *is_copy {
            record.handed.get_or_insert_with(|| Handed::new(0, usize::MAX, Signed::default()));
        }
        if let Some(agent) = self.agents.get(&record.agent) {
            record.is_private = agent.is_private && !*is_copy;
            if record.is_private || record.worker == Some(self.target.node) {
                record.backend.clone_from(&agent.backend);
            }
        }
        task
    }

    /// The serial stays zero until a node writes the task.
    fn change(
        &self,
        WholeTask { head, log, proposal }: &WholeTask,
        pushes: &[Subscription],
    ) -> Change {
        let write = Write {
            head: Some(head.clone()),
            events: log.iter().map(|(_, event)| event.clone()).collect(),
            proposal: proposal.clone().map(Into::into),
            ..Write::new(head.record.id.clone())
        };
        let fence = Fence { term: head.record.term, ..Fence::default() };
        // No node has this key, so whichever holds the task is told of it.
        let mut change =
            Change::new(write, fence, NodeId([0; 32]), &self.target.seal, |place| log[place].0);
        change.pushes = pushes.iter().map(PushRow::new).collect();
        change
    }

    /// Returns how many are new to the database.
    async fn move_tasks(&self, batch: Vec<Incoming>) -> Result<u64, StoreError> {
        let stored = self
            .target
            .stored(batch.iter().map(|it| it.task.head.record.id.clone()).collect())
            .await?;
        let (met, mut new): (Vec<_>, Vec<_>) =
            batch.into_iter().partition(|it| stored.contains(&it.task.head.record.id));
        new.retain(|it| Some(it.changed) > self.moved_until);
        let writes =
            new.iter().map(|it| self.target.writer.write(self.change(&it.task, &it.pushes)));
        let mut added = new.len() as u64;
        for (outcome, mut incoming) in
            futures::future::join_all(Vec::from_iter(writes)).await.into_iter().zip(new)
        {
            if let Err(StoreError::KeyTaken) = outcome {
                // A key that is made of the message held at each node alone, so two may have had it.
                incoming.task.head.record.key = None;
                self.target.writer.write(self.change(&incoming.task, &incoming.pushes)).await?;
            } else {
                outcome?;
            }
        }
        for incoming in met {
            added += u64::from(self.meet(incoming).await?);
        }
        Ok(added)
    }

    /// For a task that the database has in some form. Returns whether this one has added to that.
    async fn meet(&self, Incoming { task, pushes, changed }: Incoming) -> Result<bool, StoreError> {
        let Some((stored, serial)) = self.whole(&task.head.record.id, &task.head).await? else {
            return Ok(false);
        };
        let now = self.shifted(clock::now());
        let better = match (stored.head.is_copy, task.head.is_copy) {
            (true, false) => Some(task.merged(&stored, now).unwrap_or(task)),
            (false, true) => stored.merged(&task, now),
            // The node has run on its own store again since an earlier move.
            _ => Some(task).filter(|it| {
                serial == 0 && Some(changed) > self.moved_until && it.log.len() > stored.log.len()
            }),
        };
        let Some(mut better) = better else { return Ok(false) };
        better.head.record.term =
            better.head.record.term.max(stored.head.record.term).saturating_add(1);
        match self.replace(&self.change(&better, &pushes), stored.head.record.term, serial).await {
            Err(StoreError::KeyTaken) => {
                better.head.record.key = None;
                self.replace(&self.change(&better, &pushes), stored.head.record.term, serial).await
            }
            replaced => replaced,
        }
        .map(|()| true)
    }

    /// With its serial. Absent for a caller's task that has ended, which nothing replaces.
    async fn whole(
        &self,
        id: &TaskId,
        incoming: &Head,
    ) -> Result<Option<(WholeTask, u64)>, StoreError> {
        let select = format!(
            "SELECT {RECORD}, outline, state, is_copy, owner = '', updated, stage, stage_at, serial
             FROM a2a_mesh.tasks WHERE id = $1 AND (holder IS NOT NULL OR is_copy AND NOT $2)"
        );
        let rows =
            self.target.readers.all(&select, &[&text(id.as_str()), &incoming.is_copy]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let head = Head {
            record: self.target.record(row)?,
            outline: json_or_none_at(row, 4)?,
            state: state_at(row, 5)?,
            is_copy: at(row, 6)?,
            is_void: at(row, 7)?,
            updated: time_at(row, 8)?,
            stage: stage::of_columns(at::<i16>(row, 9)? as u8, time_at(row, 10)?),
        };
        let log = self.target.events_after(id, 0, usize::MAX).await?.events;
        Ok(Some((
            WholeTask { head, log, proposal: self.target.proposal(id).await? },
            count_at(row, 11)?,
        )))
    }

    /// Fails if a node has written the task since it was read with this `term` and `serial`.
    async fn replace(&self, change: &Change, term: u32, serial: u64) -> Result<(), StoreError> {
        let failed = |error| StoreError::Failed(describe(&error));
        let mut connection = self.target.readers.connection().await?;
        let transaction = connection.0.client.transaction().await.map_err(failed)?;
        let delete = "WITH old AS (DELETE FROM a2a_mesh.tasks WHERE id = $1 AND term = $2 AND serial = $3 RETURNING id)
                      DELETE FROM a2a_mesh.events WHERE task = (SELECT id FROM old)";
        transaction
            .query_typed(delete, &typed(&[&change.id, &crate::int(term), &crate::int(serial)]))
            .await
            .map_err(failed)?;
        let columns = changes::of_batch(&self.target.node, self.shifted(clock::now()), &[change]);
        let rows = transaction
            .query_typed(&call("commit", columns.len()), &typed(&as_params(&columns)))
            .await
            .map_err(failed)?;
        verdicts(&rows, &[change])?.0.into_iter().collect::<Result<(), _>>()?;
        transaction.commit().await.map_err(failed)
    }
}

/// The name in the record of a core node that has a store of its own.
fn unshared_core(record: &Signed) -> Option<String> {
    let record = NodeRecord::decode(&*record.body).ok()?;
    let certificate = Certificate::decode(&*record.certificate?.body).ok()?;
    (certificate.role() == Role::Core && record.store == 0).then_some(record.name)
}
