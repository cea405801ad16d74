//! Who is calling, and how much they may. This is settled before any of the body is read.

use std::num::NonZeroU32;
use std::sync::Arc;

use a2a_mesh_actors::backend::UserToken;
use a2a_mesh_actors::clock::TimeExt;
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_common::settings::names::{ANONYMOUS, caller_name};
use a2a_mesh_common::source::RateByHost;
use a2a_mesh_common::{http_client, web_page};
use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::{Error, ErrorKind, FileBytes, Setting};
use futures::FutureExt;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hashlink::LruCache;
use http::request::Parts;
use jiff::Timestamp;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::header;
use super::issuers::{self, Identity, Issuer};
use crate::settings::{CallerConfig, IssuerConfig, Settings};

/// The issuers' callers whose rates and streams are remembered. The one that was seen longest ago gives way.
const MAX_SUBJECTS: usize = 50_000;

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) name: String,
    /// The digest of the token that it has shown.
    pub(super) token: Option<[u8; 32]>,
    /// Set for an issuer's caller, from the token of this request.
    pub(super) user: Option<User>,
    pub(super) file_bytes: FileBytes,
    pub(super) requests: Rate,
    pub(super) delegations: Rate,
    streams: Arc<Semaphore>,
}

#[derive(Clone)]
pub(super) struct User {
    pub(super) groups: Vec<String>,
    pub(super) token: UserToken,
    pub(super) expires: Timestamp,
}

/// So many a minute, which may come all at once.
#[derive(Clone)]
pub(super) struct Rate {
    setting: Setting,
    per_minute: NonZeroU32,
    limiter: Arc<Limiter>,
}

enum Limiter {
    Shared(DefaultDirectRateLimiter),
    /// For those who have only their address to tell them apart.
    ByHost(RateByHost),
}

impl Rate {
    fn new(setting: Setting, per_minute: u32, has_token: bool) -> Self {
        let per_minute = NonZeroU32::new(per_minute).unwrap_or(NonZeroU32::MIN);
        let limiter = Arc::new(match has_token {
            true => Limiter::Shared(RateLimiter::direct(Quota::per_minute(per_minute))),
            false => Limiter::ByHost(RateByHost::new(per_minute)),
        });
        Self { setting, per_minute, limiter }
    }

    pub(super) fn take(&self, head: &Parts) -> Result<(), Error> {
        let Self { setting, per_minute, limiter } = self;
        let (who, is_allowed) = match &**limiter {
            Limiter::Shared(limiter) => ("caller", limiter.check().is_ok()),
            Limiter::ByHost(limiter) => ("address", limiter.allows(head.extensions.get())),
        };
        is_allowed.then_some(()).ok_or_else(|| {
            setting.refuses(format_args!("the {who} is past {} ({per_minute})", setting.name()))
        })
    }
}

impl Caller {
    /// `name` is as this node knows it.
    fn new(settings: &Settings, name: &str, per_minute: Option<NonZeroU32>) -> Self {
        let limits = &settings.limits;
        let (setting, per_minute) = match per_minute {
            Some(own) => (Setting::OwnMaxRequestsPerMinute, own.into()),
            None => (Setting::MaxRequestsPerMinute, limits.max_requests_per_minute),
        };
        let has_token = name != ANONYMOUS;
        let delegations = settings.delegation.max_per_minute;
        Self {
            name: caller_name(settings.invited_as.as_deref(), name),
            token: None,
            user: None,
            file_bytes: settings.server.file_bytes,
            requests: Rate::new(setting, per_minute, has_token),
            delegations: Rate::new(Setting::MaxDelegationsPerMinute, delegations, has_token),
            streams: Arc::new(Semaphore::new(limits.max_streams_per_caller as usize)),
        }
    }

    pub(super) fn who(&self) -> Who<'_> {
        Who { name: &self.name, groups: self.user.as_ref().map_or(&[], |it| &it.groups) }
    }

    /// Yields the refusal of a stream when the caller's token expires, which most never do.
    pub(super) fn expiry(&self) -> Option<impl Future<Output = Error> + use<>> {
        let left = Timestamp::now().time_to(self.user.as_ref()?.expires);
        Some(tokio::time::sleep(left).map(|()| {
            ErrorKind::Unauthenticated.because(
                "the token has expired; the task goes on, so subscribe to it with a new one",
            )
        }))
    }

    pub(super) fn open_stream(&self) -> Result<OwnedSemaphorePermit, Error> {
        let too_many = |_| {
            Setting::MaxStreamsPerCaller
                .refuses("the caller has too many open streams (limits.max_streams_per_caller)")
        };
        self.streams.clone().try_acquire_owned().map_err(too_many)
    }
}

