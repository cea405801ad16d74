//! A language model as an agent, through any server that has OpenAI's chat completions.

mod answer;
mod prompt;
mod server;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::backend::{Backend, Job, Report, Reports};
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_proto::a2a::{AgentCard, TaskState};
use a2a_mesh_proto::event::Turn;
use async_trait::async_trait;
use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use self::answer::Answer;
pub use self::answer::HISTORY;
use self::prompt::History;
pub use self::server::ModelServer;
use self::server::Refusal;
use crate::AgentConfig;
use crate::downloads::Downloads;
use crate::settings::ModelSettings;

/// How often a model that only thinks is reported, so that it is not taken to be silent.
const THINKING_EVERY: Duration = Duration::from_secs(15);
/// For a stream that stays open after its answer.
const USAGE_WAIT: Duration = Duration::from_secs(2);

pub(super) struct OpenAi(Arc<Model>);

struct Model {
    agent: String,
    settings: ModelSettings,
    server: ModelServer,
    downloads: Downloads,
}

impl OpenAi {
    pub(super) fn new(
        agent: &AgentConfig,
        server: ModelServer,
        downloads: Downloads,
    ) -> Result<Self, ConfigError> {
        let settings = ModelSettings::of(agent).map_err(|it| agent.fault(it))?;
        Ok(Self(Model { agent: agent.name.clone(), settings, server, downloads }.into()))
    }
}

#[async_trait]
impl Backend for OpenAi {
    /// A server stops generating when its request is closed.
    fn run(&self, job: Job, turn: Turn) -> Reports {
        let stop = job.stop.clone();
        let mut reports = self.0.clone().run(job, turn).boxed();
        Box::pin(async_stream::stream! {
            loop {
                tokio::select! {
                    biased;
                    () = stop.notified() => break,
                    report = reports.next() => match report {
                        Some(Ok(report) | Err(report)) => yield report,
                        None => return,
                    },
                }
            }
            drop(reports);
            yield Report::state(TaskState::Canceled);
        })
    }

    fn reattach(&self, _: Job) -> Reports {
        stream::iter([Report::Lost("the node stopped while the model was answering".into())])
            .boxed()
    }

    fn is_forgetful(&self) -> bool {
        true
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        // Prometheus would miss the first answer of a series that began above zero.
        self.0.count([0, 0]);
        self.0.server.models().await?;
        Ok(AgentCard {
            description: format!("The language model {}.", self.0.settings.model),
            default_input_modes: ["text/plain", "application/json", "image/*"]
                .map(Into::into)
                .into(),
            default_output_modes: vec!["text/plain".into()],
            ..AgentCard::default()
        })
    }
}

impl Model {
    /// An error is the report that ends the turn early.
    fn run(self: Arc<Self>, job: Job, turn: Turn) -> impl Stream<Item = Result<Report, Report>> {
        async_stream::try_stream! {
            let (mut events, history) = self.ask(&job, turn).await?;
            yield Report::state(TaskState::Working);
            let mut answer = Answer::default();
            let mut thought: Option<Instant> = None;
            loop {
                // Once the answer is whole, only the count of tokens can follow.
                let event = match answer.is_whole() {
                    true => timeout(USAGE_WAIT, events.next()).await.ok().flatten().and_then(Result::ok),
                    false => events.next().await.transpose().map_err(|error| Report::Lost(error.to_string()))?,
                };
                let Some(event) = event else { break };
                let piece = answer.hear(&event.data).map_err(|why| Report::Failed(self.server.quote(&why)))?;
                if let Some(chunk) = piece.chunk {
                    yield Report::Chunk(chunk);
                } else if piece.is_thought && thought.is_none_or(|it| it.elapsed() > THINKING_EVERY) {
                    thought = Some(Instant::now());
                    yield answer::thinking();
                }
            }
            self.count(answer.tokens().unwrap_or_default());
            for report in answer.end(history) {
                yield report;
            }
        }
    }

    /// Also returns what the model was told of the history.
    async fn ask(&self, job: &Job, turn: Turn) -> Result<(server::Events, Option<Value>), Report> {
        let question = prompt::question(turn.message, &self.downloads, &job.memory).await;
        let question = question.map_err(Report::Invalid)?;
        let history =
            History::read(job.conversation.as_ref(), self.settings.max_history_bytes).await;
        let mut history = history.map_err(|error| server::busy(error.to_string(), None))?;
        loop {
            let system = self
                .settings
                .instructions
                .iter()
                .map(|it| json!({ "role": "system", "content": it }));
            let messages =
                Vec::from_iter(system.chain(history.messages()).chain([question.clone()]));
            let mut request = json!({ "model": self.settings.model, "stream": true, "stream_options": { "include_usage": true } });
            request["messages"] = messages.into();
            self.settings.parameters.iter().for_each(|(name, value)| request[name] = value.clone());
            match self.server.complete(&request, &job.memory).await {
                Ok(events) => return Ok((events, history.account())),
                // Otherwise a conversation that has outgrown the model could never go on.
                Err(Refusal::TooLong(_)) if history.halve() => {}
                Err(Refusal::TooLong(why)) => return Err(Report::Invalid(why)),
                Err(Refusal::Filtered(why)) => return Err(answer::rejected(why)),
                Err(Refusal::Other(report)) => return Err(*report),
            }
        }
    }

    fn count(&self, tokens: [u64; 2]) {
        for (kind, tokens) in ["input", "output"].into_iter().zip(tokens) {
            metrics::counter!("a2a_mesh_model_tokens_total", "agent" => self.agent.clone(), "kind" => kind)
                .increment(tokens);
        }
    }
}
