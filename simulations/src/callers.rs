//! The callers of both harnesses. Each sends one task and follows it to its end as the manual
//! advises, through whichever of its nodes answer, and notes all that it is told.

mod doubts;

use std::time::Duration;

use a2a_mesh_actors::backoff::Backoff;
use a2a_mesh_actors::catalog::Target;
use a2a_mesh_actors::service::{Body, Call, ItemStream};
use a2a_mesh_proto::a2a::{
    Item, Message, Part, PushConfig, Request, Response, Role, SendConfiguration, SendRequest,
    TaskRequest, TaskState,
};
use a2a_mesh_proto::event::EventId;
use a2a_mesh_proto::{ErrorKind, Version};
use futures::StreamExt;
use parking_lot::Mutex;
use rand::{Rng, RngExt};
use tokio::time::timeout;

use crate::agents::{Run, prompt};
use crate::history::{Answer, Note, Op, Story};
use crate::plan::{Dice, Order};
use crate::scenario::{Choose, Style};
use crate::stage::Stage;
use crate::testbed::Failure;

/// The caller who owns no task and asks for others'.
pub(crate) const STRANGER: &str = "stranger";
/// For one answer. It is well above the waits that one call can add up inside a node.
pub(crate) const PATIENCE: Duration = Duration::from_secs(45);
const RETRY: Backoff = Backoff::from_millis(100, 2_000);
/// The longest that a caller waits before it takes a reply for lost.
const LOST_REPLY: Duration = Duration::from_secs(1);
/// The chance that a caller hangs up after an event, and then resumes its stream.
const HANG_UP: f64 = 0.05;
/// How often a caller tries to follow a task whose home has lost its disk.
const ORPHAN_TRIES: u32 = 8;

pub(crate) struct Caller<'a> {
    stage: &'a Stage,
    number: usize,
    order: &'a Order,
    target: &'a str,
    dice: Mutex<Dice>,
    pub(crate) story: Mutex<Story>,
}

enum Reply {
    Task,
    Stream(Open),
    Failed(Failure),
}

struct Open {
    items: ItemStream,
    asked: Duration,
    node: usize,
    op: Op,
    /// Whether the last status in it was the end of a turn.
    is_whole: bool,
}

impl<'a> Caller<'a> {
    pub(crate) fn new(stage: &'a Stage, number: usize) -> Self {
        let order = &stage.plan.orders[number];
        let workload = &stage.plan.scenario.workloads[&order.workload];
        let mut dice = stage.plan.dice(format_args!("caller {number}"));
        let first = dice.random_range(0..workload.targets.len());
        let key = |target: &String| (order.workload.clone(), target.clone());
        let mut load = stage.load.lock();
        let choices = if workload.choose == Choose::Random { 1 } else { workload.targets.len() };
        let targets = workload.targets.iter().cycle().skip(first).take(choices);
        let target = targets.min_by_key(|it| load.get(&key(it)).copied().unwrap_or_default());
        let target = target.unwrap_or(&workload.targets[first]);
        *load.entry(key(target)).or_default() += 1;
        Self {
            stage,
            number,
            order,
            target,
            dice: dice.into(),
            story: Story { target: target.clone(), ..Story::default() }.into(),
        }
    }

    pub(crate) async fn perform(&self) {
        let stream = self.send().await;
        let task = self.story.lock().task.clone();
        if let Some((id, home)) = task {
            let follow = async {
                self.follow(&id, home, stream).await;
                self.unload();
            };
            futures::join!(
                follow,
                self.cancel(&id, home),
                self.snoop(&id, home),
                self.repeat(),
                self.watch(&id, home)
            );
        } else {
            self.unload();
        }
    }

    fn unload(&self) {
        let key = (self.order.workload.clone(), self.target.to_owned());
        self.stage.load.lock().entry(key).and_modify(|count| *count -= 1);
    }

