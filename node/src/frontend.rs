//! The A2A listener. Each binding decodes a request, calls the one task service, and encodes.

mod auth;
mod body;
mod cards;
mod grpc;
mod jsonrpc;
mod rest;
mod route;
mod sse;

use std::sync::Arc;

use a2a_mesh_actors::service::{Answer, Body, Call, TaskService};
use a2a_mesh_proto::a2a::{self, Content, Operation};
use a2a_mesh_proto::{Binding, Error, ErrorKind, Version};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use ed25519_dalek::SigningKey;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};

use self::auth::Caller;
pub(crate) use self::auth::{ANONYMOUS, Callers};
use self::route::{Endpoint, Route};
use crate::config::{self, Config};
use crate::guard::Guard;

pub(crate) struct Frontend {
    pub(crate) config: Arc<Config>,
    pub(crate) service: Arc<TaskService>,
    pub(crate) callers: Callers,
    pub(crate) files: Guard,
    pub(crate) card_key: SigningKey,
}

/// A request on its way through a binding, once its caller is known.
struct Incoming<'a> {
    head: &'a Parts,
    caller: &'a Caller,
    route: &'a Route<'a>,
    binding: Binding,
    version: Version,
}

impl Frontend {
    pub(crate) async fn serve(self: Arc<Self>, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let prefix = self.config.server.public_url.as_ref().map_or("", |url| url.path());
        let Some(route) = Route::parse(&head, prefix) else {
            let message =
                "nothing is served here; the Agent Card is at /.well-known/agent-card.json";
            return rest::refusal(Version::V1, &ErrorKind::MethodNotFound.because(message));
        };
        match route.endpoint {
            Endpoint::Card { pure } => self.serve_card(&head, &route.target, pure).await,
            Endpoint::Keys => self.serve_keys(),
            Endpoint::JsonRpc => jsonrpc::serve(&self, &head, &route, body).await,
            Endpoint::Rest(path) => rest::serve(&self, &head, &route, path, body).await,
            Endpoint::Grpc(method) => grpc::serve(&self, &head, &route, method, body).await,
        }
    }

    /// Everything between decoding and encoding, which is the same on every binding.
    async fn call(
        &self,
        incoming: &Incoming<'_>,
        request: Result<a2a::Request, Error>,
    ) -> Result<Answer, Error> {
        let operation = request.as_ref().ok().map(a2a::Request::operation);
        let answer = self.dispatch(incoming, request).await;
        count(incoming.binding, incoming.version, operation, answer.as_ref().err());
        answer
    }

    async fn dispatch(
        &self,
        incoming: &Incoming<'_>,
        request: Result<a2a::Request, Error>,
    ) -> Result<Answer, Error> {
        let Incoming { head, version, .. } = *incoming;
        version.check(&stated_version(head))?;
        let mut request = request?;
        self.check_files(&request).await?;
        let last_event =
            Some(header(head, "last-event-id")).filter(|id| !id.is_empty()).map(str::parse);
        let not_an_id = |_| Error::invalid("Last-Event-ID", "is not an id that a stream gave");
        let call = Call {
            caller: incoming.caller.name.clone(),
            is_authenticated: incoming.caller.is_authenticated,
            idempotency_key: (head.headers.get("idempotency-key").filter(|key| !key.is_empty()))
                .map(|key| key.as_bytes().trim_ascii().escape_ascii().to_string()),
            target: incoming.route.target_with(head, request.tenant_mut())?,
            version,
            extensions: extensions(head),
            last_event: last_event.transpose().map_err(not_an_id)?,
        };
        let mut answer = self.service.call(&call, request).await?;
        if let Body::One(response) = &mut answer.body
            && let a2a::Response::Card(card) = &mut **response
        {
            self.publish(card, head, &call.target, version == Version::V1);
        }
        Ok(answer)
    }

    /// A URL is checked even if only the agent will fetch it, since the agent may have no guard.
    async fn check_files(&self, request: &a2a::Request) -> Result<(), Error> {
        let (a2a::Request::Send(send) | a2a::Request::Stream(send)) = request else {
            return Ok(());
        };
        let limit = config::bytes(self.config.limits.max_file_size);
        for (index, part) in send.message.parts.iter().enumerate() {
            let field = || format!("message.parts[{index}]");
            match &part.content {
                Content::Raw(bytes) if bytes.len() > limit => {
                    let problem =
                        format!("{} is larger than limits.max_file_size ({limit} bytes)", field());
                    return Err(ErrorKind::TooLarge.because(problem));
                }
                Content::Url(url) => {
                    _ = self.files.check(url).await.map_err(|why| Error::invalid(&field(), why))?
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn count(binding: Binding, version: Version, operation: Option<Operation>, error: Option<&Error>) {
    metrics::counter!(
        "a2a_mesh_requests_total",
        "binding" => binding.name(),
        "version" => version.name(),
        "operation" => operation.map_or("unknown", Operation::name),
        "outcome" => error.map_or("OK", |error| error.kind.reason()),
    )
    .increment(1);
}

/// Empty if it is absent or not text.
fn header<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn stated_version(head: &Parts) -> String {
    let mut query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    match header(head, "a2a-version") {
        "" => query
            .find(|(key, _)| key.eq_ignore_ascii_case("a2a-version"))
            .unwrap_or_default()
            .1
            .into(),
        stated => stated.into(),
    }
}

fn extensions(head: &Parts) -> Vec<String> {
    let headers =
        Version::ALL.into_iter().flat_map(|it| head.headers.get_all(it.extensions_header()));
    let listed = headers.filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(','));
    listed.map(str::trim).filter(|uri| !uri.is_empty()).map(Into::into).collect()
}

fn with_extensions(mut response: Response, version: Version, active: &[String]) -> Response {
    if let (false, Ok(list)) = (active.is_empty(), active.join(", ").try_into()) {
        response.headers_mut().insert(version.extensions_header(), list);
    }
    response
}

/// A JSON body, with the headers that its status calls for.
fn json_response(status: u16, body: String) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut response = (status, [(CONTENT_TYPE, "application/json")], body).into_response();
    let (name, value) = match status {
        StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (RETRY_AFTER, "1"),
        _ => return response,
    };
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
