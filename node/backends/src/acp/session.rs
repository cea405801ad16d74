//! A running coding agent with one conversation's session open.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::TaskId;
use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    Implementation, InitializeRequest, InitializeResponse, LoadSessionRequest, NewSessionRequest,
    PromptResponse, RequestPermissionOutcome, ResumeSessionRequest, SessionId,
};
use agent_client_protocol::{Error, ErrorCode, JsonRpcRequest};
use tokio::time::timeout;

use super::connection::{Connection, Question, Response, words_of};
use super::folder::Folder;
use super::progress::Progress;
use crate::program::Program;

/// For each step of a start. The first may download the agent.
const START_WAIT: Duration = Duration::from_secs(60);
/// How long a cancelled run may take to stop before its program is killed.
const CANCEL_WAIT: Duration = Duration::from_secs(3);

pub(super) struct Session {
    pub(super) program: Arc<Program>,
    pub(super) connection: Connection,
    pub(super) id: SessionId,
    pub(super) agent: InitializeResponse,
}

/// The agent's work on one task, which goes on through its questions.
pub(super) struct Run {
    pub(super) task: TaskId,
    pub(super) response: Response<PromptResponse>,
    pub(super) progress: Progress,
    pub(super) question: Option<Box<Question>>,
}

enum Miss {
    Silent(&'static str),
    Error(Error),
}

impl Session {
    /// Also says why the `earlier` session could not be loaded, if it could not.
    pub(super) async fn open(
        program: Arc<Program>,
        mut connection: Connection,
        folder: &Folder,
        earlier: Option<String>,
    ) -> Result<(Self, Option<String>), String> {
        let opened = async {
            let client = Implementation::new("a2a-mesh", env!("CARGO_PKG_VERSION"));
            let hello = InitializeRequest::new(ProtocolVersion::V1).client_info(client);
            let agent = call(&mut connection, "initialize", hello).await?;
            let mut afresh = None;
            if let Some(id) = earlier.map(SessionId::new) {
                match load(&mut connection, &agent, id.clone(), folder).await? {
                    Ok(()) => return Ok((id, agent, None)),
                    Err(why) => afresh = Some(why),
                }
            }
            let new = NewSessionRequest::new(folder.work());
            Ok((call(&mut connection, "session/new", new).await?.session_id, agent, afresh))
        };
        match opened.await {
            Ok((_, agent, _)) if agent.protocol_version != ProtocolVersion::V1 => {
                Err(format!("the agent speaks version {} of ACP, not 1", agent.protocol_version))
            }
            Ok((id, agent, afresh)) => Ok((Self { program, connection, id, agent }, afresh)),
            Err(Miss::Error(error)) => Err(explain(&program, connection, error).await),
            Err(Miss::Silent(method)) => Err(format!(
                "the program did not answer {method} in {START_WAIT:?}{}",
                connection.stray()
            )),
        }
    }

    /// Ends the program, and says why its request has failed.
    pub(super) async fn fail(self, error: Error) -> String {
        explain(&self.program, self.connection, error).await
    }

    /// Stops `run`. Absent if the program had to be killed for that.
    pub(super) async fn cancel(mut self, run: &mut Run) -> Option<Self> {
        self.connection.cancel(&self.id);
        run.question
            .take()
            .into_iter()
            .for_each(|it| it.answer(RequestPermissionOutcome::Cancelled));
        let stopped = timeout(CANCEL_WAIT, response_to(&mut self.connection, &mut run.response));
        stopped.await.is_ok().then_some(self)
    }
}

/// The inner error says why the agent has no such session.
async fn load(
    connection: &mut Connection,
    agent: &InitializeResponse,
    id: SessionId,
    folder: &Folder,
) -> Result<Result<(), String>, Miss> {
    let can = &agent.agent_capabilities;
    let loaded = if can.session_capabilities.resume.is_some() {
        let resume = ResumeSessionRequest::new(id, folder.work());
        call(connection, "session/resume", resume).await.map(drop)
    } else if can.load_session {
        call(connection, "session/load", LoadSessionRequest::new(id, folder.work())).await.map(drop)
    } else {
        return Ok(Err("it cannot load a session".into()));
    };
    match loaded {
        Err(Miss::Error(error)) if error.code == ErrorCode::RESOURCE_NOT_FOUND => {
            Ok(Err(format!("it no longer has its session: {}", words_of(&error))))
        }
        other => other.map(Ok),
    }
}

async fn call<R: JsonRpcRequest>(
    connection: &mut Connection,
    method: &'static str,
    request: R,
) -> Result<R::Response, Miss> {
    let mut response = connection.request(request);
    let response = timeout(START_WAIT, response_to(connection, &mut response)).await;
    response.map_err(|_| Miss::Silent(method))?.map_err(Miss::Error)
}

/// Passes over what comes before it, such as the history of a session that is being loaded.
async fn response_to<T>(
    connection: &mut Connection,
    response: &mut Response<T>,
) -> Result<T, Error> {
    loop {
        match connection.next(response).await {
            Ok(heard) => heard.dismiss(),
            Err(response) => return response,
        }
    }
}

async fn explain(program: &Program, connection: Connection, error: Error) -> String {
    let needs_key = error.code == ErrorCode::AUTH_REQUIRED;
    match connection.explain(error).await {
        Ok(why) if needs_key => format!("{why}; give it its key in env, since its HOME is its own"),
        Ok(why) => why,
        Err((ending, stderr)) => match program.failure_in(&stderr) {
            Some(why) => why.into(),
            None if stderr.is_empty() => ending,
            None => format!("{ending}: {stderr}"),
        },
    }
}
