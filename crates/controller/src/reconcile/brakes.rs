//! Finds out what the brakes need to know, and only when one of them is all that holds a rollout.

use quorate_api::validation::{Failure, Streak};
use quorate_reconciler::{Brakes, Findings, Objects, Wait};
use quorate_workload_cluster::ValidationWatch;

use super::Pass;
use crate::management::Key;
use crate::validation;

/// Kept only while a replacement waits for validation.
pub(super) struct Validating {
    survey: ValidationWatch,
    pub(super) streak: Streak,
}

impl Pass<'_> {
    /// `brake` is the wait that holds the rollout while nothing is known.
    pub(super) async fn brakes(&mut self, objects: &Objects, brake: Option<Wait>) -> Brakes {
        let mut brakes = self.unasked_brakes();
        let earlier = self.memory.validating.take();
        match brake {
            Some(Wait::WaitingForBudget { .. }) => {
                brakes.admission = self.budget.ask(self.management, &objects.control_plane)
            }
            Some(_) => brakes.validation = Some(self.validate(objects, earlier).await),
            None => {}
        }
        brakes
    }

    pub(super) fn unasked_brakes(&self) -> Brakes {
        Brakes { admission: self.budget.unasked(), validation: None }
    }

    async fn validate(&mut self, objects: &Objects, earlier: Option<Validating>) -> Findings {
        let control_plane = &objects.control_plane;
        let fresh = || {
            Some(Validating {
                survey: self.memory.access.connection()?.watch_for_validation(),
                streak: Streak::default(),
            })
        };
        let (Some(mut validating), Some(settings)) = (earlier.or_else(fresh), &control_plane.spec.rollout.validation)
        else {
            return Findings {
                failures: vec![Failure::of_failed_observation("there is no usable kubeconfig")],
                streak: Streak::default(),
            };
        };
        let cluster = Key::new(&self.key.namespace, control_plane.cluster_name().unwrap_or_default());
        let inventory = validation::inventory(&self.management.client, &cluster, control_plane.spec.replicas()).await;
        let failures =
            self.turn.yield_if_slow(validation::failures(&mut validating.survey, inventory.as_ref(), settings)).await;
        // Until the pass has judged these failures, which no later look will show again.
        let streak = std::mem::take(&mut validating.streak);
        self.memory.validating = Some(validating);
        Findings { failures, streak }
    }
}
