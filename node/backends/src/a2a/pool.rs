//! Many replicas of an A2A agent behind one node: those that register, or a DNS name's addresses.
//!
//! The mesh sees one replica. Within it a task and its conversation stay with the one that began them.

mod members;
mod replica;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::backend::{Backend, Job, MOVED, Report, Reports};
use a2a_mesh_client::Client;
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_proto::a2a::AgentCard;
use a2a_mesh_proto::event::{Cause, Turn};
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{sleep, timeout};

use self::members::{Hold, Members, VACANT};
use self::replica::{Condition, Placed, Replica, split_context};
use super::{A2a, client_settings};
use crate::registrations::Standing;
use crate::settings::PoolSettings;
use crate::{AgentConfig, Backends};

/// Between two tries of a replica that a turn must wait for.
const PAUSE: Duration = Duration::from_millis(500);
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// Shorter than the client's own waits for a connection and a card, which end in a plain error.
const FROZEN_AFTER: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub(crate) struct Pool {
    members: Arc<Members>,
    sticky_wait: Duration,
}

impl Pool {
    pub(crate) fn new(
        agent: &AgentConfig,
        source: PoolSettings,
        backends: &Backends,
    ) -> Result<Self, ConfigError> {
        let url = match &source {
            PoolSettings::EachAddress(url) => Some(url.clone()),
            PoolSettings::Registered if backends.settings.outbound.is_empty() => {
                return Err(agent.fault(
                    r#"has register, so list where its replicas may be in outbound.agents, such as ["10.0.0.0/8"]"#,
                ));
            }
            // It is never called: each replica brings its own.
            PoolSettings::Registered => "http://replica.invalid".parse().ok(),
        };
        let client = client_settings(agent, url, backends)?;
        let unused = Client::new(client.clone());
        let unused = unused.map_err(|error| agent.fault(&format!("has no client: {error}")))?;
        let members = Members {
            source,
            client,
            backend: A2a::new(agent, unused, &backends.signer),
            probe_interval: agent.probe_interval,
            registrations: backends.registrations.clone(),
            addresses: Default::default(),
            replicas: Default::default(),
        };
        Ok(Self { members: members.into(), sticky_wait: backends.settings.sticky_wait })
    }

    /// Tries one replica after another until one takes the task.
    async fn begin(self, job: Job, turn: Turn) -> Result<Reports, Report> {
        self.members.find().await.map_err(Report::NotSent)?;
        let (bound, context) = split_context(&job.agents_context);
        let mut refusal = None;
        let mut replicas = self.members.current();
        // Two first tasks of a context that the caller chose must meet at one replica.
        let heeds_load = bound.is_some() || context.is_empty();
        let rank = |it: &Replica| {
            let tier = [Some(&*it.id) != bound, !matches!(it.condition(), Condition::Well(_))];
            (tier, it.score(&job.context, heeds_load).to_bits())
        };
        replicas.sort_by_cached_key(|it| rank(it));
        for replica in replicas {
            let is_bound = Some(&*replica.id) == bound;
            if matches!(replica.condition(), Condition::Unchecked) {
                replica.check().await;
            }
            let hold = self.members.hold(&replica);
            if self.members.standing(&replica) != Standing::Here {
                continue;
            } else if !matches!(replica.condition(), Condition::Down { .. }) {
                let moves = bound.is_some() && !is_bound;
                let agents_context = if moves { job.context.clone() } else { context.into() };
                let reports =
                    replica.backend.run(Job { agents_context, ..job.clone() }, turn.clone());
                let mut reports = self.watched(replica.clone(), hold, reports);
                match reports.next().await {
                    Some(Report::NotSent(_)) => {}
                    Some(busy @ Report::Busy { .. }) if is_bound => return Err(busy),
                    Some(busy @ Report::Busy { .. }) => refusal = Some(busy),
                    first => {
                        let notice = moves.then(|| Report::Notice(Cause::Moved, MOVED.into()));
                        return Ok(stream::iter(notice.into_iter().chain(first))
                            .chain(reports)
                            .boxed());
                    }
                }
            }
            if let Condition::Down { problem, since } = replica.condition() {
                if is_bound && since.elapsed() < self.sticky_wait {
                    return Err(wait_for(&problem));
                }
                refusal.get_or_insert(Report::NotSent(problem));
            }
        }
        Err(refusal.unwrap_or_else(|| Report::NotSent(VACANT.into())))
    }

    /// Goes on with a task at the replica that has it.
    async fn resume(self, job: Job, turn: Option<Turn>) -> Result<Reports, Report> {
        let placed = job.handle.as_deref().and_then(|it| serde_json::from_str::<Placed>(it).ok());
        let placed = placed
            .ok_or_else(|| Report::Lost("the task began before the agent had replicas".into()))?;
        let _ = self.members.find().await;
        let replica = self.members.at(placed.replica).map_err(Report::Lost)?;
        let hold = self.members.hold(&replica);
        let has_left = self.members.standing(&replica) != Standing::Here;
        let reports = match turn {
            Some(turn) => replica.backend.run(job, turn),
            None => replica.backend.reattach(job),
        };
        // `NotSent` would make the whole pool unavailable.
        let spare_the_pool = move |report| match report {
            Report::NotSent(why) if has_left => {
                Report::Failed(format!("the replica that had this task has left: {why}"))
            }
            Report::NotSent(why) => wait_for(&why),
            report => report,
        };
        Ok(self.watched(replica, hold, reports).map(spare_the_pool).boxed())
    }

    /// A replica that is both gone and silent will not be back, so its turn does not wait for `lost_after`.
    fn watched(&self, replica: Arc<Replica>, hold: Hold, mut reports: Reports) -> Reports {
        let members = self.members.clone();
        Box::pin(async_stream::stream! {
            let _counted = hold;
            let mut is_silent = false;
            loop {
                let loss = async {
                    loop {
                        sleep(WATCH_EVERY).await;
                        match members.standing(&replica) {
                            Standing::Here => {}
                            _ if is_silent => break,
                            // One that refuses new connections may still be finishing this turn.
                            Standing::Lapsed if timeout(FROZEN_AFTER, replica.backend.probe()).await.is_err() => break,
                            Standing::Lapsed | Standing::Left => {}
                        }
                    }
                };
                let report = tokio::select! {
                    biased;
                    report = reports.next() => report,
                    () = Box::pin(loss) => Some(Report::Lost("its replica has gone, and does not answer".into())),
                };
                let Some(report) = report else { return };
                is_silent = matches!(report, Report::Notice(Cause::Silent, _));
                yield replica.pass(report);
            }
        })
    }
}

fn wait_for(problem: &str) -> Report {
    let reason = format!("the replica that has this conversation is unavailable: {problem}");
    Report::Busy { reason, pause: PAUSE }
}

fn flatten(reports: impl Future<Output = Result<Reports, Report>> + Send + 'static) -> Reports {
    let or_only = |it: Result<_, _>| it.unwrap_or_else(|report| stream::iter([report]).boxed());
    reports.map(or_only).flatten_stream().boxed()
}

#[async_trait]
impl Backend for Pool {
    fn run(&self, job: Job, turn: Turn) -> Reports {
        match job.handle {
            Some(_) => flatten(self.clone().resume(job, Some(turn))),
            None => flatten(self.clone().begin(job, turn)),
        }
    }

    fn reattach(&self, job: Job) -> Reports {
        flatten(self.clone().resume(job, None))
    }

    fn has_own_ids(&self) -> bool {
        true
    }

    fn is_vacant(&self) -> bool {
        self.members.is_vacant()
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        self.members.probe().await
    }
}
