//! Weighted rendezvous hashing, by which nodes make the same choice without talking.

use sha2::{Digest, Sha256};

/// The candidate with the lowest score wins, each in proportion to its weight.
/// Every node that has the same weights picks the same one for a conversation.
pub fn score(conversation: &str, candidate: &[u8], weight: f64) -> f64 {
    -unit(hash(conversation, candidate)).ln() / weight.max(f64::MIN_POSITIVE)
}

pub(crate) fn hash(conversation: &str, candidate: &[u8]) -> u64 {
    let hash = Sha256::new()
        .chain_update(conversation)
        .chain_update([0])
        .chain_update(candidate)
        .finalize();
    u64::from_be_bytes(hash.as_chunks().0[0])
}

/// Maps evenly to the numbers between 0 and 1, both left out.
pub(crate) fn unit(number: u64) -> f64 {
    ((number >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn candidates_win_in_proportion_to_their_weight() {
        let wins = (0..40_000)
            .filter(|n| score(&n.to_string(), b"a", 1.0) < score(&n.to_string(), b"b", 3.0))
            .count();
        assert!((9_600..10_400).contains(&wins), "{wins}");
    }
}
