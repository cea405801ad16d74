//! A span's place in its trace, and its form as a W3C `traceparent`.

use sha2::{Digest, Sha256};

use crate::entropy;

/// The flag by which a caller says that it records the trace.
const SAMPLED: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Context {
    pub(super) trace: u128,
    pub(super) id: u64,
    /// Zero if there is none, or it is not known.
    pub(super) parent: u64,
}

impl Context {
    /// Absent unless the trace is recorded.
    pub(super) fn parse(header: &str) -> Option<Self> {
        let mut fields = header.split('-').skip(1);
        let trace = u128::from_str_radix(fields.next()?, 16).ok()?;
        let id = u64::from_str_radix(fields.next()?, 16).ok()?;
        let flags = u8::from_str_radix(fields.next()?, 16).ok()?;
        (trace != 0 && id != 0 && flags & SAMPLED != 0).then_some(Self { trace, id, parent: 0 })
    }

    pub(crate) fn header(self) -> String {
        format!("00-{:032x}-{:016x}-{SAMPLED:02x}", self.trace, self.id)
    }

    pub(super) fn new_trace() -> Self {
        let trace = u128::from(entropy::draw()) << 64 | u128::from(entropy::draw().max(1));
        Self { trace, id: 0, parent: 0 }.new_child()
    }

    pub(crate) fn new_child(self) -> Self {
        Self { id: entropy::draw().max(1), parent: self.id, ..self }
    }

    /// The same for the same `name`, on any node.
    pub(crate) fn child(self, name: &str) -> Self {
        let digest =
            Sha256::new().chain_update(self.id.to_be_bytes()).chain_update(name).finalize();
        let id = u64::from_be_bytes(digest.first_chunk().copied().unwrap_or_default());
        Self { id: id.max(1), parent: self.id, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recorded_trace_is_continued() {
        let header = "00-0af7651916cd43dd8448eb211c80319c-00ad6b7169203331-01";
        assert_eq!(Context::parse(header).unwrap().header(), header);
        assert!(Context::parse(&header.replace("-01", "-03")).is_some());
        assert_eq!(Context::parse(&header.replace("-01", "-02")), None);
        assert_eq!(Context::parse(&header.replace("00ad6b7169203331", "0000000000000000")), None);
    }
}
