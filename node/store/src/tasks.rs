//! Tasks and their events.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{
    Lookup, NameLookup, Names, Page, Query, Record, Span, Store, StoreError, View, Write,
};
use a2a_mesh_common::bulky::bulky;
use a2a_mesh_proto::wire::HoldsReply;
use a2a_mesh_proto::{NodeId, TaskId, json};
use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, params};

use super::heads::{self, Encoded};
use super::listing::{self, short_ids};
use super::stage::{ACTIVE, INTERRUPTED};
use super::{NodeStore, int, json_at, names, outbox, space, witness};

/// The tasks that are deleted at once on a full disk, where the change must fit in the reserve.
const PURGE_WHEN_FULL: usize = 8;

#[async_trait]
impl Store for NodeStore {
    async fn commit(
        &self,
        Write { id, head, events, replaces, push, names }: Write,
    ) -> Result<(), StoreError> {
        // Encoded here, so that the one writer spends its time on the disk.
        let head = head.map(|head| Encoded::new(head, &self.seal));
        let bytes = events.iter().map(|it| it.update.size()).sum();
        let events: Vec<_> = bulky(bytes, || {
            events
                .iter()
                .map(|it| (it.id, json::encode_sized(&it.update, it.update.size())))
                .collect()
        });
        let now = clock::now().as_millisecond();
        let pushes_due = self.writer.write(move |sql| {
            let stored = heads::locate(sql, id.as_str())?;
            let log = match (&head, stored) {
                (Some(head), _) => heads::put(sql, stored, head)?,
                (None, Some((log, _))) => log,
                // The sweep has been quicker than a new push config.
                (None, None) => return Ok(0),
            };
            if replaces {
                log.clear(sql)?;
            }
            log.append(sql, &events, now)?;
            if let Some(names) = &names {
                names::put(sql, names, now)?;
            }
            if stored.is_none() && push.is_none() {
                return Ok(0);
            }
            outbox::on_commit(sql, &id, log, push.as_ref(), now)
        });
        if pushes_due.await? > 0 {
            self.push_due.notify_one();
        }
        Ok(())
    }

    async fn load(&self, id: &TaskId) -> Result<Option<(Record, View)>, StoreError> {
        let id = id.clone();
        let seal = self.seal.clone();
        self.read(move |sql| {
            let Some((log, record, mut view)) = heads::get(sql, id.as_str(), &seal)? else {
                return Ok(None);
            };
            let rest =
                Span { after: view.cursor.sequence, until: u64::MAX, said: true, output: true };
            log.replay(sql, rest, &mut view)?;
            Ok(Some((record, view)))
        })
        .await
    }

    async fn replay(
        &self,
        id: &TaskId,
        span: Span,
        mut view: View,
    ) -> Result<Option<View>, StoreError> {
        let id = id.clone();
        self.read(move |sql| {
            let Some((log, _)) = heads::locate(sql, id.as_str())? else { return Ok(None) };
            log.replay(sql, span, &mut view).map(|()| Some(view))
        })
        .await
    }

    async fn events_after(
        &self,
        id: &TaskId,
        sequence: u64,
        max_bytes: usize,
    ) -> Result<Page, StoreError> {
        let id = id.clone();
        self.read(move |sql| match heads::locate(sql, id.as_str())? {
            Some((log, _)) => log.after(sql, sequence, max_bytes),
            None => Ok(Page::default()),
        })
        .await
    }

    async fn find(&self, owner: String, lookup: Lookup) -> Result<Option<Record>, StoreError> {
        match lookup {
            // Every send with a token asks, and only the writer has the index's pages at hand.
            Lookup::Key(key) => self.writer.read(move |sql| by_key(sql, &owner, &key)).await,
            Lookup::Conversation { context_id, agents } => {
                self.read(move |sql| by_context(sql, &owner, &context_id, &agents)).await
            }
        }
    }

    async fn names(&self, lookup: NameLookup) -> Result<Option<Names>, StoreError> {
        self.read(move |sql| names::get(sql, lookup)).await
    }

    async fn forget_names(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.writer.write(move |sql| names::purge(sql, cutoff.as_millisecond(), int(limit))).await
    }

    async fn witness(
        &self,
        owner: String,
        subject: String,
        held: HoldsReply,
    ) -> Result<(), StoreError> {
        let now = clock::now().as_millisecond();
        self.writer
            .write(move |sql| witness::put(sql, &owner, &subject, &held, now))
            .await
            .map(drop)
    }

    async fn witnessed(
        &self,
        owner: String,
        subject: String,
    ) -> Result<Option<HoldsReply>, StoreError> {
        self.read(move |sql| witness::get(sql, &owner, &subject)).await
    }

