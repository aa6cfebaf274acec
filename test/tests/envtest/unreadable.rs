//! Objects that the API server stores and Quorate cannot read, and reads that the API server throttles.

use anyhow::Result;
use quorate_lab::{ControllerOptions, Kind, Management, Object, Options};
use quorate_test::bad_edit::allow_fields;
use quorate_test::{DEADLINE, Subject, quorate, until};
use serde_json::{Value, json};

use crate::{create_cluster, create_template, dead_endpoint, spec, template_ref};

/// More than Quorate reads, and few enough for the lab's own client to list.
const DEEP: usize = 105;

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!({"a": inner}))
}

/// With kubectl, which reads any depth.
async fn patch_spec(management: &Management, kind: Kind, name: &str, spec: Value) -> Result<()> {
    let (resource, patch) = (resource(kind), json!({"spec": spec}).to_string());
    management.kubectl(&["patch", &resource, name, "--type=merge", "-p", &patch], "").await?.ok().map(drop)
}

fn resource(kind: Kind) -> String {
    format!("{}.{}", kind.resource().plural, kind.group)
}

/// Lets a kind's spec have any further field, as a later version of its CRD might. A watch that is already open would
/// not be sent such a field, so this comes before the controller starts. `spec` is a valid one.
async fn loosen(management: &Management, kind: Kind, mut spec: Value) -> Result<()> {
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/x-kubernetes-preserve-unknown-fields";
    let patch = json!([{"op": "add", "path": path, "value": true}]).to_string();
    management.kubectl(&["patch", "crd", &resource(kind), "--type=json", "-p", &patch], "").await?.ok()?;
    spec["extra"] = json!(1);
    let api_version = kind.resource().api_version;
    let trial = json!({"apiVersion": api_version, "kind": kind.name, "metadata": {"name": "trial"}, "spec": spec});
    until("the looser schema", async || {
        let created = management.kubectl(&["create", "--dry-run=server", "-f", "-"], &trial.to_string()).await?;
        anyhow::ensure!(created.success || created.stderr.contains("extra"), "{created:?}");
        Ok(created.success.then_some(()))
    })
    .await
}

async fn spoil(management: &Management, kind: Kind, name: &str) -> Result<()> {
    patch_spec(management, kind, name, json!({"extra": nested(DEEP)})).await
}

fn paused_upgrade() -> Value {
    json!({"clusterSelector": {}, "paused": true, "path": [{"version": "v1.34.3"}]})
}

async fn fix(management: &Management, kind: Kind, name: &str) -> Result<()> {
    patch_spec(management, kind, name, json!({"extra": null})).await
}

async fn upgrade_says(management: &Management, words: &str) -> Result<Value> {
    let says = |it: &Value| it.condition("SpecValid")["message"].text().contains(words);
    management.objects(Kind::UPGRADE).wait_for_one("all", words, DEADLINE, says).await
}

#[tokio::test]
async fn an_unreadable_object_is_named_and_stops_only_its_own_cluster() -> Result<()> {
    let management = Management::start(Options::default()).await?;
    let machine =
        json!({"clusterName": "c", "bootstrap": {"dataSecretName": "x"}, "infrastructureRef": template_ref("x")});
    tokio::try_join!(
        loosen(&management, Kind::MACHINE, machine),
        loosen(&management, Kind::CLUSTER, json!({"paused": true})),
        loosen(&management, Kind::UPGRADE, paused_upgrade()),
    )?;
    let mut controller = management.start_controller(ControllerOptions::default()).await?;
    create_template(&management, "small").await?;
    let port = dead_endpoint().await?;
    let healthy = create_cluster(&management, "healthy", spec(&json!({})), port).await?;
    let broken = create_cluster(&management, "broken", spec(&json!({})), port).await?;
    broken.reaches("Settled", "Initializing").await?;

    // If its only Machine were taken for absent, the control plane would make another or call it lost.
    let machines = broken.names(Kind::MACHINE).await?;
    spoil(&management, Kind::MACHINE, &machines[0]).await?;
    let cause = format!("Machine {} cannot be read: spec.extra is nested too deeply", machines[0]);
    broken.says("Settled", "InternalError", &cause).await?;
    controller.restart().await?;
    broken.edit(json!({"remediation": {"maxRetry": 1}})).await?;
    broken.says("Settled", "InternalError", &cause).await?;
    fix(&management, Kind::MACHINE, &machines[0]).await?;
    broken.reaches("Settled", "Initializing").await?;
    assert_eq!(broken.names(Kind::MACHINE).await?, machines);

    an_upgrade_skips_no_unreadable_cluster(&management, &broken).await?;

    // From here on only kubectl can list the control planes.
    allow_fields(&management, "broken", "a").await?;
    patch_spec(&management, Kind::CONTROL_PLANE, "broken", json!({"kubeadmConfigSpec": nested(125)})).await?;
    let cause = "QuorateControlPlane broken cannot be read: spec.kubeadmConfigSpec is nested too deeply";
    for round in 2..4 {
        for (subject, words) in [(&broken, cause), (&healthy, "Initializing")] {
            patch_spec(&management, Kind::CONTROL_PLANE, subject.name, json!({"remediation": {"maxRetry": round}}))
                .await?;
            settled_says(subject, words).await?;
        }
        controller.restart().await?;
    }
    let log = std::fs::read_to_string(management.dir().join("controller.log"))?;
    assert!(log.lines().any(|line| line.contains(cause) && line.contains("object=default/broken")), "{log}");
    commands_serve_the_rest(&management, cause).await
}