    /// Reads the task and its whole log at its home, and the task through one more node.
    pub(crate) async fn audit(&self, runs: &[Run]) {
        let Some((id, home)) = self.story.lock().task.clone() else { return };
        let task = || TaskRequest::new(&id);
        // A home cannot tell a worker that has lost its disk from one that sleeps, so it waits out the deadline.
        let has_lost_worker = (runs.iter().filter(|run| run.order == self.number))
            .any(|run| self.stage.has_lost_disk(run.node, run.began));
        // The caller may have seen the end at the worker, before the home could copy it.
        for retry in (0..).take_while(|_| !self.stage.time_left().is_zero()) {
            match self.ask(home, Op::Get, None, Request::Get(task())).await {
                Reply::Task if !self.state().is_some_and(TaskState::is_terminal) => {
                    self.pause(retry).await
                }
                Reply::Failed(Failure::Refused(error))
                    if has_lost_worker
                        && error.kind == ErrorKind::Unavailable
                        && !self.is_hopeless(home, retry) =>
                {
                    self.pause(retry).await
                }
                _ => break,
            }
        }
        for node in [home, self.any_node()] {
            for retry in 0..5 {
                match self.ask(node, Op::Audit, None, Request::Get(task())).await {
                    Reply::Failed(failure) if is_transient(&failure) => self.pause(retry).await,
                    _ => break,
                }
            }
        }
        if self.state().is_some_and(TaskState::is_terminal) {
            let start = Some(EventId { epoch: 1, sequence: 0 });
            let replay = self.ask(home, Op::Replay, start, Request::Subscribe(task())).await;
            if let Reply::Stream(mut open) = replay {
                while self.read(&mut open).await.is_some() {}
            }
        }
        if self.webhook().is_some() {
            let pushed = || self.stage.testbed.pushed(self.number);
            let is_told = || pushed().iter().any(|state| state.is_terminal());
            for retry in (0..).take_while(|_| !is_told() && !self.stage.time_left().is_zero()) {
                if self.is_hopeless(home, retry) {
                    break;
                }
                self.pause(retry).await;
            }
            self.story.lock().pushed = Some(pushed());
        }
    }

    /// Asks the home for a task that should have been deleted by now.
    pub(crate) async fn look_after_ttl(&self) {
        let Some((id, home)) = self.story.lock().task.clone() else { return };
        self.ask(home, Op::Get, None, Request::Get(TaskRequest::new(&id))).await;
        let mut story = self.story.lock();
        story.after_ttl = story.notes.pop();
    }

    fn webhook(&self) -> Option<String> {
        self.order.has_webhook.then(|| self.stage.testbed.webhook(self.number))
    }

    /// A send that may have arrived is repeated: with a key at any node, and else at the same one.
    async fn send(&self) -> Option<Open> {
        let mut node = self.any_node();
        let mut may_have_arrived = false;
        let (op, request) = match self.order.style {
            Style::Stream => (Op::Send, Request::Stream(self.message(1, "", false))),
            Style::Blocking => (Op::BlockingSend, Request::Send(self.message(1, "", false))),
            Style::Poll => (Op::Send, Request::Send(self.message(1, "", true))),
        };
        for retry in 0.. {
            match self.ask(node, op, None, request.clone()).await {
                Reply::Task => break,
                Reply::Stream(mut open) => match self.read(&mut open).await {
                    Some(_) => return Some(open),
                    None => may_have_arrived = true,
                },
                Reply::Failed(Failure::NotSent) => {}
                // A node that has just started may not have heard of the agent yet.
                Reply::Failed(Failure::Refused(it)) if it.kind == ErrorKind::UnknownTarget => {}
                Reply::Failed(Failure::Refused(it)) if it.kind == ErrorKind::Overloaded => break,
                Reply::Failed(failure) if is_transient(&failure) => may_have_arrived = true,
                Reply::Failed(_) => break,
            }
            if retry > ORPHAN_TRIES && self.is_refused_for_good() {
                break;
            } else if !may_have_arrived || self.order.has_key {
                node = self.any_node();
            }
            if retry > 0 {
                self.pause(retry).await;
            }
        }
        None
    }

