//! The figures of a run that a scenario can name.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Figure {
    Tasks,
    Completed,
    Failed,
    Canceled,
    Refused,
    Unfinished,
    SuccessRate,
    FirstTryRate,
    Downtime,
    P50,
    P99,
    Detection,
    Spread,
    Convergence,
    IdleBytesPerSecond,
    InvitedBytesPerSecond,
    PollsPerMinute,
    Staleness,
    StalenessCutOff,
}

impl Figure {
    pub(crate) const ALL: [Self; 19] = {
        use Figure::*;
        [
            Tasks,
            Completed,
            Failed,
            Canceled,
            Refused,
            Unfinished,
            SuccessRate,
            FirstTryRate,
            Downtime,
            P50,
            P99,
            Detection,
            Spread,
            Convergence,
            IdleBytesPerSecond,
            InvitedBytesPerSecond,
            PollsPerMinute,
            Staleness,
            StalenessCutOff,
        ]
    };

    pub(crate) fn show(self, value: f64) -> String {
        use Figure::*;
        match self {
            Tasks | Completed | Failed | Canceled | Refused | Unfinished => format!("{value:.0}"),
            SuccessRate | FirstTryRate => format!("{:.1}%", value * 100.0),
            IdleBytesPerSecond | InvitedBytesPerSecond => format!("{value:.0}"),
            PollsPerMinute => format!("{value:.2}"),
            _ if value > 0.0 && value < 0.1 => format!("{:.1} ms", value * 1e3),
            P50 | P99 => format!("{value:.2} s"),
            _ => format!("{value:.1} s"),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
