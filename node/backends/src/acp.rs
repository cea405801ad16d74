//! A coding agent that speaks the Agent Client Protocol on its stdin and stdout.
//!
//! A conversation has a folder, a session and, while it is in use, a process. A task is one prompt.
//! A request for permission ends the turn, and the next turn answers it.

mod connection;
mod files;
mod folder;
mod permission;
mod processes;
mod progress;
mod session;
mod start;
mod turn;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_actors::backend::{Backend, Job, Report, Reports};
use a2a_mesh_common::data_dir::DataDir;
use a2a_mesh_common::settings::{ConfigError, byte_count};
use a2a_mesh_proto::a2a::AgentCard;
use a2a_mesh_proto::event::Turn;
use async_trait::async_trait;
use futures::StreamExt;
use parking_lot::Mutex;

use self::folder::Folder;
pub use self::processes::Processes;
use crate::downloads::Downloads;
use crate::program::Program;
use crate::settings::AcpSettings;
use crate::{AgentConfig, Backends};

const SWEEP_EVERY: Duration = Duration::from_secs(600);

pub(crate) struct Acp(Arc<Coder>);

struct Coder {
    agent: String,
    settings: AcpSettings,
    program: Arc<Program>,
    /// The config names a `HOME`, which all conversations then share.
    has_home: bool,
    /// Of the conversations' folders.
    root: PathBuf,
    conversation_ttl: Duration,
    max_task_bytes: usize,
    downloads: Downloads,
    processes: Processes,
    swept: Mutex<Option<Instant>>,
}

impl Acp {
    pub(crate) fn new(agent: &AgentConfig, backends: &Backends) -> Result<Self, ConfigError> {
        let node = &backends.settings;
        Ok(Self(Arc::new(Coder {
            agent: agent.name.clone(),
            settings: AcpSettings::of(agent).map_err(|it| agent.fault(it))?,
            program: Program::new(agent, node, None)?.into(),
            has_home: agent.env.contains_key("HOME"),
            root: DataDir::sessions(&node.data_dir),
            conversation_ttl: node.conversation_ttl,
            max_task_bytes: byte_count(node.limits.max_task_size),
            downloads: backends.downloads(),
            processes: backends.processes.clone(),
            swept: Mutex::default(),
        })))
    }

    /// It writes nothing in the data folder, which may be another user's.
    pub(crate) async fn try_session(
        agent: &AgentConfig,
        mut backends: Backends,
    ) -> Result<String, String> {
        let scratch =
            tempfile::tempdir().map_err(|error| format!("cannot make a folder for it: {error}"))?;
        // Confinement needs a data folder, which a node that has never run lacks.
        if !backends.settings.data_dir.exists() {
            backends.settings.data_dir = scratch.path().into();
        }
        Self::new(agent, &backends).map_err(|error| error.0)?.0.try_session(scratch.path()).await
    }
}

#[async_trait]
impl Backend for Acp {
    fn run(&self, job: Job, turn: Turn) -> Reports {
        self.0.clone().turn(job, turn).map(|(Ok(report) | Err(report))| report).boxed()
    }

    /// A run that waits for permission is taken up only to be cancelled. Any other has ended with its node.
    fn reattach(&self, job: Job) -> Reports {
        self.0.clone().withdraw(job).boxed()
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        self.0.sweep();
        self.0.program.find()?;
        let modes = vec!["text/plain".to_owned(), "*/*".to_owned()];
        Ok(AgentCard {
            description: "A coding agent. It works in a folder that lasts for the conversation."
                .into(),
            default_input_modes: modes.clone(),
            default_output_modes: modes,
            ..AgentCard::default()
        })
    }
}

impl Coder {
    /// The name of its folder.
    fn conversation(&self, job: &Job) -> String {
        format!("{}-{}", self.agent, job.context)
    }

    /// It covers every agent's folders, since an agent may have been taken out of the config.
    fn sweep(self: &Arc<Self>) {
        let mut swept = self.swept.lock();
        if swept.is_some_and(|it| it.elapsed() < SWEEP_EVERY.min(self.conversation_ttl)) {
            return;
        }
        *swept = Some(Instant::now());
        let this = self.clone();
        tokio::task::spawn_blocking(move || {
            for name in Folder::all(&this.root) {
                if let Some(_guard) = this.processes.lock_unused(&name) {
                    Folder(this.root.join(name)).sweep(this.conversation_ttl);
                }
            }
        });
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn unwritable(error: io::Error) -> Report {
    Report::NotSent(format!("cannot use the conversation's folder: {error}"))
}
