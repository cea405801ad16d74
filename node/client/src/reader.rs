//! Every decision about following one turn at an agent. It does no I/O, and is told the time.
//!
//! It listens to the stream where there is one, and polls ([`polls`]) where there is none or it
//! breaks. The event that ends the turn is held until the agent's own task has been read, because
//! streams leave things out.

mod polls;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use a2a_mesh_proto::a2a::{Item, Message, Part, StatusUpdate, Task, TaskState, TaskStatus};
use a2a_mesh_proto::json::Object;
use a2a_mesh_proto::{Error, ErrorKind};

use super::ending::{Evidence, has_message, status_mut, status_of};
use super::question::Likeness;
use super::{CallError, Ending, Question};

/// For what follows the last status, from a server that does not close its stream at once.
const DRAIN: Duration = Duration::from_millis(250);
/// The same after a `failed` with no message, whose reason may come as an error event.
const DRAIN_FOR_REASON: Duration = Duration::from_secs(2);
/// After a message that could be the whole answer, from a server that does not close its stream.
const DRAIN_AFTER_MESSAGE: Duration = Duration::from_secs(30);
/// For the agent's task, when the stream has brought a whole answer, and when it has not.
const CONFIRM_BRIEFLY: Duration = Duration::from_secs(3);
const CONFIRM: Duration = Duration::from_secs(30);
/// How long after an answer a question that looks the same counts as the one that was answered.
const ALIKE_FOR: Duration = Duration::from_secs(5);
/// A cancel of a later turn waits this long for the send, which it must not overtake.
const SEND_LEAD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) poll_interval: Duration,
    pub(super) lost_after: Duration,
    /// Go on after `auth-required`.
    pub(super) watches: bool,
    /// The agent is a node, whose streams leave out nothing but history.
    pub(super) trusts_stream: bool,
}

#[derive(Debug)]
pub(super) enum Input {
    /// What is known of the agent, before its first response.
    Opened {
        is_stream: bool,
        answers_in_history: bool,
    },
    Event(Result<Item, CallError>),
    Closed,
    /// Answers the latest [`Action::Get`].
    Got(Result<Task, CallError>),
    Stop,
    Canceled(Result<Task, CallError>),
    /// The time from [`Reader::poll_timeout`] has come.
    Timeout,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// In the place of any get that is under way. A poll needs no history.
    Get {
        is_poll: bool,
    },
    Cancel,
    HangUp,
}

#[derive(Debug)]
pub enum Heard {
    /// One that does not end the turn. A message is one beside a task.
    Item(Item),
    /// The agent answered with a message, and its task, if it has one, says nothing more.
    Reply(Message),
    End(Box<Ending>),
    /// The turn goes on without an event.
    Unreadable(String),
    /// The agent does not answer, for this reason.
    Silent(String),
    /// It answers again.
    Back,
    AnswerRefused {
        error: Error,
        is_waiting: bool,
    },
    CancelRefused(String),
    Failed(CallError),
}

#[derive(Debug)]
enum Stage {
    Listening,
    /// This ends the turn, and the stream may have a little more.
    Draining(Item),
    /// Waiting for the agent's task. With no item, the stream ended in an error or a message.
    Confirming(Option<Item>),
    Polling,
    Done,
}

#[derive(Debug)]
pub(super) struct Reader {
    policy: Policy,
    stage: Stage,
    /// When the stage ends by itself.
    until: Option<Instant>,
    /// When the turn, or the polling, began.
    began: Instant,
    task: String,
    /// The agent has said which task this turn is of.
    is_named: bool,
    has_responded: bool,
    is_stream: bool,
    is_open: bool,
    /// The turn answers a question.
    is_answer: bool,
    /// That question, until the agent shows a newer status.
    question: Question,
    /// The task is `auth-required`, with this status if it has been seen.
    waiting: Option<Option<TaskStatus>>,
    /// The messages that the stream has brought since its last other event, as one, and their number.
    reply: Option<(Message, usize)>,
    evidence: Evidence,
    polls: polls::Polls,
    heard: VecDeque<Heard>,
    actions: VecDeque<Action>,
}

