//! What an operator is shown of tasks. Every node that shares the store shows them all.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{Record, StoreError};
use a2a_mesh_proto::a2a::TaskState;
use async_trait::async_trait;
use tokio_postgres::Row;

use super::Database;
use super::params::{Param, text};
use super::rows::{at, count_at, first_task, json_at, json_or_none_at, node_at, state_at, time_at};
use crate::overview::SHOWN_BYTES;
use crate::{Copies, Count, Gauges, Overview, Search, Stored, Summary, int};

/// The tasks that one statement goes through. None is ever cancelled, so none may take long.
const STRIDE: usize = 20_000;
/// What the totals can tell too.
const COUNTED: &str = "owner <> '' AND ($1 IS NULL OR owner = $1) AND ($2 IS NULL OR agent = $2)
    AND (cardinality($3) = 0 OR state = ANY ($3))";
/// The planner takes a test of equality to be rare, and would then read the whole table.
const FITS: &str = "id > $4 AND id < $5 AND length(id) >= 40
    AND ($6 IS NULL OR $6 IN (substr(id, 13, 12), encode(substr(holder, 1, 6), 'hex'), encode(substr(worker, 1, 6), 'hex')))";
/// A conversation is stored as a digest with its caller, so each caller is tried.
const IN_CONTEXT: &str = "(id = $8 AND conversation IS NULL OR conversation = ANY (ARRAY(
    SELECT substr(sha256(convert_to(owner, 'UTF8') || '\\x00'::bytea || $7), 1, 16)
    FROM (SELECT owner FROM a2a_mesh.totals UNION SELECT owner FROM a2a_mesh.tasks WHERE holder IS NOT NULL) AS owners)))";

fn step_columns(event: &str) -> String {
    format!(
        "{event}.stored_at, CASE WHEN octet_length({event}.body) <= {SHOWN_BYTES} THEN {event}.body END"
    )
}

fn summary(row: &Row) -> Result<Summary, StoreError> {
    let mut record: Record = json_at(row, 0)?;
    let is_copy = at(row, 2)?;
    // A task that waits is not written when it is taken over.
    match node_at(row, 3)? {
        Some(holder) if is_copy => record.worker = Some(holder),
        Some(holder) => {
            record.worker =
                record.worker.map(|worker| if worker == record.home { holder } else { worker });
            record.home = holder;
        }
        None => {}
    }
    Ok(Summary {
        record,
        state: state_at(row, 1)?,
        is_copy,
        first: step(row, 4)?,
        last: step(row, 6)?,
    })
}

impl Database {
    /// Runs a statement that may use any part of `search`.
    async fn select(&self, sql: &str, search: &Search) -> Result<Row, StoreError> {
        let Search { states, agent, caller, context, node, after, before, .. } = search;
        let context = context.as_deref().unwrap_or_default();
        let params: [&dyn Param; 11] = [
            &caller.as_deref().map(text),
            &agent.as_deref().map(text),
            &Vec::from_iter(states.iter().map(|state| *state as i16)),
            &text(after),
            &text(before),
            node,
            &context.as_bytes(),
            &first_task(context),
            &int(search.limit),
            &search.copies.homes().cloned(),
            &search.is_held_here.then(|| self.me()),
        ];
        self.readers.one(sql, &params).await
    }

