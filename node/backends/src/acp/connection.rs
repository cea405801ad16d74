//! The protocol on a running program's pipes, within limits that a broken program cannot pass.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use agent_client_protocol::v1::schema::{
    CancelNotification, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SessionId, SessionNotification, SessionUpdate,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{
    Agent, Client, Error, JsonRpcRequest, Lines, RawJsonRpcMessage, TransportFrame, UntypedMessage,
    on_receive_notification, on_receive_request,
};
use futures::future::BoxFuture;
use futures::{FutureExt, SinkExt, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec, LinesCodecError};
use tokio_util::task::AbortOnDropHandle;

use crate::program::{Group, STDERR_TAIL_BYTES};

const MAX_LINE_BYTES: usize = 16 << 20;
/// Updates may be so many times the limit: each repeats a tool's output so far, and little is kept.
const UPDATE_ALLOWANCE: usize = 16;
/// Programs print a banner or a warning now and then. More than this between two messages is nonsense.
const MAX_STRAY_LINES: usize = 20;
/// For a program that has closed its output to exit, and for its last words.
const EXIT_WAIT: Duration = Duration::from_millis(500);
/// Its children may hold a program's output open, so its exit ends the connection after this long.
const LINGER: Duration = Duration::from_secs(1);

pub(super) type Response<T> = BoxFuture<'static, Result<T, Error>>;

pub(super) enum Heard {
    Update(SessionId, Box<SessionUpdate>),
    /// An update that is not what the protocol says, or is of a later version of it.
    Unreadable(String),
    Question(Box<Question>),
}

pub(super) struct Question {
    pub(super) request: RequestPermissionRequest,
    responder: Responder<RequestPermissionResponse>,
}

impl Question {
    /// If the program has gone, reading from it says so.
    pub(super) fn answer(self, outcome: RequestPermissionOutcome) {
        let _ = self.responder.respond(RequestPermissionResponse::new(outcome));
    }
}

/// Dropping it kills the program.
pub(super) struct Connection {
    peer: ConnectionTo<Agent>,
    heard: mpsc::Receiver<Heard>,
    watch: Arc<Watch>,
    /// It gives the program's exit status, if the program has ended by itself.
    driver: AbortOnDropHandle<Option<ExitStatus>>,
    closing: oneshot::Sender<()>,
    stderr: AbortOnDropHandle<()>,
    /// The name of the program's [`Group`].
    pub(super) group: String,
}

/// What the readers of the program's pipes share.
#[derive(Default)]
struct Watch {
    /// Read since the last request.
    bytes: AtomicUsize,
    /// Why its output is no longer read.
    fault: Mutex<Option<String>>,
    /// The last line that was no message, if none has come since.
    stray: Mutex<Option<String>>,
    stderr: Mutex<Vec<u8>>,
}

