//! A client for any A2A agent, in any version and binding. The `a2a` backend and the client
//! commands share it.

mod card;
mod conversation;
mod grpc;
mod ranking;
mod transport;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_proto::a2a::{AgentCard, Request, Response, Task};
use a2a_mesh_proto::{Error, ErrorKind, FileBytes};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use http::{HeaderMap, HeaderValue, Method};
use parking_lot::Mutex;
use url::Url;

pub(crate) use self::conversation::{Items, fingerprint};
use self::ranking::History;
pub(crate) use self::transport::Transport;
use crate::guard::{AllowList, Guard, Redirects};
use crate::http_client;

/// For calls that an agent answers without working.
const QUICK_CALL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// The agent provably did not take the call, so it may be made again.
    #[error("{0}")]
    NotSent(String),
    /// The agent answered with an error.
    #[error("{0}")]
    Refused(Error),
    /// The agent may have taken the call.
    #[error("{0}")]
    Unknown(String),
}

type Responses = BoxStream<'static, Result<Response, CallError>>;

#[derive(Clone, Debug)]
pub(crate) struct ClientSettings {
    /// The card's URL, or one that it can be found from.
    pub(crate) url: Url,
    pub(crate) token: Option<String>,
    pub(crate) api_key: Option<String>,
    pub(crate) file_bytes: FileBytes,
    pub(crate) poll_interval: Duration,
    /// How long polls may fail before a task counts as lost.
    pub(crate) lost_after: Duration,
    pub(crate) max_response_bytes: usize,
    /// Where the card may send calls, beside the host of `url`.
    pub(crate) elsewhere: AllowList,
    pub(crate) origin: Origin,
    pub(crate) tls: rustls::ClientConfig,
}

/// Where a client's URL comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Configured,
    /// A node's base, which is called directly even if its card names a proxy in front of it.
    Node,
    /// Nobody vouches for it, so even its own host is guarded.
    Discovered,
}

/// What goes in a call's headers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) extensions: Vec<String>,
    pub(crate) idempotency_key: Option<HeaderValue>,
    /// Those that are passed on from a caller.
    pub(crate) headers: BTreeMap<String, String>,
}

/// An agent's card, and what follows from it.
pub(crate) struct Discovery {
    pub(crate) url: Url,
    /// The card as it was served.
    pub(crate) text: Bytes,
    pub(crate) card: AgentCard,
    pub(crate) transports: Vec<Transport>,
    etag: Option<HeaderValue>,
    histories: Mutex<Vec<History>>,
}

impl Discovery {
    pub(crate) fn best_transport(&self) -> Option<&Transport> {
        self.transports.get(*ranking::rank(&self.histories.lock()).first()?)
    }
}

pub(crate) struct Client {
    settings: ClientSettings,
    credentials: HeaderMap,
    web: Lanes,
    /// gRPC needs HTTP/2 from the first byte.
    http2: Lanes,
    discovery: Mutex<Option<Arc<Discovery>>>,
}

/// The configured host gets the credentials. Any other gets none, and is guarded.
struct Lanes {
    configured: reqwest::Client,
    elsewhere: Guard,
}

impl Lanes {
    fn new(
        settings: &ClientSettings,
        builder: impl Fn() -> reqwest::ClientBuilder,
    ) -> reqwest::Result<Self> {
        let home = settings.url.clone();
        let redirects = reqwest::redirect::Policy::custom(move |attempt| {
            let stays = card::is_same_host(attempt.url(), &home) && attempt.previous().len() < 5;
            if stays { attempt.follow() } else { attempt.stop() }
        });
        Ok(Self {
            configured: builder().redirect(redirects).build()?,
            elsewhere: Guard::new(
                "outbound.agents",
                settings.elsewhere.clone(),
                Redirects::SameRequest,
                builder(),
            )?,
        })
    }
}