pub struct Callers {
    settings: Settings,
    /// Digests, so that a comparison takes the same time whatever the lengths.
    tokens: Vec<([u8; 32], Arc<Caller>)>,
    pub(super) issuers: Vec<Issuer>,
    subjects: Arc<Mutex<LruCache<String, Caller>>>,
    anonymous: Option<Arc<Caller>>,
    /// Requests that are no caller's: those that are refused, and those for public cards.
    strangers: Rate,
}

impl Callers {
    /// The streams that callers have open under `earlier` settings still count.
    pub fn new(
        settings: &Settings,
        tls: &rustls::ClientConfig,
        earlier: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let caller = |entry: Option<&CallerConfig>| {
            let name = entry.map_or(ANONYMOUS, |it| &it.name);
            let mut caller =
                Caller::new(settings, name, entry.and_then(|it| it.max_requests_per_minute));
            caller.file_bytes = entry.and_then(|it| it.file_bytes).unwrap_or(caller.file_bytes);
            if let Some(same) =
                earlier.into_iter().flat_map(Self::all).find(|it| it.name == caller.name)
            {
                caller.streams = same.streams.clone();
            }
            caller
        };
        let mut tokens: Vec<([u8; 32], Arc<Caller>)> = Vec::new();
        for entry in &settings.callers {
            let caller = caller(Some(entry));
            for secret in entry.tokens() {
                let setting = format!("the token of caller {}", caller.name);
                let token = secret.required_token(
                    settings.server.is_exposed(),
                    &settings.folder,
                    &setting,
                )?;
                let digest = Sha256::digest(token).into();
                if let Some((_, other)) = tokens
                    .iter()
                    .find(|(known, other)| *known == digest && other.name != caller.name)
                {
                    return Err(ConfigError(format!(
                        "callers {} and {} have the same token; give each its own",
                        other.name, caller.name
                    )));
                }
                tokens.push((digest, Arc::new(Caller { token: Some(digest), ..caller.clone() })));
            }
        }
        // A redirect could lead from https to http.
        let http = http_client::builder(tls).redirect(reqwest::redirect::Policy::none()).build();
        let http =
            http.map_err(|error| ConfigError(format!("cannot make an HTTP client: {error}")))?;
        let issuer = |config| {
            Issuer::new(config, &settings.folder, &http, earlier.map_or(&[], |it| &it.issuers))
        };
        let is_open =
            (tokens.is_empty() && settings.issuers.is_empty()) || settings.server.anonymous;
        Ok(Self {
            settings: settings.clone(),
            issuers: settings.issuers.iter().map(issuer).collect::<Result<_, _>>()?,
            subjects: earlier.map_or_else(
                || Arc::new(LruCache::new(MAX_SUBJECTS).into()),
                |it| it.subjects.clone(),
            ),
            anonymous: is_open.then(|| caller(None).into()),
            strangers: Rate::new(
                Setting::MaxStrangersPerMinute,
                settings.limits.max_strangers_per_minute,
                false,
            ),
            tokens,
        })
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Caller>> {
        self.tokens.iter().map(|(_, caller)| caller).chain(&self.anonymous)
    }

    /// Each token's caller and digest.
    pub fn tokens(&self) -> impl Iterator<Item = (&str, [u8; 32])> {
        self.tokens.iter().map(|(digest, caller)| (caller.name.as_str(), *digest))
    }

    pub fn need_tokens(&self) -> bool {
        self.anonymous.is_none()
    }

    fn takes_tokens(&self) -> bool {
        !self.tokens.is_empty() || !self.issuers.is_empty()
    }

    /// Each issuer's name, and the number of its keys or why they cannot be had.
    pub async fn fetch_keys(&self) -> Vec<(&str, Result<usize, String>)> {
        let fetches =
            self.issuers.iter().map(async |it| (&*it.config.name, it.keys.fetch_soon().await));
        futures::future::join_all(fetches).await
    }

    /// A valid token is never held back, or strangers could shut out a caller who shares their address.
    pub(super) async fn identify(&self, head: &Parts) -> Result<Arc<Caller>, Error> {
        self.find(head).await.or_else(|refusal| self.strangers.take(head).and(Err(refusal)))
    }

    /// Who asks for a card. That needs no token, but one that is shown must be valid.
    pub(super) async fn reader(&self, head: &Parts) -> Result<Option<Arc<Caller>>, Error> {
        match self.identify(head).await {
            Ok(caller) => Ok(Some(caller)),
            Err(refusal)
                if refusal.kind == ErrorKind::Unauthenticated
                    && (!self.takes_tokens() || token_in(head).is_none_or(str::is_empty)) =>
            {
                Ok(None)
            }
            Err(refusal) => Err(refusal),
        }
    }

    async fn find(&self, head: &Parts) -> Result<Arc<Caller>, Error> {
        let refuse = |why| ErrorKind::Unauthenticated.because(why);
        let Some(token) = token_in(head).filter(|_| self.takes_tokens()).map(str::trim) else {
            let caller = self
                .anonymous
                .clone()
                .ok_or_else(|| refuse("a token is required, as a bearer token or in X-API-Key"))?;
            if self.is_from_foreign_page(head) {
                return Err(refuse(
                    "a node with no callers refuses a foreign Host or Origin; add [[callers]]",
                ));
            }
            return Ok(caller);
        };
        let digest = Sha256::digest(token);
        // No early exit, so that the time does not tell which caller came close.
        let matching = self.tokens.iter().filter(|(known, _)| known.ct_eq(&digest).into());
        match matching.fold(None, |_, (_, caller)| Some(caller)) {
            Some(caller) => Ok(caller.clone()),
            None if self.issuers.is_empty() => Err(refuse("the token is not valid")),
            None => {
                let (issuer, identity) = Box::pin(issuers::verify(&self.issuers, token)).await?;
                Ok(self.subject(&issuer.config, identity, token).into())
            }
        }
    }

    /// It matters where callers are anonymous because the listener is on loopback, not because the config says so.
    fn is_from_foreign_page(&self, head: &Parts) -> bool {
        let server = &self.settings.server;
        let public_host = server.public_url.as_ref().and_then(|url| url.host_str());
        let is_listed = |origin: &_| server.cors_origins.iter().any(|it| it.is(origin));
        !server.anonymous && web_page::is_foreign(&head.uri, &head.headers, public_host, is_listed)
    }

    fn subject(&self, issuer: &IssuerConfig, identity: Identity, token: &str) -> Caller {
        let Identity { subject, groups, expires } = identity;
        let name = format!("{}:{subject}", issuer.name);
        let mut fresh = Caller::new(&self.settings, &name, issuer.max_requests_per_minute);
        let mut subjects = self.subjects.lock();
        match subjects.get(&name) {
            Some(known) if known.requests.per_minute == fresh.requests.per_minute => {
                fresh = known.clone()
            }
            known => {
                fresh.streams = known.map_or(fresh.streams, |it| it.streams.clone());
                subjects.insert(name, fresh.clone());
            }
        }
        Caller { user: Some(User { groups, token: UserToken(token.into()), expires }), ..fresh }
    }
}

/// Credentials of another scheme may be a proxy's. Alone, they are an empty token, which no caller has.
fn token_in(head: &Parts) -> Option<&str> {
    let bearer = header(head, "authorization")
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let has_any =
        ["authorization", "x-api-key"].iter().any(|name| head.headers.contains_key(*name));
    has_any.then(|| bearer.map_or(header(head, "x-api-key"), |(_, token)| token))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_of_subjects_is_bounded_and_keeps_one_that_is_in_use() {
        let tls = a2a_mesh_common::tls::client(".".as_ref(), None, None).unwrap();
        let callers = Callers::new(&Settings::default(), &tls, None).unwrap();
        let issuer = IssuerConfig::default();
        let visit = |subject: usize| {
            let identity = Identity {
                subject: subject.to_string(),
                groups: Vec::new(),
                expires: Timestamp::MAX,
            };
            callers.subject(&issuer, identity, "")
        };
        let regular = visit(0);
        for subject in 1..2 * MAX_SUBJECTS {
            visit(if subject % 1000 == 0 { 0 } else { subject });
        }
        assert_eq!(callers.subjects.lock().len(), MAX_SUBJECTS);
        assert!(Arc::ptr_eq(&regular.streams, &visit(0).streams));
    }
}
