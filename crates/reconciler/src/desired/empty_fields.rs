//! An empty field of a kubeadm config means that it is not set, as it did in Cluster API's v1beta1.
//!
//! The bootstrap provider's v1beta2 refuses most empty fields. A ClusterClass leaves them behind all the same: its
//! template needs each section that a patch writes into, even when that patch is not enabled, and a variable may be "".

use serde_json::{Map, Value};

/// Named one by one, so that a misspelt section is still refused. Not among them are those that mean something when
/// empty: `taints`, `controlPlane` and `external`.
const SECTIONS: [&str; 44] = [
    "clusterConfiguration",
    "apiServer",
    "controllerManager",
    "scheduler",
    "dns",
    "etcd",
    "local",
    "extraArgs",
    "extraVolumes",
    "extraEnvs",
    "certSANs",
    "serverCertSANs",
    "peerCertSANs",
    "featureGates",
    "initConfiguration",
    "joinConfiguration",
    "nodeRegistration",
    "kubeletExtraArgs",
    "ignorePreflightErrors",
    "localAPIEndpoint",
    "bootstrapTokens",
    "usages",
    "groups",
    "skipPhases",
    "patches",
    "timeouts",
    "discovery",
    "bootstrapToken",
    "caCertHashes",
    "files",
    "diskSetup",
    "partitions",
    "filesystems",
    "extraOpts",
    "mounts",
    "bootCommands",
    "preKubeadmCommands",
    "postKubeadmCommands",
    "users",
    "sshAuthorizedKeys",
    "ntp",
    "servers",
    "ignition",
    "containerLinuxConfig",
];

pub(crate) fn remove(fields: &mut Map<String, Value>) {
    fields.retain(|key, field| {
        match field {
            Value::Null => return false,
            // A flag or a variable may be set to nothing.
            Value::String(text) => return !text.is_empty() || key == "value",
            // The keys of an auth provider's config are the user's own.
            Value::Object(inner) if key != "config" => remove(inner),
            Value::Array(items) => items.iter_mut().filter_map(Value::as_object_mut).for_each(remove),
            _ => {}
        }
        let is_empty = field.as_object().is_some_and(Map::is_empty) || field.as_array().is_some_and(Vec::is_empty);
        !(is_empty && SECTIONS.contains(&key.as_str()))
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn empty_fields_go_unless_they_mean_something_or_are_unknown() {
        let meant = json!({
            "clusterConfiguration": {"etcd": {"external": {}}, "scheduler": {"extraArgs": [{"name": "a", "value": ""}]}},
            "joinConfiguration": {"controlPlane": {}, "nodeRegistration": {"taints": []}},
            "mounts": [["a", ""]], "users": [{"name": "u"}], "misspelt": [],
        });
        let mut config = meant.clone();
        config["clusterConfiguration"]["dns"] = json!({"imageTag": "", "imageRepository": null});
        config["initConfiguration"] = json!({"nodeRegistration": {"kubeletExtraArgs": []}});
        config["users"][0]["sshAuthorizedKeys"] = json!([]);
        remove(config.as_object_mut().unwrap());
        assert_eq!(config, meant);
    }
}