impl Client {
    pub(crate) fn new(settings: ClientSettings) -> anyhow::Result<Arc<Self>> {
        let mut credentials = HeaderMap::new();
        let bearer = settings.token.as_ref().map(|token| format!("Bearer {token}"));
        for (name, value) in [("authorization", bearer), ("x-api-key", settings.api_key.clone())] {
            if let Some(value) = value {
                let mut value = HeaderValue::try_from(value)?;
                value.set_sensitive(true);
                credentials.insert(name, value);
            }
        }
        Ok(Arc::new(Self {
            credentials,
            web: Lanes::new(&settings, || http_client::builder(&settings.tls))?,
            http2: Lanes::new(&settings, || {
                http_client::builder(&settings.tls).http2_prior_knowledge()
            })?,
            discovery: Mutex::default(),
            settings,
        }))
    }

    fn request(
        &self,
        lanes: &Lanes,
        method: Method,
        url: Url,
    ) -> Result<reqwest::RequestBuilder, CallError> {
        if self.settings.origin != Origin::Discovered
            && card::is_same_host(&url, &self.settings.url)
        {
            return Ok(lanes.configured.request(method, url).headers(self.credentials.clone()));
        }
        lanes
            .elsewhere
            .request(method, url)
            .map_err(|refused| CallError::NotSent(refused.to_string()))
    }

    /// The card as it was last fetched, or else as it is now.
    pub(crate) async fn discovery(&self) -> Result<Arc<Discovery>, CallError> {
        let known = self.discovery.lock().clone();
        match known {
            Some(known) => Ok(known),
            None => self.discover().await.map_err(CallError::NotSent),
        }
    }

    /// Makes a call on the best transport that takes it.
    async fn open(&self, request: &Request, extras: &Extras) -> Result<Responses, CallError> {
        let discovery = self.discovery().await?;
        let order = ranking::rank(&discovery.histories.lock());
        let mut failure = None;
        for index in order {
            let began = Instant::now();
            let result = self.open_on(&discovery.transports[index], request, extras).await;
            let works = matches!(result, Ok(_) | Err(CallError::Refused(_)));
            discovery.histories.lock()[index].record(works.then(|| began.elapsed()));
            match result {
                Err(error @ CallError::NotSent(_)) => _ = failure.get_or_insert(error),
                Err(error @ CallError::Unknown(_)) if !request.operation().hands_a_turn() => {
                    failure = Some(error)
                }
                result => return result,
            }
        }
        Err(failure
            .unwrap_or_else(|| CallError::NotSent("the card names no usable interface".into())))
    }

    /// Waits for the first response, because a refusal can arrive in its place.
    pub(crate) async fn open_on(
        &self,
        transport: &Transport,
        request: &Request,
        extras: &Extras,
    ) -> Result<Responses, CallError> {
        let open = async {
            let mut responses = transport.open(self, request.clone(), extras).await?;
            let empty = || CallError::Unknown("the agent sent an empty answer".into());
            let first = responses.next().await.ok_or_else(empty)??;
            Ok(futures::stream::iter([Ok(first)]).chain(responses).boxed())
        };
        let wait = if request.operation().hands_a_turn() { Duration::MAX } else { QUICK_CALL };
        match tokio::time::timeout(wait, open).await {
            Err(_) => Err(CallError::Unknown(format!("the agent gave no answer in {wait:?}"))),
            Ok(Err(CallError::Refused(Error {
                kind: ErrorKind::MethodNotFound | ErrorKind::VersionNotSupported,
                message,
            }))) => {
                Err(CallError::NotSent(format!("the agent does not serve {transport}: {message}")))
            }
            Ok(result) => result,
        }
    }

    pub(crate) async fn call(
        &self,
        request: &Request,
        extras: &Extras,
    ) -> Result<Response, CallError> {
        self.open(request, extras).await?.next().await.unwrap_or_else(|| Err(unexpected()))
    }

    /// Makes a get or a cancel.
    pub(crate) async fn task(&self, request: Request) -> Result<Task, CallError> {
        match self.call(&request, &Extras::default()).await? {
            Response::Task(task) => Ok(task),
            _ => Err(unexpected()),
        }
    }
}

fn unexpected() -> CallError {
    CallError::Unknown("the agent's answer does not fit the call".into())
}
