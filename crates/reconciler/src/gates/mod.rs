//! Rollout gates: the operator's policy on when a rollout may go on.
//!
//! They are asked last, about a create or a delete that is otherwise safe. Remediation, a create that restores `spec.replicas` and a
//! deletion under way never come here.

mod backup;
pub mod budget;
pub(crate) mod etcd_version;
mod pause;
mod soak;
pub(crate) mod static_pods;
mod validation;
pub(crate) mod window;

use jiff::Timestamp;
use quorate_api::condition::{ControlPlaneCondition, Status};
use quorate_api::control_plane::ControlPlane;
use quorate_api::health::StaticPods;
use quorate_api::names::annotation;
use quorate_api::time;

use crate::input::{Findings, Need, RolloutSlot};
use crate::machine::Replica;
use crate::outdated::ConfigState;
use crate::situation::Situation;
use crate::wait::Wait;
use crate::{preflight, safety};

/// What it costs to hold a change of version at a rollout gate.
pub const WORKER_NOTICE: &str = "Until spec.version is reached, Cluster API neither adds nor heals workers. To avoid \
    that, write a version only when it can roll, as a QuorateUpgrade does, or give the MachineDeployments the \
    annotation machineset.cluster.x-k8s.io/skip-preflight-checks=ControlPlaneIsStable";

/// One rollout gate. Each has a file of its own.
#[derive(Clone, Copy)]
enum Gate {
    Pause,
    Window,
    StaticPods,
    Soak,
    Backup,
    Budget,
    Validation,
}

impl Gate {
    /// The first that is shut gives the wait. The last two come last because they cost something: a rollout slot that
    /// another cluster could use, and a watch of the whole workload cluster.
    const IN_ORDER: [Gate; 7] =
        [Gate::Pause, Gate::Window, Gate::StaticPods, Gate::Soak, Gate::Backup, Gate::Budget, Gate::Validation];

    /// A replacement is a create and a delete. Most gates hold only its start, and let one that has begun finish. These
    /// two judge the new Machine, so they also keep the old one until the new one has proved itself.
    fn holds_replacement_under_way(self) -> bool {
        matches!(self, Gate::StaticPods | Gate::Soak)
    }

    fn check(self, gates: &Gates) -> Result<(), Wait> {
        let Gates { situation, victim, .. } = *gates;
        match self {
            Gate::Pause => pause::check(&situation.objects.control_plane),
            Gate::Window => window::check(&situation.objects.control_plane, situation.now),
            Gate::StaticPods => static_pods::all_ready(situation, victim),
            Gate::Soak => soak::check(situation, victim),
            Gate::Backup => backup::check(situation.objects),
            Gate::Budget => budget::check(&situation.objects.control_plane, gates.rollout_slot),
            Gate::Validation => validation::check(gates),
        }
    }
}

/// Everything that the rollout gates decide from.
#[derive(Clone, Copy)]
pub(crate) struct Gates<'s, 'a> {
    pub(crate) situation: &'s Situation<'a>,
    /// The Machine that would be deleted next. Its own faults hold no gate, since its deletion ends them.
    pub(crate) victim: Option<&'s Replica<'a>>,
    pub(crate) rollout_slot: RolloutSlot,
    pub(crate) findings: Option<&'a Findings>,
}

impl Gates<'_, '_> {
    pub(crate) fn before_create(&self) -> Result<(), Wait> {
        if !needs_a_machine(self.situation) {
            etcd_version::check(self.situation)?;
        }
        self.check_each()
    }

    pub(crate) fn before_delete(&self, victim: &Replica) -> Result<(), Wait> {
        let situation = self.situation;
        // A static pod may be what holds the cluster's endpoint. So these two checks are not policy, and not even
        // `rollout hurry` lifts them.
        static_pods::not_the_last_holder(situation, victim)?;
        safety::static_pods::keeps_every_pod(situation, victim)?;
        // With `maxSurge: 0`, a deletion is what starts a replacement.
        if situation.replicas.len() <= situation.spec().replicas() && !needs_a_machine(situation) {
            etcd_version::check(situation)?;
        }
        self.check_each()
    }

    fn check_each(&self) -> Result<(), Wait> {
        let situation = self.situation;
        let (count, wanted) = (situation.replicas.len(), situation.spec().replicas());
        let is_urgent = self.is_hurried() || situation.replicas.iter().any(Replica::has_expiring_certificates);
        // With too few Machines, the create restores `spec.replicas`.
        if is_urgent || count < wanted {
            return Ok(());
        }
        let is_under_way = count > wanted;
        let mut gates = Gate::IN_ORDER.into_iter().filter(|gate| !is_under_way || gate.holds_replacement_under_way());
        gates.try_for_each(|gate| gate.check(self))
    }

    /// If a gate gave this wait only because the caller has yet to find something out, what that is.
    pub(crate) fn need(&self, wait: &Wait) -> Option<Need> {
        match wait {
            Wait::WaitingForBudget { .. } if matches!(self.rollout_slot, RolloutSlot::NotRequested { .. }) => {
                Some(Need::RolloutSlot)
            }
            Wait::WaitingForValidation { .. } if self.findings.is_none() => Some(Need::Validation),
            _ => None,
        }
    }

