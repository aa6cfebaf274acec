//! What `hack/package` ships, run as Pods.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use quorate_lab::{ClusterManifest, ControllerOptions, Kind, Object, Objects};
use quorate_test::{DEADLINE, project};
use serde_json::{Value, json};

use crate::{Bench, NEW, kubeadm_lab, output};

const DEPLOYMENT: Kind = Kind { group: "apps", version: "v1", name: "Deployment" };
const ENDPOINT_SLICE: Kind = Kind { group: "discovery.k8s.io", version: "v1", name: "EndpointSlice" };

#[tokio::test]
async fn the_packaged_deployment_is_available_and_its_service_follows_the_leader() -> Result<()> {
    let Some(options) = kubeadm_lab()? else { return Ok(()) };
    let programs = options.cluster_api.clone().unwrap();
    let bench = Bench::start(options, ClusterManifest::new("demo", 1, NEW)?).await?;
    install(&bench, &programs).await.unwrap();

    let first = leader(&bench, None).await.unwrap();
    let started = Instant::now();
    objects(&bench, Kind::POD).await?.delete(&first).await?;
    let second = leader(&bench, Some(&first)).await.unwrap();
    eprintln!("{second} took over from {first}, and all was Ready again after {:.1?}", started.elapsed());
    Ok(())
}

async fn install(bench: &Bench, programs: &Path) -> Result<()> {
    let (dist, machine) = (bench.lab.dir().join("state/dist"), &bench.demo().names(Kind::MACHINE).await?[0]);
    let mut package = Command::new(project().join("hack/package"));
    output(package.env("QUORATE_BIN", ControllerOptions::default().find_program()?).arg("--out").arg(&dist))?;
    bench.on_node(machine, &["ctr", "images", "import", "-"], File::open(image(&dist)?)?)?;

    let kubectl = |words: &[&str], input: &Path| {
        let words = [&["kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "--filename=-"], words].concat();
        bench.on_node(machine, &words, File::open(input)?)
    };
    let crds = dist.join("crds.json");
    fs::write(&crds, json!({"apiVersion": "v1", "kind": "List", "items": cluster_api_crds(programs)?}).to_string())?;
    kubectl(&["create"], &crds)?;
    kubectl(&["wait", "--for=condition=Established", "--timeout=3m"], &crds)?;
    let version = env!("CARGO_PKG_VERSION");
    let components = dist.join(format!("control-plane-quorate/v{version}/control-plane-components.yaml"));
    kubectl(&["apply", "--server-side"], &components).map(drop)
}

fn image(dist: &Path) -> Result<PathBuf> {
    let mut files = fs::read_dir(dist)?.flatten().map(|entry| entry.path());
    files.find(|path| path.to_string_lossy().ends_with(".oci.tar")).context("hack/package made no image")
}

/// Without conversion, since the webhooks do not run in this cluster.
fn cluster_api_crds(programs: &Path) -> Result<Vec<Value>> {
    let mut crds = Vec::new();
    for file in ["core-components.yaml", "bootstrap-components.yaml"] {
        let text = fs::read_to_string(programs.join(file))?;
        for document in text.split("\n---\n").filter(|it| it.contains("\nkind: CustomResourceDefinition\n")) {
            let mut crd: Value = serde_saphyr::from_str(document)?;
            crd["spec"]["conversion"] = json!({"strategy": "None"});
            crds.push(crd);
        }
    }
    Ok(crds)
}

async fn objects(bench: &Bench, kind: Kind) -> Result<Objects> {
    Ok(Objects::namespaced(&bench.lab.workload_client("demo").await?, kind, "quorate-system"))
}

/// Waits for two Ready Pods, neither of them `deleted`, and for the Service to have only the Lease's holder.
async fn leader(bench: &Bench, deleted: Option<&str>) -> Result<String> {
    let are_ready =
        |pods: &[Value]| pods.len() == 2 && pods.iter().all(|it| it.is_true("Ready") && Some(it.name()) != deleted);
    let pods = objects(bench, Kind::POD).await?.wait_for("two Ready Pods", DEADLINE, are_ready).await?;
    let is_available = |it: &Value| it.is_true("Available") && it["status"]["readyReplicas"] == 2;
    objects(bench, DEPLOYMENT).await?.wait_for_one("quorate", "Available", DEADLINE, is_available).await?;
    assert!(pods.iter().all(|pod| pod["status"]["containerStatuses"][0]["restartCount"] == 0), "a Pod has restarted");

    let holder = |lease: &Value| pods.iter().find(|pod| lease["spec"]["holderIdentity"] == pod.name());
    let leases = objects(bench, Kind::LEASE).await?;
    let lease = leases.wait_for_one("quorate", "a Pod to lead", DEADLINE, |it| holder(it).is_some()).await?;
    let leader = holder(&lease).unwrap();

    let expected = [json!([leader.name(), [leader["status"]["podIP"]], true])];
    let has_only_leader = |slices: &[Value]| {
        let slices =
            slices.iter().filter(|it| it["metadata"]["labels"]["kubernetes.io/service-name"] == "quorate-leader");
        let endpoints = slices.flat_map(|slice| slice["endpoints"].items());
        endpoints
            .map(|it| json!([it["targetRef"]["name"], it["addresses"], it["conditions"]["ready"]]))
            .eq(expected.clone())
    };
    objects(bench, ENDPOINT_SLICE).await?.wait_for("the leader as the one endpoint", DEADLINE, has_only_leader).await?;
    Ok(leader.name().to_owned())
}
