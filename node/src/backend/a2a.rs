//! Any A2A agent, by the URL of its card.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::backend::{Backend, Job, Report, Reports};
use a2a_mesh_actors::chain;
use a2a_mesh_proto::a2a::{
    AgentCard, Item, Request, SendConfiguration, SendRequest, TaskRequest, TaskState, TaskStatus,
};
use a2a_mesh_proto::event::{Chunk, Turn};
use a2a_mesh_proto::json::Json;
use a2a_mesh_proto::{ErrorKind, json};
use async_trait::async_trait;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use futures::{FutureExt, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use url::Url;

use crate::client::{CallError, Client, ClientSettings, Extras, Items, Origin, fingerprint};
use crate::config::{self, AgentConfig, Config, Secret};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a running turn's agent may be out of reach. An idempotent turn has somewhere better to be.
const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(300);
const DEFAULT_LOST_AFTER_IF_IDEMPOTENT: Duration = Duration::from_secs(2);
const CANCEL_RETRY: Duration = Duration::from_millis(500);

pub(super) struct A2a {
    pub(super) client: Arc<Client>,
    /// For a message that selects no agent of an openclaw-a2a-gateway itself.
    pub(super) agent_id: Option<String>,
}

/// How the agent knows a task. Its JSON form is stored: add optional fields, and rename none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Handle {
    task: String,
    context: String,
    /// The [`fingerprint`] of the status that this turn answers.
    asked: Option<String>,
}

impl Handle {
    fn of(job: &Job) -> Option<Self> {
        serde_json::from_str(job.handle.as_ref()?).ok()
    }
}

pub(crate) fn client(
    agent: &AgentConfig,
    url: &Url,
    config: &Config,
    tls: &rustls::ClientConfig,
) -> anyhow::Result<Arc<Client>> {
    let reveal = |secret: &Option<Secret>, key| {
        let setting = format!("the {key} of agent {}", agent.name);
        secret.as_ref().map(|it| it.token(&config.folder, &setting)).transpose()
    };
    Client::new(ClientSettings {
        tls: tls.clone(),
        url: url.clone(),
        token: reveal(&agent.token, "token")?,
        api_key: reveal(&agent.api_key, "api_key")?,
        file_bytes: agent.file_bytes.unwrap_or_default(),
        poll_interval: agent.poll_interval.unwrap_or(DEFAULT_POLL_INTERVAL),
        lost_after: agent.lost_after.unwrap_or(if agent.idempotent {
            DEFAULT_LOST_AFTER_IF_IDEMPOTENT
        } else {
            DEFAULT_LOST_AFTER
        }),
        // Room for a whole task, with its files as base64.
        max_response_bytes: config::bytes(config.limits.max_task_size)
            .saturating_mul(2)
            .max(1 << 20),
        elsewhere: if agent.discovered {
            config.outbound.agents.clone()
        } else {
            config.outbound.agents.and_public()
        },
        origin: if agent.discovered { Origin::Discovered } else { Origin::Configured },
    })
}

#[async_trait]
impl Backend for A2a {
    fn run(&self, job: Job, turn: Turn) -> Reports {
        let (client, agent_id) = (self.client.clone(), self.agent_id.clone());
        let reports = async move {
            let mut handle =
                Handle::of(&job).unwrap_or(Handle { context: job.context, ..Handle::default() });
            let mut asked = None;
            if !handle.task.is_empty() {
                match client.task(Request::Get(TaskRequest::new(&handle.task))).await {
                    Ok(task) => asked = Some(task.status),
                    Err(CallError::Refused(error)) => {
                        return stream::iter([failure(CallError::Refused(error))]).boxed();
                    }
                    Err(error) => {
                        return stream::iter([failure(CallError::NotSent(error.to_string()))])
                            .boxed();
                    }
                }
            }
            handle.asked = asked.as_ref().map(fingerprint);
            let Turn { message, accepted_output_modes, metadata, extensions, headers, .. } = turn;
            let agent_id = agent_id.filter(|_| message.agent_id().is_none());
            let mut message = message.with_agent_id(agent_id.map(|id| Json::of(&id)));
            let metadata =
                Some(metadata.unwrap_or_default().with(chain::KEY, Json::of(&job.chain)));
            (message.task_id, message.context_id) = (handle.task.clone(), handle.context.clone());
            let configuration =
                SendConfiguration { accepted_output_modes, ..SendConfiguration::default() };
            let send = SendRequest { message, configuration, metadata, ..SendRequest::default() };
            let items =
                client.converse(send, Extras { extensions, headers, idempotency_key: None }, asked);
            follow(client, items, Translator { handle, ..Translator::default() }, job.stop)
        };
        reports.flatten_stream().boxed()
    }

