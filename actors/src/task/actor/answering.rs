//! Hands a request to the machine, and answers it once its changes are stored.

use a2a_mesh_proto::{Error, ErrorKind};

use super::loading::Loaded;
use super::{Driver, now_for};
use crate::admission::Permit;
use crate::locate::Claim;
use crate::peer::PeerError;
use crate::store::{Phase, Record, StoreError, Subscription, View};
use crate::task::machine::{Input, Machine, Opened, Start};
use crate::task::permits::Permits;
use crate::task::request::{Refusal, Request};
use crate::{clock, entropy};

impl Driver {
    pub(super) async fn answer(
        &mut self,
        task: &mut Option<Box<Machine>>,
        request: Request,
    ) -> Result<(Record, View), Refusal> {
        let policy = self.env.policy;
        let seed = entropy::draw();
        if let Request::Recover(has_joined) = &request {
            self.recovering = Some(has_joined.clone().drop_guard());
        }
        if let Some(machine) = task
            && Box::pin(self.is_outdated(machine, &request)).await?
        {
            self.let_go();
            *task = None;
        }
        match (task.as_deref(), request.new_task()) {
            (Some(machine), _) if machine.is_passed() => {
                return held_elsewhere(
                    &request,
                    (machine.record().clone(), machine.view().clone()),
                );
            }
            (Some(_), _) => {}
            (None, Some(new)) => {
                self.note_tenure();
                *task = Some(Machine::create(policy, new.clone(), seed, clock::now()).into());
            }
            (None, None) => match Box::pin(self.load(0)).await? {
                Loaded::Elsewhere(stored) => return held_elsewhere(&request, *stored),
                loaded => *task = loaded.machine(),
            },
        }
        let machine = match (&mut *task, &request) {
            (Some(machine), _) => machine,
            (task, Request::Start { start, .. }) => {
                task.insert(Machine::copy(policy, start, seed, clock::now()).into())
            }
            (None, _) => return Err(Error::task_not_found(&self.registration.key).into()),
        };
        if self.is_stale {
            return Err(StoreError::Stale.into());
        }
        let now = now_for(machine);
        let turns = machine.record().turn;
        let cursor = machine.view().cursor.sequence;
        let mut push = None;
        let mut is_new_turn = false;
        // A new task's locks and claim must outlast its commit.
        let mut held = None;
        let was_watched = machine.record().phase == Phase::Watching;
        match request {
            Request::Wake | Request::Recover(_) => machine.handle(Input::Timeout, now),
            Request::CatchUp { cursor } => machine.catch_up_with_worker(cursor, now),
            Request::Cancel(metadata) => machine.cancel(metadata, now)?,
            Request::GiveUp(reason) => machine.give_up(&reason, now),
            Request::Open { new_turn, permit } => {
                if machine.open(new_turn.turn.clone(), new_turn.deadline, now)? == Opened::New {
                    is_new_turn = true;
                    push = new_turn.push.clone().map(|push| Subscription { cursor, ..push });
                    self.permits.home = permit.take();
                    self.permits.acquire(&self.env, machine.record());
                }
                held = Some(new_turn);
            }
            Request::Start { start, permit } => {
                let mut start = Start::clone(&start);
                if machine.is_new(&start) {
                    if machine.record().is_stranded
                        && start.proposal.is_some()
                        && !start.remaining.is_zero()
                        && !start.cancel
                    {
                        return Err(PeerError::Unavailable(
                            "no node has the task's agent now".into(),
                        )
                        .into());
                    }
                    if machine.record().turn == 0 && start.overdue >= self.env.settings.ttl {
                        return Err(PeerError::Lost(
                            "the worker may have run the task, and deleted it since".into(),
                        )
                        .into());
                    }
                    // With no permit from an offer, the home is repeating a start.
                    let permit = permit.take();
                    let lost_before = self.env.lookup.keepers().and_then(|it| it.lost_before());
                    if permit.is_none()
                        && start.proposal.is_none()
                        && machine.record().id.minted_at() < lost_before
                    {
                        let why = "the worker may have run the task before it lost its store";
                        return Err(PeerError::Lost(why.into()).into());
                    }
                    self.admit(&mut start, permit)?;
                }
                machine.start(start, now)?;
                is_new_turn = machine.record().turn != turns;
            }
        }
        if !is_new_turn {
            self.settle(machine).await;
        } else if let Err(error) = self.settle_new_turn(machine, push).await {
            // Nobody has been told of this turn, so the stored task stands as it was.
            *task = None;
            if was_watched {
                *task = Box::pin(self.reload()).await;
            }
            return Err(error.into());
        }
        if self.is_stale {
            return Err(StoreError::Stale.into());
        }
        held.iter().flat_map(|it| &it.claim).for_each(Claim::used);
        Ok((machine.record().clone(), machine.view().clone()))
    }

    /// Holds a turn from another node to this one's settings and limits.
    fn admit(&mut self, start: &mut Start, permit: Option<Permit>) -> Result<(), PeerError> {
        let agent = match self.env.catalog.shared_agent(&start.handover) {
            Ok(agent) => agent,
            Err(refusal) => {
                start.refusal = Some(refusal);
                return Ok(());
            }
        };
        let permit = permit.or_else(|| agent.try_admit(&start.handover.owner));
        // A turn that comes with its cancel, or too late, is never queued.
        if !start.cancel && !start.remaining.is_zero() {
            if start.proposal.is_some() {
                let is_draining = self.env.admission.check_not_draining();
                is_draining.map_err(|error| PeerError::Unavailable(error.message))?;
            }
            permit.as_ref().ok_or_else(|| PeerError::Unavailable(agent.queue_is_full()))?;
        }
        // A later attempt waits its turn like any other.
        self.permits = Permits::default();
        self.permits.agent = permit;
        start.remaining = start.remaining.min(agent.settings.deadline);
        Ok(())
    }
}

/// What `request` comes to when another node holds the task.
fn held_elsewhere(request: &Request, stored: (Record, View)) -> Result<(Record, View), Refusal> {
    if matches!(request, Request::Wake | Request::Recover(_)) {
        return Ok(stored);
    }
    let id = &stored.0.id;
    Err(ErrorKind::Unavailable
        .because(format_args!("task {id} has moved to another node; try again"))
        .into())
}
