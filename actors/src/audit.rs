//! What the task service tells the audit log.

use std::time::Duration;

use crate::task::{Record, View};

pub trait Audit: Send + Sync + 'static {
    /// Called on the home and on the worker, once the end is stored. It must not wait.
    fn turn_ended(&self, record: &Record, view: &View, took: Duration);
}
