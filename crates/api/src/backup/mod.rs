//! The QuorateBackupPolicy resource. Doc comments on fields are the text of `kubectl explain`.

#![allow(clippy::doc_markdown, reason = "backticks would show in kubectl explain")]

mod id;

use jiff::Timestamp;
use kube_core::CustomResourceExt;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::id::{BackupId, Cause};
use crate::condition::{Conditions, ControlPlaneCondition, Reason};
use crate::control_plane::{LabelSelector, finished, unobserved_status};
use crate::meta::{Meta, Object};

/// A QuorateBackupPolicy as an [`Object`], like the other objects that Quorate reads.
pub type BackupPolicy = Object<QuorateBackupPolicySpec, QuorateBackupPolicyStatus>;

/// Which clusters are backed up, how often, and where to.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "controlplane.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "QuorateBackupPolicy",
    plural = "quoratebackuppolicies",
    namespaced,
    shortname = "qbp",
    category = "cluster-api",
    status = "QuorateBackupPolicyStatus",
    doc = "QuorateBackupPolicy stores encrypted snapshots of clusters' etcd in an S3 bucket, with the Secrets that a restore needs. Whoever may create one can read those clusters' keys.",
    crates(kube_core = "::kube_core")
)]
#[serde(rename_all = "camelCase")]
pub struct QuorateBackupPolicySpec {
    /// The Clusters to back up. {} is all of them.
    pub cluster_selector: LabelSelector,
    /// The namespaces of those Clusters, in place of the policy's own. Only a policy in Quorate's namespace may set it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// The longest time between two backups of a cluster. Each cluster has its own moment within it.
    #[serde(default = "number::<3600>", deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 60))]
    pub interval_seconds: u32,
    /// Whether a QuorateControlPlane's rollout waits for a backup that is newer than the change.
    #[serde(default = "yes")]
    pub before_rollout: bool,
    /// Where backups are stored.
    pub s3: S3,
    /// The age public keys, each like age1..., to which backups are encrypted. Any one of their private keys opens a backup.
    #[schemars(length(min = 1, max = 20), inner(length(max = 4096)))]
    pub age_recipients: Vec<String>,
    /// Which backups are kept. The newest always is.
    #[serde(default)]
    pub retention: Retention,
}

fn number<const N: u32>() -> u32 {
    N
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3 {
    /// The server's URL without the bucket, such as https://s3.eu-west-1.amazonaws.com. The control-plane hosts must reach it too.
    #[schemars(length(max = 512), pattern(r"^https?://[^/?#@\s]+/?$"))]
    pub endpoint: String,
    /// The region for which requests are signed.
    #[serde(default = "default_region")]
    #[schemars(length(min = 1, max = 64), pattern("^[A-Za-z0-9_-]+$"))]
    pub region: String,
    /// The bucket, which must exist.
    #[schemars(length(min = 3, max = 255), pattern("^[A-Za-z0-9][A-Za-z0-9._-]+$"))]
    pub bucket: String,
    /// The folder within the bucket, such as fleet/eu. Give each management cluster its own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256), pattern("^(/?[A-Za-z0-9_-][A-Za-z0-9._-]*(/[A-Za-z0-9_-][A-Za-z0-9._-]*)*/?)?$"))]
    pub prefix: String,
    /// Puts the bucket into the host name, and not into the path.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub virtual_hosted_style: bool,
    /// A Secret in the policy's namespace with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. It may also have
    /// AWS_SESSION_TOKEN, and ca.crt for a server with a private CA.
    pub credentials_secret_ref: SecretName,
}

fn default_region() -> String {
    "us-east-1".to_owned()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Retention {
    /// Keeps the newest backup of each of the last hours that have one, for this many hours.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 0, max = 1000))]
    pub hourly: u32,
    /// Keeps the newest backup of each of the last days that have one, for this many days.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 0, max = 1000))]
    pub daily: u32,
    /// Keeps the newest backup of each of the last weeks that have one, for this many weeks.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 0, max = 1000))]
    pub weekly: u32,
}

impl Default for Retention {
    fn default() -> Retention {
        Retention { hourly: 24, daily: 7, weekly: 4 }
    }
}

/// The bucket is the record. If this is lost, it is read from there again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuorateBackupPolicyStatus {
    /// Ready is True while every selected cluster that has started has a backup, and no latest attempt has failed.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Conditions,
    /// The metadata.generation that this status was computed for, or -1 until Quorate has seen the object.
    #[serde(deserialize_with = "crate::number::observed_generation", skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The selected clusters.
    pub clusters: Vec<ClusterBackups>,
}

/// What is known of one cluster's backups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterBackups {
    /// The Cluster's namespace.
    pub namespace: String,
    /// The Cluster's name.
    pub name: String,
    /// The Cluster's UID.
    pub uid: String,
    /// Whether the bucket has been listed for this cluster.
    pub bucket_listed: bool,
    /// Tells this cluster's backups from those of an earlier cluster of the same name. Unset until the cluster has answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<String>,
    /// The id of the newest good backup, which starts with its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<String>,
    /// The control plane's metadata.generation when the last backup began.
    #[serde(deserialize_with = "crate::number::optional", skip_serializing_if = "Option::is_none")]
    pub control_plane_generation: Option<i64>,
    /// The last value of the Cluster's annotation quorate-backup-request that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The backup that was made for that request. Unset if it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_backup: Option<String>,
    /// Why the latest attempt failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Why this cluster cannot be backed up at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
}

