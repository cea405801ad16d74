//! The keys by which an `a2a` agent has many replicas on one node.

use std::time::Duration;

use url::Url;

use super::AgentConfig;

/// How often a pool looks at who has come and gone.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const SHORTEST_LEASE: Duration = Duration::from_secs(1);
const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);

pub(crate) enum PoolSettings {
    Registered,
    /// Each address of this URL's host.
    EachAddress(Url),
}

impl PoolSettings {
    /// Absent for an agent with one replica here.
    pub(crate) fn of(agent: &AgentConfig) -> Result<Option<Self>, &'static str> {
        match (&agent.register, &agent.card_url) {
            (Some(_), Some(_)) => Err("has both register and a card_url; remove one"),
            (Some(it), _) if !(SHORTEST_LEASE..=LONGEST_LEASE).contains(&it.lease) => {
                Err("needs a register.lease from 1s to 24h")
            }
            (_, Some(url)) if agent.each_address && url.domain().is_some() => {
                Ok(Some(Self::EachAddress(url.clone())))
            }
            _ if agent.each_address => {
                Err("has each_address, so it needs a card_url with a DNS name")
            }
            (register, _) => Ok(register.as_ref().map(|_| Self::Registered)),
        }
    }

    /// How often the node asks the backend how it is. A pool asks each replica only every `probe_interval`.
    pub(crate) fn probe_interval(agent: &AgentConfig) -> Duration {
        match Self::of(agent) {
            Ok(Some(_)) => agent.probe_interval.min(LOOK_EVERY),
            _ => agent.probe_interval,
        }
    }
}
