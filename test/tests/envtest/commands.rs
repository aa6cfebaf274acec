//! `quorate plan` and `quorate status` where no workload cluster answers.

use anyhow::Result;
use quorate_lab::{ControllerOptions, Kind, Management, Object, Options};
use quorate_test::{command, quorate, quorate_reading};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{create_template, dead_endpoint, spec, started_cluster, template_ref};

fn manifest(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "controlplane.cluster.x-k8s.io/v1alpha1", "kind": "QuorateControlPlane", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn plan_and_status_change_nothing_and_name_what_is_wrong() -> Result<()> {
    let management = Management::start(Options::default()).await?;
    let controller = management.start_controller(ControllerOptions::default()).await?;
    create_template(&management, "small").await?;
    let files = json!({"kubeadmConfigSpec": {"files": [{"path": "/a", "content": "hunter2"}]}});
    started_cluster(&management, "demo", spec(&files), dead_endpoint().await?).await?;
    controller.kill().await;
    let stored = management.objects(Kind::CONTROL_PLANE).get("demo").await?;
    let run = async |line: &str| quorate(&management, line).await;
    let plan = async |file: Value| quorate_reading(&management, "plan -f -", &file.to_string()).await;

    assert!(run("plan demo").await?.with(0)?.contains("no Machine would be created or deleted"));
    let upgrade = run("-n default plan demo --version 1.34.3").await?.with(2)?;
    for words in ["1 Machine would be replaced", "v1.33.4 -> v1.34.3", "Blocked now: No Machine is created"] {
        assert!(upgrade.contains(words) && !upgrade.contains('\u{1b}'), "{upgrade}");
    }
    assert_eq!(run("plan -A --replicas 3 -o json").await?.json(2)?["plans"][0]["creates"], 2);
    run("plan demo --version v1.35.0").await?.assert_fails_with("cannot skip a minor");
    run("plan demo --replicas 2").await?.assert_fails_with("must be odd");
    run("plan dmeo").await?.assert_fails_with("did you mean demo?");
    run("status demo -n kube-system").await?.assert_fails_with("did you mean demo -n default?");

    plan(manifest("demo", &spec(&files))).await?.with(0)?;
    let removal = plan(manifest("demo", &spec(&json!({})))).await?.with(2)?;
    assert!(removal.contains("files[/a]") && !removal.contains("hunter2"), "{removal}");
    assert!(
        plan(manifest("other", &spec(&json!({"replicas": 3})))).await?.with(2)?.contains("3 Machines would be added")
    );
    plan(manifest("demo", &spec(&json!({"replica": 3})))).await?.assert_fails_with("<stdin>:1: ");
    plan(manifest("demo", &spec(&json!({"kubeadmConfigSpec": {"file": []}}))))
        .await?
        .assert_fails_with("unknown field");
    plan(manifest("demo", &spec(&json!({"version": "${V}"})))).await?.assert_fails_with("is not filled in");
    let of_class = json!({"apiVersion": Kind::CLUSTER.api_version(), "kind": "Cluster", "metadata": {"name": "b"}, "spec": {"topology": {"version": "v1.34.3"}}});
    let beside = plan(json!({"kind": "List", "items": [manifest("demo", &spec(&files)), of_class]})).await?.with(2)?;
    assert!(beside.contains("Cluster b: it is new"), "{beside}");
    let large =
        manifest("demo", &spec(&json!({"machineTemplate": {"spec": {"infrastructureRef": template_ref("large")}}})));
    plan(large.clone()).await?.assert_fails_with("large does not exist");
    let template = json!({"kind": "LabMachineTemplate", "metadata": {"name": "large"}, "spec": {"template": {}}});
    plan(json!({"kind": "List", "items": [large, template]})).await?.with(2)?;
    assert_eq!(management.objects(Kind::CONTROL_PLANE).get("demo").await?, stored);

    // An apply leaves alone what someone else has set, and removes what it set itself.
    for (name, flag) in [("client", "--server-side=false"), ("server", "--server-side")] {
        let applied = manifest(name, &spec(&json!({"replicas": 3})));
        management.kubectl(&["apply", flag, "-f", "-"], &applied.to_string()).await?.ok()?;
        let naming = json!({"spec": {"machineNaming": {"template": "UPPER{{ .random }}"}}});
        assert!(plan(manifest(name, &spec(&json!({})))).await?.with(2)?.contains("1 Machine would be added"));
        management.objects(Kind::CONTROL_PLANE).patch(name, naming).await?;
        plan(applied).await?.assert_fails_with("lower-case");
    }

    let hostile = json!([{"type": "Settled", "status": "False", "reason": "EtcdAlarm", "message": "a\u{1b}[2J\u{9b}b", "observedGeneration": 2}]);
    management.objects(Kind::CONTROL_PLANE).patch_status("server", json!({"status": {"conditions": hostile}})).await?;
    let list = run("status -o json").await?.json(0)?;
    let order: Vec<_> =
        list["items"].items().iter().map(|it| [&it["name"], &it["state"]["level"]].map(Object::text)).collect();
    assert_eq!(order, [["demo", "down"], ["server", "troubled"], ["client", "busy"]]);
    for line in ["status server", "status server -o json", "status -A -o yaml"] {
        assert!(run(line).await?.with(0)?.contains("a [2J b"), "{line}");
    }

    let mut watch = command(&management, "status --watch")?.spawn()?;
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert!(lines.next_line().await?.unwrap().starts_with("NAME"));
    management.objects(Kind::CONTROL_PLANE).patch("client", json!({"spec": {"version": "v1.33.9"}})).await?;
    let sees_it = async { while !lines.next_line().await.unwrap().unwrap().contains("v1.33.9") {} };
    Ok(tokio::time::timeout(quorate_test::DEADLINE, sees_it).await?)
}