impl Reader {
    /// `task` is empty for a first turn.
    pub(super) fn new(policy: Policy, task: String, question: Question, now: Instant) -> Self {
        Self {
            policy,
            stage: Stage::Listening,
            until: None,
            began: now,
            is_answer: !task.is_empty(),
            task,
            is_named: false,
            has_responded: false,
            is_stream: false,
            is_open: true,
            question,
            waiting: None,
            reply: None,
            evidence: Evidence::default(),
            polls: polls::Polls::default(),
            heard: VecDeque::new(),
            actions: VecDeque::new(),
        }
    }

    /// The turn was sent earlier, and has come to `state`.
    pub(super) fn take_up(&mut self, state: TaskState, has_artifacts: bool) {
        self.has_responded = true;
        self.is_named = true;
        self.waiting = (state == TaskState::AuthRequired).then_some(None);
        self.evidence.has_artifacts = has_artifacts;
        if state.is_interrupted() {
            self.question = Question::default();
        }
    }

    pub(super) fn task(&self) -> &str {
        &self.task
    }

    pub(super) fn poll_heard(&mut self) -> Option<Heard> {
        self.heard.pop_front()
    }

    pub(super) fn has_heard(&self) -> bool {
        !self.heard.is_empty()
    }

    pub(super) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        [self.until, self.polls.next_timer(!self.task.is_empty())].into_iter().flatten().min()
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    pub(super) fn handle(&mut self, input: Input, now: Instant) {
        match input {
            _ if self.is_done() => {}
            Input::Opened { is_stream, answers_in_history } => {
                self.is_stream = is_stream;
                self.evidence.answers_in_history = answers_in_history;
            }
            Input::Event(Ok(item)) => self.event(item, now),
            Input::Event(Err(error)) => self.error(error, now),
            Input::Closed => self.closed(None, now),
            Input::Got(result) => self.got(result, now),
            Input::Stop => {
                let lead = if self.has_responded { Duration::ZERO } else { SEND_LEAD };
                self.polls.cancel_at(now.max(self.began + lead));
            }
            Input::Canceled(result) => self.canceled(result, now),
            Input::Timeout if self.until.is_some_and(|until| until <= now) => self.expire(now),
            Input::Timeout => self.ring(now),
        }
    }

    fn enter(&mut self, stage: Stage, until: Option<Instant>) -> Stage {
        self.until = until;
        self.polls.forget_get();
        std::mem::replace(&mut self.stage, stage)
    }

    fn finish(&mut self, last: Heard) {
        self.heard.push_back(last);
        self.enter(Stage::Done, None);
    }

    fn hang_up(&mut self) {
        if std::mem::take(&mut self.is_open) {
            self.actions.push_back(Action::HangUp);
        }
    }

    fn event(&mut self, mut item: Item, now: Instant) {
        if !std::mem::replace(&mut self.has_responded, true) {
            self.began = now;
            self.polls.hasten_cancel(now);
        }
        self.answers();
        if let (false, Some((task, _))) = (self.is_named, item.task_and_context()) {
            self.task = task.to_owned();
            self.is_named = true;
        }
        if let Item::Message(message) = item {
            return self.message(message, now);
        }
        self.pass_on_reply();
        if !matches!(self.stage, Stage::Listening) {
            return self.late_event(item, now);
        }
        self.until = None;
        self.listen(now);
        if self.is_old_news(&mut item, now) {
            return;
        }
        self.evidence.has_artifacts |= has_artifacts(&item);
        if item.state().is_some_and(TaskState::ends_turn) {
            let lacks_reason = item.state() == Some(TaskState::Failed) && !has_message(&item);
            let wait = if lacks_reason { DRAIN_FOR_REASON } else { DRAIN };
            self.enter(Stage::Draining(item), Some(now + wait));
        } else {
            self.heard.push_back(Heard::Item(item));
        }
    }

