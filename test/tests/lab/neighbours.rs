//! A healthy cluster beside broken ones, all served by one controller under tight limits.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use quorate_lab::{ClusterManifest, ControllerOptions, Kind, Lab, Object, Objects, Options, UNTENDED_NAMESPACE};
use quorate_test::{DEADLINE, until};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::{Bench, OLD, manifest};

const MEMORY_LIMIT_KIB: u64 = 150 * 1024;
const CROWD: usize = 400;
/// Far fewer than one for each Node of the crowd.
const SOCKET_LIMIT: usize = 150;

/// Each neighbour's namespace and name, and words that its conditions must have. Nothing acts on the Machines of the
/// untended namespace, so a neighbour there needs no processes.
const NEIGHBOURS: [(&str, &str, &str); 5] = [
    (UNTENDED_NAMESPACE, "token", "token"),
    (UNTENDED_NAMESPACE, "deep", "nested"),
    (UNTENDED_NAMESPACE, "endless", "larger than"),
    ("default", "crowded", "control-plane Nodes"),
    (UNTENDED_NAMESPACE, "distant", "Initializing"),
];

#[tokio::test]
async fn a_healthy_cluster_is_served_beside_broken_ones_in_bounded_memory_and_across_a_restart() -> Result<()> {
    let lab = Lab::start(Options::default()).await?;
    let options = ControllerOptions { program: Some(limited_controller(lab.dir())?), ..ControllerOptions::default() };
    let mut bench = Bench::create_with(lab, options, &manifest(1)?, |_, _| {}).await?;
    bench.lab.apply(&ClusterManifest::new("crowded", 1, OLD)?.to_string()).await?;
    bench.settles().await?;
    bench.lab.wait_settled("crowded").await?;

    // The first process learns of the faults from its watches. It makes an in-place update.
    let meter = Meter::start(bench.controller.pid());
    break_neighbours(&bench.lab).await?;
    neighbours_name_their_faults(&bench.lab, 1).await?;
    bench.demo().edit(json!({"machineTemplate": {"metadata": {"labels": {"team": "blue"}}}})).await?;
    let (machine, is_labelled) = (&bench.machines().await?[0], |it: &Value| it["metadata"]["labels"]["team"] == "blue");
    bench.lab.objects(Kind::MACHINE).wait_for_one(machine, "the new label", DEADLINE, is_labelled).await?;
    meter.check("before the restart")?;

    // The second finds them in its first lists. It replaces a Machine.
    bench.controller.restart().await?;
    let meter = Meter::start(bench.controller.pid());
    neighbours_name_their_faults(&bench.lab, 2).await?;
    assert_eq!(bench.edit(json!({"kubeadmConfigSpec": {"preKubeadmCommands": ["true"]}})).await?, (1, 1));
    meter.check("after the restart")?;
    assert!(bench.controller.metrics().await?["quorate_reconcile_panics_total"] < 1.0);
    bench.finish().await
}

/// A script that becomes the controller, with 700,000 KiB of address space and a soft limit of 1,024 open files.
fn limited_controller(folder: &Path) -> Result<PathBuf> {
    let (script, program) = (folder.join("limited-quorate"), ControllerOptions::default().find_program()?);
    let limits = "ulimit -v 700000 && ulimit -Sn 1024";
    std::fs::write(&script, format!("#!/bin/sh\n{limits} && exec '{}' \"$@\"\n", program.display()))?;
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o700))?;
    Ok(script)
}

async fn break_neighbours(lab: &Lab) -> Result<()> {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": UNTENDED_NAMESPACE}});
    lab.apply(&namespace.to_string()).await?;
    let (dead, endless) = (dead_endpoint().await?, endless_endpoint().await?);
    for (name, port) in [("token", dead), ("deep", dead), ("endless", endless), ("distant", dead)] {
        create_untended(lab, name, port).await?;
    }
    start_with_kubeconfig(lab, "token", &format!("https://127.0.0.1:{dead}"), "abc\n").await?;
    start_with_kubeconfig(lab, "endless", &format!("http://127.0.0.1:{endless}"), "abc").await?;
    crowd(lab).await?;
    edit(lab, UNTENDED_NAMESPACE, "distant", json!({"rollout": {"after": "9999-12-31T23:59:59Z"}})).await?;
    let allowed = json!({"metadata": {"annotations": {"controlplane.cluster.x-k8s.io/quorate-allow-fields": "a"}}});
    untended(lab, Kind::CONTROL_PLANE).patch("deep", allowed).await?;
    // Last, since the lab's own client cannot list the namespace's control planes afterwards.
    let nested = (0..125).fold(json!(1), |inner, _| json!({"a": inner}));
    edit(lab, UNTENDED_NAMESPACE, "deep", json!({"kubeadmConfigSpec": nested})).await
}

