//! Three replicas, and things going wrong.

use anyhow::Result;
use quorate_lab::{Fault, Kind, Object, Options};
use quorate_test::{Barrier, DEADLINE, until};
use serde_json::{Value, json};

use crate::{Bench, NEW, OLD};

const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";

#[tokio::test]
async fn an_upgrade_waits_for_an_unhealthy_member_and_survives_kills() -> Result<()> {
    let mut bench = Bench::start(3, Options::default()).await?;
    let old = bench.machines().await?;
    bench.lab.inject(&old[1], Fault::EtcdDown).await?;
    bench.demo().edit(json!({"version": NEW})).await?;
    bench.machine_has(&old[1], "EtcdPodHealthy", "False").await?;
    bench
        .demo()
        .says("Settled", "MachineNotHealthy", &format!("{} is not healthy: EtcdMemberHealthy is False", old[1]))
        .await?;
    let described = bench.lab.kubectl(&["describe", "qcp", "demo"], "").await?.ok()?;
    assert!(
        described.contains(&format!("Machine {} is not healthy: EtcdMemberHealthy is False", old[1])),
        "{described}"
    );
    assert_eq!(bench.machine_has(&old[0], "UpToDate", "False").await?["message"], "spec.version: v1.33.4 -> v1.34.3");
    let history = bench.watcher.history();
    assert!(history.created().is_empty() && history.deleted().is_empty(), "{history}");

    let trial = ["annotate", "machine", &old[0], &format!("{HOOK}-")];
    let keeps_hook = format!("'{HOOK}' in object.metadata.?annotations.orValue({{}})");
    let barrier = Barrier::raise(&bench.lab, Kind::MACHINE, "UPDATE", &keeps_hook, &trial, "").await?;
    bench.lab.clear(&old[1], Fault::EtcdDown).await?;
    bench.machine_beyond(&old).await?;
    bench.controller.restart().await?;

    // The member is gone and the hook cannot be released: the worst moment to die.
    let is_stuck = |it: &Value| it.condition("Settled")["message"].text().contains("could not release the hook");
    bench.lab.objects(Kind::CONTROL_PLANE).wait_for_one("demo", "a failed release", DEADLINE, is_stuck).await?;
    bench.controller.kill().await;
    bench.watcher.check().await?;
    assert_eq!((bench.watcher.members().len(), bench.machines().await?.len()), (3, 4));
    barrier.lift().await?;
    bench.controller.restart().await?;

    let history = bench.settles().await?;
    assert_eq!((history.created().len(), history.deleted().len(), bench.zones()), (3, 3, vec![1, 1, 1]));

    bench.demo().edit(json!({"version": OLD})).await?;
    assert!(
        bench.demo().reaches("SpecValid", "VersionGoesBack").await?.contains("an API server of v1.34.3 has served")
    );
    assert_eq!(bench.edit(json!({"version": NEW})).await?, (0, 0));
    for version in ["v1.35.0", "v1.36.0"] {
        bench
            .demo()
            .edit(json!({"version": version, "machineTemplate": {"spec": {"infrastructureRef": {"name": "absent"}}}}))
            .await?;
    }
    assert!(
        bench.demo().reaches("SpecValid", "VersionSkipsMinor").await?.contains("more than one minor above Machine")
    );
    assert_eq!(bench.watcher.history().created(), [""; 0]);
    bench.finish().await
}

#[tokio::test]
async fn each_member_is_asked_itself_and_deleted_machines_are_replaced() -> Result<()> {
    let bench = Bench::start(3, Options::default()).await?;
    let first = bench.machines().await?;
    for (fault, status) in [(Fault::Partition, "False"), (Fault::KubeletDown, "Unknown")] {
        bench.lab.inject(&first[2], fault).await?;
        bench.machine_has(&first[2], "EtcdMemberHealthy", status).await?;
        bench.demo().reaches("Settled", "MachineNotHealthy").await?;
        bench.lab.clear(&first[2], fault).await?;
        assert_eq!(bench.settles().await?.deleted(), [""; 0]);
    }

    // While the leader's host is dead, removing a healthy member would cost quorum, so its deleted Machine is held.
    // The dead Machine may go, and then the healthy one.
    let leader = bench.watcher.members().into_iter().find(|member| member.is_leader).unwrap().machine.unwrap();
    let healthy = first.iter().find(|name| **name != leader).unwrap();
    bench.lab.inject(&leader, Fault::PowerOff).await?;
    bench.lab.objects(Kind::MACHINE).delete(healthy).await?;
    bench.demo().says("Settled", "QuorumAtRisk", "1 of 2 etcd voters").await?;
    bench.lab.objects(Kind::MACHINE).delete(&leader).await?;
    let history = bench.settles().await?;
    assert_eq!((history.created().len(), bench.zones()), (2, vec![1, 1, 1]));
    assert!(history.created().iter().all(|name| first.iter().all(|old| old != name)));

    // A learner that no Machine added. etcd refuses it for a few seconds after a join.
    let etcdctl = bench.lab.etcdctl(&bench.machines().await?[0])?;
    let add = ["member", "add", "orphan", "--learner", "--peer-urls", "https://127.0.0.1:1"];
    until("etcd to take a learner", async || Ok(etcdctl.command().args(add).output()?.status.success().then_some(())))
        .await?;
    let is_removal = |event: &Value| event["reason"] == "RemoveStrayMember";
    bench
        .lab
        .objects(Kind::EVENT)
        .wait_for("the orphaned member's removal", DEADLINE, |events| events.iter().any(is_removal))
        .await?;
    bench.settles().await?;
    bench.finish().await
}
