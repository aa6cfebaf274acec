//! What a pass publishes: the control plane's status, and our conditions on its Machines.

mod availability;
mod figures;
mod progress;
mod urgency;

use std::collections::BTreeMap;

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{
    Condition, Conditions, ControlPlaneCondition, ControlPlaneVerdicts, MachineCondition, OWNER_REMEDIATED, Reason,
    Status, Verdict,
};
use quorate_api::control_plane::{ControlPlane, Initialization, QuorateControlPlaneStatus, VersionCount};
use quorate_api::version::Version;
use quorate_api::{names, text};

pub use self::figures::Figures;
use crate::addons;
use crate::brakes::{deadline, static_pods};
use crate::plan::{Plan, remediation, secrets};
use crate::situation::{Replica, Situation};
use crate::step::{Kind, Target};

/// Only what differs from what is stored, so that a control plane at rest causes no write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Publication {
    pub status: Option<QuorateControlPlaneStatus>,
    /// All of our conditions, for each Machine on which any has changed.
    pub machines: Vec<(Target, Vec<Condition>)>,
}

impl Publication {
    /// For a pass that could not read its objects: whatever rests on a look is Unknown, and the rest stays.
    pub fn of_failed_read(control_plane: &ControlPlane, cause: &str, now: jiff::Timestamp) -> Publication {
        use ControlPlaneCondition::{Available, ControlPlaneComponentsHealthy, EtcdClusterHealthy, Settled};
        let etcd = control_plane.status.conditions.get(EtcdClusterHealthy.as_str()).map(|_| EtcdClusterHealthy);
        let kinds = [Available, Settled, ControlPlaneComponentsHealthy].into_iter().chain(etcd);
        let verdicts = kinds.map(|kind| (kind, Verdict::unknown(Reason::InternalError, cause))).collect();
        Publication::only(control_plane, &verdicts, now)
    }

    pub fn is_empty(&self) -> bool {
        self.status.is_none() && self.machines.is_empty()
    }

    /// Once it has been written.
    pub fn holds_rollout_slot(&self, control_plane: &ControlPlane) -> bool {
        let status = self.status.as_ref().unwrap_or(&control_plane.status);
        status.conditions.status(ControlPlaneCondition::RolloutAdmitted.as_str()) == Status::True
    }

    /// Sets these conditions, and leaves all else as it is stored.
    fn only(control_plane: &ControlPlane, verdicts: &ControlPlaneVerdicts, now: jiff::Timestamp) -> Publication {
        let conditions = conditions(control_plane, verdicts, now);
        let status = QuorateControlPlaneStatus { conditions, ..control_plane.status.clone() };
        Publication { status: (status != control_plane.status).then_some(status), machines: Vec::new() }
    }
}

/// The stored conditions with these verdicts put in: ours in their fixed order, then anyone else's.
fn conditions(control_plane: &ControlPlane, verdicts: &ControlPlaneVerdicts, now: jiff::Timestamp) -> Conditions {
    let stored = &control_plane.status.conditions;
    let ours = ControlPlaneCondition::ALL.iter().filter_map(|kind| match verdicts.get(kind) {
        Some(verdict) => Some(stored.record(kind.as_str(), verdict, control_plane.metadata.generation, now)),
        None => stored.get(kind.as_str()).cloned(),
    });
    let is_ours = |condition: &Condition| ControlPlaneCondition::ALL.iter().any(|kind| kind.as_str() == condition.kind);
    Conditions(ours.chain(stored.0.iter().filter(|condition| !is_ours(condition)).cloned()).collect())
}

