//! The reader's gets and cancels: when they are made, and what their answers mean.

use std::time::{Duration, Instant};

use a2a_mesh_actors::backoff::Backoff;
use a2a_mesh_proto::a2a::{Item, Task, TaskState};
use a2a_mesh_proto::{Error, ErrorKind};

use super::{Action, DRAIN, Heard, Policy, Reader, Stage, has_artifacts, update};
use crate::CallError;

const FIRST_POLL: Duration = Duration::from_millis(25);
/// A person who has not given consent within minutes is in no hurry.
const SLOWEST_WATCH: Duration = Duration::from_secs(60);
/// A stream that is quiet for this long is checked with a poll.
const QUIET: Duration = Duration::from_secs(20);
/// If that poll shows an end, the stream gets this long to bring it.
const QUIET_AGAIN: Duration = Duration::from_secs(2);
/// How long polls go unanswered before the status says so.
const SILENT_AFTER: Duration = Duration::from_secs(3);
const RETRY: Backoff = Backoff::from_millis(100, 5_000);
/// In a row, before an agent is believed that it has no such task or has not stored the end.
const TRIES: u32 = 3;
/// For an agent that answers a cancel with the task as it stands, and cancels it afterwards.
const CANCEL_LAG: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(super) struct Polls {
    get_at: Option<Instant>,
    /// The answer to the get that is under way is still of use.
    is_getting: bool,
    /// Answers in a row that were failures, or not yet what was expected.
    misses: u32,
    failing_since: Option<Instant>,
    /// When the agent counts as silent, and why.
    silent_at: Option<(Instant, String)>,
    is_silent: bool,
    cancel_at: Option<Instant>,
    /// A cancel has been asked for, and neither confirmed nor refused.
    is_canceling: bool,
    pub(super) was_canceled: bool,
    cancel_tries: u32,
    /// It stands unless the next get shows that the task has ended.
    refusal: Option<Error>,
}

impl Polls {
    pub(super) fn get_at(&mut self, at: Instant) {
        self.get_at = Some(at);
    }

    pub(super) fn forget_get(&mut self) {
        self.get_at = None;
        self.is_getting = false;
        self.misses = 0;
        self.silent_at = None;
    }

    pub(super) fn cancel_at(&mut self, at: Instant) {
        if !std::mem::replace(&mut self.is_canceling, true) {
            self.cancel_at = Some(at);
            self.was_canceled = true;
        }
    }

    pub(super) fn hasten_cancel(&mut self, now: Instant) {
        self.cancel_at = self.cancel_at.map(|at| at.min(now));
    }

    /// No call can be made until the agent has named its task.
    pub(super) fn next_timer(&self, has_task: bool) -> Option<Instant> {
        let timers = [self.get_at, self.cancel_at, self.silent_at.as_ref().map(|(at, _)| *at)];
        timers.into_iter().flatten().min().filter(|_| has_task)
    }
}

impl Reader {
    /// Such a one goes before further events, of which there may be no end.
    pub(crate) fn has_cancel_due(&self, now: Instant) -> bool {
        !self.task.is_empty() && self.polls.cancel_at.is_some_and(|at| at <= now)
    }

    pub(super) fn ring(&mut self, now: Instant) {
        let polls = &mut self.polls;
        if polls.cancel_at.take_if(|at| *at <= now).is_some() {
            self.actions.push_back(Action::Cancel);
        }
        if polls.get_at.take_if(|at| *at <= now).is_some() {
            let is_poll = !matches!(self.stage, Stage::Confirming(_));
            polls.is_getting = true;
            if is_poll && !polls.is_silent {
                polls
                    .silent_at
                    .get_or_insert((now + SILENT_AFTER, "a poll has no answer yet".into()));
            }
            self.actions.push_back(Action::Get { is_poll });
        }
        if let Some((_, why)) = polls.silent_at.take_if(|(at, _)| *at <= now) {
            polls.is_silent = true;
            self.heard.push_back(Heard::Silent(why));
        }
    }

