//! An identity provider and OAuth server whose every move is the test's. `tests/console` uses a real one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_common::signer::Signer;
use a2a_mesh_harness::*;
use axum::Json;
use ed25519_dalek::SigningKey;
use http::StatusCode;
use parking_lot::Mutex;

pub(crate) struct Provider {
    pub(crate) server: Server,
    pub(crate) state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(crate) struct State {
    /// The seed of the key that it signs with and publishes.
    pub(crate) key: u8,
    pub(crate) is_down: bool,
    /// Of the tokens for agents.
    pub(crate) life_seconds: u64,
    /// The error that it refuses exchanges with.
    pub(crate) refusal: Option<&'static str>,
    /// Puts a slash after its name, and the life of a token in quotes.
    pub(crate) is_odd: bool,
    /// Publishes every key under this id.
    pub(crate) key_id: Option<String>,
    /// The tokens for agents, and when they expire.
    pub(crate) issued: Vec<(String, Instant)>,
}

pub(crate) fn signer(seed: u8) -> Signer {
    Signer::new(&SigningKey::from_bytes(&[seed; 32])).unwrap()
}

pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub(crate) fn form(request: &Received) -> BTreeMap<String, String> {
    form_urlencoded::parse(&request.bytes).into_owned().collect()
}

pub(crate) fn claims_of(token: &str) -> Value {
    jsonwebtoken::dangerous::insecure_decode_claims(token).unwrap()
}

impl Provider {
    pub(crate) async fn start() -> Self {
        let state = Arc::new(Mutex::new(State { life_seconds: 600, ..State::default() }));
        let shared = state.clone();
        let answer = move |request: &Received| {
            let (status, body) = shared.lock().answer(request);
            (StatusCode::from_u16(status).unwrap(), Json(body))
        };
        Self { server: Server::start(answer).await, state }
    }

    /// Its `[[issuers]]` entry. More keys may follow.
    pub(crate) fn issuer(&self) -> String {
        format!("[[issuers]]\nname = 'corp'\nurl = '{}'\naudience = 'mesh'\n", self.server.url())
    }

    /// An agent's `oauth`. `more` begins with a comma.
    pub(crate) fn oauth(&self, more: &str) -> String {
        let url = self.server.url();
        format!(
            "oauth = {{ token_url = '{url}/token', client_id = 'node', client_secret = 'right'{more} }}\n"
        )
    }

    /// Those of a good token, with `changes`, in which null removes one.
    pub(crate) fn claims(&self, changes: Value) -> Value {
        let mut claims =
            json!({ "iss": self.server.url(), "aud": "mesh", "sub": "alice", "exp": now() + 600 });
        let all = claims.as_object_mut().unwrap();
        all.extend(changes.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
        claims
    }

    pub(crate) fn token(&self, changes: Value) -> String {
        signer(self.state.lock().key).jwt(&self.claims(changes))
    }

    pub(crate) fn requests(&self, path: &str) -> Vec<Received> {
        self.server.received().into_iter().filter(|it| it.path == path).collect()
    }

    /// Has `agent` take only the tokens that this has issued, until they expire.
    pub(crate) fn guard(&self, agent: &MockAgent) {
        let state = self.state.clone();
        agent.admit(move |request| {
            let shown = request.header("authorization").trim_start_matches("Bearer ");
            state
                .lock()
                .issued
                .iter()
                .any(|(token, expires)| token == shown && request.at < *expires)
        });
    }
}

impl State {
    fn answer(&mut self, request: &Received) -> (u16, Value) {
        let url = format!("http://{}", request.header("host"));
        match &*request.path {
            _ if self.is_down => (503, json!({})),
            "/.well-known/openid-configuration" => (
                200,
                json!({ "issuer": url.clone() + if self.is_odd { "/" } else { "" }, "jwks_uri": format!("{url}/keys") }),
            ),
            "/keys" => {
                let mut key = signer(self.key).jwk();
                key["kid"] = json!(self.key_id.clone().unwrap_or(signer(self.key).id));
                (200, json!({ "keys": [{ "kty": "new" }, key] }))
            }
            _ => self.issue(request),
        }
    }

    fn issue(&mut self, request: &Received) -> (u16, Value) {
        let form = form(request);
        // It is "node:right".
        let is_known = request.header("authorization") == "Basic bm9kZTpyaWdodA=="
            || form.get("client_secret").is_some_and(|it| it == "right");
        let owner = match form.get("subject_token") {
            _ if !is_known => return (401, json!({ "error": "invalid_client" })),
            Some(token) if self.refusal.is_some() => {
                return (
                    400,
                    json!({ "error": self.refusal, "error_description": format!("not {token}") }),
                );
            }
            Some(token) => claims_of(token)["sub"].as_str().unwrap().to_owned(),
            None => "node".into(),
        };
        let token = format!("{owner}-{}", self.issued.len());
        self.issued.push((token.clone(), Instant::now() + Duration::from_secs(self.life_seconds)));
        if self.is_odd {
            let life = self.life_seconds.to_string();
            return (200, json!({ "access_token": token, "expires_in": life, "scope": ["a"] }));
        }
        (
            200,
            json!({ "access_token": token, "token_type": "Bearer", "expires_in": self.life_seconds }),
        )
    }
}
