//! The MachineHealthCheck controller. It marks Machines; replacing them is their owner's job.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::workloads::Workloads;
use super::{adopt, has_annotation, hold_if_paused, not_paused, selects, share_of};
use crate::cache::{Cache, Edit};
use crate::object::{condition, is_control_plane, owner_reference};
use crate::reconcile::Reconciler;
use crate::{Kind, Object};

const SUCCEEDED: &str = "HealthCheckSucceeded";

pub(super) struct HealthChecks {
    pub workloads: Arc<Workloads>,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Healthy,
    /// A timeout is running, or it is too early to tell. The last verdict stands.
    Open,
    /// The condition's reason and message.
    Unhealthy(&'static str, String),
}

impl Reconciler for HealthChecks {
    const KIND: Kind = Kind::MACHINE_HEALTH_CHECK;
    const RESYNC_PERIOD: Duration = Duration::from_millis(500);

    async fn reconcile(&self, cache: &Cache, mut edit: Edit<'_>) -> Result<()> {
        let check = edit.object.clone();
        let Some(cluster) = cache.cluster_of(&check) else { return Ok(()) };
        if hold_if_paused(&mut edit, &cluster).await? {
            return Ok(());
        }
        adopt(&mut edit, owner_reference(Kind::CLUSTER, &cluster), &Value::Null, cluster.name()).await?;
        let workload = self.workloads.nodes(&cluster);
        if workload.is_none() && cluster.is_true("ControlPlaneInitialized") {
            return Ok(());
        }

        let mut targets = cache.machines_of(&cluster);
        targets.retain(|it| selects(&check["spec"]["selector"], it));
        targets.retain(|it| !has_annotation(it, "paused") && !has_annotation(it, "skip-remediation"));
        let judged = targets.iter().map(|machine| {
            let name = machine["status"]["nodeRef"]["name"].as_str();
            let node = workload.as_ref().zip(name).map(|(workload, name)| workload.get(Kind::NODE, "", name));
            let node = node.map(Option::unwrap_or_default);
            judge(&check["spec"]["checks"], &cluster, machine, node.as_deref(), Timestamp::now())
        });
        let verdicts: Vec<_> = judged.collect();
        let healthy = verdicts.iter().filter(|it| **it == Verdict::Healthy).count();
        let limit = &check["spec"]["remediation"]["triggerIf"]["unhealthyLessThanOrEqualTo"];
        let limit = share_of(limit, targets.len(), false).unwrap_or(targets.len());
        let remediations_allowed = limit.checked_sub(targets.len() - healthy);

        for (machine, verdict) in targets.iter().zip(&verdicts) {
            let conditions = marks(machine, verdict, remediations_allowed.is_some());
            if !conditions.is_empty() {
                cache.edit(Kind::MACHINE, machine.clone()).report(json!({}), conditions).await?;
            }
        }
        let fields = json!({
            "observedGeneration": check["metadata"]["generation"],
            "targets": targets.iter().map(|it| it.name()).collect::<Vec<_>>(),
            "expectedMachines": targets.len(),
            "currentHealthy": healthy,
            "remediationsAllowed": remediations_allowed.unwrap_or(0),
        });
        let reason = if remediations_allowed.is_some() { "RemediationAllowed" } else { "TooManyUnhealthy" };
        edit.report(
            fields,
            vec![condition("RemediationAllowed", remediations_allowed.is_some(), reason, ""), not_paused()],
        )
        .await
    }
}

/// `OwnerRemediated` is set once. From then on it is the owner's to change, and to remove when the Machine recovers.
fn marks(machine: &Value, verdict: &Verdict, allowed: bool) -> Vec<Value> {
    match verdict {
        Verdict::Open => Vec::new(),
        Verdict::Healthy => vec![condition(SUCCEEDED, true, SUCCEEDED, "")],
        Verdict::Unhealthy(reason, message) => {
            let mut marks = vec![condition(SUCCEEDED, false, reason, message)];
            let was_asked = !machine.condition("OwnerRemediated").is_null() && !machine.is_true("OwnerRemediated");
            if allowed && !was_asked && !machine.is_deleting() {
                marks.push(condition("OwnerRemediated", false, "WaitingForRemediation", "Waiting for remediation"));
            }
            marks
        }
    }
}

/// `node` is `None` until the Machine has had one, and null once that is deleted.
fn judge(checks: &Value, cluster: &Value, machine: &Value, node: Option<&Value>, now: Timestamp) -> Verdict {
    if has_annotation(machine, "remediate-machine") {
        let message = "Health check failed: marked for remediation via cluster.x-k8s.io/remediate-machine annotation";
        return Verdict::Unhealthy("HasRemediateAnnotation", message.into());
    }
    let may_have_booted = is_control_plane(machine) || cluster.is_true("ControlPlaneInitialized");
    if !may_have_booted || !cluster.is_true("InfrastructureReady") {
        return Verdict::Open;
    }
    let failed = |reason, fault: String| Verdict::Unhealthy(reason, format!("Health check failed:\n  * {fault}"));
    let has_lasted = |since: &Value, seconds: i64| {
        since
            .text()
            .parse::<Timestamp>()
            .is_ok_and(|since| now.duration_since(since).as_millis() > (seconds * 1000).into())
    };

    let mut open = node.is_none() || machine.is_deleting();
    for (reason, kind, object, rules) in [
        ("UnhealthyMachine", "Machine", machine, &checks["unhealthyMachineConditions"]),
        ("UnhealthyNode", "Node", node.unwrap_or(&Value::Null), &checks["unhealthyNodeConditions"]),
    ] {
        for rule in rules.items() {
            let (found, seconds) =
                (object.condition(rule["type"].text()), rule["timeoutSeconds"].as_i64().unwrap_or(0));
            let matches = found["status"] == rule["status"];
            if matches && has_lasted(&found["lastTransitionTime"], seconds) {
                let [name, status, why] = ["type", "status", "reason"].map(|key| found[key].text());
                let state = format!("is reporting status {status} with reason {why} for more than {seconds}s");
                return failed(reason, format!("Condition {name} on {kind} {state}"));
            }
            open |= matches;
        }
    }

    let seconds = checks["nodeStartupTimeoutSeconds"].as_i64().unwrap_or(600);
    let milestones =
        [(cluster, "ControlPlaneInitialized"), (cluster, "InfrastructureReady"), (machine, "InfrastructureReady")];
    let passed = milestones.into_iter().filter(|(object, kind)| object.is_true(kind));
    let mut starts = passed
        .map(|(object, kind)| &object.condition(kind)["lastTransitionTime"])
        .chain([&machine["metadata"]["creationTimestamp"]]);
    match node {
        Some(Value::Null) => {
            failed("NodeDeleted", format!("Node {} has been deleted", machine["status"]["nodeRef"]["name"].text()))
        }
        None if seconds > 0 && starts.all(|start| has_lasted(start, seconds)) => {
            failed("NodeStartupTimeout", format!("Node failed to report startup in {seconds}s"))
        }
        _ if open => Verdict::Open,
        _ => Verdict::Healthy,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = "2030-01-01T00:00:00Z";

    fn with(kind: &str, status: &str) -> Value {
        let metadata = json!({"creationTimestamp": START, "labels": {"cluster.x-k8s.io/control-plane": ""}});
        json!({"metadata": metadata, "status": {"conditions": [{"type": kind, "status": status, "lastTransitionTime": START}]}})
    }

    fn reason(node: Option<&Value>, seconds: u64) -> &'static str {
        let rule = json!({"type": "Ready", "status": "Unknown", "timeoutSeconds": 30});
        let checks = json!({"nodeStartupTimeoutSeconds": 60, "unhealthyNodeConditions": [rule]});
        let now = START.parse::<Timestamp>().unwrap() + Duration::from_secs(seconds);
        match judge(&checks, &with("InfrastructureReady", "True"), &with("Ready", "True"), node, now) {
            Verdict::Healthy => "healthy",
            Verdict::Open => "open",
            Verdict::Unhealthy(reason, _) => reason,
        }
    }

    #[test]
    fn a_fault_counts_once_its_timeout_has_passed() {
        let (ready, unknown) = (with("Ready", "True"), with("Ready", "Unknown"));
        assert_eq!(reason(Some(&ready), 100), "healthy");
        assert_eq!([reason(Some(&unknown), 30), reason(Some(&unknown), 31)], ["open", "UnhealthyNode"]);
        assert_eq!([reason(None, 60), reason(None, 61)], ["open", "NodeStartupTimeout"]);
        assert_eq!(reason(Some(&Value::Null), 0), "NodeDeleted");
    }
}
