//! Tasks, their events, and what outlasts them.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{
    Content, Entry, NameLookup, Names, Page, Query, Record, Span, Store, StoreError, Subject, View,
    Write,
};
use a2a_mesh_common::bulky::bulky;
use a2a_mesh_proto::event::{Event, EventId, Turn, Update};
use a2a_mesh_proto::{NodeId, TaskId};
use async_trait::async_trait;
use jiff::Timestamp;
use tokio_postgres::Row;

use super::Database;
use super::changes::Change;
use super::params::text;
use super::rows::{
    at, count_at, digest, first_task, ids, json_at, json_or_none_at, node_at, small_at, time_at,
};
use crate::int;
use crate::stage::{ACTIVE, INTERRUPTED};

/// A read of a log gets the time that the largest task would take.
const LOG_BYTES: usize = 180 << 20;
/// The events of one page, however small they are.
const PAGE_EVENTS: i64 = 4096;

/// The columns of a task that [`Database::record`] reads.
pub(super) const RECORD: &str = "record, headers, term, holder";

impl Database {
    pub(super) fn record(&self, row: &Row) -> Result<Record, StoreError> {
        let mut record: Record = json_at(row, 0)?;
        match at::<Option<&[u8]>>(row, 1)?.map(|sealed| self.seal.open(sealed)) {
            Some(Ok(headers)) => record.headers = headers,
            Some(Err(_)) => {
                tracing::warn!(task = %record.id, "a task goes on without its forwarded headers, which were sealed under another mesh.secret")
            }
            None => {}
        }
        record.term = small_at(row, 2)?;
        record.holder = Some(node_at(row, 3)?.unwrap_or(self.node));
        Ok(record)
    }

    async fn delete_old(
        &self,
        table: &str,
        cutoff: Timestamp,
        limit: usize,
    ) -> Result<usize, StoreError> {
        let delete = format!(
            "DELETE FROM a2a_mesh.{table} WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM a2a_mesh.{table} WHERE stored_at <= $1 ORDER BY stored_at LIMIT $2 FOR UPDATE SKIP LOCKED)) RETURNING 1"
        );
        Ok(self.readers.all(&delete, &[&cutoff.as_millisecond(), &int(limit)]).await?.len())
    }
}

/// From the columns `sequence`, `epoch` and `body`, which begin at `first`.
fn event(row: &Row, first: usize) -> Result<Event, StoreError> {
    let id = EventId { sequence: count_at(row, first)?, epoch: small_at(row, first + 1)? };
    Ok(Event { id, update: json_at::<Update>(row, first + 2)?.into() })
}

fn size(rows: &[Row]) -> usize {
    rows.iter().map(Row::raw_size_bytes).sum()
}

#[async_trait]
impl Store for Database {
    async fn commit(&self, write: Write) -> Result<(), StoreError> {
        let now = clock::now();
        match (write.fence, &write.push) {
            (Some(fence), _) => {
                self.writer.write(Change::new(write, fence, self.node, &self.seal, |_| now)).await
            }
            (None, Some(subscription)) => self.subscribe(subscription).await,
            (None, None) => Ok(()),
        }
    }

    async fn load(&self, id: &TaskId) -> Result<Option<(Record, View)>, StoreError> {
        // The function is STABLE, so the record and the log are of one moment.
        let select = "SELECT * FROM a2a_mesh.load($1)";
        let rows = self.readers.all_within(select, &[&text(id.as_str())], LOG_BYTES).await?;
        let Some((head, events)) = rows.split_first() else { return Ok(None) };
        let record = self.record(head)?;
        let mut view = json_or_none_at(head, 6)?.unwrap_or_else(|| View::new(&record));
        bulky(size(events), || {
            events.iter().try_for_each(|row| event(row, 4).map(|it| view.apply(&it)))
        })?;
        Ok(Some((record, view)))
    }

    async fn replay(
        &self,
        id: &TaskId,
        span: Span,
        mut view: View,
    ) -> Result<Option<View>, StoreError> {
        let select = "SELECT e.sequence, epoch, body FROM a2a_mesh.tasks t LEFT JOIN a2a_mesh.events e
            ON task = $1 AND e.sequence > $2 AND e.sequence <= $3 AND CASE WHEN is_chunk THEN $4 ELSE $5 END
            WHERE t.id = $1 ORDER BY e.sequence";
        let Span { after, until, output, said } = span;
        let rows = self
            .readers
            .all_within(
                select,
                &[&text(id.as_str()), &int(after), &int(until), &output, &said],
                LOG_BYTES,
            )
            .await?;
        let Some(first) = rows.first() else { return Ok(None) };
        if at::<Option<i64>>(first, 0)?.is_some() {
            bulky(size(&rows), || {
                rows.iter().try_for_each(|row| event(row, 0).map(|it| view.apply(&it)))
            })?;
        }
        Ok(Some(view))
    }

