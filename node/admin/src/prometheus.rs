//! One scrape config for a whole mesh: HTTP service discovery, and peers' metrics through the mesh.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::Response;
use http::header::HOST;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::nodes::instances;
use super::orders::Order;
use super::{Admin, NodeEntry, Refusal, metrics, refusal};

/// Half of Prometheus's default timeout, so that it hears why a scrape failed.
const SCRAPE_WAIT: Duration = Duration::from_secs(5);

/// Dead members are listed too: their failing scrape is what an alert sees.
pub(super) async fn targets(
    State(admin): State<Arc<Admin>>,
    headers: HeaderMap,
) -> Json<Vec<Value>> {
    let here = headers
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .map_or_else(|| admin.settings.admin.listen.to_string(), Into::into);
    let nodes = admin.nodes();
    let target = |(node, instance): (&NodeEntry, String)| {
        let id = hex::encode(node.id.0);
        let (address, path) = match &node.admin_address {
            Some(address) => (address, "/metrics".into()),
            None => (&here, format!("/prometheus/nodes/{id}")),
        };
        json!({ "targets": [address], "labels": { "instance": instance, "zone": node.zone, "role": node.role, "__metrics_path__": path } })
    };
    // Peers give their metrics to core nodes only.
    let can_scrape = |(node, _): &(&NodeEntry, _)| admin.is_core() || node.id == admin.service.node;
    Json(instances(&nodes).filter(can_scrape).map(target).collect())
}

pub(super) async fn scrape(
    State(admin): State<Arc<Admin>>,
    Path(id): Path<String>,
) -> Result<Response, Refusal> {
    let source = admin.sources().into_iter().find(|it| hex::encode(it.node.0) == id);
    let source = source.ok_or_else(|| refusal(StatusCode::NOT_FOUND, "no member has this id"))?;
    if !source.is_up {
        return Err(refusal(StatusCode::SERVICE_UNAVAILABLE, "the node is down"));
    }
    let text = admin.ask(source.node, &Order::Metrics, SCRAPE_WAIT).await;
    text.map(metrics::respond).map_err(|why| refusal(StatusCode::BAD_GATEWAY, why))
}
