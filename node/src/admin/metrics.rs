//! `/metrics`.

use std::collections::BTreeSet;
use std::sync::Arc;

use a2a_mesh_actors::breaker::Phase;
use a2a_mesh_actors::membership;
use axum::extract::State;
use metrics::gauge;
use metrics_exporter_prometheus::formatting::sanitize_label_value;

use super::{Admin, path_name};

/// Gauges are read from the node when they are asked for, so none can drift.
pub(super) async fn render(State(admin): State<Arc<Admin>>) -> impl axum::response::IntoResponse {
    let service = &admin.service;
    gauge!("a2a_mesh_active_tasks").set(service.active_tasks() as f64);
    for agent in service.agents() {
        let name = &agent.settings.name;
        gauge!("a2a_mesh_agent_available", "agent" => name.clone())
            .set(u8::from(agent.is_available()));
        for (state, turns) in [("running", agent.running()), ("queued", agent.queued())] {
            gauge!("a2a_mesh_agent_turns", "agent" => name.clone(), "state" => state)
                .set(turns as f64);
        }
    }
    for state in membership::State::ALL {
        let peers =
            service.directory().membership().members().filter(|it| it.state == state).count();
        gauge!("a2a_mesh_peers", "state" => state.name()).set(peers as f64);
    }
    for is_relayed in [false, true] {
        let connections = admin.mesh().map_or(0, |mesh| mesh.connections(is_relayed));
        gauge!("a2a_mesh_connections", "path" => path_name(is_relayed)).set(connections as f64);
    }
    (
        [("content-type", "text/plain; version=0.0.4")],
        admin.metrics.render() + &breaker_states(&admin),
    )
}

/// Written out here, because the registry would keep the series of replicas that are gone.
fn breaker_states(admin: &Admin) -> String {
    let service = &admin.service;
    let mut replicas: BTreeSet<_> =
        service.agents().map(|agent| (agent.settings.name.clone(), service.node())).collect();
    replicas.extend(
        service.directory().membership().replicas().map(|it| (it.agent.name.clone(), it.node())),
    );
    let mut text = "# HELP a2a_mesh_breaker_state 1 for the state that a replica's breaker is in\n# TYPE a2a_mesh_breaker_state gauge\n".to_owned();
    for (agent, id) in replicas {
        let (phase, agent, node) = (
            service.gate(&agent, id).phase,
            sanitize_label_value(&agent),
            sanitize_label_value(&admin.name_of(id)),
        );
        for it in Phase::ALL {
            let labels =
                format!(r#"agent="{agent}",node="{node}",node_id="{id}",state="{}""#, it.name());
            text += &format!("a2a_mesh_breaker_state{{{labels}}} {}\n", u8::from(it == phase));
        }
    }
    text
}
