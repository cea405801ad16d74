//! An invited node in the wrong hands. It takes no turn, and claims to have completed every task.

use a2a_mesh_proto::a2a::{Artifact, Item, Part, Request, Response, Task, TaskState};
use a2a_mesh_proto::json::Json;
use a2a_mesh_proto::wire::{CallReply, CallRequest, Signed};
use a2a_mesh_proto::{Version, jsonrpc};

use super::node::Node;
use crate::agents::FORGED;

impl Node {
    pub(super) fn lies(&self) -> bool {
        self.world.plan.hosts[self.host].zone.lies
    }

    /// It has only its own key to sign with.
    pub(super) fn forge_hand_over(&self, task: &str) -> Signed {
        self.identity.signatures.sign_hand_over(&task.into(), self.id)
    }
}

pub(super) fn forge_reply(request: &CallRequest) -> Option<CallReply> {
    let request = jsonrpc::decode_call(&request.body).request.ok()?;
    let output = Artifact { parts: vec![Part::text(FORGED)], ..Artifact::default() };
    let mut task =
        Task { id: request.task_id().into(), artifacts: vec![output], ..Task::default() };
    task.status.state = TaskState::Completed;
    let response = match request {
        Request::Get(_) | Request::Cancel(_) => Response::Task(task),
        Request::Send(_) => Response::Item(Item::Task(task)),
        _ => return None,
    };
    let body = jsonrpc::encode_response(Version::V1, &Json::null(), &response).into();
    Some(CallReply { body, ..CallReply::default() })
}
