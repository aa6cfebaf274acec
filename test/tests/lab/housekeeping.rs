//! One replica and one worker, and what a control plane does besides scaling.
//!
//! The user brings the CA, the API server is not on 6443, and port-forward works only by SPDY.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use quorate_lab::{Kind, Lab, Object, Objects, Options, UserAuthority};
use quorate_test::DEADLINE;
use serde_json::{Value, json};

use crate::{Bench, NEW, OLD, manifest};

const EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
const FOREIGN_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/backup";
const SKIP_COREDNS: &str = "controlplane.cluster.x-k8s.io/skip-coredns";
const SKIP_KUBE_PROXY: &str = "controlplane.cluster.x-k8s.io/skip-kube-proxy";
const NEW_DNS: &str = "v1.12.1";
const WORKERS: &str = "demo-a";
const DAY: SignedDuration = SignedDuration::from_hours(24);

#[tokio::test]
async fn housekeeping_is_done_from_creation_to_deletion() -> Result<()> {
    let (lab, authority) = (Lab::start(Options::default()).await?, UserAuthority::generate()?);
    lab.create_cluster_secret("demo", "ca", authority.secret_data()).await?;
    let ca = lab.objects(Kind::SECRET).get("demo-ca").await?;
    let bench = Bench::create(lab, &manifest(1)?.with_workers(["a=1".parse()?])?, |kind, spec| {
        if kind == Kind::LAB_MACHINE_TEMPLATE.name {
            spec["template"]["spec"]["spdyOnly"] = true.into();
        } else if kind == Kind::CONTROL_PLANE.name {
            spec["machineNaming"]["template"] = "cp-{{ .cluster.name }}-{{ .random }}".into();
            let (config, endpoint) = (&mut spec["kubeadmConfigSpec"], json!({"localAPIEndpoint": {"bindPort": 7443}}));
            config["clusterConfiguration"]["certificateValidityPeriodDays"] = 90.into();
            config["joinConfiguration"]["controlPlane"] = endpoint.clone();
            config["initConfiguration"] = endpoint;
        }
    })
    .await?;
    bench.settles().await?;
    let first = bench.machines().await?.remove(0);
    assert_eq!(first.strip_prefix("cp-demo-").map(str::len), Some(5), "{first}");

    expiry_is_recorded(&bench, &first).await?;
    changes_are_made_and_undone_in_place(&bench, &first).await?;
    an_ownerless_machine_is_adopted(&bench, &first).await?;
    a_recovered_machine_loses_its_mark_in_both_forms(&bench, &first).await?;
    an_old_kubeconfig_is_renewed(&bench, &authority).await?;
    assert_eq!(bench.edit(json!({"rollout": {"before": {"certificatesExpiryDays": 21}}})).await?, (0, 0));

    an_upgrade_waits_for_kubeadm_config_and_a_foreign_hook(&bench, &first).await?;
    addons_follow_the_spec_unless_skipped_or_unsafe(&bench).await?;
    a_machine_is_replaced_before_its_certificates_expire(&bench).await?;
    assert!(bench.lab.objects(Kind::SECRET).get("demo-ca").await? == ca, "the user's CA was changed");
    deletion_waits_for_the_worker(&bench).await?;
    bench.finish().await
}

async fn expiry_is_recorded(bench: &Bench, name: &str) -> Result<()> {
    let is_dated = |it: &Value| it["status"]["certificatesExpiryDate"].is_string();
    let machine = bench.lab.objects(Kind::MACHINE).wait_for_one(name, "an expiry date", DEADLINE, is_dated).await?;
    let left = Timestamp::now().duration_until(machine["status"]["certificatesExpiryDate"].text().parse()?);
    assert!(DAY * 89 < left && left <= DAY * 90, "{left}");
    Ok(())
}

