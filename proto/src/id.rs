//! Identifiers of nodes and tasks.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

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

/// Opaque to callers. A minted id is 40 hex digits: the time in milliseconds (12), so that the
/// store appends; the start of the home's key (12), so that the home can be found; and noise (16).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId(Arc<str>);

impl TaskId {
    pub fn mint(home: NodeId, now: Timestamp, noise: u64) -> Self {
        Self(format!("{:012x}{home}{noise:016x}", now.as_millisecond()).into())
    }

    /// Whether some node could have minted it.
    pub fn is_minted(&self) -> bool {
        self.0.len() == 40 && self.0.bytes().all(|byte| byte.is_ascii_hexdigit())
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
    fn task_ids_sort_by_time_and_name_their_home() {
        let a = NodeId([0xaa; 32]);
        let b = NodeId([0x0b; 32]);
        let at = |ms| Timestamp::from_millisecond(ms).unwrap();
        let early = TaskId::mint(a, at(15), u64::MAX);
        let late = TaskId::mint(b, at(16), 0);
        assert!(early < late);
        assert_eq!(early.minted_at(), Some(at(15)));
        assert!(early.was_minted_by(a) && !early.was_minted_by(b));
    }
}
