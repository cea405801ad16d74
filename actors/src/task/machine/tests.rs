//! A home's machine and a worker's, joined by hand, with only what was synced surviving a crash.

use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::a2a::Part;
use a2a_mesh_proto::wire::{OfferReply, StartRequest, Verdict};

use super::*;
use crate::peer::Batch;
use crate::store::{Handed, Subject};

const HOME: NodeId = NodeId([1; 32]);
const WORKER: NodeId = NodeId([2; 32]);
const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const HOUR: Duration = Duration::from_secs(3600);
const ADMITTED: Input = Input::Admitted { is_idempotent: false, backend: String::new() };

/// A machine and its store.
struct Node {
    machine: Machine,
    record: Record,
    log: Vec<Event>,
    proposal: Option<Arc<Turn>>,
    entries: Vec<Entry>,
    /// What the worker says of its agent.
    is_idempotent: bool,
}

fn policy(node: NodeId) -> Policy {
    Policy { node, grace: HOUR, max_task_bytes: 10_000, max_attempts: 3, store: 0 }
}

impl Node {
    fn new(machine: Machine) -> Self {
        Self {
            record: machine.record().clone(),
            machine,
            log: Vec::new(),
            proposal: None,
            entries: Vec::new(),
            is_idempotent: false,
        }
    }

