//! For how long a leader may send, by a clock that nobody can set.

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
pub(super) struct Tenure(Arc<Mutex<State>>);

impl Tenure {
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
        let tenure = self.clone();
        Gate::open_while(move || tenure.change(|same| same) != State::Deposed)
    }

    /// For all that only a leader may send.
    pub(super) fn work_gate(&self) -> Gate {
        let tenure = self.clone();
        Gate::open_while(move || tenure.deadline().is_some())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const TERM: Duration = Duration::from_secs(40);

    fn gates(tenure: &Tenure) -> (bool, bool) {
        (tenure.election_gate().is_open(), tenure.work_gate().is_open())
    }

    #[tokio::test(start_paused = true)]
    async fn a_missed_deadline_shuts_both_gates_for_good() {
        let tenure = Tenure::default();
        assert_eq!(gates(&tenure), (true, false));
        tenure.extend(Instant::now() + TERM);
        assert_eq!(gates(&tenure), (true, true));
        tokio::time::advance(TERM).await;
        tenure.extend(Instant::now() + TERM);
        assert_eq!(gates(&tenure), (false, false));
    }

    #[tokio::test(start_paused = true)]
    async fn after_resigning_only_the_election_may_send() {
        let tenure = Tenure::default();
        tenure.extend(Instant::now() + TERM);
        tenure.resign();
        tenure.extend(Instant::now() + TERM);
        assert_eq!(gates(&tenure), (true, false));
    }
}
