//! A client for any A2A agent, in any version and binding. The `a2a` backend and the client
//! commands share it.

mod bindings;
mod card;
mod conversation;
mod credentials;
mod ending;
mod events;
mod grpc;
mod hosts;
mod http;
mod json;
mod metered;
mod pace;
mod question;
mod ranking;
mod reader;
mod transport;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::http::HeaderValue;
use a2a_mesh_actors::memory::MemoryScope;
use a2a_mesh_common::guard::AllowList;
use a2a_mesh_common::http_client;
use a2a_mesh_proto::a2a::{AgentCard, Operation, Request, Response, Task, TaskRequest};
use a2a_mesh_proto::card::KeyPlace;
use a2a_mesh_proto::{Error, ErrorKind, FileBytes, Version};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use url::Url;

pub use self::conversation::{Following, News};
pub use self::credentials::{Credentials, OAuth, OAuthSettings, User};
pub use self::ending::{Doubt, Ending};
pub use self::events::{Event, read as read_events};
pub use self::hosts::is_same_host;
use self::http::Pools;
pub use self::http::asked_pause;
use self::pace::Pace;
pub use self::question::Question;
use self::ranking::History;
pub use self::reader::Heard;
pub use self::transport::Transport;

/// For calls that an agent answers without working.
const QUICK_CALL: Duration = Duration::from_secs(30);
/// Shaped as a UUID, which some agents insist on.
const NO_TASK: &str = "00000000-0000-4000-8000-000000000000";
const UNWELCOME: &str = "the agent refuses this node's credentials (401); correct them";

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// The agent provably did not take the call, so it may be made again.
    #[error("{0}")]
    NotSent(String),
    /// The agent answered with an error.
    #[error("{0}")]
    Refused(Error),
    /// The agent may have taken the call.
    #[error("{0}")]
    Unknown(String),
    /// The agent did not take the call, and wants to be left alone for a while.
    #[error("{reason}")]
    Busy { reason: String, pause: Option<Duration> },
    /// The agent may have taken the call. In a stream, the next event may be read again.
    #[error("the agent's answer is not A2A: {0}")]
    Unreadable(String),
}

type Responses = BoxStream<'static, Result<Response, CallError>>;

#[derive(Clone, Debug)]
pub struct ClientSettings {
    /// The card's URL, or one that it can be found from.
    pub url: Url,
    /// The one address of its host that is called. Absent means any.
    pub address: Option<IpAddr>,
    pub credentials: Arc<Credentials>,
    /// A 401 is about these credentials, and not about a caller. The call is then one that was not sent.
    pub checks_credentials: bool,
    pub file_bytes: FileBytes,
    /// These two override the card.
    pub protocol: Option<Version>,
    pub streaming: Option<bool>,
    pub poll_interval: Duration,
    /// How long polls may fail before a task counts as lost.
    pub lost_after: Duration,
    pub max_response_bytes: usize,
    /// Where the card may send calls, beside the host of `url`.
    pub elsewhere: AllowList,
    pub origin: Origin,
    pub tls: rustls::ClientConfig,
}

/// Where a client's URL comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Configured,
    /// A node's base, which is called directly even if its card names a proxy in front of it.
    Node,
    /// Nobody vouches for it, so even its own host is guarded.
    Discovered,
    /// Its own host is guarded too, but gets the credentials: whoever gave it has the agent's token.
    Registered,
}

/// What goes with a call, mostly in its headers.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    pub extensions: Vec<String>,
    pub idempotency_key: Option<HeaderValue>,
    /// Those that are passed on from a caller.
    pub headers: BTreeMap<String, String>,
    pub user: Option<Arc<User>>,
    /// Covers an answer as it is read.
    pub memory: MemoryScope,
}

/// An agent's card, and what follows from it.
pub struct Discovery {
    pub url: Url,
    /// The card as it was served.
    pub text: Bytes,
    pub card: AgentCard,
    pub transports: Vec<Transport>,
    key_place: Option<KeyPlace>,
    etag: Option<HeaderValue>,
    histories: Mutex<Vec<History>>,
}

impl Discovery {
    pub fn best_transport(&self) -> Option<&Transport> {
        self.transports.get(self.order().first()?.0)
    }

    /// The transports' indexes, best first. A guess is a last resort unless its last call worked.
    fn order(&self) -> Vec<(usize, bool)> {
        let histories = self.histories.lock();
        let is_last_resort =
            |index: usize| self.transports[index].is_guess && !histories[index].works();
        let mut order: Vec<_> =
            ranking::rank(&histories).into_iter().map(|it| (it, is_last_resort(it))).collect();
        order.sort_by_key(|(_, is_last_resort)| *is_last_resort);
        order
    }
}

pub struct Client {
    settings: ClientSettings,
    /// Whether the agent took the credentials of the last call that it answered.
    is_welcome: Mutex<Option<bool>>,
    web: Pools,
    /// gRPC needs HTTP/2 from the first byte.
    http2: Pools,
    discovery: Mutex<Option<Arc<Discovery>>>,
    pace: Mutex<Pace>,
}

