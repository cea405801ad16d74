//! The callers' webhooks. Each task has its own, whose URL ends in the number of its order.

use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_mesh_proto::a2a::{Item, TaskState};
use axum::extract::{Path, State};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::network::RUNNER;

pub(super) struct Receivers {
    port: u16,
    /// By order, the states that its webhook has been told of.
    heard: Mutex<BTreeMap<usize, Vec<TaskState>>>,
}

impl Receivers {
    pub(super) async fn serve() -> std::io::Result<Arc<Self>> {
        let listener = TcpListener::bind((RUNNER, 0)).await?;
        let this = Arc::new(Self { port: listener.local_addr()?.port(), heard: Mutex::default() });
        let router = Router::new().route("/{order}", post(receive)).with_state(this.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(this)
    }

    pub(super) fn url(&self, order: usize) -> String {
        format!("http://{RUNNER}:{}/{order}", self.port)
    }

    pub(super) fn heard(&self, order: usize) -> Vec<TaskState> {
        self.heard.lock().get(&order).cloned().unwrap_or_default()
    }
}

async fn receive(
    State(receivers): State<Arc<Receivers>>,
    Path(order): Path<usize>,
    Json(item): Json<Item>,
) {
    receivers.heard.lock().entry(order).or_default().extend(item.state());
}
