//! From an observation to conditions. Pure.

mod claims;
mod etcd;
mod nodes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{
    ControlPlaneCondition, ControlPlaneVerdicts, MachineCondition, MachineVerdicts, Reason, Status, Verdict,
};
use quorate_api::etcd::Etcd;
use quorate_api::health::{Expected, Extras, Health, KubeadmConfigMap, Outage};

use crate::observation::{Observation, Seen};

/// Computes the control plane's health from one observation. Whatever could not be observed is Unknown, never False or
/// True.
pub fn assess(expected: &Expected, observation: &Observation) -> Health {
    match observation {
        Observation::Seen(seen) => assess_seen(expected, seen),
        Observation::Failed { outage, cause } => assess_unseen(expected, cause, *outage),
    }
}

fn assess_unseen(expected: &Expected, cause: &str, outage: Outage) -> Health {
    // While the first Machine boots, the error differs from one attempt to the next. Each new message would cause a
    // status write, so use a fixed one.
    let unknown = if expected.initialized {
        Verdict::unknown(Reason::ConnectionDown, cause)
    } else {
        Verdict::unknown(Reason::InspectionFailed, "the cluster has not started yet")
    };
    let all_unknown = || MachineCondition::health(expected.stacked_etcd).map(|kind| (kind, unknown.clone())).collect();
    let etcd_summary = expected.stacked_etcd.then_some(ControlPlaneCondition::EtcdClusterHealthy);
    let summaries = etcd_summary.into_iter().chain([ControlPlaneCondition::ControlPlaneComponentsHealthy]);
    Health {
        machines: expected.machines().map(|machine| (machine.name().to_owned(), all_unknown())).collect(),
        control_plane: summaries.map(|kind| (kind, unknown.clone())).collect(),
        etcd: if expected.stacked_etcd { Etcd::Unknown(cause.to_owned()) } else { Etcd::External },
        etcd_alarm: None,
        etcd_storage: BTreeMap::new(),
        etcd_versions: BTreeMap::new(),
        kubeadm_config: KubeadmConfigMap::Unread(cause.to_owned()),
        outage: Some(outage),
        nodes: BTreeMap::new(),
        orphaned_nodes: Vec::new(),
        serving: BTreeSet::new(),
        extras: Extras::default(),
    }
}

fn assess_seen(expected: &Expected, seen: &Seen) -> Health {
    let etcd = if expected.stacked_etcd { etcd::membership(expected, seen) } else { Etcd::External };
    let mut machines = BTreeMap::new();
    for &(machine, tainted) in &expected.machines {
        let verdict = |kind| match kind {
            MachineCondition::NodeKubeadmLabelsAndTaintsSet => nodes::labels_and_taints(machine, tainted, seen),
            _ if machine.is_deleting() => Verdict::no(Reason::Deleting, "the Machine is being deleted"),
            MachineCondition::EtcdMemberHealthy => etcd::member_health(machine, &etcd, seen),
            _ => nodes::pod_health(machine, kind, seen),
        };
        let verdicts: MachineVerdicts =
            MachineCondition::health(expected.stacked_etcd).map(|kind| (kind, verdict(kind))).collect();
        machines.insert(machine.name().to_owned(), verdicts);
    }

    let summary = |about: fn(MachineCondition) -> bool, others: Vec<(Status, String)>| {
        let own = expected.machines().filter_map(|machine| finding(machine, machines.get(machine.name())?, about));
        Verdict::worst_of(others.into_iter().chain(own), [Reason::NotHealthy, Reason::HealthUnknown, Reason::Healthy])
    };
    let mut control_plane = ControlPlaneVerdicts::new();
    let components =
        summary(|kind| kind != MachineCondition::EtcdMemberHealthy, nodes::without_machine(expected, seen));
    control_plane.insert(ControlPlaneCondition::ControlPlaneComponentsHealthy, components);
    if expected.stacked_etcd {
        let cluster = summary(|kind| kind == MachineCondition::EtcdMemberHealthy, etcd::findings(&etcd));
        control_plane.insert(ControlPlaneCondition::EtcdClusterHealthy, cluster);
    }
    let serves = |machine: &&Machine| nodes::pod_health(machine, MachineCondition::APIServerPodHealthy, seen).is_true();
    let serving = expected.machines().filter(serves).map(|machine| machine.name().to_owned()).collect();
    let node_state = |machine: &Machine| Some((machine.name().to_owned(), nodes::state(machine, expected, seen)?));
    let etcd_storage =
        seen.probes.iter().filter_map(|(node, probe)| Some((node.clone(), probe.report()?.storage))).collect();
    let etcd_versions =
        seen.probes.iter().filter_map(|(node, probe)| Some((node.clone(), probe.report()?.version.clone()?))).collect();
    Health {
        machines,
        control_plane,
        etcd,
        etcd_alarm: etcd::alarm(seen),
        etcd_storage,
        etcd_versions,
        kubeadm_config: seen.kubeadm_config.clone(),
        outage: None,
        nodes: expected.machines().filter_map(node_state).collect(),
        orphaned_nodes: nodes::orphaned(expected, seen),
        serving,
        extras: seen.extras.clone(),
    }
}

/// The Machine's worst condition among those that `about` selects. Unknown is expected, and not reported, while the
/// Machine has no host.
fn finding(
    machine: &Machine,
    verdicts: &MachineVerdicts,
    about: fn(MachineCondition) -> bool,
) -> Option<(Status, String)> {
    let with = |status| verdicts.iter().find(|(kind, verdict)| about(**kind) && verdict.status == status);
    let (kind, verdict) = match with(Status::False) {
        Some(failed) => failed,
        None if machine.has_host() => with(Status::Unknown)?,
        None => return None,
    };
    Some((verdict.status, format!("Machine {}: {kind} is {verdict}", machine.name())))
}
