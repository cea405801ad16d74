//! Virtual time, and the processes that run in it. All of it is on one thread.
//!
//! A process is a tokio runtime with a stopped clock, so whatever its code spawns is paused, or
//! dies, with it. Processes affect each other only through one queue of events. For each event the
//! kernel moves one process's clock forward and runs its tasks until all of them wait.
//!
//! tokio does not tell when its next timer is due, so a process is also run every [`TICK`]. Its
//! own timers can be that late. The models' waits are events, and are exact.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use a2a_mesh_actors::{clock, entropy};
use jiff::{SignedDuration, Timestamp};
use rand::{Rng, SeedableRng};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};

use crate::plan::Dice;

/// Well below the shortest wait that the nodes' code makes, a backoff of 25 to 50 ms.
const TICK: Duration = Duration::from_millis(20);
/// 2030-01-01.
const EPOCH: Timestamp = Timestamp::constant(1_893_456_000, 0);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pid(usize);

type Action = Box<dyn FnOnce()>;

enum Event {
    Inside(Pid, Action),
    Outside(Action),
    Tick(Pid),
}

struct Process {
    name: String,
    runtime: Runtime,
    /// How far its runtime's clock has been moved, on the scale of virtual time.
    millis: Cell<u64>,
    skew: Cell<SignedDuration>,
    /// Present while it is paused.
    held: RefCell<Option<Vec<Action>>>,
}

struct Kernel {
    now: Duration,
    /// Events of one moment keep the order in which they were made.
    events: BTreeMap<(Duration, u64), Event>,
    made: u64,
    processes: Vec<Option<Rc<Process>>>,
    /// A runtime cannot be dropped from inside another.
    killed: Vec<Rc<Process>>,
    current: Pid,
    dice: Dice,
    trace: DefaultHasher,
}

thread_local! {
    static KERNEL: RefCell<Kernel> = RefCell::new(Kernel::new(Dice::seed_from_u64(0)));
    /// Of the step that waits for its runtime to fall idle.
    static STEP: Cell<Option<Waker>> = const { Cell::new(None) };
}

impl Kernel {
    fn new(dice: Dice) -> Self {
        Self {
            now: Default::default(),
            events: Default::default(),
            made: Default::default(),
            processes: Default::default(),
            killed: Default::default(),
            current: Default::default(),
            dice,
            trace: Default::default(),
        }
    }

    fn push(&mut self, delay: Duration, event: Event) {
        self.made += 1;
        self.events.insert((self.now.saturating_add(delay), self.made), event);
    }
}

/// Runs `main` as the first process. Returns its result and a hash of all the events before it.
pub(crate) fn run<T: Send + 'static>(
    dice: Dice,
    main: impl Future<Output = T> + Send + 'static,
) -> anyhow::Result<(T, u64)> {
    KERNEL.set(Kernel::new(dice));
    let (sender, mut result) = oneshot::channel();
    spawn("callers", async { _ = sender.send(main.await) })?;
    let result = loop {
        match result.try_recv() {
            Err(oneshot::error::TryRecvError::Empty) => handle_next(),
            result => break result,
        }
    };
    // The processes go first, and outside the borrow, since what they drop may call the kernel.
    let processes: Vec<_> =
        KERNEL.with_borrow_mut(|it| it.processes.iter_mut().map(Option::take).collect());
    drop(processes);
    while let Some(event) = KERNEL.with_borrow_mut(|it| it.events.pop_first()) {
        drop(event);
    }
    let trace = KERNEL.with_borrow(|it| it.trace.finish());
    Ok((result.map_err(|_| anyhow::anyhow!("the simulator panicked"))?, trace))
}

fn handle_next() {
    let event = KERNEL.with_borrow_mut(|kernel| {
        let ((at, number), event) = kernel.events.pop_first()?;
        kernel.now = at;
        (at, number).hash(&mut kernel.trace);
        Some(event)
    });
    match event {
        Some(Event::Inside(pid, action)) => enter(pid, action),
        Some(Event::Outside(action)) => action(),
        Some(Event::Tick(pid)) => tick(pid),
        None => {}
    }
    drop(KERNEL.with_borrow_mut(|kernel| std::mem::take(&mut kernel.killed)));
}

fn tick(pid: Pid) {
    let Some(process) = process(pid) else { return };
    let mut idle = now() - Duration::from_millis(process.millis.get());
    if idle >= TICK {
        idle = Duration::ZERO;
        if process.held.borrow().is_none() {
            step(pid, &process, || ());
        }
    }
    KERNEL.with_borrow_mut(|kernel| kernel.push(TICK - idle, Event::Tick(pid)));
}

/// Runs `action` in a process now, or when it is resumed. Only for use from outside any process.
pub(crate) fn enter(pid: Pid, action: Action) {
    let Some(process) = process(pid) else { return };
    if let Some(held) = &mut *process.held.borrow_mut() {
        return held.push(action);
    }
    step(pid, &process, action);
}

