//! One scrape config for a whole mesh: HTTP service discovery, and peers' metrics through the mesh.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::Response;
use http::header::HOST;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::{Admin, Refusal, metrics, refusal, views};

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
    let Json(nodes) = views::nodes(State(admin.clone())).await;
    let mut namesakes = HashMap::<_, usize>::new();
    nodes.iter().for_each(|node| *namesakes.entry(&node.name).or_default() += 1);
    let target = |node: &views::NodeEntry| {
        let id = hex::encode(node.id.0);
        let instance = if namesakes[&node.name] > 1 {
            format!("{}-{id:.8}", node.name)
        } else {
            node.name.clone()
        };
        let (address, path) = match &node.admin_address {
            Some(address) => (address, "/metrics".into()),
            None => (&here, format!("/prometheus/nodes/{id}")),
        };
        json!({ "targets": [address], "labels": { "instance": instance, "zone": node.zone, "role": node.role, "__metrics_path__": path } })
    };
    // Peers give their metrics to core nodes only.
    let can_scrape = |node: &&views::NodeEntry| {
        admin.settings.invited_as.is_none() || node.id == admin.service.node
    };
    Json(nodes.iter().filter(can_scrape).map(target).collect())
}

pub(super) async fn scrape(
    State(admin): State<Arc<Admin>>,
    Path(id): Path<String>,
) -> Result<Response, Refusal> {
    if id == hex::encode(admin.service.node.0) {
        return Ok(metrics::render(State(admin)).await);
    }
    let directory = &admin.service.directory;
    let member = directory
        .membership()
        .members()
        .find(|it| hex::encode(it.node().0) == id)
        .map(|it| (it.node(), it.is_up()));
    let (node, is_up) =
        member.ok_or_else(|| refusal(StatusCode::NOT_FOUND, "no member has this id"))?;
    if !is_up {
        return Err(refusal(StatusCode::SERVICE_UNAVAILABLE, "the node is down"));
    }
    match tokio::time::timeout(SCRAPE_WAIT, async {
        directory.session(node).await?.metrics().await
    })
    .await
    {
        Ok(Ok(text)) => Ok(metrics::respond(text)),
        Ok(Err(why)) => Err(refusal(StatusCode::BAD_GATEWAY, why)),
        Err(_) => Err(refusal(StatusCode::BAD_GATEWAY, "the node does not answer")),
    }
}
