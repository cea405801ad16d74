//! Reads the values of a row. One that is not what the schema says means damage.

use a2a_mesh_actors::store::{Record, StoreError};
use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::{NodeId, TaskId};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use crate::stage;

pub(super) fn damaged(error: impl ToString) -> StoreError {
    StoreError::Damaged(error.to_string())
}

pub(super) fn at<'a, T: FromSql<'a>>(row: &'a Row, column: usize) -> Result<T, StoreError> {
    row.try_get(column).map_err(damaged)
}

pub(super) fn count_at(row: &Row, column: usize) -> Result<u64, StoreError> {
    at::<i64>(row, column)?.try_into().map_err(damaged)
}

pub(super) fn small_at(row: &Row, column: usize) -> Result<u32, StoreError> {
    at::<i64>(row, column)?.try_into().map_err(damaged)
}

pub(super) fn time_at(row: &Row, column: usize) -> Result<Timestamp, StoreError> {
    Timestamp::from_millisecond(at(row, column)?).map_err(damaged)
}

pub(super) fn state_at(row: &Row, column: usize) -> Result<TaskState, StoreError> {
    stage::state(at::<i16>(row, column)?.try_into().map_err(damaged)?).map_err(damaged)
}

pub(super) fn json_at<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T, StoreError> {
    serde_json::from_slice(at(row, column)?).map_err(damaged)
}

pub(super) fn json_or_none_at<T: DeserializeOwned>(
    row: &Row,
    column: usize,
) -> Result<Option<T>, StoreError> {
    at::<Option<&[u8]>>(row, column)?.map(serde_json::from_slice).transpose().map_err(damaged)
}

pub(super) fn node_at(row: &Row, column: usize) -> Result<Option<NodeId>, StoreError> {
    Ok(at::<Option<&[u8]>>(row, column)?.and_then(NodeId::from_slice))
}

pub(super) fn nodes_at(row: &Row, column: usize) -> Result<Vec<NodeId>, StoreError> {
    Ok(at::<Vec<&[u8]>>(row, column)?.into_iter().filter_map(NodeId::from_slice).collect())
}

pub(super) fn ids(rows: Vec<Row>) -> Result<Vec<TaskId>, StoreError> {
    rows.iter().map(|row| Ok(at::<&str>(row, 0)?.into())).collect()
}

/// What a name is looked up by, within `scope`. It is stored, so it never changes.
pub(super) fn digest(scope: &str, name: &str) -> [u8; 16] {
    Sha256::new().chain_update(scope).chain_update([0]).chain_update(name).finalize().as_chunks().0
        [0]
}

/// The column `conversation` of a task or of its names.
pub(super) fn conversation(owner: &str, context_id: &str, task: &TaskId) -> Option<[u8; 16]> {
    let is_first = Record::task_of_minted_context(context_id).as_ref() == Some(task);
    (!is_first).then(|| digest(owner, context_id))
}

/// The task that a conversation's context was minted for. Empty if it was not.
pub(super) fn first_task(context_id: &str) -> String {
    Record::task_of_minted_context(context_id)
        .map(|id| super::params::text(id.as_str()))
        .unwrap_or_default()
}
