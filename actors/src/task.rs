//! One task on one node: its stored record, the state machine that decides, and its actor.

mod activity;
pub(crate) mod actor;
mod batches;
pub(crate) mod feed;
mod history;
mod holds;
pub mod machine;
mod naming;
pub mod notice;
mod observer;
pub(crate) mod reading;
mod record;
mod view;

pub(crate) use record::conversation;
pub use record::{Phase, Record};
pub use view::{MOVED, View};
