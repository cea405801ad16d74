//! The tables of the config that several parts go by, and what any setting may need.

pub mod names;
mod secret;

use std::path::{Path, PathBuf};
use std::time::Duration;

use a2a_mesh_actors::{settings, tables};
use bytesize::ByteSize;

pub use self::secret::{LiveSecret, Secret};
use crate::guard::AllowList;

const MINUTE: Duration = Duration::from_secs(60);

/// A setting cannot be used. The message names it, and says what to change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

impl ConfigError {
    /// Says which `setting` the problem is about.
    pub fn about(self, setting: &str) -> Self {
        Self(format!("{setting}: {self}"))
    }
}

tables! {
    pub Limits {
        max_body_size: ByteSize = ByteSize::mib(16),
        max_file_size: ByteSize = ByteSize::mib(10),
        max_task_size: ByteSize = ByteSize::mib(64),
        max_json_depth: usize = 64,
        max_active_tasks: usize = settings::MAX_ACTIVE_TASKS,
        max_parts: usize = 256,
        max_history: usize = 1000,
        max_hops: usize = 8,
        max_connections: u32 = 30_000,
        max_streams_per_caller: u32 = 10_000,
        max_requests_per_minute: u32 = 60_000,
        max_strangers_per_minute: u32 = 6_000,
        #[serde(with = "humantime_serde")]
        header_timeout: Duration = Duration::from_secs(30),
        /// Longer than balancers keep a connection to a node, which is up to ten minutes.
        #[serde(with = "humantime_serde")]
        idle_timeout: Duration = 11 * MINUTE,
        #[serde(with = "humantime_serde")]
        body_timeout: Duration = 2 * MINUTE,
        max_bytes_in_flight: ByteSize = ByteSize::gib(1),
        #[serde(with = "humantime_serde")]
        in_flight_wait: Duration = Duration::from_secs(20),
        max_peer_message_size: ByteSize = ByteSize::mib(256),
    }

    pub Outbound {
        webhooks: AllowList = AllowList::public(),
        files: AllowList = AllowList::public(),
        agents: AllowList = AllowList::default(),
        ca_file: Option<PathBuf> = None,
    }
}

/// A size setting as a length in memory.
pub fn byte_count(size: ByteSize) -> usize {
    size.as_u64().try_into().unwrap_or(usize::MAX)
}

/// Decodes UTF-8, or what a byte-order mark names.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let bytes = std::fs::read(path)
        .map_err(|error| ConfigError(format!("cannot read {}: {error}", path.display())))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(ConfigError(format!("{} is not UTF-8 text; save it as UTF-8", path.display()))),
    }
}
