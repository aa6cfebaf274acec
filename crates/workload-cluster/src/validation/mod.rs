//! Finds the failures of a whole cluster, and the group that each belongs to. Pure.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::cluster_api::Machine;
use quorate_api::control_plane::PodSelector;
use quorate_api::validation::{Failure, FailureKind, Group, Inventory, Scope};

/// A cluster's present state, plus the failures that began and ended since the state was last read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterState {
    /// Every Node, and whether it has been ready throughout.
    pub nodes: BTreeMap<String, bool>,
    pub static_pods: BTreeSet<String>,
    /// The critical pods that are unhealthy, by namespace and name.
    pub unhealthy_pods: BTreeMap<(String, String), UnhealthyPod>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnhealthyPod {
    /// True for `system-cluster-critical`, false for `system-node-critical`.
    pub is_cluster_critical: bool,
    pub node: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub trouble: &'static str,
}

/// Returns every failure, those of the widest scope first. Pods that `ignore` selects are skipped. If `seen` is an
/// error, the only failure is that the cluster could not be observed.
pub fn validate(inventory: &Inventory, seen: Result<&ClusterState, &str>, ignore: &[PodSelector]) -> Vec<Failure> {
    let seen = match seen {
        Ok(seen) => seen,
        Err(cause) => return vec![Failure::of_failed_observation(cause)],
    };
    let cluster = Cluster::new(inventory, seen);
    let mut failures: Vec<Failure> = inventory.groups.iter().filter_map(|group| cluster.size(group)).collect();
    failures.extend(cluster.staying().filter_map(|machine| cluster.unjoined(machine)));
    failures.extend(seen.nodes.iter().flat_map(|(name, is_ready)| cluster.node(name, *is_ready)));
    let is_excused =
        |namespace: &str, pod: &UnhealthyPod| ignore.iter().any(|selector| selector.matches(namespace, &pod.labels));
    let pods = seen.unhealthy_pods.iter().filter(|((namespace, _), pod)| !is_excused(namespace, pod));
    failures.extend(pods.filter_map(|((namespace, name), pod)| cluster.pod(namespace, name, pod)));
    failures.sort();
    failures
}

struct Cluster<'a> {
    inventory: &'a Inventory,
    seen: &'a ClusterState,
    /// The group and the Machine that each Node belongs to, by Node name.
    owners: BTreeMap<&'a str, (Scope, Option<&'a Machine>)>,
}

impl<'a> Cluster<'a> {
    fn new(inventory: &'a Inventory, seen: &'a ClusterState) -> Cluster<'a> {
        let of_pools = inventory
            .groups
            .iter()
            .flat_map(|group| group.nodes.iter().map(|node| (node.as_str(), (group.scope.clone(), None))));
        let of_machines = inventory
            .machines
            .iter()
            .filter_map(|machine| Some((machine.node_name()?, (Scope::of(machine), Some(machine.as_ref())))));
        Cluster { inventory, seen, owners: of_pools.chain(of_machines).collect() }
    }

    fn staying(&self) -> impl Iterator<Item = &'a Machine> {
        self.inventory.machines.iter().map(AsRef::as_ref).filter(|machine| !machine.is_deleting())
    }

    fn size(&self, group: &Group) -> Option<Failure> {
        let machines = self.staying().filter(|machine| Scope::of(machine) == group.scope).count();
        let size = machines.max(group.nodes.iter().filter(|node| self.seen.nodes.contains_key(*node)).count());
        (size < group.desired).then(|| Failure {
            scope: group.scope.clone(),
            kind: FailureKind::GroupTooSmall,
            object: group.scope.to_string(),
            message: format!("has {size} of {} machines", group.desired),
            machine: None,
        })
    }

    fn unjoined(&self, machine: &Machine) -> Option<Failure> {
        machine.node_name().is_none_or(|node| !self.seen.nodes.contains_key(node)).then(|| Failure {
            scope: Scope::of(machine),
            kind: FailureKind::MachineNotJoined,
            object: format!("Machine {}", machine.name()),
            message: "has no Node".to_owned(),
            machine: Some(machine.name().to_owned()),
        })
    }

    /// Builds a failure on `node`. Returns `None` if the Node's Machine is being deleted, since failures are expected
    /// then.
    fn on(&self, node: Option<&str>, kind: FailureKind, object: String, message: &str) -> Option<Failure> {
        let (scope, machine) = node.and_then(|node| self.owners.get(node)).cloned().unwrap_or((Scope::Cluster, None));
        let failure = Failure {
            scope,
            kind,
            object,
            message: message.to_owned(),
            machine: machine.map(|it| it.name().to_owned()),
        };
        machine.is_none_or(|machine| !machine.is_deleting()).then_some(failure)
    }

    fn node(&self, name: &str, is_ready: bool) -> Vec<Failure> {
        if !is_ready {
            return Vec::from_iter(self.on(
                Some(name),
                FailureKind::NodeNotReady,
                format!("Node {name}"),
                "is not ready",
            ));
        }
        let is_control_plane = self.owners.get(name).is_some_and(|(scope, _)| *scope == Scope::ControlPlane);
        if !is_control_plane {
            return Vec::new();
        }
        let expected = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"].into_iter();
        let missing =
            expected.map(|component| format!("{component}-{name}")).filter(|pod| !self.seen.static_pods.contains(pod));
        missing
            .filter_map(|pod| {
                self.on(Some(name), FailureKind::StaticPodMissing, format!("Pod kube-system/{pod}"), "is missing")
            })
            .collect()
    }

    fn pod(&self, namespace: &str, name: &str, pod: &UnhealthyPod) -> Option<Failure> {
        // A static pod's mirror outlives its Node by a minute.
        if self.seen.static_pods.contains(name)
            && pod.node.as_ref().is_some_and(|node| !self.seen.nodes.contains_key(node))
        {
            return None;
        }
        let object = format!("Pod {namespace}/{name}");
        if pod.is_cluster_critical {
            let failure = self.on(pod.node.as_deref(), FailureKind::ClusterCriticalPod, object, pod.trouble)?;
            return Some(Failure { scope: Scope::Cluster, ..failure });
        }
        self.on(pod.node.as_deref(), FailureKind::NodeCriticalPod, object, pod.trouble)
    }
}
