//! One simulated node: the real task service, peers and discovery, put together as `a2a-mesh run`
//! does, on top of the models.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use a2a_mesh_actors::admission::Saturation;
use a2a_mesh_actors::agent::{Agent, AgentSettings};
use a2a_mesh_actors::audit::Audit;
use a2a_mesh_actors::chores;
use a2a_mesh_actors::discovery::{self, Poller};
use a2a_mesh_actors::membership::seeds::Unreached;
use a2a_mesh_actors::membership::signatures::Invited;
use a2a_mesh_actors::membership::{ANY_AGENT, Membership, MembershipSettings};
use a2a_mesh_actors::peer::{Directory, Identity, Peers};
use a2a_mesh_actors::service::{Adapters, Service};
use a2a_mesh_actors::store::{AnyStore, Record, Share, StoreError, View};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::NodeRecord;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::backend::Driver;
use super::gossip::Seen;
use super::leases::STORE_ID;
use super::session::Dialer;
use super::store::SimulatedStore;
use super::swarm::Swarm;
use super::webhooks::Receivers;
use super::wire::Closings;
use super::{World, keys};
use crate::kernel::{self, Pid};
use crate::plan::Effect;

const PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// For the last gossip to leave, and again for the connections to close.
const GOODBYE: Duration = Duration::from_millis(150);

pub(super) struct Node {
    pub(super) world: Arc<World>,
    pub(super) host: usize,
    pub(super) pid: Pid,
    pub(super) id: NodeId,
    pub(super) service: Arc<Service>,
    pub(super) peers: Peers,
    pub(super) identity: Arc<Identity>,
    store: Arc<SimulatedStore>,
    /// Cancelled at the start of a shutdown.
    discovering: CancellationToken,
    /// Cancelled at its end.
    in_mesh: CancellationToken,
    pub(super) swarm: Mutex<Swarm>,
    pub(super) closings: Closings,
    pub(super) seen: Mutex<Seen>,
    pub(super) gossip_received: AtomicU64,
    /// How its callers find their connections reset.
    pub(super) ended: CancellationToken,
}

impl Node {
    /// To be called in the node's process. It does nothing on the mesh before [`Self::serve`].
    pub(super) async fn start(world: Arc<World>, host: usize) -> anyhow::Result<Arc<Self>> {
        let place = &world.plan.hosts[host];
        let settings = &world.plan.scenario.settings;
        let id = *world.hosts[host].id.lock();
        let is_shared = world.plan.shares_store(host);
        let store_id = if is_shared { STORE_ID } else { 0 };
        let directory = Directory::new(Membership::new(MembershipSettings {
            node: id,
            invited: place.zone.invited.then(|| place.name.clone()),
            behind_nat: place.is_behind_nat(),
            suspect_timeout: settings.mesh.suspect_timeout,
            forget_after: settings.mesh.forget_after,
            store: store_id,
        }));
        let disk = if is_shared { &world.database } else { &world.hosts[host].disk }.clone();
        if world.begins_formed() {
            disk.lock().entries.share = Share::WHOLE;
        } else if world.seeds.iter().any(|seed| *seed != host) {
            directory.set_unreached(Unreached::Configured);
        }
        let faults = disk_faults(world.clone(), host);
        let store = Arc::new(SimulatedStore::new(
            disk,
            is_shared.then_some(id),
            place.zone.sync,
            Box::new(faults),
        ));
        let adapters = Adapters {
            store: if is_shared {
                AnyStore::Shared(store.clone())
            } else {
                AnyStore::Own(store.clone())
            },
            directory: directory.clone(),
            webhooks: Arc::new(Receivers { world: world.clone(), host }),
            audit: Arc::new(NoAudit),
            ledger: None,
            collector: None,
        };
        let agents = place.agents.iter().map(|name| agent(&world, host, name)).collect();
        let service = Service::start(
            settings.service(id, &place.zone_name, !place.zone.invited, store_id),
            agents,
            adapters,
        );
        let service = Arc::new(service.await?);
        service.recover().await?;

        let identity =
            Arc::new(Identity::new(id, keys::signatures(id), first_record(&world, host, id)));
        identity.update(addresses(host), &[], service.catalog.shared_records());
        let dialer = Arc::new(Dialer { world: world.clone(), host });
        let peers = Peers::start(directory, dialer, identity.clone()).await?;
        peers.recall(&*store).await?;
        Ok(Arc::new(Self {
            world,
            host,
            pid: kernel::current(),
            id,
            service,
            peers,
            identity,
            store,
            discovering: CancellationToken::new(),
            in_mesh: CancellationToken::new(),
            swarm: Mutex::default(),
            closings: Closings::default(),
            seen: Mutex::default(),
            gossip_received: AtomicU64::default(),
            ended: CancellationToken::new(),
        }))
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.service.directory
    }

    pub(super) fn is_core(&self) -> bool {
        !self.world.plan.hosts[self.host].zone.invited
    }

