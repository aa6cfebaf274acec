//! What a reconcile publishes: the control plane's status, and our conditions on its Machines.

mod availability;
pub(crate) mod deadline;
mod figures;
mod machines;
mod progress;
mod readiness;

use std::collections::BTreeMap;

use jiff::Timestamp;
use quorate_api::condition::{
    Condition, Conditions, ControlPlaneCondition, ControlPlaneVerdicts, Reason, Status, Verdict,
};
use quorate_api::control_plane::{ControlPlane, Initialization, QuorateControlPlaneStatus, VersionCount};
use quorate_api::names;
use quorate_api::version::Version;

pub use self::figures::Figures;
pub(crate) use self::figures::figures;
use crate::gates::{Gates, window};
use crate::plan::Plan;
use crate::situation::{Situation, up_to_date};
use crate::step::Target;
use crate::wait::Wait;
use crate::{addons, secrets};

/// The decision that a status describes.
pub(crate) struct Context<'s, 'a> {
    pub(crate) situation: &'s Situation<'a>,
    pub(crate) gates: &'s Gates<'s, 'a>,
    pub(crate) plan: &'s Plan,
    /// What the Machines wait for. It is the plan too, unless housekeeping is due meanwhile.
    pub(crate) machines_wait: Option<&'s Wait>,
}

/// What is to be written. It holds only what differs from what is stored, so a control plane at rest causes no write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Publication {
    pub status: Option<QuorateControlPlaneStatus>,
    /// All of our conditions, for each Machine on which any has changed.
    pub machines: Vec<(Target, Vec<Condition>)>,
}

impl Publication {
    /// For a reconcile that could not read its objects. The conditions that rest on an observation become Unknown, and the
    /// others stay.
    pub fn of_failed_read(control_plane: &ControlPlane, cause: &str, now: Timestamp) -> Publication {
        use ControlPlaneCondition::{Available, ControlPlaneComponentsHealthy, EtcdClusterHealthy, Ready, Settled};
        let etcd = control_plane.status.conditions.get(EtcdClusterHealthy.as_str()).map(|_| EtcdClusterHealthy);
        let kinds = [Available, Settled, ControlPlaneComponentsHealthy, Ready].into_iter().chain(etcd);
        let verdicts = kinds.map(|kind| (kind, Verdict::unknown(Reason::InternalError, cause))).collect();
        Publication::of_conditions(control_plane, &verdicts, now)
    }

    pub fn is_empty(&self) -> bool {
        self.status.is_none() && self.machines.is_empty()
    }

    /// Whether the control plane's status records a rollout slot once this has been written.
    pub fn holds_rollout_slot(&self, control_plane: &ControlPlane) -> bool {
        let status = self.status.as_ref().unwrap_or(&control_plane.status);
        status.conditions.status(ControlPlaneCondition::RolloutAdmitted.as_str()) == Status::True
    }

    /// Sets these conditions, and leaves all else as it is stored.
    fn of_conditions(control_plane: &ControlPlane, verdicts: &ControlPlaneVerdicts, now: Timestamp) -> Publication {
        let conditions = conditions(control_plane, verdicts, now);
        let status = QuorateControlPlaneStatus { conditions, ..control_plane.status.clone() };
        Publication { status: (status != control_plane.status).then_some(status), machines: Vec::new() }
    }
}

/// `failure` is why the plan's step could not be carried out.
pub(crate) fn publication(context: &Context, failure: Option<&str>) -> Publication {
    let Context { situation, gates, plan, machines_wait } = *context;
    let control_plane = &situation.objects.control_plane;
    let (reason, activity) = activity(context, failure);
    let mut settled = Verdict { status: (*plan == Plan::Settled).into(), reason, message: activity.clone() };
    if let Plan::Wait(wait) = plan {
        settled.message.extend(gates.worker_notice(wait).map(|notice| format!(". {notice}")));
        settled.message.extend(gates.faulty_hurry(wait).map(|fault| format!(". {fault}")));
    }
    let mut verdicts = ControlPlaneVerdicts::from([(ControlPlaneCondition::Settled, settled)]);

    if situation.objects.is_paused() {
        verdicts.insert(ControlPlaneCondition::Paused, Verdict::yes(Reason::Paused));
        let mut publication = Publication::of_conditions(control_plane, &verdicts, situation.now);
        // The progress deadline starts afresh after a pause.
        publication.status.iter_mut().for_each(|status| status.progress = None);
        return publication;
    }

    verdicts.extend(situation.health.control_plane.clone());
    verdicts.extend(progress::verdicts(situation, plan, &activity));
    verdicts.extend(basic_verdicts(situation));
    // These exist only while their feature is in use.
    let mut absent = Vec::new();
    for (kind, verdict) in [
        (ControlPlaneCondition::ClusterValidated, gates.validation_verdict()),
        (ControlPlaneCondition::RolloutAdmitted, gates.admission_verdict(machines_wait)),
        (ControlPlaneCondition::Progressing, deadline::verdict(context)),
    ] {
        match verdict {
            Some(verdict) => drop(verdicts.insert(kind, verdict)),
            None => absent.push(kind.as_str()),
        }
    }
    verdicts.extend(readiness::verdicts(context, &verdicts));
    let mut conditions = conditions(control_plane, &verdicts, situation.now);
    conditions.0.retain(|condition| !absent.contains(&condition.kind.as_str()));
    let status = status(context, conditions);
    Publication {
        status: (status != control_plane.status).then_some(status),
        machines: situation.replicas_and_stuck().filter_map(|it| machines::conditions(situation, it)).collect(),
    }
}

