use a2a_mesh_proto::a2a::{Artifact, ArtifactUpdate};

use super::*;
use crate::Doubt;

const SECOND: Duration = Duration::from_secs(1);
const POLICY: Policy = Policy {
    poll_interval: Duration::from_secs(5),
    lost_after: Duration::from_secs(300),
    watches: true,
    trusts_stream: false,
};

/// A reader with a clock that moves only from one of its timers to the next.
struct Rig {
    reader: Reader,
    began: Instant,
    now: Instant,
}

impl Rig {
    fn new(is_stream: bool, question: Option<TaskStatus>) -> Self {
        let now = Instant::now();
        let task = if question.is_some() { "t" } else { "" };
        let question = question.as_ref().map(Question::of).unwrap_or_default();
        let reader = Reader::new(POLICY, task.into(), question, now);
        let mut rig = Self { reader, began: now, now };
        rig.feed(Input::Opened { is_stream, answers_in_history: false });
        rig
    }

    /// For a first turn that the agent is working on.
    fn working(is_stream: bool) -> Self {
        let mut rig = Self::new(is_stream, None);
        rig.event(Item::Task(task(TaskState::Working)));
        if !is_stream {
            rig.feed(Input::Closed);
        }
        rig.heard();
        rig
    }

    fn feed(&mut self, input: Input) {
        self.reader.handle(input, self.now);
    }

    fn event(&mut self, item: Item) {
        self.feed(Input::Event(Ok(item)));
    }

    /// Runs the clock up to the next get or cancel.
    fn next_call(&mut self) -> Option<Action> {
        loop {
            match self.reader.poll_action() {
                Some(Action::HangUp) => {}
                Some(call) => return Some(call),
                None => {
                    self.now = self.now.max(self.reader.poll_timeout()?);
                    self.feed(Input::Timeout);
                }
            }
        }
    }

    fn answer_get(&mut self, result: Result<Task, CallError>) {
        assert!(matches!(self.next_call(), Some(Action::Get { .. })));
        self.feed(Input::Got(result));
    }

    fn heard(&mut self) -> Vec<Heard> {
        std::iter::from_fn(|| self.reader.poll_heard()).collect()
    }

    fn ending(&mut self) -> Option<Ending> {
        self.heard()
            .into_iter()
            .find_map(|it| if let Heard::End(end) = it { Some(*end) } else { None })
    }
}

fn task(state: TaskState) -> Task {
    Task {
        id: "t".into(),
        status: TaskStatus { state, ..TaskStatus::default() },
        ..Task::default()
    }
}

fn asking(text: &str) -> Task {
    let mut task = task(TaskState::InputRequired);
    task.status.message = Some(Message::from_agent(text));
    task
}

fn chunk() -> Item {
    let artifact = Artifact { parts: vec![Part::text("so far")], ..Artifact::default() };
    Item::ArtifactUpdate(ArtifactUpdate {
        task_id: "t".into(),
        artifact,
        ..ArtifactUpdate::default()
    })
}

fn down() -> CallError {
    CallError::NotSent("cannot connect".into())
}

#[test]
fn no_minute_of_polling_has_thirty_requests() {
    let mut rig = Rig::working(false);
    let mut calls = vec![Duration::ZERO];
    while rig.now - rig.began < 600 * SECOND {
        rig.answer_get(Ok(task(TaskState::Working)));
        calls.push(rig.now - rig.began);
    }
    // The last get is one more.
    assert!(calls.windows(29).all(|it| it[28] - it[0] > 60 * SECOND), "{calls:?}");
    assert!(calls[1] < SECOND / 10);
}

#[test]
fn an_agent_that_is_out_of_reach_is_silent_first_and_lost_later() {
    let mut rig = Rig::working(false);
    let mut heard = Vec::new();
    while !rig.reader.is_done() {
        rig.answer_get(Err(down()));
        heard.extend(rig.heard());
    }
    assert!(
        matches!(&heard[..], [Heard::Silent(_), Heard::Failed(CallError::Unknown(_))]),
        "{heard:?}"
    );
    assert!(rig.now - rig.began >= POLICY.lost_after);
}

#[test]
fn a_stream_that_hangs_is_overtaken_by_a_poll() {
    let mut rig = Rig::working(true);
    while !rig.reader.is_done() {
        rig.answer_get(Ok(task(TaskState::Failed)));
    }
    assert_eq!(rig.ending().unwrap().item.state(), Some(TaskState::Failed));
}

#[test]
fn output_after_the_last_status_comes_before_the_end() {
    let mut rig = Rig::working(true);
    rig.event(update("t", "", TaskState::Completed, None));
    rig.event(chunk());
    rig.answer_get(Ok(task(TaskState::Completed)));
    assert!(matches!(&rig.heard()[..], [Heard::Item(Item::ArtifactUpdate(_)), Heard::End(_)]));
}

#[test]
fn an_answer_that_was_cut_and_that_the_agent_does_not_keep_is_lost() {
    let mut rig = Rig::working(true);
    rig.event(chunk());
    rig.feed(Input::Event(Err(CallError::Unknown("the stream broke".into()))));
    while !rig.reader.is_done() {
        rig.answer_get(Ok(task(TaskState::Completed)));
    }
    assert!(matches!(rig.ending().unwrap().doubt, Some(Doubt::Certain(_))));
}

#[test]
fn a_stream_with_no_answer_is_doubted_if_the_task_cannot_be_read() {
    for (has_output, is_doubted) in [(false, true), (true, false)] {
        let mut rig = Rig::working(true);
        has_output.then(|| rig.event(chunk()));
        rig.event(update("t", "", TaskState::Completed, None));
        while rig.next_call().is_some() {
            rig.feed(Input::Got(Err(down())));
        }
        assert_eq!(matches!(rig.ending().unwrap().doubt, Some(Doubt::Possible(_))), is_doubted);
    }
}

#[test]
fn the_same_words_are_a_new_question_only_after_a_while() {
    for (words, wait) in [("which city?", ALIKE_FOR), ("which day?", Duration::ZERO)] {
        let mut rig = Rig::new(false, Some(asking("which city?").status));
        rig.event(Item::Task(asking(words)));
        rig.feed(Input::Closed);
        while !rig.reader.is_done() {
            rig.answer_get(Ok(asking(words)));
        }
        assert_eq!(rig.ending().unwrap().item.state(), Some(TaskState::InputRequired));
        assert!((wait..=wait * 2).contains(&(rig.now - rig.began)));
    }
}

#[test]
fn a_cancel_is_repeated_until_the_agent_answers() {
    let mut rig = Rig::working(true);
    rig.feed(Input::Stop);
    for answer in [Err(down()), Err(down()), Ok(task(TaskState::Canceled))] {
        assert_eq!(rig.next_call(), Some(Action::Cancel));
        assert!(rig.heard().is_empty());
        rig.feed(Input::Canceled(answer));
    }
    assert_eq!(rig.next_call(), None);
    assert_eq!(rig.ending().unwrap().item.state(), Some(TaskState::Canceled));
}

#[test]
fn a_task_that_is_not_found_is_not_canceled_while_its_stream_is_open() {
    let not_found = || Err(CallError::Refused(ErrorKind::TaskNotFound.because("no such task")));
    let mut rig = Rig::working(true);
    rig.feed(Input::Stop);
    assert_eq!(rig.next_call(), Some(Action::Cancel));
    rig.feed(Input::Canceled(not_found()));
    rig.answer_get(not_found());
    assert!(matches!(&rig.heard()[..], [Heard::CancelRefused(_)]));
}
