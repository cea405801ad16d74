//! The values of the columns `stage`, `stage_at` and `state`. They are stored, so they never change.

use a2a_mesh_actors::store::Stage;
use a2a_mesh_proto::a2a::TaskState;
use jiff::Timestamp;
use serde::Deserialize;

pub(crate) const ACTIVE: u8 = 0;
pub(crate) const INTERRUPTED: u8 = 1;
pub(crate) const ENDED: u8 = 2;

pub(crate) fn columns(stage: Stage) -> (u8, i64) {
    match stage {
        Stage::Active => (ACTIVE, 0),
        Stage::Interrupted { deadline } => (INTERRUPTED, deadline.as_millisecond()),
        Stage::Ended { at } => (ENDED, at.as_millisecond()),
    }
}

pub(crate) fn of_columns(stage: u8, at: Timestamp) -> Stage {
    match stage {
        ACTIVE => Stage::Active,
        INTERRUPTED => Stage::Interrupted { deadline: at },
        _ => Stage::Ended { at },
    }
}

/// A state is stored as its number in A2A's protobuf.
pub(crate) fn state(number: u8) -> Result<TaskState, serde_json::Error> {
    TaskState::deserialize(serde_json::Value::from(number))
}
