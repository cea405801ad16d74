//! The mesh on libp2p: the [`Network`] that peer actors call through, and the other end of it.

mod behaviour;
mod bootstrap;
mod gate;
mod identity;
mod invites;
mod join;
mod links;
mod local;
mod resolving;
mod server;
mod session;
mod snapshot;
mod sockets;
mod streams;
mod swarm;
mod transport;
mod twins;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use a2a_mesh_actors::clock;
use a2a_mesh_actors::discovery::Poller;
use a2a_mesh_actors::membership::{Gossip, Heard, Member};
use a2a_mesh_actors::peer::{Directory, Network, PeerError, PeerResult, Peers, Session};
use a2a_mesh_actors::service::TaskService;
use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::NodeId;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::identity::{Identity, Invited, MeshSecret, node_of};
pub(crate) use self::invites::{GrantRequest, InviteRequest};
use self::links::{Link, Links};
use self::local::Local;
pub(crate) use self::local::check_record_size;
use self::session::PeerSession;
use self::snapshot::Snapshot;
pub(crate) use self::sockets::{check_ports, socket_of};
use self::swarm::{Command, Driver};
use crate::audit::Audit;
use crate::config::Config;
use crate::data_dir::DataDir;
use crate::store::Sqlite;

/// Gossip that finds this full is dropped, and left to reconciliation.
const COMMAND_QUEUE: usize = 4096;
/// The least time between two saves of the members, and the most.
const SAVE_PAUSE: Duration = Duration::from_millis(500);
const SAVE_EVERY: Duration = Duration::from_secs(600);
const WARNING_PAUSE: Duration = Duration::from_secs(2);

/// What the mesh needs of the rest of its node.
#[async_trait]
pub(crate) trait Scrape: Send + Sync {
    async fn metrics(&self) -> String;
}

pub(crate) struct Mesh {
    audit: Arc<Audit>,
    scrape: Weak<dyn Scrape>,
    local: Arc<Local>,
    directory: Arc<Directory>,
    peers: Peers,
    store: Arc<Sqlite>,
    snapshot: Snapshot,
    links: Mutex<Links>,
    /// Why a bootstrap node last turned this one away.
    pub(crate) refusal: Mutex<Option<String>>,
    commands: mpsc::Sender<Command>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Mesh {
    pub(crate) async fn start(
        config: Arc<Config>,
        identity: Identity,
        data_dir: Arc<DataDir>,
        store: Arc<Sqlite>,
        service: Arc<TaskService>,
        audit: Arc<Audit>,
        scrape: Weak<dyn Scrape>,
    ) -> anyhow::Result<Arc<Self>> {
        let local =
            Arc::new(Local::new(identity, &config, store.next_incarnation().await?, &service));
        let (directory, (commands, queue)) =
            (service.directory().clone(), mpsc::channel(COMMAND_QUEUE));
        let peers = Peers::start(
            directory.clone(),
            Arc::new(Dialer { commands: commands.clone(), local: local.clone() }),
        )
        .await?;
        let (links, tasks, stop) = Default::default();
        let mesh = Arc::new(Self {
            refusal: Mutex::default(),
            audit,
            scrape,
            local,
            directory,
            peers,
            store,
            snapshot: Snapshot::load(data_dir),
            links,
            commands,
            tasks,
            stop,
        });
        mesh.recall().await?;
        mesh.tasks.spawn(Driver::new(config, mesh.clone(), service)?.supervise(queue));
        let this = mesh.clone();
        mesh.tasks.spawn(async move {
            this.stop
                .run_until_cancelled(async {
                    tokio::join!(this.peers.keep_watch(), this.keep_saving(), this.keep_warning())
                })
                .await;
        });
        Ok(mesh)
    }

    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        self.peers.stop().await;
        self.tasks.close();
        self.tasks.wait().await;
        let _ = self.remember().await;
    }

    /// The connection that a session with `node` would use now.
    pub(crate) fn link(&self, node: NodeId) -> Option<Link> {
        self.links
            .lock()
            .best(identity::peer_id(node)?, Instant::now())
            .map(|(_, link)| link.clone())
    }

    pub(crate) fn connections(&self, is_relayed: bool) -> usize {
        self.links.lock().count(is_relayed)
    }