    /// Some agents stream a message as fragments, each of them a message.
    fn message(&mut self, mut message: Message, now: Instant) {
        let count = match self.reply.take() {
            Some((mut whole, count)) => {
                message.parts.iter().for_each(|part| Part::push(&mut whole.parts, part));
                Object::merge(&mut whole.metadata, message.metadata.as_ref());
                if whole.context_id.is_empty() {
                    whole.context_id = message.context_id;
                }
                message = whole;
                count + 1
            }
            None => 1,
        };
        self.reply = Some((message, count));
        if let Stage::Listening = self.stage {
            let may_be_all = self.task.is_empty() && self.whole_reply();
            self.until = may_be_all.then_some(now + DRAIN_AFTER_MESSAGE);
        }
    }

    /// By the specification, a stream has one message or none.
    fn whole_reply(&self) -> bool {
        self.reply.as_ref().is_some_and(|(message, count)| *count == 1 && !message.parts.is_empty())
    }

    fn pass_on_reply(&mut self) {
        let reply = self.reply.take().filter(|(message, _)| !message.parts.is_empty());
        self.heard.extend(reply.map(|(message, _)| Heard::Item(Item::Message(message))));
    }

    /// An event after the one that ends the turn.
    fn late_event(&mut self, item: Item, now: Instant) {
        let (Stage::Draining(held) | Stage::Confirming(Some(held))) = &mut self.stage else {
            return;
        };
        match (held.state(), item.state()) {
            (_, None) => {
                self.evidence.has_artifacts = true;
                self.heard.push_back(Heard::Item(item));
            }
            // The same end once more, perhaps with the whole task.
            (before, now_is) if before == now_is => {
                if has_message(&item) || !has_message(held) {
                    *held = item;
                }
            }
            (Some(before), _) if before.is_terminal() => {}
            // The agent has not waited for an answer after all.
            _ => {
                let (Stage::Draining(mut held) | Stage::Confirming(Some(mut held))) =
                    self.enter(Stage::Listening, None)
                else {
                    return;
                };
                status_mut(&mut held).into_iter().for_each(|it| it.state = TaskState::Working);
                self.heard.push_back(Heard::Item(held));
                self.event(item, now);
            }
        }
    }

    /// Whether `item` only shows what the task waits for. One that shows the question which this
    /// turn answers is changed to say `working`.
    fn is_old_news(&mut self, item: &mut Item, now: Instant) -> bool {
        let Some(status) = status_of(item) else { return false };
        if let Some(waiting) = &self.waiting {
            let words =
                |it: &TaskStatus| (it.state, it.message.as_ref().map(|it| it.parts.clone()));
            if waiting.as_ref().is_some_and(|it| words(it) == words(status)) {
                return true;
            }
            self.waiting = None;
            self.began = now;
        }
        // An update says that something has happened. A snapshot may be from before the answer.
        let may_be_old = matches!(item, Item::Task(_)) && now < self.began + ALIKE_FOR;
        match self.question.likeness(status) {
            Likeness::Different => self.question = Question::default(),
            Likeness::Alike if !may_be_old => self.question = Question::default(),
            Likeness::Alike | Likeness::Same => {
                let (task_id, context_id) = item.task_and_context().unwrap_or_default();
                *item = update(task_id, context_id, TaskState::Working, None);
            }
        }
        false
    }