    async fn events_after(
        &self,
        id: &TaskId,
        sequence: u64,
        max_bytes: usize,
    ) -> Result<Page, StoreError> {
        // The first event that does not fit comes without its body.
        let select = "SELECT sequence, epoch, CASE WHEN sum <= $3 THEN body END, stored_at, bytes FROM (
                SELECT *, octet_length(body)::bigint AS bytes, sum(octet_length(body)) OVER (ORDER BY sequence)
                FROM a2a_mesh.events WHERE task = $1 AND sequence > $2 ORDER BY sequence LIMIT $4
            ) AS page WHERE sum - bytes <= $3 ORDER BY sequence";
        let most = (max_bytes < usize::MAX).then_some(PAGE_EVENTS);
        let params: [&dyn super::params::Param; 4] =
            [&text(id.as_str()), &int(sequence), &int(max_bytes), &most];
        let rows = self.readers.all_within(select, &params, max_bytes.min(LOG_BYTES)).await?;
        bulky(size(&rows), || {
            let mut page = Page::default();
            for row in &rows {
                match at::<Option<&[u8]>>(row, 2)? {
                    Some(_) => page.events.push((time_at(row, 3)?, event(row, 0)?)),
                    None => page.next_bytes = count_at(row, 4)? as usize,
                }
            }
            Ok(page)
        })
    }

    async fn proposal(&self, id: &TaskId) -> Result<Option<Turn>, StoreError> {
        let select = "SELECT proposal FROM a2a_mesh.tasks WHERE id = $1";
        let rows = self.readers.all_within(select, &[&text(id.as_str())], LOG_BYTES).await?;
        bulky(size(&rows), || rows.first().map_or(Ok(None), |row| json_or_none_at(row, 0)))
    }

    async fn find(&self, owner: String, key: String) -> Result<Option<Record>, StoreError> {
        let select = format!("SELECT {RECORD} FROM a2a_mesh.tasks WHERE key = $1");
        let rows = self.readers.all(&select, &[&&digest(&owner, &key)[..]]).await?;
        rows.first().map(|row| self.record(row)).transpose()
    }

    async fn stored(&self, wanted: Vec<TaskId>) -> Result<Vec<TaskId>, StoreError> {
        let wanted = Vec::from_iter(wanted.iter().map(|id| text(id.as_str())));
        ids(self
            .readers
            .all("SELECT id FROM a2a_mesh.tasks WHERE id = ANY ($1)", &[&wanted])
            .await?)
    }

    async fn entries(&self, subject: Subject) -> Result<Vec<Entry>, StoreError> {
        let select = "SELECT task, agent, worker, version FROM a2a_mesh.places WHERE subject = $1 ORDER BY agent";
        let entry = |row: &Row| {
            Ok(Entry {
                subject,
                task: at::<&str>(row, 0)?.into(),
                agent: at(row, 1)?,
                worker: node_at(row, 2)?,
                version: count_at(row, 3)?,
                content: Content::default(),
            })
        };
        self.readers.all(select, &[&&subject.to_bytes()[..]]).await?.iter().map(entry).collect()
    }

    async fn forget_places(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.delete_old("places", cutoff, limit).await
    }

    async fn names(&self, lookup: NameLookup) -> Result<Option<Names>, StoreError> {
        let latest = |fits| {
            format!(
                "SELECT names FROM a2a_mesh.names WHERE {fits} ORDER BY stored_at + 0 DESC, task DESC LIMIT 1"
            )
        };
        let rows = match lookup {
            NameLookup::Task(id) => {
                self.readers.all(&latest("task = $1"), &[&text(id.as_str())]).await
            }
            NameLookup::Conversation { owner, context_id, agents } => {
                let select = latest(
                    "(conversation = $1 OR task = $2 AND conversation IS NULL) AND owner = $3 AND agent = ANY ($4) AND has_context",
                );
                self.readers
                    .all(
                        &select,
                        &[
                            &&digest(&owner, &context_id)[..],
                            &first_task(&context_id),
                            &text(&owner),
                            &agents,
                        ],
                    )
                    .await
            }
            NameLookup::AgentsTask { agent, id } => {
                self.readers.all(&latest("agents_task = $1"), &[&&digest(&agent, &id)[..]]).await
            }
        };
        rows?.first().map(|row| json_at(row, 0)).transpose()
    }

    async fn forget_names(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.delete_old("names", cutoff, limit).await
    }

    async fn list(&self, query: Query) -> Result<(Vec<(Timestamp, TaskId)>, u32), StoreError> {
        self.page(query).await
    }

    async fn active(&self) -> Result<Vec<TaskId>, StoreError> {
        let select = format!(
            "SELECT id FROM a2a_mesh.tasks WHERE holder = $1 AND stage = {ACTIVE} ORDER BY id"
        );
        ids(self.readers.all(&select, &[&self.me()]).await?)
    }

    async fn overdue(&self, now: Timestamp, limit: usize) -> Result<Vec<TaskId>, StoreError> {
        let select = format!(
            "SELECT id FROM a2a_mesh.tasks WHERE holder = $1 AND stage = {INTERRUPTED} AND stage_at <= $2 ORDER BY stage_at LIMIT $3"
        );
        ids(self.readers.all(&select, &[&self.me(), &now.as_millisecond(), &int(limit)]).await?)
    }

    async fn interrupted_at(&self, workers: Vec<NodeId>) -> Result<Vec<TaskId>, StoreError> {
        let select = format!(
            "SELECT id FROM a2a_mesh.tasks WHERE holder = $1 AND stage = {INTERRUPTED} AND NOT is_copy AND worker = ANY ($2)"
        );
        let workers = Vec::from_iter(workers.iter().map(|it| &it.0[..]));
        ids(self.readers.all(&select, &[&self.me(), &workers]).await?)
    }

    async fn purge(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        let row = self
            .readers
            .one("SELECT a2a_mesh.purge($1, $2)", &[&cutoff.as_millisecond(), &int(limit)])
            .await?;
        Ok(count_at(&row, 0)? as usize)
    }

    /// The server's autovacuum does that.
    async fn shrink(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
