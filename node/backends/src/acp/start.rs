//! Gets a conversation its process, and gives that a task's prompt.

use std::path::Path;
use std::time::Duration;

use a2a_mesh_actors::backend::{Job, Report};
use a2a_mesh_proto::a2a::Message;
use agent_client_protocol::v1::schema::PromptRequest;

use super::connection::Connection;
use super::folder::{Folder, Note};
use super::processes::Process;
use super::progress::Progress;
use super::session::{Run, Session};
use super::{Coder, blocking, files, unwritable};

/// One failure may be passing, and must not cost the conversation its history.
const MAX_LOADS: u32 = 3;
/// Between two looks for a free process.
const PAUSE: Duration = Duration::from_millis(500);

impl Coder {
    /// `parked` is the conversation's last process. Also says why the agent starts afresh, if it does.
    pub(super) async fn process(
        &self,
        job: &Job,
        folder: &Folder,
        parked: Option<Process>,
    ) -> Result<(Process, Option<String>), Report> {
        let (most, idle) = (self.settings.max_processes, self.settings.idle_timeout);
        let seat = match parked {
            Some(it)
                if it.session.connection.is_open() && it.session.program.is_like(&self.program) =>
            {
                return Ok((it, None));
            }
            Some(Process { session, seat, .. }) => {
                session.connection.close().await;
                seat
            }
            None => self.processes.seat(&self.agent, most, idle).await.ok_or_else(|| {
                let reason = format!("its processes are all in use (max_processes = {most})");
                Report::Busy { reason, pause: PAUSE }
            })?,
        };
        let own = folder.clone();
        let note = blocking(move || own.prepare()).await.map_err(unwritable)?;
        let variables = [("A2A_MESH_CONTEXT_ID", &*job.context), ("A2A_MESH_CALLER", &job.owner)];
        let connection = self.connect(folder, &variables).await.map_err(Report::NotSent)?;
        let Note { session, starts, .. } = note.unwrap_or_default();
        let earlier = Some(session.clone()).filter(|it| !it.is_empty());
        let note =
            Note { session, group: connection.group.clone(), starts: starts.saturating_add(1) };
        let own = folder.clone();
        blocking(move || own.write(&note)).await.map_err(unwritable)?;
        let gives_up = earlier.is_some() && starts >= MAX_LOADS;
        let earlier = earlier.filter(|_| !gives_up);
        let hint = match earlier {
            Some(_) => format!(
                "; after {MAX_LOADS} failures to load its session, the conversation starts afresh"
            ),
            None => String::new(),
        };
        let opened = Session::open(self.program.clone(), connection, folder, earlier).await;
        // Not `NotSent`: one conversation's folder can be the cause, and must not stop the others.
        let (session, afresh) = opened.map_err(|why| Report::Failed(why + &hint))?;
        let afresh =
            afresh.or(gives_up.then(|| format!("its session failed to load {MAX_LOADS} times")));
        Ok((Process { session, seat, run: None }, afresh))
    }

    async fn connect(
        &self,
        folder: &Folder,
        variables: &[(&str, &str)],
    ) -> Result<Connection, String> {
        let child = (self.program.command(&folder.0)?)
            .current_dir(folder.work())
            .envs((!self.has_home).then(|| ("HOME", folder.home())))
            .envs(variables.iter().copied())
            .spawn()
            .map_err(|error| format!("cannot run {}: {error}", self.program.name()))?;
        let connection = Connection::open(child, self.max_task_bytes).await;
        connection.ok_or_else(|| "the program has no pipes".into())
    }

    pub(super) async fn prompt(
        &self,
        job: &Job,
        folder: &Folder,
        session: &mut Session,
        message: Message,
    ) -> Result<Run, Report> {
        let note = Note {
            session: session.id.to_string(),
            group: session.connection.group.clone(),
            starts: 0,
        };
        let own = folder.clone();
        blocking(move || own.write(&note)).await.map_err(unwritable)?;
        let sees = session.agent.agent_capabilities.prompt_capabilities.image;
        let prompt = files::prompt(message, (folder, sees), &self.downloads, &job.memory).await?;
        session.connection.skip();
        let response = session.connection.request(PromptRequest::new(session.id.clone(), prompt));
        Ok(Run { task: job.task.clone(), response, progress: Progress::default(), question: None })
    }

    /// Returns the name that the agent gives itself.
    pub(super) async fn try_session(&self, scratch: &Path) -> Result<String, String> {
        let folder = Folder(scratch.join("session"));
        folder.prepare().map_err(|error| format!("cannot make a folder for it: {error}"))?;
        let connection = self.connect(&folder, &[]).await?;
        let (session, _) = Session::open(self.program.clone(), connection, &folder, None).await?;
        session.connection.close().await;
        let name =
            session.agent.agent_info.map(|it| format!("{:.100} {:.100}", it.name, it.version));
        Ok(name.unwrap_or_else(|| "it".into()))
    }
}
