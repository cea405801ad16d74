//! An issuer's public keys. They are fetched now and then, and when a token names a new one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_common::http_client::{self, redacted, root_cause};
use a2a_mesh_common::settings::{ConfigError, read_text};
use a2a_mesh_proto::{Error, ErrorKind};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Header};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use url::Url;

use crate::settings::IssuerConfig;

/// The least time between two fetches, however many tokens name unknown keys.
const PAUSE: Duration = Duration::from_secs(2);
/// After a fetch that failed, unless a token asks for one sooner.
const RETRY: Duration = Duration::from_secs(30);
const ANSWER_WAIT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub(crate) struct Keys {
    config: IssuerConfig,
    file: Option<PathBuf>,
    http: reqwest::Client,
    known: Mutex<Arc<Set>>,
    /// When the last fetch began, and what went wrong with it.
    last: Mutex<Option<(Instant, Option<String>)>>,
    fetching: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Set {
    /// As the issuer gave it.
    json: Value,
    keys: Vec<(Jwk, DecodingKey)>,
}

impl Set {
    /// Passes over keys of unknown kinds, as RFC 7517 asks.
    fn of(json: Value) -> Result<Self, String> {
        let usable = |key: &Value| {
            let jwk = Jwk::deserialize(key).ok()?;
            let signs =
                jwk.common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature);
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|_| signs)?;
            Some((jwk, key))
        };
        let listed = json["keys"].as_array().ok_or("it is no JSON Web Key Set")?;
        Ok(Self { keys: listed.iter().filter_map(usable).collect(), json })
    }

    fn in_file(path: &Path) -> Result<Self, String> {
        let json = serde_json::from_str(&read_text(path).map_err(|error| error.0)?);
        Self::of(json.map_err(|error| format!("{} is not JSON: {error}", path.display()))?)
    }

    fn fitting(&self, header: &Header) -> Vec<DecodingKey> {
        let fits = |(jwk, key): &&(Jwk, DecodingKey)| {
            let is_named = header.kid.is_none() || jwk.common.key_id == header.kid;
            is_named && key.family() == header.alg.family()
        };
        self.keys.iter().filter(fits).map(|(_, key)| key.clone()).collect()
    }
}

impl Keys {
    pub(super) fn new(
        config: &IssuerConfig,
        folder: &Path,
        http: reqwest::Client,
    ) -> Result<Self, ConfigError> {
        let file = config.jwks_file.as_ref().map(|it| folder.join(it));
        let known = file.as_deref().map(Set::in_file).transpose();
        let known = known.map_err(|why| {
            ConfigError(format!("the jwks_file of issuer {}: {why}", config.name))
        })?;
        let known = Arc::new(known.unwrap_or_default()).into();
        let (last, fetching) = Default::default();
        Ok(Self { config: config.clone(), file, http, known, last, fetching })
    }

    /// Absent for a file, which needs no copy.
    pub(crate) fn source(&self) -> Option<&str> {
        let url = self.config.jwks_url.as_ref().map_or(&*self.config.url, Url::as_str);
        self.file.is_none().then_some(url)
    }

    pub(super) fn take_over_from(&self, earlier: &Self) {
        if self.source().is_some() && self.source() == earlier.source() {
            *self.known.lock() = earlier.known.lock().clone();
        }
    }

    /// Null if none are known.
    pub(crate) fn json(&self) -> Value {
        self.known.lock().json.clone()
    }

    /// Takes what [`Self::json`] gave before a restart.
    pub(crate) fn restore(&self, json: Value) {
        *self.known.lock() = Set::of(json).unwrap_or_default().into();
    }

