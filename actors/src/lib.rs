//! The decisions of a2a-mesh, as state machines that do no I/O, and the actors that drive them.
//!
//! This crate knows no socket, file or SQL. It reaches them through [`store::Store`],
//! [`backend::Backend`], [`push::Webhooks`], [`audit::Audit`] and [`peer::Network`].

pub mod admission;
pub mod agent;
mod ambient;
pub mod audit;
pub mod backend;
pub mod backoff;
pub mod breaker;
pub mod chain;
pub mod discovery;
pub mod membership;
pub mod memory;
pub mod peer;
pub mod push;
pub mod routing;
pub mod service;
pub mod settings;
pub mod store;
mod supervisor;
pub mod task;

pub use self::ambient::Simulated;

/// The node's steady clock, on which every wait runs, and its relation to the time of day.
pub mod clock {
    pub use crate::ambient::{now, resume, skew, time_of_day};
}