impl Client {
    pub fn new(settings: ClientSettings) -> reqwest::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            is_welcome: Mutex::default(),
            web: Pools::new(&settings, http_client::builder)?,
            http2: Pools::new(&settings, |tls| http_client::builder(tls).http2_prior_knowledge())?,
            discovery: Mutex::default(),
            pace: Mutex::default(),
            settings,
        }))
    }

    /// Fails if the agent has asked for a pause that is not over.
    pub fn check_pause(&self) -> Result<(), CallError> {
        let Some(pause) = self.pace.lock().pause(Instant::now()) else { return Ok(()) };
        Err(CallError::Busy { reason: "it has asked for a pause".into(), pause: Some(pause) })
    }

    /// Takes note if `error` asks for a pause, and gives it the length that will be kept.
    fn paced(&self, error: CallError, is_poll: bool) -> CallError {
        let (reason, asked) = match error {
            CallError::Busy { reason, pause } => (reason, pause),
            CallError::Refused(it) if it.kind == ErrorKind::Overloaded => (it.message, None),
            CallError::Refused(it)
                if it.kind == ErrorKind::Unauthenticated && self.is_unwelcome() =>
            {
                return CallError::NotSent(UNWELCOME.into());
            }
            other => return other,
        };
        let pause = self.pace.lock().refused(asked, is_poll, Instant::now());
        CallError::Busy { reason, pause: Some(pause) }
    }

    fn is_unwelcome(&self) -> bool {
        self.settings.checks_credentials && *self.is_welcome.lock() == Some(false)
    }

    /// Most cards are public, so until the agent has taken a call, this asks for a task that it cannot have.
    pub async fn check_credentials(&self, extras: &Extras) -> Result<(), String> {
        if self.settings.checks_credentials && *self.is_welcome.lock() != Some(true) {
            let _ = self.call(&Request::Get(TaskRequest::new(NO_TASK)), extras).await;
        }
        if self.is_unwelcome() { Err(UNWELCOME.into()) } else { Ok(()) }
    }

    /// The card as it was last fetched, or else as it is now.
    pub async fn discovery(&self) -> Result<Arc<Discovery>, CallError> {
        let known = self.discovery.lock().clone();
        match known {
            Some(known) => Ok(known),
            None => self.discover().await.map_err(|it| CallError::NotSent(it.to_string())),
        }
    }

    /// Makes a call on the best transport that takes it.
    async fn open(&self, request: &Request, extras: &Extras) -> Result<Responses, CallError> {
        let discovery = self.discovery().await?;
        let operation = request.operation();
        let transports = &discovery.transports;
        let mut failure = None;
        let mut unserved = Vec::new();
        for (index, is_last_resort) in discovery.order() {
            let transport = &transports[index];
            if is_last_resort && !unserved.contains(&&transport.url) {
                continue;
            }
            let began = Instant::now();
            let result = self.open_on(transport, request, extras).await;
            let is_unserved = matches!(&result, Err(CallError::Refused(it)) if is_unserved(it));
            let works =
                matches!(result, Ok(_) | Err(CallError::Refused(_) | CallError::Busy { .. }));
            discovery.histories.lock()[index]
                .record((works && !is_unserved).then(|| began.elapsed()));
            match result {
                Err(error) if is_unserved => {
                    unserved.push(&transport.url);
                    let is_send = operation.hands_a_turn();
                    failure.get_or_insert(if is_send {
                        CallError::NotSent(error.to_string())
                    } else {
                        error
                    });
                }
                Err(error @ CallError::NotSent(_)) => _ = failure.get_or_insert(error),
                Err(error @ (CallError::Unknown(_) | CallError::Unreadable(_)))
                    if !operation.hands_a_turn() =>
                {
                    failure = Some(error)
                }
                Err(error) => return Err(self.paced(error, operation == Operation::Get)),
                Ok(responses) => {
                    self.pace.lock().served();
                    return Ok(responses);
                }
            }
        }
        Err(failure
            .unwrap_or_else(|| CallError::NotSent("the card names no usable interface".into())))
    }

    /// Waits for the first response, because a refusal can arrive in its place.
    pub async fn open_on(
        &self,
        transport: &Transport,
        request: &Request,
        extras: &Extras,
    ) -> Result<Responses, CallError> {
        let open = async {
            let mut responses = bindings::open(self, transport, request.clone(), extras).await?;
            let empty = || CallError::Unknown("the agent sent an empty answer".into());
            let first = match responses.next().await.ok_or_else(empty)? {
                // What follows may still be read.
                Err(error @ CallError::Unreadable(_)) if request.operation().streams() => {
                    Err(error)
                }
                first => Ok(first?),
            };
            Ok(futures::stream::iter([first]).chain(responses).boxed())
        };
        let wait = if request.operation().hands_a_turn() { Duration::MAX } else { QUICK_CALL };
        match tokio::time::timeout(wait, open).await {
            Err(_) => Err(CallError::Unknown(format!("the agent gave no answer in {wait:?}"))),
            Ok(Err(CallError::Refused(error))) if is_unserved(&error) => {
                let problem = format_args!("the agent does not serve {transport}: {error}");
                Err(CallError::Refused(error.kind.because(problem)))
            }
            Ok(result) => result,
        }
    }

    pub async fn call(&self, request: &Request, extras: &Extras) -> Result<Response, CallError> {
        self.open(request, extras).await?.next().await.unwrap_or_else(|| Err(unexpected()))
    }

    /// Makes a get or a cancel.
    pub async fn task(&self, request: Request, extras: &Extras) -> Result<Task, CallError> {
        match self.call(&request, extras).await? {
            Response::Task(task) => Ok(task),
            _ => Err(unexpected()),
        }
    }
}

/// Whether the agent has no such method at this address, and so has done nothing.
fn is_unserved(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::MethodNotFound | ErrorKind::VersionNotSupported)
}

fn unexpected() -> CallError {
    CallError::Unknown("the agent's answer does not fit the call".into())
}
