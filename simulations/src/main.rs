//! The `a2a-mesh-sim` binary.
//!
//! A [`scenario`] and a seed make a [`plan`]. The [`director`] plays it on a [`testbed`], which is
//! [`simulated`] or, for [`chaos`], real. The [`checkers`] judge the [`history`] that comes of it.

mod agents;
#[cfg(target_os = "linux")]
mod bench;
mod callers;
#[cfg(target_os = "linux")]
mod chaos;
mod checkers;
mod cli;
mod clock;
mod director;
mod draft;
mod figures;
mod history;
mod kernel;
mod lists;
mod plan;
#[cfg(target_os = "linux")]
mod postgres;
#[cfg(target_os = "linux")]
mod program;
mod report;
mod scenario;
mod simulated;
mod stage;
mod testbed;

use std::process::ExitCode;

/// The system's takes a fifth of a sweep's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::main() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
