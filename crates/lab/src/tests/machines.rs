use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{DEADLINE, VERSION, boot_two_machines, create_labelled_machine, wait_for_pods};
use crate::address::{Address, port};
use crate::folder::write_private;
use crate::probe::Probe;
use crate::process::Launch;
use crate::{Fault, Kind, Lab, Object, Objects, Options};

#[tokio::test]
async fn machines_show_their_faults_and_are_deleted_in_order() {
    let lab = Lab::start(Options::default()).await.unwrap();
    boot_two_machines(&lab).await.unwrap();
    port_forward_reaches_a_pod_or_reports_a_refusal(&lab).await;
    kubectl_forwards_a_port(&lab).await;
    an_absent_kubelet_makes_its_node_unknown(&lab).await;
    a_worker_has_a_node_while_it_has_power(&lab).await;
    lost_status_comes_back(&lab).await;
    deletion_waits_for_the_hook(&lab).await;
}

async fn port_forward_reaches_a_pod_or_reports_a_refusal(lab: &Lab) {
    lab.inject("second", Fault::ApiserverDown).await.unwrap();
    wait_for_pods(lab, 7).await.unwrap();
    let pods = Api::<Pod>::namespaced(lab.workload_client("demo").await.unwrap(), "kube-system");

    let mut tunnel = pods.portforward("etcd-ip-second", &[2381]).await.unwrap();
    let (mut stream, mut reply) = (tunnel.take_stream(2381).unwrap(), [0; 12]);
    stream.write_all(b"GET /health HTTP/1.1\r\nHost: etcd\r\n\r\n").await.unwrap();
    stream.read_exact(&mut reply).await.unwrap();
    assert_eq!(&reply, b"HTTP/1.1 200");

    let mut tunnel = pods.portforward("kube-apiserver-ip-second", &[6443]).await.unwrap();
    let error = tunnel.take_error(6443).unwrap().await.unwrap();
    assert!(error.contains("refused"), "{error}");
}

/// It speaks SPDY, with compressed headers and a pair of streams for each connection.
async fn kubectl_forwards_a_port(lab: &Lab) {
    let kubeconfig = lab.objects(Kind::SECRET).get("demo-kubeconfig").await.unwrap().secret("value").unwrap();
    let address = Address::claim().unwrap();
    let args = format!("port-forward --namespace=kube-system --address={address} etcd-ip-second {}:2381", port::HEALTH);
    let mut args: Vec<_> = args.split(' ').map(String::from).collect();
    args.push(format!("--kubeconfig={}", write_private(&lab.dir().join("state"), "demo", &kubeconfig).unwrap()));
    args.push(format!("--cache-dir={}", lab.dir().join("state/kubectl").display()));
    let launch = Launch::go(lab.host.programs.kubectl.clone(), args, lab.host.log("kubectl"));
    let (kubectl, health) =
        (lab.host.processes.spawn(&launch).unwrap(), Probe::Http(address.socket(port::HEALTH), "/health"));
    health.wait_for_start("kubectl", &kubectl).await.unwrap();
    assert!(health.passes().await);
}

async fn an_absent_kubelet_makes_its_node_unknown(lab: &Lab) {
    let machines = lab.objects(Kind::MACHINE);
    lab.inject("second", Fault::KubeletDown).await.unwrap();
    let unknown = |it: &Value| it.condition("NodeReady")["reason"] == "NodeReadyUnknown";
    machines.wait_for_one("second", "an unknown Node", DEADLINE, unknown).await.unwrap();
    lab.clear("second", Fault::KubeletDown).await.unwrap();
    machines.wait_for_one("second", "recovery", DEADLINE, |it| it.is_true("Ready")).await.unwrap();
}

async fn a_worker_has_a_node_while_it_has_power(lab: &Lab) {
    let machines = lab.objects(Kind::MACHINE);
    create_labelled_machine(lab, "worker", VERSION, json!({})).await.unwrap();
    machines.wait_for_one("worker", "a Node", DEADLINE, |it| it.is_true("Ready")).await.unwrap();
    lab.inject("worker", Fault::PowerOff).await.unwrap();
    let unknown = |it: &Value| it.condition("NodeReady")["status"] == "Unknown";
    machines.wait_for_one("worker", "an unknown Node", DEADLINE, unknown).await.unwrap();
    machines.delete("worker").await.unwrap();
    let nodes = Objects::all(&lab.workload_client("demo").await.unwrap(), Kind::NODE);
    nodes.wait_until_gone("ip-worker", DEADLINE).await.unwrap();
}

async fn lost_status_comes_back(lab: &Lab) {
    for kind in [Kind::CLUSTER, Kind::LAB_CLUSTER, Kind::KUBEADM_CONFIG, Kind::LAB_MACHINE, Kind::MACHINE] {
        for object in lab.objects(kind).list().await.unwrap() {
            lab.objects(kind).patch_status(object.name(), json!({"status": null})).await.unwrap();
        }
    }
    let restored = |all: &[Value]| all.iter().all(|it| it.is_true("Ready") && it["status"]["nodeRef"].is_object());
    lab.objects(Kind::MACHINE).wait_for("status", DEADLINE, restored).await.unwrap();
    let initialized = |it: &Value| it.is_true("ControlPlaneInitialized");
    lab.objects(Kind::CLUSTER).wait_for_one("demo", "status", DEADLINE, initialized).await.unwrap();
}

async fn deletion_waits_for_the_hook(lab: &Lab) {
    let machines = lab.objects(Kind::MACHINE);
    let hook =
        |value| json!({"metadata": {"annotations": {"pre-terminate.delete.hook.machine.cluster.x-k8s.io/a": value}}});
    machines.patch("second", hook(Some(""))).await.unwrap();
    machines.delete("second").await.unwrap();
    let held = |it: &Value| it.condition("Deleting")["reason"] == "WaitingForPreTerminateHook";
    machines.wait_for_one("second", "the hook", DEADLINE, held).await.unwrap();
    assert!(!lab.objects(Kind::LAB_MACHINE).get("second").await.unwrap().is_deleting());

    let watcher = lab.watch("demo").await.unwrap();
    let member = watcher.members().into_iter().find(|it| it.name == "ip-second").unwrap();
    remove_member(lab, member.id).await;
    machines.patch("second", hook(None)).await.unwrap();
    machines.wait_until_gone("second", DEADLINE).await.unwrap();
    for kind in [Kind::LAB_MACHINE, Kind::KUBEADM_CONFIG] {
        assert_eq!(lab.objects(kind).find("second").await.unwrap(), None);
    }
    let nodes = Objects::all(&lab.workload_client("demo").await.unwrap(), Kind::NODE);
    nodes.wait_until_gone("ip-second", DEADLINE).await.unwrap();
    watcher.check().await.unwrap();
}

/// etcd refuses for a while after a join.
async fn remove_member(lab: &Lab, id: u64) {
    let mut remove = tokio::process::Command::from(lab.etcdctl("first").unwrap().command());
    remove.args(["member", "remove", &format!("{id:x}")]);
    let removing = async { while !remove.output().await.unwrap().status.success() {} };
    tokio::time::timeout(DEADLINE, removing).await.unwrap();
}
