//! Bugs that the simulator switches on in this crate's code, to show that its checkers catch them.
//!
//! Without the feature `planted-bugs`, which only the simulator asks for, [`Bug::is_planted`] is
//! always false and the compiler drops the branches.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "planted-bugs", derive(clap::ValueEnum))]
pub enum Bug {
    /// A task's changes are published 5 s before they are stored
    SyncLate,
    /// A commit that failed is taken for one that succeeded
    IgnoreDiskError,
    /// A restarted node hands a running turn to its agent again
    RunAgain,
    /// An agent's failure is reported as success
    HideFailure,
    /// A task that has failed is shown as still working
    NeverEnd,
    /// A task that is out of reach is said not to exist
    DenyTask,
    /// A resumed stream skips an event
    SkipEvent,
    /// Nobody checks whose task it is
    MergeCallers,
    /// An agent is given ten times its max_concurrent
    ExceedLimit,
    /// A node does not answer suspicions
    NeverRefute,
    /// A task's actor panics when its agent fails
    Panic,
    /// A push notification that fails is not sent again
    DropPush,
    /// Each page of a list skips a task
    SkipListed,
    /// The sweep deletes a task as soon as it has ended
    PurgeEarly,
    /// The sweep deletes nothing
    NeverPurge,
    /// A revocation is stored and passed on, and shuts nobody out
    IgnoreRevocation,
    /// A key's keepers that do not answer are taken not to have it
    SilenceIsNo,
    /// A home whose worker has gone on without its answer rejects the task
    HomeOverrules,
    /// A home shows its own copy of a task whose end a caller has had from the worker
    ForgetEnding,
    /// An invited node is believed about a task with no proof that it was handed the task
    BelieveAnyone,
    /// A node whose tasks in a shared store have been taken over goes on writing and running them
    SkipFence,
}

#[cfg(feature = "planted-bugs")]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

/// Plants `bug` in every node that runs on this thread.
#[cfg(feature = "planted-bugs")]
pub fn plant(bug: Option<Bug>) {
    PLANTED.set(bug);
}

impl Bug {
    #[cfg(feature = "planted-bugs")]
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    #[cfg(not(feature = "planted-bugs"))]
    pub const fn is_planted(self) -> bool {
        false
    }
}
