//! Watches one workload cluster's Nodes and pods for validation, without ever making a reconcile wait for that cluster.

use std::sync::Arc;

use futures::FutureExt;
use quorate_api::control_plane::Validation;
use quorate_api::validation::{Failure, Inventory};
use quorate_workload_cluster::ValidationWatch;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::task::coop::unconstrained;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::management::Management;
use crate::validation;

/// Dropping it closes the connection to the cluster.
pub(super) enum BackgroundWatch {
    /// A task waits for the first list, and hands the watch back when the list is in, has failed or has timed out.
    Listing {
        receiver: oneshot::Receiver<ValidationWatch>,
        _task: AbortOnDropHandle<()>,
    },
    Ready(ValidationWatch),
    /// The task has panicked.
    Stopped,
}

impl BackgroundWatch {
    /// Triggers a reconcile when the wait for the first list is over.
    pub(super) fn start(mut watch: ValidationWatch, management: Arc<Management>) -> Self {
        let (sender, receiver) = oneshot::channel();
        let wait = async move {
            // No validation has been counted yet, and an error that lasts is returned again by the next call.
            if let Err(cause) = watch.current_state().await {
                tracing::debug!("The first list of Nodes and pods has failed: {cause}");
            }
            if sender.send(watch).is_ok() {
                management.fleet_changed.notify_one();
            }
        };
        BackgroundWatch::Listing { receiver, _task: AbortOnDropHandle::new(tokio::spawn(wait.in_current_span())) }
    }

    /// Takes the watch back from the task if that has finished. Returns true, once, when it has.
    pub(super) fn finish_listing(&mut self) -> bool {
        let BackgroundWatch::Listing { receiver, .. } = self else { return false };
        *self = match receiver.try_recv() {
            Ok(watch) => BackgroundWatch::Ready(watch),
            Err(TryRecvError::Closed) => BackgroundWatch::Stopped,
            Err(TryRecvError::Empty) => return false,
        };
        true
    }

    /// The cluster's validation failures, or `None` until [`Self::finish_listing`] has returned true.
    pub(super) fn failures(&mut self, inventory: &Inventory, settings: &Validation) -> Option<Vec<Failure>> {
        let unobserved = |cause| vec![Failure::of_failed_observation(cause)];
        match self {
            BackgroundWatch::Listing { .. } => None,
            BackgroundWatch::Stopped => Some(unobserved("its watches have stopped")),
            BackgroundWatch::Ready(watch) => {
                // The call waits only if the first list is still not in. `unconstrained` keeps tokio from making it
                // yield for fairness, which would look the same.
                let failures = unconstrained(validation::failures(watch, Ok(inventory), settings)).now_or_never();
                Some(failures.unwrap_or_else(|| unobserved("its Nodes and pods are still being listed")))
            }
        }
    }
}
