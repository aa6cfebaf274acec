//! Plays a reckless control plane by hand, on real processes, to show that the watcher catches it.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::object::{CLUSTER_NAME_LABEL, CONTROL_PLANE_LABEL};
use crate::pki::{Authority, Identity};
use crate::{ClusterManifest, Fault, Kind, Lab, Object, Objects, Options, Violation, kubeconfig};

const DEADLINE: Duration = Duration::from_mins(2);
const VERSION: &str = "v1.34.3";

async fn create_cluster(lab: &Lab) -> Result<()> {
    lab.apply(&ClusterManifest::new("demo", 1, VERSION)?.with_node_name_prefix("ip-").to_string()).await?;
    let has_endpoint = |it: &Value| it["spec"]["controlPlaneEndpoint"].is_object();
    let cluster = lab.objects(Kind::CLUSTER).wait_for_one("demo", "an endpoint", DEADLINE, has_endpoint).await?;
    let endpoint = &cluster["spec"]["controlPlaneEndpoint"];
    let server = format!("https://{}:{}", endpoint["host"].text(), endpoint["port"]);

    let authority = Authority::generate()?;
    let pair = |identity: &Identity| json!({"tls.crt": identity.cert, "tls.key": identity.key});
    let admin = kubeconfig::with_certificate(&server, &authority, &authority.administrator("admin")?)?;
    for (suffix, data) in [
        ("ca", pair(&authority.identity)),
        ("etcd", pair(&Authority::generate()?.identity)),
        ("proxy", pair(&Authority::generate()?.identity)),
        ("sa", pair(&Identity::signing_key()?)),
        ("kubeconfig", json!({"value": admin})),
    ] {
        let metadata = json!({"name": format!("demo-{suffix}"), "labels": {CLUSTER_NAME_LABEL: "demo"}});
        lab.objects(Kind::SECRET).create(json!({"metadata": metadata, "stringData": data})).await?;
    }
    Ok(())
}

async fn create_machine(lab: &Lab, name: &str, version: &str) -> Result<()> {
    let metadata = json!({"name": name, "labels": {CONTROL_PLANE_LABEL: ""}});
    let reference = |kind: Kind| json!({"apiGroup": kind.group, "kind": kind.name, "name": name});
    lab.objects(Kind::LAB_MACHINE).create(json!({"metadata": metadata, "spec": {"nodeNamePrefix": "ip-"}})).await?;
    lab.objects(Kind::KUBEADM_CONFIG).create(json!({"metadata": metadata, "spec": {}})).await?;
    let spec = json!({
        "clusterName": "demo",
        "version": version,
        "bootstrap": {"configRef": reference(Kind::KUBEADM_CONFIG)},
        "infrastructureRef": reference(Kind::LAB_MACHINE),
    });
    lab.objects(Kind::MACHINE).create(json!({"metadata": metadata, "spec": spec})).await.map(drop)
}

async fn wait_for_pods(lab: &Lab, count: usize) -> Result<()> {
    let pods = Objects::all(&lab.workload_client("demo").await?, Kind::POD);
    let ready = |pods: &[Value]| pods.iter().filter(|pod| pod.is_true("Ready")).count() == count;
    pods.wait_for("ready pods", DEADLINE, ready).await.map(drop)
}

#[tokio::test]
async fn faults_are_excused_but_a_surge_and_a_voter_switched_off_are_caught() {
    let lab = Lab::start(Options::default()).await.unwrap();
    let watcher = lab.watch("demo").await.unwrap();
    create_cluster(&lab).await.unwrap();
    create_machine(&lab, "first", VERSION).await.unwrap();
    wait_for_pods(&lab, 4).await.unwrap();
    let initialized = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
    lab.objects(Kind::CONTROL_PLANE).patch_status("demo", initialized).await.unwrap();
    create_machine(&lab, "second", VERSION).await.unwrap();
    wait_for_pods(&lab, 8).await.unwrap();

    lab.inject("second", Fault::Partition).await.unwrap();
    let mut write = lab.etcdctl("first").unwrap().command();
    assert!(!write.args(["--command-timeout=1s", "put", "key", "value"]).output().unwrap().status.success());
    watcher.check().await.unwrap();
    lab.clear("second", Fault::Partition).await.unwrap();
    watcher.check().await.unwrap();
    let mut names: Vec<_> = watcher.members().into_iter().map(|member| member.name).collect();
    names.sort();
    assert_eq!(names, ["ip-first", "ip-second"]);

    create_machine(&lab, "third", "v1.33.4").await.unwrap();
    let refused = |it: &Value| it.condition("Ready")["message"].text().contains("kubernetesVersion");
    lab.objects(Kind::LAB_MACHINE).wait_for_one("third", "a refused join", DEADLINE, refused).await.unwrap();
    lab.objects(Kind::MACHINE).delete("second").await.unwrap();
    lab.objects(Kind::LAB_MACHINE).wait_until_gone("second", DEADLINE).await.unwrap();

    let expected = [
        Violation::Surge { machine: "third".into(), count: 3, limit: 2 },
        Violation::VoterSwitchedOff { machine: "second".into() },
        Violation::QuorumLost { healthy: 1, voters: 2 },
    ];
    assert_eq!(watcher.violations().await.unwrap(), expected);
    assert!(watcher.check().await.is_err());
}
