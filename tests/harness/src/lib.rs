//! Real `a2a-mesh` processes, and the mock agents and servers around them.

mod agent;
mod caller;
mod gateway;
pub mod lab;
mod node;
pub mod prying;
pub mod raw;
mod server;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use agent::{MockAgent, Turn};
pub use caller::{Caller, Events, Reply, cause, message, output, reason, state};
pub use gateway::{FakeGateway, Run};
pub use node::{Node, Ran, SECRET, command_agent};
pub use serde_json::{Value, json};
pub use server::{Received, Server};

/// For anything that a test waits for. It is only ever reached by a failure.
pub const DEADLINE: Duration = Duration::from_secs(45);

/// Waits for `probe` to give a value.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// The first of `count` free ports in a row. They lie below the kernel's own range, so they stay
/// free while a node restarts.
pub fn ports(count: u16) -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset =
            TAKEN.fetch_add(count.into(), Ordering::Relaxed) + std::process::id() % 12 * 1000;
        let first = 20_000 + (offset % 12_000) as u16;
        // It must not listen: a child that another test is just forking would keep it open.
        let is_free = |port| {
            let probe = tokio::net::TcpSocket::new_v4().unwrap();
            probe.set_reuseaddr(true).unwrap();
            probe.bind(([127, 0, 0, 1], port).into()).is_ok()
        };
        if (first..first + count).all(is_free) {
            return first;
        }
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text:.2000}");
}

/// The binary that a benchmark measures: the one in `A2A_MESH_BIN`, or else the one that was `built`.
pub fn measured(built: &'static str) -> &'static str {
    std::env::var("A2A_MESH_BIN").map_or(built, |it| it.leak())
}
