//! The agents of both harnesses. They stand outside the nodes, so their work outlasts a crash, and
//! they keep a record of every turn that they were handed.
//!
//! A turn's course is fixed when it begins, so its progress follows from the time alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Artifact, Message, Part, TaskState};
use futures::Stream;
use parking_lot::Mutex;
use rand::RngExt;

use crate::clock::Clock;
use crate::plan::{Plan, Sickness};

/// The output that a lying node makes up.
pub(crate) const FORGED: &str = "forged";

pub(crate) struct Agents {
    plan: Arc<Plan>,
    clock: Arc<Clock>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    runs: Vec<Run>,
    /// By replica, the runs that may not have ended.
    busy: BTreeMap<(usize, String), Vec<usize>>,
}

/// One turn at one replica.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) number: usize,
    /// The place in [`Plan::orders`] that the message names.
    pub(crate) order: usize,
    pub(crate) turn: u32,
    pub(crate) node: usize,
    pub(crate) agent: String,
    /// The conversation, as the node named it to the agent.
    pub(crate) context: String,
    pub(crate) began: Duration,
    pub(crate) ends: Duration,
    pub(crate) verdict: TaskState,
    /// When each chunk of output is written.
    chunks: Vec<Duration>,
}

pub(crate) enum Step {
    Chunk { artifact: Artifact, append: bool },
    Status(TaskState, Option<Message>),
}

/// Tells chunks apart in a task, which joins them.
pub(crate) const CHUNK_END: char = ';';

/// The text by which an agent knows what it is working on.
pub(crate) fn prompt(order: usize, turn: u32) -> String {
    format!("task {order} turn {turn}")
}

impl Run {
    /// Each chunk names its run, so that output from two runs cannot pass for that of one.
    pub(crate) fn output(&self, at: Duration) -> Vec<String> {
        let count = self.chunks.iter().filter(|due| **due <= at).count();
        (1..=count).map(|chunk| format!("{}.{chunk}{CHUNK_END}", self.number)).collect()
    }

    pub(crate) fn artifacts(&self, at: Duration) -> Vec<Artifact> {
        Some(self.artifact(&self.output(at)))
            .filter(|it| !it.parts.is_empty())
            .into_iter()
            .collect()
    }

    fn artifact(&self, texts: &[String]) -> Artifact {
        let parts = texts.iter().map(Part::text).collect();
        Artifact { artifact_id: format!("turn-{}", self.turn), parts, ..Artifact::default() }
    }

    pub(crate) fn status(&self, at: Duration) -> (TaskState, Option<Message>) {
        let say = |text| Message {
            message_id: format!("run-{}", self.number),
            ..Message::from_agent(text)
        };
        match self.verdict {
            _ if at < self.ends => (TaskState::Working, None),
            TaskState::Failed => (self.verdict, Some(say("the agent failed"))),
            TaskState::InputRequired => (self.verdict, Some(say("which one?"))),
            _ => (self.verdict, None),
        }
    }
}

impl Agents {
    pub(crate) fn new(plan: Arc<Plan>, clock: Arc<Clock>) -> Self {
        Self { plan, clock, state: Mutex::default() }
    }

    pub(crate) fn is_stopped(&self, node: usize, agent: &str) -> bool {
        // A fault at time zero must not keep the mesh from forming.
        let now = self.clock.now();
        !now.is_zero() && self.plan.sicknesses(node, agent, now).any(|it| it.0 == Sickness::Stopped)
    }

    /// Returns the run's number, or nothing if `text` is no [`prompt`].
    pub(crate) fn begin(
        &self,
        node: usize,
        agent: &str,
        text: &str,
        context: &str,
    ) -> Option<usize> {
        let (order, turn) = text.strip_prefix("task ")?.split_once(" turn ")?;
        let (order, turn): (usize, u32) = (order.parse().ok()?, turn.parse().ok()?);
        let asks = self.plan.orders.get(order)?.has_question && turn == 1;
        let settings = self.plan.scenario.agents.get(agent)?;
        let began = self.clock.now();
        let State { runs, busy } = &mut *self.state.lock();
        let busy = busy.entry((node, agent.to_owned())).or_default();
        busy.retain(|run| runs[*run].ends > began);
        busy.push(runs.len());

        // By the task and not by the replica, so that variants of a scenario meet the same luck.
        let mut dice = self.plan.dice(text);
        let crowding = (busy.len() as f64 / settings.capacity as f64).max(1.0);
        let mut takes = settings.latency.mul_f64(dice.random_range(0.5..1.5) * crowding);
        let mut failure_rate = settings.failure_rate;
        let mut starts = began;
        for (sickness, until) in self.plan.sicknesses(node, agent, began) {
            match sickness {
                Sickness::Slow(factor) => takes = takes.mul_f64(factor),
                Sickness::Failing(rate) => failure_rate = failure_rate.max(rate),
                Sickness::Hung => starts = starts.max(until),
                Sickness::Stopped => {}
            }
        }
        let verdict = match dice.random::<f64>() < failure_rate {
            true => TaskState::Failed,
            false if asks => TaskState::InputRequired,
            false => TaskState::Completed,
        };
        let chunks =
            (1..=settings.chunks).map(|chunk| starts + takes * chunk / (settings.chunks + 1));
        runs.push(Run {
            number: runs.len(),
            order,
            turn,
            node,
            agent: agent.to_owned(),
            context: context.to_owned(),
            began,
            ends: starts + takes,
            verdict,
            chunks: chunks.collect(),
        });
        Some(runs.len() - 1)
    }

    /// Stops a run that is under way or has asked for input.
    pub(crate) fn cancel(&self, run: usize) {
        let now = self.clock.now();
        let mut state = self.state.lock();
        let run = &mut state.runs[run];
        if now < run.ends || run.verdict.is_interrupted() {
            run.ends = run.ends.min(now);
            run.verdict = TaskState::Canceled;
            run.chunks.retain(|due| *due <= now);
        }
    }

    pub(crate) fn run(&self, number: usize) -> Run {
        self.state.lock().runs[number].clone()
    }

    pub(crate) fn runs(&self) -> Vec<Run> {
        self.state.lock().runs.clone()
    }

    /// What the run does after its first `sent` chunks.
    pub(crate) fn follow(
        self: Arc<Self>,
        number: usize,
        mut sent: usize,
    ) -> impl Stream<Item = Step> {
        async_stream::stream! {
                    loop {
        let run = self.run(number);
        let now = self.clock.now();
                        for chunk in run.output(now).chunks(1).skip(sent) {
                            yield Step::Chunk { artifact: run.artifact(chunk), append: sent > 0 };
                            sent += 1;
                        }
                        if now >= run.ends {
                            let (state, message) = run.status(now);
                            yield Step::Status(state, message);
                            return;
                        }
                        self.clock.sleep_until(run.chunks.get(sent).copied().unwrap_or(run.ends)).await;
                    }
                }
    }
}
