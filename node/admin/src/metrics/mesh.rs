//! The gauges about other nodes. If every node had one for each other, they would grow with the square of the mesh.

use a2a_mesh_actors::clock::TimeExt;
use a2a_mesh_actors::{breaker, membership};
use itertools::Itertools;
use jiff::Timestamp;

use super::Page;
use crate::nodes::instances;
use crate::{Admin, path_name};

/// So many core nodes tell of the whole mesh, which leaves one when two are down.
const REPORTERS: usize = 3;
/// Of other nodes' replicas.
const MAX_BREAKERS: usize = 32;

impl Admin {
    pub(super) fn write_mesh(&self, page: &mut Page) {
        self.write_breakers(page);
        self.write_peers(page);
        let here = self.service.node;
        let before =
            self.sources().iter().filter(|it| it.is_core && it.is_up && it.node < here).count();
        if self.is_core() && before < REPORTERS {
            self.write_replicas(page);
            self.write_absences(page);
        }
    }

    fn write_breakers(&self, page: &mut Page) {
        let index = self.service.catalog.index();
        let state_of = |it: &a2a_mesh_actors::catalog::Replica| {
            self.service.placement.health(&it.record().name, it.node).state
        };
        let (own, others): (Vec<_>, Vec<_>) = index
            .all()
            .iter()
            .map(|it| (it, state_of(it)))
            .partition(|(it, _)| it.node == self.service.node);
        let own = own
            .into_iter()
            .flat_map(|(it, state)| breaker::State::ALL.map(|shown| (it, shown, shown == state)));
        let tripped = others.into_iter().filter(|(_, state)| *state != breaker::State::Closed);
        let tripped = tripped
            .sorted_by_key(|(_, state)| *state == breaker::State::Desensitized)
            .take(MAX_BREAKERS);
        page.gauge("breaker_state", "1 for the state that a replica's breaker is in");
        for (replica, state, is_in_it) in own.chain(tripped.map(|(it, state)| (it, state, true))) {
            let node = self.audit.name_of(replica.node);
            let labels = [
                ("agent", &*replica.record().name),
                ("node", &node),
                ("node_id", &replica.node.short()),
                ("state", state.name()),
            ];
            page.sample(&labels, is_in_it.into());
        }
    }

    fn write_replicas(&self, page: &mut Page) {
        let index = self.service.catalog.index();
        let is_drained = |node| match self.service.directory.membership().get(node) {
            Some(member) => member.verified.record.drained,
            None => self.service.catalog.is_drained(),
        };
        page.gauge("replicas", "Each agent's replicas in the whole mesh");
        for (agent, replicas) in index.all().iter().into_group_map_by(|it| &it.record().name) {
            let available = replicas.iter().filter(|it| it.is_available()).count();
            let drained =
                replicas.iter().filter(|it| !it.is_available() && is_drained(it.node)).count();
            let unavailable = replicas.len() - available - drained;
            for (state, count) in
                [("available", available), ("drained", drained), ("unavailable", unavailable)]
            {
                page.sample(&[("agent", agent), ("state", state)], count as f64);
            }
        }
    }

    /// By this an alert tells a planned restart from a loss.
    fn write_absences(&self, page: &mut Page) {
        page.gauge("node_away_seconds", "How long a member has been down");
        for (node, instance) in instances(&self.nodes()) {
            let Some(seen) = node.last_seen else { continue };
            let reason = match &*node.state {
                _ if node.drained => "drained",
                "left" => "stopped",
                state => state,
            };
            let away = seen.time_to(Timestamp::now()).as_secs();
            // Not `role`, which is a label of the target.
            let labels = [("node", &*instance), ("reason", reason), ("node_role", &node.role)];
            page.sample(&labels, away as f64);
        }
    }

    fn write_peers(&self, page: &mut Page) {
        page.gauge("peers", "Known peers");
        for state in membership::State::ALL {
            let peers = self
                .service
                .directory
                .membership()
                .members()
                .filter(|it| it.state == state)
                .count();
            page.sample(&[("state", state.name())], peers as f64);
        }
        page.gauge("connections", "Open connections to peers");
        for is_relayed in [false, true] {
            page.sample(
                &[("path", path_name(is_relayed))],
                self.mesh().map_or(0, |mesh| mesh.connections(is_relayed)) as f64,
            );
        }
    }
}
