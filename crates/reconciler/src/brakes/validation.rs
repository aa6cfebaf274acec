//! Holds a replacement until the whole cluster has been sound for a while.

use jiff::{SignedDuration, Timestamp};
use quorate_api::condition::{ControlPlaneCondition, Reason, Status, Verdict};
use quorate_api::control_plane::Validation;
use quorate_api::text;
use quorate_api::validation::{Failure, FailureKind, Scope, Streak};

use crate::placement;
use crate::situation::{Replica, Situation};
use crate::wait::Wait;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Findings {
    pub failures: Vec<Failure>,
    /// As the previous pass left it.
    pub streak: Streak,
}

pub(super) fn check(situation: &Situation) -> Result<(), Wait> {
    match situation.validation() {
        Some(verdict) if verdict.reason == Reason::ValidationTimedOut.as_str() => {
            Err(Wait::ValidationTimedOut { verdict })
        }
        Some(verdict) if !verdict.is_true() => Err(Wait::WaitingForValidation { verdict }),
        _ => Ok(()),
    }
}

impl Situation<'_> {
    /// The streak to give to the next pass.
    pub fn streak(&self) -> Streak {
        let findings = self.brakes.validation.as_ref();
        findings
            .map(|findings| findings.streak.after(self.failures(true).next().is_none(), self.now))
            .unwrap_or_default()
    }

    fn failures(&self, blocking: bool) -> impl Iterator<Item = &Failure> {
        let next = placement::victim(self).map(Replica::name);
        let all = self.brakes.validation.iter().flat_map(|findings| &findings.failures);
        all.filter(move |failure| failure.blocks(&Scope::ControlPlane, next) == blocking)
    }

    fn validation_times_out_at(&self, settings: &Validation) -> Option<Timestamp> {
        let since = self
            .stored(ControlPlaneCondition::ClusterValidated)
            .filter(|stored| stored.status == Status::False)?
            .last_transition_time?;
        since.checked_add(SignedDuration::from_secs(settings.timeout_seconds.into())).ok()
    }

    pub(super) fn validation_deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let settings = self.spec().rollout.validation.as_ref();
        settings
            .into_iter()
            .flat_map(|settings| [self.streak().suffices_at(settings), self.validation_times_out_at(settings)])
            .flatten()
    }

    /// Whether a replacement may start. `None` if the spec asks for no validation.
    fn validation(&self) -> Option<Verdict> {
        let settings = self.spec().rollout.validation.as_ref()?;
        let ignored = Some(text::list(self.failures(false), "; ")).filter(|list| !list.is_empty());
        let ignored = ignored.map(|list| format!(". Ignored: {list}")).unwrap_or_default();
        let passes = format!("{} passes, {} s apart", settings.success_count, settings.interval_seconds);
        Some(match self.streak().suffices_at(settings) {
            Some(time) if time <= self.now => Verdict::new(
                Status::True,
                Reason::Validated,
                format!("It passed before the latest replacement{ignored}"),
            ),
            _ if self.failures(true).next().is_none() => {
                Verdict::no(Reason::Validating, format!("The cluster must stay sound for {passes}{ignored}"))
            }
            _ => {
                let failures = format!("{}{}{ignored}", text::list(self.failures(true), "; "), self.worker_warning());
                if self.validation_times_out_at(settings).is_some_and(|time| time <= self.now) {
                    Verdict::no(
                        Reason::ValidationTimedOut,
                        format!("Validation timed out after {} s on: {failures}", settings.timeout_seconds),
                    )
                } else {
                    Verdict::no(Reason::ValidationFailed, format!("Validation fails: {failures}"))
                }
            }
        })
    }

    fn worker_warning(&self) -> &'static str {
        let may_need_worker =
            |failure: &Failure| failure.scope == Scope::Cluster && failure.kind != FailureKind::LookFailed;
        if self.is_changing_version() && self.failures(true).any(may_need_worker) {
            ". If this needs a new worker, ignore the pod or remove spec.rollout.validation"
        } else {
            ""
        }
    }

    /// `ClusterValidated`
    pub(super) fn validation_verdict(&self) -> Option<Verdict> {
        let passed =
            self.stored(ControlPlaneCondition::ClusterValidated).filter(|stored| stored.status == Status::True);
        self.validation().map(|verdict| match (&self.brakes.validation, passed) {
            (Some(_), _) => verdict,
            (None, Some(passed)) => Verdict::new(Status::True, Reason::Validated, &passed.message),
            (None, None) => Verdict::unknown(Reason::NotNeeded, "no replacement waits for it"),
        })
    }
}
