//! Identifiers of nodes and tasks.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A node's Ed25519 public key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(#[serde(with = "hex")] pub [u8; 32]);

impl NodeId {
    pub fn from_slice(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    /// The start of the key: enough to tell nodes apart, and the part that task ids carry.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Opaque to callers. A minted id is 48 hex digits, which say where to look:
///
/// | Digits | Hold |
/// |---|---|
/// | 12 | The time in milliseconds, so that the store appends |
/// | 12 | The start of the home's key |
/// | 8 | The start of the key of the replica that was offered the task first |
/// | 4 | A hash of the agent's name |
/// | 12 | Noise |
///
/// Format 1 has the first two and 16 digits of noise.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId(Arc<str>);

impl TaskId {
    pub fn mint(home: NodeId, worker: NodeId, agent: &str, now: Timestamp, noise: u64) -> Self {
        let millis = now.as_millisecond();
        let worker = hex::encode(&worker.0[..4]);
        Self(format!("{millis:012x}{home}{worker}{}{:012x}", hash_of(agent), noise >> 16).into())
    }

    /// Whether some node could have minted it.
    pub fn is_minted(&self) -> bool {
        matches!(self.0.len(), 40 | 48) && self.0.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    pub fn names_worker(&self, node: NodeId) -> bool {
        self.hints().is_some_and(|hints| hints[..8] == hex::encode(&node.0[..4]))
    }

    /// The start of the key of which [`Self::names_worker`] holds.
    pub fn worker_prefix(&self) -> Option<Vec<u8>> {
        hex::decode(&self.hints()?[..8]).ok()
    }

    /// The start of the key of which [`Self::was_minted_by`] holds.
    pub fn home_prefix(&self) -> Option<Vec<u8>> {
        hex::decode(self.0.get(12..24)?).ok()
    }

    pub fn names_agent(&self, agent: &str) -> bool {
        self.hints().is_some_and(|hints| hints[8..] == hash_of(agent))
    }

    fn hints(&self) -> Option<&str> {
        (self.0.len() == 48 && self.is_minted()).then(|| &self.0[24..36])
    }

    /// By its home's clock.
    pub fn minted_at(&self) -> Option<Timestamp> {
        let millis = i64::from_str_radix(self.0.get(..12).filter(|_| self.is_minted())?, 16);
        Timestamp::from_millisecond(millis.ok()?).ok()
    }

    pub fn was_minted_by(&self, home: NodeId) -> bool {
        self.is_minted() && self.0[12..24] == home.short()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn hash_of(agent: &str) -> String {
    hex::encode(&Sha256::digest(agent)[..2])
}

impl From<&str> for TaskId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn task_ids_sort_by_time_and_name_their_home_worker_and_agent() {
        let a = NodeId([0xaa; 32]);
        let b = NodeId([0x0b; 32]);
        let at = |ms| Timestamp::from_millisecond(ms).unwrap();
        let early = TaskId::mint(a, b, "coder", at(15), u64::MAX);
        let late = TaskId::mint(b, b, "coder", at(16), 0);
        assert!(early < late);
        assert_eq!(early.minted_at(), Some(at(15)));
        assert!(early.was_minted_by(a) && !early.was_minted_by(b));
        assert!(early.names_worker(b) && !early.names_worker(a));
        assert!(early.names_agent("coder") && !early.names_agent("search"));

        let format_1 = TaskId::from(&early.as_str()[..40]);
        assert!(format_1.was_minted_by(a) && !format_1.names_worker(b));
    }
}
