//! Where an idempotency key, a conversation or a task is, with no shared database and no search.
//!
//! Each is the subject of [entries](crate::store::Entry), which have three *keepers*: core nodes
//! that the [`ring`] names, whether they are up or not. An entry counts once a majority has it, and
//! its absence counts once a majority says so ([`tally`]). A node that becomes a keeper copies its
//! [`share`] before its word counts. [`keys`], [`places`] and [`endings`] ask, and [`keeper`] answers.
//! One that was away is given the claims that it has [`missed`].

mod endings;
mod keeper;
mod keys;
mod missed;
mod places;
mod ring;
mod share;
mod tally;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::wire::{KeepReply, KeepRequest};
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::keys::{Claim, Key, key_of_lost_task};
use self::ring::Ring;
use self::tally::Tally;
use crate::admission;
use crate::backoff::Backoff;
use crate::membership::seeds::Unreached;
use crate::peer::{Directory, PeerResult};
use crate::store::{Entries, Entry, Share, Subject};

/// A node that takes longer is silent.
const ASK_WAIT: Duration = Duration::from_secs(2);
/// How long a send waits for keepers that are copying their share. For a rival it waits twice that.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY: Backoff = Backoff::from_millis(20, 400);

pub(crate) struct Locator {
    node: NodeId,
    /// Any other node is the only keeper of its own callers' entries.
    is_core: bool,
    store: Arc<dyn Entries>,
    directory: Arc<Directory>,
    /// With the directory's version that it was made of.
    ring: Mutex<(Option<u64>, Arc<Ring>)>,
    share: Mutex<Share>,
    /// Held while a change of the share is being stored.
    changing_share: tokio::sync::Mutex<()>,
    /// Read-locked from the check of a claim's keepers until the claim is stored, so that a new
    /// keeper can wait for all that were made without it.
    claiming: Arc<RwLock<()>>,
    /// The tasks that this node has claimed a key for, and may yet store.
    pending: Mutex<BTreeSet<TaskId>>,
    /// Entries that their keepers have, and that the store still holds to be unsent.
    sent: Mutex<Vec<Entry>>,
    has_spread: Notify,
    /// The keepers that lack claims of this node's tasks, and from what time of day on.
    missed: Mutex<BTreeMap<NodeId, Timestamp>>,
    has_missed: Notify,
    withdrawals: TaskTracker,
    /// Once it is cancelled, a task may be stored although it is no longer pending.
    closed: CancellationToken,
}

impl Locator {
    pub(crate) fn new(
        node: NodeId,
        is_core: bool,
        store: Arc<dyn Entries>,
        directory: Arc<Directory>,
        closed: CancellationToken,
    ) -> Self {
        Self {
            node,
            is_core,
            store,
            directory,
            ring: Mutex::default(),
            share: Mutex::default(),
            changing_share: tokio::sync::Mutex::default(),
            claiming: Arc::default(),
            pending: Mutex::default(),
            sent: Mutex::default(),
            has_spread: Notify::new(),
            missed: Mutex::default(),
            has_missed: Notify::new(),
            withdrawals: TaskTracker::new(),
            closed,
        }
    }

    fn ring(&self) -> Arc<Ring> {
        let version = Some(self.directory.version());
        let mut cached = self.ring.lock();
        if cached.0 != version {
            let membership = self.directory.membership();
            let cores = membership.cores().filter(|_| self.is_core);
            *cached = (version, Ring::new(cores.map(|it| it.node()).chain([self.node])).into());
        }
        cached.1.clone()
    }

    /// Whether an address that has not answered may lead to core nodes that this one has never heard
    /// of. A node that has kept entries has met its mesh, and knows of them from its peers.
    fn may_lack_core_nodes(&self) -> bool {
        let is_new = !self.share.lock().has_served;
        self.is_core
            && match self.directory.unreached() {
                Unreached::None => false,
                Unreached::Remembered => is_new,
                Unreached::Configured => is_new || self.ring().is_alone(),
            }
    }

    /// Refuses a call about `subject` that such nodes would have a say in.
    pub(crate) fn check_core_nodes_are_known(&self, subject: &str) -> Result<(), Error> {
        let whom = match self.directory.unreached() {
            _ if !self.may_lack_core_nodes() => return Ok(()),
            Unreached::Remembered => {
                "its former peers (if they are gone for good, delete peers.bin)"
            }
            _ => "the nodes of mesh.bootstrap",
        };
        Err(ErrorKind::Unavailable.because(format_args!(
            "this node has yet to reach {whom}, which may know of {subject}; try again"
        )))
    }

    /// Makes a `call` to `node`. Absent if that is down or silent.
    async fn in_time<T>(
        &self,
        node: NodeId,
        call: impl Future<Output = PeerResult<T>>,
    ) -> Option<T> {
        self.directory.is_up(node).then_some(())?;
        timeout(ASK_WAIT, call).await.ok()?.ok()
    }

    /// The replies of `nodes` as they come. A request goes on when the stream is dropped, so that
    /// the keeper that is last still gets the entry.
    fn poll(
        self: &Arc<Self>,
        nodes: impl IntoIterator<Item = NodeId>,
        request: &KeepRequest,
        under_way: &TaskTracker,
    ) -> FuturesUnordered<BoxFuture<'static, (NodeId, Option<KeepReply>)>> {
        let ask = |node| {
            let this = self.clone();
            let request = request.clone();
            let reply = under_way.spawn(async move {
                if node == this.node {
                    return this.keep(request).await.ok();
                }
                let claimant = request.claim.as_ref().map(|it| it.task_id.as_str().into());
                let ask = async { this.directory.session(node).await?.keep(request).await };
                let reply = this.in_time(node, ask).await;
                if let Some(task) = claimant.filter(|_| !reply.as_ref().is_some_and(|it| it.agrees))
                {
                    this.note_miss(node, &task);
                }
                reply
            });
            reply.map(move |reply| (node, reply.ok().flatten())).boxed()
        };
        FuturesUnordered::from_iter(nodes.into_iter().map(ask))
    }

    /// The error for a send whose `subject`, such as "conversation", has too few keepers that count.
    fn too_few(&self, subject: &str, tally: &Tally) -> Error {
        admission::count_refusal("keepers");
        if let Err(refusal) = self.check_core_nodes_are_known(&format!("this {subject}")) {
            return refusal;
        }
        let name =
            |node| if node == self.node { "this node".into() } else { self.directory.name(node) };
        let catching_up = |node: &NodeId| format!("{}, which is still catching up", name(*node));
        let missing = tally.silent().map(name).chain(tally.unsure.iter().map(catching_up));
        let missing = Vec::from_iter(missing).join(", ");
        ErrorKind::Unavailable.because(format_args!(
            "too few of the core nodes that keep this {subject} can answer (missing: {missing}); try again"
        ))
    }
}

fn request(subject: Subject, keepers: &[NodeId]) -> KeepRequest {
    let subject = subject.to_bytes().to_vec().into();
    KeepRequest { subject, keepers: on_the_wire(keepers), ..KeepRequest::default() }
}

fn on_the_wire(nodes: &[NodeId]) -> Vec<bytes::Bytes> {
    nodes.iter().map(|node| node.0.to_vec().into()).collect()
}