    pub(crate) fn clock_offset_ms(&self, node: NodeId) -> Option<i64> {
        self.local.clock_offsets.lock().get(&node).copied()
    }

    /// What is wrong, if another node has been seen to run with this one's key.
    pub(crate) fn twin(&self) -> Option<&'static str> {
        self.local.twins.lock().problem()
    }

    pub(crate) fn is_displaced(&self) -> bool {
        self.local.twins.lock().is_displaced
    }

    /// The agents that `node` would offer, and may not.
    pub(crate) fn not_granted(&self, node: NodeId) -> Vec<String> {
        let (own, membership) = (self.local.current(), self.directory.membership());
        let is_granted = |agent: &String| match (membership.get(node), &self.local.identity.invited)
        {
            (Some(member), _) => membership.may_offer(member, agent),
            (None, Some(invited)) => {
                membership.is_granted((node, &invited.name), &invited.agents, agent)
            }
            (None, None) => true,
        };
        let record = membership.get(node).map_or(&own, |member| &member.verified.record);
        record.agents.iter().map(|it| it.name.clone()).filter(|it| !is_granted(it)).collect()
    }

    /// Says so whenever a node's agents are kept from the mesh, which a new release or config can cause.
    async fn keep_warning(&self) {
        let (mut changes, mut warned) = (self.directory.changes(), BTreeMap::new());
        loop {
            // Long enough for a node that has just started to hear of its grant.
            tokio::time::sleep(WARNING_PAUSE).await;
            let invited: Vec<_> = match self.local.identity.invited {
                Some(_) => vec![self.local.identity.node()],
                None => self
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
                let (node, agents) = (self.audit.name_of(*node), agents.join(","));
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

    pub(crate) fn relays(&self) -> Vec<NodeId> {
        self.local.current().relays().collect()
    }

    /// What was signed under an earlier secret no longer verifies, and is dropped.
    async fn recall(&self) -> Result<(), StoreError> {
        let identity = &self.local.identity;
        for proof in self.store.revocations().await? {
            identity.verify_revocation(&proof).map(|node| self.peers.revoked(node, proof));
        }
        for grant in
            self.store.grants().await?.into_iter().filter_map(|it| identity.verify_grant(it))
        {
            self.peers.granted(grant);
        }
        for (record, seen) in self.store.members().await? {
            if let Ok(verified) = identity.verify_record(record) {
                let down_for =
                    Some(seen.duration_until(clock::now()).try_into().unwrap_or_default());
                self.peers.learn(Heard { verified, down_for });
            }
        }
        Ok(())
    }

    async fn remember(&self) -> Result<(), StoreError> {
        self.snapshot.save().await;
        let (members, revocations, grants) = {
            let (membership, now) = (self.directory.membership(), clock::now());
            let members = membership
                .members()
                .map(|it| (it.node(), it.verified.signed.clone(), it.last_seen(now)));
            (
                members.collect(),
                membership.revocations().map(|(node, proof)| (node, proof.clone())).collect(),
                membership.grants().map(|it| (it.node, it.signed.clone())).collect(),
            )
        };
        self.store.set_members(members, revocations, grants).await
    }

    async fn keep_saving(&self) {
        let mut changes = self.directory.changes();
        loop {
            let _ = tokio::time::timeout(SAVE_EVERY, changes.changed()).await;
            // The store reports its own failures, and the next change tries again.
            let _ = self.remember().await;
            tokio::time::sleep(SAVE_PAUSE).await;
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
    local: Arc<Local>,
}

#[async_trait]
impl Network for Dialer {
    async fn connect(&self, node: NodeId) -> PeerResult<Arc<dyn Session>> {
        let (opener, stream) = oneshot::channel();
        let _ = self.commands.send(Command::Open(node, opener)).await;
        let (stream, in_use) =
            stream.await.map_err(|_| PeerError::Unavailable("cannot reach the node".into()))?;
        Ok(Arc::new(PeerSession::open(node, stream, in_use, self.local.clone()).await?))
    }

    fn gossip(&self, gossip: Gossip) {
        let _ = self.commands.try_send(Command::Gossip(gossip));
    }
}
