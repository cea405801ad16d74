//! When to open a session with a peer.

use std::time::Duration;

use crate::backoff::Backoff;

const REDIAL: Backoff = Backoff::from_millis(100, 15_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    /// The peer has connected to us, or has published a record.
    Hint {
        incarnation: u64,
    },
    Opened {
        incarnation: u64,
    },
    /// The session ended, or could not be opened.
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Connect {
    pub(super) after: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Link {
    /// The incarnation at the other end of the open session.
    open: Option<u64>,
    failures: u32,
}

impl Link {
    /// A returned [`Connect`] replaces the current session or attempt.
    pub(super) fn handle(&mut self, input: Input, entropy: u64) -> Option<Connect> {
        match input {
            Input::Opened { incarnation } => {
                *self = Self { open: Some(incarnation), failures: 0 };
                None
            }
            Input::Hint { incarnation } if self.open.is_some_and(|open| open >= incarnation) => {
                None
            }
            // A session with an earlier incarnation is dead, however long it would take to notice.
            Input::Hint { .. } => {
                *self = Self::default();
                Some(Connect { after: Duration::ZERO })
            }
            Input::Closed => {
                let after = REDIAL.delay(self.failures, entropy);
                *self = Self { open: None, failures: self.failures.saturating_add(1) };
                Some(Connect { after })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_ONCE: Option<Connect> = Some(Connect { after: Duration::ZERO });

    #[test]
    fn a_sign_of_life_cuts_the_backoff_short() {
        let mut link = Link::default();
        let waits = [(); 3].map(|()| link.handle(Input::Closed, 0).unwrap().after.as_millis());
        assert_eq!(waits, [100, 200, 400]);
        assert_eq!(link.handle(Input::Hint { incarnation: 1 }, 0), AT_ONCE);
    }

    #[test]
    fn an_open_session_is_replaced_only_when_the_peer_has_restarted() {
        let mut link = Link::default();
        link.handle(Input::Opened { incarnation: 1 }, 0);
        assert_eq!(link.handle(Input::Hint { incarnation: 1 }, 0), None);
        assert_eq!(link.handle(Input::Hint { incarnation: 2 }, 0), AT_ONCE);
    }
}
