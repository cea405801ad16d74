//! Reads all of a stopped node's store, for a move. It works on a copy, since even reading a
//! SQLite file may change the files beside it.

use std::fs;
use std::path::Path;

use a2a_mesh_actors::store::{Entry, Head, Names, StoreError, Subject, Subscription, WholeTask};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Signed;
use ed25519_dalek::SigningKey;
use jiff::Timestamp;
use prost::Message;
use rusqlite::{Connection, Row, params};
use tempfile::TempDir;

use super::heads::COPY;
use super::{
    STORE_FILE, clock, count_at, damage, damaged, entries, failure, heads, int, invites, names,
    outbox, proposals, schema, time_at,
};
use crate::headers::Seal;
use crate::{StoredInvite, stage};

const ENDINGS: [&str; 2] = ["", "-wal"];

pub(crate) struct Export {
    sql: Connection,
    seal: Seal,
    _folder: TempDir,
}

impl Export {
    /// Also sets the steady clock to that of the node.
    pub(crate) fn open(folder: &Path, key: &SigningKey) -> Result<Self, StoreError> {
        let copy = || {
            let copy = tempfile::tempdir()?;
            let names = ENDINGS.map(|ending| format!("{STORE_FILE}{ending}"));
            for name in names.iter().filter(|name| folder.join(name).exists()) {
                fs::copy(folder.join(name), copy.path().join(name))?;
            }
            std::io::Result::Ok(copy)
        };
        let copy = copy().map_err(|error| {
            StoreError::Failed(format!("cannot copy it to the folder of TMPDIR: {error}"))
        })?;
        let path = copy.path().join(STORE_FILE);
        damage::check(&path, true)?;
        let mut sql = schema::connect(&path).map_err(failure)?;
        schema::migrate(&mut sql, key)?;
        clock::resume(&sql).map_err(failure)?;
        Ok(Self { sql, seal: Seal::new(key), _folder: copy })
    }

    /// Changes whenever a node has used the store in `folder`.
    pub(crate) fn stamp(folder: &Path) -> String {
        let file = |ending| fs::metadata(folder.join(format!("{STORE_FILE}{ending}"))).ok();
        let changed = |it: &fs::Metadata| Timestamp::try_from(it.modified().ok()?).ok();
        let stamp =
            |it: fs::Metadata| format!("{}@{};", it.len(), changed(&it).unwrap_or_default());
        ENDINGS.into_iter().filter_map(file).map(stamp).collect()
    }

    pub(crate) fn count(&self) -> Result<u64, StoreError> {
        self.sql
            .query_row("SELECT count(*) FROM tasks", [], |row| count_at(row, 0))
            .map_err(failure)
    }

    /// The task with the next higher id.
    pub(crate) fn task_after(
        &self,
        after: &str,
    ) -> Result<Option<(WholeTask, Vec<Subscription>)>, StoreError> {
        let select = "SELECT id, holder, owner, state, updated, stage, stage_at FROM tasks WHERE id > ? ORDER BY id LIMIT 1";
        let read = |row: &Row| {
            let id = row.get_ref(0)?.as_str()?;
            let (log, record, outline) = heads::get(&self.sql, id, &self.seal)?
                .ok_or(rusqlite::Error::QueryReturnedNoRows)?;
            let head = Head {
                record,
                outline: Some(outline).filter(|it| it.cursor.sequence > 0),
                is_copy: row.get_ref(1)?.as_str()? == COPY,
                is_void: row.get_ref(2)?.as_str()?.is_empty(),
                state: stage::state(row.get(3)?).map_err(|error| damaged(3, error))?,
                updated: time_at(row, 4)?,
                stage: stage::of_columns(row.get(5)?, time_at(row, 6)?),
            };
            let log = log.after(&self.sql, 0, usize::MAX)?.events;
            let pushes = "SELECT config, version, cursor, failures FROM pushes WHERE task = ?";
            let pushes = self
                .sql
                .prepare_cached(pushes)?
                .query_map([id], outbox::subscription)?
                .collect::<Result<_, _>>()?;
            Ok((WholeTask { head, log, proposal: proposals::get(&self.sql, id)? }, pushes))
        };
        let next = || self.sql.prepare_cached(select)?.query_map([after], read)?.next().transpose();
        next().map_err(|error| match failure(error) {
            StoreError::Damaged(how) => {
                StoreError::Damaged(format!("in the task after {after:?}: {how}"))
            }
            error => error,
        })
    }

    /// Up to `limit` of them, in the order of their tasks, each with when it was stored.
    pub(crate) fn names_after(
        &self,
        task: &str,
        limit: usize,
    ) -> Result<Vec<(Names, Timestamp)>, StoreError> {
        let select = "SELECT task, owner, agent, context_id, agents_task, agents_context, stored_at
                      FROM names WHERE task > ? ORDER BY task LIMIT ?";
        self.all(select, params![task, int(limit)], |row| Ok((names::read(row)?, time_at(row, 6)?)))
    }

    /// All of the next `limit` subjects'.
    pub(crate) fn places_after(
        &self,
        after: Subject,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let page = "WHERE version > 0 AND subject IN
            (SELECT DISTINCT subject FROM entries WHERE version > 0 AND subject > ? ORDER BY subject LIMIT ?) ORDER BY subject";
        entries::select(&self.sql, page, params![after.to_bytes(), int(limit)]).map_err(failure)
    }

    pub(crate) fn invites(&self) -> Result<Vec<([u8; 32], StoredInvite)>, StoreError> {
        let select = "SELECT mesh, name, agents, expires, node, uses, digest FROM invites";
        self.all(select, [], |row| Ok((row.get(6)?, invites::read(row)?)))
    }

    pub(crate) fn members(&self) -> Result<Vec<(NodeId, Signed, Timestamp)>, StoreError> {
        let read = |row: &Row| signed(row).and_then(|(node, it)| Ok((node, it, time_at(row, 2)?)));
        self.all("SELECT node, record, seen FROM members", [], read)
    }

    pub(crate) fn revocations(&self) -> Result<Vec<(NodeId, Signed)>, StoreError> {
        self.all("SELECT node, proof FROM revocations", [], signed)
    }

    pub(crate) fn grants(&self) -> Result<Vec<(NodeId, Signed)>, StoreError> {
        self.all("SELECT node, proof FROM grants", [], signed)
    }

    fn all<T>(
        &self,
        select: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        let all =
            || self.sql.prepare_cached(select)?.query_map(params, read)?.collect::<Result<_, _>>();
        all().map_err(failure)
    }
}

fn signed(row: &Row) -> rusqlite::Result<(NodeId, Signed)> {
    let signed = Signed::decode(row.get_ref(1)?.as_blob()?).map_err(|error| damaged(1, error))?;
    Ok((NodeId(row.get(0)?), signed))
}