    fn error(&mut self, error: CallError, now: Instant) {
        match error {
            CallError::Unreadable(why) if self.is_stream => {
                self.has_responded = true;
                self.heard.push_back(Heard::Unreadable(why.clone()));
                self.evidence.unreadable.get_or_insert(why);
            }
            // A node says this when it shuts down. The task goes on.
            CallError::Refused(error)
                if self.has_responded && error.kind == ErrorKind::Unavailable =>
            {
                self.closed(Some(CallError::Refused(error)), now)
            }
            CallError::Refused(error) if !self.task.is_empty() => {
                self.evidence.error = Some(error);
                self.hang_up();
                match self.stage {
                    Stage::Listening => self.confirm(None, now),
                    Stage::Draining(_) => self.expire(now),
                    _ => {}
                }
            }
            error if !self.has_responded => self.finish(Heard::Failed(error)),
            CallError::Refused(error) => {
                self.pass_on_reply();
                self.finish(Heard::Failed(CallError::Refused(error)));
            }
            error => self.closed(Some(error), now),
        }
    }

    fn closed(&mut self, mut broke: Option<CallError>, now: Instant) {
        self.hang_up();
        match self.stage {
            Stage::Listening => {}
            Stage::Draining(_) => return self.expire(now),
            _ => return,
        }
        broke.take_if(|_| self.task.is_empty() && self.whole_reply());
        if self.task.is_empty() {
            let problem = broke.or(self.evidence.unreadable.take().map(CallError::Unreadable));
            if problem.is_some() {
                self.pass_on_reply();
            }
            let nothing = || CallError::Unknown("the agent named no task".into());
            let last = match self.reply.take() {
                Some((message, _)) => Heard::Reply(message),
                None => Heard::Failed(problem.unwrap_or_else(nothing)),
            };
            return self.finish(last);
        } else if self.reply.is_some() && broke.is_none() {
            return self.confirm(None, now);
        }
        self.pass_on_reply();
        self.evidence.has_gap |= self.is_stream;
        if let Some(Some(status)) = self.waiting.clone() {
            // Callers' streams close with the agent's.
            let item = update(&self.task, "", status.state, status.message);
            self.heard.push_back(Heard::End(Evidence::default().conclude(item, None).into()));
        }
        self.start_polling(now);
    }

    fn expire(&mut self, now: Instant) {
        match self.enter(Stage::Listening, None) {
            Stage::Draining(last) => {
                // A send's answer is the agent's task itself.
                let is_whole = matches!(&last, Item::Task(it) if !self.is_stream || !it.artifacts.is_empty() || has_message(&last) || self.polls.was_canceled);
                let is_trusted = self.policy.trusts_stream && self.evidence.is_complete(&last);
                if (is_whole && self.evidence.unreadable.is_none()) || is_trusted {
                    self.conclude(last, None, now)
                } else {
                    self.confirm(Some(last), now)
                }
            }
            Stage::Confirming(last) => {
                self.evidence.unconfirmed.get_or_insert("it gave no answer in time".into());
                self.confirmed(last, None, now)
            }
            _ => self.closed(None, now),
        }
    }

    fn confirm(&mut self, last: Option<Item>, now: Instant) {
        let is_complete = last.as_ref().is_some_and(|it| self.evidence.is_complete(it));
        let patience = if is_complete { CONFIRM_BRIEFLY } else { CONFIRM };
        self.enter(Stage::Confirming(last), Some(now + patience));
        self.polls.get_at(now);
    }

    /// `task` is the agent's own, if it could be had.
    fn confirmed(&mut self, last: Option<Item>, task: Option<Task>, now: Instant) {
        match (last, task) {
            (None, task) => self.settle(task, now),
            // LangGraph ends the stream of a run that it has canceled with `completed`.
            (_, Some(task))
                if self.polls.was_canceled && task.status.state == TaskState::Canceled =>
            {
                self.conclude(Item::Task(task), None, now)
            }
            (Some(Item::Task(last)), Some(task)) if last.status.state == task.status.state => {
                self.conclude(Item::Task(task), None, now)
            }
            // What the agent has done since is for the watch to find.
            (Some(last), Some(task))
                if last.state() == Some(TaskState::AuthRequired)
                    && last.state() != Some(task.status.state) =>
            {
                self.conclude(last, None, now)
            }
            (Some(last), task) => self.conclude(last, task, now),
        }
    }

