//! A Machine's status, apart from the conditions that its control plane sets.

use anyhow::Result;
use serde_json::{Value, json};

use super::machine::Related;
use super::{mirror, not_paused};
use crate::Object;
use crate::cache::Edit;
use crate::object::{condition, plain_condition};

const EXPIRY_ANNOTATION: &str = "machine.cluster.x-k8s.io/certificates-expiry";

/// `deleting` is the reason for the Deleting condition, if that is True.
pub(super) async fn report(edit: &mut Edit<'_>, related: &Related, deleting: Option<&str>) -> Result<()> {
    let machine = edit.object.clone();
    let mut conditions = vec![
        mirror("BootstrapConfigReady", related.config.as_deref(), "Ready"),
        mirror("InfrastructureReady", related.infrastructure.as_deref(), "Ready"),
        node_condition("NodeHealthy", &machine, related),
    ];
    let ready = readiness(&machine, &conditions);
    conditions.extend([
        plain_condition("Available", ready["status"] == "True", "Available"),
        ready,
        node_condition("NodeReady", &machine, related),
        condition("Deleting", deleting.is_some(), deleting.unwrap_or("NotDeleting"), ""),
        not_paused(),
    ]);
    edit.report(fields(&machine, related), conditions).await
}

fn fields(machine: &Value, related: &Related) -> Value {
    let mut fields = json!({"observedGeneration": machine["metadata"]["generation"], "phase": "Pending"});
    if machine["spec"]["bootstrap"]["dataSecretName"].is_string() {
        fields["initialization"]["bootstrapDataSecretCreated"] = true.into();
        fields["phase"] = "Provisioning".into();
    }
    if machine["spec"]["providerID"].is_string() {
        fields["initialization"]["infrastructureProvisioned"] = true.into();
        fields["phase"] = "Provisioned".into();
    }
    if let Some(infrastructure) = &related.infrastructure {
        fields["addresses"] = infrastructure["status"]["addresses"].clone();
        fields["failureDomain"] = infrastructure["status"]["failureDomain"].clone();
    }
    if let Some(node) = &related.node {
        fields["nodeRef"] = json!({"name": node.name()});
        fields["nodeInfo"] = node["status"]["nodeInfo"].clone();
    }
    if related.node.is_some() || machine["status"]["nodeRef"].is_object() {
        fields["phase"] = "Running".into();
    }
    if machine.is_deleting() {
        fields["phase"] = "Deleting".into();
    }
    let mut annotated = [machine].into_iter().chain(related.config.as_deref());
    let expiry = annotated.find_map(|it| it["metadata"]["annotations"].get(EXPIRY_ANNOTATION));
    fields["certificatesExpiryDate"] = expiry.cloned().unwrap_or_default();
    fields
}

fn node_condition(kind: &str, machine: &Value, related: &Related) -> Value {
    let Some(node) = &related.node else {
        return if related.workload.is_some() && machine["status"]["nodeRef"].is_object() {
            condition(kind, false, "NodeDeleted", "")
        } else {
            condition(kind, None, "InspectionFailed", "Waiting for a Node with the Machine's providerID")
        };
    };
    let inputs = [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];
    let inputs = if kind == "NodeReady" { &inputs[..1] } else { &inputs };
    let faults = inputs.iter().filter(|(input, good)| node.condition(input)["status"] != *good);
    let is_known = |input: &str| matches!(node.condition(input)["status"].text(), "True" | "False");
    let Some((input, _)) = faults.min_by_key(|(input, _)| !is_known(input)) else {
        return condition(kind, true, kind, "");
    };
    let message = node.condition(input)["message"].as_str().unwrap_or("Condition not yet reported");
    let message = format!("* Node.{input}: {message}");
    if is_known(input) {
        condition(kind, false, &kind.replace("Node", "NodeNot"), &message)
    } else {
        condition(kind, None, &format!("{kind}Unknown"), &message)
    }
}

/// Ready sums up core's own conditions, a health check's verdict and the readiness gates.
fn readiness(machine: &Value, own: &[Value]) -> Value {
    let mut inputs: Vec<_> = own.iter().map(|it| (it["type"].text(), it["status"].text(), "False")).collect();
    inputs.push(("Deleting", if machine.is_deleting() { "True" } else { "False" }, "True"));
    if let Some(verdict) = machine.condition("HealthCheckSucceeded")["status"].as_str() {
        inputs.push(("HealthCheckSucceeded", verdict, "False"));
    }
    for gate in machine["spec"]["readinessGates"].items() {
        let (kind, bad) = (gate["conditionType"].text(), if gate["polarity"] == "Negative" { "True" } else { "False" });
        inputs.push((kind, machine.condition(kind)["status"].as_str().unwrap_or("Unknown"), bad));
    }

    let matching = |wanted: Option<&str>| {
        let inputs = inputs.iter().filter(|(_, status, bad)| *status == wanted.unwrap_or(bad));
        inputs.map(|(kind, status, _)| format!("{kind} is {status}")).collect::<Vec<_>>().join(", ")
    };
    match (matching(None), matching(Some("Unknown"))) {
        (failed, _) if !failed.is_empty() => condition("Ready", false, "NotReady", &failed),
        (_, unknown) if !unknown.is_empty() => condition("Ready", None, "ReadyUnknown", &unknown),
        _ => condition("Ready", true, "Ready", ""),
    }
}
