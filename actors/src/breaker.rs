//! A replica's breaker, and how it has been doing. It does no I/O, and is told the time.
//!
//! Only the outcomes of turns move it. A probe that succeeds while sends fail closes nothing.

mod actor;

use std::time::Duration;

use jiff::Timestamp;

pub(crate) use self::actor::{Breakers, ReplicaId};
use crate::ambient::TimeExt;
use crate::settings::Breaker as BreakerSettings;

/// The capacity at which recovery is over.
const RECOVERED: f64 = 0.99;
/// How far one outcome moves the success rate and the latency.
const SUCCESS_STEP: f64 = 0.1;
const LATENCY_STEP: f64 = 0.3;
/// Failures fade even if the replica gets no turn, but slowly, or light traffic would forget them.
const HALF_LIFE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Success(Duration),
    Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Closed,
    Desensitized,
    Open,
    Recovering,
}

impl Phase {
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
pub struct Gate {
    pub phase: Phase,
    /// The share of its traffic that the replica is given.
    pub capacity: f64,
    pub success_rate: f64,
    /// Of turns that succeeded. Absent if there has been none.
    pub latency: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Breaker {
    failures: u32,
    opened: Option<Timestamp>,
    failure_rate: f64,
    /// Successes in a row.
    streak: u32,
    latency: Option<Duration>,
    updated: Timestamp,
}

impl Breaker {
    /// Open, recovering and closed again follow from the time alone, so there is no timer.
    pub fn gate(&self, settings: &BreakerSettings, now: Timestamp) -> Gate {
        let recovery = self.opened.map(|opened| {
            let recovering_for = opened.time_to(now).checked_sub(settings.reset_timeout)?;
            Some(1.0 - (-settings.recovery_rate * recovering_for.as_secs_f64()).exp())
        });
        let (phase, capacity) = match recovery {
            Some(None) => (Phase::Open, 0.0),
            Some(Some(capacity)) if capacity < RECOVERED => (Phase::Recovering, capacity),
            _ if self.failures >= settings.soft_threshold => {
                (Phase::Desensitized, settings.desensitized_capacity)
            }
            _ => (Phase::Closed, 1.0),
        };
        let remembered = 0.5f64.powf(self.updated.time_to(now).div_duration_f64(HALF_LIFE));
        Gate {
            phase,
            capacity,
            success_rate: 1.0 - self.failure_rate * remembered,
            latency: self.latency,
        }
    }

    pub fn record(&mut self, outcome: Outcome, settings: &BreakerSettings, now: Timestamp) {
        let gate = self.gate(settings, now);
        let failed = f64::from(outcome == Outcome::Failure);
        // A replica that has healed gets few turns to prove it with, so a long run counts for more.
        self.streak = if outcome == Outcome::Failure { 0 } else { self.streak.saturating_add(1) };
        let step = (SUCCESS_STEP * f64::from(self.streak.saturating_sub(2).max(1))).min(1.0);
        (self.failure_rate, self.updated) =
            ((1.0 - gate.success_rate) * (1.0 - step) + failed * step, now);
        match (outcome, gate.phase) {
            (Outcome::Success(latency), _) => {
                let blend =
                    |old: Duration| old.mul_f64(1.0 - LATENCY_STEP) + latency.mul_f64(LATENCY_STEP);
                (self.latency, self.failures) =
                    (Some(self.latency.map_or(latency, blend)), self.failures.saturating_sub(1));
            }
            // The turn began before the breaker opened.
            (Outcome::Failure, Phase::Open) => {}
            (Outcome::Failure, phase)
                if phase == Phase::Recovering
                    || self.failures + 1 >= settings.failure_threshold =>
            {
                (self.opened, self.failures) = (Some(now), 0);
            }
            (Outcome::Failure, _) => self.failures += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lucky_success_does_not_cut_recovery_short_and_a_failure_restarts_it() {
        let settings = BreakerSettings {
            soft_threshold: 2,
            failure_threshold: 3,
            desensitized_capacity: 0.5,
            reset_timeout: Duration::from_secs(30),
            recovery_rate: 0.1,
        };
        let (good, bad, mut breaker) =
            (Outcome::Success(Duration::ZERO), Outcome::Failure, Breaker::default());
        let steps = [
            (0, bad, Phase::Closed, 100),
            (0, bad, Phase::Desensitized, 50),
            (0, good, Phase::Closed, 100),
            (0, bad, Phase::Desensitized, 50),
            (0, bad, Phase::Open, 0),
            (29, good, Phase::Open, 0),
            (40, good, Phase::Recovering, 63),
            (41, bad, Phase::Open, 0),
            (117, good, Phase::Recovering, 98),
            (118, good, Phase::Closed, 100),
        ];
        for (second, outcome, phase, percent) in steps {
            let now = Timestamp::from_second(second).unwrap();
            breaker.record(outcome, &settings, now);
            let gate = breaker.gate(&settings, now);
            assert_eq!(
                (gate.phase, (gate.capacity * 100.0) as u32),
                (phase, percent),
                "at {second}"
            );
        }
    }
}
