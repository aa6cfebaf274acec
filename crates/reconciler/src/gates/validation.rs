//! `spec.rollout.validation`: holds the start of a replacement until the whole cluster has been healthy for a while.

use jiff::{SignedDuration, Timestamp};
use quorate_api::condition::{ControlPlaneCondition, Reason, Status, Verdict};
use quorate_api::control_plane::Validation;
use quorate_api::text;
use quorate_api::validation::{Failure, FailureKind, Scope, Streak};

use super::Gates;
use crate::machine::Replica;
use crate::situation::Situation;
use crate::wait::Wait;

pub(super) fn check(gates: &Gates) -> Result<(), Wait> {
    let Some(verdict) = gates.settings().map(|settings| gates.judge(settings)) else { return Ok(()) };
    if verdict.is_true() {
        Ok(())
    } else if verdict.reason == Reason::ValidationTimedOut.as_str() {
        Err(Wait::ValidationTimedOut { verdict })
    } else {
        Err(Wait::WaitingForValidation { verdict })
    }
}

/// The stored `ClusterValidated`, if it says that validation holds the present spec, and no Machine has been built from that.
pub(super) fn last_refusal(situation: &Situation) -> Option<Verdict> {
    let stored = situation.stored(ControlPlaneCondition::ClusterValidated)?;
    let stands = stored.status == Status::False
        && stored.observed_generation == Some(situation.objects.control_plane.metadata.generation)
        && situation.staying().all(Replica::is_from_another_spec);
    if stands { Some(Verdict::no(Reason::parse(&stored.reason)?, &stored.message)) } else { None }
}

impl<'a> Gates<'_, 'a> {
    /// How long validation has been passing, this reconcile included. It starts again when a reconcile does not validate.
    pub(crate) fn validation_streak(&self) -> Streak {
        let passes = self.blocking_failures().next().is_none();
        self.findings.map(|findings| findings.streak.after(passes, self.situation.now)).unwrap_or_default()
    }

    /// The condition `ClusterValidated`, or `None` to take it away.
    pub(crate) fn validation_verdict(&self) -> Option<Verdict> {
        let settings = self.settings()?;
        if self.findings.is_some() {
            return Some(self.judge(settings));
        }
        Some(match self.situation.stored(ControlPlaneCondition::ClusterValidated) {
            Some(passed) if passed.status == Status::True => {
                Verdict::new(Status::True, Reason::Validated, &passed.message)
            }
            // A failed Machine keeps validation from being asked. Its refusal must stand, or the replacement would be built
            // from the very spec that it holds.
            _ => last_refusal(self.situation)
                .unwrap_or(Verdict::unknown(Reason::NotNeeded, "no replacement waits for it")),
        })
    }

    /// When validation would have passed for long enough, and when it would time out.
    pub(super) fn validation_deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let both = |settings| [self.validation_streak().suffices_at(settings), self.times_out_at(settings)];
        self.settings().into_iter().flat_map(both).flatten()
    }

    fn settings(&self) -> Option<&'a Validation> {
        self.situation.spec().rollout.validation.as_ref()
    }

    fn failures(&self) -> impl Iterator<Item = &'a Failure> {
        self.findings.into_iter().flat_map(|findings| &findings.failures)
    }

    fn blocks(&self, failure: &Failure) -> bool {
        failure.blocks(&Scope::ControlPlane, self.victim.map(Replica::name))
    }

    fn blocking_failures(&self) -> impl Iterator<Item = &'a Failure> {
        self.failures().filter(|failure| self.blocks(failure))
    }

    /// The timeout runs from when `ClusterValidated` turned False.
    fn times_out_at(&self, settings: &Validation) -> Option<Timestamp> {
        let stored = self.situation.stored(ControlPlaneCondition::ClusterValidated);
        let since = stored.filter(|stored| stored.status == Status::False)?.last_transition_time?;
        since.checked_add(SignedDuration::from_secs(settings.timeout_seconds.into())).ok()
    }

    /// True if a replacement may start.
    fn judge(&self, settings: &Validation) -> Verdict {
        let has_come = |time: Option<Timestamp>| time.is_some_and(|time| time <= self.situation.now);
        let ignored = text::list(self.failures().filter(|failure| !self.blocks(failure)), "; ");
        let ignored = if ignored.is_empty() { ignored } else { format!(". Ignored: {ignored}") };
        if has_come(self.validation_streak().suffices_at(settings)) {
            let message = format!("It passed before the latest replacement{ignored}");
            return Verdict::new(Status::True, Reason::Validated, message);
        }
        if self.blocking_failures().next().is_none() {
            let (count, interval) = (settings.success_count, settings.interval_seconds);
            let message = format!("The cluster must stay healthy for {count} checks, {interval} s apart{ignored}");
            return Verdict::no(Reason::Validating, message);
        }
        let failures = format!("{}{}{ignored}", text::list(self.blocking_failures(), "; "), self.deadlock_warning());
        if has_come(self.times_out_at(settings)) {
            let message = format!("Validation timed out after {} s on: {failures}", settings.timeout_seconds);
            return Verdict::no(Reason::ValidationTimedOut, message);
        }
        Verdict::no(Reason::ValidationFailed, format!("Validation fails: {failures}"))
    }

    /// Cluster API adds no worker while the control plane's version changes. A failure that only a new worker would end
    /// would thus hold the upgrade for ever.
    fn deadlock_warning(&self) -> &'static str {
        let may_need_worker =
            |failure: &Failure| failure.scope == Scope::Cluster && failure.kind != FailureKind::LookFailed;
        if self.is_changing_version() && self.blocking_failures().any(may_need_worker) {
            ". If this needs a new worker, ignore the pod or remove spec.rollout.validation"
        } else {
            ""
        }
    }
}