impl ClusterBackups {
    /// An entry for a cluster of which nothing is known yet.
    pub fn of(cluster: &Meta) -> ClusterBackups {
        let (namespace, name, uid) = (cluster.namespace.clone(), cluster.name.clone(), cluster.uid.clone());
        ClusterBackups { namespace, name, uid, ..ClusterBackups::default() }
    }

    /// When the newest good backup was taken.
    pub fn latest_time(&self) -> Option<Timestamp> {
        Some(self.latest.as_ref()?.parse::<BackupId>().ok()?.time)
    }
}

impl BackupPolicy {
    /// The stored status of this Cluster's backups.
    pub fn entry(&self, cluster: &Meta) -> Option<&ClusterBackups> {
        self.status.clusters.iter().find(|entry| entry.uid == cluster.uid)
    }

    /// Whether it backs this Cluster up. `own_namespace` is Quorate's. Only the policy's controller reads namespaces' labels, so
    /// for a `namespaceSelector` this goes by the status.
    pub fn covers(&self, cluster: &Meta, own_namespace: &str) -> bool {
        self.may_cover(cluster, own_namespace)
            && (self.spec.namespace_selector.is_none() || self.entry(cluster).is_some())
    }

    /// As [`Self::covers`], assuming that a `namespaceSelector` matches the Cluster's namespace.
    pub fn may_cover(&self, cluster: &Meta, own_namespace: &str) -> bool {
        let required_namespace =
            if self.spec.namespace_selector.is_some() { own_namespace } else { &cluster.namespace };
        self.metadata.namespace == required_namespace
            && !self.metadata.is_deleting()
            && self.spec.cluster_selector.matches(&cluster.labels)
    }

    /// Why the policy is not valid, according to its stored status.
    pub fn fault(&self) -> Option<&str> {
        let ready = self.status.conditions.get(ControlPlaneCondition::Ready.as_str())?;
        (ready.reason == Reason::InvalidPolicy.as_str()).then_some(&ready.message)
    }
}

/// The CRD, as shipped.
pub fn crd() -> Value {
    let ready = |field: &str| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    let columns = json!([
        {"name": "Bucket", "type": "string", "jsonPath": ".spec.s3.bucket"},
        {"name": "Interval", "type": "integer", "jsonPath": ".spec.intervalSeconds"},
        {"name": "State", "type": "string", "jsonPath": ready("reason")},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "priority": 1, "jsonPath": ready("message")},
    ]);
    // The refusal of a pattern would quote the value, which may be a private key.
    let public_keys = json!([{
        "rule": "self.all(key, key.startsWith('age1'))",
        "message": "must be public keys, which start with age1. If you have pasted a private key, make a new one",
    }]);
    let additions = [
        (
            "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/ageRecipients",
            "x-kubernetes-validations",
            public_keys,
        ),
        ("/spec/versions/0", "additionalPrinterColumns", columns),
        unobserved_status(),
        // No Cluster owns it, so clusterctl move must be told to take it along.
        ("/metadata/labels", "clusterctl.cluster.x-k8s.io/move", json!("")),
    ];
    finished(json!(QuorateBackupPolicy::crd()), additions)
}
