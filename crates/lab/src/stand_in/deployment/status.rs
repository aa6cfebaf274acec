//! A MachineDeployment's status. Pure.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::NAME_LABEL;
use super::plan::{Group, awaits_remediation};
use crate::Object;
use crate::object::{CLUSTER_NAME_LABEL, condition, plain_condition};
use crate::programs::parse_version;
use crate::stand_in::not_paused;

/// The fields and the conditions. `obstacle` is what keeps new Machines from being made.
pub(super) fn of(group: &Group, obstacle: Option<&str>) -> (Value, Vec<Value>) {
    let (deployment, count) = (group.deployment, group.machines.len());
    let (ready, available) = (group.count(|it| it.is_true("Ready")), group.count(|it| it.is_true("Available")));
    let current = group.count(|it| group.is_current(it));
    let mut versions = BTreeMap::<_, usize>::new();
    for version in group.machines.iter().filter_map(|it| it["spec"]["version"].as_str()) {
        *versions.entry((parse_version(version), version)).or_default() += 1;
    }
    let versions: Vec<_> = versions.iter().map(|((_, it), count)| json!({"version": it, "replicas": count})).collect();
    let (grows, shrinks) = (count < group.replicas, count > group.replicas);
    let cluster = deployment["spec"]["clusterName"].text();
    let fields = json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "selector": format!("{CLUSTER_NAME_LABEL}={cluster},{NAME_LABEL}={}", deployment.name()),
        "phase": if grows { "ScalingUp" } else if shrinks { "ScalingDown" } else { "Running" },
        "replicas": count,
        "readyReplicas": ready,
        "availableReplicas": available,
        "upToDateReplicas": current,
        "versions": (!versions.is_empty()).then_some(versions),
    });

    let of_all = |kind: &str, holding: usize, reason: &str| match count {
        0 => condition(kind, true, "NoReplicas", ""),
        _ => plain_condition(kind, holding == count, reason),
    };
    let mut conditions = vec![of_all("MachinesReady", ready, "Ready"), of_all("MachinesUpToDate", current, "UpToDate")];
    for (kind, holds) in [
        ("Available", available >= group.fewest_available && !deployment.is_deleting()),
        ("RollingOut", current < count),
        ("ScalingUp", grows),
        ("ScalingDown", shrinks),
        ("Remediating", group.count(awaits_remediation) > 0),
        ("Deleting", deployment.is_deleting()),
    ] {
        let mut condition = plain_condition(kind, holds, kind);
        if holds && ["RollingOut", "ScalingUp", "Remediating"].contains(&kind) {
            condition["message"] = obstacle.unwrap_or_default().into();
        }
        conditions.push(condition);
    }
    conditions.push(not_paused());
    (fields, conditions)
}
