use serde_json::Value;

use super::{DEADLINE, boot_two_machines, create_machine};
use crate::{Fault, Kind, Lab, Object, Options, Violation};

#[tokio::test]
async fn faults_are_excused_but_a_surge_and_a_voter_switched_off_are_caught() {
    let lab = Lab::start(Options::default()).await.unwrap();
    let watcher = lab.watch("demo").await.unwrap();
    boot_two_machines(&lab).await.unwrap();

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