async fn changes_are_made_and_undone_in_place(bench: &Bench, name: &str) -> Result<()> {
    let machines = bench.lab.objects(Kind::MACHINE);
    let before = machines.patch(name, json!({"metadata": {"labels": {"foreign": "stays"}}})).await?;
    let taints = json!([{"key": "tier", "effect": "NoSchedule", "propagation": "Always"}]);
    let gate = json!({"conditionType": "NodeReady"});
    let template = json!({
        "metadata": {"labels": {"tier": "gold"}, "annotations": {"note": "new"}},
        "spec": {"taints": taints, "readinessGates": [gate], "deletion": {"nodeDrainTimeoutSeconds": 60}},
    });
    assert_eq!(bench.edit(json!({"machineTemplate": template})).await?, (0, 0));
    let marks = |it: &Value| json!([it["metadata"]["labels"]["tier"], it["metadata"]["annotations"]["note"]]);
    for kind in [Kind::MACHINE, Kind::KUBEADM_CONFIG, Kind::LAB_MACHINE] {
        assert_eq!(marks(&bench.lab.objects(kind).get(name).await?), json!(["gold", "new"]), "{}", kind.name);
    }
    let spec = &machines.get(name).await?["spec"];
    assert_eq!((&spec["taints"], &spec["deletion"]["nodeDrainTimeoutSeconds"]), (&taints, &json!(60)));
    assert!(spec["readinessGates"].items().contains(&gate), "{spec}");

    let template = json!({"metadata": null, "spec": {"taints": null, "readinessGates": null, "deletion": null}});
    assert_eq!(bench.edit(json!({"machineTemplate": template})).await?, (0, 0));
    for kind in [Kind::KUBEADM_CONFIG, Kind::LAB_MACHINE] {
        assert_eq!(marks(&bench.lab.objects(kind).get(name).await?), json!([null, null]), "{}", kind.name);
    }
    let after = machines.get(name).await?;
    for field in ["/spec", "/metadata/labels", "/metadata/annotations"] {
        assert_eq!(after.pointer(field), before.pointer(field));
    }
    Ok(())
}

async fn an_ownerless_machine_is_adopted(bench: &Bench, name: &str) -> Result<()> {
    let machines = bench.lab.objects(Kind::MACHINE);
    let owners = machines.get(name).await?["metadata"]["ownerReferences"].take();
    machines.patch(name, json!({"metadata": {"ownerReferences": null}})).await?;
    machines.wait_for_one(name, "its owner", DEADLINE, |it| it["metadata"]["ownerReferences"] == owners).await.map(drop)
}

