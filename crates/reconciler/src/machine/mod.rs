//! Each Machine, classified once: its phase, its etcd member, its health, who has marked it as unhealthy, and how it
//! differs from the spec. Everything above this module decides from these fields.

mod stuck;

use jiff::Timestamp;
use quorate_api::cluster_api::Machine;
use quorate_api::condition::{
    ControlPlaneCondition, HEALTH_CHECK_SUCCEEDED, MachineCondition, OWNER_REMEDIATED, Reason, Status, Verdict,
};
use quorate_api::etcd::{Etcd, Member};
use quorate_api::health::{Health, NodeState};
use quorate_api::names::annotation;

use crate::failure_domains::{FailureDomains, Placed};
use crate::objects::Objects;
use crate::outdated::{Comparison, ConfigState, Difference, Standard};
use crate::wait::WaitReason;

/// A Machine that this control plane controls.
pub(crate) struct Replica<'a> {
    pub(crate) machine: &'a Machine,
    pub(crate) phase: Phase,
    pub(crate) join: Join,
    /// Its `kubeadm join` is taken to be over once this is false: see [`Machine::join_deadline`].
    pub(crate) is_in_join_window: bool,
    /// The etcd member that is known to be its own.
    pub(crate) member: Option<&'a Member>,
    /// Its API server pod is healthy. Unlike the condition, this holds during a deletion too.
    pub(crate) is_serving: bool,
    /// The cluster would lose something with it: a working etcd voter or, with external etcd, an API server.
    pub(crate) is_working: bool,
    /// The first of its health conditions that is not True in this reconcile.
    pub(crate) failed_check: Option<(MachineCondition, Verdict)>,
    pub(crate) marked_by: Option<MarkedBy>,
    /// It is outdated if it has any. `outdated/mod.rs` lists what counts as one.
    pub(crate) differences: Vec<Difference>,
    pub(crate) config: ConfigState,
    /// See [`Comparison::birth_differences`].
    pub(crate) birth_differences: Vec<Difference>,
    /// From when its deletion counts as hanging.
    pub(crate) hangs_from: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// A new Machine, while it is expected to be still starting up. It blocks what an unhealthy Machine would block,
    /// but the wait for it is routine, and raises no Warning.
    Starting,
    /// Any other Machine that is not being deleted, healthy or not.
    Running,
    /// It is being deleted, and Cluster API has yet to finish draining its Node.
    Draining,
    /// Cluster API waits for the pre-terminate hooks, ours among them.
    AtHook,
    /// It is being deleted and our hook is off, so its host may go at any moment.
    Released,
    /// Its deletion hangs, and it has no etcd member. The plan goes on as if it had gone.
    StuckDeleting,
}

/// Whether kubeadm has got past etcd on a Machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Join {
    Joined,
    /// It has certainly not joined so far, so the cluster would lose nothing with it.
    NotJoined,
    /// It had joined, and a person has removed its etcd member and deleted its Node. It will not join again, and the cluster
    /// would lose nothing with it.
    Removed,
    /// It has not been seen to join, but it may have. etcd was not observed, say, or has a voter that may be its own.
    Unconfirmed,
}

/// Who has marked a Machine as unhealthy, which asks for its remediation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MarkedBy {
    /// A person, with the annotation `remediate-machine`.
    Person,
    HealthCheck,
}

impl<'a> Replica<'a> {
    pub(crate) fn name(&self) -> &'a str {
        self.machine.name()
    }

    pub(crate) fn is_deleting(&self) -> bool {
        !matches!(self.phase, Phase::Starting | Phase::Running)
    }

    pub(crate) fn is_outdated(&self) -> bool {
        !self.differences.is_empty()
    }

    /// Whether it was built from another version, template or kubeadm config than the spec has now.
    pub(crate) fn is_from_another_spec(&self) -> bool {
        self.differences.iter().any(|difference| matches!(difference, Difference::Field { .. }))
    }

    pub(crate) fn has_expiring_certificates(&self) -> bool {
        self.differences.iter().any(|difference| matches!(difference, Difference::CertificatesExpire { .. }))
    }

    pub(crate) fn is_marked(&self) -> bool {
        self.marked_by.is_some()
    }

    /// Whether its `kubeadm join` is known to be past etcd, even if its member has been removed since.
    pub(crate) fn has_joined(&self) -> bool {
        matches!(self.join, Join::Joined | Join::Removed)
    }

    /// Whether it is certain to have no etcd voter and no API server.
    pub(crate) fn is_outside_the_cluster(&self) -> bool {
        matches!(self.join, Join::NotJoined | Join::Removed)
    }

    /// Whether its `kubeadm join` may add an etcd member, or win it a vote, at any moment.
    pub(crate) fn may_still_join(&self) -> bool {
        !self.has_joined() && self.is_in_join_window
    }

    /// As [`Self::may_still_join`], but only if it has its bootstrap data, so that kubeadm may be running now.
    pub(crate) fn may_be_joining(&self) -> bool {
        self.machine.may_have_booted() && self.may_still_join()
    }

    /// Whether it has yet to join, however long that has taken, and nobody has given up on it.
    pub(crate) fn is_awaited(&self) -> bool {
        !self.has_joined() && !self.is_marked()
    }

    pub(crate) fn deletion_hangs(&self, now: Timestamp) -> bool {
        self.hangs_from.is_some_and(|from| from <= now)
    }
}

