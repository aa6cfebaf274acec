//! What a MachineDeployment does next. Pure.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde_json::Value;

use crate::Object;
use crate::stand_in::{has_annotation, share_of};

pub(super) const HASH_LABEL: &str = "machine-template-hash";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Create,
    Delete(String),
    /// The deployment is being deleted, and its last Machine has gone.
    Finish,
}

/// A MachineDeployment and its Machines.
pub(super) struct Group<'a> {
    pub deployment: &'a Value,
    /// In the order in which they would be deleted.
    pub machines: Vec<Arc<Value>>,
    /// A hash of the fields of the template that need a new Machine when they change.
    pub hash: String,
    pub replicas: usize,
    surge: usize,
    pub fewest_available: usize,
}

impl<'a> Group<'a> {
    pub fn new(deployment: &'a Value, mut machines: Vec<Arc<Value>>) -> Self {
        machines.retain(|it| it["metadata"]["ownerReferences"].items().iter().any(|it| it["uid"] == deployment.uid()));
        machines
            .sort_by_key(|it| (!has_annotation(it, "delete-machine"), it.is_true("Available"), it.name().to_owned()));
        let spec = &deployment["spec"];
        let fields =
            ["version", "bootstrap", "infrastructureRef", "failureDomain"].map(|it| &spec["template"]["spec"][it]);
        let hash = format!("{:06x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(fields) >> 40);
        let replicas = if deployment.is_deleting() { 0 } else { share_of(&spec["replicas"], 0, false).unwrap_or(1) };
        let limits = &spec["rollout"]["strategy"]["rollingUpdate"];
        let surge = share_of(&limits["maxSurge"], replicas, true).unwrap_or(1);
        let unavailable = share_of(&limits["maxUnavailable"], replicas, false).unwrap_or(0).max((surge == 0).into());
        Self { deployment, machines, hash, replicas, surge, fewest_available: replicas.saturating_sub(unavailable) }
    }

    pub fn is_current(&self, machine: &Value) -> bool {
        machine["metadata"]["labels"][HASH_LABEL] == self.hash
    }

    pub fn count(&self, holds: impl Fn(&Value) -> bool) -> usize {
        self.machines.iter().filter(|it| holds(it)).count()
    }

    pub fn next_step(&self, preflight_passes: bool) -> Option<Step> {
        if self.deployment.is_deleting() && self.machines.is_empty() {
            return Some(Step::Finish);
        }
        let staying = || self.machines.iter().filter(|it| !it.is_deleting());
        let (current, old): (Vec<_>, Vec<_>) = staying().partition(|it| self.is_current(it));
        // A new Machine that is still booting does not count as available, so no old one is deleted for it yet.
        let available = current.iter().filter(|it| it.is_true("Available")).count() + old.len();
        let mut victim = staying().find(|it| preflight_passes && awaits_remediation(it));
        if victim.is_none() && current.len() > self.replicas {
            victim = current.first().copied();
        }
        if victim.is_none() && available > self.fewest_available {
            victim = old.first().copied();
        }
        if let Some(victim) = victim {
            return Some(Step::Delete(victim.name().into()));
        }
        let limit = self.replicas + if self.count(|it| !self.is_current(it)) > 0 { self.surge } else { 0 };
        (preflight_passes && current.len() < self.replicas && self.machines.len() < limit).then_some(Step::Create)
    }
}

pub(super) fn awaits_remediation(machine: &Value) -> bool {
    ["HealthCheckSucceeded", "OwnerRemediated"].iter().all(|kind| machine.condition(kind)["status"] == "False")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each letter is one of two replicas' Machines, named by its index: old, current or booting.
    fn step(machines: &str, preflight_passes: bool) -> Option<Step> {
        let deployment = json!({"metadata": {"uid": "a"}, "spec": {"replicas": 2}});
        let hash = Group::new(&deployment, Vec::new()).hash;
        let machines = machines.chars().enumerate().map(|(index, state)| {
            let labels = json!({HASH_LABEL: if state == 'o' { "" } else { &hash }});
            let available = json!({"type": "Available", "status": if state == 'b' { "False" } else { "True" }});
            let metadata = json!({"name": index.to_string(), "labels": labels, "ownerReferences": [{"uid": "a"}]});
            Arc::new(json!({"metadata": metadata, "status": {"conditions": [available]}}))
        });
        Group::new(&deployment, machines.collect()).next_step(preflight_passes)
    }

    #[test]
    fn an_old_machine_goes_only_once_a_new_one_is_available() {
        assert_eq!([step("oo", false), step("oo", true)], [None, Some(Step::Create)]);
        assert_eq!([step("oob", true), step("ooc", true)], [None, Some(Step::Delete("0".into()))]);
        assert_eq!([step("cc", true), step("ccb", true)], [None, Some(Step::Delete("2".into()))]);
    }
}
