//! Any A2A agent, by the URL of its card.

mod assertion;
mod pool;
mod reports;
mod thinning;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use a2a_mesh_actors::backend::{Backend, Job, Report, Reports};
use a2a_mesh_actors::chain;
use a2a_mesh_client::{CallError, Client, ClientSettings, Extras, Following, Origin, Question};
use a2a_mesh_common::settings::{ConfigError, byte_count};
use a2a_mesh_common::signer::Signer;
use a2a_mesh_proto::a2a::{AgentCard, Request, SendConfiguration, SendRequest, TaskRequest};
use a2a_mesh_proto::event::Turn;
use a2a_mesh_proto::json::Json;
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream};
use serde::{Deserialize, Serialize};
use url::Url;

use self::assertion::Asserter;
pub(crate) use self::pool::Pool;
pub use self::reports::INCOMPLETE;
use self::reports::{Translator, failure};
use crate::{AgentConfig, Backends, credentials};

/// The longest pause between two polls of a task.
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// How long a running turn's agent may be out of reach. An idempotent turn has somewhere better to be.
const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(300);
const DEFAULT_LOST_AFTER_IF_IDEMPOTENT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct A2a {
    name: Arc<str>,
    client: Arc<Client>,
    asserter: Asserter,
    /// For a message that selects no agent of an openclaw-a2a-gateway itself.
    agent_id: Option<String>,
}

/// How the agent knows a task. Its JSON form is stored: add optional fields, and rename none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Handle {
    task: String,
    context: String,
    /// The one that this turn answers.
    #[serde(flatten)]
    question: Question,
}

impl Handle {
    fn of(job: &Job) -> Option<Self> {
        serde_json::from_str(job.handle.as_ref()?).ok()
    }
}

pub(crate) fn client_settings(
    agent: &AgentConfig,
    url: Option<Url>,
    Backends { settings, tls, screen, .. }: &Backends,
) -> Result<ClientSettings, ConfigError> {
    let credentials = credentials::of(agent, &settings.folder, tls)?;
    let origin = match agent.register {
        Some(_) => Origin::Registered,
        None if agent.discovered => Origin::Discovered,
        None => Origin::Configured,
    };
    Ok(ClientSettings {
        tls: tls.clone(),
        url: url.ok_or_else(|| agent.fault("needs a card_url"))?,
        address: None,
        // Callers may bring credentials of their own in forwarded headers.
        checks_credentials: credentials.are_the_nodes_own() && !screen.forwards_headers(),
        credentials: credentials.into(),
        file_bytes: agent.file_bytes.unwrap_or_default(),
        protocol: agent.protocol,
        streaming: agent.streaming,
        poll_interval: agent.poll_interval.unwrap_or(DEFAULT_POLL_INTERVAL),
        lost_after: agent.lost_after.unwrap_or(if agent.idempotent {
            DEFAULT_LOST_AFTER_IF_IDEMPOTENT
        } else {
            DEFAULT_LOST_AFTER
        }),
        // Room for a whole task, with its files as base64.
        max_response_bytes: byte_count(settings.limits.max_task_size)
            .saturating_mul(2)
            .max(1 << 20),
        elsewhere: match origin {
            Origin::Configured => settings.outbound.and_public(),
            _ => settings.outbound.clone(),
        },
        origin,
    })
}

impl A2a {
    pub(super) fn new(
        agent: &AgentConfig,
        client: Arc<Client>,
        signer: &Arc<OnceLock<Signer>>,
    ) -> Self {
        let name: Arc<str> = agent.name.as_str().into();
        let signer = (agent.assert_caller != Some(false)).then(|| signer.clone());
        let asserter = Asserter { agent: name.clone(), signer };
        Self { name, client, asserter, agent_id: agent.agent_id.clone() }
    }

    fn following(&self, job: &Job, question: Question) -> Following {
        let extras = Extras {
            extensions: job.stored.extensions.clone(),
            headers: job.stored.headers.clone(),
            idempotency_key: None,
            user: Some(self.asserter.user(job).into()),
            memory: job.memory.clone(),
        };
        Following { extras, question, stop: Some(job.stop.clone()) }
    }

    async fn send(self, job: Job, turn: Turn) -> Result<Reports, CallError> {
        self.client.check_pause()?;
        let fresh = || Handle { context: job.agents_context.clone(), ..Handle::default() };
        let mut handle = Handle::of(&job).unwrap_or_else(fresh);
        let mut following = self.following(&job, Question::default());
        if !handle.task.is_empty() {
            handle.question = self.question(&handle.task, &following.extras).await?;
            following.question = handle.question.clone();
        }
        let Turn { message, accepted_output_modes, metadata, .. } = turn;
        let agent_id = self.agent_id.filter(|_| message.agent_id().is_none());
        let mut message = message.with_agent_id(agent_id.map(|id| Json::of(&id)));
        message.task_id.clone_from(&handle.task);
        message.context_id.clone_from(&handle.context);
        let metadata = Some(metadata.unwrap_or_default().with(chain::KEY, Json::of(&job.chain)));
        let configuration =
            SendConfiguration { accepted_output_modes, ..SendConfiguration::default() };
        let send = SendRequest { message, configuration, metadata, ..SendRequest::default() };
        Ok(Translator::new(self.name, handle).reports(self.client.converse(send, following)))
    }

    /// What `task` asks, in the agent's own words and by its clock.
    async fn question(&self, task: &str, extras: &Extras) -> Result<Question, CallError> {
        let get = TaskRequest { history_length: Some(0), ..TaskRequest::new(task) };
        match self.client.task(Request::Get(get), extras).await {
            Ok(task) => Ok(Question::of(&task.status)),
            // An agent that shows no tasks may still take the answer.
            Err(CallError::Refused(_) | CallError::Unreadable(_)) => Ok(Question::default()),
            Err(CallError::Unknown(why)) => Err(CallError::NotSent(why)),
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl Backend for A2a {
    fn run(&self, job: Job, turn: Turn) -> Reports {
        // Boxed, or the stream would keep its room for the whole turn.
        let reports = self.clone().send(job, turn).boxed();
        let or_failure = |sent: Result<_, _>| {
            sent.unwrap_or_else(|error| stream::iter([failure(error)]).boxed())
        };
        reports.map(or_failure).flatten_stream().boxed()
    }

    fn reattach(&self, job: Job) -> Reports {
        let Some(handle) = Handle::of(&job) else {
            let problem = "the turn was given to another kind of backend";
            return stream::iter([Report::Lost(problem.into())]).boxed();
        };
        let seen = (job.stored.status.state, job.stored.has_artifacts);
        let news =
            self.client.take_up(&handle.task, seen, self.following(&job, handle.question.clone()));
        Translator::resumed(self.name.clone(), handle, job.stored.status).reports(news)
    }

    fn has_own_ids(&self) -> bool {
        true
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        // So that the series begins at 0. Backends are made before metrics are recorded.
        reports::unreadable_events(&self.name).increment(0);
        let discovery = self.client.discover().await.map_err(|it| it.to_string())?;
        if discovery.transports.is_empty() {
            return Err(
                "its card names no JSON-RPC, HTTP+JSON or gRPC interface of A2A 1.0 or 0.3".into(),
            );
        }
        let extras = Extras { user: Some(self.asserter.prober().into()), ..Extras::default() };
        self.client.check_credentials(&extras).await?;
        Ok(discovery.card.clone())
    }
}
