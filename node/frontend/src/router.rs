//! The routes of the A2A listener.

use std::sync::Arc;

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_proto::{ErrorKind, Version};
use axum::Router;
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodRouter, any, delete, get, post};
use http::request::Parts;
use http::{Method, Uri};

use super::cards::CardForm;
use super::paths::{JSONRPC, KEYS, REST};
use super::plugin::Route;
use super::sign_in::METADATA;
use super::{Endpoint, Frontend, browsers, rest};

type Shared = Arc<Frontend>;

/// The node itself, an agent and a skill each have a base URL with the same routes below it.
const BASES: [&str; 3] = ["", "/agents/{agent}", "/skills/{skill}"];
const CARD_NAMES: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
const USUAL_CARD: CardForm = CardForm { is_pure: false, has_grpc: false };

pub fn router(frontend: Shared) -> Router {
    let mut router = under("").fallback(not_found);
    // A proxy in front may or may not have removed the path of `server.public_url`.
    if let prefix = prefix(&frontend)
        && !prefix.is_empty()
    {
        router = under(prefix).fallback_service(router.with_state(frontend.clone()));
    }
    let origins = frontend.settings.server.cors_origins.clone();
    let router =
        router.layer(from_fn_with_state(frontend.clone(), before_routing)).with_state(frontend);
    if origins.is_empty() { router } else { router.layer(browsers::layer(origins)) }
}

fn prefix(frontend: &Frontend) -> &str {
    frontend.settings.server.public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'))
}

fn under(prefix: &str) -> Router<Shared> {
    let pushes = format!("{prefix}/a2a/push");
    let task_in = below(&pushes);
    let metadata =
        get(async |State(frontend): State<Shared>, head: Parts| frontend.serve_metadata(&head));
    let catalog = get(async |State(frontend): State<Shared>, head: Parts| {
        frontend.serve_catalog(&head).await
    });
    let mut router = Router::new()
        // The prefix is the operator's text, in which `:` and `*` mean nothing.
        .without_v07_checks()
        .route(&format!("{prefix}/agents"), catalog.clone())
        .route(&format!("{prefix}/agents/"), catalog)
        .route(&format!("{prefix}/mcp"), any(to(|_| Endpoint::Mcp)))
        .route(&format!("{prefix}/mcp/"), any(to(|_| Endpoint::Mcp)))
        .route(&format!("{prefix}{METADATA}"), metadata.clone())
        .route(&format!("{prefix}{METADATA}/{{*resource}}"), metadata)
        .route(&format!("{prefix}/a2a/send"), post(to(|_| Endpoint::Plugin(Route::Send))))
        .route(&format!("{pushes}/register"), post(to(|_| Endpoint::Plugin(Route::Register))))
        .route(
            &format!("{pushes}/{{task}}"),
            delete(to(move |uri| Endpoint::Plugin(Route::Unregister(task_in(uri)[1..].into())))),
        );
    for base in BASES.map(|base| format!("{prefix}{base}")) {
        for (path, route) in at_a_base() {
            let path = format!("{base}{path}");
            router = router.route(&format!("{path}/"), route.clone());
            if !path.is_empty() {
                router = router.route(&path, route);
            }
        }
        let rest = format!("{base}{REST}");
        let call_in = below(&rest);
        router = router
            .route(&format!("{rest}/{{*call}}"), any(to(move |uri| Endpoint::Rest(call_in(uri)))));
    }
    router.method_not_allowed_fallback(wrong_method)
}

/// Each is served with and without a last slash.
fn at_a_base() -> Vec<(String, MethodRouter<Shared>)> {
    let mut routes = vec![
        (String::new(), card(USUAL_CARD).post(to(|_| Endpoint::JsonRpc))),
        (JSONRPC.into(), post(to(|_| Endpoint::JsonRpc))),
        (KEYS.into(), get(async |State(frontend): State<Shared>| frontend.serve_keys())),
    ];
    routes.extend(CARD_NAMES.map(|name| (name.into(), card(USUAL_CARD))));
    for (folder, is_pure) in [("/a2a/grpc", false), ("/a2a/1.0", true)] {
        let names = [""].into_iter().chain(CARD_NAMES);
        routes.extend(
            names.map(|name| {
                (format!("{folder}{name}"), card(CardForm { is_pure, has_grpc: true }))
            }),
        );
    }
    routes
}

