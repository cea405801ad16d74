//! A replica's breaker, and how it has been doing. It does no I/O, and is told the time.
//!
//! Only a failure to reach or hear the replica trips it. A task that the agent itself fails may be
//! its caller's fault, and only lowers the replica's weight. A probe closes nothing.

mod actor;

use std::time::Duration;

use jiff::Timestamp;

pub(crate) use self::actor::{Breakers, ReplicaId};
use crate::clock::TimeExt;
use crate::settings::Breaker as BreakerSettings;

/// The capacity at which recovery is over.
const RECOVERED: f64 = 0.99;
/// How far one outcome moves the success rate and the latency.
const SUCCESS_STEP: f64 = 0.1;
const LATENCY_STEP: f64 = 0.3;
/// Steep enough that a replica which fails half of its tasks gets a few percent of them.
const SUCCESS_EXPONENT: i32 = 6;
/// A poor replica keeps this much weight, or nobody would notice that it has healed.
const MIN_QUALITY: f64 = 0.02;
/// Failures fade even if the replica gets no turn, but slowly, or light traffic would forget them.
const HALF_LIFE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Success(Duration),
    /// The agent has answered, with a failure.
    TaskFailed,
    Unheard {
        asked: Timestamp,
        given_up: Timestamp,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Closed,
    Desensitized,
    Open,
    Recovering,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Closed, Self::Desensitized, Self::Open, Self::Recovering];

    pub fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Desensitized => "desensitized",
            Self::Open => "open",
            Self::Recovering => "recovering",
        }
    }
}

/// What requests read of a breaker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Health {
    pub state: State,
    /// The share of its traffic that the replica is given.
    pub capacity: f64,
    pub success_rate: f64,
    /// Of turns that succeeded. Absent if there has been none.
    pub latency: Option<Duration>,
    pub recent: Recent,
}

impl Health {
    /// Its weight among replicas, if it would have the weight `unfailing` with no failures.
    pub fn quality(&self, unfailing: f64) -> f64 {
        (unfailing * self.success_rate.powi(SUCCESS_EXPONENT)).max(MIN_QUALITY)
    }
}

/// The outcomes of a replica's last 64 turns, for an operator. Routing goes by the success rate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Recent {
    pub turns: u32,
    /// A bit for each, the latest lowest.
    successes: u64,
}

impl Recent {
    pub const NONE: Self = Self { turns: 0, successes: 0 };

    fn add(&mut self, is_success: bool) {
        self.turns = (self.turns + 1).min(u64::BITS);
        self.successes = self.successes << 1 | u64::from(is_success);
    }

