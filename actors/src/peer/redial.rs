//! When to open a session with a peer.

use std::time::Duration;

use crate::backoff::Backoff;

/// Its limit is most of the time that a healed partition takes to be noticed.
const REDIAL: Backoff = Backoff::from_millis(100, 2_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    /// A session is wanted.
    Wanted,
    /// The peer has connected to us, or has published new whereabouts.
    Hint {
        incarnation: u64,
    },
    /// There is a better path.
    Moved,
    Opened {
        incarnation: u64,
    },
    /// The session ended, or could not be opened.
    Closed,
}

/// Replaces the current attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Connect {
    pub(super) after: Duration,
    /// The open session still works, and serves until the new one is there.
    pub(super) keeps_session: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Redial {
    #[default]
    New,
    Connecting {
        failures: u32,
    },
    Open {
        incarnation: u64,
    },
}

impl Redial {
    pub(super) fn handle(&mut self, input: Input, entropy: u64) -> Option<Connect> {
        let (failures, keeps_session) = match (*self, input) {
            (_, Input::Opened { incarnation }) => {
                *self = Self::Open { incarnation };
                return None;
            }
            (Self::New, _) => (0, false),
            (_, Input::Wanted) => return None,
            (Self::Open { incarnation: open }, Input::Hint { incarnation })
                if open >= incarnation =>
            {
                return None;
            }
            // An attempt that has just begun will find whatever the hint is about.
            (Self::Connecting { failures: 0 }, Input::Hint { .. }) => return None,
            // A session with an earlier incarnation is dead, however long it would take to notice.
            (_, Input::Hint { .. }) => (0, false),
            (_, Input::Moved) => (0, true),
            (Self::Open { .. }, Input::Closed) => (1, false),
            (Self::Connecting { failures }, Input::Closed) => (failures.saturating_add(1), false),
        };
        *self = Self::Connecting { failures };
        let after =
            failures.checked_sub(1).map_or(Duration::ZERO, |retry| REDIAL.delay(retry, entropy));
        Some(Connect { after, keeps_session })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_ONCE: Option<Connect> = Some(Connect { after: Duration::ZERO, keeps_session: false });

    #[test]
    fn a_sign_of_life_cuts_the_backoff_short_and_mere_demand_does_not() {
        let mut redial = Redial::default();
        assert_eq!(redial.handle(Input::Wanted, 0), AT_ONCE);
        let waits = [(); 3].map(|()| redial.handle(Input::Closed, 0).unwrap().after.as_millis());
        assert_eq!(waits, [100, 200, 400]);
        assert_eq!(redial.handle(Input::Wanted, 0), None);
        assert_eq!(redial.handle(Input::Hint { incarnation: 1 }, 0), AT_ONCE);
    }

    #[test]
    fn an_open_session_is_dropped_only_when_the_peer_has_restarted() {
        let mut redial = Redial::Open { incarnation: 1 };
        assert_eq!(redial.handle(Input::Hint { incarnation: 1 }, 0), None);
        assert!(redial.clone().handle(Input::Moved, 0).unwrap().keeps_session);
        assert_eq!(redial.handle(Input::Hint { incarnation: 2 }, 0), AT_ONCE);
    }
}
