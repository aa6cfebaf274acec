//! Policy that may hold the start of a replacement: the fleet's budget, then validation. Nothing else waits for it.

use jiff::{SignedDuration, Timestamp};
use quorate_api::condition::{Condition, ControlPlaneCondition, Reason, Status, Verdict};
use quorate_api::control_plane::Validation;
use quorate_api::text;
use quorate_api::validation::{Failure, Scope, Streak};

use crate::outdated::Difference;
use crate::situation::{Replica, Situation};
use crate::wait::Wait;
use crate::{budget, placement, preflight};

/// What the caller has found out about the brakes. It need look only when [`Situation::brake`] names one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Brakes {
    pub admission: Admission,
    pub validation: Option<Findings>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Admission {
    #[default]
    Unlimited,
    Queued {
        limit: usize,
    },
    Granted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Findings {
    pub failures: Vec<Failure>,
    /// As the previous pass left it.
    pub streak: Streak,
}

/// For a step of a rollout that is otherwise free to go.
pub(crate) fn check(situation: &Situation) -> Result<(), Wait> {
    if !starts_replacement(situation) {
        return Ok(());
    }
    // A place counts only once it is stored, so that the next process knows of it.
    match situation.brakes.admission {
        _ if budget::holds_place(&situation.objects.control_plane) => {}
        Admission::Unlimited => {}
        Admission::Queued { limit } => return Err(Wait::WaitingForBudget { limit }),
        Admission::Granted => return Err(Wait::RecordingAdmission),
    }
    match situation.validation() {
        Some(verdict) if !verdict.is_true() => Err(waiting_for(verdict)),
        _ => Ok(()),
    }
}

fn waiting_for(verdict: Verdict) -> Wait {
    if verdict.reason == Reason::ValidationTimedOut.as_str() {
        Wait::ValidationTimedOut { verdict }
    } else {
        Wait::WaitingForValidation { verdict }
    }
}

/// With more Machines than replicas a replacement is under way, and with fewer one is owed.
fn starts_replacement(situation: &Situation) -> bool {
    let mut differences = situation.replicas.iter().flat_map(|replica| &replica.differences);
    situation.replicas.len() == situation.spec().replicas()
        && situation.replicas.iter().any(Replica::is_outdated)
        && !differences.any(|difference| matches!(difference, Difference::CertificatesExpire { .. }))
}

impl Situation<'_> {
    /// The wait that a brake causes, if nothing else holds the rollout up.
    pub fn brake(&self) -> Option<Wait> {
        let is_brake = |wait: &Wait| {
            matches!(
                wait,
                Wait::WaitingForBudget { .. } | Wait::WaitingForValidation { .. } | Wait::ValidationTimedOut { .. }
            )
        };
        self.underlying_wait().filter(is_brake)
    }

    /// Until the last replacement is healthy, so that a bad change keeps its place in the budget.
    pub fn is_rolling(&self) -> bool {
        let is_done = self.replicas.len() == self.spec().replicas()
            && self
                .replicas
                .iter()
                .all(|replica| !replica.is_outdated() && !replica.in_doubt && !replica.machine.is_deleting())
            && preflight::check(self, None).is_ok();
        !is_done && !self.objects.control_plane.metadata.is_deleting()
    }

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

    fn stored(&self, kind: ControlPlaneCondition) -> Option<&Condition> {
        self.objects.control_plane.status.conditions.get(kind.as_str())
    }

    fn validation_times_out_at(&self, settings: &Validation) -> Option<Timestamp> {
        let since = self
            .stored(ControlPlaneCondition::ClusterValidated)
            .filter(|stored| stored.status == Status::False)?
            .last_transition_time?;
        since.checked_add(SignedDuration::from_secs(settings.timeout_seconds.into())).ok()
    }

    pub(crate) fn validation_deadlines(&self) -> impl Iterator<Item = Timestamp> {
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
        let is_upgrading = self.machines().any(|machine| machine.version() != self.spec().version.parse().ok());
        if is_upgrading && self.failures(true).any(|failure| failure.scope == Scope::Cluster) {
            ". Cluster API neither adds nor heals workers until spec.version is reached: if this needs a new worker, \
             ignore the pod or remove spec.rollout.validation"
        } else {
            ""
        }
    }

    /// `ClusterValidated` and `RolloutAdmitted`. `None` takes the condition away.
    pub(crate) fn brake_verdicts(&self) -> [(ControlPlaneCondition, Option<Verdict>); 2] {
        let passed =
            self.stored(ControlPlaneCondition::ClusterValidated).filter(|stored| stored.status == Status::True);
        let validated = self.validation().map(|verdict| match (&self.brakes.validation, passed) {
            (Some(_), _) => verdict,
            (None, Some(passed)) => Verdict::new(Status::True, Reason::Validated, &passed.message),
            (None, None) => Verdict::unknown(Reason::NotNeeded, "no replacement waits for it"),
        });
        let was_queued = self.stored(ControlPlaneCondition::RolloutAdmitted).is_some()
            && self.replicas.iter().any(Replica::is_outdated);
        let admitted = match self.brakes.admission {
            Admission::Unlimited => None,
            _ if !self.is_rolling() => None,
            Admission::Queued { limit } if !budget::holds_place(&self.objects.control_plane) => (was_queued
                || self.brake().is_some())
            .then(|| Verdict::no(Reason::WaitingForBudget, Wait::WaitingForBudget { limit }.to_string())),
            _ => Some(Verdict::yes(Reason::Admitted)),
        };
        [(ControlPlaneCondition::ClusterValidated, validated), (ControlPlaneCondition::RolloutAdmitted, admitted)]
    }
}