fn untended(lab: &Lab, kind: Kind) -> Objects {
    Objects::namespaced(lab.client(), kind, UNTENDED_NAMESPACE)
}

/// A cluster whose endpoint is this loopback port. Returns once it has its first Machine, which never boots.
async fn create_untended(lab: &Lab, name: &str, port: u16) -> Result<()> {
    let mut owner = Value::Null;
    for mut object in ClusterManifest::new(name, 1, OLD)?.objects() {
        object["metadata"]["namespace"] = json!(UNTENDED_NAMESPACE);
        match object["kind"].text() {
            "LabMachineTemplate" => drop(untended(lab, Kind::LAB_MACHINE_TEMPLATE).create(object).await?),
            "Cluster" => {
                object["spec"]["controlPlaneEndpoint"] = json!({"host": "127.0.0.1", "port": port});
                let cluster = untended(lab, Kind::CLUSTER).create(object).await?;
                owner =
                    json!({"apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": name, "uid": cluster.uid()});
            }
            "QuorateControlPlane" => {
                object["metadata"]["ownerReferences"] = json!([owner]);
                untended(lab, Kind::CONTROL_PLANE).create(object).await?;
            }
            _ => {}
        }
    }
    let provisioned = json!({"status": {"initialization": {"infrastructureProvisioned": true}}});
    untended(lab, Kind::CLUSTER).patch_status(name, provisioned).await?;
    let has_begun = |it: &Value| it.condition("Settled")["reason"] == "Initializing";
    untended(lab, Kind::CONTROL_PLANE).wait_for_one(name, "a first Machine", DEADLINE, has_begun).await.map(drop)
}

/// Writes what Cluster API would for a cluster that has started, and replaces its kubeconfig as its owner might.
async fn start_with_kubeconfig(lab: &Lab, name: &str, server: &str, token: &str) -> Result<()> {
    let machines = untended(lab, Kind::MACHINE);
    for machine in machines.list().await?.iter().filter(|it| it["spec"]["clusterName"] == name) {
        machines.patch_status(machine.name(), json!({"status": {"nodeRef": {"name": machine.name()}}})).await?;
    }
    let started = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
    untended(lab, Kind::CLUSTER).patch_status(name, started).await?;

    let (secrets, secret) = (untended(lab, Kind::SECRET), format!("{name}-kubeconfig"));
    let issued = secrets.get(&secret).await?.secret("value").context("no kubeconfig")?;
    let mut kubeconfig: Value = serde_saphyr::from_str(&issued)?;
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(server);
    kubeconfig["users"][0]["user"] = json!({"token": token});
    secrets.patch(&secret, json!({"stringData": {"value": kubeconfig.to_string()}})).await.map(drop)
}

/// A loopback port that hangs up on everyone.
async fn dead_endpoint() -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    Ok(port)
}

/// A loopback port at which every request is answered with a list that never ends.
async fn endless_endpoint() -> Result<u16> {
    async fn answer(mut client: TcpStream) -> std::io::Result<()> {
        let _request = client.read(&mut [0; 4096]).await?;
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n{\"items\": [").await?;
        let items = "{},".repeat(20_000);
        loop {
            client.write_all(items.as_bytes()).await?;
        }
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(answer(client));
        }
    });
    Ok(port)
}

