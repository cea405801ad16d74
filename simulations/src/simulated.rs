//! The mesh in virtual time. Each node runs the real actors in a process of the [`kernel`], with
//! models for its network ([`wire`], [`swarm`], [`gossip`], [`session`]), [`store`],
//! [`backend`] and [`webhooks`].

mod backend;
mod disk;
mod entries;
mod gossip;
mod keys;
mod leases;
mod liar;
mod node;
mod session;
mod store;
mod swarm;
mod webhooks;
mod wire;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use a2a_mesh_actors::breaker;
use a2a_mesh_actors::membership::{Heard, Member, State, Verified};
use a2a_mesh_actors::planted::{self, Bug};
use a2a_mesh_actors::service::{Body, Call};
use a2a_mesh_proto::a2a::{Item, Request, Response, TaskState};
use a2a_mesh_proto::event::EventId;
use a2a_mesh_proto::{Error, NodeId, TaskId};
use anyhow::Context;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use rand::RngExt;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use self::disk::Disk;
use self::node::Node;
use crate::agents::Agents;
use crate::clock::Clock;
use crate::director::conduct;
use crate::history::History;
use crate::kernel::{self, Mailbox, Pid};
use crate::plan::{Effect, Path, Plan};
use crate::testbed::{Failure, Gauges, Stop, Testbed};

/// Each way between a caller and a node.
const CALLER_HOP: Duration = Duration::from_micros(250);
/// Nodes of a mesh that begins formed wait this long for each other's first records.
const ROLL_CALL: Duration = Duration::from_millis(100);

thread_local! {
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    static CLOCK: RefCell<Option<Arc<Clock>>> = const { RefCell::new(None) };
}

/// The time of this thread's run, for its logs.
pub(crate) fn now() -> Duration {
    CLOCK.with_borrow(|clock| clock.as_ref().map_or(Duration::ZERO, |clock| clock.now()))
}

/// Returns what was seen, and a hash of it and of every event of the kernel.
pub(crate) fn run(plan: &Arc<Plan>, bug: Option<Bug>) -> anyhow::Result<(History, String)> {
    note_panics();
    planted::plant(bug);
    let clock = Arc::new(Clock::simulated());
    CLOCK.set(Some(clock.clone()));
    let agents = Arc::new(Agents::new(plan.clone(), clock.clone()));
    let world = Arc::new(World {
        plan: plan.clone(),
        clock: clock.clone(),
        agents: agents.clone(),
        pushed: Mutex::default(),
        ids: AtomicU64::default(),
        seeds: plan.seeds().collect(),
        hosts: plan.nodes().map(|_| Host::new()).collect(),
        database: Arc::default(),
        places: Mutex::default(),
        active: Mutex::default(),
        first_records: Mutex::default(),
    });
    let testbed = Arc::new(Simulator(world.clone()));
    let result = kernel::run(plan.dice("kernel"), conduct(plan.clone(), clock, agents, testbed));
    // Nodes hold the world, so it would never be freed.
    world.hosts.iter().for_each(|host| drop(host.node.lock().take()));
    let (history, events) = result?;
    let polls = world.hosts.iter().map(|host| host.polls.lock().clone()).collect();
    let history = History { polls, panics: PANICS.take(), ..history? };
    let lines = history.lines(plan, None);
    let hash =
        lines.iter().fold(Sha256::new_with_prefix(events.to_be_bytes()), Digest::chain_update);
    Ok((history, hex::encode(&hash.finalize()[..8])))
}

/// A supervisor restarts an actor that panics, and nothing else would show that it did.
fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
            if panic.payload_as_str() != Some("planted") {
                print(panic);
            }
        }));
    });
}

struct World {
    plan: Arc<Plan>,
    clock: Arc<Clock>,
    agents: Arc<Agents>,
    /// By order, the states that its webhook has been told of.
    pushed: Mutex<BTreeMap<usize, Vec<TaskState>>>,
    ids: AtomicU64,
    seeds: Vec<usize>,
    hosts: Vec<Host>,
    /// What the core nodes store, if they share it.
    database: Arc<Mutex<Disk>>,
    /// The host of every key that there has been.
    places: Mutex<BTreeMap<NodeId, usize>>,
    active: Mutex<BTreeSet<usize>>,
    /// What the nodes of a mesh that begins formed know from the start: invited ones only the core nodes'.
    first_records: Mutex<Vec<Verified>>,
}

struct Host {
    /// All zeros while it has no key.
    id: Mutex<NodeId>,
    disk: Arc<Mutex<Disk>>,
    node: Mutex<Option<Arc<Node>>>,
    polls: Mutex<Vec<Duration>>,
    upkeep_sent: AtomicU64,
    upkeep_received: AtomicU64,
}

const NO_KEY: NodeId = NodeId([0; 32]);

impl Host {
    fn new() -> Self {
        Self {
            id: NO_KEY.into(),
            disk: Default::default(),
            node: Default::default(),
            polls: Default::default(),
            upkeep_sent: Default::default(),
            upkeep_received: Default::default(),
        }
    }
}