    async fn unfinished(&self, search: &Search) -> Result<Vec<String>, StoreError> {
        let scope = if search.context.is_some() { IN_CONTEXT } else { "true" };
        let select = format!(
            "WITH few AS MATERIALIZED (
                SELECT id, owner, agent, state, holder, worker, is_copy, conversation FROM a2a_mesh.tasks
                WHERE holder IS NOT NULL AND ($11 IS NULL OR holder = $11))
             SELECT ARRAY(SELECT id FROM few WHERE {COUNTED} AND {FITS} AND {scope}
                AND (NOT is_copy OR $10 IS NULL OR substr(id, 13, 12) = ANY ($10)) ORDER BY id DESC LIMIT $9)"
        );
        at(&self.select(&select, search).await?, 0)
    }

    async fn ended(&self, search: &Search) -> Result<Vec<String>, StoreError> {
        let total =
            format!("SELECT coalesce(sum(tasks), 0)::bigint FROM a2a_mesh.totals WHERE {COUNTED}");
        let total = at::<i64>(&self.select(&total, search).await?, 0)?;
        let scope = match &search.states {
            _ if search.context.is_some() => IN_CONTEXT,
            states if !states.is_empty() && !states.contains(&TaskState::Completed) => "went_wrong",
            _ => "true",
        };
        let select = format!(
            "WITH bound AS (SELECT id AS lowest FROM a2a_mesh.tasks WHERE {scope} AND id > $4 AND id < $5
                            ORDER BY id {order} DESC OFFSET {STRIDE} LIMIT 1)
             SELECT (SELECT lowest FROM bound), ARRAY(
                SELECT id FROM a2a_mesh.tasks WHERE {scope} AND {COUNTED} AND {FITS} AND listed_at IS NOT NULL
                    AND id >= coalesce((SELECT lowest FROM bound), '') ORDER BY id {order} DESC LIMIT $9)",
            // Or the planner would look for a conversation by going through all ids in order.
            order = if search.context.is_some() { "|| ''" } else { "" }
        );
        let mut rest = search.clone();
        let mut ids = Vec::new();
        while ids.len() < search.limit && int(ids.len()) < total {
            let row = self.select(&select, &rest).await?;
            ids.extend(at::<Vec<String>>(&row, 1)?);
            let Some(lowest) = at(&row, 0)? else { break };
            rest.before = lowest;
        }
        Ok(ids)
    }
}

fn step(row: &Row, column: usize) -> Result<Stored, StoreError> {
    Ok((clock::time_of_day(time_at(row, column)?), json_or_none_at(row, column + 1)?))
}

#[async_trait]
impl Overview for Database {
    async fn search(&self, search: Search) -> Result<Vec<String>, StoreError> {
        let mut ids = self.unfinished(&search).await?;
        if search.wants_ended() {
            ids.extend(self.ended(&search).await?);
        }
        Ok(search.merge(ids))
    }

    async fn summaries(&self, ids: Vec<String>) -> Result<Vec<Summary>, StoreError> {
        let event = |sequence| {
            format!(
                "CROSS JOIN LATERAL (SELECT * FROM a2a_mesh.events WHERE task = t.id AND sequence = {sequence} LIMIT 1)"
            )
        };
        let select = format!(
            "SELECT record, state, is_copy, holder, {}, {} FROM a2a_mesh.tasks t {} opening {} latest
             WHERE owner <> '' AND id = ANY ($1) ORDER BY id DESC",
            step_columns("opening"),
            step_columns("latest"),
            event("1"),
            event("t.sequence"),
        );
        let ids = Vec::from_iter(ids.iter().map(|id| text(id)));
        self.readers.all(&select, &[&ids]).await?.iter().map(summary).collect()
    }

    async fn counts(&self, copies: &Copies) -> Result<Vec<Count>, StoreError> {
        let select =
            "SELECT agent, state, sum(tasks)::bigint FROM a2a_mesh.totals GROUP BY 1, 2 UNION ALL
            SELECT agent, state, count(*) FROM a2a_mesh.tasks WHERE holder IS NOT NULL
            AND (NOT is_copy OR substr(id, 13, 12) = ANY ($1)) GROUP BY 1, 2";
        let count = |row: &Row| {
            Ok(Count { agent: at(row, 0)?, state: state_at(row, 1)?, tasks: count_at(row, 2)? })
        };
        self.readers.all(select, &[&copies.homes().cloned()]).await?.iter().map(count).collect()
    }

    async fn steps(
        &self,
        id: &str,
        sequence: u64,
        limit: usize,
    ) -> Result<Vec<Stored>, StoreError> {
        let select = format!(
            "SELECT {} FROM a2a_mesh.events e WHERE task = $1 AND sequence > $2 ORDER BY sequence LIMIT $3",
            step_columns("e")
        );
        let rows = self.readers.all(&select, &[&text(id), &int(sequence), &int(limit)]).await?;
        rows.iter().map(|row| step(row, 0)).collect()
    }

    async fn gauges(&self) -> Gauges {
        let pool = Some(self.readers.gauges());
        let select = "SELECT (SELECT count(*) FROM a2a_mesh.pushes WHERE node = $1 AND due_at IS NOT NULL),
                             (SELECT count(*) FROM a2a_mesh.tasks WHERE holder = $1 AND is_stranded)";
        let row = self.readers.one(select, &[&self.me()]).await.ok();
        let count = |column| count_at(row.as_ref()?, column).ok();
        Gauges { outbox: count(0), stranded: count(1), pool }
    }
}
