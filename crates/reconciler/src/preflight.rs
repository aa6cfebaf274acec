//! The gate before a Machine is created or chosen for deletion. It reads only conditions computed in this pass.

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{MachineCondition, Reason, Status, Verdict};
use quorate_api::health::Outage;
use quorate_api::names::annotation;
use quorate_api::version::Version;

use crate::bootstrap;
use crate::plan::remediation;
use crate::situation::{Replica, Situation};
use crate::wait::Wait;

/// Every Machine that stays must be healthy. `leaving` is about to be removed, so its state does not matter.
pub(crate) fn check(situation: &Situation, leaving: Option<&str>) -> Result<(), Wait> {
    let mut staying = situation.staying().filter(|replica| Some(replica.name()) != leaving);
    let Some((replica, (condition, mut verdict))) =
        staying.find_map(|replica| Some((replica, blocker(situation, replica)?)))
    else {
        return Ok(());
    };
    if verdict.reason == Reason::ConnectionDown.as_str() {
        // That is so of every Machine, and the first may be the only one that is well.
        let is_down = |machine: &&Machine| {
            machine.has_host() && machine.status.conditions.status("InfrastructureReady") == Status::False
        };
        let hosts_down = situation.machines().filter(is_down).map(|machine| machine.name().to_owned()).collect();
        let outage = situation.health.outage.unwrap_or(Outage::Silent);
        return Err(Wait::ClusterUnreachable { outage, cause: verdict.message, hosts_down });
    }
    // That makes every member unhealthy, and none of them is to blame.
    if let Some(alarm) = situation.health.etcd_alarm {
        return Err(situation.wait_for_alarm(alarm));
    }
    verdict.message.extend(bootstrap::why_no_data(situation, replica.machine).map(|cause| format!(". {cause}")));
    let machine = replica.name().to_owned();
    Err(if is_joining(situation, replica) {
        Wait::MachineJoining { machine, condition, verdict }
    } else {
        Wait::MachineNotHealthy { machine, condition, verdict }
    })
}

/// A repair goes on beside unhealthy Machines, but it needs an API server to join, and joins come one at a time.
pub(crate) fn check_for_repair(situation: &Situation) -> Result<(), Wait> {
    let serves = situation.staying().any(|replica| situation.health.serving.contains(replica.name()));
    let one_joins = situation.staying().any(|replica| {
        situation.may_still_join(replica.machine) || remediation::is_expected(situation, replica.machine)
    });
    if serves && !one_joins { Ok(()) } else { check(situation, None) }
}

/// A topology may hand down other changes ahead of its version. To roll for those would mean rolling twice.
pub(crate) fn check_topology(situation: &Situation) -> Result<(), Wait> {
    let Some(cluster) = &situation.objects.cluster else { return Ok(()) };
    let Some(topology) = &cluster.spec.topology else { return Ok(()) };
    let step = cluster.metadata.annotations.get(annotation::UPGRADE_STEP).filter(|step| !step.is_empty());
    let is_ours = |version: &String| version.parse::<Version>() == situation.spec().version.parse();
    if is_ours(&topology.version) || step.is_some_and(is_ours) {
        return Ok(());
    }
    Err(Wait::WaitingForTopology { version: step.unwrap_or(&topology.version).clone() })
}

/// The first health condition that is not True.
pub(crate) fn blocker(situation: &Situation, replica: &Replica) -> Option<(MachineCondition, Verdict)> {
    // The label and the taint show that kubeadm has finished. Later on, an operator may well take the taint off.
    let counts = |kind: &MachineCondition| {
        *kind != MachineCondition::NodeKubeadmLabelsAndTaintsSet || situation.is_young(replica.machine)
    };
    MachineCondition::health(situation.spec().has_stacked_etcd()).filter(counts).find_map(|condition| {
        match situation.health.verdict(replica.name(), condition) {
            Some(verdict) if verdict.is_true() => None,
            Some(verdict) => Some((condition, verdict.clone())),
            None => Some((condition, Verdict::unknown(Reason::InspectionFailed, "it was not assessed"))),
        }
    })
}

/// Chooses the wording alone: either wait blocks the same.
pub(crate) fn is_joining(situation: &Situation, replica: &Replica) -> bool {
    let is_newest = situation.replicas.last().is_some_and(|newest| newest.name() == replica.name());
    let is_new = replica.machine.node_name().is_none() || !situation.was_settled();
    is_newest && !replica.is_outdated() && situation.is_young(replica.machine) && is_new
}
