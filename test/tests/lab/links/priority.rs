//! An upgrade while API Priority and Fairness gives the controller one seat on each cluster, and rejects the rest.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Client;
use quorate_lab::{Kind, Lab, Object, Objects, Options};
use quorate_test::{DEADLINE, until};
use serde_json::{Value, json};

use super::versions::Versions;
use crate::{Bench, NEW, manifest};

const NAME: &str = "one-seat";
/// The default levels have 245 shares, so with 200 seats in all, one more share rounds up to one seat.
const FLAGS: [(&str, &str); 3] = [
    ("enable-priority-and-fairness", "true"),
    ("max-requests-inflight", "150"),
    ("max-mutating-requests-inflight", "50"),
];
const LEVEL: Kind = Kind { group: "flowcontrol.apiserver.k8s.io", version: "v1", name: "PriorityLevelConfiguration" };
const FLOW_SCHEMA: Kind = Kind { name: "FlowSchema", ..LEVEL };
const BINDING: Kind = Kind { group: "rbac.authorization.k8s.io", version: "v1", name: "ClusterRoleBinding" };

/// The sum of an API server's series of this name, for our priority level.
async fn metric(client: &Client, name: &str) -> Result<u64> {
    let page = client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
    let (name, level) = (format!("apiserver_flowcontrol_{name}{{"), format!("priority_level=\"{NAME}\""));
    let series = page.lines().filter(|line| line.starts_with(&name) && line.contains(&level));
    series.map(|line| Ok(line.rsplit(' ').next().context("no value")?.parse::<u64>()?)).sum()
}

/// Puts all requests of the ServiceAccount `quorate` in that level, and waits until it is in force.
async fn limit_to_one_seat(client: &Client, namespace: &str) -> Result<()> {
    let limited = json!({
        "nominalConcurrencyShares": 1, "lendablePercent": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"},
    });
    let level = json!({"metadata": {"name": NAME}, "spec": {"type": "Limited", "limited": limited}});
    Objects::all(client, LEVEL).create(level).await?;
    let rule = json!({
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": namespace, "name": "quorate"}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": NAME}, "matchingPrecedence": 2, "rules": [rule]});
    let schemas = Objects::all(client, FLOW_SCHEMA);
    schemas.create(json!({"metadata": {"name": NAME}, "spec": spec})).await?;
    schemas.wait_for_one(NAME, "the FlowSchema", DEADLINE, |it| it.condition("Dangling")["status"] == "False").await?;
    until("one seat", async || Ok((metric(client, "current_limit_seats").await? == 1).then_some(()))).await
}

/// `system:masters` is exempt from every limit, so the kubeconfig Secret gets a ServiceAccount's token instead.
async fn use_service_account(lab: &Lab, workload: &Client) -> Result<()> {
    let accounts = Objects::namespaced(workload, Kind { name: "ServiceAccount", ..Kind::POD }, "kube-system");
    accounts.create(json!({"metadata": {"name": "quorate"}})).await?;
    let binding = json!({
        "metadata": {"name": "quorate"},
        "roleRef": {"apiGroup": BINDING.group, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "kube-system", "name": "quorate"}],
    });
    Objects::all(workload, BINDING).create(binding).await?;
    let request = http::Request::post("/api/v1/namespaces/kube-system/serviceaccounts/quorate/token");
    let reply: Value = workload.request(request.header("Content-Type", "application/json").body(b"{}".into())?).await?;

    let secrets = lab.objects(Kind::SECRET);
    let mut kubeconfig: Value =
        serde_saphyr::from_str(&secrets.get("demo-kubeconfig").await?.secret("value").unwrap())?;
    kubeconfig["users"][0]["user"] = json!({"token": reply["status"]["token"]});
    let data = json!({"value": BASE64_STANDARD.encode(kubeconfig.to_string())});
    secrets.patch("demo-kubeconfig", json!({"data": data})).await.map(drop)
}

#[tokio::test]
async fn an_upgrade_works_within_one_seat_on_each_cluster() -> Result<()> {
    let api_server_flags = FLAGS.map(|(name, value)| format!("--{name}={value}")).into();
    let lab = Lab::start(Options { api_server_flags, ..Options::default() }).await?;
    let mut bench = Bench::create(lab, &manifest(1)?, |kind, spec| {
        if kind == Kind::CONTROL_PLANE.name {
            let args = FLAGS.map(|(name, value)| json!({"name": name, "value": value}));
            spec["kubeadmConfigSpec"]["clusterConfiguration"]["apiServer"]["extraArgs"] = json!(args);
        }
    })
    .await?;
    bench.settles().await?;
    bench.controller.kill().await;
    let (management, workload) = (bench.lab.client().clone(), bench.lab.workload_client("demo").await?);
    limit_to_one_seat(&management, "quorate-system").await?;
    limit_to_one_seat(&workload, "kube-system").await?;
    use_service_account(&bench.lab, &workload).await?;

    let control_planes = Versions::record(&bench.lab, Kind::CONTROL_PLANE).await?;
    bench.controller.restart().await?;
    bench.observes_healthy_etcd(1).await?;
    // The upgrade replaces the workload cluster's API server, and its counters with it.
    let by_old_server = metric(&workload, "rejected_requests_total").await?;
    assert_eq!(bench.edit(json!({"version": NEW})).await?, (1, 1));
    let by_workload = by_old_server + metric(&workload, "rejected_requests_total").await?;
    let by_management = metric(&management, "rejected_requests_total").await?;
    eprintln!(
        "the management cluster rejected {by_management} requests, and the workload cluster at least {by_workload}"
    );
    assert!(by_management > 0 && by_workload > 0);

    for version in control_planes.so_far().await? {
        assert_ne!(version.condition("Available")["status"], "Unknown", "{}", version.condition("Available"));
    }
    bench.finish().await
}