    async fn follow(&self, id: &str, home: usize, mut stream: Option<Open>) {
        let mut streams = self.order.style != Style::Poll;
        let mut has_replied = false;
        let mut cursor = self.cursor();
        let mut retry = 0;
        while !self.state().is_some_and(TaskState::is_terminal) {
            if self.state().is_some_and(TaskState::is_interrupted) && !has_replied {
                self.reply(id, home).await;
                has_replied = true;
                retry = 0;
            }
            if let Some(open) = &mut stream {
                match self.read(open).await {
                    Some(id) => {
                        cursor = id.or(cursor);
                        retry = 0;
                    }
                    None => stream = None,
                }
                stream.take_if(|_| self.dice.lock().random_bool(HANG_UP));
                continue;
            }
            if self.is_hopeless(home, retry) {
                return;
            } else if retry > 0 || !streams {
                self.pause(retry).await;
            }
            retry += 1;
            let node = self.home_or_any(home);
            let task = TaskRequest::new(id);
            if !streams {
                self.ask(node, Op::Get, None, Request::Get(task)).await;
                continue;
            }
            match self.ask(node, Op::Subscribe, cursor, Request::Subscribe(task)).await {
                Reply::Stream(open) => stream = Some(open),
                Reply::Failed(failure) if is_transient(&failure) => {}
                _ => streams = false,
            }
        }
    }

    /// Some answers are given again, as if the reply had been lost.
    async fn reply(&self, id: &str, home: usize) {
        let times = if self.order.is_repeated { 2 } else { 1 };
        for time in 0..times {
            if time > 0 {
                let pause = self.dice.lock().random_range(Duration::ZERO..LOST_REPLY);
                self.stage.clock.sleep(pause).await;
            }
            for retry in (0..).take_while(|retry| !self.is_hopeless(home, *retry)) {
                let request = Request::Send(self.message(2, id, true));
                match self.ask(self.home_or_any(home), Op::Reply, None, request).await {
                    Reply::Failed(failure) if is_transient(&failure) => self.pause(retry).await,
                    _ => break,
                }
            }
        }
    }

    async fn cancel(&self, id: &str, home: usize) {
        if let Some(after) = self.order.cancel_after {
            self.stage.clock.sleep(after).await;
            let request = Request::Cancel(TaskRequest::new(id));
            self.ask(self.home_or_any(home), Op::Cancel, None, request).await;
        }
    }

    fn message(&self, turn: u32, task: &str, return_immediately: bool) -> SendRequest {
        let message = Message {
            message_id: format!("{}-{turn}", self.number),
            context_id: if turn == 1 { self.order.context.clone() } else { String::new() },
            task_id: task.to_owned(),
            role: Role::User,
            parts: vec![Part::text(prompt(self.number, turn))],
            ..Message::default()
        };
        let push = self
            .webhook()
            .filter(|_| turn == 1)
            .map(|url| PushConfig { url, ..PushConfig::default() });
        let configuration =
            SendConfiguration { return_immediately, push, ..SendConfiguration::default() };
        SendRequest { message, configuration, ..SendRequest::default() }
    }

