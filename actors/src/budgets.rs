//! Budgets: how many tasks a caller, or a set of callers, may have at once and begin in a period.
//!
//! A task is charged in its home's [`Ledger`] before it is stored. Core nodes that share a store
//! share the ledger. Others ask each other first, and [take turns](tickets) so that two cannot both
//! have the last task.

mod ledger;
mod tickets;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::wire::{self, SpendingRequest, Spent};
use a2a_mesh_proto::{Error, ErrorKind, NodeId, Setting, TaskId};
use futures::future::{join, join_all, try_join_all};
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::time::{sleep, timeout};

pub use self::ledger::{Account, Ledger, UNSTORED};
use self::tickets::Tickets;
use crate::admission::Limiter;
use crate::clock::{self, TimeExt, millis};
use crate::membership::State;
use crate::peer::Directory;
use crate::store::StoreError;
use crate::tables;

/// The tasks of a core node that takes longer to tell of them are not counted.
const ASK_WAIT: Duration = Duration::from_secs(1);
/// A task may end between a refused charge and the look at why.
const TRIES: usize = 3;

tables! {
    pub Budget {
        name: String = String::new(),
        /// Patterns, as in an allow list.
        callers: Vec<String> = Vec::new(),
        /// Otherwise each caller has all of it.
        together: bool = false,
        max_tasks_at_once: Option<NonZeroU32> = None,
        max_tasks_per_period: Option<NonZeroU32> = None,
        #[serde(with = "humantime_serde")]
        period: Duration = Duration::from_secs(24 * 3600),
    }
}

impl Budget {
    /// Absent if the budget is not for `caller`. Periods are counted from 1970, so all nodes agree.
    fn account(&self, caller: Who, now: Timestamp) -> Option<Account> {
        self.callers.iter().find(|pattern| caller.at_home().fits(pattern))?;
        let period = i64::try_from(millis(self.period)).unwrap_or(i64::MAX).max(1);
        let limit = |it: Option<NonZeroU32>| it.map_or(u64::MAX, |it| it.get().into());
        let whose = if self.together { "" } else { caller.name };
        Some(Account {
            name: format!("{} {whose}", self.name),
            until: (now.as_millisecond() / period + 1).saturating_mul(period),
            most: Spent {
                at_once: limit(self.max_tasks_at_once),
                in_period: limit(self.max_tasks_per_period),
            },
        })
    }
}

impl Account {
    /// Refuses a task for which `spent` leaves no room.
    fn check(&self, spent: Spent, now: Timestamp) -> Result<(), Error> {
        let (budget, caller) = self.name.split_once(' ').unwrap_or_default();
        let whose = match caller {
            "" => format!("the callers of budget {budget} together have"),
            _ => format!("under budget {budget}, caller {caller} has"),
        };
        let Spent { at_once, in_period } = self.most;
        if spent.in_period >= in_period {
            let until = Timestamp::from_millisecond(self.until).unwrap_or(Timestamp::MAX);
            let seconds = millis(now.time_to(until)).div_ceil(1000).try_into().unwrap_or(u32::MAX);
            let refusal = Setting::MaxTasksPerPeriod.refuses(format_args!(
                "{whose} used up max_tasks_per_period ({in_period}); try again at {until:.0}, in {seconds} s"
            ));
            Err(Error { retry_after: Some(seconds), ..refusal })
        } else if spent.at_once >= at_once {
            Err(Setting::MaxTasksAtOnce.refuses(format_args!(
                "{whose} reached max_tasks_at_once ({at_once}), counting tasks that wait for input; try again when one has ended"
            )))
        } else {
            Ok(())
        }
    }
}

/// A task, and the accounts that it has been charged to.
pub(crate) struct Charge(TaskId, Vec<Account>);

pub struct Budgets {
    settings: RwLock<Vec<Budget>>,
    ledger: Option<Arc<dyn Ledger>>,
    /// Set if other core nodes have ledgers of their own.
    directory: Option<Arc<Directory>>,
    tickets: Tickets,
    /// One charge to an account at a time, since each that waits for its lock holds a connection.
    charging: Limiter,
}

impl Budgets {
    pub(crate) fn new(ledger: Option<Arc<dyn Ledger>>, directory: Option<Arc<Directory>>) -> Self {
        let (settings, tickets, charging) = Default::default();
        Self { settings, ledger, directory, tickets, charging }
    }

    pub fn set(&self, budgets: Vec<Budget>) {
        *self.settings.write() = budgets;
    }