    /// The agent has shown that it is there.
    pub(super) fn answers(&mut self) {
        self.polls.failing_since = None;
        self.polls.silent_at = None;
        if std::mem::take(&mut self.polls.is_silent) && self.waiting.is_none() {
            self.heard.push_back(Heard::Back);
        }
    }

    /// The stream has just shown that it works.
    pub(super) fn listen(&mut self, now: Instant) {
        if self.polls.refusal.is_none() {
            self.polls.forget_get();
            self.polls.get_at(now + QUIET);
        }
    }

    pub(super) fn start_polling(&mut self, now: Instant) {
        self.enter(Stage::Polling, None);
        self.began = now;
        self.poll_again(now);
    }

    /// Each wait is half of the time so far. At the default `poll_interval` that makes 25 polls
    /// in the first minute and 12 in each later one, for agents that allow 30 requests.
    fn poll_again(&mut self, now: Instant) {
        let spent = now - self.began;
        let slowest = self.policy.poll_interval;
        let mut wait = (spent / 2).max(FIRST_POLL).min(slowest);
        if self.is_open {
            wait = QUIET;
        }
        if self.waiting.is_some() {
            wait = wait.max((spent / 20).min(SLOWEST_WATCH));
        }
        self.polls.get_at(now + wait);
    }

    pub(super) fn got(&mut self, result: Result<Task, CallError>, now: Instant) {
        if !std::mem::take(&mut self.polls.is_getting) {
            return;
        } else if let Err(CallError::Busy { pause, .. }) = &result {
            self.answers();
            return self.polls.get_at(now + pause.unwrap_or_default());
        } else if let Stage::Confirming(_) = self.stage {
            return self.got_at_the_end(result, now);
        }
        let has_ended = result.as_ref().is_ok_and(|task| task.status.state.is_terminal());
        if let Some(refusal) = self.polls.refusal.take().filter(|_| !has_ended) {
            let is_gone = matches!(&result, Err(CallError::Refused(it)) if it.kind == ErrorKind::TaskNotFound);
            // While its stream is open, the agent is at work whatever it says.
            if is_gone && refusal.kind == ErrorKind::TaskNotFound && !self.is_open {
                return self.conclude(update(&self.task, "", TaskState::Canceled, None), None, now);
            }
            self.polls.is_canceling = false;
            self.heard.push_back(Heard::CancelRefused(refusal.message));
        }
        match result {
            Ok(task) => self.polled(task, now),
            Err(error) => self.poll_failed(error, now),
        }
    }

    fn polled(&mut self, task: Task, now: Instant) {
        self.answers();
        // The question that a cancel is meant to end must not end the turn before it.
        let must_wait = self.polls.is_canceling && task.status.state.is_interrupted();
        let mut item = Item::Task(Task { history: Vec::new(), ..task });
        if must_wait
            || (self.is_open && !item.state().is_some_and(TaskState::ends_turn))
            || self.is_old_news(&mut item, now)
        {
            self.polls.misses = 0;
            return self.poll_again(now);
        }
        if !item.state().is_some_and(TaskState::ends_turn) {
            self.polls.misses = 0;
            if !self.is_open {
                self.evidence.has_artifacts |= has_artifacts(&item);
                self.heard.push_back(Heard::Item(item));
            }
            self.poll_again(now);
        } else if self.is_open && self.polls.misses == 0 {
            self.polls.misses = 1;
            self.polls.get_at(now + QUIET_AGAIN);
        } else {
            self.evidence.has_gap |= self.is_stream;
            self.hang_up();
            self.confirm(Some(item), now);
        }
    }

