//! A page of a caller's tasks, and their total.

use a2a_mesh_actors::store::{Query, StoreError};
use a2a_mesh_proto::TaskId;
use jiff::Timestamp;

use super::Database;
use super::params::{Param, text};
use super::rows::{at, count_at, digest, first_task, time_at};
use crate::int;

const FITS: &str = "owner = $1 AND ($2 IS NULL OR agent = ANY ($2)) AND ($3 IS NULL OR state = $3)";
/// The two kinds of tasks that are few enough to be gone through. Other tasks come from an index in order.
const IN_CONTEXT: &str = "conversation = $8 OR id = $9 AND conversation IS NULL";
const UNFINISHED: &str = "holder IS NOT NULL";

impl Database {
    pub(super) async fn page(
        &self,
        query: Query,
    ) -> Result<(Vec<(Timestamp, TaskId)>, u32), StoreError> {
        let Query { owner, agents, context_id, with_copies, state, since, before, limit } = query;
        let ended = format!("a2a_mesh.tasks WHERE {FITS} AND listed_at >= $4");
        let (few, ended_total) = match (&context_id, since) {
            (Some(_), _) => (IN_CONTEXT, "0".into()),
            (None, Some(_)) => (UNFINISHED, format!("SELECT count(*) FROM {ended}")),
            (None, None) => (
                UNFINISHED,
                format!("SELECT coalesce(sum(tasks), 0)::bigint FROM a2a_mesh.totals WHERE {FITS}"),
            ),
        };
        let has_ended = context_id.is_none();
        let select = format!(
            "WITH few AS MATERIALIZED (SELECT id, owner, agent, state, updated, is_copy FROM a2a_mesh.tasks WHERE {few}),
             fitting AS (SELECT updated, id FROM few WHERE {FITS} AND updated >= $4 AND ({with_copies} OR NOT is_copy)),
             page AS (
                SELECT * FROM fitting WHERE (updated, id) < ($5, $6)
                UNION ALL (SELECT listed_at, id FROM {ended} AND {has_ended} AND (listed_at, id) < ($5, $6)
                           ORDER BY listed_at DESC, id DESC LIMIT $7)
                ORDER BY 1 DESC, 2 DESC LIMIT $7)
             SELECT total, updated, id FROM (SELECT count(*) + ({ended_total}) AS total FROM fitting) AS totals
             LEFT JOIN page ON true ORDER BY updated DESC, id DESC"
        );
        // Rounded up, because stored times are whole milliseconds.
        let since =
            since.map_or(i64::MIN, |it| int((it.as_nanosecond() + 999_999).div_euclid(1_000_000)));
        let (updated, id) = before.unwrap_or((Timestamp::MAX, "".into()));
        let context_id = context_id.unwrap_or_default();
        let params: [&dyn Param; 9] = [
            &text(&owner),
            &agents,
            &state.map(|it| it as i16),
            &since,
            &updated.as_millisecond(),
            &text(id.as_str()),
            &int(limit),
            &digest(&owner, &context_id).to_vec(),
            &first_task(&context_id),
        ];
        let mut page = (Vec::new(), 0);
        for row in self.readers.all(&select, &params).await? {
            page.1 = count_at(&row, 0)?.try_into().unwrap_or(u32::MAX);
            if let Some(id) = at::<Option<&str>>(&row, 2)? {
                page.0.push((time_at(&row, 1)?, id.into()));
            }
        }
        Ok(page)
    }
}
