//! Makes one HTTP request of an agent: its credentials, the guard, redirects, and what a status means.

use std::time::{Duration, SystemTime};

use a2a_mesh_common::guard::{Guard, Redirects};
use a2a_mesh_common::http_client::{self, root_cause};
use a2a_mesh_proto::ErrorKind;
use a2a_mesh_proto::card::{API_KEY, KeyPlace};
use bytes::Bytes;
use http::header::{COOKIE, LOCATION, RETRY_AFTER};
use http::{HeaderMap, Method, StatusCode};
use url::Url;

use super::credentials::{Purpose, secret};
use super::hosts::is_same_host;
use super::{CallError, Client, ClientSettings, Origin};

const MAX_REDIRECTS: usize = 5;
/// Enough of an error's body to say what it is about.
const MAX_ERROR_BYTES: usize = 64 * 1024;

/// The configured host gets the credentials. Any other gets none, and is guarded.
pub(super) struct Pools {
    configured: reqwest::Client,
    elsewhere: Guard,
}

impl Pools {
    pub(super) fn new(
        settings: &ClientSettings,
        builder: impl Fn(&rustls::ClientConfig) -> reqwest::ClientBuilder,
    ) -> reqwest::Result<Self> {
        let list = settings.elsewhere.clone();
        let elsewhere =
            Guard::new("outbound.agents", list, Redirects::SameRequest, builder(&settings.tls))?;
        // reqwest would drop the body at a 301 or 302, and the token at another port.
        let mut configured = builder(settings.credentials.tls.as_ref().unwrap_or(&settings.tls))
            .redirect(reqwest::redirect::Policy::none());
        if settings.origin == Origin::Registered {
            configured = elsewhere.resolve_for(configured);
        }
        if let Some((name, address)) = settings.url.domain().zip(settings.address) {
            configured = configured.resolve(name, (address, 0).into());
        }
        Ok(Self { configured: configured.build()?, elsewhere })
    }
}

pub(super) struct Call {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Option<Bytes>,
    pub(super) purpose: Purpose,
}

impl Client {
    /// Repeats the whole call at each redirect that stays on its host.
    pub(super) async fn send(
        &self,
        pools: &Pools,
        mut call: Call,
    ) -> Result<reqwest::Response, CallError> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once(pools, &call).await?;
            // A 303 is the answer to a call that has been processed.
            let is_moved = matches!(response.status().as_u16(), 301 | 302 | 307 | 308)
                || (response.status() == StatusCode::SEE_OTHER && call.method == Method::GET);
            let location = response.headers().get(LOCATION).filter(|_| is_moved);
            match location.and_then(|it| call.url.join(it.to_str().ok()?).ok()) {
                Some(next) if is_same_host(&next, &call.url) => call.url = next,
                _ => return Ok(response),
            }
        }
        Err(CallError::NotSent(format!(
            "the agent redirected the call more than {MAX_REDIRECTS} times"
        )))
    }

    /// The same for an A2A call, whose answer shows whether the agent takes the credentials.
    pub(super) async fn send_call(
        &self,
        pools: &Pools,
        call: Call,
    ) -> Result<reqwest::Response, CallError> {
        let response = self.send(pools, call).await?;
        if !response.status().is_server_error() {
            *self.is_welcome.lock() = Some(!is_unauthenticated(&response));
        }
        unless_busy(response).await
    }

    /// Makes the call a second time if a new token may help.
    async fn send_once(&self, pools: &Pools, call: &Call) -> Result<reqwest::Response, CallError> {
        let Call { method, url, purpose, .. } = call;
        if self.settings.origin == Origin::Discovered || !is_same_host(url, &self.settings.url) {
            let guarded = pools.elsewhere.request(method.clone(), url.clone());
            let request = guarded.map_err(|refused| CallError::NotSent(refused.to_string()))?;
            return call.send(request, call.headers.clone()).await;
        } else if self.settings.origin == Origin::Registered {
            pools.elsewhere.screen(url).map_err(|why| CallError::NotSent(why.to_string()))?;
        }
        let credentials = &self.settings.credentials;
        let mut may_renew = true;
        loop {
            let shown = credentials.headers(purpose).await?;
            let (mut url, mut headers) = (url.clone(), call.headers.clone());
            headers.extend(shown.clone());
            self.place_key(&mut url, &mut headers, &shown);
            let response =
                call.send(pools.configured.request(method.clone(), url), headers).await?;
            if !(is_unauthenticated(&response)
                && std::mem::take(&mut may_renew)
                && credentials.renew(&shown, purpose))
            {
                return Ok(response);
            }
        }
    }

    /// Puts the API key where the card says. It stays in the usual header too, which is all that
    /// a gateway in front of the agent can be told before the card is known.
    fn place_key(&self, url: &mut Url, headers: &mut HeaderMap, shown: &HeaderMap) {
        let key = self.settings.credentials.api_key.as_ref().and(shown.get(API_KEY));
        let Some(key) = key.and_then(|it| it.to_str().ok()) else { return };
        let (name, value) = match self.discovery.lock().as_ref().and_then(|it| it.key_place.clone())
        {
            None => return,
            Some(KeyPlace::Query(name)) => {
                if !url.query_pairs().any(|(present, _)| present == name) {
                    url.query_pairs_mut().append_pair(&name, key);
                }
                return;
            }
            Some(KeyPlace::Cookie(name)) => (Ok(COOKIE), secret(&format!("{name}={key}"))),
            Some(KeyPlace::Header(name)) => (name.parse(), secret(key)),
        };
        match (name, value) {
            (Ok(name), Ok(value)) if name == COOKIE => _ = headers.append(name, value),
            (Ok(name), Ok(value)) if !shown.contains_key(&name) => _ = headers.insert(name, value),
            _ => {}
        }
    }
}

