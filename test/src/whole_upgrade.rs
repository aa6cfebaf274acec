//! One QuorateUpgrade takes a cluster with two worker groups over two minors, on the stand-in or the real Cluster API.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use quorate_lab::{ClusterManifest, ControllerOptions, Kind, Lab, Object};
use serde_json::{Value, json};

use crate::DEADLINE;

const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/quorate";

fn minor(machine: &Value) -> u32 {
    machine["spec"]["version"].text().split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or_default()
}

/// No worker is newer than an API server or over three minors behind one, and API servers are within one minor.
fn keeps_skew(machines: &[Value]) -> bool {
    let (servers, workers): (Vec<_>, Vec<_>) =
        machines.iter().partition(|it| it["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_string());
    servers.iter().all(|server| {
        servers.iter().all(|other| minor(other) <= minor(server) + 1)
            && workers.iter().all(|worker| (minor(worker)..=minor(worker) + 3).contains(&minor(server)))
    })
}

/// The controller is killed at each stage. Returns the stages.
pub async fn run(lab: &Lab) -> Result<Vec<String>> {
    let mut controller = lab.start_controller(ControllerOptions::default()).await?;
    let (watcher, machines, upgrades) =
        (lab.watch("demo").await?, lab.objects(Kind::MACHINE), lab.objects(Kind::UPGRADE));
    lab.apply(&ClusterManifest::new("demo", 1, "v1.32.3")?.with_workers(["a=2".parse()?, "b=1".parse()?])?.to_string())
        .await?;
    machines
        .wait_for("the workers", DEADLINE * 2, |all| all.len() == 4 && all.iter().all(|it| it.is_true("Available")))
        .await?;

    let path =
        json!([{"version": "v1.33.4"}, {"version": "v1.34.3", "groupTemplates": {"b": "{{ .cluster.name }}-large"}}]);
    let spec = json!({"clusterSelector": {}, "path": path, "validation": {"intervalSeconds": 1}});
    upgrades.create(json!({"metadata": {"name": "winter"}, "spec": spec})).await?;
    let is_refused = |it: &Value| {
        it.condition("SpecValid")["message"].text().contains("LabMachineTemplate demo-large does not exist")
    };
    upgrades.wait_for_one("winter", "a refusal", DEADLINE, is_refused).await?;
    lab.objects(Kind::LAB_MACHINE_TEMPLATE)
        .create(json!({"metadata": {"name": "demo-large"}, "spec": {"template": {"spec": {}}}}))
        .await?;

    let (mut stages, mut held) = (Vec::<String>::new(), BTreeSet::new());
    let driving = async {
        loop {
            let stage = |it: &Value| it["status"]["clusters"][0]["stage"].text().to_owned();
            let is_news = |it: &Value| it.is_true("Complete") || !(stage(it).is_empty() || stages.contains(&stage(it)));
            let found = upgrades.wait_for_one("winter", "the next stage", DEADLINE, is_news).await?;
            if found.is_true("Complete") {
                return anyhow::Ok(found);
            }
            stages.push(stage(&found));
            controller.restart().await?;
        }
    };
    let judging = machines.wait_for("nothing", DEADLINE * 10, |all| {
        held.extend(
            all.iter()
                .filter(|it| it.is_deleting() && it["metadata"]["annotations"][HOOK].is_string())
                .map(|it| it.name().to_owned()),
        );
        !keeps_skew(all)
    });
    let upgrade = tokio::select! {
        upgrade = driving => upgrade?,
        skewed = judging => anyhow::bail!("the skew policy was broken: {:?}", skewed?.iter().map(minor).collect::<Vec<_>>()),
    };
    let all = machines.list().await?;
    ensure!(all.len() == 4 && all.iter().all(|it| minor(it) == 34 && it["metadata"]["annotations"][HOOK].is_null()));
    assert_eq!((held.len(), &upgrade["status"]["done"]), (6, &json!(1)), "{stages:#?}");
    let groups = lab.objects(Kind::MACHINE_DEPLOYMENT);
    assert_eq!(groups.get("demo-b").await?["spec"]["template"]["spec"]["infrastructureRef"]["name"], "demo-large");

    // A patch version back: the upgrade says so, and writes nothing.
    groups.patch("demo-b", json!({"spec": {"replicas": 0, "template": {"spec": {"version": "v1.34.2"}}}})).await?;
    upgrades
        .wait_for_one("winter", "the setback", DEADLINE, |it| it["status"]["clusters"][0]["phase"] == "SetBack")
        .await?;
    upgrades.delete("winter").await?;
    upgrades.wait_until_gone("winter", DEADLINE).await?;
    assert_eq!(groups.get("demo-b").await?["spec"]["template"]["spec"]["version"], "v1.34.2");
    watcher.check().await.map(|()| stages)
}
