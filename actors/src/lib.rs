//! The decisions of a2a-mesh, as state machines that do no I/O, and the actors that drive them.
//!
//! This crate knows no socket, file or SQL. It reaches them through [`store::Store`],
//! [`backend::Backend`], [`webhooks::Webhooks`], [`audit::Audit`] and [`peer::Network`].
//! Start reading at [`service`].

pub mod admission;
pub mod agent;
pub mod audit;
pub mod backend;
pub mod backoff;
pub mod breaker;
pub mod budgets;
pub mod catalog;
pub mod chain;
pub mod chores;
pub mod clock;
pub mod discovery;
pub mod entropy;
pub mod lease;
mod locate;
mod lookup;
pub mod membership;
pub mod memory;
pub mod peer;
pub mod placement;
pub mod planted;
pub mod rendezvous;
pub mod service;
pub mod settings;
pub mod store;
mod supervisor;
pub mod task;
pub mod trace;
pub mod webhooks;
