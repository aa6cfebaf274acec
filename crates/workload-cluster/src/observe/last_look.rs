//! The last look, for as long as no watch has told of a change.

use parking_lot::Mutex;
use quorate_api::health::ObservationScope;
use tokio::time::Instant;

use crate::observation::Observation;

/// It can show that a wait goes on. No step may rest on it, since etcd changes unannounced.
pub struct TimedObservation {
    pub observation: Observation,
    pub began: Instant,
}

pub(super) struct LastLook {
    state: Mutex<State>,
    wake: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct State {
    scope: ObservationScope,
    /// Nothing that is heeded has changed since the look began.
    is_current: bool,
    kept: Option<TimedObservation>,
}

impl LastLook {
    pub(super) fn new(wake: impl Fn() + Send + Sync + 'static) -> LastLook {
        LastLook { state: Mutex::default(), wake: Box::new(wake) }
    }

    pub(super) fn begin(&self, scope: &ObservationScope) {
        *self.state.lock() = State { scope: scope.clone(), is_current: true, kept: None };
    }

    pub(super) fn keep(&self, look: TimedObservation) {
        let mut state = self.state.lock();
        state.kept = state.is_current.then_some(look);
    }

    pub(super) fn take(&self, scope: &ObservationScope) -> Option<TimedObservation> {
        let mut state = self.state.lock();
        let look = state.kept.take().filter(|_| state.scope.covers(scope))?;
        state.scope.heeded.clone_from(&scope.heeded);
        Some(look)
    }

    /// A Node or a static pod of this name has changed. Says whether that is heeded.
    pub(super) fn changed(&self, name: &str) -> bool {
        let is_heeded = self.state.lock().scope.heeds(name);
        if is_heeded {
            self.outdate();
        }
        is_heeded
    }

    pub(super) fn outdate(&self) {
        let mut state = self.state.lock();
        (state.is_current, state.kept) = (false, None);
        drop(state);
        (self.wake)();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn heeding(nodes: &[&str]) -> ObservationScope {
        ObservationScope {
            heeded: Some(nodes.iter().map(ToString::to_string).collect()),
            ..ObservationScope::default()
        }
    }

    fn look() -> TimedObservation {
        TimedObservation { observation: Observation::not_made(""), began: Instant::now() }
    }

    #[test]
    fn a_change_during_or_after_a_look_wakes_and_outdates_it() {
        let wakes = Arc::new(AtomicUsize::new(0));
        let counted = wakes.clone();
        let last = LastLook::new(move || _ = counted.fetch_add(1, Ordering::Relaxed));
        for (during, after, is_kept, woken) in
            [("b", "etcd-b", true, 0), ("etcd-a", "b", false, 1), ("b", "a", false, 1), ("ba", "etcd-ba", true, 0)]
        {
            last.begin(&heeding(&["a"]));
            last.changed(during);
            last.keep(look());
            last.changed(after);
            let outcome = (last.take(&heeding(&["a"])).is_some(), wakes.swap(0, Ordering::Relaxed));
            assert_eq!(outcome, (is_kept, woken), "{during}, {after}");
        }
    }

    #[test]
    fn a_look_never_speaks_for_what_has_gone_unheeded_since() {
        let last = LastLook::new(|| {});
        last.begin(&ObservationScope::default());
        last.keep(look());
        last.keep(last.take(&heeding(&["a"])).unwrap());
        last.changed("b");
        assert!(last.take(&heeding(&["a", "b"])).is_none());
    }
}
