//! The actor that keeps a session open with one peer.
//!
//! Owner: the supervisor in [`Peers`], which spawns it when a session is wanted. It leaves when
//! none is.
//! State: a [`Redial`], and the helper that opens and holds the session.
//! Bounds: calls go straight to the session, so only news of the peer reaches the mailbox.
//! After a crash: the session is dropped and opened again.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::time::{sleep, timeout};

use super::redial::{Connect, Input, Redial};
use super::{Directory, PeerError, PeerResult, Peers, Session};
use crate::entropy;
use crate::membership::reconcile::Occasion;
use crate::supervisor::{Child, HasHelpers, Helper, Registration};

/// Gossip reaches only those who are listening at the time; reconciliation catches up the rest.
/// The second one comes soon, for what was said while the new connection was joining the gossip.
const RECONCILE_SOON: Duration = Duration::from_secs(2);
const RECONCILE_EVERY: Duration = Duration::from_secs(30);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(super) struct PeerActor(pub(super) Arc<Directory>);

pub(super) enum Message {
    /// The session has become wanted, or unwanted.
    Review,
    Hint,
    Moved,
    /// From the helper with this number.
    Opened(u64, Arc<dyn Session>),
    Closed(u64),
    HelperPanicked,
}

pub(super) struct State {
    registration: Registration<PeerActor>,
    redial: Redial,
    helper: Option<Helper>,
    helpers: u64,
}

impl Child for PeerActor {
    type Key = NodeId;

    fn kind(_: &Self::Key) -> &'static str {
        "peer"
    }

    fn restarted(_: u32) -> Message {
        Message::Review
    }
}

impl HasHelpers for PeerActor {
    fn helper_panicked() -> Message {
        Message::HelperPanicked
    }
}

impl Actor for PeerActor {
    type Msg = Message;
    type State = State;
    type Arguments = Registration<Self>;

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        registration: Registration<Self>,
    ) -> Result<State, ActorProcessingErr> {
        Ok(State { registration, redial: Redial::default(), helper: None, helpers: 0 })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let directory = &self.0;
        let node = state.registration.key;
        let peers = directory.peers().ok_or("the peers have not started")?;
        if !directory.is_wanted(node) {
            directory.set_session(node, None);
            state.registration.leave(&myself);
            return Ok(());
        }
        let incarnation = directory.membership().incarnation(node);
        let input = match message {
            Message::HelperPanicked => return Err("the session's helper panicked".into()),
            Message::Opened(from, _) | Message::Closed(from) if from != state.helpers => {
                return Ok(());
            }
            Message::Review => Input::Wanted,
            Message::Hint => Input::Hint { incarnation },
            Message::Moved => Input::Moved,
            Message::Opened(_, session) => {
                directory.set_session(node, Some(session));
                Input::Opened { incarnation }
            }
            Message::Closed(_) => {
                if directory.is_neighbour(node) {
                    peers.lost(node);
                }
                Input::Closed
            }
        };
        let Some(Connect { after, keeps_session }) = state.redial.handle(input, entropy::draw())
        else {
            return Ok(());
        };
        if !keeps_session {
            directory.set_session(node, None);
        }
        state.helpers += 1;
        let actor = myself.clone();
        let number = state.helpers;
        state.helper = Some(state.registration.helper(&myself, async move {
            sleep(after).await;
            if !keeps_session {
                peers.0.directory.stagger(node).await;
            }
            let opened = |session| _ = actor.send_message(Message::Opened(number, session));
            if let Err(error) = hold_session(&peers, node, opened).await {
                tracing::debug!(peer = %node, %error, "no session");
            }
            let _ = actor.send_message(Message::Closed(number));
        }));
        Ok(())
    }
}

async fn hold_session(
    peers: &Peers,
    node: NodeId,
    opened: impl FnOnce(Arc<dyn Session>),
) -> PeerResult<()> {
    let session = in_time(peers.0.network.connect(node)).await?;
    let directory = &peers.0.directory;
    let is_invited = directory.membership().is_invited();
    // What a peer that is not known as a core node is, shows only in its answer.
    if !directory.is_core(node) {
        peers.reconcile(node, &*session, None).await?;
    }
    let is_core = directory.is_core(node);
    if is_core && is_invited {
        return peers.watch(node, &*session, || opened(session.clone())).await;
    } else if is_core {
        let occasion = match (directory.is_isolated(), directory.has_session_with_core()) {
            (true, _) => Occasion::Returning,
            (false, false) => Occasion::Rejoining,
            (false, true) => Occasion::Meeting,
        };
        peers.reconcile(node, &*session, Some(occasion)).await?;
    }
    opened(session.clone());
    let mut pause = if is_core { RECONCILE_SOON } else { RECONCILE_EVERY };
    while timeout(pause, session.closed()).await.is_err() {
        peers.reconcile(node, &*session, is_core.then_some(Occasion::Settled)).await?;
        pause = RECONCILE_EVERY;
    }
    Ok(())
}

pub(super) async fn in_time<T>(call: impl Future<Output = PeerResult<T>>) -> PeerResult<T> {
    let silent = || Err(PeerError::Unavailable(format!("no answer in {CALL_TIMEOUT:?}")));
    timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| silent())
}
