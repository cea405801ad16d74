//! Conducts one run on a [`Testbed`]: forms the mesh, lets load and faults loose, waits for it all
//! to settle, and reads every task once more.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use futures::future::{join_all, try_join_all};
use futures::stream::{self, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::agents::Agents;
use crate::callers::Caller;
use crate::clock::Clock;
use crate::history::{Change, History, Revocation, Sample};
use crate::lists;
use crate::plan::{Effect, Host, Plan, Span};
use crate::stage::Stage;
use crate::testbed::{Gauges, Stop, Testbed};

const FORMING: Duration = Duration::from_secs(120);
/// For nodes behind NAT to find their relays, and for the first reconciliations to pass.
const WARM_UP: Duration = Duration::from_secs(3);
/// The resolution of the times of detection, spread and convergence.
const WATCH_EVERY: Duration = Duration::from_millis(100);
const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const AUDITS_AT_ONCE: usize = 32;

struct Director {
    stage: Stage,
    /// Faults of one process take turns, since a node cannot crash while it is down.
    turns: Vec<tokio::sync::Mutex<()>>,
    running: Mutex<BTreeSet<usize>>,
    /// The spans under way. Locked while the testbed is told, so that it hears changes in order.
    active: tokio::sync::Mutex<BTreeSet<usize>>,
}

pub(crate) async fn conduct(
    plan: Arc<Plan>,
    clock: Arc<Clock>,
    agents: Arc<Agents>,
    testbed: Arc<dyn Testbed>,
) -> anyhow::Result<History> {
    let turns = plan.nodes().map(|_| Default::default()).collect();
    let stage = Stage {
        plan,
        clock,
        testbed,
        load: Mutex::default(),
        history: Mutex::default(),
        lookouts: Mutex::default(),
    };
    let director = Director { stage, turns, running: Mutex::default(), active: Default::default() };
    let stage = &director.stage;
    director.form().await?;
    stage.clock.start();

    let is_over = CancellationToken::new();
    let play = async {
        let _guard = is_over.clone().drop_guard();
        futures::try_join!(async { Ok(director.send_orders().await) }, director.inject_faults())
    };
    let look_on = futures::future::join(director.keep_sampling(), lists::keep_reading(stage));
    let (played, _) = futures::join!(play, is_over.run_until_cancelled(look_on));
    let (callers, ()) = played?;
    let runs = agents.runs();
    stream::iter(&callers).for_each_concurrent(AUDITS_AT_ONCE, |it| it.audit(&runs)).await;
    let stories = || Vec::from_iter(callers.iter().map(|caller| caller.story.lock().clone()));
    lists::read_all(stage, &stories()).await;
    if let Some(wait) = stage.plan.scenario.settings.purged_after() {
        stage.clock.sleep(wait).await;
        stream::iter(&callers).for_each_concurrent(AUDITS_AT_ONCE, Caller::look_after_ttl).await;
    }
    let tasks = stories();
    drop(callers);
    Ok(History { tasks, runs: agents.runs(), ..director.stage.history.into_inner() })
}

impl Director {
    async fn form(&self) -> anyhow::Result<()> {
        let seeds: Vec<_> = self.stage.plan.seeds().collect();
        let rest = self
            .stage
            .plan
            .nodes()
            .filter(|it| !seeds.contains(it) && !self.stage.plan.joins_late(*it));
        self.stage.testbed.set_faults(&BTreeSet::new()).await?;
        try_join_all(seeds.iter().map(|node| self.start(*node))).await?;
        try_join_all(rest.map(|node| self.start(node))).await?;
        let began = Instant::now();
        while let Some(problem) = self.disagreement().await {
            if began.elapsed() > FORMING {
                bail!("the mesh did not form in {FORMING:?}: {problem}");
            }
            self.stage.clock.sleep(WATCH_EVERY).await;
        }
        self.stage.clock.sleep(WARM_UP).await;
        Ok(())
    }

    /// Returns when every caller is done, or out of time.
    async fn send_orders(&self) -> Vec<Caller<'_>> {
        let perform = |number: usize| async move {
            self.stage.clock.sleep_until(self.stage.plan.orders[number].at).await;
            let caller = Caller::new(&self.stage, number);
            let _ = timeout(self.stage.time_left(), caller.perform()).await;
            caller
        };
        join_all((0..self.stage.plan.orders.len()).map(perform)).await
    }

    /// Returns when all faults are over and the mesh has converged, or is out of time.
    async fn inject_faults(&self) -> anyhow::Result<()> {
        let spans: FuturesUnordered<_> =
            (0..self.stage.plan.spans.len()).map(|span| self.inject(span)).collect();
        spans.try_collect::<()>().await?;
        self.stage.clock.sleep_until(self.stage.plan.scenario.duration).await;
        while let Some(problem) = self.disagreement().await {
            if self.stage.time_left().is_zero() {
                self.stage.history.lock().disagreement = Some(problem);
                break;
            }
            self.stage.clock.sleep(WATCH_EVERY).await;
        }
        Ok(())
    }

    async fn inject(&self, index: usize) -> anyhow::Result<()> {
        let span = &self.stage.plan.spans[index];
        self.stage.clock.sleep_until(span.from).await;
        self.set_active(index, true).await?;
        try_join_all(span.nodes.iter().map(|node| self.strike(*node, span))).await?;
        self.stage.clock.sleep_until(span.until).await;
        self.set_active(index, false).await?;

        let ended = self.stage.clock.now();
        let upsets = |span: &usize| self.stage.plan.spans[*span].upsets_the_mesh();
        while upsets(&index)
            && !self.active.lock().await.iter().any(upsets)
            && !self.stage.time_left().is_zero()
        {
            if self.disagreement().await.is_none() {
                self.stage.history.lock().convergences.push(self.stage.clock.now() - ended);
                break;
            }
            self.stage.clock.sleep(WATCH_EVERY).await;
        }
        Ok(())
    }

    async fn set_active(&self, span: usize, is_active: bool) -> anyhow::Result<()> {
        let mut active = self.active.lock().await;
        let _ = if is_active { active.insert(span) } else { active.remove(&span) };
        self.stage.testbed.set_faults(&active).await
    }

    /// Does to one node's process what `span` asks, and undoes it at its end.
    async fn strike(&self, mut node: usize, span: &Span) -> anyhow::Result<()> {
        let how = match span.effect {
            Effect::Crash => Stop::Kill,
            Effect::Restart => Stop::Drain,
            Effect::LoseDisk => Stop::LoseDisk,
            Effect::RelayLoss => {
                let Some(relay) = self.stage.testbed.relay_of(node).await else {
                    self.skip(span, node, "had no relay");
                    return Ok(());
                };
                node = relay;
                Stop::Kill
            }
            Effect::Join => return self.join(node).await,
            Effect::Revoke => return self.revoke(node, span).await,
            Effect::Pause => return self.pause(node, span).await,
            _ => return Ok(()),
        };
        let Some(_turn) = self.turn(node, span).await else { return Ok(()) };
        // A node that shares its store has nothing on its disk that a task would miss.
        let is_harmless = how == Stop::LoseDisk && self.stage.plan.shares_store(node);
        self.note(node, Change::Stopped(if is_harmless { Stop::Kill } else { how }));
        self.stage.testbed.stop(node, how).await?;
        if how != Stop::Drain {
            let left = span.until.saturating_sub(self.stage.clock.now());
            match timeout(left, self.time_until_all_hold(node, false)).await {
                Ok(_) if self.running.lock().is_empty() => {}
                Ok(time) => self.stage.history.lock().detections.push(time),
                Err(_) => self.stage.history.lock().unnoticed.push(left),
            }
        }
        self.stage.clock.sleep_until(span.until).await;
        self.start(node).await
    }

    /// Waits for earlier faults of the process to end. Absent if `span` can no longer strike it.
    async fn turn(&self, node: usize, span: &Span) -> Option<MutexGuard<'_, ()>> {
        let turn = match self.turns[node].try_lock() {
            Ok(turn) => Some(turn),
            Err(_) => {
                Some(self.turns[node].lock().await).filter(|_| self.stage.clock.now() < span.until)
            }
        };
        let turn = turn.filter(|_| self.running.lock().contains(&node));
        if turn.is_none() {
            self.skip(span, node, "was down or paused throughout");
        }
        turn
    }

    fn skip(&self, span: &Span, node: usize, why: &str) {
        let Span { kind, from, .. } = span;
        let name = &self.stage.plan.hosts[node].name;
        self.stage
            .history
            .lock()
            .left_out
            .push(format!("{kind} at {from:.1?}, since {name} {why}"));
    }

    async fn join(&self, node: usize) -> anyhow::Result<()> {
        let start = async {
            let _turn = self.turns[node].lock().await;
            if self.running.lock().contains(&node) { Ok(()) } else { self.start(node).await }
        };
        let spread = timeout(self.stage.time_left(), self.time_until_all_hold(node, true));
        let (started, spread) = futures::join!(start, spread);
        self.stage.history.lock().spreads.extend(spread);
        started
    }

    /// Tries the running core nodes until one confirms. The revoked node goes on running.
    async fn revoke(&self, node: usize, span: &Span) -> anyhow::Result<()> {
        while !self.stage.time_left().is_zero() {
            let running = self.running.lock().clone();
            for by in running.into_iter().filter(|by| !self.stage.plan.hosts[*by].zone.invited) {
                if self.stage.testbed.revoke(by, node).await {
                    let at = self.stage.clock.now();
                    self.stage.history.lock().revocations.push(Revocation { at, by, node });
                    return Ok(());
                }
            }
            self.stage.clock.sleep(WATCH_EVERY).await;
        }
        self.skip(span, node, "was revoked by no core node");
        Ok(())
    }

    fn is_member(&self, node: usize) -> bool {
        let is_revoked = self.stage.history.lock().revocations.iter().any(|it| it.node == node);
        self.running.lock().contains(&node) && !is_revoked
    }

    /// The running nodes that have not been revoked.
    fn members(&self) -> BTreeSet<usize> {
        self.stage.plan.nodes().filter(|node| self.is_member(*node)).collect()
    }

    async fn pause(&self, node: usize, span: &Span) -> anyhow::Result<()> {
        if let Some(_turn) = self.turn(node, span).await {
            self.note(node, Change::Paused);
            self.stage.testbed.set_paused(node, true)?;
            self.stage.clock.sleep_until(span.until).await;
            self.stage.testbed.set_paused(node, false)?;
            self.note(node, Change::Resumed);
        }
        Ok(())
    }

    async fn start(&self, node: usize) -> anyhow::Result<()> {
        self.stage.testbed.start(node).await?;
        self.note(node, Change::Started);
        self.stage.lookouts.lock().drain(..).for_each(|lookout| _ = lookout.send(node));
        Ok(())
    }

    fn note(&self, node: usize, change: Change) {
        let _ = match change {
            Change::Started | Change::Resumed => self.running.lock().insert(node),
            Change::Stopped(_) | Change::Paused => self.running.lock().remove(&node),
        };
        self.stage.history.lock().changes.push((self.stage.clock.now(), node, change));
    }

    async fn time_until_all_hold(&self, subject: usize, is_up: bool) -> Duration {
        let began = self.stage.clock.now();
        let plan = &self.stage.plan;
        for node in plan.nodes().filter(|node| *node != subject && plan.is_told_of(*node, subject))
        {
            while self.is_member(node)
                && self.stage.testbed.is_up(node, subject).await != Some(is_up)
            {
                self.stage.clock.sleep(WATCH_EVERY).await;
            }
        }
        self.stage.clock.now() - began
    }

    /// The first node that does not see alive exactly the running nodes that it is to be told of, with
    /// all of their agents.
    async fn disagreement(&self) -> Option<String> {
        let running = self.members();
        let plan = &self.stage.plan;
        let count = |nodes: &mut dyn Iterator<Item = &usize>| {
            nodes.fold((0, 0), |(nodes, replicas), it| {
                (nodes + 1, replicas + plan.hosts[*it].agents.len())
            })
        };
        let all = count(&mut running.iter());
        let public = count(&mut running.iter().filter(|it| plan.is_public(**it)));
        for node in running {
            let Host { name, zone, agents, .. } = &plan.hosts[node];
            let (peers, replicas) = match zone.invited {
                false => (all.0 - 1, all.1),
                true if plan.is_public(node) => (public.0 - 1, public.1),
                true => (public.0, public.1 + agents.len()),
            };
            match self.stage.testbed.gauges(node).await {
                None => return Some(format!("{name} does not answer")),
                Some(it) if (it.alive, it.suspect, it.replicas) != (peers, 0, replicas) => {
                    return Some(format!(
                        "{name} sees {} of {peers} peers alive, {} suspect, and {} of {replicas} replicas",
                        it.alive, it.suspect, it.replicas
                    ));
                }
                Some(_) => {}
            }
        }
        None
    }

    async fn keep_sampling(&self) {
        let mut last: Vec<Option<(Duration, Gauges)>> = vec![None; self.stage.plan.hosts.len()];
        for step in 0.. {
            self.stage.clock.sleep_until(SAMPLE_EVERY * step).await;
            let at = self.stage.clock.now();
            let running = self.running.lock().clone();
            let read =
                |node: usize| async move { Some((node, self.stage.testbed.gauges(node).await?)) };
            let views = join_all(running.iter().copied().map(read)).await;
            let mut sample = Sample { at, running: running.len(), ..Sample::default() };
            let is_core = |node: usize| !self.stage.plan.hosts[node].zone.invited;
            let believed = views
                .iter()
                .flatten()
                .filter(|it| is_core(it.0))
                .map(|(_, it)| 1 + it.alive + it.suspect);
            sample.believed = (believed.clone().min().unwrap_or(0), believed.max().unwrap_or(0));
            for (node, now) in views.into_iter().flatten() {
                sample.breakers = std::array::from_fn(|it| sample.breakers[it] + now.breakers[it]);
                let Some((then, before)) = last[node].replace((at, now)) else { continue };
                // A count that has fallen began again at a restart.
                let rate = |now: u64, before| {
                    let seconds = (at - then).max(SAMPLE_EVERY).as_secs_f64();
                    now.checked_sub(before).unwrap_or(now) as f64 / seconds
                };
                sample.gossip_received +=
                    rate(now.gossip_received, before.gossip_received) / running.len() as f64;
                let both = |it: Gauges| it.upkeep_sent.zip(it.upkeep_received);
                let Some((now, before)) = both(now).zip(both(before)) else { continue };
                let (sent, received) = (rate(now.0, before.0), rate(now.1, before.1));
                *sample.upkeep_sent.get_or_insert(0.0) += sent / running.len() as f64;
                if !is_core(node) {
                    self.stage
                        .history
                        .lock()
                        .upkeep
                        .entry(node)
                        .or_default()
                        .push(sent.max(received));
                }
            }
            self.stage.history.lock().samples.push(sample);
        }
    }
}
