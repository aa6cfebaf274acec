//! A stand-in for Cluster API's core controllers and its kubeadm bootstrap provider.
//!
//! It knows nothing of the lab's machines but their objects, and reaches a workload cluster only through the
//! kubeconfig Secret that the control plane wrote. The real programs can therefore replace it.

mod bootstrap;
mod cluster;
mod deployment;
mod health_check;
mod machine;
mod machine_deletion;
mod machine_status;
mod workloads;

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cache::{Cache, Edit};
use crate::object::{CLUSTER_NAME_LABEL, condition, plain_condition};
use crate::{Object, reconcile};

pub(crate) fn start(cache: &Arc<Cache>) {
    let workloads = Arc::new(workloads::Workloads::default());
    reconcile::spawn(cache, cluster::Clusters { workloads: workloads.clone() });
    reconcile::spawn(cache, deployment::Deployments);
    reconcile::spawn(cache, health_check::HealthChecks { workloads: workloads.clone() });
    reconcile::spawn(cache, machine::Machines { workloads });
    reconcile::spawn(cache, bootstrap::KubeadmConfigs::default());
}

/// Sets the Paused condition if the object is paused, in which case nothing else may be done to it.
async fn hold_if_paused(edit: &mut Edit<'_>, cluster: &Value) -> Result<bool> {
    let paused = cluster["spec"]["paused"] == true || has_annotation(&edit.object, "paused");
    if paused {
        edit.report(json!({}), vec![plain_condition("Paused", true, "Paused")]).await?;
    }
    Ok(paused)
}

fn has_annotation(object: &Value, name: &str) -> bool {
    object["metadata"]["annotations"][format!("cluster.x-k8s.io/{name}")].is_string()
}

fn selects(selector: &Value, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let meets = |rule: &Value| {
        let (label, operator) = (&labels[rule["key"].text()], rule["operator"].text());
        let found = if operator.ends_with("In") { rule["values"].items().contains(label) } else { label.is_string() };
        found == matches!(operator, "In" | "Exists")
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].items().iter().all(meets)
}

/// A number, or a percentage of `total`.
fn share_of(value: &Value, total: usize, round_up: bool) -> Option<usize> {
    let Some(percent) = value.text().strip_suffix('%') else { return value.as_u64()?.try_into().ok() };
    Some((percent.parse::<usize>().ok()?.checked_mul(total)? + if round_up { 99 } else { 0 }) / 100)
}

fn not_paused() -> Value {
    plain_condition("Paused", false, "Paused")
}

/// Gives an object its owner, in place of any owner of the kind `displaced`, and its cluster's label.
async fn adopt(edit: &mut Edit<'_>, owner: Value, displaced: &Value, cluster: &str) -> Result<()> {
    let mut owners = edit.object["metadata"]["ownerReferences"].items().to_vec();
    owners.retain(|it| it["kind"] != *displaced);
    match owners.iter_mut().find(|it| it["kind"] == owner["kind"]) {
        Some(slot) => *slot = owner,
        None => owners.push(owner),
    }
    edit.patch(json!({"metadata": {"ownerReferences": owners, "labels": {CLUSTER_NAME_LABEL: cluster}}})).await
}

/// The condition `from` of another object, under the type `kind`.
fn mirror(kind: &str, source: Option<&Value>, from: &str) -> Value {
    let Some(source) = source else { return condition(kind, false, "ObjectDoesNotExist", "") };
    let original = source.condition(from);
    if original.is_null() {
        return condition(kind, false, &format!("Not{from}"), "");
    }
    json!({"type": kind, "status": original["status"], "reason": original["reason"], "message": original["message"].text()})
}
