//! Tasks and their events.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{
    Entry, NameLookup, Names, Page, Query, Record, Span, Store, StoreError, Subject, View, Write,
};
use a2a_mesh_common::bulky::bulky;
use a2a_mesh_proto::event::Turn;
use a2a_mesh_proto::{NodeId, TaskId, json};
use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, params};

use super::heads::{self, Encoded, Located};
use super::listing::{self, short_ids};
use super::{FolderStore, entries, int, json_at, names, outbox, proposals, purge, space};
use crate::encode;
use crate::stage::{ACTIVE, INTERRUPTED};

/// The tasks that are deleted at once on a full disk, where the change must fit in the reserve.
const PURGE_WHEN_FULL: usize = 8;
/// What a commit returns in the place of a count. An error would fail the writes beside it.
const STALE: usize = usize::MAX;

#[async_trait]
impl Store for FolderStore {
    async fn commit(
        &self,
        Write { id, fence, head, events, replaces, push, names, proposal, entries, sent_claim }: Write,
    ) -> Result<(), StoreError> {
        // Encoded here, so that the one writer spends its time on the disk.
        let head = head.map(|head| Encoded::new(head, &self.seal));
        encode(&events);
        let proposal =
            proposal.map(|turn| bulky(turn.size(), || json::encode_sized(&*turn, turn.size())));
        let now = clock::now().as_millisecond();
        let pushes_due = self.writer.write(move |sql| {
            let stored = heads::locate(sql, id.as_str())?;
            if let Some(fence) = fence
                && !heads::pass(sql, stored, fence)?
            {
                return Ok(STALE);
            }
            let log = match (&head, stored) {
                (Some(head), _) => heads::put(sql, stored, fence.unwrap_or_default().term, head)?,
                (None, Some(Located { log, .. })) => log,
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
            if let Some(turn) = &proposal {
                proposals::put(sql, log, turn)?;
            }
            entries.iter().try_for_each(|entry| entries::add(sql, entry, true, now))?;
            sent_claim.iter().try_for_each(|claim| entries::add(sql, claim, false, now))?;
            if push.is_none() && !stored.is_some_and(|it| it.has_pushes) {
                return Ok(0);
            }
            outbox::on_commit(sql, &id, log, push.as_ref(), now)
        });
        match pushes_due.await? {
            STALE => return Err(StoreError::Stale),
            0 => {}
            _ => self.push_due.notify_one(),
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
            let Some(Located { log, .. }) = heads::locate(sql, id.as_str())? else {
                return Ok(None);
            };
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
            Some(Located { log, .. }) => log.after(sql, sequence, max_bytes),
            None => Ok(Page::default()),
        })
        .await
    }

    async fn proposal(&self, id: &TaskId) -> Result<Option<Turn>, StoreError> {
        let id = id.clone();
        self.read(move |sql| proposals::get(sql, id.as_str())).await
    }

    async fn find(&self, owner: String, key: String) -> Result<Option<Record>, StoreError> {
        // Every send with a token asks, and only the writer has the index's pages at hand.
        self.writer.read(move |sql| by_key(sql, &owner, &key)).await
    }

    async fn stored(&self, wanted: Vec<TaskId>) -> Result<Vec<TaskId>, StoreError> {
        let select = "SELECT id FROM tasks WHERE id IN (SELECT value FROM json_each(?))";
        self.read(move |sql| ids(sql, select, [json::encode(&wanted)])).await
    }

    async fn entries(&self, subject: Subject) -> Result<Vec<Entry>, StoreError> {
        self.writer.read(move |sql| entries::of(sql, subject)).await
    }

    async fn forget_places(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.writer.write(move |sql| entries::forget_places(sql, cutoff, limit)).await
    }

    async fn names(&self, lookup: NameLookup) -> Result<Option<Names>, StoreError> {
        self.read(move |sql| names::get(sql, lookup)).await
    }

    async fn forget_names(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.writer.write(move |sql| names::purge(sql, cutoff.as_millisecond(), int(limit))).await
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
        let purge = move |sql: &Connection| purge::tasks(sql, cutoff, int(limit));
        match self.writer.write(purge).await {
            Err(StoreError::Full | StoreError::Failed(_)) => {}
            purged => return purged,
        }
        let dig_out = move |sql: &Connection| {
            let mut purged = 0;
            while purged < limit {
                let transaction = sql.unchecked_transaction()?;
                let count = purge::tasks(sql, cutoff, int(PURGE_WHEN_FULL.min(limit - purged)))?;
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
        let is_failing = self.writer.is_failing();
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
        "SELECT record FROM tasks INDEXED BY tasks_by_key
         WHERE key = ? AND owner = ? AND holder != ? AND record ->> 'key' = ?",
    )?
    .query_row(params![heads::key_number(key), owner, heads::COPY, key], |row| json_at(row, 0))
    .optional()
}

fn ids(sql: &Connection, select: &str, params: impl Params) -> rusqlite::Result<Vec<TaskId>> {
    sql.prepare_cached(select)?
        .query_map(params, |row| Ok(row.get_ref(0)?.as_str()?.into()))?
        .collect()
}
