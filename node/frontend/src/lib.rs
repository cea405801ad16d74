//! The A2A listener. Each binding decodes a request, calls the service, and encodes.

mod auth;
mod body;
mod browsers;
mod cards;
mod catalog;
mod delegation;
mod grpc;
mod issuers;
mod jsonrpc;
mod key_upkeep;
pub mod mcp;
mod memory;
mod paths;
mod plugin;
mod rest;
mod router;
pub mod settings;
mod sign_in;
mod sse;
mod tools;
mod webhooks;

use std::sync::Arc;

use a2a_mesh_actors::admission::count_refusal;
use a2a_mesh_actors::catalog::Target;
use a2a_mesh_actors::service::{Answer, Body, Call, ItemStream, Service};
use a2a_mesh_audit::{Audit, Entry};
use a2a_mesh_common::lineage::OpenClawSessions;
use a2a_mesh_common::screen::Screen;
use a2a_mesh_common::signer::Signer;
use a2a_mesh_common::source::{method_and_path, source};
use a2a_mesh_proto::a2a::{self, Operation};
use a2a_mesh_proto::{Binding, Error, ErrorKind, Setting, TaskId, Version};
use arc_swap::ArcSwap;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};

use self::auth::Caller;
pub use self::auth::Callers;
use self::body::Visit;
use self::cards::CardForm;
pub use self::key_upkeep::KeyUpkeep;
pub use self::router::router;
pub use self::webhooks::HttpWebhooks;
use crate::settings::Settings;

pub struct Frontend {
    pub settings: Settings,
    pub service: Arc<Service>,
    pub callers: ArcSwap<Callers>,
    pub screen: Arc<Screen>,
    pub audit: Arc<Audit>,
    pub sessions: OpenClawSessions,
    pub signer: Signer,
    /// Keeps the names of conversations from the agents that they are delegated to.
    pub conversation_key: [u8; 32],
}

/// A request on its way through the frontend.
#[derive(Clone, Copy)]
struct Incoming<'a> {
    head: &'a Parts,
    visit: &'a Visit,
    /// What the URL names.
    target: &'a Target,
}

/// What only a caller may use.
enum Endpoint {
    JsonRpc,
    /// With the rest of the path, as it came.
    Rest(String),
    Grpc,
    Mcp,
    Plugin(plugin::Route),
}

impl Frontend {
    /// Serves what only a caller may use.
    async fn serve(
        self: Arc<Self>,
        target: Target,
        endpoint: Endpoint,
        request: Request,
    ) -> Response {
        let (head, body) = request.into_parts();
        let (visit, body) = self.receive(&head, body).await;
        self.note_token(visit.caller.as_deref(), &head);
        let incoming = Incoming { head: &head, visit: &visit, target: &target };
        let response = match endpoint {
            Endpoint::JsonRpc => jsonrpc::serve(&self, incoming, body).await,
            Endpoint::Rest(path) => rest::serve(&self, incoming, &path, body).await,
            Endpoint::Grpc => grpc::serve(&self, incoming, body).await,
            Endpoint::Mcp => Box::pin(tools::serve(&self, incoming, body)).await,
            Endpoint::Plugin(route) => Box::pin(plugin::serve(&self, incoming, route, body)).await,
        };
        memory::counted(self.challenge(&head, response), visit.memory)
    }

    fn note_token(&self, caller: Option<&Caller>, head: &Parts) {
        if let Some(token) = caller.and_then(|it| it.token.as_ref()) {
            self.audit.tokens.note(token, head.extensions.get());
        }
    }

    /// Everything between decoding and encoding, which is the same on every binding.
    async fn call(
        &self,
        incoming: Incoming<'_>,
        (binding, version): (Binding, Version),
        request: Result<a2a::Request, Error>,
    ) -> Result<Answer, Error> {
        let operation = request.as_ref().ok().map(a2a::Request::operation);
        let task = TaskId::from(request.as_ref().map_or("", a2a::Request::task_id));
        let answer = self.answer(incoming, (binding, version), request).await;
        let operation_name = operation.map_or("unknown", Operation::name);
        metrics::counter!(
            "a2a_mesh_requests_total",
            "binding" => binding.name(),
            "version" => version.name(),
            "operation" => operation_name,
            "outcome" => answer.as_ref().map_or_else(|error| error.kind.reason(), |_| "OK"),
        )
        .increment(1);
        if let Err(error) = &answer {
            let named =
                operation.map_or_else(|| method_and_path(incoming.head), |_| operation_name.into());
            self.note_refusal(
                incoming.head,
                incoming.visit.name(),
                &named,
                incoming.target,
                &task,
                error,
            );
        }
        let mut totals = self.audit.stats.totals.lock();
        match binding {
            Binding::JsonRpc => totals.jsonrpc.add(),
            Binding::Rest => totals.rest.add(),
            Binding::Grpc => {}
        }
        if answer.is_ok() && operation.is_some_and(Operation::hands_a_turn) {
            totals.received.add();
        }
        answer
    }

