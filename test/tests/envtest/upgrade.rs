//! QuorateUpgrades of clusters whose API servers do not answer.

use anyhow::Result;
use quorate_lab::{ControllerOptions, Kind, Management, Object, Options};
use quorate_test::{DEADLINE, Subject, read_yaml};
use serde_json::{Value, json};

use crate::{create_template, spec};

/// A loopback port that accepts connections and never sends a byte.
async fn silent_endpoint() -> Result<u16> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        let mut connections = Vec::new();
        while let Ok((connection, _)) = listener.accept().await {
            connections.push(connection);
        }
    });
    Ok(port)
}

/// A cluster whose control plane reports one Machine at v1.33.4. The control plane is paused, so that status stays.
/// The cluster has no kubeconfig Secret, so its validation fails at once.
async fn create_idle_cluster(management: &Management, name: &str, upgrade: &str) -> Result<()> {
    let reference = json!({"apiGroup": Kind::CONTROL_PLANE.group, "kind": Kind::CONTROL_PLANE.name, "name": name});
    let metadata = json!({"name": name, "labels": {"upgrade": upgrade}});
    let cluster = json!({"metadata": metadata, "spec": {"controlPlaneRef": reference}});
    let cluster = management.objects(Kind::CLUSTER).create(cluster).await?;
    let owner =
        json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "name": name, "uid": cluster.uid()});
    let metadata = json!({"name": name, "ownerReferences": [owner], "annotations": {"cluster.x-k8s.io/paused": ""}});
    let control_planes = management.objects(Kind::CONTROL_PLANE);
    control_planes.create(json!({"metadata": metadata, "spec": spec(&json!({"replicas": 1}))})).await?;
    Subject { management, name }.reaches("Paused", "Paused").await?;
    let versions = json!([{"version": "v1.33.4", "replicas": 1}]);
    let status = json!({"observedGeneration": 1, "replicas": 1, "upToDateReplicas": 1, "versions": versions});
    control_planes.patch_status(name, json!({"status": status})).await.map(drop)
}

async fn create_kubeconfig(management: &Management, cluster: &str, port: u16) -> Result<()> {
    let mut kubeconfig = read_yaml(management.kubeconfig())?;
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://127.0.0.1:{port}"));
    let metadata = json!({"name": format!("{cluster}-kubeconfig")});
    let secret = json!({"metadata": metadata, "stringData": {"value": kubeconfig.to_string()}});
    management.objects(Kind::SECRET).create(secret).await.map(drop)
}

fn upgrade(name: &str) -> Value {
    let selector = json!({"matchLabels": {"upgrade": name}});
    let spec = json!({"clusterSelector": selector, "maxConcurrent": 2, "path": [{"version": "v1.34.3"}]});
    json!({"metadata": {"name": name}, "spec": spec})
}

/// Whether the upgrade's status has the result of a validation of this cluster.
fn has_validated(upgrade: &Value, cluster: &str) -> bool {
    let records = upgrade["status"]["clusters"].items();
    records.iter().any(|record| record["name"] == cluster && record["stage"].text().starts_with("validation before"))
}

/// The silent cluster's validation has no result until its requests time out. Whatever waited for it would get its own
/// result at that moment or later, so the test asserts that the other results come first.
#[tokio::test]
async fn a_silent_cluster_delays_neither_another_upgrade_nor_another_cluster_of_its_own_upgrade() -> Result<()> {
    let management = Management::start(Options::default()).await?;
    let _controller = management.start_controller(ControllerOptions::default()).await?;
    create_template(&management, "small").await?;
    for (cluster, upgrade) in [("silent", "first"), ("sibling", "first"), ("unrelated", "second")] {
        create_idle_cluster(&management, cluster, upgrade).await?;
    }
    create_kubeconfig(&management, "silent", silent_endpoint().await?).await?;

    let upgrades = management.objects(Kind::UPGRADE);
    upgrades.create(upgrade("first")).await?;
    upgrades.wait_for_one("first", "two started clusters", DEADLINE, |it| it["status"]["inProgress"] == 2).await?;
    upgrades.create(upgrade("second")).await?;

    let mut delayed = Vec::new();
    for (upgrade, cluster) in [("first", "sibling"), ("second", "unrelated")] {
        upgrades.wait_for_one(upgrade, "a validation", DEADLINE, |it| has_validated(it, cluster)).await?;
        if has_validated(&upgrades.get("first").await?, "silent") {
            delayed.push(cluster);
        }
    }
    assert!(delayed.is_empty(), "{delayed:?} waited for the silent cluster");

    // The silent cluster is not forgotten: its validation fails, and it gets no version.
    upgrades.wait_for_one("first", "a failed validation", DEADLINE, |it| has_validated(it, "silent")).await?;
    assert_eq!(management.objects(Kind::CONTROL_PLANE).get("silent").await?["spec"]["version"], "v1.33.4");
    Ok(())
}
