//! The mesh on libp2p: the [`Network`] that peer actors call through, and the other end of it.
//!
//! What membership decides is in [`a2a_mesh_actors::membership`]. This crate carries it out.

pub mod addresses;
mod behaviour;
mod core_only;
mod enrolment;
mod handshake;
mod invites;
mod join;
mod keys;
mod resolving;
mod secret;
mod server;
mod session;
mod settings;
mod snapshot;
mod sockets;
mod streams;
mod swarm;
mod transport;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use a2a_mesh_actors::discovery::Poller;
use a2a_mesh_actors::membership::Member;
use a2a_mesh_actors::membership::detector::FailureDetector;
use a2a_mesh_actors::peer::{Identity, Network, PeerError, PeerResult, Peers, Session};
use a2a_mesh_actors::service::Service;
use a2a_mesh_actors::store::StoreError;
use a2a_mesh_actors::{chores, clock};
use a2a_mesh_common::data_dir::DataDir;
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::NodeRecord;
use a2a_mesh_store::NodeStore;
use async_trait::async_trait;
use bytes::Bytes;
use libp2p::Multiaddr;
use libp2p::swarm::ConnectionId;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::invites::{GrantRequest, InviteError, InviteRequest, OpenInvite, is_called};
pub use self::join::{JoinError, addresses_in};
pub use self::keys::{Keys, MeshSecret};
use self::session::PeerSession;
pub use self::settings::{MeshConfig, Settings};
use self::snapshot::Snapshot;
pub use self::sockets::{check_ports, socket_of};
use self::swarm::{Command, Driver};

/// Gossip that finds this full is dropped, and left to reconciliation.
const COMMAND_QUEUE: usize = 4096;
/// Long enough for a node that has just started to hear of its grant.
const WARNING_PAUSE: Duration = Duration::from_secs(2);

/// Carries out what an operator asks of this node at another one.
#[async_trait]
pub trait Operated: Send + Sync {
    /// Both the order and the answer are JSON.
    async fn operate(self: Arc<Self>, from: NodeId, order: &[u8]) -> String;
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot start the mesh: {0}")]
    Setup(Box<dyn std::error::Error + Send + Sync>),
}

impl StartError {
    fn setup(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Setup(error.into())
    }
}

/// The connection that a session with a peer would use now.
pub struct Path {
    /// The relay that it goes through.
    pub via: Option<NodeId>,
    pub round_trip: Option<Duration>,
}

