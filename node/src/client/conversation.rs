//! Follows one turn to its end: by stream where the agent has one, and by polling where it has
//! none or the stream breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_actors::backoff::Backoff;
use a2a_mesh_proto::a2a::{
    Item, Request, Response, SendRequest, TaskRequest, TaskState, TaskStatus,
};
use a2a_mesh_proto::{ErrorKind, json};
use futures::StreamExt;
use futures::stream::BoxStream;
use sha2::{Digest, Sha256};

use super::{CallError, Client, Extras, Responses};

const FIRST_POLL: Duration = Duration::from_millis(25);

/// Ends with the item that ends the turn, or with an error.
pub(crate) type Items = BoxStream<'static, Result<Item, CallError>>;

/// Recognises a status again. Right after a task is answered, its agent may still report the
/// question, which must not be taken for a new one.
pub(crate) fn fingerprint(status: &TaskStatus) -> String {
    hex::encode(&Sha256::digest(json::encode(status))[..8])
}

impl Client {
    /// Sends one turn. `asked` is the status that it answers, if it answers one.
    pub(crate) fn converse(
        self: &Arc<Self>,
        mut send: SendRequest,
        extras: Extras,
        asked: Option<TaskStatus>,
    ) -> Items {
        let client = self.clone();
        Box::pin(async_stream::try_stream! {
            // A question with no time and no text looks the same when it is asked again. Then only
            // the agent can tell when the turn is over.
            let is_recognisable = asked.as_ref().is_none_or(|it| it.timestamp.is_some() || it.message.is_some());
            let mut stale = asked.as_ref().map(fingerprint);
            let mut task = send.message.task_id.clone();
            send.configuration.return_immediately = is_recognisable;
            let (mut responses, is_stream) = Box::pin(client.begin(send, &extras)).await?;
            stale.take_if(|_| !is_stream && !is_recognisable);
            while let Some(response) = responses.next().await {
                let mut item = match response {
                    Ok(Response::Item(item)) => item,
                    Err(error) if task.is_empty() => Err(error)?,
                    _ => break,
                };
                if let (true, Some((id, _))) = (task.is_empty(), item.task_and_context()) {
                    task = id.to_owned();
                }
                let is_last = freshen(&mut item, &mut stale);
                yield item;
                if is_last {
                    return;
                }
            }
            if task.is_empty() {
                Err(CallError::Unknown("the agent named no task".into()))?;
            }
            for await item in client.poll(task, stale) {
                yield item?;
            }
        })
    }

    async fn begin(
        &self,
        send: SendRequest,
        extras: &Extras,
    ) -> Result<(Responses, bool), CallError> {
        if self.discovery().await?.card.capabilities.streaming {
            let mut stream = send.clone();
            stream.configuration.return_immediately = false;
            match self.open(&Request::Stream(stream), extras).await {
                // The card promised too much. Both answers show that the turn was not taken.
                Err(CallError::Refused(error)) if error.kind == ErrorKind::UnsupportedOperation => {
                }
                Err(CallError::NotSent(_)) => {}
                opened => return Ok((opened?, true)),
            }
        }
        Ok((self.open(&Request::Send(send), extras).await?, false))
    }

    /// Yields snapshots of a task whose turn is under way. An agent that is out of reach may come
    /// back with the task, so it is waited for.
    pub(crate) fn poll(self: &Arc<Self>, task: String, mut stale: Option<String>) -> Items {
        let client = self.clone();
        let pace = Backoff { first: FIRST_POLL, max: self.settings.poll_interval };
        Box::pin(async_stream::try_stream! {
            let mut answered = Instant::now();
            for polls in 0.. {
                tokio::time::sleep(pace.delay(polls, rand::random())).await;
                match client.task(Request::Get(TaskRequest::new(&task))).await {
                    Ok(task) => {
                        answered = Instant::now();
                        let mut item = Item::Task(task);
                        let is_last = freshen(&mut item, &mut stale);
                        yield item;
                        if is_last {
                            return;
                        }
                    }
                    Err(CallError::Refused(error)) if !error.kind.is_transient() => {
                        Err(CallError::Unknown(format!("the agent no longer reports on the task: {error}")))?;
                    }
                    Err(error) if answered.elapsed() >= client.settings.lost_after => {
                        Err(CallError::Unknown(format!("the agent has gone: {error}")))?;
                    }
                    Err(error) => tracing::debug!(%error, "a poll failed"),
                }
            }
        })
    }
}

/// Shows a snapshot of the answered question as `working`. Returns whether `item` ends the turn.
fn freshen(item: &mut Item, stale: &mut Option<String>) -> bool {
    match item {
        Item::Message(_) => return true,
        Item::Task(task) if stale.as_ref().is_some_and(|it| *it == fingerprint(&task.status)) => {
            task.status = TaskStatus { state: TaskState::Working, ..TaskStatus::default() };
        }
        Item::Task(_) | Item::StatusUpdate(_) => *stale = None,
        Item::ArtifactUpdate(_) => {}
    }
    item.state().is_some_and(TaskState::ends_turn)
}