    fn reattach(&self, job: Job) -> Reports {
        let Some(handle) = Handle::of(&job) else {
            return stream::iter([Report::Lost(
                "the turn was given to another kind of backend".into(),
            )])
            .boxed();
        };
        let items = self.client.poll(handle.task.clone(), handle.asked.clone());
        follow(
            self.client.clone(),
            items,
            Translator { handle, is_attached: true, status: None },
            job.stop,
        )
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        let discovery = self.client.discover().await?;
        if discovery.transports.is_empty() {
            return Err(
                "its card names no JSON-RPC, HTTP+JSON or gRPC interface of A2A 1.0 or 0.3".into(),
            );
        }
        Ok(discovery.card.clone())
    }
}

/// Reports on `items`, and passes each `stop` on to the agent as soon as it has named its task.
fn follow(
    client: Arc<Client>,
    mut items: Items,
    mut translator: Translator,
    stop: Arc<Notify>,
) -> Reports {
    Box::pin(async_stream::stream! {
        let mut canceling: Fuse<BoxFuture<_>> = Fuse::terminated();
        loop {
            // A cancel goes first, or the state that it is meant to end could end the turn.
            let next = tokio::select! {
                biased;
                () = stop.notified(), if translator.is_attached && canceling.is_terminated() => {
                    canceling = cancel(client.clone(), translator.handle.task.clone()).boxed().fuse();
                    continue;
                }
                outcome = &mut canceling => outcome,
                item = items.next(), if canceling.is_terminated() => match item {
                    Some(item) => item.map_err(failure),
                    None => return,
                },
            };
            for report in next.map_or_else(|report| vec![report], |item| translator.reports(item)) {
                yield report;
            }
        }
    })
}

/// The task as it stands after a cancel. One that ended first has no reason to refuse.
async fn cancel(client: Arc<Client>, id: String) -> Result<Item, Report> {
    let refusal = loop {
        match client.task(Request::Cancel(TaskRequest::new(&id))).await {
            Ok(task) if task.status.state.is_terminal() => return Ok(Item::Task(task)),
            // The agent is winding the work down.
            Ok(task) if !task.status.state.is_interrupted() => {
                return Err(Report::state(TaskState::Working));
            }
            Ok(_) => break ErrorKind::TaskNotCancelable.because("it still waits for input"),
            Err(CallError::Refused(error)) => break error,
            Err(_) => tokio::time::sleep(CANCEL_RETRY).await,
        }
    };
    match client.task(Request::Get(TaskRequest::new(&id))).await {
        Ok(task) if task.status.state.is_terminal() => Ok(Item::Task(task)),
        _ if refusal.kind == ErrorKind::TaskNotFound => Err(Report::state(TaskState::Canceled)),
        _ => Err(Report::CancelRefused(refusal.message)),
    }
}

fn failure(error: CallError) -> Report {
    match error {
        CallError::NotSent(why) => Report::NotSent(why),
        CallError::Refused(error) => {
            use ErrorKind::*;
            let why = format!("the agent refused the turn: {error}");
            match error.kind {
                Overloaded => Report::NotSent(why),
                InvalidParams
                | InvalidRequest
                | TooLarge
                | ContentTypeNotSupported
                | ExtensionSupportRequired
                | DelegationLoop => Report::Invalid(why),
                _ => Report::Failed(why),
            }
        }
        CallError::Unknown(why) => Report::Lost(why),
    }
}

/// Turns an agent's items into reports.
#[derive(Default)]
struct Translator {
    handle: Handle,
    is_attached: bool,
    /// The last one reported, since polling shows each status many times.
    status: Option<TaskStatus>,
}

impl Translator {
    fn reports(&mut self, item: Item) -> Vec<Report> {
        let mut reports = Vec::new();
        if let (false, Some((task, context))) = (self.is_attached, item.task_and_context()) {
            (self.is_attached, self.handle.task) = (true, task.to_owned());
            if !context.is_empty() {
                self.handle.context = context.to_owned();
            }
            reports.push(Report::Attached(json::encode(&self.handle)));
        }
        let (status, metadata) = match item {
            Item::Message(message) => return vec![Report::Reply(message)],
            Item::ArtifactUpdate(it) => {
                let (artifact, append, last_chunk, metadata) =
                    (it.artifact, it.append, it.last_chunk, it.metadata);
                reports.push(Report::Chunk(Chunk { artifact, append, last_chunk, metadata }));
                return reports;
            }
            Item::StatusUpdate(update) => (update.status, update.metadata),
            Item::Task(task) => {
                reports
                    .push(Report::Snapshot { artifacts: task.artifacts, metadata: task.metadata });
                if self.status.as_ref() == Some(&task.status) {
                    return reports;
                }
                (task.status, None)
            }
        };
        self.status = Some(status.clone());
        reports.push(Report::Status { state: status.state, message: status.message, metadata });
        reports
    }
}
