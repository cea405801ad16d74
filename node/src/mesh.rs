//! The mesh on libp2p: the [`Network`] that peer actors call through, and the other end of it.

mod bootstrap;
mod identity;
mod local;
mod server;
mod session;
mod sockets;
mod streams;
mod swarm;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::peer::{Directory, Network, PeerError, PeerResult, Peers, Session};
use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::NodeId;
use async_trait::async_trait;
use ed25519_dalek::SigningKey;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::identity::Identity;
pub(crate) use self::identity::MeshSecret;
use self::local::Local;
use self::session::PeerSession;
pub(crate) use self::sockets::check_ports;
use self::swarm::{Driver, Open};
use crate::config::Config;
use crate::store::Sqlite;

/// Peer actors that may wait for the swarm's attention.
const OPEN_QUEUE: usize = 256;
/// The least time between two saves of the members, and the most.
const SAVE_PAUSE: Duration = Duration::from_millis(250);
const SAVE_EVERY: Duration = Duration::from_secs(600);

pub(crate) struct Mesh {
    peers: Peers,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Mesh {
    pub(crate) async fn start(
        config: Arc<Config>,
        secret: &MeshSecret,
        key: &SigningKey,
        store: Arc<Sqlite>,
        service: Arc<TaskService>,
        directory: Arc<Directory>,
    ) -> anyhow::Result<Self> {
        let incarnation = store.next_incarnation().await?;
        let local =
            Arc::new(Local::new(Identity::core(key, secret), &config, incarnation, &service));
        let (opens, requests) = mpsc::channel(OPEN_QUEUE);
        let peers =
            Peers::start(directory.clone(), Arc::new(Dialer { opens, local: local.clone() }))
                .await?;
        let driver = Driver::new(&config, local.clone(), peers.clone(), service)?;
        // Records that were signed under an earlier secret no longer verify, and are dropped.
        for (record, seen) in store.members().await? {
            if let Ok(verified) = local.identity.verify_record(record) {
                peers.learn(
                    verified,
                    seen.duration_until(Timestamp::now()).try_into().unwrap_or_default(),
                );
            }
        }
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        tasks.spawn(driver.run(requests, stop.clone()));
        tasks.spawn(remember_members(directory, store, stop.clone()));
        Ok(Self { peers, tasks, stop })
    }

    pub(crate) async fn stop(self) {
        self.peers.stop().await;
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

async fn remember_members(directory: Arc<Directory>, store: Arc<Sqlite>, stop: CancellationToken) {
    let mut changes = directory.changes();
    while !stop.is_cancelled() {
        stop.run_until_cancelled(tokio::time::timeout(SAVE_EVERY, changes.changed())).await;
        let now = Timestamp::now();
        let members = (directory.membership().members())
            .map(|member| {
                (member.verified.node, member.verified.signed.clone(), member.last_seen(now))
            })
            .collect();
        // The store reports its own failures, and the next change tries again.
        let _ = store.set_members(members).await;
        stop.run_until_cancelled(tokio::time::sleep(SAVE_PAUSE)).await;
    }
}

struct Dialer {
    opens: mpsc::Sender<Open>,
    local: Arc<Local>,
}

#[async_trait]
impl Network for Dialer {
    async fn connect(&self, node: NodeId, addresses: Vec<String>) -> PeerResult<Arc<dyn Session>> {
        let unreachable = || PeerError::Unavailable("cannot reach the node".into());
        let peer = identity::peer_id(node).ok_or_else(unreachable)?;
        let addresses = addresses.iter().filter_map(|address| address.parse().ok()).collect();
        let (opener, stream) = oneshot::channel();
        let _ = self.opens.send(Open { peer, addresses, opener }).await;
        let stream = stream.await.map_err(|_| unreachable())?;
        Ok(Arc::new(PeerSession::open(stream, self.local.clone()).await?))
    }
}
