//! Running pods that look like those of Deployments: as large, and with as much that does not compress.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use quorate_lab::{Kind, Object, Objects};
use quorate_test::DEADLINE;
use serde_json::{Value, json};

use crate::{Bench, is_control_plane};

const REPLICAS: usize = 5;
/// One Deployment in so many is critical, so that validation has to judge its pods.
const CRITICAL_EVERY: usize = 20;

/// Spreads pods over the workers. Returns the size of the list of all pods, as the API server sends it uncompressed.
pub async fn create(bench: &Bench, count: usize) -> Result<usize> {
    let have_joined =
        |all: &[Value]| all.iter().any(|it| !is_control_plane(it)) && all.iter().all(|it| it.is_true("Available"));
    let machines = bench.lab.objects(Kind::MACHINE).wait_for("the workers", DEADLINE, have_joined).await?;
    let workers = machines.iter().filter(|it| !is_control_plane(it));
    let nodes: Vec<_> = workers.map(|it| it["status"]["nodeRef"]["name"].text()).collect();

    let client = bench.lab.workload_client("demo").await?;
    let accounts = Objects::namespaced(&client, Kind { name: "ServiceAccount", ..Kind::POD }, "default");
    accounts.wait_for_one("default", "a service account", DEADLINE, |_| true).await?;
    let pods = Objects::namespaced(&client, Kind::POD, "default");
    let start = async |index: usize| {
        let pod = pods.create(pod(index, nodes[index % nodes.len()])).await?;
        pods.patch_status(pod.name(), json!({"status": status(index)})).await.map(drop)
    };
    stream::iter(0..count).map(start).buffer_unordered(8).try_collect::<()>().await?;
    let list = http::Request::get("/api/v1/pods").body(Vec::new())?;
    Ok(client.request_text(list).await?.len())
}

/// Hexadecimal digits that look random, and are the same for the same seed.
fn digits(seed: impl Hash, length: usize) -> String {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    let next = |_| {
        hasher.write_u8(0);
        char::from_digit((hasher.finish() % 16) as u32, 16).unwrap()
    };
    (0..length).map(next).collect()
}

fn image(app: usize) -> String {
    format!("registry.example.com/team-{}/service-{app}", app % 17)
}

fn pod(index: usize, node: &str) -> Value {
    let app = index / REPLICAS;
    let (name, hash) = (format!("service-{app}"), digits(("template", app), 10));
    let settings = ["DATABASE", "CACHE", "QUEUE", "SEARCH", "TRACING", "BILLING", "ACCOUNTS", "STORAGE"].map(|it| {
        let host = format!("{}-{}.example.com:8443", it.to_lowercase(), digits((it, app), 8));
        json!({"name": format!("{it}_URL"), "value": format!("https://{host}")})
    });
    let probe = |path: &str| json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": 10});
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{name}-{hash}"), "uid": digits(("uid", app), 32),
        "controller": true,
    });
    json!({
        "metadata": {
            "name": format!("{name}-{hash}-{}", digits(index, 8)),
            "labels": {"app.kubernetes.io/name": name, "app.kubernetes.io/managed-by": "Helm", "pod-template-hash": hash},
            "annotations": {"checksum/config": digits(("config", app), 64), "prometheus.io/scrape": "true"},
            "ownerReferences": [owner],
        },
        "spec": {
            "nodeName": node,
            "priorityClassName": if app.is_multiple_of(CRITICAL_EVERY) { "system-cluster-critical" } else { "" },
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": [{"name": "config", "configMap": {"name": name}}, {"name": "tmp", "emptyDir": {}}],
            "containers": [{
                "name": "app",
                "image": format!("{}:{}", image(app), digits(("tag", app), 12)),
                "env": settings,
                "ports": [{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}],
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
                "livenessProbe": probe("/healthz"),
                "readinessProbe": probe("/readyz"),
                "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}, {"name": "tmp", "mountPath": "/tmp"}],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

fn status(index: usize) -> Value {
    let (app, ip) = (index / REPLICAS, format!("10.244.{}.{}", index / 250, index % 250 + 2));
    let time = format!("2025-03-{:02}T{:02}:{:02}:{:02}Z", app % 28 + 1, app % 24, app % 60, index % 60);
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": time}));
    json!({
        "phase": "Running", "conditions": conditions, "startTime": time, "podIP": ip, "podIPs": [{"ip": ip}],
        "containerStatuses": [{
            "name": "app", "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": time}},
            "image": format!("{}:{}", image(app), digits(("tag", app), 12)),
            "imageID": format!("{}@sha256:{}", image(app), digits(("image", app), 64)),
            "containerID": format!("containerd://{}", digits(("container", index), 64)),
        }],
    })
}
