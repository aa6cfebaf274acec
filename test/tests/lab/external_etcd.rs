//! Two replicas, with an etcd that is not theirs.

use std::time::Duration;

use anyhow::Result;
use quorate_lab::{Fault, Kind, Lab, NEXT_MACHINE, Object, Objects, Options};
use quorate_transport::Gate;
use quorate_workload_cluster::Connection;
use serde_json::{Value, json};

use crate::{Bench, NEW, REMEDIATE, manifest};

#[tokio::test]
async fn a_control_plane_with_external_etcd_is_created_upgraded_and_repaired() -> Result<()> {
    let lab = Lab::start(Options::default()).await?;
    let etcd = lab.start_external_etcd("demo").await?;
    let secrets = lab.objects(Kind::SECRET);
    let given = [secrets.get("demo-etcd").await?, secrets.get("demo-apiserver-etcd-client").await?];
    lab.inject(NEXT_MACHINE, Fault::PowerOff).await?;
    let bench = Bench::create(lab, &manifest(1)?, |kind, spec| {
        if kind == Kind::CONTROL_PLANE.name {
            spec["replicas"] = 2.into();
            spec["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"] = etcd.configuration();
        }
    })
    .await?;

    // The Machine that was to run `kubeadm init` never boots.
    let stillborn = bench.powered_off_beyond(&[]).await?;
    bench.time_out_start_of(&stillborn).await?;
    let creation = bench.settles().await?;
    assert_eq!((creation.deleted(), creation.created().len()), (vec![&*stillborn], 3));
    for machine in bench.demo().owned(Kind::MACHINE).await? {
        assert_eq!([machine.condition("EtcdMemberHealthy"), machine.condition("EtcdPodHealthy")], [&Value::Null; 2]);
    }

    // Without the annotation, the older Machine would go first.
    let (writer, old) = (bench.lab.start_writer("demo").await?, bench.machines().await?);
    bench.annotate(Kind::MACHINE, &old[1], "cluster.x-k8s.io/delete-machine", Some("")).await?;
    bench.demo().edit(json!({"version": NEW})).await?;
    let upgrade = bench.settles().await?;
    assert_eq!((upgrade.deleted(), upgrade.fewest_machines, upgrade.most_machines), (vec![&*old[1], &*old[0]], 2, 3));
    assert_eq!(bench.cluster_configuration().await?["etcd"], etcd.configuration());

    let upgraded = bench.machines().await?;
    bench.annotate(Kind::MACHINE, &upgraded[0], REMEDIATE, Some("")).await?;
    bench.machine_beyond(&upgraded).await?;
    assert_eq!(bench.settles().await?.deleted(), [&upgraded[0]]);

    let writes = writer.finish().await?;
    assert!(writes.acknowledged > 0 && writes.lost == 0, "{writes:?}");
    for secret in given {
        assert!(secrets.get(secret.name()).await? == secret, "{} changed", secret.name());
    }
    only_a_live_host_is_confirmed(&bench).await?;
    bench.finish().await
}

/// The probe before a release. No port-forward reaches the Nodes `beating` and `dead`, but the first renews its Lease.
async fn only_a_live_host_is_confirmed(bench: &Bench) -> Result<()> {
    let kubeconfig = bench.lab.objects(Kind::SECRET).get("demo-kubeconfig").await?.secret("value").unwrap();
    let connection = Connection::open(std::str::from_utf8(kubeconfig.as_ref())?, None, &Gate::open(), || {})?;
    let leases = Objects::namespaced(&bench.lab.workload_client("demo").await?, Kind::LEASE, "kube-node-lease");
    let renewed = || json!({"renewTime": format!("{:.6}", jiff::Timestamp::now())});
    for node in ["beating", "dead"] {
        leases.create(json!({"metadata": {"name": node}, "spec": renewed()})).await?;
    }
    let confirm = async |nodes: &[&str]| {
        let servers: Vec<_> = nodes.iter().map(|node| ((*node).to_owned(), 6443)).collect();
        connection.confirm_api_server(&servers).await
    };
    let kubelet = async {
        let mut heartbeats = tokio::time::interval(Duration::from_secs(1));
        loop {
            heartbeats.tick().await;
            leases.patch("beating", json!({"spec": renewed()})).await?;
        }
    };
    let (one_alive, none_alive) = tokio::select! {
        outcomes = async { tokio::join!(confirm(&["dead", "beating"]), confirm(&["dead"])) } => outcomes,
        failure = kubelet => return failure,
    };
    assert_eq!(one_alive, Ok(()));
    assert!(none_alive.as_ref().is_err_and(|cause| cause.ends_with("Lease is not renewed")), "{none_alive:?}");
    Ok(())
}