fn step(pid: Pid, process: &Process, action: impl FnOnce()) {
    let (now, seed) = KERNEL.with_borrow_mut(|kernel| {
        kernel.current = pid;
        (kernel.now, kernel.dice.next_u64())
    });
    // In whole milliseconds, as tokio's timers are: between two, a sleep of zero would wait.
    let millis = now.as_millis() as u64;
    let behind = Duration::from_millis(millis - process.millis.replace(millis));
    let run = || {
        process.runtime.block_on(async {
            if !behind.is_zero() {
                tokio::time::advance(behind).await;
            }
            action();
            let mut has_waited = false;
            // Woken just before the runtime would park, which is where it would move its clock.
            let idle = |context: &mut std::task::Context| match STEP.take() {
                None if has_waited => Poll::Ready(()),
                _ => {
                    has_waited = true;
                    STEP.set(Some(context.waker().clone()));
                    Poll::Pending
                }
            };
            std::future::poll_fn(idle).await;
        });
    };
    clock::stopped_at(EPOCH + now, process.skew.get(), || entropy::seeded(seed, run));
}

fn process(pid: Pid) -> Option<Rc<Process>> {
    KERNEL.with_borrow(|kernel| kernel.processes.get(pid.0)?.clone())
}

pub(crate) fn spawn(
    name: &str,
    main: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<Pid> {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .on_thread_park(|| STEP.take().into_iter().for_each(Waker::wake))
        .build()?;
    let skew = Cell::default();
    let held = RefCell::default();
    let millis = now().as_millis() as u64;
    let process = Process { name: name.to_owned(), runtime, millis: millis.into(), skew, held };
    Ok(KERNEL.with_borrow_mut(|kernel| {
        let pid = Pid(kernel.processes.len());
        kernel.processes.push(Some(process.into()));
        kernel.push(Duration::ZERO, Event::Inside(pid, Box::new(|| _ = tokio::spawn(main))));
        kernel.push(TICK, Event::Tick(pid));
        pid
    }))
}

/// Its tasks are dropped in an order that differs between runs, so a model must check
/// [`is_alive`] before it does anything on a drop.
pub(crate) fn kill(pid: Pid) {
    KERNEL.with_borrow_mut(|kernel| kernel.killed.extend(kernel.processes[pid.0].take()));
}

pub(crate) fn set_paused(pid: Pid, is_paused: bool) {
    let held = process(pid).and_then(|it| it.held.replace(is_paused.then(Vec::new)));
    held.into_iter().flatten().for_each(|action| inside(pid, Duration::ZERO, action));
}

pub(crate) fn set_skew(pid: Pid, skew: SignedDuration) {
    process(pid).inspect(|process| process.skew.set(skew));
}

pub(crate) fn is_alive(pid: Pid) -> bool {
    process(pid).is_some()
}

pub(crate) fn is_running(pid: Pid) -> bool {
    process(pid).is_some_and(|process| process.held.borrow().is_none())
}

pub(crate) fn current() -> Pid {
    KERNEL.with_borrow(|kernel| kernel.current)
}

pub(crate) fn current_name() -> String {
    process(current()).map(|process| process.name.clone()).unwrap_or_default()
}

pub(crate) fn now() -> Duration {
    KERNEL.with_borrow(|kernel| kernel.now)
}

pub(crate) fn steady_clock() -> Timestamp {
    EPOCH + now()
}

/// The time of day, as the current process has it.
pub(crate) fn wall_clock() -> Timestamp {
    process(current()).map_or(EPOCH, |process| wall_clock_of(&process))
}

/// Reads a process's state by its own clock, without running it.
pub(crate) fn with_clock_of<T>(pid: Pid, read: impl FnOnce() -> T) -> T {
    clock::stopped_at(
        steady_clock(),
        process(pid).map(|it| it.skew.get()).unwrap_or_default(),
        read,
    )
}

fn wall_clock_of(process: &Process) -> Timestamp {
    steady_clock().checked_add(process.skew.get()).unwrap_or(Timestamp::MAX)
}

pub(crate) fn draw<T>(draw: impl FnOnce(&mut Dice) -> T) -> T {
    KERNEL.with_borrow_mut(|kernel| draw(&mut kernel.dice))
}

/// Runs `action` in a process after `delay`, unless it has died by then.
pub(crate) fn inside(pid: Pid, delay: Duration, action: impl FnOnce() + 'static) {
    KERNEL.with_borrow_mut(|kernel| kernel.push(delay, Event::Inside(pid, Box::new(action))));
}

pub(crate) fn outside(delay: Duration, action: impl FnOnce() + 'static) {
    KERNEL.with_borrow_mut(|kernel| kernel.push(delay, Event::Outside(Box::new(action))));
}

pub(crate) async fn sleep(time: Duration) {
    let (ring, alarm) = oneshot::channel();
    inside(current(), time, || _ = ring.send(()));
    let _ = alarm.await;
}

/// Where a task waits for what another process sends it. It keeps a sender of its own, because a
/// channel that closed when the other process died would tell what no packet has.
pub(crate) struct Mailbox<T> {
    pub(crate) sender: mpsc::UnboundedSender<T>,
    pub(crate) receiver: mpsc::UnboundedReceiver<T>,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver }
    }
}