/// Fills a real cluster with Nodes that are labelled as control plane, each with an etcd pod to open a tunnel to.
async fn crowd(lab: &Lab) -> Result<()> {
    const WRITERS: usize = 8;
    let (client, mut writers) = (lab.workload_client("crowded").await?, JoinSet::new());
    for writer in 0..WRITERS {
        let (nodes, pods) = (Objects::all(&client, Kind::NODE), Objects::namespaced(&client, Kind::POD, "kube-system"));
        writers.spawn(async move {
            for node in (writer..CROWD).step_by(WRITERS).map(|number| format!("worker-{number}")) {
                let labels = json!({"node-role.kubernetes.io/control-plane": ""});
                nodes.create(json!({"metadata": {"name": node, "labels": labels}})).await?;
                let metadata = json!({
                    "name": format!("etcd-{node}"),
                    "labels": {"component": "etcd", "tier": "control-plane"},
                    "annotations": {"kubernetes.io/config.mirror": node},
                });
                let spec = json!({"nodeName": node, "containers": [{"name": "etcd", "image": "lab.invalid/etcd"}]});
                pods.create(json!({"metadata": metadata, "spec": spec})).await?;
            }
            anyhow::Ok(())
        });
    }
    writers.join_all().await.into_iter().collect()
}

/// With kubectl, which reads any depth.
async fn edit(lab: &Lab, namespace: &str, name: &str, spec: Value) -> Result<()> {
    let patch = json!({"spec": spec}).to_string();
    lab.kubectl(&["-n", namespace, "patch", "qcp", name, "--type=merge", "-p", &patch], "").await?.ok().map(drop)
}

/// Each gets a new generation first, so that only what the running process has written counts.
async fn neighbours_name_their_faults(lab: &Lab, round: u32) -> Result<()> {
    for (namespace, name, words) in NEIGHBOURS {
        edit(lab, namespace, name, json!({"remediation": {"maxRetry": round}})).await?;
        let (fields, mut shown) = ("jsonpath=[{.metadata.generation},{.status.conditions}]", String::new());
        let naming = until(words, async || {
            shown = lab.kubectl(&["-n", namespace, "get", "qcp", name, "-o", fields], "").await?.ok()?;
            let [generation, conditions]: [Value; 2] = serde_json::from_str(&shown)?;
            // The neighbour's own name does not count, as in "Secret token-kubeconfig".
            let has_words = |it: &Value| {
                it["reason"] == words || it["message"].text().replace(&format!("{name}-"), "").contains(words)
            };
            Ok(conditions.items().iter().find(|it| it["observedGeneration"] == generation && has_words(it)).cloned())
        });
        let condition = naming.await.with_context(|| format!("{name} has {shown}"))?;
        println!("{name}: {}: {}", condition["type"].text(), condition["message"].text());
    }
    Ok(())
}

/// The peaks of one process. The kernel keeps that of its memory; its sockets are counted ten times a second.
struct Meter {
    process: PathBuf,
    most_sockets: Arc<AtomicUsize>,
    counting: JoinHandle<()>,
}

impl Meter {
    fn start(pid: u32) -> Meter {
        let (process, most_sockets) = (PathBuf::from(format!("/proc/{pid}")), Arc::<AtomicUsize>::default());
        let (files, most) = (process.join("fd"), most_sockets.clone());
        let counting = tokio::spawn(async move {
            while let Ok(open) = std::fs::read_dir(&files) {
                // A file may close while the folder is being read.
                let targets = open.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
                let sockets = targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count();
                most.fetch_max(sockets, Ordering::Relaxed);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        Meter { process, most_sockets, counting }
    }

    fn check(self, when: &str) -> Result<()> {
        self.counting.abort();
        let number = |file: &str, label: &str| {
            let text = std::fs::read_to_string(self.process.join(file)).context("the controller has ended")?;
            let word = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
            anyhow::Ok(word.with_context(|| format!("no {label}"))?.parse::<u64>()?)
        };
        assert_eq!(number("limits", "Max address space")?, 700_000 * 1024);
        let (peak, sockets) = (number("status", "VmHWM:")?, self.most_sockets.load(Ordering::Relaxed));
        println!("{when}: peak RSS {} MiB, at most {sockets} sockets", peak.div_ceil(1024));
        assert!(peak < MEMORY_LIMIT_KIB && (1..SOCKET_LIMIT).contains(&sockets), "{peak} KiB, {sockets} sockets");
        Ok(())
    }
}
