//! Control-plane Nodes that have no Machine.

use anyhow::Result;
use quorate_lab::{Kind, Object, Objects, Options};
use quorate_test::DEADLINE;
use serde_json::{Value, json};

use crate::Bench;

const FOREIGN_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/backup";

#[tokio::test]
async fn a_node_that_outlives_its_machine_is_deleted_and_no_other() -> Result<()> {
    let bench = Bench::start(1, Options::default()).await?;
    let nodes = Objects::all(&bench.lab.workload_client("demo").await?, Kind::NODE);
    let mut remaining = create_foreign_nodes(&nodes).await?;

    let orphan = leave_a_node_behind(&bench).await?;
    nodes.wait_until_gone(&orphan, DEADLINE).await?;
    bench.lab.wait_settled("demo").await?;

    remaining.extend(bench.machines().await?.iter().map(|machine| format!("ip-{machine}")));
    assert_eq!(nodes.list().await?.iter().map(Object::name).collect::<Vec<_>>(), remaining);
    let mut deletions = bench.events("Normal").await?;
    deletions.retain(|it| it["reason"] == "DeleteOrphanedNode");
    assert!(deletions.len() == 1 && deletions[0]["message"].text().contains(&orphan), "{deletions:#?}");
    bench.finish().await
}

/// Creates control-plane Nodes that are silent and have no Machine, but whose annotations do not show that they were
/// this control plane's. Returns their names, sorted.
async fn create_foreign_nodes(nodes: &Objects) -> Result<Vec<String>> {
    let ours_except = |key: &str, value: &str| {
        let mut annotations = json!({
            "cluster.x-k8s.io/cluster-name": "demo",
            "cluster.x-k8s.io/cluster-namespace": "default",
            "cluster.x-k8s.io/machine": "gone",
            "cluster.x-k8s.io/owner-kind": Kind::CONTROL_PLANE.name,
            "cluster.x-k8s.io/owner-name": "demo",
        });
        annotations[format!("cluster.x-k8s.io/{key}")] = value.into();
        annotations
    };
    let mut names = Vec::new();
    for (name, annotations) in [
        ("another-namespace", ours_except("cluster-namespace", "other")),
        ("another-owner-kind", ours_except("owner-kind", Kind::KCP.name)),
        ("another-owner-name", ours_except("owner-name", "other")),
        ("bare", Value::Null),
    ] {
        let labels = json!({"node-role.kubernetes.io/control-plane": ""});
        let node = json!({
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {"providerID": format!("lab://elsewhere/{name}")},
            "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]},
        });
        nodes.create(node).await?;
        names.push(name.to_owned());
    }
    Ok(names)
}

/// Cluster API does not delete a Machine's Node while every control-plane Machine is being deleted. So this holds the
/// old Machine of a rollout in deletion, and deletes the new one too. Returns the name of the new one's Node.
async fn leave_a_node_behind(bench: &Bench) -> Result<String> {
    let (machines, old) = (bench.lab.objects(Kind::MACHINE), bench.machines().await?);
    bench.annotate(Kind::MACHINE, &old[0], FOREIGN_HOOK, Some("")).await?;
    bench.demo().edit(json!({"kubeadmConfigSpec": {"verbosity": 2}})).await?;
    let new = bench.machine_beyond(&old).await?;
    bench.demo().says("Settled", "ForeignHook", FOREIGN_HOOK).await?;

    machines.delete(&new).await?;
    machines.wait_until_gone(&new, DEADLINE).await?;
    bench.annotate(Kind::MACHINE, &old[0], FOREIGN_HOOK, None).await?;
    Ok(format!("ip-{new}"))
}