pub struct Mesh {
    pub identity: Arc<Identity>,
    settings: Settings,
    keys: Keys,
    service: Arc<Service>,
    operated: Weak<dyn Operated>,
    peers: Peers,
    store: Arc<dyn NodeStore>,
    data_dir: Arc<DataDir>,
    snapshot: Snapshot,
    /// Keeps each connection's remote address. Lock the membership first, if both are needed.
    detector: Mutex<FailureDetector<ConnectionId, Multiaddr>>,
    refusal: Mutex<Option<String>>,
    /// Cancelled when this is a core node, and another says that it has been forgotten.
    pub forgotten: CancellationToken,
    commands: mpsc::Sender<Command>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Mesh {
    pub async fn start(
        settings: Settings,
        keys: Keys,
        data_dir: Arc<DataDir>,
        store: Arc<dyn NodeStore>,
        service: Arc<Service>,
        operated: Weak<dyn Operated>,
    ) -> Result<Arc<Self>, StartError> {
        let record = NodeRecord {
            certificate: Some(keys.certificate.clone()),
            incarnation: store.next_incarnation().await?,
            name: settings.name.clone(),
            zone: settings.zone.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            relay: settings.is_relay(),
            behind_nat: settings.is_behind_nat(),
            admin_address: settings.admin_address.clone().unwrap_or_default(),
            store: store.clone().for_service().id(),
            drained: service.catalog.is_drained(),
            traced_per_million: service.tracer.traced_per_million(),
            ..NodeRecord::default()
        };
        let identity = Arc::new(Identity::new(keys.node(), keys.signatures(), record));
        identity.update(Vec::new(), &[], service.catalog.shared_records());
        let (commands, queue) = mpsc::channel(COMMAND_QUEUE);
        let dialer =
            Dialer { commands: commands.clone(), max_message_bytes: settings.max_message_bytes };
        let peers = Peers::start(service.directory.clone(), Arc::new(dialer), identity.clone());
        let peers = peers.await.map_err(StartError::setup)?;
        peers.recall(&*store).await?;
        let mesh = Arc::new(Self {
            identity,
            settings,
            keys,
            service,
            operated,
            peers,
            store,
            snapshot: Snapshot::load(data_dir.clone()),
            data_dir,
            detector: Mutex::default(),
            refusal: Mutex::default(),
            forgotten: CancellationToken::new(),
            commands,
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        mesh.tasks.spawn(Driver::new(mesh.clone())?.supervise(queue));
        let Self { service, stop, peers, store, .. } = &*mesh;
        chores::members::start(&service.chores, stop, peers, store.clone());
        service.chores.run("saving of addresses", stop, mesh.clone(), Self::save_addresses);
        service.chores.run("check of grants", stop, mesh.clone(), Self::warn_of_missing_grants);
        if mesh.keys.authority.is_some() && mesh.keys.is_changing() {
            service.chores.run("change of the secret", stop, mesh.clone(), Self::sign_anew);
        }
        Ok(mesh)
    }

    /// Tells peers that the node's operator has taken it out of service, or put it back.
    pub fn set_drained(&self, is_drained: bool) {
        self.gossip(self.identity.set_drained(is_drained));
    }

    fn gossip(&self, news: Option<Bytes>) {
        news.into_iter().for_each(|it| _ = self.commands.try_send(Command::Gossip(it)));
    }

    /// An invited node hears of its peers from core nodes alone.
    pub fn has_dht(&self) -> bool {
        !self.settings.is_invited
    }

    pub async fn stop(&self) {
        self.peers.say_goodbye().await;
        self.stop.cancel();
        self.peers.stop().await;
        self.tasks.close();
        self.tasks.wait().await;
        self.snapshot.save().await;
        self.keys.authority.iter().for_each(|authority| self.peers.sign_anew(authority));
        // The store reports its own failures.
        let _ = self.peers.save(&*self.store).await;
    }

    pub fn path_to(&self, node: NodeId) -> Option<Path> {
        let detector = self.detector.lock();
        let (_, best) = detector.best(node, clock::now())?;
        Some(Path { via: best.via, round_trip: best.round_trip })
    }

    pub fn connections(&self, is_relayed: bool) -> usize {
        self.detector.lock().connections().filter(|(_, it)| it.via.is_some() == is_relayed).count()
    }

    pub fn clock_offset_ms(&self, node: NodeId) -> Option<i64> {
        self.peers.clock_offset_ms(node)
    }

    /// Why a node that this one dialled last turned it away, or was turned away.
    pub fn refusal(&self) -> Option<String> {
        self.refusal.lock().clone()
    }

    pub fn relays(&self) -> Vec<NodeId> {
        self.identity.record().relays().collect()
    }

    /// The agents that `node` would offer, and may not.
    pub fn not_granted(&self, node: NodeId) -> Vec<String> {
        let own = self.identity.record();
        let membership = self.service.directory.membership();
        let is_granted = |agent: &String| match (membership.get(node), &self.keys.invited) {
            (Some(member), _) => membership.may_offer(member, agent),
            (None, Some(invited)) => {
                membership.is_granted((node, &invited.name), &invited.agents, agent)
            }
            (None, None) => true,
        };
        let record = membership.get(node).map_or(&own, |member| &*member.verified.record);
        record.agents.iter().map(|it| it.name.clone()).filter(|it| !is_granted(it)).collect()
    }

    /// Says so whenever a node's agents are kept from the mesh, which a new release or config can cause.
    async fn warn_of_missing_grants(self: Arc<Self>) {
        let mut changes = self.service.directory.changes();
        let mut warned = BTreeMap::new();
        loop {
            sleep(WARNING_PAUSE).await;
            let invited: Vec<_> = match self.keys.invited {
                Some(_) => vec![self.keys.node()],
                None => self
                    .service
                    .directory
                    .membership()
                    .members()
                    .filter(|it| !it.verified.is_core)
                    .map(Member::node)
                    .collect(),
            };
            let barred: BTreeMap<_, _> =
                invited.into_iter().map(|node| (node, self.not_granted(node))).collect();
            for (node, agents) in barred
                .iter()
                .filter(|(node, agents)| !agents.is_empty() && warned.get(*node) != Some(*agents))
            {
                let is_own = *node == self.identity.node;
                let node = if is_own {
                    self.settings.name.clone()
                } else {
                    self.service.directory.name(*node)
                };
                let agents = agents.join(",");
                tracing::warn!(
                    node,
                    agents,
                    "an invited node is not granted these names, so only its own callers reach them; see `a2a-mesh grant`"
                );
            }
            warned = barred;
            changes.changed().await;
        }
    }

    /// A new address comes with a new session, which counts as a change.
    async fn save_addresses(self: Arc<Self>) {
        let mut changes = self.service.directory.changes();
        loop {
            changes.changed().await;
            self.snapshot.save().await;
        }
    }
}

/// A walk connects to the members that it finds, and an unknown one is then reconciled with.
#[async_trait]
impl Poller for Mesh {
    fn name(&self) -> &'static str {
        "kademlia"
    }

    async fn poll(&self) -> Result<(), String> {
        let _ = self.commands.send(Command::Walk).await;
        Ok(())
    }
}

struct Dialer {
    commands: mpsc::Sender<Command>,
    max_message_bytes: usize,
}

#[async_trait]
impl Network for Dialer {
    async fn connect(&self, node: NodeId) -> PeerResult<Arc<dyn Session>> {
        let (opener, stream) = oneshot::channel();
        let _ = self.commands.send(Command::Open(node, opener)).await;
        let (stream, in_use) =
            stream.await.map_err(|_| PeerError::Unavailable("cannot reach the node".into()))?;
        Ok(Arc::new(PeerSession::open(stream, in_use, self.max_message_bytes).await?))
    }

    fn gossip(&self, message: Bytes) {
        let _ = self.commands.try_send(Command::Gossip(message));
    }
}