/// What Quorate is doing or waiting for: a reason, and the same in words.
fn activity(context: &Context, failure: Option<&str>) -> (&'static str, String) {
    let plan = context.plan;
    let doing = failure.map_or_else(|| plan.to_string(), |failure| format!("{plan}: {failure}"));
    match (plan, context.machines_wait) {
        // Housekeeping must not hide what the Machines wait for.
        (Plan::Step(_), Some(wait)) => (wait.reason().as_str(), format!("{wait}. Meanwhile: {doing}")),
        _ => (plan.reason(), doing),
    }
}

/// The stored conditions with these verdicts put in: ours in their fixed order, then anyone else's.
fn conditions(control_plane: &ControlPlane, verdicts: &ControlPlaneVerdicts, now: Timestamp) -> Conditions {
    let stored = &control_plane.status.conditions;
    let ours = ControlPlaneCondition::ALL.iter().filter_map(|kind| match verdicts.get(kind) {
        Some(verdict) => Some(stored.record(kind.as_str(), verdict, control_plane.metadata.generation, now)),
        None => stored.get(kind.as_str()).cloned(),
    });
    let is_ours = |condition: &Condition| ControlPlaneCondition::ALL.iter().any(|kind| kind.as_str() == condition.kind);
    Conditions(ours.chain(stored.0.iter().filter(|condition| !is_ours(condition)).cloned()).collect())
}

fn basic_verdicts(situation: &Situation) -> [(ControlPlaneCondition, Verdict); 6] {
    let certificates = secrets::fault(situation)
        .map_or(Verdict::yes(Reason::Available), |fault| Verdict::no(Reason::NotAvailable, fault));
    let initialized = if situation.is_initialized {
        Verdict::yes(Reason::Initialized)
    } else {
        Verdict::no(Reason::NotInitialized, "")
    };
    [
        (ControlPlaneCondition::Available, availability::verdict(situation, &certificates)),
        (ControlPlaneCondition::SpecValid, situation.spec_fault().unwrap_or(Verdict::yes(Reason::Valid))),
        (ControlPlaneCondition::CertificatesAvailable, certificates),
        (ControlPlaneCondition::Initialized, initialized),
        (ControlPlaneCondition::AddonsUpToDate, addons::verdict(situation)),
        (ControlPlaneCondition::Paused, Verdict::no(Reason::NotPaused, "")),
    ]
}

/// The stored status, with those fields brought up to date that only ever move forward, and that later decisions rest on.
pub(crate) fn latched(situation: &Situation) -> QuorateControlPlaneStatus {
    QuorateControlPlaneStatus {
        initialization: situation.is_initialized.then_some(Initialization { control_plane_initialized: Some(true) }),
        highest_served_version: situation.highest_served.as_ref().map(Version::to_string),
        machine_name_seed: Some(situation.name_seed()),
        ..situation.objects.control_plane.status.clone()
    }
}

fn status(context: &Context, conditions: Conditions) -> QuorateControlPlaneStatus {
    let situation = context.situation;
    let control_plane = &situation.objects.control_plane;
    let number = |count: usize| i32::try_from(count).ok();
    let with_condition = |kind| {
        let all = situation.replicas_and_stuck();
        number(all.filter(|replica| replica.machine.status.conditions.status(kind) == Status::True).count())
    };
    let mut versions: BTreeMap<Version, i32> = BTreeMap::new();
    for machine in situation.replicas.iter().map(|replica| replica.machine) {
        if let Some(version) = machine.kubelet_version().or_else(|| machine.version()) {
            *versions.entry(version).or_default() += 1;
        }
    }
    QuorateControlPlaneStatus {
        conditions,
        selector: control_plane.cluster_name().map(names::control_plane_selector),
        replicas: number(situation.replicas_and_stuck().count()),
        ready_replicas: with_condition("Ready"),
        available_replicas: with_condition("Available"),
        up_to_date_replicas: number(situation.replicas.iter().filter(|it| up_to_date(it).is_true()).count()),
        // Cluster API takes a control plane without a version for one that is still being provisioned. So the last version
        // stays when the last Machine has gone.
        version: versions.keys().next().map(Version::to_string).or_else(|| control_plane.status.version.clone()),
        versions: versions
            .iter()
            .map(|(version, count)| VersionCount { version: version.to_string(), replicas: Some(*count) })
            .collect(),
        etcd_version: (situation.health.etcd_versions.values().min().map(Version::to_string))
            .or_else(|| control_plane.status.etcd_version.clone()),
        observed_generation: Some(control_plane.metadata.generation),
        next_window: window::next_opening(situation),
        progress: deadline::progress(context),
        ..latched(situation)
    }
}