impl World {
    /// For a connection or a dial. Never zero.
    fn next_id(&self) -> u64 {
        self.ids.fetch_add(1, Relaxed) + 1
    }

    /// Those of the faults that are under way at `host`.
    fn effects_on(&self, host: usize) -> Vec<Effect> {
        let active = self.active.lock();
        let spans = active.iter().map(|span| &self.plan.spans[*span]);
        spans.filter(|span| span.nodes.contains(&host)).map(|span| span.effect.clone()).collect()
    }

    fn node(&self, host: usize) -> Option<Arc<Node>> {
        self.hosts[host].node.lock().clone()
    }

    fn host_of(&self, node: NodeId) -> Option<usize> {
        self.places.lock().get(&node).copied()
    }

    fn path(&self, route: &[usize]) -> Path {
        let active = self.active.lock();
        let hops = route.windows(2).map(|hop| self.plan.path(hop[0], hop[1], &active));
        hops.fold(Path { latency: Duration::ZERO, loss: 0.0 }, |a, b| Path {
            latency: a.latency + b.latency,
            loss: 1.0 - (1.0 - a.loss) * (1.0 - b.loss),
        })
    }

    fn begins_formed(&self) -> bool {
        self.plan.scenario.formed && self.clock.now().is_zero()
    }

    fn set_skew(&self, host: usize, pid: Pid) {
        kernel::set_skew(pid, self.plan.skew(host, &self.active.lock()));
    }

    /// The life of a node's process. `started` is told when the node serves, or why it cannot.
    async fn boot(self: Arc<Self>, host: usize, started: Channel<anyhow::Result<()>>) {
        let node = match Node::start(self.clone(), host).await {
            Ok(node) => node,
            Err(error) => return started.send(Err(error)),
        };
        if self.begins_formed() {
            self.first_records
                .lock()
                .extend(node.identity.signatures.verify_record(node.identity.signed()));
            kernel::sleep(ROLL_CALL).await;
            let records = self.first_records.lock();
            for verified in records.iter().filter(|it| it.is_core || node.is_core()).cloned() {
                node.peers.learn(Heard { verified, down_for: None });
            }
        }
        *self.hosts[host].node.lock() = Some(node.clone());
        started.send(Ok(()));
        node.serve().await;
    }
}

/// Leads from a node's process to a task of the callers'.
struct Channel<T>(Pid, tokio::sync::mpsc::UnboundedSender<T>);

impl<T: 'static> Channel<T> {
    fn open() -> (Self, Mailbox<T>) {
        let mailbox = Mailbox::new();
        (Self(kernel::current(), mailbox.sender.clone()), mailbox)
    }

    fn send(&self, letter: T) {
        let sender = self.1.clone();
        kernel::inside(self.0, CALLER_HOP, move || _ = sender.send(letter));
    }
}

enum Letter {
    Refused(Error),
    One(Box<Response>),
    Opened,
    Item(Option<Box<Result<(EventId, Item), Error>>>),
}

/// A caller's connection to a node.
struct Connection {
    mailbox: Mailbox<Letter>,
    pid: Pid,
    reset: CancellationToken,
    hung_up: CancellationToken,
}

impl Connection {
    async fn receive(&mut self) -> Option<Letter> {
        tokio::select! {
            biased;
            letter = self.mailbox.receiver.recv() => letter,
            () = self.reset.cancelled() => None,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let hung_up = self.hung_up.clone();
        kernel::inside(self.pid, CALLER_HOP, move || hung_up.cancel());
    }
}

async fn answer(node: Arc<Node>, call: Call, request: Request, channel: Channel<Letter>) {
    match node.service.caller_side.call(&call, request).await.map(|answer| answer.body) {
        Err(error) => channel.send(Letter::Refused(error)),
        Ok(Body::One(response)) => channel.send(Letter::One(response)),
        Ok(Body::Stream(mut items)) => {
            channel.send(Letter::Opened);
            while let Some(item) = items.next().await {
                channel.send(Letter::Item(Some(item.into())));
            }
            channel.send(Letter::Item(None));
        }
    }
}

struct Simulator(Arc<World>);

#[async_trait]
impl Testbed for Simulator {
    async fn start(&self, host: usize) -> anyhow::Result<()> {
        let world = &self.0;
        if *world.hosts[host].id.lock() == NO_KEY {
            let id = NodeId(kernel::draw(RngExt::random));
            *world.hosts[host].id.lock() = id;
            world.places.lock().insert(id, host);
        }
        let (channel, mut mailbox) = Channel::open();
        let pid = kernel::spawn(&world.plan.hosts[host].name, world.clone().boot(host, channel))?;
        world.set_skew(host, pid);
        mailbox.receiver.recv().await.context("the node did not start")?
    }

    async fn stop(&self, host: usize, how: Stop) -> anyhow::Result<()> {
        let node = self.0.node(host).context("the node is not running")?;
        if how == Stop::Drain {
            let (channel, mut mailbox) = Channel::open();
            let this = node.clone();
            let drain = async move {
                this.shut_down().await;
                channel.send(());
            };
            kernel::inside(node.pid, Duration::ZERO, || _ = tokio::spawn(drain));
            mailbox.receiver.recv().await;
        }
        kernel::kill(node.pid);
        node.ended.cancel();
        let Host { id, disk, node, .. } = &self.0.hosts[host];
        node.lock().take();
        if how == Stop::LoseDisk {
            *id.lock() = NO_KEY;
            *disk.lock() = Disk::default();
        }
        Ok(())
    }

