//! An issuer's public keys. They are fetched now and then, and when a token names a new one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use a2a_mesh_common::http_client::{self, redacted, root_cause};
use a2a_mesh_common::settings::{ConfigError, read_text};
use a2a_mesh_proto::{Error, ErrorKind};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{DecodingKey, Header};
use parking_lot::Mutex;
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
    /// A signature has failed since the last fetch, so a key may have changed and kept its id.
    is_doubted: AtomicBool,
}

#[derive(Default)]
struct Set {
    /// As the issuer gave it, and with the `issuer` that its discovery document names.
    json: Value,
    /// With their ids.
    keys: Vec<(Option<String>, DecodingKey)>,
}

/// Absent unless the `key` is for signatures. RFC 7517 has a reader pass over unknown kinds.
fn verifier(key: &Value) -> Option<DecodingKey> {
    let says = |field: &str, fits: fn(&str) -> bool| key[field].as_str().is_none_or(fits);
    let signs = says("use", |it| ["sig", "jwt-svid"].contains(&it))
        && says("alg", |it| !it.starts_with("RSA") && !it.starts_with("ECDH"))
        && key["key_ops"].as_array().is_none_or(|it| it.iter().any(|it| it == "verify"));
    // Issuers pad their numbers, in both ways that RFC 7518 forbids.
    let text = |field: &str| Some(key[field].as_str()?.trim_end_matches('='));
    let number = |field| {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text(field)?).ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode(&bytes[bytes.iter().position(|it| *it != 0)?..]))
    };
    match key["kty"].as_str().filter(|_| signs)? {
        "RSA" => DecodingKey::from_rsa_components(&number("n")?, &number("e")?).ok(),
        "EC" => DecodingKey::from_ec_components(text("x")?, text("y")?).ok(),
        "OKP" => DecodingKey::from_ed_components(text("x")?).ok(),
        _ => None,
    }
}

impl Set {
    fn of(json: Value) -> Result<Self, String> {
        let usable = |key: &Value| Some((key["kid"].as_str().map(Into::into), verifier(key)?));
        let listed = json["keys"].as_array().ok_or("it is no JSON Web Key Set")?;
        Ok(Self { keys: listed.iter().filter_map(usable).collect(), json })
    }

    fn in_file(path: &Path) -> Result<Self, String> {
        let json = serde_json::from_str(&read_text(path).map_err(|error| error.0)?);
        Self::of(json.map_err(|error| format!("{} is not JSON: {error}", path.display()))?)
    }

    fn fitting(&self, header: &Header) -> Vec<DecodingKey> {
        let fits = |(id, key): &&(Option<String>, DecodingKey)| {
            let is_named = header.kid.is_none() || *id == header.kid;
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
        let (last, fetching, is_doubted) = Default::default();
        Ok(Self { config: config.clone(), file, http, known, last, fetching, is_doubted })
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

    /// The issuer's URL as it writes it itself, since an MCP host compares the last slash too.
    pub(crate) fn issuer(&self) -> String {
        let known = self.known.lock();
        let named = known.json["issuer"].as_str().filter(|it| self.config.is_called(it));
        named.unwrap_or(&self.config.url).into()
    }

    pub(super) fn doubt(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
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
        let every = if self.is_doubted.load(Ordering::Relaxed) { every.min(PAUSE) } else { every };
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
        self.is_doubted.store(false, Ordering::Relaxed);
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
        let (url, issuer) = match (&self.file, &self.config.jwks_url) {
            (Some(file), _) => return Set::in_file(file),
            (None, Some(url)) => (url.clone(), Value::Null),
            (None, None) => self.discover().await?,
        };
        let set = Set::of(self.get(&url).await?);
        let mut set = set.map_err(|why| format!("{}: {why}", redacted(&url)))?;
        set.json["issuer"] = issuer;
        Ok(set)
    }

    /// Where the keys are, and what the issuer calls itself.
    async fn discover(&self) -> Result<(Url, Value), String> {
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
            .map(|keys| (keys, named.into()))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_read_however_it_is_padded_but_only_if_it_is_for_signatures() {
        let read = |changes: Value| {
            let mut key = json!({ "kty": "RSA", "n": "_v8", "e": "AQAB" });
            key.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            verifier(&key).map(|it| it.kind().clone())
        };
        let odd = [
            json!({ "n": "_v8=" }),
            json!({ "n": "AP7_" }),
            json!({ "use": "jwt-svid", "x5c": "x", "key_ops": ["verify"] }),
        ];
        for changes in odd {
            assert!(
                matches!(read(changes), Some(jsonwebtoken::DecodingKeyKind::RsaModulusExponent { ref n, .. }) if *n == [254, 255])
            );
        }
        for changes in [
            json!({ "use": "enc" }),
            json!({ "key_ops": ["encrypt"] }),
            json!({ "alg": "RSA-OAEP" }),
            json!({ "kty": "oct" }),
        ] {
            assert!(read(changes).is_none());
        }
    }
}
