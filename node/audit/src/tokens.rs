//! When each token was last shown to this node.

use std::collections::BTreeMap;

use a2a_mesh_common::source::Source;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Tells a holder's tokens apart, and is too short to check a guess against.
pub fn fingerprint(digest: &[u8; 32]) -> String {
    format!("{:06x}", number(digest) >> 40)
}

fn number(digest: &[u8; 32]) -> u64 {
    u64::from_be_bytes(digest.as_chunks().0[0])
}

/// Tokens are given by their SHA-256.
pub struct TokenUses(Mutex<Table>);

/// Its serde form is stored.
#[derive(Serialize, Deserialize)]
struct Table {
    /// Nothing is known of the time before.
    since: Timestamp,
    uses: BTreeMap<u64, TokenUse>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TokenUse {
    pub time: Timestamp,
    pub source: Option<std::net::IpAddr>,
}

impl Default for TokenUses {
    fn default() -> Self {
        Self(Mutex::new(Table { since: Timestamp::now(), uses: BTreeMap::new() }))
    }
}

impl TokenUses {
    /// Only for a token that is valid, so the config bounds the table.
    pub fn note(&self, digest: &[u8; 32], source: Option<&Source>) {
        let used = TokenUse { time: Timestamp::now(), source: source.map(|it| it.ip()) };
        self.0.lock().uses.insert(number(digest), used);
    }

    pub fn last(&self, digest: &[u8; 32]) -> Option<TokenUse> {
        self.0.lock().uses.get(&number(digest)).copied()
    }

    pub fn since(&self) -> Timestamp {
        self.0.lock().since
    }

    pub fn encode(&self) -> String {
        a2a_mesh_proto::json::encode(&*self.0.lock())
    }

    pub fn restore(&self, encoded: &[u8]) -> serde_json::Result<()> {
        *self.0.lock() = serde_json::from_slice(encoded)?;
        Ok(())
    }
}