    pub fn succeeded(self) -> u32 {
        self.successes.count_ones()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Breaker {
    failures: u32,
    opened: Option<Timestamp>,
    /// When the last failure that counted was given up on.
    failed: Option<Timestamp>,
    failure_rate: f64,
    /// Successes in a row.
    streak: u32,
    latency: Option<Duration>,
    recent: Recent,
    updated: Timestamp,
}

impl Breaker {
    /// Open, recovering and closed again follow from the time alone, so there is no timer.
    pub fn health(&self, settings: &BreakerSettings, now: Timestamp) -> Health {
        let recovery = self.opened.map(|opened| {
            let recovering_for = opened.time_to(now).checked_sub(settings.reset_timeout)?;
            Some(1.0 - (-settings.recovery_rate * recovering_for.as_secs_f64()).exp())
        });
        let (state, capacity) = match recovery {
            Some(None) => (State::Open, 0.0),
            Some(Some(capacity)) if capacity < RECOVERED => (State::Recovering, capacity),
            _ if self.failures >= settings.soft_threshold => {
                (State::Desensitized, settings.desensitized_capacity)
            }
            _ => (State::Closed, 1.0),
        };
        let remembered = 0.5f64.powf(self.updated.time_to(now).div_duration_f64(HALF_LIFE));
        Health {
            state,
            capacity,
            success_rate: 1.0 - self.failure_rate * remembered,
            latency: self.latency,
            recent: self.recent,
        }
    }

    pub fn record(&mut self, outcome: Outcome, settings: &BreakerSettings, now: Timestamp) {
        let is_success = matches!(outcome, Outcome::Success(_));
        self.recent.add(is_success);
        if let Outcome::Unheard { asked, given_up } = outcome {
            // Calls that were under way together have met one and the same fault.
            if self.failed.is_some_and(|failed| asked < failed) {
                return;
            }
            self.failed = Some(given_up);
        }
        let health = self.health(settings, now);
        // A replica that has healed gets few turns to prove it with, so a long run counts for more.
        self.streak = if is_success { self.streak.saturating_add(1) } else { 0 };
        let step = (SUCCESS_STEP * f64::from(self.streak.saturating_sub(2).max(1))).min(1.0);
        self.failure_rate =
            (1.0 - health.success_rate) * (1.0 - step) + f64::from(!is_success) * step;
        self.updated = now;
        match (outcome, health.state) {
            (Outcome::Success(latency), _) => {
                // A slow replica gets few turns, so each must count for more once it is quick again.
                let blend = |old: Duration| match latency < old / 4 {
                    true => old / 2,
                    false => old.mul_f64(1.0 - LATENCY_STEP) + latency.mul_f64(LATENCY_STEP),
                };
                self.latency = Some(self.latency.map_or(latency, blend));
                self.failures = self.failures.saturating_sub(1);
            }
            (Outcome::TaskFailed, _) | (_, State::Open) => {}
            _ if self.failures + 1 >= settings.failure_threshold => {
                self.opened = Some(now);
                self.failures = 0;
            }
            (_, state) => {
                self.failures += 1;
                if let (State::Recovering, Some(opened)) = (state, &mut self.opened) {
                    // It loses half of the time that it has been recovering for.
                    *opened = opened.plus(opened.plus(settings.reset_timeout).time_to(now) / 2);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTINGS: BreakerSettings = BreakerSettings {
        soft_threshold: 2,
        failure_threshold: 3,
        desensitized_capacity: 0.5,
        reset_timeout: Duration::from_secs(30),
        recovery_rate: 0.1,
    };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_lucky_success_does_not_cut_recovery_short_and_one_failure_only_sets_it_back() {
        let mut breaker = Breaker::default();
        let steps = [
            (0, false, State::Closed, 100),
            (0, false, State::Desensitized, 50),
            (0, true, State::Closed, 100),
            (0, false, State::Desensitized, 50),
            (0, false, State::Open, 0),
            (29, true, State::Open, 0),
            (40, true, State::Recovering, 63),
            (50, false, State::Recovering, 63),
            (50, false, State::Recovering, 39),
            (50, false, State::Open, 0),
            (126, true, State::Recovering, 98),
            (127, true, State::Closed, 100),
        ];
        for (second, is_good, state, percent) in steps {
            let now = at(second);
            let bad = Outcome::Unheard { asked: now, given_up: now };
            breaker.record(
                if is_good { Outcome::Success(Duration::ZERO) } else { bad },
                &SETTINGS,
                now,
            );
            let health = breaker.health(&SETTINGS, now);
            assert_eq!(
                (health.state, (health.capacity * 100.0) as u32),
                (state, percent),
                "at {second}"
            );
        }
    }

    #[test]
    fn a_replica_that_was_twenty_times_slower_is_trusted_again_after_four_turns() {
        let mut breaker = Breaker::default();
        let latencies = [2000, 100, 100, 100, 100].map(|millis| {
            breaker.record(Outcome::Success(Duration::from_millis(millis)), &SETTINGS, at(0));
            breaker.health(&SETTINGS, at(0)).latency.unwrap().as_millis()
        });
        assert_eq!(latencies, [2000, 1000, 500, 250, 205]);
    }

    #[test]
    fn failed_tasks_and_one_burst_of_timeouts_trip_nothing() {
        for outcome in [Outcome::TaskFailed, Outcome::Unheard { asked: at(0), given_up: at(2) }] {
            let mut breaker = Breaker::default();
            (0..50).for_each(|_| breaker.record(outcome, &SETTINGS, at(2)));
            let health = breaker.health(&SETTINGS, at(2));
            assert!(health.state == State::Closed && health.success_rate < 1.0, "{health:?}");
        }
    }
}
