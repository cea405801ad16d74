//! The actor that keeps a session open with one peer.
//!
//! Owner: the supervisor in [`Peers`], which spawns it at the first news of the peer.
//! State: a [`Link`], and the helper that opens and holds the session.
//! Bounds: calls go straight to the session, so only news of the peer reaches the mailbox.
//! After a crash: the session is dropped and opened again. It leaves when the peer is forgotten.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::time::{sleep, timeout};

use super::link::{Connect, Input, Link};
use super::{Directory, Network, PeerError, PeerResult, Peers, Session};
use crate::ambient;
use crate::supervisor::{Child, Helper, Seat};

/// Gossip reaches only those who are listening at the time; this catches up the rest.
const RECONCILE_EVERY: Duration = Duration::from_secs(30);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct PeerActor {
    pub(super) directory: Arc<Directory>,
    pub(super) network: Arc<dyn Network>,
    pub(super) peers: Arc<OnceLock<Peers>>,
}

pub(super) enum Message {
    Hint,
    /// From the helper with this number.
    Opened(u64, Arc<dyn Session>),
    Closed(u64),
    Poison,
}

pub(super) struct State {
    seat: Seat<PeerActor>,
    directory: Arc<Directory>,
    link: Link,
    helper: Option<Helper>,
    helpers: u64,
}

impl Drop for State {
    fn drop(&mut self) {
        self.directory.set_session(self.seat.key, None);
    }
}

impl Child for PeerActor {
    type Key = NodeId;
    const KIND: &'static str = "peer";

    fn restarted(_: u32) -> Message {
        Message::Hint
    }

    fn poison() -> Message {
        Message::Poison
    }
}

impl Actor for PeerActor {
    type Msg = Message;
    type State = State;
    type Arguments = Seat<Self>;

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        seat: Seat<Self>,
    ) -> Result<State, ActorProcessingErr> {
        let directory = self.directory.clone();
        Ok(State { seat, directory, link: Link::default(), helper: None, helpers: 0 })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let node = state.seat.key;
        let incarnation =
            self.directory.membership().get(node).map_or(0, |it| it.verified.record.incarnation);
        let input = match message {
            Message::Poison => return Err("the session's helper panicked".into()),
            Message::Opened(from, _) | Message::Closed(from) if from != state.helpers => {
                return Ok(());
            }
            Message::Hint => Input::Hint { incarnation },
            Message::Opened(_, session) => {
                self.directory.set_session(node, Some(session));
                Input::Opened { incarnation }
            }
            Message::Closed(_) => Input::Closed,
        };
        let Some(Connect { after }) = state.link.handle(input, ambient::entropy()) else {
            return Ok(());
        };
        self.directory.set_session(node, None);
        if input == Input::Closed
            && self.directory.membership.write().forget_if_gone(node, ambient::now())
        {
            self.directory.changed.send_replace(());
            state.seat.leave(&myself);
            return Ok(());
        }
        state.helpers += 1;
        let (this, actor, number) = (self.clone(), myself.clone(), state.helpers);
        state.helper = Some(state.seat.helper(&myself, async move {
            sleep(after).await;
            let opened = |session| _ = actor.send_message(Message::Opened(number, session));
            if let Err(error) = this.hold_session(node, opened).await {
                tracing::debug!(peer = %node, %error, "no session");
            }
            let _ = actor.send_message(Message::Closed(number));
        }));
        Ok(())
    }
}

impl PeerActor {
    async fn hold_session(
        &self,
        node: NodeId,
        opened: impl FnOnce(Arc<dyn Session>),
    ) -> PeerResult<()> {
        let addresses = (self.directory.membership().get(node))
            .map(|member| member.verified.record.addresses.clone())
            .unwrap_or_default();
        let session = in_time(self.network.connect(node, addresses)).await?;
        self.reconcile(&*session).await?;
        opened(session.clone());
        while timeout(RECONCILE_EVERY, session.closed()).await.is_err() {
            self.reconcile(&*session).await?;
        }
        Ok(())
    }

    async fn reconcile(&self, session: &dyn Session) -> PeerResult<()> {
        let known = self.directory.membership().versions();
        let records = in_time(session.reconcile(known)).await?;
        if let Some(peers) = self.peers.get() {
            for (verified, unseen) in records {
                peers.learn(verified, unseen);
            }
        }
        Ok(())
    }
}

async fn in_time<T>(call: impl Future<Output = PeerResult<T>>) -> PeerResult<T> {
    let silent = || Err(PeerError::Unavailable(format!("no answer in {CALL_TIMEOUT:?}")));
    timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| silent())
}