impl Call {
    async fn send(
        &self,
        request: reqwest::RequestBuilder,
        headers: HeaderMap,
    ) -> Result<reqwest::Response, CallError> {
        let request =
            self.body.iter().fold(request.headers(headers), |it, body| it.body(body.clone()));
        request.send().await.map_err(|error| failed_call(&error))
    }
}

/// gRPC has it as status 16, in the headers of a call that is refused at once.
fn is_unauthenticated(response: &reqwest::Response) -> bool {
    response.status() == StatusCode::UNAUTHORIZED
        || response.headers().get("grpc-status").is_some_and(|it| it == "16")
}

/// Only a failure to connect proves that nothing was sent.
fn failed_call(error: &reqwest::Error) -> CallError {
    let cause = root_cause(error);
    if error.is_connect() || error.is_builder() {
        CallError::NotSent(format!("cannot connect to the agent: {cause}"))
    } else {
        CallError::Unknown(format!("the connection to the agent broke: {cause}"))
    }
}

/// Lets a response through unless it asks for a pause, as a 429 does, and a 503 that says how long.
/// A proxy may give a bare 503 after it has passed the call on.
pub(super) async fn unless_busy(
    response: reqwest::Response,
) -> Result<reqwest::Response, CallError> {
    let status = response.status();
    let header = response.headers().get(RETRY_AFTER);
    if status != StatusCode::TOO_MANY_REQUESTS
        && (status != StatusCode::SERVICE_UNAVAILABLE || header.is_none())
    {
        return Ok(response);
    }
    let pause = asked_pause(&response);
    let body = http_client::read(response, MAX_ERROR_BYTES).await.unwrap_or_default();
    let said = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
    let message = said["error"]["message"].as_str().or(said["message"].as_str());
    let reason =
        message.map_or_else(|| format!("the agent answered {status}"), |it| format!("{it:.500}"));
    Err(CallError::Busy { reason, pause })
}

/// What its `Retry-After` says.
pub fn asked_pause(response: &reqwest::Response) -> Option<Duration> {
    retry_after(response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim(), SystemTime::now())
}

fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            Some(httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default())
        }
    }
}

/// For an answer that is not A2A. A proxy may give any 5xx after it has passed the call on.
pub(super) fn failed_status(status: StatusCode) -> CallError {
    let problem = format!("the agent answered {status}");
    match status.as_u16() {
        401 | 403 => CallError::Refused(ErrorKind::Unauthenticated.because(problem)),
        413 => CallError::Refused(ErrorKind::TooLarge.because(problem)),
        400 | 415 | 422 => CallError::Refused(ErrorKind::InvalidRequest.because(problem)),
        404 | 405 | 501 => CallError::Refused(ErrorKind::MethodNotFound.because(problem)),
        301 | 307 | 308 | 400..=499 => CallError::NotSent(problem),
        _ => CallError::Unknown(problem),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_seconds_or_a_date() {
        let read = |value| retry_after(value, SystemTime::UNIX_EPOCH).map(|it| it.as_millis());
        let values = ["2", "0.5", "Thu, 01 Jan 1970 00:01:00 GMT", "-1", "soon"];
        assert_eq!(values.map(read), [Some(2000), Some(500), Some(60_000), None, None]);
    }
}
