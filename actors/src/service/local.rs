//! Serves calls from this node's own store, whether it is the task's home or its worker.

mod pushes;
mod reader;
mod turns;

use a2a_mesh_proto::Error;
use a2a_mesh_proto::a2a::{Request, Response};

pub(super) use self::pushes::PushConfigs;
pub(super) use self::reader::Reader;
pub(super) use self::turns::{Admitted, Turns};
use super::{Answer, Call};

pub(super) struct LocalTasks {
    pub(super) reader: Reader,
    pub(super) turns: Turns,
    pub(super) pushes: PushConfigs,
}

impl LocalTasks {
    /// Serves a call about one existing task.
    pub(super) async fn call(&self, call: &Call, request: Request) -> Result<Answer, Error> {
        let Self { reader, turns, pushes } = self;
        let caller = call.caller.as_str();
        Ok(Answer::one(match request {
            Request::Send(send) => return turns.send(call, send, false, None).await,
            Request::Stream(send) => return turns.send(call, send, true, None).await,
            Request::Subscribe(task) => {
                return reader.subscribe(call, &task.id).await.map(Answer::stream);
            }
            Request::Get(get) => Response::Task(reader.get(call, &get).await?),
            Request::Cancel(task) => Response::Task(turns.cancel(call, task).await?),
            Request::CreatePush(config) => {
                Response::Push(pushes.create(caller, call.version, config).await?)
            }
            Request::GetPush(get) => Response::Push(pushes.get(caller, &get).await?),
            Request::ListPush(list) => Response::Pushes(pushes.list(caller, &list).await?),
            Request::DeletePush(delete) => {
                pushes.delete(caller, &delete).await.map(|()| Response::Empty {})?
            }
            Request::List(_) | Request::ExtendedCard(_) => return Err(names_no_task()),
        }))
    }
}

pub(super) fn names_no_task() -> Error {
    Error::invalid("the call", "names no task")
}
