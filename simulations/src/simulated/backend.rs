//! A model of the `a2a` backend, in front of one of the run's [agents](crate::agents).

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::backend::{Backend, Job, Report, Reports, Status, Taken};
use a2a_mesh_proto::a2a::{AgentCard, TaskState};
use a2a_mesh_proto::event::{Chunk, Turn};
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream};

use super::World;
use crate::agents::Step;
use crate::kernel;

/// Each way between a node and its agent. A node that crashes on the way back cannot reattach.
const HOP: Duration = Duration::from_millis(2);
const STOPPED: &str = "the agent does not answer";

#[derive(Clone)]
pub(super) struct Driver {
    pub(super) world: Arc<World>,
    pub(super) host: usize,
    pub(super) agent: String,
}

impl Driver {
    async fn hand(self, job: Job, text: String) -> Reports {
        kernel::sleep(HOP).await;
        let agents = &self.world.agents;
        if agents.is_stopped(self.host, &self.agent) {
            return stream::iter([Report::NotSent(STOPPED.into())]).boxed();
        }
        let Some(run) = agents.begin(self.host, &self.agent, &text, &job.context) else {
            return stream::iter([Report::Invalid("the agent knows no such task".into())]).boxed();
        };
        kernel::sleep(HOP).await;
        let first = [Report::Attached(run.to_string()), Report::state(TaskState::Working)];
        stream::iter(first).chain(self.follow(job, run, 0)).boxed()
    }

    fn follow(self, job: Job, run: usize, sent: usize) -> Reports {
        let agents = self.world.agents.clone();
        Box::pin(async_stream::stream! {
                    let mut steps = std::pin::pin!(agents.clone().follow(run, sent));
                    loop {
                        let step = tokio::select! {
                            biased;
                            () = job.stop.notified() => {
                                agents.cancel(run);
        let run = agents.run(run);
        let now = self.world.clock.now();
                                yield Report::Snapshot { artifacts: run.artifacts(now), metadata: None, taken: Taken::AtTheEnd };
                                let (state, message) = run.status(now);
                                Step::Status(state, message)
                            }
                            Some(step) = steps.next() => step,
                        };
                        match step {
                            Step::Chunk { artifact, append } => {
                                yield Report::Chunk(Chunk { artifact, append, ..Chunk::default() });
                            }
                            Step::Status(state, message) => {
                                yield Report::Status(Status { state, message, ..Status::default() });
                                return;
                            }
                        }
                    }
                })
    }
}

#[async_trait]
impl Backend for Driver {
    fn run(&self, job: Job, turn: Turn) -> Reports {
        self.clone().hand(job, turn.message.text()).flatten_stream().boxed()
    }

    fn reattach(&self, job: Job) -> Reports {
        let Some(number) = job.handle.as_ref().and_then(|handle| handle.parse().ok()) else {
            return stream::iter([Report::Lost("the turn has no handle".into())]).boxed();
        };
        let run = self.world.agents.run(number);
        let now = self.world.clock.now();
        let output = run.output(now);
        let artifacts = run.artifacts(now);
        let first = [
            Report::Snapshot { artifacts, metadata: None, taken: Taken::MidTurn },
            Report::state(TaskState::Working),
        ];
        stream::iter(first).chain(self.clone().follow(job, number, output.len())).boxed()
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        match self.world.agents.is_stopped(self.host, &self.agent) {
            true => Err(STOPPED.into()),
            false => Ok(AgentCard::default()),
        }
    }
}