/// The Machines that this control plane controls, oldest first.
pub(crate) fn classify<'a>(
    objects: &'a Objects,
    health: &'a Health,
    now: Timestamp,
    is_initialized: bool,
) -> Vec<Replica<'a>> {
    let standard = Standard::new(objects, now);
    let ours = objects.machines.iter().filter(|it| it.metadata.is_controlled_by(&objects.control_plane.metadata));
    let mut replicas: Vec<Replica> = ours.map(|it| classify_alone(it, objects, health, &standard, now)).collect();
    replicas.sort_by_key(|replica| (replica.machine.metadata.creation_timestamp, replica.name()));

    // The rest depends on the other Machines too.
    if is_initialized {
        stuck::mark(&mut replicas, objects, health, now);
    }
    mark_misplaced(&mut replicas, FailureDomains::new(objects, now));
    mark_starting(&mut replicas, objects);
    replicas
}

fn classify_alone<'a>(
    machine: &'a Machine,
    objects: &'a Objects,
    health: &'a Health,
    standard: &Standard,
    now: Timestamp,
) -> Replica<'a> {
    let stacked_etcd = objects.control_plane.spec.has_stacked_etcd();
    let member = health.etcd.membership().and_then(|membership| membership.of_machine(machine.name()));
    let is_serving = health.serving.contains(machine.name());
    let is_in_join_window = machine.join_deadline().is_some_and(|deadline| now < deadline);
    let Comparison { differences, config, birth_differences } = standard.compare(machine);
    Replica {
        machine,
        phase: phase(machine),
        join: join(machine, member, objects, health),
        is_in_join_window,
        member,
        is_serving,
        is_working: if stacked_etcd { member.is_some_and(|member| member.working) } else { is_serving },
        failed_check: failed_check(machine, health, stacked_etcd, is_in_join_window),
        marked_by: marked_by(machine, objects),
        differences,
        config,
        birth_differences,
        hangs_from: stuck::hangs_from(machine, objects),
    }
}

fn phase(machine: &Machine) -> Phase {
    if !machine.is_deleting() {
        Phase::Running
    } else if !machine.has_hook() {
        Phase::Released
    } else if machine.is_at_hooks() {
        Phase::AtHook
    } else {
        Phase::Draining
    }
}

fn join(machine: &Machine, member: Option<&Member>, objects: &Objects, health: &Health) -> Join {
    let node = health.nodes.get(machine.name()).copied();
    // kubeadm labels the Node after the member has its vote.
    if member.is_some_and(Member::is_voter) || node == Some(NodeState::Labelled) {
        return Join::Joined;
    }
    let may_have_joined = match &health.etcd {
        Etcd::Known(membership) => membership.possibly_of(machine.name()).any(Member::is_voter),
        Etcd::External => node != Some(NodeState::NeverLabelled) || health.serving.contains(machine.name()),
        Etcd::Unknown(_) => true,
    };
    // A person may have removed its member and deleted its Node, as in a manual restore of etcd. We read a certificate's
    // expiry only from an API server that runs, and that needs the local etcd member. So if the expiry is on record,
    // kubeadm has added this Machine's member already, and it never adds a second.
    let was_removed = node == Some(NodeState::Deleted) && member.is_none() && objects.has_recorded_expiry(machine);
    match (was_removed, may_have_joined) {
        (true, true) => Join::Joined,
        (true, false) => Join::Removed,
        (false, true) => Join::Unconfirmed,
        (false, false) => Join::NotJoined,
    }
}

