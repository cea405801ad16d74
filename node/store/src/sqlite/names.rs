//! What agents call their tasks and conversations.

use a2a_mesh_actors::store::{NameLookup, Names, Record};
use a2a_mesh_proto::json;
use rusqlite::{Connection, OptionalExtension, Row, params, params_from_iter};

pub(super) fn put(sql: &Connection, names: &Names, now: i64) -> rusqlite::Result<()> {
    let Names { task, owner, agent, context_id, agents_task, agents_context } = names;
    let row = params![task.as_str(), owner, agent, context_id, agents_task, agents_context, now];
    // With REPLACE, SQLite would copy each page that it touches, to be able to undo the statement.
    let mut insert =
        sql.prepare_cached("INSERT OR IGNORE INTO names VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?;
    if insert.execute(row)? == 0 {
        sql.prepare_cached("DELETE FROM names WHERE task = ?")?.execute([task.as_str()])?;
        insert.execute(row)?;
    }
    Ok(())
}

pub(super) fn get(sql: &Connection, lookup: NameLookup) -> rusqlite::Result<Option<Names>> {
    let (fits, values) = match lookup {
        NameLookup::Task(id) => ("task = ?".into(), vec![id.to_string()]),
        NameLookup::Conversation { owner, context_id, agents } => {
            let fits = "owner = ?1 AND context_id = ?2 AND agents_context != ''
                AND agent IN (SELECT value FROM json_each(?3))";
            // The task that the context was minted for is not in the index.
            let latest = format!(
                "number IN ((SELECT number FROM names INDEXED BY names_by_context
                             WHERE {fits} AND context_id != 'conv-' || task ORDER BY number DESC LIMIT 1),
                            (SELECT number FROM names WHERE {fits} AND task = ?4))"
            );
            let first = Record::task_of_minted_context(&context_id).map(|it| it.to_string());
            (latest, vec![owner, context_id, json::encode(&agents), first.unwrap_or_default()])
        }
        NameLookup::AgentsTask { agent, id } => {
            ("agent = ? AND agents_task = ?".into(), vec![agent, id])
        }
    };
    sql.prepare_cached(&format!(
        "SELECT task, owner, agent, context_id, agents_task, agents_context FROM names WHERE {fits}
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