    async fn ask(
        &self,
        node: usize,
        op: Op,
        last_event: Option<EventId>,
        request: Request,
    ) -> Reply {
        let has_key = self.order.has_key && request.operation().hands_a_turn();
        let turn = if request.task_id().is_empty() { 1 } else { 2 };
        let call = Call {
            caller: if op == Op::Snoop { STRANGER.into() } else { self.order.caller.clone() },
            is_authenticated: true,
            idempotency_key: has_key.then(|| format!("{}-{turn}", self.number)),
            target: Target::of_tenant(self.target.trim_start_matches('/')),
            version: Version::V1,
            last_event,
            ..Call::default()
        };
        let asked = self.stage.clock.now();
        let (answer, reply) =
            match timeout(PATIENCE, self.stage.testbed.call(node, call, request)).await {
                Ok(Ok(Body::Stream(items))) => {
                    return Reply::Stream(Open { items, asked, node, op, is_whole: false });
                }
                Ok(Ok(Body::One(response))) => match *response {
                    Response::Task(task) | Response::Item(Item::Task(task)) => {
                        (Answer::of_task(&task, None), Reply::Task)
                    }
                    _ => (Answer::Failed(Failure::Broken), Reply::Failed(Failure::Broken)),
                },
                Ok(Err(failure)) => (Answer::Failed(failure.clone()), Reply::Failed(failure)),
                Err(_) => (Answer::Silence, Reply::Failed(Failure::Broken)),
            };
        self.note(asked, node, op, answer);
        reply
    }

    /// Notes the next item and returns its id, if it has one. Returns nothing at the stream's end.
    async fn read(&self, open: &mut Open) -> Option<Option<EventId>> {
        let Some(item) = timeout(PATIENCE, open.items.next()).await.ok()? else {
            let is_own = matches!(open.op, Op::Send | Op::Subscribe);
            self.story.lock().has_lost_stream |= is_own && !open.is_whole;
            return None;
        };
        let answer = match &item {
            Ok((id, item)) => Answer::of_item(*id, item),
            Err(error) => Answer::Failed(Failure::Refused(error.clone())),
        };
        if let Some(status) = answer.status() {
            open.is_whole = status.state.is_terminal() || status.state.is_interrupted();
        }
        self.note(open.asked, open.node, open.op, answer);
        item.ok().map(|(id, _)| Some(id).filter(|id| id.sequence > 0))
    }

    fn note(&self, asked: Duration, node: usize, op: Op, answer: Answer) {
        let mut story = self.story.lock();
        if let (None, Answer::Task { id, .. }) = (&story.task, &answer) {
            story.task = Some((id.clone(), self.stage.testbed.home_of(id).unwrap_or(node)));
        }
        story.notes.push(Note { asked, at: self.stage.clock.now(), node, op, answer });
    }

    /// The last state that the caller was shown.
    fn state(&self) -> Option<TaskState> {
        let story = self.story.lock();
        let mut own = story.notes.iter().rev().filter(|note| !note.op.is_aside());
        own.find_map(|note| note.answer.status()).map(|status| status.state)
    }

    fn cursor(&self) -> Option<EventId> {
        match self.story.lock().notes.iter().rfind(|note| !note.op.is_aside())?.answer {
            Answer::Task { cursor, .. } => cursor,
            _ => None,
        }
    }

    fn is_hopeless(&self, home: usize, retry: u32) -> bool {
        retry > ORPHAN_TRIES && self.stage.has_lost_disk(home, self.order.at)
    }

    /// Whether the send lacks keepers, or its key is claimed by a home, that will never be back.
    fn is_refused_for_good(&self) -> bool {
        let history = self.stage.history.lock();
        let story = self.story.lock();
        let has_lost_claim = story.notes.iter().any(|it| history.has_lost_disk(it.node, it.asked));
        story.is_unavailable()
            && (history.may_lack_keepers(&self.stage.plan, self.order)
                || (self.order.has_key && has_lost_claim))
    }

    fn any_node(&self) -> usize {
        self.order.through[self.dice.lock().random_range(0..self.order.through.len())]
    }

    fn home_or_any(&self, home: usize) -> usize {
        let stays = self.dice.lock().random_bool(0.5);
        if stays { home } else { self.any_node() }
    }

    async fn pause(&self, retry: u32) {
        let entropy = self.dice.lock().next_u64();
        self.stage.clock.sleep(RETRY.delay(retry, entropy)).await;
    }
}

fn is_transient(failure: &Failure) -> bool {
    !matches!(failure, Failure::Refused(error) if !error.kind.is_transient())
}