impl Connection {
    /// The program may write `max_bytes` for each request.
    pub(super) async fn open(mut child: Child, max_bytes: usize) -> Option<Self> {
        let group = Group::of(&child)?;
        let watch = Arc::<Watch>::default();
        let (tell, heard) = mpsc::channel(4);
        let stderr = tokio::spawn(keep_tail(child.stderr.take()?, watch.clone()));
        let stdin = FramedWrite::new(child.stdin.take()?, LinesCodec::new());
        let stdin = SinkExt::<String>::sink_map_err(stdin, io::Error::other);
        let stdout = messages(child.stdout.take()?, max_bytes, watch.clone(), tell.clone());
        let (give, given) = oneshot::channel();
        let ask = tell.clone();
        let connection = Client
            .v1()
            .on_receive_notification(
                async move |message: UntypedMessage, _| {
                    if message.method == "session/update" {
                        let read = serde_json::from_value::<SessionNotification>(message.params);
                        let heard = match read {
                            Ok(it) => Heard::Update(it.session_id, it.update.into()),
                            Err(error) => Heard::Unreadable(error.to_string()),
                        };
                        let _ = tell.send(heard).await;
                    }
                    Ok(())
                },
                on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _| {
                    let _ = ask.send(Heard::Question(Question { request, responder }.into())).await;
                    Ok(())
                },
                on_receive_request!(),
            )
            // Left alone, the crate would keep a request about a session until a handler came.
            .on_receive_request(
                async |_: UntypedMessage, responder: Responder, _| {
                    responder.respond_with_error(Error::method_not_found())
                },
                on_receive_request!(),
            )
            .connect_with(Lines::new(stdin, stdout), async |peer: ConnectionTo<Agent>| {
                let _ = give.send(peer.clone());
                peer.incoming_closed().await;
                Ok(())
            });
        let (closing, closed) = oneshot::channel();
        let name = group.name();
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            let is_closed = tokio::select! {
                _ = Box::pin(connection) => false,
                () = child.wait().then(|_| tokio::time::sleep(LINGER)) => false,
                _ = closed => true,
            };
            if is_closed {
                group.end(&mut child).await;
            }
            timeout(EXIT_WAIT, child.wait()).await.ok()?.ok()
        }));
        let stderr = AbortOnDropHandle::new(stderr);
        Some(Self { peer: given.await.ok()?, heard, watch, driver, closing, stderr, group: name })
    }

    pub(super) fn is_open(&self) -> bool {
        !self.heard.is_closed()
    }

    pub(super) fn request<R: JsonRpcRequest>(&self, request: R) -> Response<R::Response> {
        self.watch.bytes.store(0, Ordering::Relaxed);
        self.peer.send_request(request).block_task().boxed()
    }

    pub(super) fn cancel(&self, session: &SessionId) {
        let _ = self.peer.send_notification(CancelNotification::new(session.clone()));
    }

    /// What the program says before its `response`, and then that. Safe to cancel.
    pub(super) async fn next<T>(
        &mut self,
        response: &mut Response<T>,
    ) -> Result<Heard, Result<T, Error>> {
        tokio::select! {
            biased;
            Some(heard) = self.heard.recv() => Ok(heard),
            response = response => Err(response),
        }
    }

    /// Passes over what the program has said while no turn ran.
    pub(super) fn skip(&mut self) {
        while let Ok(heard) = self.heard.try_recv() {
            heard.dismiss();
        }
    }

    /// What it wrote last in place of a message, to follow a sentence.
    pub(super) fn stray(&self) -> String {
        let stray = self.watch.stray.lock().clone();
        stray.map(|it| format!("; it wrote {it:?}, which is not ACP")).unwrap_or_default()
    }

    /// Why a request has ended in `error`. `Err` has the program's exit and its stderr, if it has gone.
    pub(super) async fn explain(mut self, error: Error) -> Result<String, (String, String)> {
        if let Some(fault) = self.watch.fault.lock().take() {
            return Ok(fault);
        }
        let Ok(Ok(status)) = timeout(EXIT_WAIT * 2, &mut self.driver).await else {
            return Ok(format!("the agent answered: {}", words_of(&error)));
        };
        let _ = timeout(EXIT_WAIT, &mut self.stderr).await;
        let ending = status.map_or("closed its output".into(), |it| format!("ended ({it})"));
        let stderr = String::from_utf8_lossy(&self.watch.stderr.lock()).trim().to_owned();
        Err((format!("the program {ending}{}", self.stray()), stderr))
    }

    /// Gives the program time to save its session.
    pub(super) async fn close(self) {
        drop(self.closing);
        let _ = self.driver.await;
    }
}

pub(super) fn words_of(error: &Error) -> String {
    let data = error.data.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
    format!("{:.2000}{data:.2000}", error.message)
}

impl Heard {
    /// For what nobody is there to hear.
    pub(super) fn dismiss(self) {
        if let Self::Question(question) = self {
            question.answer(RequestPermissionOutcome::Cancelled);
        }
    }
}

/// The crate's queues have no bound, so a line is read only while `heard` has room.
fn messages(
    stdout: ChildStdout,
    max_bytes: usize,
    watch: Arc<Watch>,
    heard: mpsc::Sender<Heard>,
) -> impl Stream<Item = io::Result<String>> {
    async_stream::stream! {
        let mut lines = FramedRead::new(stdout, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        let mut strays = 0;
        let fault = loop {
            tokio::task::yield_now().await;
            drop(heard.reserve().await);
            let line = match lines.next().await {
                None => return,
                Some(Ok(line)) => line,
                Some(Err(LinesCodecError::Io(error))) => break format!("cannot read the program's output: {error}"),
                Some(Err(_)) => break format!("the program wrote a line of over {MAX_LINE_BYTES} bytes"),
            };
            let message = match TransportFrame::parse_json(&line) {
                TransportFrame::Single(message) => Some(message),
                _ => None,
            };
            let is_update = matches!(message, Some(RawJsonRpcMessage::Notification(_)));
            let cost = 1 + line.len() / if is_update { UPDATE_ALLOWANCE } else { 1 };
            if watch.bytes.fetch_add(cost, Ordering::Relaxed) > max_bytes {
                break format!("the program wrote far more than limits.max_task_size ({max_bytes} bytes) for one task");
            } else if message.is_some() {
                (strays, *watch.stray.lock()) = (0, None);
                yield Ok(line);
            } else if strays == MAX_STRAY_LINES {
                break format!("the program does not speak ACP: it wrote {:?}", format!("{line:.200}"));
            } else {
                (strays, *watch.stray.lock()) = (strays + 1, Some(format!("{line:.200}")));
            }
        };
        *watch.fault.lock() = Some(fault);
    }
}

async fn keep_tail(mut stderr: ChildStderr, watch: Arc<Watch>) {
    let mut buffer = [0; STDERR_TAIL_BYTES];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        let mut tail = watch.stderr.lock();
        tail.extend(&buffer[..length]);
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }
}
