//! The bootstrap provider's `KubeadmConfigSpec`, carried as JSON so that its new fields need no release of ours.
//!
//! The fields that this release knows are listed in `fields.rs`. From that list come the CRDs' schema, which checks types,
//! and an admission policy, which checks names.

mod fields;
mod policy;
mod schema;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::policy::admission_policy;
use crate::names::label;

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KubeadmConfigSpec(pub Map<String, Value>);

/// Files and commands can hold secrets, so a log gets none of it.
impl std::fmt::Debug for KubeadmConfigSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("KubeadmConfigSpec(..)")
    }
}

/// Whether a Machine starts the cluster or joins it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Init,
    Join,
}

impl Form {
    pub fn section(self) -> &'static str {
        match self {
            Form::Init => "initConfiguration",
            Form::Join => "joinConfiguration",
        }
    }
}

/// The values of `clusterConfiguration.encryptionAlgorithm`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum KeyAlgorithm {
    #[default]
    #[serde(rename = "RSA-2048")]
    Rsa2048,
    #[serde(rename = "RSA-3072")]
    Rsa3072,
    #[serde(rename = "RSA-4096")]
    Rsa4096,
    #[serde(rename = "ECDSA-P256")]
    EcdsaP256,
    #[serde(rename = "ECDSA-P384")]
    EcdsaP384,
}

impl KubeadmConfigSpec {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn at(&self, path: &[&str]) -> Option<&Value> {
        let (first, rest) = path.split_first()?;
        rest.iter().try_fold(self.0.get(*first)?, |value, key| value.get(key)).filter(|value| !value.is_null())
    }

    /// A field of `clusterConfiguration`.
    pub fn cluster_setting(&self, key: &str) -> Option<&Value> {
        self.at(&["clusterConfiguration", key])
    }

    pub fn has_external_etcd(&self) -> bool {
        self.at(&["clusterConfiguration", "etcd", "external"]).is_some()
    }

    /// `clusterConfiguration.etcd.local.imageTag`, unless it is unset or empty.
    pub fn etcd_image_tag(&self) -> Option<&str> {
        self.at(&["clusterConfiguration", "etcd", "local", "imageTag"])?.as_str().filter(|tag| !tag.is_empty())
    }

    /// The form of a Machine's own config. An old join config may lack `controlPlane`, but never has an init section.
    pub fn form(&self) -> Form {
        let joins = self.at(&["joinConfiguration", "controlPlane"]).is_some()
            || (self.at(&["joinConfiguration", "discovery"]).is_some() && self.at(&["initConfiguration"]).is_none());
        if joins { Form::Join } else { Form::Init }
    }

    /// Whether kubeadm gives a Node of this config the control-plane taint. No list at all means that it does.
    pub fn taints_node(&self) -> bool {
        let taints = self.at(&[self.form().section(), "nodeRegistration", "taints"]).and_then(Value::as_array);
        taints.is_none_or(|taints| taints.iter().any(is_control_plane_taint))
    }

    /// Where the API server of a Machine with this config listens.
    pub fn api_server_port(&self) -> u16 {
        let port = match self.form() {
            Form::Init => self.at(&["initConfiguration", "localAPIEndpoint", "bindPort"]),
            Form::Join => self.at(&["joinConfiguration", "controlPlane", "localAPIEndpoint", "bindPort"]),
        };
        port.and_then(|port| u16::try_from(port.as_u64()?).ok()).filter(|port| *port != 0).unwrap_or(6443)
    }

    /// The size at which a stacked etcd member of this config raises NOSPACE.
    pub fn etcd_quota(&self) -> u64 {
        let flags = self.at(&["clusterConfiguration", "etcd", "local", "extraArgs"]).and_then(Value::as_array);
        let flag = flags
            .into_iter()
            .flatten()
            .rfind(|flag| flag.get("name").is_some_and(|name| name == "quota-backend-bytes"));
        let quota = flag.and_then(|flag| flag.get("value")?.as_str()?.parse().ok());
        quota.filter(|quota| *quota > 0).unwrap_or(2 << 30)
    }

    pub fn key_algorithm(&self) -> KeyAlgorithm {
        let named = self.cluster_setting("encryptionAlgorithm");
        named.and_then(|name| KeyAlgorithm::deserialize(name).ok()).unwrap_or_default()
    }

    pub fn ca_validity_days(&self) -> i64 {
        self.cluster_setting("caCertificateValidityPeriodDays").and_then(Value::as_i64).unwrap_or(3650)
    }
}

pub(crate) fn is_control_plane_taint(taint: &Value) -> bool {
    let has = |field: &str, value: &str| taint.get(field).is_some_and(|own| own == value);
    has("key", label::NODE_ROLE_CONTROL_PLANE) && has("effect", "NoSchedule")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_taint_is_expected_unless_the_machines_own_section_lists_others() {
        let taint = json!({"key": label::NODE_ROLE_CONTROL_PLANE, "effect": "NoSchedule"});
        let cases = [
            (json!({}), true),
            (json!({"initConfiguration": {"nodeRegistration": {"taints": []}}}), false),
            (json!({"initConfiguration": {"nodeRegistration": {"taints": [taint]}}}), true),
            (json!({"joinConfiguration": {"controlPlane": {}, "nodeRegistration": {"taints": [{"key": "x"}]}}}), false),
            (json!({"joinConfiguration": {"nodeRegistration": {"taints": []}}}), true),
        ];
        for (spec, expected) in cases {
            assert_eq!(KubeadmConfigSpec::deserialize(&spec).unwrap().taints_node(), expected, "{spec}");
        }
    }
}