    /// An agent that is out of reach may come back with the task, so it is waited for.
    fn poll_failed(&mut self, error: CallError, now: Instant) {
        let Policy { poll_interval, lost_after, .. } = self.policy;
        if let (true, CallError::Refused(_)) = (self.is_open, &error) {
            // Some agents know a task only once it has ended.
            self.answers();
            return self.poll_again(now);
        } else if let Some((_, why)) = &mut self.polls.silent_at {
            *why = error.to_string();
        }
        if self.is_open {
            return self.poll_again(now);
        }
        self.polls.misses += 1;
        let failing_for = now - *self.polls.failing_since.get_or_insert(now);
        let may_give_up = self.waiting.is_none() || self.polls.is_canceling;
        let problem = match &error {
            _ if self.polls.misses < TRIES => None,
            // The cancel's own answer settles that.
            CallError::Refused(it) if has_no_task(it) && !self.polls.is_canceling => {
                Some("the agent no longer reports on the task")
            }
            _ if may_give_up && failing_for >= lost_after => Some("the agent has gone"),
            _ => None,
        };
        match problem {
            Some(problem) => {
                self.finish(Heard::Failed(CallError::Unknown(format!("{problem}: {error}"))))
            }
            None => {
                let wait = RETRY.delay(self.polls.misses, 0).min(poll_interval).min(lost_after / 4);
                self.polls.get_at(now + wait.max(FIRST_POLL.min(poll_interval)));
            }
        }
    }

    fn got_at_the_end(&mut self, result: Result<Task, CallError>, now: Instant) {
        let Stage::Confirming(last) = &self.stage else { return };
        let is_complete = last.as_ref().is_some_and(|it| self.evidence.is_complete(it));
        let is_terminal = last.as_ref().and_then(Item::state).is_some_and(TaskState::is_terminal);
        self.polls.misses += 1;
        let is_worth_another_try = match &result {
            // An agent may store the end after it has sent it.
            Ok(task) => {
                is_terminal && !task.status.state.is_terminal() && self.polls.misses < TRIES
            }
            Err(CallError::Refused(error)) if has_no_task(error) => false,
            Err(error) => {
                self.evidence.unconfirmed = Some(error.to_string());
                let is_passing = matches!(error, CallError::NotSent(_) | CallError::Unknown(_));
                !is_complete && (is_passing || self.polls.misses < TRIES)
            }
        };
        if is_worth_another_try {
            return self.polls.get_at(now + RETRY.delay(self.polls.misses - 1, 0));
        }
        self.evidence.unconfirmed.take_if(|_| result.is_ok());
        if let Stage::Confirming(last) = self.enter(Stage::Listening, None) {
            self.confirmed(last, result.ok(), now);
        }
    }

    pub(super) fn canceled(&mut self, result: Result<Task, CallError>, now: Instant) {
        let (refusal, lag) = match result {
            Ok(task) if task.status.state == TaskState::Canceled => {
                let ends_so = |last: &Item| last.state() == Some(TaskState::Canceled);
                // The stream's own last event is what callers would have had, so it gets a moment.
                return match &self.stage {
                    Stage::Draining(last) | Stage::Confirming(Some(last)) if ends_so(last) => {}
                    Stage::Listening if self.is_open && self.is_stream => {
                        self.enter(Stage::Draining(Item::Task(task)), Some(now + DRAIN));
                    }
                    _ => {
                        self.hang_up();
                        self.conclude(Item::Task(task), None, now)
                    }
                };
            }
            // The agent is winding the work down, or has finished it.
            Ok(task) if !task.status.state.is_interrupted() => return,
            Ok(_) => (ErrorKind::TaskNotCancelable.because("it still waits for input"), CANCEL_LAG),
            Err(CallError::Refused(error)) if error.kind != ErrorKind::Unavailable => {
                (error, Duration::ZERO)
            }
            Err(error) => {
                let pause = if let CallError::Busy { pause, .. } = error { pause } else { None };
                self.polls.cancel_tries += 1;
                self.polls.cancel_at =
                    Some(now + pause.unwrap_or(RETRY.delay(self.polls.cancel_tries, 0)));
                return;
            }
        };
        if let Stage::Listening | Stage::Polling = self.stage {
            self.polls.refusal = Some(refusal);
            self.polls.is_getting = false;
            self.polls.get_at(now + lag);
        } else {
            self.polls.is_canceling = false;
        }
    }
}

/// Whether asking again would give the same answer.
fn has_no_task(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind, TaskNotFound | MethodNotFound | UnsupportedOperation | VersionNotSupported)
}
