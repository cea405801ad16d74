//! The JSON that openclaw-a2a-gateway serves as its metrics. What a node does not count is zero.

use a2a_mesh_actors::breaker::State;
use serde_json::{Map, Value, json};

use crate::Frontend;

pub(super) fn render(Frontend { service, audit, settings, .. }: &Frontend) -> Value {
    let totals = {
        let mut totals = audit.stats.totals.lock();
        totals.scrapes += 1;
        totals.clone()
    };
    let (active, waiting) = service
        .catalog
        .agents()
        .iter()
        .fold((0, 0), |(active, waiting), it| (active + it.running(), waiting + it.queued()));
    let finished = totals.finished.count;
    let total_ms = totals.duration.as_millis() as u64;
    let peer = |(peer, name): (&String, &String)| {
        let agent = service.catalog.agent(name)?;
        let state = service.placement.health(name, service.node).state;
        let failures = match state {
            State::Closed | State::Recovering => 0,
            State::Desensitized => settings.breaker.soft_threshold,
            State::Open => settings.breaker.failure_threshold,
        };
        let health = if agent.is_available() { "healthy" } else { "unhealthy" };
        Some((
            peer.clone(),
            json!({ "health": health, "circuit": state.name(), "consecutive_failures": failures, "total_retries": 0 }),
        ))
    };
    let mut metrics = json!({
        "protocol": {
            "messages_sent": totals.delegated.count,
            "messages_received": totals.received.count,
            "errors": totals.refused + totals.failed,
            "security_rejections": totals.unauthenticated,
            "loop_rejections": totals.loops,
            "last_send_at": totals.delegated.last,
            "last_receive_at": totals.received.last,
            "acks_sent": 0, "retries": 0, "idempotent_hits": 0, "dead_letters": 0,
        },
        "http": {
            "requests_total": totals.jsonrpc.count + totals.rest.count + totals.scrapes,
            "jsonrpc_requests": totals.jsonrpc.count,
            "rest_requests": totals.rest.count,
            "metrics_requests": totals.scrapes,
            "outbound_requests": totals.delegated.count,
            "security_rejections": totals.unauthenticated,
            "last_request_at": totals.jsonrpc.last.max(totals.rest.last),
        },
        "tasks": {
            "started": finished + active as u64,
            "completed": totals.completed,
            "failed": totals.failed,
            "canceled": totals.canceled,
            "rejected": totals.rejected,
            "timed_out": totals.timed_out,
            "queue_rejections": totals.queue_full,
            "active": active,
            "queue_depth": waiting,
            "finished": finished,
            "total_duration_ms": total_ms,
            "average_duration_ms": (100.0 * total_ms as f64 / finished.max(1) as f64).round() / 100.0,
            "last_finished_at": totals.finished.last,
            "queued": 0, "expired": 0, "max_active_observed": 0, "max_queue_depth_observed": 0,
        },
        "peers": settings.plugin.peers.iter().filter_map(peer).collect::<Map<_, _>>(),
    });
    // A time is absent until it is set.
    let groups = metrics.as_object_mut().into_iter().flat_map(Map::values_mut);
    groups
        .filter_map(Value::as_object_mut)
        .for_each(|group| group.retain(|_, value| !value.is_null()));
    metrics
}
