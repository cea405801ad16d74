//! The `a2a-mesh` binary: the command line, and the assembly of a node from the crates beside it.

mod cli;
mod config;
mod dns_sd;
mod import;
mod node;
mod otlp;
mod telemetry;

use std::process::ExitCode;

/// The system's allocator took a seventh of the CPU of a task.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Before any thread starts, since a process with several cannot enter a user namespace.
    if let Some(failure) = a2a_mesh_backends::enter_if_asked() {
        return failure;
    }
    // With two providers linked, rustls will not choose one itself.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(cli::main());
        // A read of stdin cannot be interrupted, and must not hold up the exit.
        runtime.shutdown_timeout(std::time::Duration::from_millis(200));
        outcome
    });
    outcome.unwrap_or_else(|error| {
        cli::note(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
