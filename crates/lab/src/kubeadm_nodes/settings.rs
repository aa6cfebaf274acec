//! What a KubeadmConfig must say for these nodes, which can pull no image.

use serde_json::{Value, json};

const PATCHES: &str = "/etc/kubernetes/patches";
/// etcd 3.4 has neither `/livez` nor `/readyz`.
const ETCD_PROBES: &str = "\
spec:
  containers:
    - name: etcd
      startupProbe: {httpGet: {path: /health}}
      readinessProbe: {httpGet: {path: /health}}
      livenessProbe: {httpGet: {path: /metrics}}
";

pub(crate) fn control_plane() -> Value {
    let join = json!({"nodeRegistration": {"imagePullPolicy": "Never"}, "patches": {"directory": PATCHES}});
    let mut init = join.clone();
    // kube-proxy is privileged, and would change the host's kernel. There is no CoreDNS program to make an image of.
    init["skipPhases"] = json!(["addon/kube-proxy", "addon/coredns"]);
    json!({
        // For a tag that is no version, kubeadm writes the flags that etcd 3.4 to 3.6 all take.
        "clusterConfiguration": {"etcd": {"local": {"imageTag": "lab"}}},
        "initConfiguration": init,
        "joinConfiguration": join,
        "files": [{"path": format!("{PATCHES}/etcd+strategic.yaml"), "content": ETCD_PROBES}],
    })
}

pub(crate) fn worker() -> Value {
    json!({"joinConfiguration": {"nodeRegistration": {"imagePullPolicy": "Never"}}})
}