/// Gives what a path has after the route `pattern`, still percent-encoded and with no last slash.
fn below(pattern: &str) -> impl Fn(&Uri) -> String + Clone + use<> {
    let depth = pattern.matches('/').count();
    move |uri| {
        format!(
            "/{}",
            uri.path().splitn(depth + 2, '/').last().unwrap_or_default().trim_end_matches('/')
        )
    }
}

fn card(form: CardForm) -> MethodRouter<Shared> {
    get(async move |State(frontend): State<Shared>, InUrl(target), head: Parts| {
        frontend.serve_card(&head, &target, form).await
    })
}

/// The handler of the `endpoint` that a URL names.
fn to(
    endpoint: impl Fn(&Uri) -> Endpoint + Clone + Send + Sync + 'static,
) -> impl Fn(State<Shared>, InUrl, Request) -> futures::future::BoxFuture<'static, Response>
+ Clone
+ Send
+ Sync
+ 'static {
    move |State(frontend), InUrl(target), request| {
        Box::pin(frontend.serve(target, endpoint(request.uri()), request))
    }
}

/// gRPC is known by its content type, whatever its path. The path of the plugin's metrics is a
/// setting, and may be any text.
async fn before_routing(State(frontend): State<Shared>, request: Request, next: Next) -> Response {
    let content_type = request.headers().get("content-type").map(|it| it.as_bytes());
    let metrics = frontend.settings.plugin.metrics_path.as_str();
    let path = request.uri().path();
    let is_metrics = !metrics.is_empty()
        && (path == metrics || path.strip_prefix(prefix(&frontend)) == Some(metrics));
    let endpoint = if content_type.is_some_and(|it| it.starts_with(b"application/grpc")) {
        Endpoint::Grpc
    } else if is_metrics && request.method() == Method::GET {
        Endpoint::Plugin(Route::Metrics)
    } else {
        return next.run(request).await;
    };
    Box::pin(frontend.serve(Target::Default, endpoint, request)).await
}

/// The target that a route's base names.
struct InUrl(Target);

impl FromRequestParts<Shared> for InUrl {
    type Rejection = Response;

    async fn from_request_parts(head: &mut Parts, state: &Shared) -> Result<Self, Response> {
        let Ok(parameters) = RawPathParams::from_request_parts(head, state).await else {
            return Err(not_found(head.uri.clone()).await);
        };
        Ok(Self(match parameters.iter().next() {
            Some(("agent", name)) => Target::Agent(name.into()),
            Some(("skill", id)) => Target::Skill(id.into()),
            _ => Target::Default,
        }))
    }
}

async fn not_found(uri: Uri) -> Response {
    // JavaScript's SDKs resolve the card's path against the base, and so drop its last segment.
    let path = uri.path();
    let message = if ["/agents/.well-known/", "/skills/.well-known/"]
        .iter()
        .any(|it| path.contains(it))
    {
        "no card is served here; a base URL must end in a slash, as /agents/<name>/ does"
    } else if ["/healthz", "/readyz", "/metrics"].contains(&path) {
        "this is the A2A listener; that path is served at admin.listen"
    } else {
        "nothing is served here; an agent's base URL is /agents/<name>/, and the node's own is /"
    };
    rest::refusal(Version::V1, &ErrorKind::MethodNotFound.because(message))
}

async fn wrong_method(method: Method) -> Response {
    let message = format!("this path takes no {method}; the header Allow names what it takes");
    rest::refusal(Version::V1, &ErrorKind::MethodNotFound.because(message))
}
