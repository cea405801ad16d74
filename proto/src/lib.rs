//! The A2A model, its encodings, and the wire between a2a-mesh nodes. Nothing here does I/O.

#[macro_use]
pub mod json;

pub mod a2a;
pub mod caller;
pub mod card;
mod dialect;
mod digest;
mod error;
pub mod event;
pub mod grpc;
mod id;
pub mod jsonrpc;
pub mod parts;
mod protocol;
pub mod rest;
#[cfg(test)]
mod tests;
pub mod wire;

pub use dialect::push_body;
pub use digest::digest;
pub use error::{Error, ErrorKind, Setting};
pub use id::{NodeId, TaskId};
pub use protocol::{Binding, FileBytes, Version};