    async fn answer(
        &self,
        incoming: Incoming<'_>,
        (binding, version): (Binding, Version),
        request: Result<a2a::Request, Error>,
    ) -> Result<Answer, Error> {
        let Incoming { head, visit, target } = incoming;
        if visit.caller.is_some() {
            version.check(&stated_version(head))?;
        }
        let mut request = request?;
        let stream =
            request.operation().streams().then(|| visit.caller()?.open_stream()).transpose()?;
        let last_event =
            Some(header(head, "last-event-id")).filter(|id| !id.is_empty()).map(str::parse);
        let not_an_id = |_| Error::invalid("Last-Event-ID", "is not an id that a stream gave");
        let call = Call {
            idempotency_key: (head.headers.get("idempotency-key").filter(|key| !key.is_empty()))
                .map(|key| key.as_bytes().trim_ascii().escape_ascii().to_string()),
            version,
            extensions: extensions(head),
            last_event: last_event.transpose().map_err(not_an_id)?,
            ..self.call_to(incoming, paths::with_tenant(target, head, request.tenant_mut())?)?
        };
        let Answer { body, extensions } = match request {
            a2a::Request::ExtendedCard(_) if !call.is_authenticated => {
                let problem = "this node has no callers, and so no extended card";
                return Err(ErrorKind::UnsupportedOperation.because(problem));
            }
            _ => self.dispatch(&call, request).await?,
        };
        let body = match body {
            Body::Stream(items) => {
                let items = items.map(move |item| (item, &stream).0).boxed();
                Body::Stream(match visit.caller()?.expiry() {
                    Some(expiry) => until(expiry, items),
                    None => items,
                })
            }
            Body::One(mut response) => {
                if let a2a::Response::Card(card) = &mut *response {
                    let form = CardForm {
                        is_pure: version == Version::V1,
                        has_grpc: binding == Binding::Grpc,
                    };
                    self.publish(card, head, &call.target, form);
                }
                Body::One(response)
            }
        };
        Ok(Answer { body, extensions })
    }

    fn call_to(
        &self,
        Incoming { head, visit, .. }: Incoming<'_>,
        target: Target,
    ) -> Result<Call, Error> {
        let caller = visit.caller()?;
        Ok(Call {
            caller: caller.name.clone(),
            groups: caller.who().groups.into(),
            token: caller.user.as_ref().map(|it| it.token.clone()),
            is_authenticated: caller.token.is_some() || caller.user.is_some(),
            target,
            headers: self.screen.headers(|name| head.headers.get(name)?.to_str().ok()),
            source: source(head),
            memory: visit.memory.clone(),
            ..Call::default()
        })
    }

    /// The one way from any frontend to the service.
    async fn dispatch(&self, call: &Call, request: a2a::Request) -> Result<Answer, Error> {
        let operation = request.operation();
        let task_id = request.task_id().to_owned();
        let is_change = matches!(operation, Operation::Cancel | Operation::DeletePush)
            || request.push_config().is_some();
        let answer = async {
            if let a2a::Request::Send(send) | a2a::Request::Stream(send) = &request {
                self.screen.check(&send.message).await?;
            }
            self.service.caller_side.call(call, request).await
        };
        let answer = answer.await.inspect_err(|_| {
            if operation.hands_a_turn() {
                self.audit.stats.turn_refused();
            }
        })?;
        self.audit.callers.count(&call.caller, |counts| {
            counts.served += 1;
            counts.turns += u64::from(operation.hands_a_turn());
        });
        if is_change {
            let caller = call.caller.clone();
            let source = call.source.clone();
            let agent = format!("{:.80}", call.target.tenant());
            self.audit.called(Entry {
                caller,
                source,
                operation: operation.name().into(),
                agent,
                task_id,
                ..Entry::default()
            });
        }
        Ok(answer)
    }

    fn note_refusal(
        &self,
        head: &Parts,
        caller: &str,
        operation: &str,
        target: &Target,
        task: &TaskId,
        error: &Error,
    ) {
        match error.setting {
            // The service counts its own, since peers meet them too.
            None | Some(Setting::MaxQueued | Setting::MaxActiveTasks) => {}
            Some(setting) => count_refusal(setting.label()),
        }
        self.audit.callers.count(caller, |counts| match error.kind {
            ErrorKind::Overloaded => counts.limited += 1,
            _ => counts.refused += 1,
        });
        let entry = Entry {
            caller: caller.into(),
            source: source(head),
            operation: operation.into(),
            agent: format!("{:.80}", target.tenant()),
            task_id: if task.is_minted() { task.to_string() } else { String::new() },
            ..Entry::default()
        };
        self.audit.refused(entry, error.kind, error.setting);
    }
}

/// Ends `items` with the error of `end`, if that comes first.
fn until(end: impl Future<Output = Error> + Send + 'static, items: ItemStream) -> ItemStream {
    Box::pin(async_stream::stream! {
        let mut items = items.take_until(Box::pin(end));
        while let Some(item) = items.next().await {
            yield item;
        }
        if let Some(error) = items.take_result() {
            yield Err(error);
        }
    })
}

/// The Go SDK names itself only by its HTTP library.
fn is_from_go(head: &Parts) -> bool {
    header(head, "user-agent").starts_with("Go-http-client/")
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

/// The same for a `body` that tells of `error`.
fn error_response(status: u16, error: &Error, body: String) -> Response {
    let mut response = json_response(status, body);
    if let Some(seconds) = error.retry_after {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}
