//! In which order an agent's replicas are offered a turn.

use std::time::Duration;

use a2a_mesh_proto::NodeId;

use crate::breaker::{Health, State};
use crate::rendezvous::{self, unit};

/// Differences in latency below this are noise.
const LATENCY_FLOOR: Duration = Duration::from_millis(5);
/// Below this success rate a replica no longer keeps tasks in its zone.
const FAILING_BELOW: f64 = 0.8;

#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub(crate) node: NodeId,
    pub(crate) is_available: bool,
    pub(crate) is_in_zone: bool,
    pub(crate) health: Health,
    /// The turns that this node knows it to have, for each that it can run at once.
    pub(crate) load: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Choice<'a> {
    pub conversation: &'a str,
    /// Its caller chose the context, so another node may be placing it too, and must agree.
    pub is_shared: bool,
    /// The replica that has, or is about to have, the conversation.
    pub preferred: Option<NodeId>,
    /// How many rounds of offers have found no worker.
    pub round: u32,
    pub entropy: u64,
}

impl Candidate {
    /// From 1 for a replica that never fails and is as quick as `best`, downwards.
    fn quality(&self, best: Option<Duration>) -> f64 {
        let speed = best.zip(self.health.latency).map_or(1.0, |(best, own)| {
            (best + LATENCY_FLOOR).div_duration_f64(own + LATENCY_FLOOR)
        });
        self.health.quality(speed * speed.sqrt())
    }

    fn holds_its_zone(&self) -> bool {
        self.is_in_zone
            && self.load < 1.0
            && self.health.state == State::Closed
            && self.health.success_rate >= FAILING_BELOW
    }
}

/// The best first. A breaker only moves its replica down the list, so the last one that answers
/// still gets the work.
pub(crate) fn order(candidates: &[Candidate], choice: Choice) -> Vec<NodeId> {
    let usable = || candidates.iter().filter(|it| it.is_available);
    let best = usable().filter_map(|it| it.health.latency).min();
    let stays_in_zone = !choice.is_shared && usable().any(Candidate::holds_its_zone);
    let rank = |candidate: &Candidate| {
        let is_open = candidate.health.state == State::Open;
        let is_preferred = choice.preferred == Some(candidate.node) && !is_open;
        let is_admitted = is_preferred || unit(choice.entropy) < candidate.health.capacity;
        let quality = candidate.quality(best);
        let weight = match choice.is_shared {
            // Nodes measure differently, so only a plain difference may count.
            true if quality > 0.25 => 1.0,
            true => quality,
            false => quality / (1.0 + 4.0 * candidate.load),
        };
        let is_full = !choice.is_shared && candidate.load >= 1.0;
        let tier =
            [!is_preferred, is_open, !is_admitted, stays_in_zone && !candidate.is_in_zone, is_full];
        let score = (candidates.len() > 1)
            .then(|| rendezvous::score(choice.conversation, &candidate.node.0, weight));
        (tier, score.unwrap_or_default(), candidate.node)
    };
    let mut ranked: Vec<_> = usable().map(rank).collect();
    ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    ranked.into_iter().map(|(.., node)| node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WELL: Health = Health {
        state: State::Closed,
        capacity: 1.0,
        success_rate: 1.0,
        latency: None,
        recent: crate::breaker::Recent::NONE,
    };
    const OPEN: Health = Health { state: State::Open, capacity: 0.0, ..WELL };

    fn replica(number: u8) -> Candidate {
        let node = NodeId([number; 32]);
        Candidate { node, is_available: true, is_in_zone: true, health: WELL, load: 0.0 }
    }

    fn numbers(candidates: &[Candidate], preferred: Option<u8>) -> Vec<u8> {
        let preferred = preferred.map(|number| NodeId([number; 32]));
        let choice =
            Choice { conversation: "c", is_shared: false, preferred, round: 0, entropy: 1 };
        order(candidates, choice).iter().map(|node| node.0[0]).collect()
    }

    #[test]
    fn a_full_or_distant_or_broken_replica_comes_later_and_one_that_is_away_not_at_all() {
        let candidates = [
            Candidate { is_available: false, ..replica(1) },
            Candidate { health: OPEN, ..replica(2) },
            Candidate { is_in_zone: false, ..replica(3) },
            Candidate { load: 1.0, ..replica(4) },
            replica(5),
        ];
        assert_eq!(numbers(&candidates, None), [5, 4, 3, 2]);
        assert_eq!(numbers(&candidates, Some(3)), [3, 5, 4, 2]);
        assert_eq!(numbers(&candidates, Some(2)), [5, 4, 3, 2]);
    }
}
