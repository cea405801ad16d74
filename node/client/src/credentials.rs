//! What a node shows to an agent: its own credentials, and who it is calling for.

mod oauth;

use std::fmt;
use std::sync::Arc;

use a2a_mesh_actors::backend::UserToken;
use a2a_mesh_common::settings::LiveSecret;
use a2a_mesh_proto::card::API_KEY;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use self::oauth::Cached;
pub use self::oauth::{OAuth, OAuthSettings};
use super::{CallError, Extras};

/// Carries the assertion of who is calling.
const CALLER_HEADER: &str = "a2a-mesh-caller";

/// They go only to the configured host.
#[derive(Default)]
pub struct Credentials {
    pub token: Option<LiveSecret>,
    pub api_key: Option<LiveSecret>,
    pub headers: Vec<(HeaderName, LiveSecret)>,
    pub oauth: Option<OAuth>,
    /// The client's usual TLS, with a certificate.
    pub tls: Option<rustls::ClientConfig>,
}

/// Whom the calls about one turn are made for.
#[derive(Default)]
pub struct User {
    /// Makes a new assertion, since a turn may outlast one.
    pub assertion: Option<Box<dyn Fn() -> Option<String> + Send + Sync>>,
    pub token: Option<UserToken>,
    /// What that token has been exchanged for.
    pub exchanged: Cached,
}

/// Whom a request is for, and whether it hands the agent a turn.
#[derive(Clone, Default)]
pub(super) struct Purpose {
    pub(super) user: Option<Arc<User>>,
    pub(super) is_send: bool,
}

impl Extras {
    pub(super) fn purpose(&self, is_send: bool) -> Purpose {
        Purpose { user: self.user.clone(), is_send }
    }
}

impl Credentials {
    /// Whether there are any that are the same for every caller.
    pub fn are_the_nodes_own(&self) -> bool {
        let Self { token, api_key, headers, oauth, tls } = self;
        match oauth {
            Some(oauth) => !oauth.settings.on_behalf,
            None => token.is_some() || api_key.is_some() || !headers.is_empty() || tls.is_some(),
        }
    }

    /// For a call that is made for no user.
    pub async fn own_headers(&self) -> Result<HeaderMap, CallError> {
        self.headers(&Purpose::default()).await
    }

    pub(super) async fn headers(&self, purpose: &Purpose) -> Result<HeaderMap, CallError> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            headers.insert(name, secret(&value.get())?);
        }
        let token = match &self.oauth {
            Some(oauth) => Box::pin(oauth.token(purpose)).await?,
            None => self.token.as_ref().map(LiveSecret::get),
        };
        if let Some(token) = token {
            headers.insert(AUTHORIZATION, secret(&format!("Bearer {token}"))?);
        }
        if let Some(key) = &self.api_key {
            headers.insert(API_KEY, secret(&key.get())?);
        }
        if let Some(assertion) = purpose.user.as_ref().and_then(|it| it.assertion.as_ref()?()) {
            headers.insert(CALLER_HEADER, secret(&assertion)?);
        }
        Ok(headers)
    }

    /// The agent has refused the `shown` ones. Returns whether others can be had.
    pub(super) fn renew(&self, shown: &HeaderMap, purpose: &Purpose) -> bool {
        let token =
            shown.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
        self.oauth.as_ref().zip(token).map(|(oauth, token)| oauth.discard(token, purpose)).is_some()
    }
}

pub(super) fn secret(text: &str) -> Result<HeaderValue, CallError> {
    let unfit = |_| CallError::NotSent("a token or key does not fit in an HTTP header".into());
    let mut value = HeaderValue::try_from(text).map_err(unfit)?;
    value.set_sensitive(true);
    Ok(value)
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("User")
    }
}
