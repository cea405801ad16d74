//! One WebSocket to a gateway, which all of an agent's turns share. It is opened when it is needed.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_common::data_dir::{self, DataDir};
use a2a_mesh_common::http_client::{redacted, root_cause};
use a2a_mesh_common::settings::{ConfigError, LiveSecret, Secret};
use ed25519_dalek::SigningKey;
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream, connect_async_tls_with_config,
};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::device::{self, Credentials};
use crate::AgentConfig;
use crate::settings::Settings;

const DEFAULT_URL: &str = "ws://127.0.0.1:18789";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A gateway is one thread, which a turn can keep busy for many seconds.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Frames that wait for the socket.
const QUEUE: usize = 64;

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub(super) struct Gateway {
    url: Url,
    token: Option<LiveSecret>,
    password: Option<LiveSecret>,
    tls: Arc<rustls::ClientConfig>,
    data_dir: PathBuf,
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
}

pub(super) struct Link {
    /// The payload of the answer to `connect`.
    hello: Value,
    outgoing: mpsc::Sender<String>,
    routes: Arc<Mutex<Routes>>,
    _pump: AbortOnDropHandle<()>,
}

/// The largest that the gateway takes, in bytes.
pub(super) struct Limits {
    pub(super) frame: usize,
    pub(super) image: usize,
    pub(super) file: usize,
}

/// Who is waiting for what. Each entry ends with its reader, or with the connection.
#[derive(Default)]
struct Routes {
    answers: HashMap<String, mpsc::Sender<Value>>,
    speech: Vec<(Voice, watch::Sender<Speech>)>,
}

/// Whose text to listen to. The gateway sends every client that of every run.
pub(super) enum Voice {
    Run(String),
    /// For a run whose id is not known.
    Session(String),
}

/// The text so far of one message of the model. Each update holds it whole, so none need be queued.
#[derive(Clone, Default)]
pub(super) struct Speech {
    pub(super) item: String,
    pub(super) text: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("{0}")]
    Refused(String),
    /// Also when the gateway says to ask again.
    #[error("no answer came")]
    Unanswered,
}

impl Gateway {
    pub(super) fn new(
        agent: &AgentConfig,
        settings: &Settings,
        tls: &rustls::ClientConfig,
    ) -> Result<Self, ConfigError> {
        let reveal = |secret: &Option<Secret>, key| {
            secret
                .as_ref()
                .map(|it| {
                    LiveSecret::new(
                        it,
                        Secret::value,
                        &settings.folder,
                        format!("the {key} of agent {}", agent.name),
                    )
                })
                .transpose()
        };
        let mut tls = tls.clone();
        // A WebSocket begins as HTTP/1.1.
        tls.alpn_protocols.clear();
        Ok(Self {
            url: agent.url.clone().map_or_else(|| DEFAULT_URL.parse(), Ok).map_err(|error| {
                ConfigError(format!("the url of agent {}: {error}", agent.name))
            })?,
            token: reveal(&agent.token, "token")?,
            password: reveal(&agent.password, "password")?,
            tls: tls.into(),
            data_dir: settings.data_dir.clone(),
            link: Default::default(),
        })
    }

    pub(super) async fn link(&self) -> Result<Arc<Link>, String> {
        let connect = async {
            let mut link = self.link.lock().await;
            match link.clone().filter(|link| !link.outgoing.is_closed()) {
                Some(open) => Ok(open),
                None => Ok(link.insert(Arc::new(self.connect().await?)).clone()),
            }
        };
        timeout(CONNECT_TIMEOUT, connect)
            .await
            .unwrap_or_else(|_| Err(self.unreachable("it does not answer")))
    }

    fn unreachable(&self, why: &str) -> String {
        format!(
            "cannot reach the OpenClaw gateway at {}: {why}; start it, or correct the agent's url",
            redacted(&self.url)
        )
    }

    async fn connect(&self) -> Result<Link, String> {
        let key = self.device_key()?;
        let connector = Some(Connector::Rustls(self.tls.clone()));
        let opened = connect_async_tls_with_config(self.url.as_str(), None, true, connector).await;
        let (mut socket, _) = opened.map_err(|error| self.unreachable(&root_cause(&error)))?;
        let closed = || self.unreachable("it closed the connection");

        let challenge = next(&mut socket, |frame| frame["event"] == "connect.challenge")
            .await
            .ok_or_else(closed)?;
        let credentials = Credentials {
            token: self.token.as_ref().map(|it| it.get().trim().into()),
            password: self.password.as_ref().map(LiveSecret::get),
        };
        let params =
            device::connect(&key, &credentials, &challenge["payload"], std::env::consts::OS);
        let connect =
            json!({ "type": "req", "id": "connect", "method": "connect", "params": params });
        socket.send(connect.to_string().into()).await.map_err(|_| closed())?;
        let mut answer =
            next(&mut socket, |frame| frame["id"] == "connect").await.ok_or_else(closed)?;
        device::problem(&answer).map_or(Ok(()), Err)?;

        let hello = answer["payload"].take();
        let silence = 2 * Duration::from_millis(
            hello["policy"]["tickIntervalMs"].as_u64().unwrap_or(30_000).min(3_600_000),
        );
        let (outgoing, frames) = mpsc::channel(QUEUE);
        let routes = Arc::<Mutex<Routes>>::default();
        let pump = tokio::spawn(pump(socket, frames, routes.clone(), silence));
        Ok(Link { hello, outgoing, routes, _pump: AbortOnDropHandle::new(pump) })
    }