    /// Syncs, and returns what may then be done.
    fn settle(&mut self) -> Option<Action> {
        if let Some(write) = self.machine.poll_write(NOW) {
            assert_eq!(write.fence.unwrap().sequence, self.log.len() as u64);
            self.proposal = write.proposal.or(self.proposal.take());
            self.entries.extend(write.entries);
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
        assert!(matches!(
            self.feed(Input::Routed { replicas: vec![WORKER], has_more: false }),
            Some(Action::Offer { .. })
        ));
        let accepted = self.feed(verdict(Verdict::Accepted, self.is_idempotent));
        assert_eq!(self.record.phase, Phase::Handed { confirmed: false }, "synced before the call");
        self.call(accepted)
    }

    /// The call that `action` makes, as the worker gets it.
    fn call(&self, action: Option<Action>) -> Start {
        let Some(Action::Start { request, opening, .. }) = action else { panic!("{action:?}") };
        let proposal = self.proposal.as_deref().filter(|_| opening == Some(Opening::Proposal));
        let opening = match opening {
            None | Some(Opening::Proposal) => Vec::new(),
            Some(Opening::Held(events)) => events,
            Some(Opening::Stored { after, until, .. }) => {
                self.log[after as usize..until as usize].into()
            }
        };
        Start { opening, proposal: proposal.cloned(), ..decoded(*request) }
    }

    /// Takes a caller's answer at the home, and returns its call to the worker.
    fn propose(&mut self, answer: Turn) -> Start {
        assert_eq!(self.machine.open(answer, HOUR, NOW), Ok(Opened::New));
        let action = self.settle();
        self.call(action)
    }

    /// Takes a caller's answer at the worker, and has the agent come to `state`.
    fn answer(&mut self, answer: Turn, state: TaskState) {
        assert_eq!(self.machine.open(answer, HOUR, NOW), Ok(Opened::New));
        self.feed(Input::Routed { replicas: vec![WORKER], has_more: false });
        self.run(state);
    }

    fn run(&mut self, state: TaskState) {
        assert!(matches!(self.feed(ADMITTED), Some(Action::Run(_))));
        self.report(Report::state(state));
    }

    fn outcome(&self) -> (TaskState, Option<Cause>) {
        (self.machine.view().state(), self.machine.view().cause)
    }

    fn may_be_shown(&self) -> bool {
        self.machine.view().may_be_shown(&self.record, self.machine.policy.node)
    }
}

fn verdict(verdict: Verdict, idempotent: bool) -> Input {
    Input::Answered(Some(OfferReply {
        verdict: verdict.into(),
        idempotent,
        ..OfferReply::default()
    }))
}

fn decoded(request: StartRequest) -> Start {
    Start {
        is_from_core: false,
        home: HOME,
        handover: request.handover.unwrap(),
        handed: Handed::new(request.term, request.max_task_bytes as usize, Default::default()),
        context_id: request.context_id,
        opening: Vec::new(),
        proposal: None,
        cursor: request.cursor,
        remaining: HOUR,
        overdue: Duration::ZERO,
        input_wait: HOUR,
        cancel: request.cancel,
        cancel_metadata: None,
        is_provisional: request.provisional,
        refusal: None,
    }
}

/// Its key is its text.
fn turn(text: &str) -> Turn {
    Turn {
        message: Message {
            message_id: text.into(),
            parts: vec![Part::text(text)],
            ..Message::default()
        },
        key: text.into(),
        digest: text.into(),
        ..Turn::default()
    }
}

/// A home with a task whose id names the worker `hint`.
fn opened(hint: NodeId) -> Node {
    let id = TaskId::mint(HOME, hint, "a", NOW, 0);
    let record = Record {
        input_wait: HOUR,
        placed: Some(crate::store::Placed { worker: hint, version: 0, has_pointer: false }),
        ..Record::new(id, HOME, "me".into(), "a".into(), "c".into())
    };
    let task = NewTask { record, places_conversation: false, changes_agent: false, claimed: None };
    let mut home = Node::new(Machine::create(policy(HOME), task, 0, NOW));
    home.machine.open(Turn { key: String::new(), ..turn("first") }, HOUR, NOW).unwrap();
    home.settle();
    home
}

/// A home and a worker whose task waits for input.
fn asking() -> (Node, Node) {
    let (mut home, _, mut worker) = running(false);
    worker.report(Report::state(TaskState::InputRequired));
    home.copy_from(&worker);
    (home, worker)
}

/// A home that has handed its task's first turn, its call, and a worker that has not yet got it.
fn handed(is_idempotent: bool) -> (Node, Start, Node) {
    let mut home = Node { is_idempotent, ..opened(WORKER) };
    let start = home.hand_over();
    let worker = Node::new(Machine::copy(policy(WORKER), &start, 0, NOW));
    (home, start, worker)
}

fn running(is_idempotent: bool) -> (Node, Start, Node) {
    let (home, start, mut worker) = handed(is_idempotent);
    assert_eq!(worker.start(&start), Ok(Some(Action::Admit)));
    assert!(matches!(worker.feed(ADMITTED), Some(Action::Run(_))));
    (home, start, worker)
}

#[test]
fn a_repeated_start_runs_nothing_and_a_crash_leaves_the_outcome_unknown() {
    let (mut home, start, mut worker) = running(false);
    assert_eq!(worker.start(&start), Ok(None));
    let again = home.crash(0);
    let again = home.call(again);
    assert_eq!(worker.start(&again), Ok(None));
    assert!(worker.start(&start).is_err(), "the call of an earlier term");
    assert_eq!((worker.crash(0), worker.start(&again)), (None, Ok(None)));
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
    worker.feed(ADMITTED);
    worker.report(Report::state(TaskState::Completed));
    home.copy_from(&worker);
    assert_eq!((home.outcome().0, &home.log), (TaskState::Completed, &worker.log));
}

#[test]
fn a_copy_that_its_home_may_drop_is_not_shown_until_the_home_has_its_end() {
    let (mut home, _, mut worker) = running(true);
    worker.report(Report::state(TaskState::Completed));
    assert!(!worker.may_be_shown());
    home.copy_from(&worker);
    let (_, settled) = home.machine.poll_settled(NOW).unwrap();
    assert_eq!((worker.start(&decoded(settled)), worker.may_be_shown()), (Ok(None), true));

    let (_, _, mut worker) = running(false);
    assert!(worker.may_be_shown());
    worker.report(Report::NotSent("down".into()));
    assert!(!worker.may_be_shown());
}

#[test]
fn a_task_is_as_idempotent_as_the_replica_that_took_it_last() {
    let (mut home, _, _) = handed(true);
    let lost = || Input::Disconnected(PeerError::Lost("the worker is dead".into()));
    assert!(matches!(home.feed(lost()), Some(Action::Retry { .. })));
    home.is_idempotent = false;
    home.hand_over();
    assert_eq!((home.feed(lost()), home.outcome().1), (None, Some(Cause::UnknownOutcome)));
}

#[test]
fn an_accepted_task_waits_while_every_queue_is_full() {
    let mut home = opened(WORKER);
    home.feed(Input::Routed { replicas: vec![WORKER], has_more: false });
    assert!(matches!(home.feed(verdict(Verdict::Full, false)), Some(Action::Route { .. })));
    assert_eq!(home.outcome(), (TaskState::Submitted, Some(Cause::Waiting)));
}

#[test]
fn only_a_task_that_goes_elsewhere_than_its_id_says_needs_entries() {
    let places = |hint| {
        let mut home = opened(hint);
        home.hand_over();
        let id = home.record.id;
        let subjects = [Subject::conversation("me", "c"), Subject::task(&id)];
        subjects.map(|subject| home.entries.iter().find(|it| it.subject == subject)?.worker)
    };
    assert_eq!(places(WORKER), [None; 2]);
    assert_eq!(places(NodeId([3; 32])), [Some(WORKER); 2]);
}

#[test]
fn an_answer_is_no_part_of_the_homes_log_until_the_worker_has_taken_it() {
    let (mut home, mut worker) = asking();
    let start = home.propose(turn("yes"));
    assert_eq!(home.log, worker.log);
    assert_eq!(home.machine.open(turn("yes"), HOUR, NOW), Ok(Opened::Repeat));
    assert_eq!([worker.start(&start), worker.start(&start)], [Ok(Some(Action::Admit)), Ok(None)]);
    worker.run(TaskState::Completed);
    home.copy_from(&worker);
    assert_eq!((&home.log, &home.record.proposal), (&worker.log, &None));
    assert_eq!(home.machine.open(turn("yes"), HOUR, NOW), Ok(Opened::Repeat));
    let reused = home.machine.open(Turn { digest: "no".into(), ..turn("yes") }, HOUR, NOW);
    assert_eq!(reused.unwrap_err().kind, ErrorKind::Conflict);
}

#[test]
fn a_home_adopts_the_log_of_a_worker_that_was_answered_without_it() {
    for (at_the_worker, repeat) in [("yes", Ok(Opened::Repeat)), ("no", Err(ErrorKind::Conflict))] {
        let (mut home, mut worker) = asking();
        home.propose(turn("yes"));
        worker.answer(turn(at_the_worker), TaskState::InputRequired);
        let again = home.crash(0);
        assert_eq!(worker.start(&home.call(again)), Ok(None));
        assert_eq!((home.copy_from(&worker), &home.log), (None, &worker.log));
        assert_eq!(home.record.not_taken.len(), usize::from(repeat.is_err()));
        assert_eq!(home.machine.open(turn("yes"), HOUR, NOW).map_err(|it| it.kind), repeat);
    }
}

#[test]
fn a_worker_that_refuses_an_answer_ends_the_task_in_both_logs() {
    let (mut home, mut worker) = asking();
    let start = Start { refusal: Some("barred".into()), ..home.propose(turn("yes")) };
    assert_eq!(worker.start(&start), Ok(None));
    home.copy_from(&worker);
    assert_eq!((home.outcome().0, &home.log), (TaskState::Rejected, &worker.log));
}

#[test]
fn a_home_that_gives_up_says_that_the_outcome_is_unknown_and_keeps_its_answer() {
    let (mut home, _) = asking();
    home.propose(turn("yes"));
    home.machine.handle(Input::Timeout, NOW.plus(3 * HOUR));
    home.settle();
    assert_eq!(home.outcome(), (TaskState::Failed, Some(Cause::UnknownOutcome)));
    assert!(home.record.proposal.is_some() && home.record.not_taken.is_empty());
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
    let (mut home, mut worker) = asking();
    let cursor = home.log.len() as u64;
    worker.answer(turn("second"), TaskState::InputRequired);

    home.machine.catch_up_with_worker(cursor, NOW);
    home.copy_from(&worker);
    home.machine.catch_up_with_worker(cursor, NOW);
    assert_eq!(worker.start(&home.propose(turn("third"))), Ok(Some(Action::Admit)));
}