    /// The stream has ended in an error or a message, and with no final state.
    fn settle(&mut self, task: Option<Task>, now: Instant) {
        let state = task.as_ref().map(|it| it.status.state);
        let still_waits = task.as_ref().map_or(!self.has_responded, |Task { status, .. }| {
            status.state.is_interrupted()
                && (status.message.is_none()
                    || self.question.likeness(status) != Likeness::Different)
        });
        if let Some(error) = self.evidence.error.take() {
            self.pass_on_reply();
            let is_refusal = self.is_answer && error.kind != ErrorKind::TaskNotFound;
            if is_refusal && still_waits {
                self.heard.push_back(Heard::AnswerRefused { error, is_waiting: true });
                return self.wait_if_watching(state, None, now);
            } else if is_refusal && !self.has_responded && state != Some(TaskState::Failed) {
                // The agent has gone on without the answer.
                self.heard.push_back(Heard::AnswerRefused { error, is_waiting: false });
                self.evidence.has_gap |= self.is_stream;
                return self.start_polling(now);
            }
            return match task.filter(|it| it.status.state.ends_turn()) {
                Some(task) => {
                    self.evidence.error = Some(error);
                    self.conclude(Item::Task(task), None, now)
                }
                None => self.finish(Heard::Failed(CallError::Refused(error))),
            };
        }
        match task.filter(|it| it.status.state.ends_turn()) {
            Some(mut task) => {
                if task.status.message.is_none() || task.status.state.is_interrupted() {
                    task.status.message = self.reply.take().map(|(message, _)| message);
                }
                self.conclude(Item::Task(task), None, now)
            }
            None => {
                let (message, _) = self.reply.take().unwrap_or_default();
                self.finish(Heard::Reply(message))
            }
        }
    }

    fn conclude(&mut self, mut last: Item, stored: Option<Task>, now: Instant) {
        if let (false, Some(status)) = (has_message(&last), status_mut(&mut last)) {
            status.message =
                self.reply.take().map(|(message, _)| message).or(status.message.take());
        }
        self.pass_on_reply();
        let state = last.state();
        let status = status_of(&last).cloned();
        let answers_in_history = self.evidence.answers_in_history;
        let evidence = std::mem::replace(
            &mut self.evidence,
            Evidence { answers_in_history, ..Evidence::default() },
        );
        let mut ending = evidence.conclude(last, stored);
        if let Item::StatusUpdate(update) = &mut ending.item {
            update.goes_on =
                self.is_open && self.policy.watches && state == Some(TaskState::AuthRequired);
        }
        self.heard.push_back(Heard::End(ending.into()));
        self.wait_if_watching(state, status, now);
    }

    fn wait_if_watching(
        &mut self,
        state: Option<TaskState>,
        status: Option<TaskStatus>,
        now: Instant,
    ) {
        if !self.policy.watches || state != Some(TaskState::AuthRequired) {
            self.enter(Stage::Done, None);
            return;
        }
        self.waiting = Some(status);
        self.question = Question::default();
        self.is_answer = false;
        self.has_responded = true;
        if self.is_open {
            self.enter(Stage::Listening, None);
            self.listen(now);
        } else {
            self.start_polling(now);
        }
    }
}

fn has_artifacts(item: &Item) -> bool {
    match item {
        Item::Task(task) => !task.artifacts.is_empty(),
        item => matches!(item, Item::ArtifactUpdate(_)),
    }
}

fn update(task: &str, context: &str, state: TaskState, message: Option<Message>) -> Item {
    Item::StatusUpdate(StatusUpdate {
        task_id: task.into(),
        context_id: context.into(),
        status: TaskStatus { state, message, timestamp: None },
        ..StatusUpdate::default()
    })
}
