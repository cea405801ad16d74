//! `/healthz`: whether the node needs a restart.

use std::sync::Arc;

use a2a_mesh_actors::chores::Chores;
use a2a_mesh_store::NodeStore;
use axum::Router;
use axum::routing::get;
use http::StatusCode;

pub(super) fn router(chores: Chores, store: Arc<dyn NodeStore>) -> Router {
    Router::new().route("/healthz", get(async move || check(&chores, &*store)))
}

fn check(chores: &Chores, store: &dyn NodeStore) -> (StatusCode, String) {
    let mut dead = chores.dead();
    dead.extend(store.is_dead().then(|| "the store's writer".into()));
    if dead.is_empty() {
        (StatusCode::OK, "ok\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, format!("dead: {}\n", dead.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use a2a_mesh_common::data_dir::DataDir;
    use a2a_mesh_store::FolderStore;
    use axum::body::{Body, to_bytes};
    use tokio_util::sync::CancellationToken;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_chore_that_keeps_crashing_fails_the_check_and_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let (_, store) = FolderStore::open(&DataDir::open(folder.path()).unwrap(), false).unwrap();
        let chores = Chores::start().await.unwrap();
        let router = router(chores.clone(), Arc::new(store));
        let ask = async || {
            let request = http::Request::get("/healthz").body(Body::empty()).unwrap();
            let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
            (head.status.as_u16(), to_bytes(body, 100).await.unwrap())
        };
        assert_eq!(ask().await, (200, "ok\n".into()));
        chores.run("sweep", &CancellationToken::new(), (), async |()| panic!("planted"));
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert_eq!(ask().await, (503, "dead: sweep\n".into()));
    }
}