    /// Runs until the process ends.
    pub(super) async fn serve(self: Arc<Self>) {
        let Service { chores, directory, .. } = &*self.service;
        chores::members::start(chores, &self.in_mesh, &self.peers, self.store.clone());
        self.service.start_chores();
        let browser: Arc<dyn Poller> = Arc::new(Browser(self.world.clone(), self.host));
        let quorum = self.world.plan.scenario.settings.discovery;
        discovery::start(chores, &self.discovering, quorum, directory.clone(), vec![browser]);
        self.drive_swarm().await;
    }

    /// Gossips this node's record if it has changed.
    pub(super) fn announce(&self) {
        let relays = self.swarm().relays.in_use();
        let agents = self.service.catalog.shared_records();
        if let Some(news) = self.identity.update(addresses(self.host), &relays, agents) {
            self.publish(news);
        }
    }

    pub(super) async fn revoke(&self, node: NodeId) -> Result<(), StoreError> {
        self.peers.spread_revocation(node, keys::authority().revoke(node));
        self.peers.save(&*self.store).await
    }

    pub(super) async fn shut_down(&self) {
        self.discovering.cancel();
        self.service
            .shut_down(sleep(self.world.plan.scenario.settings.node.shutdown_timeout))
            .await;
        self.peers.say_goodbye().await;
        self.in_mesh.cancel();
        self.peers.stop().await;
        self.identity.leave().into_iter().for_each(|goodbye| self.publish(goodbye));
        sleep(GOODBYE).await;
        self.swarm().close(|_| true);
        let _ = self.peers.save(&*self.store).await;
    }
}

fn disk_faults(world: Arc<World>, host: usize) -> impl Fn() -> Vec<Effect> {
    move || {
        let mut effects = world.effects_on(host);
        // A node that cannot read its store does not start, and nothing here would start it again.
        effects.retain(|it| {
            !(matches!(it, Effect::FailingDisk(_)) || it.is_of_database())
                || world.node(host).is_some()
        });
        effects
    }
}

fn first_record(world: &World, host: usize, id: NodeId) -> NodeRecord {
    let place = &world.plan.hosts[host];
    let invited = Invited { name: place.name.clone(), agents: vec![ANY_AGENT.into()] };
    let mut disk = world.hosts[host].disk.lock();
    disk.incarnation = (disk.incarnation + 1).max(kernel::wall_clock().as_millisecond() as u64);
    NodeRecord {
        certificate: Some(keys::authority().certify(id, place.zone.invited.then_some(invited))),
        incarnation: disk.incarnation,
        name: place.name.clone(),
        zone: place.zone_name.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        relay: place.is_relay(),
        behind_nat: place.is_behind_nat(),
        store: if world.plan.shares_store(host) { STORE_ID } else { 0 },
        ..NodeRecord::default()
    }
}

/// Nothing reads them. They give the record its size.
fn addresses(host: usize) -> Vec<String> {
    let ip = format!("/ip4/10.0.{}.{}", host / 250, host % 250);
    vec![format!("{ip}/tcp/18803"), format!("{ip}/udp/18803/quic-v1")]
}

fn agent(world: &Arc<World>, host: usize, name: &str) -> Agent {
    let agent = world.plan.agent(name);
    let saturation = agent.saturation.as_ref();
    let mut allow = world.plan.allow();
    let place = &world.plan.hosts[host];
    if place.zone.invited {
        // As a real node adds its own callers.
        allow.get_or_insert_with(|| vec!["*".into()]).push(format!("{}/*", place.name));
    }
    let settings = AgentSettings {
        name: name.to_owned(),
        description: String::new(),
        skills: agent.skills.clone(),
        allow,
        share: true,
        max_concurrent: agent.max_concurrent,
        max_queued: agent.max_queued,
        deadline: world.plan.deadline(name),
        probe_interval: PROBE_INTERVAL,
        discovered: false,
        idempotent: agent.idempotent,
        on_behalf: false,
        saturation: saturation.map(|it| Saturation { base_delay: it.base_delay, km: it.km }),
        endpoint: Some(world.plan.agent_host(host, name).to_string()),
    };
    Agent::new(settings, Arc::new(Driver { world: world.clone(), host, agent: name.to_owned() }))
}

/// Stands for DNS-SD browsing. It finds nothing, and notes when it was asked to look.
struct Browser(Arc<World>, usize);

#[async_trait]
impl Poller for Browser {
    fn name(&self) -> &'static str {
        "dns"
    }

    async fn poll(&self) -> Result<(), String> {
        self.0.hosts[self.1].polls.lock().push(self.0.clock.now());
        Ok(())
    }
}

struct NoAudit;

impl Audit for NoAudit {
    fn turn_ended(&self, _: &Record, _: &View, _: Duration) {}

    fn peer_refused(&self, _: NodeId, _: &str, _: &str, _: &str) {}
}
