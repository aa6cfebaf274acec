//! Policy that may hold a rollout. Repair, a create that is owed and a deletion under way never come here.

pub(crate) mod deadline;
mod soak;
pub(crate) mod static_pods;
mod validation;
pub mod windows;

use jiff::Timestamp;
use quorate_api::condition::{Condition, ControlPlaneCondition, Reason, Verdict};
use quorate_api::control_plane::ControlPlane;
use quorate_api::names::annotation;
use quorate_api::time;

pub use self::validation::Findings;
use self::windows::{Moment, Schedule};
use crate::situation::{Replica, Situation};
use crate::wait::Wait;
use crate::{budget, placement, preflight};

/// What a brake on a version change costs.
pub const WORKER_NOTICE: &str = "Until spec.version is reached, Cluster API neither adds nor heals workers. To avoid \
    that, write a version only when it can roll, as a QuorateUpgrade does, or give the MachineDeployments the \
    annotation machineset.cluster.x-k8s.io/skip-preflight-checks=ControlPlaneIsStable";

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

/// For a create, or a choice of a victim, that is otherwise free to go.
pub(crate) fn check(situation: &Situation, leaving: Option<&Replica>) -> Result<(), Wait> {
    // This much is no policy: such a pod may be what holds the cluster's endpoint.
    leaving.map_or(Ok(()), |leaving| static_pods::keep_last_holder(situation, leaving))?;
    let (count, wanted) = (situation.replicas.len(), situation.spec().replicas());
    let is_urgent = situation.objects.control_plane.hurried_until(situation.now).is_some()
        || situation.replicas.iter().any(Replica::is_expiring);
    if is_urgent || count < wanted {
        return Ok(());
    }
    // With more Machines than replicas, a replacement is under way.
    let is_start = count == wanted;
    if is_start {
        may_start(&situation.objects.control_plane, situation.now)?;
    }
    let victim = leaving.or_else(|| placement::victim(situation));
    static_pods::check(situation, victim)?;
    soak::check(situation, victim)?;
    if is_start {
        check_budget(situation)?;
        validation::check(situation)?;
    }
    Ok(())
}

/// Whether its pause and its windows let a replacement start at `now`.
pub fn may_start(control_plane: &ControlPlane, now: Timestamp) -> Result<(), Wait> {
    let rollout = &control_plane.spec.rollout;
    if control_plane.hurried_until(now).is_some() {
        return Ok(());
    }
    if rollout.paused {
        return Err(Wait::RolloutPaused);
    }
    let schedule = Schedule::of(&rollout.windows).map_err(|verdict| Wait::SpecNotValid { verdict })?;
    schedule.closed_until(now).map_or(Ok(()), |opens| Err(Wait::OutsideWindow { opens }))
}

/// A place counts only once it is stored, so that the next process knows of it.
fn check_budget(situation: &Situation) -> Result<(), Wait> {
    match situation.brakes.admission {
        _ if budget::holds_slot(&situation.objects.control_plane) => Ok(()),
        Admission::Unlimited => Ok(()),
        Admission::Queued { limit } => Err(Wait::WaitingForBudget { limit }),
        Admission::Granted => Err(Wait::RecordingAdmission),
    }
}

impl Situation<'_> {
    /// The wait for the budget or for validation, if nothing else holds the rollout up.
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

    /// [`WORKER_NOTICE`], if this wait is a brake that holds a version change.
    pub fn worker_notice(&self, wait: &Wait) -> Option<&'static str> {
        (wait.reason().is_gate() && self.is_changing_version()).then_some(WORKER_NOTICE)
    }

    /// Says so if the annotation that would lift this wait is there, and is not a time.
    pub(crate) fn faulty_hurry(&self, wait: &Wait) -> Option<String> {
        let key = annotation::HURRY;
        let value = self.objects.control_plane.metadata.annotations.get(key)?;
        (wait.reason().is_gate() && time::parse(value).is_none())
            .then(|| format!("The annotation {key} is ignored: set it to a time such as 2027-01-31T22:00:00Z"))
    }

    fn is_changing_version(&self) -> bool {
        self.machines().any(|machine| machine.version() != self.spec().version.parse().ok())
    }

    fn stored(&self, kind: ControlPlaneCondition) -> Option<&Condition> {
        self.objects.control_plane.status.conditions.get(kind.as_str())
    }

    /// When a rollout may next start, if it is outside its windows.
    pub(crate) fn next_window(&self) -> Option<Moment> {
        let schedule = Schedule::of(&self.spec().rollout.windows).ok()?;
        schedule.closed_until(self.now).filter(|_| self.replicas.iter().any(Replica::is_outdated))
    }

    pub(crate) fn brake_deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let hurry = self.objects.control_plane.hurried_until(self.now);
        let ends = [hurry, self.next_window().map(|opens| opens.time()), deadline::due(self)];
        let soaks = self.staying().filter_map(|replica| soak::end(self, replica));
        ends.into_iter().flatten().chain(soaks).chain(self.validation_deadlines())
    }

    /// `None` takes the condition away.
    pub(crate) fn brake_verdicts(&self) -> [(ControlPlaneCondition, Option<Verdict>); 3] {
        [
            (ControlPlaneCondition::ClusterValidated, self.validation_verdict()),
            (ControlPlaneCondition::RolloutAdmitted, self.admission_verdict()),
            (ControlPlaneCondition::Progressing, deadline::verdict(self)),
        ]
    }

    fn admission_verdict(&self) -> Option<Verdict> {
        let was_queued = self.stored(ControlPlaneCondition::RolloutAdmitted).is_some()
            && self.replicas.iter().any(Replica::is_outdated);
        match self.brakes.admission {
            Admission::Unlimited => None,
            _ if !self.is_rolling() => None,
            Admission::Queued { limit } if !budget::holds_slot(&self.objects.control_plane) => {
                let is_hurried = self.objects.control_plane.hurried_until(self.now).is_some();
                let is_queued = !is_hurried && (was_queued || self.brake().is_some());
                is_queued.then(|| Verdict::no(Reason::WaitingForBudget, Wait::WaitingForBudget { limit }.to_string()))
            }
            _ => Some(Verdict::yes(Reason::Admitted)),
        }
    }
}
