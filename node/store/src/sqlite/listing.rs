//! A page of a caller's tasks, and their total.

use a2a_mesh_actors::store::{Query, Record};
use a2a_mesh_proto::{NodeId, TaskId, json};
use jiff::Timestamp;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use super::heads::COPY;
use super::{int, time_at};
use crate::stage::ENDED;

/// The task that a context was minted for is not in the index of contexts.
const IN_CONTEXT: &str = "tasks NOT INDEXED WHERE number IN (
    SELECT number FROM tasks INDEXED BY tasks_by_context WHERE owner = ? AND context_id = ?
    UNION ALL SELECT number FROM tasks WHERE id = ? AND context_id IS NULL) AND";

pub(super) fn short_ids(nodes: &[NodeId]) -> String {
    json::encode(&nodes.iter().map(NodeId::short).collect::<Vec<_>>())
}

pub(super) fn page(
    sql: &Connection,
    query: Query,
) -> rusqlite::Result<(Vec<(Timestamp, TaskId)>, u32)> {
    let (from, mut values) = match query.context_id {
        Some(context_id) => {
            let first = Record::task_of_minted_context(&context_id).map(|id| id.to_string());
            (IN_CONTEXT, vec![Value::from(query.owner.clone()), context_id.into(), first.into()])
        }
        None => ("tasks INDEXED BY tasks_by_owner WHERE", Vec::new()),
    };
    let has_totals = values.is_empty() && query.since.is_none();
    // Rounded up, because stored times are whole milliseconds.
    let since = query.since.map(|it| int((it.as_nanosecond() + 999_999).div_euclid(1_000_000)));
    let filters: [(&str, Option<Value>); 5] = [
        ("holder != ?", (!query.with_copies).then(|| COPY.to_owned().into())),
        ("owner = ?", Some(query.owner.into())),
        (
            "agent IN (SELECT value FROM json_each(?))",
            query.agents.map(|it| json::encode(&it).into()),
        ),
        ("state = ?", query.state.map(|state| (state as u8).into())),
        ("updated >= ?", since.map(Into::into)),
    ];
    let (clauses, wanted): (Vec<_>, Vec<_>) =
        filters.into_iter().filter_map(|(clause, value)| Some((clause, value?))).unzip();
    let fits = clauses.join(" AND ");
    values.extend(wanted);
    let count = |select: String| -> rusqlite::Result<u32> {
        sql.prepare_cached(&select)?.query_row(params_from_iter(&values), |row| row.get(0))
    };
    let total = if has_totals {
        count(format!("SELECT ifnull(sum(tasks), 0) FROM totals WHERE {fits}"))?
            + count(format!(
                "SELECT count(*) FROM tasks INDEXED BY tasks_by_stage WHERE stage < {ENDED} AND {fits}"
            ))?
    } else {
        count(format!("SELECT count(*) FROM {from} {fits}"))?
    };

    let (updated, id) = query.before.unwrap_or((Timestamp::MAX, "".into()));
    values.extend([
        updated.as_millisecond().into(),
        id.to_string().into(),
        int(query.limit).into(),
    ]);
    let mut select = sql.prepare_cached(&format!(
        "SELECT updated, id FROM {from} {fits} AND (updated, id) < (?, ?) ORDER BY updated DESC, id DESC LIMIT ?"
    ))?;
    let page = select.query_map(params_from_iter(values), |row| {
        Ok((time_at(row, 0)?, row.get_ref(1)?.as_str()?.into()))
    })?;
    Ok((page.collect::<Result<_, _>>()?, total))
}
