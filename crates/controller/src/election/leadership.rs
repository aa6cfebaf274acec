//! Tracks until when this process may send requests as the leader, on the monotonic clock.

use std::sync::Arc;

use parking_lot::Mutex;
use quorate_transport::Gate;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Standby,
    Leading {
        until: Instant,
    },
    /// It has stopped work, and may still hand the Lease back.
    Resigned {
        until: Instant,
    },
    Deposed,
}

#[derive(Clone, Default)]
pub(super) struct Leadership(Arc<Mutex<State>>);

impl Leadership {
    /// A deadline that has passed is final, even if a renewal that was sent before it succeeds after it.
    fn change(&self, change: impl FnOnce(State) -> State) -> State {
        let mut state = self.0.lock();
        *state = match *state {
            State::Leading { until } | State::Resigned { until } if until <= Instant::now() => State::Deposed,
            State::Deposed => State::Deposed,
            live => change(live),
        };
        *state
    }

    pub(super) fn extend(&self, until: Instant) {
        self.change(|state| if matches!(state, State::Resigned { .. }) { state } else { State::Leading { until } });
    }

    pub(super) fn resign(&self) {
        self.change(|state| if let State::Leading { until } = state { State::Resigned { until } } else { state });
    }

    pub(super) fn depose(&self) {
        self.change(|_| State::Deposed);
    }

    /// The deadline, while this process leads.
    pub(super) fn deadline(&self) -> Option<Instant> {
        if let State::Leading { until } = self.change(|same| same) { Some(until) } else { None }
    }

    /// For the election's own requests.
    pub(super) fn election_gate(&self) -> Gate {
        let leadership = self.clone();
        Gate::open_while(move || leadership.change(|same| same) != State::Deposed)
    }

    /// For every request that only the leader may send.
    pub(super) fn work_gate(&self) -> Gate {
        let leadership = self.clone();
        Gate::open_while(move || leadership.deadline().is_some())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const TERM: Duration = Duration::from_secs(40);

    fn gates(leadership: &Leadership) -> (bool, bool) {
        (leadership.election_gate().is_open(), leadership.work_gate().is_open())
    }

    #[tokio::test(start_paused = true)]
    async fn a_missed_deadline_shuts_both_gates_for_good() {
        let leadership = Leadership::default();
        assert_eq!(gates(&leadership), (true, false));
        leadership.extend(Instant::now() + TERM);
        assert_eq!(gates(&leadership), (true, true));
        tokio::time::advance(TERM).await;
        leadership.extend(Instant::now() + TERM);
        assert_eq!(gates(&leadership), (false, false));
    }

    #[tokio::test(start_paused = true)]
    async fn after_resigning_only_the_election_may_send() {
        let leadership = Leadership::default();
        leadership.extend(Instant::now() + TERM);
        leadership.resign();
        leadership.extend(Instant::now() + TERM);
        assert_eq!(gates(&leadership), (true, false));
    }
}