    /// [`WORKER_NOTICE`], if `wait` is a gate that holds a change of version.
    pub(crate) fn worker_notice(&self, wait: &Wait) -> Option<&'static str> {
        let is_held = wait.reason().is_gate() || matches!(wait, Wait::EtcdVersionUnsafe { .. });
        (is_held && self.is_changing_version()).then_some(WORKER_NOTICE)
    }

    /// If the annotation that would lift `wait` is there, but is not a time, a sentence that says so.
    pub(crate) fn faulty_hurry(&self, wait: &Wait) -> Option<String> {
        let key = annotation::HURRY;
        let value = self.situation.objects.control_plane.metadata.annotations.get(key)?;
        (wait.reason().is_gate() && time::parse(value).is_none())
            .then(|| format!("The annotation {key} is ignored: set it to a time such as 2027-01-31T22:00:00Z"))
    }

    /// The times at which a gate can open or shut by itself.
    pub(crate) fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let situation = self.situation;
        let hurry_ends = situation.objects.control_plane.hurried_until(situation.now);
        let soaks_end = situation.staying().filter_map(|replica| soak::end(situation, replica));
        hurry_ends
            .into_iter()
            .chain(window::next_opening(situation))
            .chain(soaks_end)
            .chain(self.validation_deadlines())
    }

    fn is_hurried(&self) -> bool {
        self.situation.objects.control_plane.hurried_until(self.situation.now).is_some()
    }

    fn is_changing_version(&self) -> bool {
        let wanted = self.situation.spec().version.parse().ok();
        self.situation.replicas.iter().any(|replica| replica.machine.version() != wanted)
    }
}

/// Whether a Machine has to be created whatever the gates say: there are fewer than `replicas`, or one's certificates are
/// about to expire.
pub(crate) fn needs_a_machine(situation: &Situation) -> bool {
    situation.staying().count() < situation.spec().replicas()
        || situation.staying().any(Replica::has_expiring_certificates)
}

/// Whether a gate holds a change of the spec of which no Machine is healthy yet. Assumes that the spec is valid.
pub(crate) fn holds_unproven_change(situation: &Situation) -> bool {
    let is_healthy_and_new = |replica: &&Replica| !replica.is_from_another_spec() && replica.failed_check.is_none();
    let healthy_and_new: Vec<&Replica> = situation.staying().filter(is_healthy_and_new).collect();
    let is_proven = healthy_and_new.iter().any(|replica| runs_its_static_pods(situation, replica));
    if is_proven || !situation.any_from_another_spec() {
        return false;
    }
    // If a new Machine is healthy at this point, the edit has broken one of its static pods, and that counts as held.
    //
    // The exception is `maxSurge: 0` with a pod that is not in `requiredStaticPods`. That rollout keeps deleting outdated Machines
    // until only one has the pod. If each replacement came from the old revision, it would be outdated and deleted in turn, for ever.
    let lacks_required_pod =
        |it: &&Replica| static_pods::verdict(situation, it.machine).is_some_and(|it| !it.is_true());
    if healthy_and_new.iter().any(|it| situation.spec().max_surge() > 0 || lacks_required_pod(it)) {
        return true;
    }
    // The budget and validation are asked only while every Machine is healthy, so their last stored answer is used here.
    let control_plane = &situation.objects.control_plane;
    let is_queued =
        control_plane.status.conditions.status(ControlPlaneCondition::RolloutAdmitted.as_str()) == Status::False;
    let is_hurried = control_plane.hurried_until(situation.now).is_some();
    etcd_version::check(situation).is_err()
        || may_start(control_plane, situation.now).is_err()
        || (!is_hurried
            && (is_queued
                || validation::last_refusal(situation).is_some()
                || backup::check(situation.objects).is_err()))
}

/// Whether the required static pods are Ready on a Machine, and so are those that earlier Machines run. If the pods could not be
/// listed, what was last recorded of its revision stands.
pub(crate) fn runs_its_static_pods(situation: &Situation, replica: &Replica) -> bool {
    if matches!(situation.health.extras.static_pods, StaticPods::Unknown(_)) {
        return situation.objects.revision_of(replica.name()).is_some_and(|revision| revision.gave_healthy_machine);
    }
    static_pods::verdict(situation, replica.machine).is_none_or(|verdict| verdict.is_true())
        && !safety::static_pods::has_lost_a_pod(situation, replica)
}

/// Checks that the control plane's pause and its windows let a replacement start at `now`.
pub fn may_start(control_plane: &ControlPlane, now: Timestamp) -> Result<(), Wait> {
    if control_plane.hurried_until(now).is_some() {
        return Ok(());
    }
    pause::check(control_plane)?;
    window::check(control_plane, now)
}

/// Whether a rollout or a scaling has yet to finish. It has finished only when the last new Machine is healthy, so that a
/// bad change keeps its rollout slot, and does not spread to the next cluster.
pub(crate) fn is_rolling(situation: &Situation) -> bool {
    let is_final = |it: &Replica| !it.is_outdated() && it.config != ConfigState::AwaitsDryRun && !it.is_deleting();
    let has_finished = situation.replicas.len() == situation.spec().replicas()
        && situation.replicas.iter().all(is_final)
        && preflight::all_healthy(situation, None).is_ok();
    !has_finished && !situation.objects.control_plane.metadata.is_deleting()
}
