//! Validates the whole workload cluster, when that is all that holds the start of a replacement.

use quorate_api::validation::{Failure, Streak};
use quorate_reconciler::{Findings, Objects};
use quorate_workload_cluster::ValidationWatch;

use super::Reconcile;
use crate::management::Key;
use crate::validation;

/// Kept only while a replacement waits for validation.
pub(super) struct Validating {
    watch: ValidationWatch,
    pub(super) streak: Streak,
}

impl Reconcile<'_> {
    /// `earlier` is what the previous reconcile left, if it validated too.
    pub(super) async fn validate(&mut self, objects: &Objects, earlier: Option<Validating>) -> Findings {
        let control_plane = &objects.control_plane;
        let start = || {
            let watch = self.memory.access.connection()?.watch_for_validation();
            Some(Validating { watch, streak: Streak::default() })
        };
        let (Some(mut validating), Some(settings)) = (earlier.or_else(start), &control_plane.spec.rollout.validation)
        else {
            let failure = Failure::of_failed_observation("there is no usable kubeconfig");
            return Findings { failures: vec![failure], streak: Streak::default() };
        };
        let cluster = Key::new(&self.key.namespace, control_plane.cluster_name().unwrap_or_default());
        let inventory = validation::inventory(&self.management.client, &cluster, control_plane.spec.replicas()).await;
        let failures =
            self.permit.yield_if_slow(validation::failures(&mut validating.watch, inventory.as_ref(), settings)).await;
        // The watch reports a passing failure only once. If this reconcile ends before it has judged these, the old streak
        // must not survive them. So it is taken out here, and the decision puts the new one in.
        let streak = std::mem::take(&mut validating.streak);
        self.memory.validating = Some(validating);
        Findings { failures, streak }
    }
}
