//! The end of a pass: what it found is published, now or with what follows.

use std::time::Duration;

use quorate_reconciler::{Objects, Plan, Publication, Situation};

use super::{Pass, publish};

pub(super) struct Report<'a> {
    pub(super) objects: &'a Objects,
    pub(super) situation: &'a Situation<'a>,
    pub(super) plan: &'a Plan,
    pub(super) publication: Publication,
}

impl Pass<'_> {
    /// For how long the publication may go unwritten, if at all.
    pub(super) fn delay(&mut self, situation: &Situation, plan: &Plan, publication: &Publication) -> Option<Duration> {
        let can_put_off = !publication.is_empty() && situation.can_put_off(plan, publication);
        can_put_off.then(|| self.memory.backlog.put_off()).flatten()
    }

    /// Ends a pass that took no step, and returns the time until the next.
    pub(super) async fn rest(&mut self, report: Report<'_>, delay: Option<Duration>, look_age: Duration) -> Duration {
        if delay.is_some() {
            self.record(&report);
        } else if !self.publish(&report, false).await {
            return self.memory.pace.after_failure();
        }
        let timer = self.memory.pace.while_waiting(report.situation, report.plan, look_age, self.key);
        delay.map_or(timer, |delay| delay.min(timer))
    }

    /// Says whether all of it was written.
    pub(super) async fn publish(&mut self, report: &Report<'_>, step_failed: bool) -> bool {
        let Report { objects: Objects { control_plane, .. }, plan, publication, .. } = report;
        self.record(report);
        let written = Box::pin(publish::write(self.management, control_plane, publication)).await;
        let refusal = written.as_ref().err().filter(|error| error.code() != Some(409));
        if step_failed || refusal.is_some() {
            self.metrics.pass_failed();
        }
        if let Some(error) = refusal {
            tracing::warn!("The status cannot be written: {error}");
        }
        if written.is_err() {
            return false;
        }
        self.memory.backlog.clear();
        if !publication.holds_rollout_slot(control_plane) {
            self.budget.release(self.management, control_plane);
        }
        if step_failed || !matches!(plan, Plan::Step(_)) {
            publish::announce(self.management, control_plane, plan, publication).await;
        }
        true
    }

    fn record(&self, Report { objects, situation, plan, publication }: &Report<'_>) {
        let cluster = objects.control_plane.cluster_name().unwrap_or_default();
        self.metrics.record(self.key, cluster, situation.figures(plan, publication));
    }
}
