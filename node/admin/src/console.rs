//! The console's files. They hold nothing of the mesh, so they need no token.

use std::borrow::Cow;

use a2a_mesh_common::media::media_type;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use http::StatusCode;

/// Should a caller's text ever be taken for markup, it could still load and run nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! embed {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed!(
    "index.html" "console.css" "agents.js" "api.js" "cancel.js" "charts.js" "conversation.js" "counts.js" "dom.js" "login.js"
    "main.js" "map.js" "poll.js" "search.js" "send.js" "summary.js" "task.js" "tasks.js" "view.js"
);

pub(super) async fn page() -> Response {
    file(Path("index.html".into())).await
}

pub(super) async fn file(Path(name): Path<String>) -> Response {
    let Some((name, embedded)) = FILES.iter().find(|(known, _)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    // Lets whoever works on the page see a change without a build.
    let folder = std::env::var_os("A2A_MESH_CONSOLE_DIR").filter(|_| cfg!(debug_assertions));
    let edited = folder
        .and_then(|folder| std::fs::read_to_string(std::path::Path::new(&folder).join(name)).ok());
    let media_type = format!("{}; charset=utf-8", media_type(name));
    let headers = [
        ("content-type", &*media_type),
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cache-control", "no-cache"),
    ];
    (headers, edited.map_or(Cow::Borrowed(*embedded), Cow::Owned)).into_response()
}
