//! Bugs that can be planted in a simulated node, to show that the checkers catch them.

use a2a_mesh_actors::service::{Answer, Body, Call};
use a2a_mesh_proto::a2a::{Request, Response, TaskState};
use a2a_mesh_proto::{Error, ErrorKind};

use super::node::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Bug {
    /// The store acknowledges a write 5 s before it syncs it
    SyncLate,
    /// A restarted node hands a running turn to its agent again
    RunAgain,
    /// An agent's failure is reported as success
    HideFailure,
    /// A task that has failed is shown as still working
    NeverEnd,
    /// A task that is out of reach is said not to exist
    DenyTask,
    /// A resumed stream skips an event
    SkipEvent,
    /// All callers are taken for one
    MergeCallers,
    /// An agent is given ten times its max_concurrent
    ExceedLimit,
    /// A node does not answer suspicions
    NeverRefute,
    /// The backend panics when its agent fails
    Panic,
}

impl Node {
    /// What a frontend does with a call once it has decoded it.
    pub(super) async fn call(&self, mut call: Call, request: Request) -> Result<Body, Error> {
        let (bug, id) = (self.world.bug, request.task_id().to_owned());
        match (bug, &mut call.last_event) {
            (Some(Bug::SkipEvent), Some(last)) if last.sequence > 0 => last.sequence += 1,
            (Some(Bug::MergeCallers), _) => call.caller = "anonymous".into(),
            _ => {}
        }
        match (bug, self.service.call(&call, request).await) {
            (Some(Bug::DenyTask), Err(error))
                if error.kind == ErrorKind::Unavailable && !id.is_empty() =>
            {
                Err(Error::task_not_found(id))
            }
            (Some(Bug::NeverEnd), Ok(Answer { body: Body::One(mut response), .. })) => {
                if let Response::Task(task) = &mut *response
                    && task.status.state == TaskState::Failed
                {
                    task.status.state = TaskState::Working;
                }
                Ok(Body::One(response))
            }
            (_, answer) => answer.map(|answer| answer.body),
        }
    }
}