fn failed_check(
    machine: &Machine,
    health: &Health,
    stacked_etcd: bool,
    is_in_join_window: bool,
) -> Option<(MachineCondition, Verdict)> {
    // The label and the taint show that kubeadm has finished. Later on, an operator may well take the taint off.
    let counts =
        |kind: &MachineCondition| *kind != MachineCondition::NodeKubeadmLabelsAndTaintsSet || is_in_join_window;
    let failed =
        MachineCondition::health(stacked_etcd).filter(counts).find(|kind| !health.holds(machine.name(), *kind))?;
    let verdict = health.verdict(machine.name(), failed).cloned();
    Some((failed, verdict.unwrap_or_else(|| Verdict::unknown(Reason::InspectionFailed, "it was not assessed"))))
}

fn marked_by(machine: &Machine, objects: &Objects) -> Option<MarkedBy> {
    let is_requested = machine.is_remediation_requested();
    if is_marked_by_health_check(machine) {
        return Some(if is_requested { MarkedBy::Person } else { MarkedBy::HealthCheck });
    }
    // A MachineHealthCheck reads the annotation itself, and may have another remedy or a reason to hold back.
    if !is_requested || objects.has_health_check(machine) {
        return None;
    }
    let is_exempt =
        [annotation::PAUSED, annotation::SKIP_REMEDIATION].iter().any(|key| machine.metadata.has_annotation(key));
    (!is_exempt).then_some(MarkedBy::Person)
}

/// A MachineHealthCheck hands a Machine to its owner for remediation by setting both of these conditions to False.
pub(crate) fn is_marked_by_health_check(machine: &Machine) -> bool {
    [HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED]
        .iter()
        .all(|kind| machine.status.conditions.status(kind) == Status::False)
}

/// Under `spec.rollout.rebalance`, a Machine that an even spread has no room for is outdated like any other.
fn mark_misplaced(replicas: &mut [Replica], domains: FailureDomains) {
    let staying = replicas.iter().filter(|replica| !replica.is_deleting());
    let up_to_date = staying.clone().filter(|replica| !replica.is_outdated());
    let machines: Vec<_> =
        up_to_date.map(|it| Placed { machine: it.machine, may_have_joined: !it.is_outside_the_cluster() }).collect();
    let mut misplaced = domains.misplaced(&machines, staying.count());
    for replica in replicas {
        replica.differences.extend(misplaced.remove(replica.name()));
    }
}

/// A new Machine fails its checks until it has booted, and that must raise no Warning. The stored status is our only memory
/// that a Machine was once healthy: if it says `Settled` or reports a fault, and no Machine has been added since, a failed
/// check is a fault.
fn mark_starting(replicas: &mut [Replica], objects: &Objects) {
    let status = &objects.control_plane.status;
    let settled = status.conditions.get(ControlPlaneCondition::Settled.as_str());
    let faults = [WaitReason::MachineNotHealthy, WaitReason::ClusterUnreachable];
    let joins_had_ended =
        settled.is_some_and(|it| it.status == Status::True || faults.iter().any(|fault| it.reason == fault.as_str()));
    let none_added_since = status.replicas.and_then(|count| usize::try_from(count).ok()) == Some(replicas.len());
    let a_join_may_go_on = !(joins_had_ended && none_added_since);
    let newest = replicas.iter().rfind(|replica| replica.phase != Phase::StuckDeleting).map(Replica::name);

    for replica in replicas.iter_mut().filter(|it| it.phase == Phase::Running && it.is_in_join_window) {
        // The newest Machine may fail any check while it joins. An older one, or one that an edit has overtaken, is given
        // the benefit of the doubt only for the checks that a boot fails: a pod that has crashed is a fault.
        // One that was built from an earlier revision is outdated from birth, and that is no sign of an edit.
        let revision = objects.revision_of(replica.name());
        let is_stand_in =
            revision.is_some_and(|it| it.gave_healthy_machine) && !objects.has_recorded_expiry(replica.machine);
        let is_latest_join = Some(replica.name()) == newest && (!replica.is_outdated() || is_stand_in);
        let looks_new = replica.failed_check.as_ref().is_some_and(|(_, verdict)| {
            [Reason::Provisioning, Reason::DoesNotExist, Reason::NotSet].iter().any(|it| verdict.reason == it.as_str())
        });
        if replica.machine.node_name().is_none() || (a_join_may_go_on && (is_latest_join || looks_new)) {
            replica.phase = Phase::Starting;
        }
    }
}