async fn settled_says(subject: &Subject<'_>, words: &str) -> Result<()> {
    let fields = r#"jsonpath={.metadata.generation} {.status.conditions[?(@.type=="Settled")]}"#;
    until(words, async || {
        let shown = subject.management.kubectl(&["get", "qcp", subject.name, "-o", fields], "").await?.ok()?;
        let (generation, condition) = shown.split_once(' ').unwrap();
        let is_current = condition.contains(&format!(r#""observedGeneration":{generation},"#));
        Ok((is_current && condition.contains(words)).then_some(()))
    })
    .await
}

async fn an_upgrade_skips_no_unreadable_cluster(management: &Management, broken: &Subject<'_>) -> Result<()> {
    let upgrades = management.objects(Kind::UPGRADE);
    spoil(management, Kind::CLUSTER, "broken").await?;
    broken.says("Settled", "InternalError", "Cluster broken cannot be read").await?;
    upgrades.create(json!({"metadata": {"name": "all"}, "spec": paused_upgrade()})).await?;
    let status = &upgrade_says(management, "Cluster broken cannot be read: spec.extra is nested").await?["status"];
    let counted = ["done", "inProgress", "waiting", "failed"].map(|counter| status[counter].as_u64().unwrap());
    assert_eq!(counted.iter().sum::<u64>(), 2, "{status}");
    fix(management, Kind::CLUSTER, "broken").await?;

    spoil(management, Kind::UPGRADE, "all").await?;
    let upgrade = upgrade_says(management, "QuorateUpgrade all cannot be read: spec.extra is nested").await?;
    assert_eq!(upgrade["metadata"]["finalizers"].items().len(), 1);
    upgrades.delete("all").await?;
    upgrades.wait_until_gone("all", DEADLINE).await
}

async fn commands_serve_the_rest(management: &Management, cause: &str) -> Result<()> {
    let run = async |line: &str| quorate(management, line).await;
    let fleet = run("status -A -o json").await?.json(0)?;
    let [first, second] = fleet["items"].items() else { anyhow::bail!("not two rows: {fleet}") };
    assert!(first["state"]["message"].text().starts_with(cause) && second["name"] == "healthy", "{fleet}");
    run("status healthy -A").await?.with(0)?;
    run("status broken").await?.assert_fails_with(cause);

    let plans = run("plan -A").await?;
    plans.assert_fails_with(cause);
    assert!(plans.stdout.contains("healthy"), "{plans:?}");
    let pause = run("rollout pause -A").await?;
    pause.assert_fails_with(cause);
    assert!(pause.stdout.contains("default/healthy"), "{pause:?}");
    // It gets as far as its checks, which a cluster that has not started fails.
    let release = run("release healthy -o json").await?;
    assert!(serde_json::from_str::<Value>(&release.stdout).is_ok() && !release.stderr.contains("read"), "{release:?}");
    run("release broken").await?.assert_fails_with(cause);
    Ok(())
}

/// Puts the controller in a priority level that serves one request at a time, and refuses any other with 429.
async fn allow_one_seat(management: &Management) -> Result<()> {
    let object = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let level = |name, shares: u32| {
        let limited = json!({"nominalConcurrencyShares": shares, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
        object("PriorityLevelConfiguration", name, json!({"type": "Limited", "limited": limited}))
    };
    let rule = json!({
        "subjects": [{"kind": "Group", "group": {"name": "system:serviceaccounts:quorate-system"}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    });
    let schema = json!({"priorityLevelConfiguration": {"name": "one-seat"}, "matchingPrecedence": 50, "rules": [rule]});
    // Seats are shared out in proportion, so another level takes most of them.
    let items = [level("one-seat", 1), level("ballast", 1000), object("FlowSchema", "quorate", schema)];
    management.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).await?;
    until("a level of one seat", async || {
        let metrics = management.kubectl(&["get", "--raw", "/metrics"], "").await?.ok()?;
        let line = r#"apiserver_flowcontrol_current_limit_seats{priority_level="one-seat"} 1"#;
        Ok(metrics.lines().any(|own| own == line).then_some(()))
    })
    .await
}

#[tokio::test]
async fn at_one_seat_the_controller_starts_leads_and_reports_no_cluster_as_faulty() -> Result<()> {
    let api_server_flags = vec!["--enable-priority-and-fairness=true".to_owned()];
    let management = Management::start(Options { api_server_flags, ..Options::default() }).await?;
    create_template(&management, "small").await?;
    allow_one_seat(&management).await?;
    let port = dead_endpoint().await?;
    for name in ["a", "b"] {
        create_cluster(&management, name, spec(&json!({})), port).await?;
    }
    management.create_pod("leader", &json!({})).await?;
    let controller = management.spawn_controller(ControllerOptions::replica("leader", &[]))?;

    let have_begun = |all: &[Value]| {
        assert!(all.iter().all(|it| it.condition("Available")["reason"] != "InternalError"), "{all:?}");
        all.iter().all(|it| it.condition("Settled")["reason"] == "Initializing")
    };
    management.objects(Kind::CONTROL_PLANE).wait_for("two first Machines", DEADLINE, have_begun).await?;
    assert!(controller.is_running());
    assert!(management.controller_requests()?.iter().any(|request| request.code == 429), "nothing was throttled");
    Ok(())
}
