//! What an operator is shown of tasks.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{Record, StoreError};
use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::json;
use async_trait::async_trait;
use rusqlite::types::Value;
use rusqlite::{Connection, Row, params, params_from_iter};

use super::events::{OF_TASK, SMALL_BODY};
use super::heads::COPY;
use super::{FolderStore, count_at, damaged, int, json_at, time_at};
use crate::stage::{self, ENDED};
use crate::{Copies, Count, Gauges, Overview, Search, Stored, Summary};

#[async_trait]
impl Overview for FolderStore {
    async fn search(&self, search: Search) -> Result<Vec<String>, StoreError> {
        self.read(move |sql| {
            let mut ids = unfinished(sql, &search)?;
            if search.wants_ended() {
                ids.extend(ended(sql, &search)?);
            }
            Ok(search.merge(ids))
        })
        .await
    }

    async fn summaries(&self, ids: Vec<String>) -> Result<Vec<Summary>, StoreError> {
        let step = |alias: &str| {
            format!("{alias}.stored_at, {}", SMALL_BODY.replace("body", &format!("{alias}.body")))
        };
        let select = format!(
            "SELECT record, state, holder = '{COPY}', {}, {} FROM tasks
             CROSS JOIN events AS opening ON opening.place = (number << 24) + 1
             CROSS JOIN events AS latest ON latest.place = (SELECT max(place) FROM events WHERE {OF_TASK})
             WHERE owner != '' AND id IN (SELECT value FROM json_each(?)) ORDER BY id DESC",
            step("opening"),
            step("latest")
        );
        self.read(move |sql| {
            sql.prepare_cached(&select)?.query_map([json::encode(&ids)], summary)?.collect()
        })
        .await
    }

    async fn counts(&self, copies: &Copies) -> Result<Vec<Count>, StoreError> {
        let ours = format!("?1 IS NULL OR holder != '{COPY}'");
        let select = format!(
            "SELECT agent, state, sum(tasks) FROM totals WHERE owner != '' AND ({ours}) GROUP BY 1, 2 UNION ALL
             SELECT agent, state, count(*) FROM tasks INDEXED BY tasks_by_stage WHERE stage < {ENDED} AND owner != ''
             AND ({ours} OR substr(id, 13, 12) IN (SELECT value FROM json_each(?1))) GROUP BY 1, 2"
        );
        let homes = copies.homes().map(json::encode);
        let count = |row: &Row| {
            Ok(Count { agent: row.get(0)?, state: state_at(row, 1)?, tasks: count_at(row, 2)? })
        };
        self.read(move |sql| sql.prepare_cached(&select)?.query_map([homes], count)?.collect())
            .await
    }

    async fn steps(
        &self,
        id: &str,
        sequence: u64,
        limit: usize,
    ) -> Result<Vec<Stored>, StoreError> {
        let id = id.to_owned();
        let select = format!(
            "SELECT stored_at, {SMALL_BODY} FROM tasks CROSS JOIN events
             ON place > (number << 24) + ? AND place < (number + 1) << 24 WHERE id = ? ORDER BY place LIMIT ?"
        );
        self.read(move |sql| {
            sql.prepare_cached(&select)?
                .query_map(params![int(sequence), id, int(limit)], |row| stored(row, 0))?
                .collect()
        })
        .await
    }

    async fn gauges(&self) -> Gauges {
        let count = "SELECT count(*) FROM pushes WHERE due_at IS NOT NULL";
        let outbox = self.read(|sql| sql.query_row(count, [], |row| count_at(row, 0))).await.ok();
        Gauges { outbox, ..Gauges::default() }
    }
}

/// What the totals can tell too.
const COUNTED: &str = "owner != '' AND (?1 IS NULL OR owner = ?1) AND (?2 IS NULL OR agent = ?2)
    AND (?3 = '[]' OR state IN (SELECT value FROM json_each(?3)))";
/// The task that a context was minted for is not in the index of contexts.
const IN_CONTEXT: &str = "NOT INDEXED WHERE number IN (
    SELECT number FROM tasks INDEXED BY tasks_by_context WHERE context_id = ?6
    UNION ALL SELECT number FROM tasks WHERE id = ?7 AND context_id IS NULL) AND";

fn unfinished(sql: &Connection, search: &Search) -> rusqlite::Result<Vec<String>> {
    let fits = format!(
        "stage < {ENDED}
         AND (holder != '{COPY}' OR ?5 IS NULL OR substr(id, 13, 12) IN (SELECT value FROM json_each(?5)))"
    );
    page(sql, search, "INDEXED BY tasks_by_stage WHERE", &fits)
}

fn ended(sql: &Connection, search: &Search) -> rusqlite::Result<Vec<String>> {
    let ours = format!("(?5 IS NULL OR holder != '{COPY}')");
    let may_fit = format!("{COUNTED} AND {ours} AND (?4 IS NULL OR holder IN (?4, '{COPY}'))");
    let totals = format!("SELECT total(tasks) FILTER (WHERE {may_fit}), total(tasks) FROM totals");
    let (fitting, all): (f64, f64) = sql
        .prepare_cached(&totals)?
        .query_row(params_from_iter(&values(search)[..5]), |row| Ok((row.get(0)?, row.get(1)?)))?;
    // Going through the newest rows would take long to find rare ones. This index has every column.
    let source = match () {
        _ if fitting == 0.0 => return Ok(Vec::new()),
        _ if fitting * 100.0 >= all => "WHERE",
        _ if search.caller.is_some() => "INDEXED BY tasks_by_owner WHERE owner = ?1 AND",
        _ => "INDEXED BY tasks_by_owner WHERE",
    };
    page(sql, search, source, &ours)
}

fn page(
    sql: &Connection,
    search: &Search,
    source: &str,
    fits: &str,
) -> rusqlite::Result<Vec<String>> {
    let source = if search.context.is_some() { IN_CONTEXT } else { source };
    let select = format!(
        "SELECT id FROM tasks {source} {COUNTED} AND {fits} AND id > ?8 AND id < ?9 AND length(id) IN (40, 48)
         AND (?4 IS NULL OR ?4 IN (holder, substr(id, 13, 12))) ORDER BY id DESC LIMIT ?10"
    );
    sql.prepare_cached(&select)?
        .query_map(params_from_iter(values(search)), |row| row.get(0))?
        .collect()
}

fn values(search: &Search) -> [Value; 10] {
    let Search { states, agent, caller, context, node, after, before, limit, .. } = search.clone();
    let first =
        context.as_deref().and_then(Record::task_of_minted_context).map(|id| id.to_string());
    [
        caller.into(),
        agent.into(),
        json::encode(&Vec::from_iter(states.iter().map(|state| *state as u8))).into(),
        node.into(),
        search.copies.homes().map(json::encode).into(),
        context.into(),
        first.into(),
        after.into(),
        before.into(),
        int(limit).into(),
    ]
}

fn state_at(row: &Row, column: usize) -> rusqlite::Result<TaskState> {
    stage::state(row.get(column)?).map_err(|error| damaged(column, error))
}

fn summary(row: &Row) -> rusqlite::Result<Summary> {
    Ok(Summary {
        record: json_at(row, 0)?,
        state: state_at(row, 1)?,
        is_copy: row.get(2)?,
        first: stored(row, 3)?,
        last: stored(row, 5)?,
    })
}

fn stored(row: &Row, column: usize) -> rusqlite::Result<Stored> {
    let is_small = row.get_ref(column + 1)?.as_str_or_null()?.is_some();
    Ok((
        clock::time_of_day(time_at(row, column)?),
        is_small.then(|| json_at(row, column + 1)).transpose()?,
    ))
}
