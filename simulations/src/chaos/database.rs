//! The store that a real run's core nodes share: a PostgreSQL primary and its synchronous standby, in the hub.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::network::{DATABASE_PORTS, RUNNER};
use crate::plan::{Effect, Plan};
use crate::postgres::Postgres;

pub(super) struct Database {
    primary: Postgres,
    standby: Postgres,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
enum State {
    Whole,
    /// By the fault with this place in the plan.
    Killed(usize),
    Promoted,
}

impl Database {
    pub(super) fn start() -> anyhow::Result<Self> {
        let folder = std::env::temp_dir();
        let [first, second] = DATABASE_PORTS.map(|port| (RUNNER, port).into());
        let primary = Postgres::start(&folder, first)?;
        Ok(Self {
            standby: primary.synchronous_standby(&folder, second)?,
            primary,
            state: State::Whole.into(),
        })
    }

    pub(super) fn url() -> String {
        format!(
            "postgres://mesh@{}/postgres",
            DATABASE_PORTS.map(|port| format!("{RUNNER}:{port}")).join(",")
        )
    }

    /// There is one standby, so only the first failover takes place.
    pub(super) fn set_faults(&self, plan: &Plan, active: &BTreeSet<usize>) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        let failover = active.iter().find(|span| plan.spans[**span].effect == Effect::Failover);
        *state = match (*state, failover) {
            (State::Whole, Some(span)) => self.primary.kill().map(|()| State::Killed(*span))?,
            (State::Killed(span), _) if !active.contains(&span) => {
                self.standby.promote().map(|()| State::Promoted)?
            }
            (unchanged, _) => unchanged,
        };
        Ok(())
    }
}
