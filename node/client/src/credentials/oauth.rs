//! Tokens for an agent from an OAuth server: the node's own, or one for which a user's is exchanged.

use std::time::{Duration, Instant};

use a2a_mesh_common::http_client::{self, redacted, root_cause};
use a2a_mesh_common::settings::LiveSecret;
use a2a_mesh_proto::ErrorKind;
use futures::future::BoxFuture;
use http::StatusCode;
use oauth2::basic::{BasicClient, BasicErrorResponse, BasicTokenResponse};
use oauth2::{
    AsyncHttpClient, AuthType, ClientId, ClientSecret, HttpRequest, HttpResponse, RefreshToken,
    RequestTokenError, Scope, TokenResponse, TokenUrl,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Url;

use super::Purpose;
use crate::CallError;

const ANSWER_WAIT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 256 * 1024;
/// After a failure, the server is left alone for this long.
const PAUSE: Duration = Duration::from_secs(2);
/// For a token that comes without one, or with a longer one.
const LONGEST_LIFE: Duration = Duration::from_secs(3600);
const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
/// The refusals that every user would meet.
const NODES_ERRORS: [&str; 5] = [
    "invalid_client",
    "unauthorized_client",
    "unsupported_grant_type",
    "server_error",
    "temporarily_unavailable",
];
const NO_USER: &str = "the agent is called on a user's behalf, which takes the token of an issuer's caller, and an invited node is sent none";

pub struct OAuthSettings {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: Option<LiveSecret>,
    /// Otherwise it goes in the `Authorization` header.
    pub secret_in_body: bool,
    pub scopes: Vec<String>,
    /// `audience` and `resource`, as far as they are set.
    pub target: Vec<(&'static str, String)>,
    pub on_behalf: bool,
}

pub struct OAuth {
    pub(super) settings: OAuthSettings,
    http: reqwest::Client,
    own: Cached,
}

/// A token, which one call at a time may renew.
#[derive(Default)]
pub struct Cached {
    state: Mutex<State>,
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    refresh: Option<RefreshToken>,
    failure: Option<(Instant, Failure)>,
}

struct Token {
    value: String,
    renew_at: Instant,
    expires: Instant,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{why}")]
struct Failure {
    why: String,
    /// The server has refused the user's token, and not this node.
    is_the_users: bool,
}

enum Grant<'a> {
    Own,
    Exchange(&'a str),
    Refresh(&'a RefreshToken),
}

impl Cached {
    fn good_until(&self, limit: fn(&Token) -> Instant) -> Option<String> {
        let state = self.state.lock();
        state.token.as_ref().filter(|it| Instant::now() < limit(it)).map(|it| it.value.clone())
    }
}

impl OAuth {
    pub fn new(settings: OAuthSettings, tls: &rustls::ClientConfig) -> reqwest::Result<Self> {
        // A redirect would take the secret elsewhere.
        let http = http_client::builder(tls).redirect(reqwest::redirect::Policy::none());
        Ok(Self { settings, http: http.timeout(ANSWER_WAIT).build()?, own: Cached::default() })
    }

    /// Absent for a call that is for no user, if the server gives this node no token of its own.
    pub(super) async fn token(&self, purpose: &Purpose) -> Result<Option<String>, CallError> {
        let own = || self.get(&self.own, Grant::Own);
        let token = match (&purpose.user, self.settings.on_behalf) {
            (_, false) => own().await,
            (None, true) => return Ok(own().await.ok()),
            (Some(user), true) => {
                let exchanged = match &user.token {
                    Some(token) => self.get(&user.exchanged, Grant::Exchange(&token.0)).await,
                    None => Err(Failure { why: NO_USER.into(), is_the_users: true }),
                };
                match exchanged {
                    // A turn outlives its user's token. It is followed, but never begun, in the node's name.
                    Err(failure) if failure.is_the_users && !purpose.is_send => {
                        own().await.map_err(|_| Failure { is_the_users: false, ..failure })
                    }
                    exchanged => exchanged,
                }
            }
        };
        token.map(Some).map_err(|Failure { why, is_the_users }| match is_the_users {
            true => CallError::Refused(ErrorKind::InvalidRequest.because(why)),
            false => CallError::NotSent(why),
        })
    }

    /// The agent has refused `token`.
    pub(super) fn discard(&self, token: &str, purpose: &Purpose) {
        for cached in [&self.own].into_iter().chain(purpose.user.as_ref().map(|it| &it.exchanged)) {
            cached.state.lock().token.take_if(|it| it.value == token);
        }
    }

    async fn get(&self, cached: &Cached, grant: Grant<'_>) -> Result<String, Failure> {
        let fresh = || cached.good_until(|it| it.renew_at);
        let valid = || cached.good_until(|it| it.expires);
        if let Some(token) = fresh().or_else(|| cached.renewing.try_lock().err().and(valid())) {
            return Ok(token);
        }
        let _renewing = cached.renewing.lock().await;
        if let Some(token) = fresh() {
            return Ok(token);
        }
        let recent = cached.state.lock().failure.clone().filter(|(at, _)| at.elapsed() < PAUSE);
        let failure = match recent {
            Some((_, failure)) => failure,
            None => match self.renew(cached, grant).await {
                Ok(token) => return Ok(token),
                Err(failure) => {
                    cached.state.lock().failure.insert((Instant::now(), failure)).1.clone()
                }
            },
        };
        valid().ok_or(failure)
    }

    async fn renew(&self, cached: &Cached, grant: Grant<'_>) -> Result<String, Failure> {
        let began = Instant::now();
        let refresh = cached.state.lock().refresh.clone();
        let answer = match (self.ask(grant).await, &refresh) {
            (Err(failure), Some(refresh)) if failure.is_the_users => {
                self.ask(Grant::Refresh(refresh)).await
            }
            (answer, _) => answer,
        }?;
        let life = answer.expires_in().unwrap_or(LONGEST_LIFE).min(LONGEST_LIFE);
        let value = answer.access_token().secret().clone();
        let token =
            Token { value: value.clone(), renew_at: began + life * 3 / 4, expires: began + life };
        let refresh = answer.refresh_token().cloned().or(refresh);
        *cached.state.lock() = State { token: Some(token), refresh, failure: None };
        Ok(value)
    }

    async fn ask(&self, grant: Grant<'_>) -> Result<BasicTokenResponse, Failure> {
        let OAuthSettings { token_url, client_id, client_secret, scopes, target, .. } =
            &self.settings;
        let mut client = BasicClient::new(ClientId::new(client_id.clone()))
            .set_token_uri(TokenUrl::from_url(token_url.clone()))
            .set_auth_type(if self.settings.secret_in_body {
                AuthType::RequestBody
            } else {
                AuthType::BasicAuth
            });
        if let Some(secret) = client_secret {
            client = client.set_client_secret(ClientSecret::new(secret.get()));
        }
        let is_exchange = matches!(grant, Grant::Exchange(_));
        let post = Poster { oauth: self, is_exchange };
        let answer = if let Grant::Refresh(token) = grant {
            client.exchange_refresh_token(token).request_async(&post).await
        } else {
            let mut request = client
                .exchange_client_credentials()
                .add_scopes(scopes.iter().cloned().map(Scope::new));
            for (name, value) in target {
                request = request.add_extra_param(*name, value);
            }
            if let Grant::Exchange(token) = grant {
                request = request
                    .add_extra_param("subject_token", token)
                    .add_extra_param("subject_token_type", ACCESS_TOKEN);
            }
            request.request_async(&post).await
        };
        answer.map_err(|error| self.failure(error, &grant))
    }

    /// The library lacks RFC 8693, whose request is that for client credentials under another name.
    async fn post(&self, request: HttpRequest, is_exchange: bool) -> Result<HttpResponse, Failure> {
        let (head, body) = request.into_parts();
        let fields = form_urlencoded::parse(&body).map(|(name, value)| match &*name {
            "grant_type" if is_exchange => (name, EXCHANGE.into()),
            _ => (name, value),
        });
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let failed = |why| Failure { why, is_the_users: false };
        let request =
            self.http.post(self.settings.token_url.clone()).headers(head.headers).body(body);
        let response = request.send().await.map_err(|error| failed(root_cause(&error)))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = http_client::read(response, MAX_ANSWER_BYTES).await;
        let body = body.map_err(|error| failed(error.to_string()))?;
        let is_busy = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        let body = if status.is_success() {
            essentials(&body)
                .ok_or_else(|| failed("its answer is no JSON with an access_token".into()))?
        } else if is_busy || serde_json::from_slice::<BasicErrorResponse>(&body).is_err() {
            return Err(failed(format!("it answered {status}")));
        } else {
            body.into()
        };
        let mut answer = HttpResponse::new(body);
        *answer.status_mut() = status;
        *answer.headers_mut() = headers;
        Ok(answer)
    }

    fn failure(
        &self,
        error: RequestTokenError<Failure, BasicErrorResponse>,
        grant: &Grant,
    ) -> Failure {
        let subject = match grant {
            Grant::Own => None,
            Grant::Exchange(token) => Some(*token),
            Grant::Refresh(token) => Some(token.secret().as_str()),
        };
        let is_the_users = subject.is_some()
            && matches!(&error, RequestTokenError::ServerResponse(it)
                if !NODES_ERRORS.contains(&it.error().as_ref()));
        let why = match error {
            // A server may quote what it was sent.
            RequestTokenError::ServerResponse(refusal) => {
                let secret = self.settings.client_secret.as_ref().map(LiveSecret::get);
                let hidden = subject.into_iter().chain(secret.as_deref());
                hidden.fold(refusal.to_string(), |text, secret| text.replace(secret, "…"))
            }
            RequestTokenError::Request(failure) => failure.why,
            RequestTokenError::Parse(error, _) => {
                format!("its answer has no usable token (at {})", error.path())
            }
            RequestTokenError::Other(why) => why,
        };
        let what = if subject.is_some() { "exchange the caller's token" } else { "get a token" };
        let why = format!("cannot {what} at {}: {why:.300}", redacted(&self.settings.token_url));
        Failure { why, is_the_users }
    }
}

/// What the node reads of a token's `answer`. The library refuses the whole for one odd field, such
/// as the life in quotes that Microsoft's servers give.
fn essentials(answer: &[u8]) -> Option<Vec<u8>> {
    let answer: Value = serde_json::from_slice(answer).ok()?;
    let life = &answer["expires_in"];
    let life = life.as_f64().or_else(|| life.as_str()?.parse().ok());
    let essentials = json!({
        "access_token": answer["access_token"].as_str()?,
        "token_type": "Bearer",
        "expires_in": life.map(|seconds| seconds as u64),
        "refresh_token": answer["refresh_token"].as_str(),
    });
    Some(essentials.to_string().into())
}

struct Poster<'a> {
    oauth: &'a OAuth,
    is_exchange: bool,
}

impl<'c> AsyncHttpClient<'c> for Poster<'_> {
    type Error = Failure;
    type Future = BoxFuture<'c, Result<HttpResponse, Failure>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(self.oauth.post(request, self.is_exchange))
    }
}
