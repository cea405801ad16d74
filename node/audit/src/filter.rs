//! Which entries of the log a reader wants.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Entry, Kind};

#[derive(Clone, Serialize, Deserialize)]
pub struct Filter {
    pub caller: Option<String>,
    pub operator: Option<String>,
    pub agent: Option<String>,
    pub task: Option<String>,
    pub since: Option<Timestamp>,
    pub only_refusals: bool,
}

impl Filter {
    pub fn fits(&self, entry: &Entry) -> bool {
        let wanted = [
            (&self.caller, &entry.caller),
            (&self.operator, &entry.operator),
            (&self.agent, &entry.agent),
            (&self.task, &entry.task_id),
        ];
        wanted.iter().all(|(wanted, value)| wanted.as_ref().is_none_or(|it| it == *value))
            && self.since.is_none_or(|since| entry.ts >= since)
            && (!self.only_refusals || entry.kind == Kind::Refusal)
    }
}