impl Situation<'_> {
    /// `failure` is why the plan's step could not be carried out.
    pub fn publication(&self, plan: &Plan, failure: Option<&str>) -> Publication {
        let control_plane = &self.objects.control_plane;
        let doing = failure.map_or_else(|| plan.to_string(), |failure| format!("{plan}: {failure}"));
        let (reason, message) = match self.underlying_wait().filter(|_| matches!(plan, Plan::Step(_))) {
            Some(wait) => (wait.reason().as_str(), format!("{wait}. Meanwhile: {doing}")),
            None => (plan.reason(), doing),
        };
        let mut settled = Verdict { status: (*plan == Plan::Settled).into(), reason, message: message.clone() };
        if let Plan::Wait(wait) = plan {
            settled.message.extend(self.worker_notice(wait).into_iter().flat_map(|notice| [". ", notice]));
            settled.message.extend(self.faulty_hurry(wait).map(|fault| format!(". {fault}")));
        }
        let paused =
            if self.objects.is_paused() { Verdict::yes(Reason::Paused) } else { Verdict::no(Reason::NotPaused, "") };
        let is_paused = paused.is_true();
        let mut verdicts = ControlPlaneVerdicts::from([
            (ControlPlaneCondition::Settled, settled),
            (ControlPlaneCondition::Paused, paused),
        ]);
        if is_paused {
            let mut publication = Publication::only(control_plane, &verdicts, self.now);
            // The progress deadline starts afresh after a pause.
            publication.status.iter_mut().for_each(|status| status.progress = None);
            return publication;
        }
        verdicts.extend(self.health.control_plane.clone());
        verdicts.extend(progress::verdicts(self, plan, &message));
        verdicts.extend(self.basics());
        verdicts.insert(ControlPlaneCondition::AddonsUpToDate, addons::verdict(self));
        let brakes = self.brake_verdicts();
        verdicts.extend(brakes.iter().filter_map(|(kind, verdict)| Some((*kind, verdict.clone()?))));
        let mut conditions = conditions(control_plane, &verdicts, self.now);
        conditions
            .0
            .retain(|stored| brakes.iter().all(|(kind, verdict)| verdict.is_some() || kind.as_str() != stored.kind));
        let status = self.status(conditions);
        Publication {
            status: (status != control_plane.status).then_some(status),
            machines: self.all().filter_map(|replica| self.machine_conditions(replica)).collect(),
        }
    }

    fn basics(&self) -> [(ControlPlaneCondition, Verdict); 4] {
        let certificates = secrets::fault(self)
            .map_or(Verdict::yes(Reason::Available), |fault| Verdict::no(Reason::NotAvailable, fault));
        let initialized = if self.is_initialized() {
            Verdict::yes(Reason::Initialized)
        } else {
            Verdict::no(Reason::NotInitialized, "")
        };
        [
            (ControlPlaneCondition::Available, availability::verdict(self, &certificates)),
            (ControlPlaneCondition::SpecValid, self.spec_fault().unwrap_or(Verdict::yes(Reason::Valid))),
            (ControlPlaneCondition::CertificatesAvailable, certificates),
            (ControlPlaneCondition::Initialized, initialized),
        ]
    }

    /// Whether `status.upToDateReplicas` counts this Machine.
    pub fn is_up_to_date(&self, machine: &Machine) -> bool {
        self.replicas.iter().any(|replica| replica.name() == machine.name() && up_to_date(replica).is_true())
    }

    /// The part of the status that later plans rest on.
    pub fn latched_status(&self) -> QuorateControlPlaneStatus {
        QuorateControlPlaneStatus {
            initialization: self.is_initialized().then_some(Initialization { control_plane_initialized: Some(true) }),
            highest_served_version: self.highest_served.as_ref().map(Version::to_string),
            machine_name_seed: Some(self.name_seed()),
            ..self.objects.control_plane.status.clone()
        }
    }

    fn status(&self, conditions: Conditions) -> QuorateControlPlaneStatus {
        let control_plane = &self.objects.control_plane;
        let count =
            |holds: &dyn Fn(&Replica) -> bool| i32::try_from(self.all().filter(|replica| holds(replica)).count()).ok();
        let has = |replica: &Replica, kind| replica.machine.status.conditions.status(kind) == Status::True;
        let mut versions: BTreeMap<Version, i32> = BTreeMap::new();
        for version in self.machines().filter_map(|machine| machine.kubelet_version().or_else(|| machine.version())) {
            *versions.entry(version).or_default() += 1;
        }
        QuorateControlPlaneStatus {
            conditions,
            selector: control_plane.cluster_name().map(names::control_plane_selector),
            replicas: count(&|_| true),
            ready_replicas: count(&|replica| has(replica, "Ready")),
            available_replicas: count(&|replica| has(replica, "Available")),
            up_to_date_replicas: i32::try_from(self.replicas.iter().filter(|it| up_to_date(it).is_true()).count()).ok(),
            // Cluster API takes a control plane without a version for one that is still being provisioned.
            version: versions.keys().next().map(Version::to_string).or_else(|| control_plane.status.version.clone()),
            versions: versions
                .iter()
                .map(|(version, count)| VersionCount { version: version.to_string(), replicas: Some(*count) })
                .collect(),
            observed_generation: Some(control_plane.metadata.generation),
            next_window: self.next_window().map(|opens| opens.time()),
            progress: deadline::progress(self),
            ..self.latched_status()
        }
    }

    fn machine_conditions(&self, replica: &Replica) -> Option<(Target, Vec<Condition>)> {
        let (metadata, stored) = (&replica.machine.metadata, &replica.machine.status.conditions);
        let (health, up_to_date) = (self.health.machines.get(replica.name())?, up_to_date(replica));
        let (pods, kind) = (static_pods::verdict(self, replica.machine), MachineCondition::StaticPodsReady);
        let has_stale_pods = pods.is_none() && stored.get(kind.as_str()).is_some();
        let verdicts = health.iter().chain([(&MachineCondition::UpToDate, &up_to_date)]);
        let verdicts = verdicts.chain(pods.iter().map(|verdict| (&kind, verdict)));
        let record = |kind: &str, verdict: &Verdict| stored.record(kind, verdict, metadata.generation, self.now);
        // Once we have written this one, to leave it out would strip it of the fields that it must have.
        let remediated = remediation::verdict(self, replica.machine).map(|verdict| record(OWNER_REMEDIATED, &verdict));
        let remediated = remediated.or_else(|| stored.get(OWNER_REMEDIATED).cloned());
        let conditions: Vec<_> =
            verdicts.map(|(kind, verdict)| record(kind.as_str(), verdict)).chain(remediated).collect();
        // Cluster API bumps a Machine's generation as it fills in the spec, which alone is not worth a write.
        let is_news = |new: &Condition| {
            stored
                .get(&new.kind)
                .is_none_or(|old| (old.status, &old.reason, &old.message) != (new.status, &new.reason, &new.message))
        };
        (has_stale_pods || conditions.iter().any(is_news)).then(|| (Kind::Machine.target(metadata), conditions))
    }
}

fn up_to_date(replica: &Replica) -> Verdict {
    let machine = replica.machine;
    if replica.is_outdated() {
        return Verdict::no(Reason::NotUpToDate, text::list(&replica.differences, "; "));
    }
    if replica.in_doubt {
        return Verdict::unknown(
            Reason::UpToDateUnknown,
            "its kubeadm config cannot be compared until SpecValid is True",
        );
    }
    if replica.lacks_config {
        return Verdict::unknown(Reason::UpToDateUnknown, "its KubeadmConfig does not exist, so it cannot be compared");
    }
    match machine.kubelet_version().zip(machine.version()).filter(|(kubelet, wanted)| kubelet != wanted) {
        Some((kubelet, wanted)) => Verdict::no(
            Reason::Updating,
            format!("its kubelet is {kubelet}, not {wanted}; this alone replaces nothing"),
        ),
        None => Verdict::yes(Reason::UpToDate),
    }
}
