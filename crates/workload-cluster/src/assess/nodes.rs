//! The conditions that come from Nodes and static pods.

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{MachineCondition, Reason, Status, Verdict};
use quorate_api::health::{NodeState, OrphanedNode};
use quorate_api::names::label;

use super::{Expected, claims};
use crate::observation::{Node, Pod, Seen};

/// The Node that Cluster API has tied to the Machine, or the verdict for having none.
pub(super) fn node_of<'a>(machine: &'a Machine, seen: &'a Seen) -> Result<(&'a str, &'a Node), Verdict> {
    let unknown = |message| Verdict::unknown(Reason::InspectionFailed, message);
    let name = machine.node_name().ok_or_else(|| unknown("the Machine has no Node yet".to_owned()))?;
    let node = seen.nodes.get(name).ok_or_else(|| unknown(format!("Node {name} does not exist")))?;
    Ok((name, node))
}

pub(super) fn pod_health(machine: &Machine, kind: MachineCondition, seen: &Seen) -> Verdict {
    let (node_name, node) = match node_of(machine, seen) {
        Ok(found) => found,
        Err(verdict) => return verdict,
    };
    if node.ready == Status::Unknown {
        return Verdict::unknown(Reason::InspectionFailed, format!("the kubelet of Node {node_name} is not reporting"));
    }
    let component = match kind {
        MachineCondition::APIServerPodHealthy => "kube-apiserver",
        MachineCondition::ControllerManagerPodHealthy => "kube-controller-manager",
        MachineCondition::SchedulerPodHealthy => "kube-scheduler",
        _ => "etcd",
    };
    let name = format!("{component}-{node_name}");
    Pod::verdict(seen.pods.get(&name), &name)
}

impl Pod {
    pub(crate) fn verdict(pod: Option<&Pod>, name: &str) -> Verdict {
        match pod {
            Some(Pod::Ready) => Verdict::yes(Reason::Running),
            Some(Pod::Starting(state)) => Verdict::no(Reason::Provisioning, format!("pod {name} {state}")),
            Some(Pod::Failed(state)) => Verdict::no(Reason::Failed, format!("pod {name} {state}")),
            Some(Pod::Unknown) => {
                Verdict::unknown(Reason::InspectionFailed, format!("the state of pod {name} is unknown"))
            }
            None => Verdict::no(Reason::DoesNotExist, format!("pod {name} does not exist")),
        }
    }
}

pub(super) fn labels_and_taints(machine: &Machine, tainted: bool, seen: &Seen) -> Verdict {
    let role = label::NODE_ROLE_CONTROL_PLANE;
    match node_of(machine, seen) {
        Err(_) if machine.is_deleting() => Verdict::no(Reason::Deleting, "the Machine is being deleted"),
        Err(verdict) => verdict,
        Ok((name, node)) if !node.has_role_label => {
            Verdict::no(Reason::NotSet, format!("Node {name} lacks the label {role}"))
        }
        Ok((name, node)) if tainted && !node.has_role_taint => {
            Verdict::no(Reason::NotSet, format!("Node {name} lacks the taint {role}:NoSchedule"))
        }
        Ok(_) => Verdict::yes(Reason::Set),
    }
}

/// What the Nodes show of kubeadm's progress on this Machine. `None` if they show nothing for certain, as when the Machine
/// has no `nodeRef`, and a Node with the control-plane label could be its own.
pub(super) fn state(machine: &Machine, expected: &Expected, seen: &Seen) -> Option<NodeState> {
    if let Some(own) = machine.node_name() {
        // The Machine may have been read after the observation, so its Node may be too new to be in it. The Node counts as
        // deleted only if Cluster API, which has seen it exist, says so too.
        let is_reported_deleted =
            machine.status.conditions.get("NodeReady").is_some_and(|it| it.reason == "NodeDeleted");
        return match seen.nodes.get(own) {
            Some(node) if node.has_role_label => Some(NodeState::Labelled),
            Some(_) => Some(NodeState::NeverLabelled),
            None => is_reported_deleted.then_some(NodeState::Deleted),
        };
    }
    let is_anothers = |name: &str| expected.machines().any(|other| other.node_name() == Some(name));
    let mut labelled = seen.nodes.iter().filter(|(_, node)| node.has_role_label);
    let may_have_one = labelled.any(|(name, _)| !is_anothers(name) && claims::could_have_node(machine, name, seen));
    (!may_have_one).then_some(NodeState::NeverLabelled)
}

/// The control-plane Nodes that no Machine could own, each with its name.
fn unowned<'a>(expected: &Expected, seen: &'a Seen) -> impl Iterator<Item = (&'a String, &'a Node)> {
    let could_be_owned = |name: &str| expected.machines().any(|machine| claims::could_have_node(machine, name, seen));
    seen.nodes.iter().filter(move |(name, node)| node.has_role_label && !could_be_owned(name))
}

/// One finding for each control-plane Node that no Machine could own.
pub(super) fn without_machine(expected: &Expected, seen: &Seen) -> Vec<(Status, String)> {
    let finding = |(name, _)| (Status::False, format!("control-plane Node {name} has no Machine"));
    unowned(expected, seen).map(finding).collect()
}

/// The Nodes that have outlived their Machine. A kubelet that still reports shows a host that still runs: its Machine
/// may only be missing from a restore, or the host may have joined again under the same name.
pub(super) fn orphaned(expected: &Expected, seen: &Seen) -> Vec<OrphanedNode> {
    let silent = unowned(expected, seen).filter(|(_, node)| node.ready == Status::Unknown);
    silent
        .filter_map(|(name, node)| Some(OrphanedNode { name: name.clone(), origin: node.origin.clone()? }))
        .filter(|node| expected.machines().all(|machine| machine.name() != node.origin.machine))
        .collect()
}
