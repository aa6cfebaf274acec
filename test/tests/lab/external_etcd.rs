//! Two replicas, with an etcd that is not theirs.

use anyhow::Result;
use quorate_lab::{Fault, Kind, Lab, NEXT_MACHINE, Object, Options};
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
    bench.finish().await
}
