//! The `a2a-mesh` binary.

mod admin;
mod audit;
mod backend;
mod bulky;
mod cli;
mod client;
mod config;
mod confine;
mod data_dir;
mod dns_sd;
mod frontend;
mod guard;
mod http_client;
mod import;
mod listener;
mod mcp;
mod mesh;
mod node;
mod screen;
mod source;
mod stats;
mod store;
mod telemetry;
mod tls;
mod web_page;
mod webhooks;

use std::process::ExitCode;

/// The system's allocator took a seventh of the CPU of a task.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Before any thread starts, since a process with several cannot enter a user namespace.
    if let Some(failure) = confine::enter_if_asked() {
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