    /// Absent if no budget is for `caller`.
    pub(crate) async fn charge(
        &self,
        caller: Who<'_>,
        task: &TaskId,
    ) -> Result<Option<Charge>, Error> {
        let accounts =
            Vec::from_iter(self.settings.read().iter().filter_map(|it| it.account(caller, now())));
        let Some(ledger) = self.ledger.as_deref().filter(|_| !accounts.is_empty()) else {
            return Ok(None);
        };
        let charge = Charge(task.clone(), accounts);
        match &self.directory {
            Some(directory) => Box::pin(self.charge_in_turn(ledger, directory, &charge)).await?,
            None => {
                let first = self.charging.enqueue(&charge.1[0].name, "");
                first.ready().await;
                Box::pin(charge.to(ledger)).await?
            }
        }
        Ok(Some(charge))
    }

    async fn charge_in_turn(
        &self,
        ledger: &dyn Ledger,
        directory: &Directory,
        charge: &Charge,
    ) -> Result<(), Error> {
        let Charge(task, accounts) = charge;
        let ticket = self.tickets.take(task, accounts);
        let named = |it: &Account| wire::Account { name: it.name.clone(), until: it.until };
        let request = SpendingRequest {
            ticket: ticket.number,
            task_id: task.to_string(),
            accounts: accounts.iter().map(named).collect(),
        };
        let cores = {
            let membership = directory.membership();
            Vec::from_iter(membership.cores().map(|it| (it.node(), it.state == State::Alive)))
        };
        let ask = async |(node, is_alive): (NodeId, bool)| {
            is_alive.then_some(())?;
            let ask = async { directory.session(node).await?.spending(request.clone()).await };
            Some(timeout(ASK_WAIT, ask).await.ok()?.ok()?.spent)
        };
        let (own, others) =
            join(self.spending(&request), join_all(cores.into_iter().map(ask))).await;
        if others.contains(&None) {
            metrics::counter!("a2a_mesh_partial_budget_checks_total").increment(1);
        }
        for (position, (account, own)) in accounts.iter().zip(own?).enumerate() {
            let others = others.iter().flatten().filter_map(|it| it.get(position));
            let add = |a: Spent, b: &Spent| Spent {
                at_once: a.at_once.saturating_add(b.at_once),
                in_period: a.in_period.saturating_add(b.in_period),
            };
            account.check(others.fold(own, add), now())?;
        }
        charge.to(ledger).await
    }

    /// What is spent here of the accounts of `request`, with the sends that are ahead of it.
    pub(crate) async fn spending(
        &self,
        request: &SpendingRequest,
    ) -> Result<Vec<Spent>, StoreError> {
        let Some(ledger) = &self.ledger else { return Ok(Vec::new()) };
        let spent = request.accounts.iter().map(|wire::Account { name, until }| {
            ledger.spent(
                name,
                *until,
                self.tickets.ahead_of(request.ticket, &request.task_id, name),
            )
        });
        try_join_all(spent).await
    }

    /// For a send that was refused after all.
    pub(crate) async fn refund(&self, Charge(task, accounts): Charge) {
        if let Some(ledger) = &self.ledger
            && let Err(error) = ledger.refund(&task, &accounts).await
        {
            tracing::warn!(%error, "a send that was refused still counts towards its budgets");
        }
    }

    /// Deletes what no longer counts, for ever.
    pub async fn sweep((this, interval): (Arc<Self>, Duration)) {
        while let Some(ledger) = &this.ledger {
            if let Err(error) = ledger.sweep(now().minus(UNSTORED).as_millisecond()).await {
                tracing::warn!(%error, "the sweep of budgets failed");
            }
            sleep(interval).await;
        }
    }
}

impl Charge {
    async fn to(&self, ledger: &dyn Ledger) -> Result<(), Error> {
        let Self(task, accounts) = self;
        for _ in 0..TRIES {
            if ledger.charge(task, accounts).await? {
                return Ok(());
            }
            for account in accounts {
                account
                    .check(ledger.spent(&account.name, account.until, Vec::new()).await?, now())?;
            }
        }
        Err(ErrorKind::Overloaded
            .because("other sends keep taking what the budget has left; try again"))
    }
}

fn now() -> Timestamp {
    clock::time_of_day(clock::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_its_setting_and_the_end_of_the_period() {
        let budget = Budget {
            name: "team".into(),
            callers: vec!["c*".into()],
            max_tasks_at_once: NonZeroU32::new(2),
            max_tasks_per_period: NonZeroU32::new(5),
            period: Duration::from_secs(3600),
            ..Budget::default()
        };
        let now = Timestamp::constant(7000, 0);
        assert!(budget.account("ops".into(), now).is_none());
        let account = budget.account("ci".into(), now).unwrap();
        let refusal = |at_once, in_period| {
            account
                .check(Spent { at_once, in_period }, now)
                .err()
                .map(|it| (it.setting, it.retry_after))
        };
        assert_eq!(refusal(1, 4), None);
        assert_eq!(refusal(2, 4), Some((Some(Setting::MaxTasksAtOnce), None)));
        assert_eq!(refusal(2, 5), Some((Some(Setting::MaxTasksPerPeriod), Some(200))));
    }
}