    /// Only the device that began a run may abort it, so the key follows from the node's. `doctor`
    /// may come before the node has one.
    fn device_key(&self) -> Result<SigningKey, String> {
        let node = DataDir::stored_key(&self.data_dir).map_err(|error| format!("{error:#}"))?;
        Ok(SigningKey::from_bytes(
            &node.map_or_else(rand::random, |key| {
                data_dir::derive(&key, "a2a-mesh openclaw device\0")
            }),
        ))
    }
}

impl Link {
    pub(super) fn boot(&self) -> &str {
        self.hello["server"]["bootId"].as_str().unwrap_or_default()
    }

    pub(super) fn limits(&self) -> Limits {
        let policy = &self.hello["policy"];
        let size = |it: &Value| it.as_u64().map_or(usize::MAX, |it| it as usize);
        Limits {
            frame: size(&policy["maxPayload"]),
            image: size(&policy["attachments"]["maxImageBytes"]),
            file: size(&policy["attachments"]["maxBytes"]),
        }
    }

    /// A request with its id, as it will be sent.
    pub(super) fn frame(
        &self,
        method: &str,
        params: Value,
        traceparent: Option<&str>,
    ) -> Result<(String, String), CallError> {
        let id = uuid::Uuid::new_v4().to_string();
        let mut frame = json!({ "type": "req", "id": id, "method": method });
        frame["params"] = params;
        if let Some(traceparent) = traceparent {
            frame["traceparent"] = traceparent.into();
        }
        let frame = frame.to_string();
        let limit = self.limits().frame;
        // The gateway would close the connection, on every other turn too.
        if frame.len() > limit {
            return Err(CallError::Refused(format!(
                "the message is larger than the {limit} bytes that OpenClaw takes"
            )));
        }
        Ok((id, frame))
    }

    /// Gives the request's answers, of which `agent` has two. Absent if it was not sent.
    pub(super) async fn send(
        &self,
        (id, frame): (String, String),
    ) -> Option<mpsc::Receiver<Value>> {
        let (sender, answers) = mpsc::channel(2);
        {
            let waiting = &mut self.routes.lock().answers;
            waiting.retain(|_, sender| !sender.is_closed());
            waiting.insert(id, sender);
        }
        self.outgoing.send(frame).await.ok().map(|()| answers)
    }

    pub(super) async fn call(&self, method: &str, params: Value) -> Result<Value, CallError> {
        let frame = self.frame(method, params, None)?;
        let answer = timeout(CALL_TIMEOUT, async { self.send(frame).await?.recv().await });
        let mut answer = answer.await.ok().flatten().ok_or(CallError::Unanswered)?;
        match answer["error"]["message"].as_str() {
            Some(_) if answer["error"]["retryable"] == true => Err(CallError::Unanswered),
            Some(why) => Err(CallError::Refused(why.into())),
            None => Ok(answer["payload"].take()),
        }
    }

    pub(super) fn listen(&self, voice: Voice) -> watch::Receiver<Speech> {
        let (sender, speech) = watch::channel(Speech::default());
        let listeners = &mut self.routes.lock().speech;
        listeners.retain(|(_, sender)| !sender.is_closed());
        listeners.push((voice, sender));
        speech
    }
}

impl Routes {
    fn deliver(&self, frame: Value) {
        let payload = &frame["payload"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        if frame["type"] == "res" {
            if let Some(waiting) = self.answers.get(&text(&frame["id"])) {
                let _ = waiting.try_send(frame);
            }
        } else if frame["event"] == "agent"
            && payload["stream"] == "assistant"
            && payload["data"]["text"].is_string()
        {
            for (voice, listener) in &self.speech {
                let is_wanted = match voice {
                    Voice::Run(run) => payload["runId"] == *run,
                    Voice::Session(session) => payload["sessionKey"] == *session,
                };
                if is_wanted {
                    listener.send_replace(Speech {
                        item: text(&payload["data"]["itemId"]),
                        text: text(&payload["data"]["text"]),
                    });
                }
            }
        }
    }
}

/// Ends when the connection does, or has been silent for two of the gateway's ticks.
async fn pump(
    socket: Socket,
    mut frames: mpsc::Receiver<String>,
    routes: Arc<Mutex<Routes>>,
    silence: Duration,
) {
    let (mut sink, mut source) = socket.split();
    let write = async {
        while let Some(frame) = frames.recv().await
            && sink.send(frame.into()).await.is_ok()
        {}
    };
    let read = async {
        while let Ok(Some(Ok(message))) = timeout(silence, source.next()).await {
            if let Some(frame) = decode(&message) {
                routes.lock().deliver(frame);
            }
        }
    };
    tokio::select! {
        () = write => {}
        () = read => {}
    }
    // In this order, so that no request can begin to wait after the others have been let go.
    frames.close();
    *routes.lock() = Routes::default();
}

async fn next(socket: &mut Socket, is_wanted: impl Fn(&Value) -> bool) -> Option<Value> {
    loop {
        if let Some(frame) = decode(&socket.next().await?.ok()?).filter(&is_wanted) {
            return Some(frame);
        }
    }
}

fn decode(message: &Message) -> Option<Value> {
    serde_json::from_str(message.to_text().ok()?).ok()
}
