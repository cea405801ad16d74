//! Makes the calls that a [`Reader`] asks for, to follow one turn to its end.

use std::sync::Arc;
use std::time::Instant;

use a2a_mesh_actors::backend::Stop;
use a2a_mesh_proto::ErrorKind;
use a2a_mesh_proto::a2a::{
    AgentCard, Request, Response, SendRequest, Task, TaskRequest, TaskState,
};
use futures::future::{BoxFuture, Fuse, OptionFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio::time::{sleep, sleep_until};

use super::reader::{Action, Input, Policy, Reader};
use super::{CallError, Client, Extras, Heard, Origin, Question, Responses, unexpected};

/// Begins the URI of an extension that the cards of LangGraph's server declare.
const LANGGRAPH: &str = "https://langchain.com/a2a/";

pub type News = BoxStream<'static, Heard>;

/// How a turn is followed.
#[derive(Default)]
pub struct Following {
    /// They go with every call.
    pub extras: Extras,
    /// The one that the turn answers.
    pub question: Question,
    /// With this, cancels are passed on, and the task is followed through `auth-required`.
    pub stop: Option<Arc<Stop>>,
}

impl Client {
    /// Sends one turn.
    pub fn converse(self: &Arc<Self>, mut send: SendRequest, following: Following) -> News {
        let reader = self.reader(&send.message.task_id, &following);
        // A question with no time looks the same when it is asked again. Then only the agent can
        // tell when the turn is over.
        send.configuration.return_immediately =
            send.message.task_id.is_empty() || following.question.is_dated();
        let client = self.clone();
        let extras = following.extras.clone();
        let inputs = async move {
            let (opened, is_stream) = client.begin(send, &extras).await;
            let events = opened.unwrap_or_else(|error| stream::iter([Err(error)]).boxed());
            let event = |response: Result<Response, CallError>| match response {
                Ok(Response::Item(item)) => Input::Event(Ok(item)),
                other => Input::Event(Err(other.err().unwrap_or_else(unexpected))),
            };
            stream::iter([client.opened(is_stream)]).chain(events.map(event))
        };
        // Boxed first, or the stream would keep the call's room for the whole turn.
        self.drive(reader, inputs.boxed().flatten_stream().boxed(), following)
    }

    /// Follows a turn that was sent earlier, and that was last seen in `state`.
    pub fn take_up(
        self: &Arc<Self>,
        task: &str,
        (state, has_artifacts): (TaskState, bool),
        following: Following,
    ) -> News {
        let client = self.clone();
        let mut reader = self.reader(task, &following);
        reader.take_up(state, has_artifacts);
        let opened = async move {
            let streams = client.discovery().await.map(|it| it.card.capabilities.streaming);
            client.opened(streams.unwrap_or(true) && client.settings.origin != Origin::Node)
        };
        self.drive(reader, opened.into_stream().boxed(), following)
    }

    fn reader(&self, task: &str, following: &Following) -> Reader {
        let policy = Policy {
            poll_interval: self.settings.poll_interval,
            lost_after: self.settings.lost_after,
            watches: following.stop.is_some(),
            trusts_stream: self.settings.origin == Origin::Node,
        };
        Reader::new(policy, task.into(), following.question.clone(), Instant::now())
    }

    fn opened(&self, is_stream: bool) -> Input {
        let is_langgraph = |card: &AgentCard| {
            card.capabilities.extensions.iter().any(|it| it.uri.starts_with(LANGGRAPH))
        };
        let answers_in_history =
            self.discovery.lock().as_ref().is_some_and(|it| is_langgraph(&it.card));
        Input::Opened { is_stream, answers_in_history }
    }

    /// Also returns whether the call was for a stream.
    async fn begin(
        &self,
        send: SendRequest,
        extras: &Extras,
    ) -> (Result<Responses, CallError>, bool) {
        match self.discovery().await {
            Err(error) => return (Err(error), false),
            Ok(discovery) if discovery.card.capabilities.streaming => {
                let mut stream = send.clone();
                stream.configuration.return_immediately = false;
                match self.open(&Request::Stream(stream), extras).await {
                    // The card promised too much. Both answers show that the turn was not taken.
                    Err(CallError::Refused(error))
                        if error.kind == ErrorKind::UnsupportedOperation => {}
                    Err(CallError::NotSent(_)) => {}
                    opened => return (opened, true),
                }
            }
            Ok(_) => {}
        }
        (self.open(&Request::Send(send), extras).await, false)
    }

    fn drive(
        self: &Arc<Self>,
        mut reader: Reader,
        inputs: BoxStream<'static, Input>,
        following: Following,
    ) -> News {
        let client = self.clone();
        let Following { extras, stop, .. } = following;
        // It names the send alone.
        let extras = Extras { idempotency_key: None, ..extras };
        let mut inputs = inputs.chain(stream::iter([Input::Closed])).boxed();
        Box::pin(async_stream::stream! {
            let (mut get, mut cancel): (Fuse<BoxFuture<_>>, Fuse<BoxFuture<_>>) = (Fuse::terminated(), Fuse::terminated());
            loop {
                while let Some(heard) = reader.poll_heard() {
                    yield heard;
                }
                if reader.is_done() {
                    return;
                }
                while let Some(action) = reader.poll_action() {
                    let task = TaskRequest::new(reader.task());
                    match action {
                        Action::HangUp => inputs = stream::pending().boxed(),
                        Action::Get { is_poll } => get = client.get(task, is_poll, &extras).boxed().fuse(),
                        Action::Cancel => {
                            let metadata = stop.as_ref().and_then(|it| it.metadata());
                            cancel = client.cancel(TaskRequest { metadata, ..task }, &extras).boxed().fuse();
                        }
                    }
                }
                let timer = OptionFuture::from(reader.poll_timeout().map(|at| sleep_until(at.into())));
                let stopped = OptionFuture::from(stop.as_ref().map(|it| it.notified()));
                // Events come before the timer, which may have run out while the last ones were stored.
                let input = tokio::select! {
                    biased;
                    Some(()) = stopped => Input::Stop,
                    result = &mut cancel => Input::Canceled(result),
                    result = &mut get => Input::Got(result),
                    Some(input) = inputs.next(), if !reader.has_cancel_due(Instant::now()) => input,
                    Some(()) = timer => Input::Timeout,
                };
                let is_poll = matches!(input, Input::Got(_));
                reader.handle(input, Instant::now());
                // No report will be stored, which is what gives the memory back otherwise.
                if is_poll && !reader.has_heard() {
                    extras.memory.empty();
                }
            }
        })
    }

    async fn get(
        &self,
        task: TaskRequest,
        is_poll: bool,
        extras: &Extras,
    ) -> Result<Task, CallError> {
        if is_poll {
            let wait = self.pace.lock().book_poll(Instant::now());
            sleep(wait).await;
        }
        self.check_pause()?;
        let history_length = is_poll.then_some(0);
        self.task(Request::Get(TaskRequest { history_length, ..task }), extras).await
    }

    async fn cancel(&self, task: TaskRequest, extras: &Extras) -> Result<Task, CallError> {
        self.check_pause()?;
        self.task(Request::Cancel(task), extras).await
    }
}
