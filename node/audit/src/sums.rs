//! Decides which refusals get a line of their own, and sums up the rest.

use std::collections::BTreeMap;

use a2a_mesh_common::source::Source;

use super::Entry;

/// In each period, from one caller or one stranger's address.
const LINES_EACH: u32 = 100;
/// The senders that are told apart in a period, and the sums that are kept for each.
const MAX_SENDERS: usize = 64;
const MAX_SUMS: usize = 8;

/// The refusals of one period.
#[derive(Default)]
pub(super) struct Sums(BTreeMap<Sender, Refused>);

/// A caller, or else an address. Both are empty for all those past [`MAX_SENDERS`].
type Sender = (String, String);

#[derive(Default)]
struct Refused {
    lines: u32,
    /// By cause and setting.
    counts: BTreeMap<(String, String), u64>,
}

impl Sums {
    /// Returns the refusal if it is to be written as it is.
    pub(super) fn add(&mut self, entry: Entry) -> Option<Entry> {
        let host = || {
            Source::parse(&entry.source).map_or(entry.source.clone(), |it| it.host().to_string())
        };
        let mut sender =
            (entry.caller.clone(), if entry.caller.is_empty() { host() } else { String::new() });
        // Strangers may take only half of the table, since there is no end to their addresses.
        let limit = if entry.caller.is_empty() { MAX_SENDERS / 2 } else { MAX_SENDERS };
        let is_listed = self.0.len() < limit || self.0.contains_key(&sender);
        if !is_listed {
            sender = Sender::default();
        }
        let Refused { lines, counts } = self.0.entry(sender).or_default();
        if is_listed && *lines < LINES_EACH {
            *lines += 1;
            return Some(entry);
        }
        let reason = Some((entry.cause, entry.setting))
            .filter(|it| counts.len() < MAX_SUMS || counts.contains_key(it));
        *counts.entry(reason.unwrap_or_default()).or_default() += 1;
        None
    }

    /// What has been summed up since the last call.
    pub(super) fn take(&mut self) -> Vec<Entry> {
        let sums = self.0.iter_mut().flat_map(|((caller, source), refused)| {
            std::mem::take(&mut refused.counts).into_iter().map(|((cause, setting), count)| Entry {
                caller: caller.clone(),
                source: source.clone(),
                cause,
                setting,
                count: Some(count),
                ..Entry::default()
            })
        });
        sums.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_any_number_of_addresses_is_counted_in_few_lines_and_leaves_callers_theirs() {
        let mut sums = Sums::default();
        let from = |number: u32| Entry {
            source: format!("{}:9", std::net::Ipv4Addr::from(number % 300)),
            ..Entry::default()
        };
        let lines = (0..60_000).filter_map(|number| sums.add(from(number))).count();
        assert_eq!(lines, MAX_SENDERS / 2 * LINES_EACH as usize);
        assert!(sums.add(Entry { caller: "alice".into(), ..from(1) }).is_some());
        let summed = sums.take();
        assert_eq!(summed.len(), MAX_SENDERS / 2 + 1);
        assert_eq!(summed.iter().filter_map(|it| it.count).sum::<u64>(), 60_000 - lines as u64);
        assert!(sums.take().is_empty());
    }
}