    /// Those that may have signed a token with this `header`.
    pub(super) async fn find(self: &Arc<Self>, header: &Header) -> Result<Vec<DecodingKey>, Error> {
        let fitting = || Some(self.known.lock().fitting(header)).filter(|it| !it.is_empty());
        if let Some(keys) = fitting() {
            return Ok(keys);
        }
        let fetched = self.fetch_soon().await;
        let name = &self.config.name;
        fitting().ok_or_else(|| match fetched {
            Ok(_) => ErrorKind::Unauthenticated.because(format_args!("the token is signed with a key that issuer {name} does not have, or no longer has; get a new one")),
            Err(_) => ErrorKind::Unavailable.because(format_args!("the token's key is not known here, and issuer {name} is out of reach; try again")),
        })
    }

    pub(crate) fn is_due(&self) -> bool {
        let every = self.config.refresh_interval;
        self.last.lock().as_ref().is_none_or(|(began, problem)| {
            began.elapsed() >= if problem.is_some() { every.min(RETRY) } else { every }
        })
    }

    /// Returns once a fetch that began after this call has ended, with the number of keys.
    pub(crate) async fn fetch_soon(self: &Arc<Self>) -> Result<usize, String> {
        let asked = Instant::now();
        let fetching = self.fetching.clone().lock_owned().await;
        let this = self.clone();
        // Apart, or callers that hang up could begin one fetch after another.
        let fetch = tokio::spawn(async move { (this.fetch_after(asked).await, fetching).0 });
        fetch.await.unwrap_or_else(|error| Err(error.to_string()))
    }

    async fn fetch_after(&self, asked: Instant) -> Result<usize, String> {
        let last = self.last.lock().clone();
        match last {
            Some((began, None)) if began >= asked => return Ok(self.known.lock().keys.len()),
            Some((began, Some(problem))) if began >= asked => return Err(problem),
            Some((began, _)) => sleep_until(began + PAUSE).await,
            None => {}
        }
        let began = Instant::now();
        let had_failed = self.last.lock().as_ref().is_some_and(|it| it.1.is_some());
        let fetched = self.fetch().await.map(|set| {
            let count = set.keys.len();
            *self.known.lock() = set.into();
            count
        });
        let outcome = if fetched.is_ok() { "ok" } else { "failed" };
        let issuer = self.config.name.clone();
        if let (Err(problem), false) = (&fetched, had_failed) {
            tracing::warn!(issuer, problem, "cannot fetch an issuer's keys; the known ones stay");
        }
        metrics::counter!("a2a_mesh_key_fetches_total", "issuer" => issuer, "outcome" => outcome)
            .increment(1);
        *self.last.lock() = Some((began, fetched.clone().err()));
        fetched
    }

    async fn fetch(&self) -> Result<Set, String> {
        let url = match (&self.file, &self.config.jwks_url) {
            (Some(file), _) => return Set::in_file(file),
            (None, Some(url)) => url.clone(),
            (None, None) => self.discover().await?,
        };
        Set::of(self.get(&url).await?).map_err(|why| format!("{}: {why}", redacted(&url)))
    }

    async fn discover(&self) -> Result<Url, String> {
        let url = self.config.discovery_url().parse().map_err(|error| root_cause(&error))?;
        let document = self.get(&url).await?;
        let named = document["issuer"].as_str().unwrap_or_default();
        if !self.config.is_called(named) {
            return Err(format!(
                "the provider calls itself {named:.200}; make that the issuer's url"
            ));
        }
        let keys = document["jwks_uri"].as_str().and_then(|it| it.parse().ok());
        keys.filter(|it| self.config.may_fetch(it))
            .ok_or_else(|| format!("{url} names no jwks_uri with https"))
    }

    async fn get(&self, url: &Url) -> Result<Value, String> {
        let get = async {
            let response = self.http.get(url.clone()).timeout(ANSWER_WAIT).send().await;
            let response = response.map_err(|error| root_cause(&error))?;
            if !response.status().is_success() {
                return Err(format!("it answered {}", response.status()));
            }
            let body = http_client::read(response, MAX_ANSWER_BYTES).await;
            serde_json::from_slice(&body.map_err(|it| it.to_string())?)
                .map_err(|_| "its answer is not JSON".into())
        };
        get.await.map_err(|why: String| format!("{}: {why}", redacted(url)))
    }
}
