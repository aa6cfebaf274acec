//! Three replicas under a MachineHealthCheck.

use anyhow::Result;
use quorate_lab::{Fault, Kind, NEXT_MACHINE, Object, Options};
use quorate_test::DEADLINE;
use serde_json::{Value, json};

use crate::{Bench, REMEDIATE};

#[tokio::test]
async fn unhealthy_machines_are_replaced_within_the_limits_of_retries_and_quorum() -> Result<()> {
    let bench = Bench::start(3, Options::default()).await?;
    bench.demo().edit(json!({"remediation": {"maxRetry": 1}})).await?;
    bench.replace_silent_nodes().await?;

    a_dead_leader_is_replaced_until_the_retries_are_spent(&bench).await?;
    a_machine_is_replaced_on_request(&bench).await?;
    a_machine_is_replaced_on_request_after_its_health_check_is_deleted(&bench).await?;
    bench.replace_silent_nodes().await?;
    nothing_is_deleted_while_two_of_three_are_off(&bench).await?;
    bench.finish().await
}

async fn a_dead_leader_is_replaced_until_the_retries_are_spent(bench: &Bench) -> Result<()> {
    let mut known = bench.machines().await?;
    let leader = bench.watcher.members().into_iter().find(|member| member.is_leader).unwrap().machine.unwrap();
    bench.lab.inject(NEXT_MACHINE, Fault::PowerOff).await?;
    bench.lab.inject(&leader, Fault::PowerOff).await?;
    let first = bench.powered_off_beyond(&known).await?;
    assert_eq!(bench.last_remediation().await?, (leader.clone(), 0));

    known.push(first.clone());
    bench.lab.inject(NEXT_MACHINE, Fault::PowerOff).await?;
    bench.time_out_start_of(&first).await?;
    let second = bench.powered_off_beyond(&known).await?;
    assert_eq!(bench.last_remediation().await?, (first.clone(), 1));

    bench.time_out_start_of(&second).await?;
    bench.demo().says("Settled", "RemediationRetriesSpent", &second).await?;
    let is_refused = |it: &Value| it.condition("OwnerRemediated")["reason"] == "CannotBeRemediated";
    let kept = bench.lab.objects(Kind::MACHINE).wait_for_one(&second, "a refusal", DEADLINE, is_refused).await?;
    assert_eq!(kept.condition("HealthCheckSucceeded")["reason"], "NodeStartupTimeout");

    bench.lab.clear(&second, Fault::PowerOff).await?;
    let history = bench.settles().await?;
    assert_eq!((history.deleted(), history.created()), (vec![&*leader, &*first], vec![&*first, &*second]));
    assert_eq!(bench.lab.objects(Kind::MACHINE).get(&second).await?.condition("OwnerRemediated"), &Value::Null);
    assert_eq!(bench.zones(), [1, 1, 1]);
    Ok(())
}

async fn a_machine_is_replaced_on_request(bench: &Bench) -> Result<()> {
    let known = bench.machines().await?;
    bench.annotate(Kind::MACHINE, &known[0], REMEDIATE, Some("")).await?;
    bench.machine_beyond(&known).await?;
    let history = bench.settles().await?;
    assert_eq!((history.deleted(), history.created().len()), (vec![&*known[0]], 1));
    assert_eq!(bench.last_remediation().await?, (known[0].clone(), 0));
    Ok(())
}

/// Cluster API leaves `HealthCheckSucceeded` on a Machine when its MachineHealthCheck is deleted, so that condition
/// does not show that a health check will act on the annotation.
async fn a_machine_is_replaced_on_request_after_its_health_check_is_deleted(bench: &Bench) -> Result<()> {
    let (known, checks) = (bench.machines().await?, bench.lab.objects(Kind::MACHINE_HEALTH_CHECK));
    bench.machine_has(&known[0], "HealthCheckSucceeded", "True").await?;
    for check in checks.list().await? {
        checks.delete(check.name()).await?;
    }
    a_machine_is_replaced_on_request(bench).await
}

/// Nothing can mark a Node once quorum is gone, so they are marked first, while the control plane is paused.
async fn nothing_is_deleted_while_two_of_three_are_off(bench: &Bench) -> Result<()> {
    let victims = &bench.machines().await?[..2];
    bench.annotate(Kind::CONTROL_PLANE, "demo", "cluster.x-k8s.io/paused", Some("")).await?;
    bench.demo().reaches("Paused", "Paused").await?;
    bench.demo().edit(json!({"remediation": null})).await?;
    for victim in victims {
        bench.lab.inject(victim, Fault::KubeletDown).await?;
    }
    for victim in victims {
        bench.machine_has(victim, "OwnerRemediated", "False").await?;
    }
    for victim in victims {
        bench.lab.inject(victim, Fault::PowerOff).await?;
    }
    bench.annotate(Kind::CONTROL_PLANE, "demo", "cluster.x-k8s.io/paused", None).await?;

    let cause = "etcd's members are not known";
    bench.demo().says("Settled", "RemediationBlocked", cause).await?;
    let is_held = |it: &Value| it.condition("OwnerRemediated")["message"].text().contains(cause);
    for victim in victims {
        bench.lab.objects(Kind::MACHINE).wait_for_one(victim, "a reason to stay", DEADLINE, is_held).await?;
    }
    bench.watcher.check().await?;
    let history = bench.watcher.history();
    assert!(history.created().is_empty() && history.deleted().is_empty(), "{history}");
    Ok(())
}

/// What these tests need of a MachineHealthCheck.
impl Bench {
    pub async fn replace_silent_nodes(&self) -> Result<()> {
        let silent = json!({"type": "Ready", "status": "Unknown", "timeoutSeconds": 1});
        self.check_health("cluster.x-k8s.io/control-plane", json!({"unhealthyNodeConditions": [silent]})).await
    }

    /// Checks the Machines that have this label. There is no start-up timeout unless `checks` has one.
    async fn check_health(&self, label: &str, mut checks: Value) -> Result<()> {
        checks["nodeStartupTimeoutSeconds"] = checks["nodeStartupTimeoutSeconds"].as_u64().unwrap_or(0).into();
        let spec = json!({"clusterName": "demo", "selector": {"matchLabels": {label: ""}}, "checks": checks});
        let check = json!({"metadata": {"generateName": "demo-"}, "spec": spec});
        self.lab.objects(Kind::MACHINE_HEALTH_CHECK).create(check).await.map(drop)
    }

    /// Gives one Machine a short start-up timeout. One for all would catch healthy Machines when the host is busy.
    pub async fn time_out_start_of(&self, machine: &str) -> Result<()> {
        self.lab.objects(Kind::MACHINE).patch(machine, json!({"metadata": {"labels": {machine: ""}}})).await?;
        self.check_health(machine, json!({"nodeStartupTimeoutSeconds": 1})).await
    }

    /// Waits for a new Machine that has taken the fault meant for the next one.
    pub async fn powered_off_beyond(&self, known: &[String]) -> Result<String> {
        let name = self.machine_beyond(known).await?;
        let is_off = |it: &Value| it.condition("Ready")["reason"] == "PoweredOff";
        self.lab.objects(Kind::LAB_MACHINE).wait_for_one(&name, "a boot without power", DEADLINE, is_off).await?;
        Ok(name)
    }

    /// The Machine and the count of retries.
    pub async fn last_remediation(&self) -> Result<(String, u64)> {
        let last = &self.lab.objects(Kind::CONTROL_PLANE).get("demo").await?["status"]["lastRemediation"];
        Ok((last["machine"].text().to_owned(), last["retryCount"].as_u64().unwrap()))
    }
}
