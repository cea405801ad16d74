//! What agents call their tasks and conversations.

use a2a_mesh_actors::store::{NameLookup, Names};
use a2a_mesh_proto::json;
use rusqlite::{Connection, OptionalExtension, Row, params, params_from_iter};

pub(super) fn put(sql: &Connection, names: &Names, now: i64) -> rusqlite::Result<usize> {
    let Names { task, owner, agent, context_id, agents_task, agents_context } = names;
    sql.prepare_cached("INSERT OR REPLACE INTO names VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![task.as_str(), owner, agent, context_id, agents_task, agents_context, now])
}

pub(super) fn get(sql: &Connection, lookup: NameLookup) -> rusqlite::Result<Option<Names>> {
    let (fits, values) = match lookup {
        NameLookup::Task(id) => ("WHERE task = ?", vec![id.to_string()]),
        NameLookup::Conversation { owner, context_id, agents } => (
            "INDEXED BY names_by_context WHERE owner = ? AND context_id = ?
             AND agent IN (SELECT value FROM json_each(?)) AND agents_context != ''",
            vec![owner, context_id, json::encode(&agents)],
        ),
        NameLookup::AgentsTask { agent, id } => {
            ("WHERE agent = ? AND agents_task = ?", vec![agent, id])
        }
    };
    sql.prepare_cached(&format!(
        "SELECT task, owner, agent, context_id, agents_task, agents_context FROM names {fits}
         ORDER BY number DESC LIMIT 1"
    ))?
    .query_row(params_from_iter(values), read)
    .optional()
}

pub(super) fn read(row: &Row) -> rusqlite::Result<Names> {
    Ok(Names {
        task: row.get_ref(0)?.as_str()?.into(),
        owner: row.get(1)?,
        agent: row.get(2)?,
        context_id: row.get(3)?,
        agents_task: row.get(4)?,
        agents_context: row.get(5)?,
    })
}

/// Looks at the `limit` oldest only.
pub(super) fn purge(sql: &Connection, cutoff: i64, limit: i64) -> rusqlite::Result<usize> {
    sql.prepare_cached(
        "DELETE FROM names WHERE number IN (SELECT number FROM names ORDER BY number LIMIT ?) AND stored_at <= ?",
    )?
    .execute([limit, cutoff])
}
