//! Who is calling, and how much they may. This is settled before any of the body is read.

use std::num::NonZeroU32;
use std::sync::Arc;

use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_common::settings::names::{ANONYMOUS, caller_name};
use a2a_mesh_common::source::RateByHost;
use a2a_mesh_common::web_page;
use a2a_mesh_proto::{Error, ErrorKind, FileBytes, Setting};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::request::Parts;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::header;
use crate::settings::{CallerConfig, Settings};

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) name: String,
    /// The digest of the token that it has shown.
    pub(super) token: Option<[u8; 32]>,
    pub(super) file_bytes: FileBytes,
    pub(super) requests: Rate,
    pub(super) delegations: Rate,
    streams: Arc<Semaphore>,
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
    fn new(settings: &Settings, entry: Option<&CallerConfig>) -> Self {
        let limits = &settings.limits;
        let per_minute = entry
            .and_then(|it| it.max_requests_per_minute)
            .map_or(limits.max_requests_per_minute, Into::into);
        Self {
            name: caller_name(
                settings.invited_as.as_deref(),
                entry.map_or(ANONYMOUS, |it| &it.name),
            ),
            token: None,
            file_bytes: entry.and_then(|it| it.file_bytes).unwrap_or(settings.server.file_bytes),
            requests: Rate::new(Setting::MaxRequestsPerMinute, per_minute, entry.is_some()),
            delegations: Rate::new(
                Setting::MaxDelegationsPerMinute,
                settings.delegation.max_per_minute,
                entry.is_some(),
            ),
            streams: Arc::new(Semaphore::new(limits.max_streams_per_caller as usize)),
        }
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
    /// Digests, so that a comparison takes the same time whatever the lengths.
    tokens: Vec<([u8; 32], Arc<Caller>)>,
    anonymous: Option<Arc<Caller>>,
    /// Callers are anonymous because the listener is on loopback, not because the config says so.
    is_local_only: bool,
    public_host: Option<String>,
    /// Requests that are no caller's: those that are refused, and those for public cards.
    strangers: Rate,
}

impl Callers {
    /// The streams that callers have open under `earlier` settings still count.
    pub fn new(settings: &Settings, earlier: Option<&Self>) -> Result<Self, ConfigError> {
        let caller = |entry| {
            let mut caller = Caller::new(settings, entry);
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
        let server = &settings.server;
        Ok(Self {
            anonymous: (tokens.is_empty() || server.anonymous).then(|| caller(None).into()),
            is_local_only: !server.anonymous,
            public_host: server.public_url.as_ref().and_then(|url| url.host_str()).map(Into::into),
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

    /// A valid token is never held back, or strangers could shut out a caller who shares their address.
    pub(super) fn identify(&self, head: &Parts) -> Result<Arc<Caller>, Error> {
        self.find(head).or_else(|refusal| self.strangers.take(head).and(Err(refusal)))
    }

    /// Who asks for a card. That needs no token, but one that is shown must be valid.
    pub(super) fn reader(&self, head: &Parts) -> Result<Option<Arc<Caller>>, Error> {
        match self.identify(head) {
            Ok(caller) => Ok(Some(caller)),
            Err(refusal)
                if refusal.kind == ErrorKind::Unauthenticated
                    && (self.tokens.is_empty() || token_in(head).is_none_or(str::is_empty)) =>
            {
                Ok(None)
            }
            Err(refusal) => Err(refusal),
        }
    }

    fn find(&self, head: &Parts) -> Result<Arc<Caller>, Error> {
        let refuse = |why| ErrorKind::Unauthenticated.because(why);
        let Some(token) = token_in(head).filter(|_| !self.tokens.is_empty()) else {
            let caller = self
                .anonymous
                .clone()
                .ok_or_else(|| refuse("a token is required, as a bearer token or in X-API-Key"))?;
            if self.is_local_only
                && web_page::is_foreign(&head.uri, &head.headers, self.public_host.as_deref())
            {
                return Err(refuse(
                    "a node with no callers refuses a foreign Host or Origin; add [[callers]]",
                ));
            }
            return Ok(caller);
        };
        let digest = Sha256::digest(token.trim());
        // No early exit, so that the time does not tell which caller came close.
        let matching = self.tokens.iter().filter(|(known, _)| known.ct_eq(&digest).into());
        matching
            .fold(None, |_, (_, caller)| Some(caller))
            .cloned()
            .ok_or_else(|| refuse("the token is not valid"))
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
