//! How often an agent is called: the pauses that it asks for, and the gap between polls.

use std::time::{Duration, Instant};

use a2a_mesh_actors::backoff::Backoff;

/// For an agent that says that it is busy, and not for how long.
const UNSTATED: Backoff = Backoff::from_millis(1_000, 30_000);
/// `Retry-After: 0` must not make a busy loop.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// One wrong header must not shut an agent for a day.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// Between any two polls of an agent that has refused one. The longest is 15 polls a minute.
const SPACING: Backoff = Backoff::from_millis(250, 4_000);
/// After this long with no refusal, the gap between polls is halved.
const EASE_AFTER: Duration = Duration::from_secs(60);

/// Shared by all of an agent's tasks, since its limits are.
#[derive(Debug, Default)]
pub(super) struct Pace {
    paused_until: Option<Instant>,
    /// Refusals in a row.
    strikes: u32,
    /// How often the gap between polls has been doubled, and when last.
    slowed: Option<(u32, Instant)>,
    next_poll: Option<Instant>,
}

impl Pace {
    /// What is left of the pause that the agent has asked for.
    pub(super) fn pause(&self, now: Instant) -> Option<Duration> {
        self.paused_until.filter(|until| *until > now).map(|until| until - now)
    }

    pub(super) fn served(&mut self) {
        self.strikes = 0;
    }

    /// The agent has said that it is busy. Returns how long it is left alone.
    pub(super) fn refused(
        &mut self,
        asked: Option<Duration>,
        is_poll: bool,
        now: Instant,
    ) -> Duration {
        let pause = asked.unwrap_or(UNSTATED.delay(self.strikes, 0));
        // Calls that were under way together count once.
        if self.pause(now).is_none() {
            self.strikes = self.strikes.saturating_add(1);
            if is_poll {
                self.slowed = Some((self.doublings(now).map_or(0, |it| (it + 1).min(4)), now));
            }
        }
        let until = now + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.paused_until = self.paused_until.max(Some(until));
        self.pause(now).unwrap_or_default()
    }

    /// Books the next poll, and returns the wait for it.
    pub(super) fn book_poll(&mut self, now: Instant) -> Duration {
        let earliest = now + self.pause(now).unwrap_or_default();
        let Some(doublings) = self.doublings(now) else { return earliest - now };
        let at = self.next_poll.map_or(earliest, |next| next.max(earliest));
        self.next_poll = Some(at + SPACING.delay(doublings, 0));
        at - now
    }

    fn doublings(&self, now: Instant) -> Option<u32> {
        let (doublings, since) = self.slowed?;
        doublings.checked_sub((now - since).div_duration_f32(EASE_AFTER) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_stated_pause_is_kept_within_bounds_and_an_unstated_one_doubles() {
        let mut pace = Pace::default();
        let now = Instant::now();
        assert_eq!(pace.refused(None, false, now), SECOND);
        assert_eq!(pace.refused(None, false, now + SECOND), 2 * SECOND);
        assert_eq!(pace.refused(Some(7 * SECOND), false, now + 3 * SECOND), 7 * SECOND);
        assert_eq!(pace.pause(now + 10 * SECOND), None);
        assert_eq!(pace.refused(Some(Duration::MAX), false, now + 10 * SECOND), LONGEST_PAUSE);
    }

    #[test]
    fn polls_are_spread_out_after_one_is_refused_and_close_up_again() {
        let mut pace = Pace::default();
        let now = Instant::now();
        let waits = |pace: &mut Pace, now| [(); 3].map(|()| pace.book_poll(now).as_millis());
        assert_eq!(waits(&mut pace, now), [0, 0, 0]);
        pace.refused(Some(SECOND), true, now);
        pace.refused(Some(SECOND), true, now + SECOND);
        assert_eq!(waits(&mut pace, now + SECOND), [1000, 1500, 2000]);
        assert_eq!(waits(&mut pace, now + SECOND + 2 * EASE_AFTER), [0, 0, 0]);
    }
}
