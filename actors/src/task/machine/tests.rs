//! A home's machine and a worker's, joined by hand, with only what was synced surviving a crash.

use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::a2a::Part;

use super::*;

const HOME: NodeId = NodeId([1; 32]);
const WORKER: NodeId = NodeId([2; 32]);
const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const HOUR: Duration = Duration::from_secs(3600);

/// A machine and its store.
struct Node {
    machine: Machine,
    record: Record,
    log: Vec<Event>,
}

fn policy(node: NodeId) -> Policy {
    Policy { node, grace: HOUR, max_task_bytes: 10_000, max_attempts: 3 }
}

impl Node {
    fn new(machine: Machine) -> Self {
        Self { record: machine.record().clone(), machine, log: Vec::new() }
    }

    /// Syncs, and returns what may then be done.
    fn settle(&mut self) -> Option<Action> {
        if let Some(write) = self.machine.poll_write(NOW) {
            self.log.retain(|_| !write.replaces);
            self.log.extend_from_slice(&write.events);
            self.record = write.head.map_or(self.record.clone(), |head| head.record);
        }
        self.machine.poll_action()
    }

    fn feed(&mut self, input: Input) -> Option<Action> {
        self.machine.handle(input, NOW);
        self.settle()
    }

    fn report(&mut self, report: Report) -> Option<Action> {
        self.feed(Input::Reported(vec![report]))
    }

    fn crash(&mut self, crashes: u32) -> Option<Action> {
        let mut view = View::new(&self.record);
        self.log.iter().for_each(|event| view.apply(event));
        self.machine = Machine::load(self.machine.policy, self.record.clone(), view, 0, NOW);
        self.machine.recover(crashes, NOW);
        self.settle()
    }

    fn start(&mut self, start: &Start) -> Result<Option<Action>, PeerError> {
        self.machine.start(start.clone(), NOW).map(|()| self.settle())
    }

    fn copy_from(&mut self, worker: &Node) -> Option<Action> {
        let latest = worker.log.len() as u64;
        self.feed(Input::Relayed(Batch {
            events: worker.log.clone().into(),
            latest,
            remaining: HOUR,
        }))
    }

    /// Has the home's turn accepted, and returns its call to the worker.
    fn hand_over(&mut self) -> Start {
        assert!(matches!(self.feed(Input::Routed(vec![WORKER])), Some(Action::Offer { .. })));
        let accepted = self.feed(Input::Answered(Some((Verdict::Accepted, String::new()))));
        assert_eq!(self.record.phase, Phase::Handed { confirmed: false }, "synced before the call");
        decoded(accepted, &self.log)
    }

    fn outcome(&self) -> (TaskState, Option<Cause>) {
        (self.machine.view().state(), self.machine.view().cause)
    }
}

fn decoded(action: Option<Action>, log: &[Event]) -> Start {
    let Some(Action::Start { request, opening, .. }) = action else { panic!("{action:?}") };
    Start {
        home: HOME,
        handover: request.handover.unwrap(),
        context_id: request.context_id,
        opening: match opening {
            None => Vec::new(),
            Some(Opening::Held(events)) => events,
            Some(Opening::Stored { after, until, .. }) => {
                log[after as usize..until as usize].into()
            }
        },
        cursor: request.cursor,
        remaining: HOUR,
        input_wait: HOUR,
        cancel: request.cancel,
        cancel_metadata: None,
        key: None,
    }
}

fn turn(text: &str) -> Turn {
    Turn {
        message: Message { parts: vec![Part::text(text)], ..Message::default() },
        ..Turn::default()
    }
}

/// A home that has handed its task's first turn, its call, and a worker that has not yet got it.
fn handed(is_idempotent: bool) -> (Node, Start, Node) {
    let owner = "me".into();
    let agent = "a".into();
    let context_id = String::new();
    let id = TaskId::mint(HOME, NOW, 0);
    let task = NewTask {
        id,
        owner,
        agent,
        context_id,
        input_wait: HOUR,
        key: None,
        is_idempotent,
        preferred: None,
        bound_until: None,
    };
    let mut home = Node::new(Machine::create(policy(HOME), task, 0, NOW));
    home.machine.open(turn("first"), HOUR, NOW).unwrap();
    home.settle();
    let start = home.hand_over();
    let worker = Node::new(Machine::copy(policy(WORKER), &start, 0, NOW));
    (home, start, worker)
}

fn running(is_idempotent: bool) -> (Node, Start, Node) {
    let (home, start, mut worker) = handed(is_idempotent);
    assert_eq!(worker.start(&start), Ok(Some(Action::Admit)));
    assert!(matches!(worker.feed(Input::Admitted), Some(Action::Run(_))));
    (home, start, worker)
}

