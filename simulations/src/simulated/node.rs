//! One simulated node: the real task service, peers and discovery, put together as `a2a-mesh run`
//! does, on top of the models.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use a2a_mesh_actors::admission::Saturation;
use a2a_mesh_actors::agent::{Agent, AgentSettings};
use a2a_mesh_actors::audit::Audit;
use a2a_mesh_actors::discovery::{Discovery, Poller};
use a2a_mesh_actors::membership::ANY_AGENT;
use a2a_mesh_actors::membership::{Heard, Membership, MembershipSettings};
use a2a_mesh_actors::peer::{Directory, Peers};
use a2a_mesh_actors::push::{Subscription, Webhooks};
use a2a_mesh_actors::service::TaskService;
use a2a_mesh_actors::task::{Record, View};
use a2a_mesh_proto::wire::{Certificate, NodeRecord, Role};
use a2a_mesh_proto::{Error, ErrorKind, NodeId};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::backend::Driver;
use super::disk::Volume;
use super::gossip::{Seen, sign, verify};
use super::kernel::{self, Pid};
use super::session::Dialer;
use super::swarm::Swarm;
use super::{Bug, World};

const PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// For the last gossip to leave, and again for the connections to close.
const GOODBYE: Duration = Duration::from_millis(150);

pub(super) struct Node {
    pub(super) world: Arc<World>,
    pub(super) host: usize,
    pub(super) pid: Pid,
    pub(super) id: NodeId,
    pub(super) service: Arc<TaskService>,
    pub(super) peers: Peers,
    discovery: Discovery,
    pub(super) record: Mutex<NodeRecord>,
    pub(super) swarm: Mutex<Swarm>,
    pub(super) seen: Mutex<Seen>,
    pub(super) gossip_received: AtomicU64,
    /// How its callers find their connections reset.
    pub(super) ended: CancellationToken,
}

impl Node {
    /// To be called in the node's process. It does nothing on the mesh before [`Self::serve`].
    pub(super) async fn start(world: Arc<World>, host: usize) -> anyhow::Result<Arc<Self>> {
        let (place, settings) = (&world.plan.hosts[host], &world.plan.scenario.settings);
        let (id, disk) = (*world.hosts[host].id.lock(), world.hosts[host].disk.clone());
        let directory = Directory::new(Membership::new(MembershipSettings {
            node: id,
            behind_nat: place.is_behind_nat(),
            suspect_timeout: settings.mesh.suspect_timeout,
            forget_after: settings.mesh.forget_after,
        }));
        let service = TaskService::start(
            settings.service(id, &place.zone_name, !place.zone.invited),
            Arc::new(Volume::new(disk.clone(), place.zone.sync, world.has(Bug::SyncLate))),
            place.agents.iter().map(|name| agent(&world, host, name)).collect(),
            directory.clone(),
            Arc::new(Absent),
            Arc::new(Absent),
        );
        let service = Arc::new(service.await?);
        service.recover().await?;

        let peers =
            Peers::start(directory, Arc::new(Dialer { world: world.clone(), host })).await?;
        let (incarnation, members) = {
            let mut disk = disk.lock();
            disk.incarnation =
                (disk.incarnation + 1).max(kernel::wall_clock().as_millisecond() as u64);
            (disk.incarnation, disk.members.clone())
        };
        for (record, seen) in members {
            let down_for =
                seen.duration_until(kernel::steady_clock()).try_into().unwrap_or_default();
            if let Some(verified) = verify(record) {
                peers.learn(Heard { verified, down_for: Some(down_for) });
            }
        }
        let agents = service.agents().map(|agent| agent.profile().record.clone()).collect();
        let record = NodeRecord { incarnation, agents, ..first_record(&world, host, id) };
        let browser: Arc<dyn Poller> = Arc::new(Browser(world.clone(), host));
        let discovery = Discovery::start(settings.discovery, vec![browser]).await?;
        let (swarm, seen, gossip_received, ended) = Default::default();
        let (pid, record) = (kernel::current(), record.into());
        Ok(Arc::new(Self {
            world,
            host,
            pid,
            id,
            service,
            peers,
            discovery,
            record,
            swarm,
            seen,
            gossip_received,
            ended,
        }))
    }

    pub(super) fn directory(&self) -> &Directory {
        self.service.directory()
    }

    /// Runs until the process ends.
    pub(super) async fn serve(self: Arc<Self>) {
        futures::join!(
            self.peers.keep_watch(),
            self.drive_swarm(),
            self.service.keep_house(),
            self.discovery.sense(self.directory()),
        );
    }

    pub(super) async fn shut_down(&self) {
        self.discovery.stop().await;
        self.service
            .shut_down(sleep(self.world.plan.scenario.settings.node.shutdown_timeout))
            .await;
        self.peers.stop().await;
        self.revise(|record| !std::mem::replace(&mut record.left, true));
        sleep(GOODBYE).await;
        self.swarm.lock().close(|_| true);
    }

    /// A real node saves them within half a second of each change.
    pub(super) fn save_members(&self, now: jiff::Timestamp) {
        let membership = self.directory().membership();
        let members =
            membership.members().map(|it| (it.verified.signed.clone(), it.last_seen(now)));
        self.world.hosts[self.host].disk.lock().members = members.collect();
    }
}

fn first_record(world: &World, host: usize, id: NodeId) -> NodeRecord {
    let place = &world.plan.hosts[host];
    let role = if place.zone.invited { Role::Invited } else { Role::Core };
    let certificate = Certificate {
        node: id.0.to_vec().into(),
        role: role.into(),
        agents: vec![ANY_AGENT.into()],
        ..Default::default()
    };
    // Nothing reads the addresses. They give the record its size.
    let ip = format!("/ip4/10.0.{}.{}", host / 250, host % 250);
    NodeRecord {
        certificate: Some(sign(&certificate)),
        name: place.name.clone(),
        zone: place.zone_name.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        addresses: vec![format!("{ip}/tcp/18803"), format!("{ip}/udp/18803/quic-v1")],
        relay: place.is_relay(),
        behind_nat: place.is_behind_nat(),
        ..NodeRecord::default()
    }
}

fn agent(world: &Arc<World>, host: usize, name: &str) -> Agent {
    let agent = world.plan.agent(name);
    let saturation = agent.saturation.as_ref();
    let settings = AgentSettings {
        name: name.to_owned(),
        description: String::new(),
        skills: agent.skills.clone(),
        allow: None,
        share: true,
        max_concurrent: agent.max_concurrent * if world.has(Bug::ExceedLimit) { 10 } else { 1 },
        max_queued: agent.max_queued,
        deadline: world.plan.scenario.settings.tasks.deadline,
        probe_interval: PROBE_INTERVAL,
        discovered: false,
        idempotent: agent.idempotent,
        saturation: saturation.map(|it| Saturation { base_delay: it.base_delay, km: it.km }),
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

/// There are no webhooks, and no audit log.
struct Absent;

impl Audit for Absent {
    fn turn_ended(&self, _: &Record, _: &View, _: Duration) {}
}

#[async_trait]
impl Webhooks for Absent {
    async fn check(&self, _: &str) -> Result<(), Error> {
        Err(ErrorKind::PushNotificationNotSupported.because("a simulation has no webhooks"))
    }

    async fn post(&self, _: &Subscription, _: String) -> Result<(), String> {
        Err("a simulation has no webhooks".into())
    }
}