    fn set_paused(&self, host: usize, is_paused: bool) -> anyhow::Result<()> {
        kernel::set_paused(self.0.node(host).context("the node is not running")?.pid, is_paused);
        Ok(())
    }

    async fn set_faults(&self, active: &BTreeSet<usize>) -> anyhow::Result<()> {
        self.0.active.lock().clone_from(active);
        let nodes = self.0.plan.nodes().filter_map(|host| self.0.node(host));
        nodes.for_each(|node| self.0.set_skew(node.host, node.pid));
        Ok(())
    }

    async fn call(&self, host: usize, call: Call, request: Request) -> Result<Body, Failure> {
        let node = self.0.node(host).ok_or(Failure::NotSent)?;
        // As the frontend would name the caller.
        let call = Call { caller: self.0.plan.owner(host, &call.caller), ..call };
        let (channel, mailbox) = Channel::open();
        let pid = node.pid;
        let reset = node.ended.clone();
        let hung_up = CancellationToken::new();
        let serve = hung_up.clone().run_until_cancelled_owned(answer(node, call, request, channel));
        kernel::inside(pid, CALLER_HOP, || _ = tokio::spawn(serve));
        let mut connection = Connection { mailbox, pid, reset, hung_up };
        let next = |mut connection: Connection| async move {
            let Letter::Item(item) = connection.receive().await? else { return None };
            Some((*item?, connection))
        };
        match connection.receive().await {
            Some(Letter::Refused(error)) => Err(Failure::Refused(error)),
            Some(Letter::One(response)) => Ok(Body::One(response)),
            Some(Letter::Opened) => Ok(Body::Stream(stream::unfold(connection, next).boxed())),
            _ => Err(Failure::Broken),
        }
    }

    async fn revoke(&self, by: usize, host: usize) -> bool {
        let id = *self.0.hosts[host].id.lock();
        let Some(issuer) = self.0.node(by).filter(|_| id != NO_KEY) else { return false };
        let (channel, mut mailbox) = Channel::open();
        let ended = issuer.ended.clone();
        kernel::inside(issuer.pid, CALLER_HOP, move || {
            tokio::spawn(async move { channel.send(issuer.revoke(id).await.is_ok()) });
        });
        ended.run_until_cancelled(mailbox.receiver.recv()).await == Some(Some(true))
    }

    fn home_of(&self, task: &str) -> Option<usize> {
        let task = TaskId::from(task);
        self.0.places.lock().iter().find(|(node, _)| task.was_minted_by(**node)).map(|it| *it.1)
    }

    fn webhook(&self, order: usize) -> String {
        webhooks::url(order)
    }

    fn pushed(&self, order: usize) -> Vec<TaskState> {
        self.0.pushed.lock().get(&order).cloned().unwrap_or_default()
    }

    async fn is_up(&self, host: usize, peer: usize) -> Option<bool> {
        let places = self.0.places.lock();
        let node = self.0.node(host)?;
        let id = *self.0.hosts[peer].id.lock();
        let membership = node.directory().membership();
        match id {
            // The key went with the disk.
            NO_KEY => {
                let keys = places.iter().filter(|(_, host)| **host == peer);
                keys.filter_map(|(key, _)| membership.get(*key)).map(Member::is_up).max()
            }
            id => membership.get(id).map(Member::is_up),
        }
    }

    async fn relay_of(&self, host: usize) -> Option<usize> {
        let relay = *self.0.node(host)?.swarm().relays.in_use().first()?;
        self.0.host_of(relay)
    }

    async fn gauges(&self, host: usize) -> Option<Gauges> {
        let node = self.0.node(host)?;
        let mut gauges = Gauges {
            replicas: node
                .service
                .catalog
                .agents()
                .iter()
                .filter(|agent| agent.is_available())
                .count(),
            gossip_received: node.gossip_received.load(Relaxed),
            upkeep_sent: Some(self.0.hosts[host].upkeep_sent.load(Relaxed)),
            upkeep_received: Some(self.0.hosts[host].upkeep_received.load(Relaxed)),
            ..Gauges::default()
        };
        for member in node.directory().membership().members().filter(|it| it.is_up()) {
            *(if member.state == State::Alive {
                &mut gauges.alive
            } else {
                &mut gauges.suspect
            }) += 1;
            gauges.replicas +=
                member.verified.record.agents.iter().filter(|it| it.available).count();
        }
        for health in kernel::with_clock_of(node.pid, || node.service.placement.all_health()) {
            let states =
                [breaker::State::Desensitized, breaker::State::Open, breaker::State::Recovering];
            gauges.breakers = std::array::from_fn(|at| {
                gauges.breakers[at] + usize::from(states[at] == health.state)
            });
        }
        Some(gauges)
    }
}
