//! Counts of this node's own, for readers that have no Prometheus: the last minutes for the
//! console, and totals for the JSON of openclaw-a2a-gateway.

use std::collections::VecDeque;
use std::time::Duration;

use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::Cause;
use a2a_mesh_proto::{ErrorKind, Setting};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

pub const STEP_SECONDS: i64 = 2;
const STEPS: i64 = 150;
/// Percentiles come from a random sample of this many of a step's turns.
const SAMPLES: usize = 256;

#[derive(Default)]
pub struct Stats {
    steps: Mutex<VecDeque<Step>>,
    pub totals: Mutex<Totals>,
}

#[derive(Default)]
struct Step {
    number: i64,
    completed: usize,
    failed: usize,
    refused: usize,
    latencies_ms: Vec<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    /// In milliseconds since 1970.
    time: i64,
    completed: usize,
    failed: usize,
    refused: usize,
    p50_ms: Option<u32>,
    p99_ms: Option<u32>,
}

/// A count, and when it last rose.
#[derive(Clone, Copy, Default)]
pub struct Count {
    pub count: u64,
    pub last: Option<Timestamp>,
}

impl Count {
    pub fn add(&mut self) {
        self.count += 1;
        self.last = Some(Timestamp::now());
    }
}

#[derive(Clone, Default)]
pub struct Totals {
    pub jsonrpc: Count,
    pub rest: Count,
    pub scrapes: u64,
    pub received: Count,
    pub delegated: Count,
    pub refused: u64,
    pub unauthenticated: u64,
    pub loops: u64,
    pub queue_full: u64,
    pub finished: Count,
    pub completed: u64,
    pub failed: u64,
    pub canceled: u64,
    pub rejected: u64,
    pub timed_out: u64,
    pub duration: Duration,
}

impl Stats {
    /// Of a turn whose home is this node.
    pub(crate) fn count_own_turn(&self, state: TaskState, cause: Option<Cause>, took: Duration) {
        let mut totals = self.totals.lock();
        totals.finished.add();
        totals.duration += took;
        totals.timed_out += u64::from(cause == Some(Cause::Deadline));
        match state {
            TaskState::Completed => totals.completed += 1,
            TaskState::Failed => totals.failed += 1,
            TaskState::Canceled => totals.canceled += 1,
            TaskState::Rejected => totals.rejected += 1,
            _ => {}
        }
    }

    /// Of a turn whose home or worker is this node.
    pub(crate) fn chart_turn(&self, state: TaskState, took: Duration) {
        self.in_this_step(|step| match state {
            TaskState::Failed | TaskState::Rejected => step.failed += 1,
            TaskState::Canceled => {}
            _ => {
                step.completed += 1;
                let took = took.as_millis().try_into().unwrap_or(u32::MAX);
                if step.latencies_ms.len() < SAMPLES {
                    step.latencies_ms.push(took);
                } else if let Some(sample) =
                    step.latencies_ms.get_mut(rand::random_range(0..step.completed))
                {
                    *sample = took;
                }
            }
        });
    }

    pub fn refused(&self, kind: Option<ErrorKind>, setting: Option<Setting>) {
        let mut totals = self.totals.lock();
        totals.refused += 1;
        totals.unauthenticated += u64::from(kind == Some(ErrorKind::Unauthenticated));
        totals.loops += u64::from(kind == Some(ErrorKind::DelegationLoop));
        totals.queue_full += u64::from(setting == Some(Setting::MaxQueued));
    }

    /// Only a send of a known caller is a turn.
    pub fn turn_refused(&self) {
        self.in_this_step(|step| step.refused += 1);
    }

    /// The oldest first. The step that is under way is left out, since it would always look quiet.
    pub fn points(&self) -> Vec<Point> {
        let steps = self.steps.lock();
        let now = this_step();
        let idle = Step::default();
        let point = |number| {
            let step = steps.iter().find(|step| step.number == number).unwrap_or(&idle);
            let mut sorted = step.latencies_ms.clone();
            sorted.sort_unstable();
            let percentile = |rank: usize| {
                sorted.get((sorted.len() * rank).div_ceil(100).saturating_sub(1)).copied()
            };
            let Step { completed, failed, refused, .. } = *step;
            Point {
                time: number * STEP_SECONDS * 1000,
                completed,
                failed,
                refused,
                p50_ms: percentile(50),
                p99_ms: percentile(99),
            }
        };
        (now - STEPS..now).map(point).collect()
    }

    fn in_this_step(&self, count: impl FnOnce(&mut Step)) {
        let mut steps = self.steps.lock();
        let number = this_step();
        if steps.front().is_none_or(|step| step.number != number) {
            steps.truncate(STEPS as usize);
            steps.push_front(Step { number, ..Step::default() });
        }
        count(&mut steps[0]);
    }
}

fn this_step() -> i64 {
    Timestamp::now().as_second() / STEP_SECONDS
}