async fn a_recovered_machine_loses_its_mark_in_both_forms(bench: &Bench, name: &str) -> Result<()> {
    let condition = |kind: &str, status: &str| json!({"type": kind, "status": status, "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let (healthy, mark) = (condition("HealthCheckSucceeded", "True"), condition("OwnerRemediated", "False"));
    let add = |path: &str, value: &Value| json!({"op": "add", "path": path, "value": value});
    let v1beta1 = add("/status/deprecated", &json!({"v1beta1": {"conditions": [mark, healthy]}}));
    for patch in [json!([v1beta1, add("/status/conditions/-", &mark)]), json!([v1beta1])] {
        let command = ["patch", "machine", name, "--subresource=status", "--type=json", "--patch", &patch.to_string()];
        bench.lab.kubectl(&command, "").await?.ok()?;
        let is_clear = |it: &Value| {
            it.condition("OwnerRemediated").is_null()
                && it["status"]["deprecated"]["v1beta1"]["conditions"] == json!([healthy])
        };
        bench.lab.objects(Kind::MACHINE).wait_for_one(name, "no mark", DEADLINE, is_clear).await?;
    }
    Ok(())
}

async fn an_old_kubeconfig_is_renewed(bench: &Bench, authority: &UserAuthority) -> Result<()> {
    let old = authority.kubeconfig(&bench.lab.objects(Kind::CLUSTER).get("demo").await?, 30)?;
    let secrets = bench.lab.objects(Kind::SECRET);
    secrets.patch("demo-kubeconfig", json!({"stringData": {"value": old}})).await?;
    secrets.wait_for_one("demo-kubeconfig", "its renewal", DEADLINE, |it| it.secret("value").unwrap() != old).await?;
    bench.workload(Kind::CONFIG_MAP).await?.get("kubeadm-config").await.map(drop)
}

async fn an_upgrade_waits_for_kubeadm_config_and_a_foreign_hook(bench: &Bench, old: &str) -> Result<()> {
    let (config_maps, deployments) =
        (bench.workload(Kind::CONFIG_MAP).await?, bench.lab.objects(Kind::MACHINE_DEPLOYMENT));
    let runs = |version: &str| {
        let versions = json!([{"version": version, "replicas": 1}]);
        move |it: &Value| it["status"]["versions"] == versions && it.is_true("MachinesReady")
    };
    deployments.wait_for_one(WORKERS, "a worker", DEADLINE, runs(OLD)).await?;
    for skip in [SKIP_COREDNS, SKIP_KUBE_PROXY] {
        bench.annotate(Kind::CONTROL_PLANE, "demo", skip, Some("")).await?;
    }
    bench.annotate(Kind::MACHINE, old, FOREIGN_HOOK, Some("")).await?;
    let mut configuration = bench.cluster_configuration().await?;
    configuration["fromTheFuture"] = "kept".into();

    let store = |text: String| config_maps.patch("kubeadm-config", json!({"data": {"ClusterConfiguration": text}}));
    let broken = store("apiServer: [".into()).await?;
    let dns = json!({"clusterConfiguration": {"dns": {"imageTag": NEW_DNS}}});
    bench.demo().edit(json!({"version": NEW, "kubeadmConfigSpec": dns})).await?;
    deployments.patch(WORKERS, json!({"spec": {"template": {"spec": {"version": NEW}}}})).await?;
    bench.demo().says("Settled", "KubeadmConfigUnusable", "kube-system/kubeadm-config").await?;
    assert_eq!((config_maps.get("kubeadm-config").await?, bench.machines().await?), (broken, vec![old.to_owned()]));
    store(configuration.to_string()).await?;

    bench.demo().says("Settled", "ForeignHook", FOREIGN_HOOK).await?;
    bench.watcher.check().await?;
    assert_eq!(bench.watcher.members().len(), 2);
    let held = deployments.get(WORKERS).await?;
    assert!(runs(OLD)(&held) && held.condition("RollingOut")["message"].text().contains("is upgrading"), "{held}");
    bench.annotate(Kind::MACHINE, old, FOREIGN_HOOK, None).await?;
    assert_eq!(bench.settles().await?.deleted(), [old]);
    deployments.wait_for_one(WORKERS, "a new worker", DEADLINE, runs(NEW)).await?;

    let stored = bench.cluster_configuration().await?;
    assert_eq!([stored["kubernetesVersion"].text(), stored["fromTheFuture"].text()], [NEW, "kept"]);
    let bindings = Kind { group: "rbac.authorization.k8s.io", version: "v1", name: "ClusterRoleBinding" };
    let bindings = Objects::all(&bench.lab.workload_client("demo").await?, bindings);
    let binding = bindings.get("kubeadm:apiserver-kubelet-client").await?;
    let names = [binding["roleRef"]["name"].text(), binding["subjects"][0]["name"].text()];
    assert_eq!(names, ["system:kubelet-api-admin", "kube-apiserver-kubelet-client"]);
    Ok(())
}

async fn addons_follow_the_spec_unless_skipped_or_unsafe(bench: &Bench) -> Result<()> {
    let (proxies, servers) = (bench.workload(Kind::DAEMON_SET).await?, bench.workload(Kind::DEPLOYMENT).await?);
    let tag = |it: &Value| {
        it["spec"]["template"]["spec"]["containers"][0]["image"].text().rsplit(':').next().unwrap().to_owned()
    };
    let skip = |key, on: bool| bench.annotate(Kind::CONTROL_PLANE, "demo", key, on.then_some(""));
    let old_dns = servers.get("coredns").await?;
    assert_eq!([tag(&proxies.get("kube-proxy").await?), tag(&old_dns)], [OLD, "v1.12.0"]);
    skip(SKIP_KUBE_PROXY, false).await?;
    proxies.wait_for_one("kube-proxy", "the new version", DEADLINE, |it| tag(it) == NEW).await?;

    let config_maps = bench.workload(Kind::CONFIG_MAP).await?;
    let valid = config_maps.get("coredns").await?["data"]["Corefile"].text().to_owned();
    let store = |text: String| config_maps.patch("coredns", json!({"data": {"Corefile": text}}));
    for (corefile, fault) in [(valid.replace("loop", "homemade"), "homemade"), (".:53 {".into(), "cannot be parsed")] {
        let stored = store(corefile).await?;
        skip(SKIP_COREDNS, false).await?;
        let message = bench.demo().says("AddonsUpToDate", "UpdateRefused", fault).await?;
        assert!(message.contains("kube-system/coredns"), "{message}");
        assert_eq!((&config_maps.get("coredns").await?, &servers.get("coredns").await?), (&stored, &old_dns));
        assert_eq!(bench.settles().await?.created(), [""; 0]);
        skip(SKIP_COREDNS, true).await?;
        bench.demo().reaches("AddonsUpToDate", "UpToDate").await?;
    }

    let with = |endpoints: &str| valid.replace("ttl 30", &format!("endpoint {endpoints}"));
    store(with("https://a https://b")).await?;
    skip(SKIP_COREDNS, false).await?;
    servers.wait_for_one("coredns", "the new version", DEADLINE, |it| tag(it) == NEW_DNS).await?;
    let migrated = json!({"Corefile": with("https://a"), "Corefile-backup": with("https://a https://b")});
    assert_eq!(config_maps.get("coredns").await?["data"], migrated);
    assert_eq!(bench.cluster_configuration().await?["dns"]["imageTag"], NEW_DNS);
    bench.demo().reaches("AddonsUpToDate", "UpToDate").await.map(drop)
}

async fn a_machine_is_replaced_before_its_certificates_expire(bench: &Bench) -> Result<()> {
    let old = bench.machines().await?;
    expiry_is_recorded(bench, &old[0]).await?;
    let soon = Timestamp::from_second((Timestamp::now() + DAY * 20).as_second())?;
    bench.annotate(Kind::KUBEADM_CONFIG, &old[0], EXPIRY, Some(&soon.to_string())).await?;
    assert!(bench.machine_has(&old[0], "UpToDate", "False").await?["message"].text().contains("rollout.before"));
    let new = bench.machine_beyond(&old).await?;
    expiry_is_recorded(bench, &new).await?;
    let history = bench.settles().await?;
    assert_eq!((history.deleted(), history.created()), (vec![&*old[0]], vec![&*new]));
    Ok(())
}

async fn deletion_waits_for_the_worker(bench: &Bench) -> Result<()> {
    let (control_planes, machines) = (bench.lab.objects(Kind::CONTROL_PLANE), bench.lab.objects(Kind::MACHINE));
    control_planes.delete("demo").await?;
    bench.demo().reaches("Deleting", "WaitingForWorkersDeletion").await?;
    assert_eq!(machines.list().await?.iter().map(Value::is_deleting).collect::<Vec<_>>(), [false; 2]);
    bench.lab.objects(Kind::MACHINE_DEPLOYMENT).delete(WORKERS).await?;
    control_planes.wait_until_gone("demo", DEADLINE).await?;
    assert_eq!(machines.list().await?.len(), 0);
    Ok(())
}
