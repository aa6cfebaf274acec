//! Backups are stored data. Each format that a release has written stays here as it was, and must be read whole.

use quorate_backup::Contents;
use serde_json::json;

#[test]
fn format_1_is_read_whole() {
    let stored = json!({
        "manifest": {
            "format": 1, "id": "20270115T090000Z-1a2b3c4d-scheduled", "namespace": "default", "cluster": "demo", "revision": 274,
            "kubernetesVersion": "v1.34.3", "etcdVersion": "3.6.5", "sizeBytes": 299_040, "databaseSha256": "aa",
            "storedBytes": 40_140, "storedSha256": "bb", "contentsSha256": "", "recipients": ["age1x"],
        },
        "build": {
            "version": "v1.34.3",
            "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "LabMachineTemplate", "name": "demo"},
            "template": {"version": "v1alpha1", "metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}, "spec": {"size": 2}},
            "kubeadmConfigSpec": {"preKubeadmCommands": ["true"]},
        },
        "clusterConfiguration": {"clusterName": "demo"},
        "secrets": {"demo-ca": {"type": "cluster.x-k8s.io/secret", "data": {"tls.crt": "eA=="}}},
    });
    assert_eq!(json!(serde_json::from_value::<Contents>(stored.clone()).unwrap()), stored);
}
