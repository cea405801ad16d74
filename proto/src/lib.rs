//! The A2A model, its encodings, and the wire between a2a-mesh nodes. Nothing here does I/O.

#[macro_use]
pub mod json;

pub mod a2a;
mod error;
pub mod event;
mod id;
pub mod jsonrpc;
pub mod wire;

pub use error::{Error, ErrorKind};
pub use id::{NodeId, TaskId};