    async fn list(&self, query: Query) -> Result<(Vec<(Timestamp, TaskId)>, u32), StoreError> {
        self.read(move |sql| listing::page(sql, query)).await
    }

    async fn active(&self) -> Result<Vec<TaskId>, StoreError> {
        self.read(|sql| {
            ids(sql, "SELECT id FROM tasks WHERE stage = ? ORDER BY stage_at, id", [ACTIVE])
        })
        .await
    }

    async fn overdue(&self, now: Timestamp, limit: usize) -> Result<Vec<TaskId>, StoreError> {
        let select = "SELECT id FROM tasks WHERE stage = ? AND stage_at <= ? LIMIT ?";
        self.read(move |sql| {
            ids(sql, select, params![INTERRUPTED, now.as_millisecond(), int(limit)])
        })
        .await
    }

    async fn interrupted_at(&self, workers: Vec<NodeId>) -> Result<Vec<TaskId>, StoreError> {
        let select =
            "SELECT id FROM tasks WHERE stage = ? AND holder IN (SELECT value FROM json_each(?))";
        self.read(move |sql| ids(sql, select, params![INTERRUPTED, short_ids(&workers)])).await
    }

    async fn purge(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        let cutoff = cutoff.as_millisecond();
        let reserve = self.reserve.clone();
        let purge = move |sql: &Connection| {
            witness::purge(sql, cutoff)?;
            heads::purge(sql, cutoff, int(limit))
        };
        match self.writer.write(purge).await {
            Err(StoreError::Full | StoreError::Failed(_)) => {}
            purged => return purged,
        }
        let dig_out = move |sql: &Connection| {
            let mut purged = 0;
            while purged < limit {
                let transaction = sql.unchecked_transaction()?;
                let count = heads::purge(sql, cutoff, int(PURGE_WHEN_FULL.min(limit - purged)))?;
                transaction.commit()?;
                // It fails while the log has more than the file has room for.
                while space::checkpoint(sql).is_err() && space::shrink_step(sql)? {}
                purged += count;
                if count == 0 {
                    break;
                }
            }
            Ok(purged)
        };
        self.writer.alone(move |sql| reserve.lend(|| dig_out(sql))).await
    }

    async fn shrink(&self) -> Result<(), StoreError> {
        let (free, all) = self.read(space::pages).await?;
        let is_failing = self.is_failing();
        // A store that is in steady use fills its free pages again.
        if free == 0 || (free < all / 4 && !is_failing) {
            return Ok(());
        }
        loop {
            let reserve = self.reserve.clone();
            let step = move |sql: &Connection| match is_failing {
                true => {
                    reserve.lend(|| space::shrink_step(sql).inspect(|_| _ = space::checkpoint(sql)))
                }
                false => space::shrink_step(sql),
            };
            if !self.writer.alone(step).await? {
                let reserve = self.reserve.clone();
                return self
                    .writer
                    .alone(move |sql| space::checkpoint(sql).inspect(|()| reserve.fill()))
                    .await;
            }
        }
    }
}

fn by_key(sql: &Connection, owner: &str, key: &str) -> rusqlite::Result<Option<Record>> {
    sql.prepare_cached(
        "SELECT record FROM tasks INDEXED BY tasks_by_key WHERE key = ? AND owner = ? AND record ->> 'key' = ?",
    )?
    .query_row(params![heads::key_number(key), owner, key], |row| json_at(row, 0))
    .optional()
}

/// Looks at the task that the context was minted for only if no later one fits.
fn by_context(
    sql: &Connection,
    owner: &str,
    context_id: &str,
    agents: &[String],
) -> rusqlite::Result<Option<Record>> {
    let find = |from: &str, subject: &str| {
        sql.prepare_cached(&format!(
            "SELECT record FROM {from} AND owner = ? AND agent IN (SELECT value FROM json_each(?))
             AND coalesce(record ->> 'worker', record ->> 'preferred') IS NOT NULL
             ORDER BY updated DESC, id DESC"
        ))?
        .query_row([subject, owner, &json::encode(&agents)], |row| json_at(row, 0))
        .optional()
    };
    let later = find("tasks INDEXED BY tasks_by_context WHERE context_id = ?", context_id)?;
    match (later, Record::task_of_minted_context(context_id)) {
        (None, Some(first)) => find("tasks WHERE id = ? AND context_id IS NULL", first.as_str()),
        (later, _) => Ok(later),
    }
}

fn ids(sql: &Connection, select: &str, params: impl Params) -> rusqlite::Result<Vec<TaskId>> {
    sql.prepare_cached(select)?
        .query_map(params, |row| Ok(row.get_ref(0)?.as_str()?.into()))?
        .collect()
}