#[test]
fn a_repeated_start_runs_nothing_and_a_crash_leaves_the_outcome_unknown() {
    let (mut home, start, mut worker) = running(false);
    assert_eq!(worker.start(&decoded(home.crash(0), &home.log)), Ok(None));
    assert_eq!((worker.crash(0), worker.start(&start)), (None, Ok(None)));
    assert_eq!(home.copy_from(&worker), None);
    assert_eq!(home.outcome(), (TaskState::Failed, Some(Cause::UnknownOutcome)));
}

#[test]
fn attached_work_is_found_again_unless_it_keeps_crashing_its_actor() {
    let (_, _, mut worker) = running(false);
    worker.report(Report::Attached("job".into()));
    assert_eq!(worker.crash(MAX_CRASHES - 1), Some(Action::Reattach));
    assert_eq!((worker.crash(MAX_CRASHES), worker.outcome().0), (None, TaskState::Failed));
}

#[test]
fn a_turn_moves_only_if_it_never_ran_or_may_run_twice() {
    let reports = [
        Report::NotSent(String::new()),
        Report::Lost(String::new()),
        Report::Failed(String::new()),
    ];
    for (is_idempotent, expected) in [(false, [true, false, false]), (true, [true, true, false])] {
        let moves = reports.clone().map(|report| {
            let (mut home, _, mut worker) = running(is_idempotent);
            worker.report(report);
            matches!(home.copy_from(&worker), Some(Action::Retry { .. }))
        });
        assert_eq!(moves, expected);
    }
}

#[test]
fn a_later_attempt_replaces_a_workers_copy_and_an_earlier_one_is_ignored() {
    let (mut home, stale, mut worker) = running(false);
    worker.report(Report::NotSent("down".into()));
    home.copy_from(&worker);
    assert_eq!(worker.start(&home.hand_over()), Ok(Some(Action::Admit)));
    assert!(worker.start(&stale).is_err());
    worker.feed(Input::Admitted);
    worker.report(Report::state(TaskState::Completed));
    home.copy_from(&worker);
    assert_eq!((home.outcome().0, &home.log), (TaskState::Completed, &worker.log));
}

#[test]
fn a_later_attempt_is_not_spliced_onto_a_copy_that_was_answered_at_its_worker() {
    let (mut home, first, mut worker) = running(true);
    worker.report(Report::state(TaskState::InputRequired));
    worker.machine.open(turn("second"), HOUR, NOW).unwrap();
    worker.feed(Input::Routed(vec![WORKER]));
    worker.feed(Input::Admitted);
    worker.report(Report::state(TaskState::Completed));
    assert_eq!(worker.start(&first), Ok(None), "the same attempt is only followed");

    home.feed(Input::Disconnected(PeerError::Lost("the worker is dead".into())));
    assert_eq!(worker.start(&home.hand_over()), Ok(Some(Action::Admit)));
    worker.feed(Input::Admitted);
    worker.report(Report::state(TaskState::Completed));
    home.copy_from(&worker);
    assert_eq!((home.outcome().0, &home.log), (TaskState::Completed, &worker.log));
}

#[test]
fn a_start_that_is_canceled_or_has_already_ended_runs_nothing() {
    let (_, mut start, mut worker) = handed(false);
    start.cancel = true;
    assert_eq!((worker.start(&start), worker.outcome().0), (Ok(None), TaskState::Canceled));

    start.opening = worker.log;
    let mut worker = Node::new(Machine::copy(policy(WORKER), &start, 0, NOW));
    assert!(matches!(worker.start(&start), Err(PeerError::Refused(_))));
}

#[test]
fn catching_up_twice_leaves_the_task_ready_for_its_answer() {
    let (mut home, _, mut worker) = running(false);
    worker.report(Report::state(TaskState::InputRequired));
    home.copy_from(&worker);
    let cursor = home.log.len() as u64;
    worker.machine.open(turn("second"), HOUR, NOW).unwrap();
    worker.feed(Input::Routed(vec![WORKER]));
    worker.feed(Input::Admitted);
    worker.report(Report::state(TaskState::InputRequired));

    home.machine.catch_up_with_worker(cursor, NOW);
    home.copy_from(&worker);
    home.machine.catch_up_with_worker(cursor, NOW);
    home.machine.open(turn("third"), HOUR, NOW).unwrap();
    assert_eq!(worker.start(&home.hand_over()), Ok(Some(Action::Admit)));
}
