//! kube-proxy and CoreDNS, as `kubeadm init` leaves them. They are objects only: no Pod is made for them.

use serde_json::{Value, json};

use crate::programs::parse_version;
use crate::{Kind, Object};

pub(super) const DEFAULT_REPOSITORY: &str = "registry.k8s.io";
const COREFILE: &str = "\
.:53 {
    errors
    health {
       lameduck 5s
    }
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
       ttl 30
    }
    prometheus :9153
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
    cache 30 {
       disable success cluster.local
       disable denial cluster.local
    }
    loop
    reload
    loadbalance
}
";

/// The objects for `kube-system`, less those of the phases in `skipped`.
pub(super) fn objects(configuration: &Value, skipped: &[Value]) -> Vec<(Kind, Value)> {
    let runs = |phase: &str| skipped.iter().all(|it| it != "addon" && it != phase);
    let mut objects = Vec::new();
    if runs("addon/coredns") {
        let items = json!([{"key": "Corefile", "path": "Corefile"}]);
        let pod = json!({
            "containers": [{
                "name": "coredns",
                "image": coredns_image(configuration),
                "args": ["-conf", "/etc/coredns/Corefile"],
                "volumeMounts": [{"name": "config-volume", "mountPath": "/etc/coredns", "readOnly": true}],
            }],
            "volumes": [{"name": "config-volume", "configMap": {"name": "coredns", "items": items}}],
        });
        objects.push((Kind::CONFIG_MAP, json!({"metadata": {"name": "coredns"}, "data": {"Corefile": COREFILE}})));
        objects.push((Kind::DEPLOYMENT, workload("coredns", "kube-dns", &pod)));
    }
    if runs("addon/kube-proxy") {
        let tag = configuration["kubernetesVersion"].text().replace('+', "_");
        let image = format!("{}/kube-proxy:{tag}", configuration["imageRepository"].text());
        let pod = json!({"hostNetwork": true, "containers": [{"name": "kube-proxy", "image": image}]});
        objects.push((Kind::DAEMON_SET, workload("kube-proxy", "kube-proxy", &pod)));
    }
    objects
}

fn coredns_image(configuration: &Value) -> String {
    let bundled = match parse_version(configuration["kubernetesVersion"].text()) {
        Some([1, minor, _]) if minor >= 34 => "v1.12.1",
        Some([1, 33, _]) => "v1.12.0",
        _ => "v1.11.3",
    };
    let dns = &configuration["dns"];
    let repository = dns["imageRepository"].as_str().unwrap_or(configuration["imageRepository"].text());
    let folder = if repository == DEFAULT_REPOSITORY { "/coredns" } else { "" };
    format!("{repository}{folder}/coredns:{}", dns["imageTag"].as_str().unwrap_or(bundled))
}

fn workload(name: &str, app: &str, pod: &Value) -> Value {
    let labels = json!({"k8s-app": app});
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}
