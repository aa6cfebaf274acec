//! The parts of the CRD that belong to no one field: rules across fields, columns, subresources and labels.

use kube_core::CustomResourceExt;
use serde_json::{Value, json};

use super::{QuorateControlPlane, QuorateControlPlaneTemplate};

const CLUSTER_CONFIGURATION: &str = "?kubeadmConfigSpec.?clusterConfiguration";
const VERSION: &str = "/spec/versions/0";
const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";
const RULES: &str = "x-kubernetes-validations";

/// The QuorateControlPlane CRD, as shipped.
pub fn crd() -> Value {
    let scale = json!({
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    });
    let additions = [
        (VERSION, "subresources", json!({"status": {}, "scale": scale})),
        (VERSION, "additionalPrinterColumns", columns()),
        unobserved_status(),
        (SCHEMA, RULES, json!([one_minor_at_a_time()])),
        (&format!("{SCHEMA}/properties/spec"), RULES, spec_rules()),
    ];
    finished(json!(QuorateControlPlane::crd()), additions)
}

/// The QuorateControlPlaneTemplate CRD, as shipped.
pub fn template_crd() -> Value {
    let unchanged = "has(self.spec) == has(oldSelf.spec) && (!has(self.spec) || self.spec == oldSelf.spec)";
    let immutable =
        rule(".spec", unchanged, "cannot be changed: make another template, and name it in the ClusterClass");
    let template = format!("{SCHEMA}/properties/spec/properties/template");
    finished(json!(QuorateControlPlaneTemplate::crd()), [(template.as_str(), RULES, json!([immutable]))])
}

/// kstatus, which Flux uses, calls an object without a status Current. This default makes it InProgress until the controller has
/// seen the object.
pub(crate) fn unobserved_status() -> (&'static str, &'static str, Value) {
    ("/spec/versions/0/schema/openAPIV3Schema/properties/status", "default", json!({"observedGeneration": -1}))
}

/// Adds our labels and `additions` to a generated CRD. Each addition is a parent's JSON pointer, a key and its value.
pub(crate) fn finished<'a>(mut crd: Value, additions: impl IntoIterator<Item = (&'a str, &'a str, Value)>) -> Value {
    // clusterctl move sees only CRDs with the last of these, and adds it only to those that it installs itself.
    let labels = json!({
        "cluster.x-k8s.io/v1beta2": "v1alpha1",
        "cluster.x-k8s.io/provider": "control-plane-quorate",
        "clusterctl.cluster.x-k8s.io": "",
    });
    for (parent, key, value) in [("/metadata", "labels", labels)].into_iter().chain(additions) {
        if let Some(Value::Object(parent)) = crd.pointer_mut(parent) {
            parent.insert(key.to_owned(), value);
        }
    }
    tidy(&mut crd);
    crd
}

/// Drops `nullable` and null defaults, so that a null is pruned as in any other CRD, and joins the lines of doc comments.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.remove("nullable");
            fields.retain(|key, value| key != "default" || !value.is_null());
            if let Some(Value::String(description)) = fields.get_mut("description") {
                *description = description.replace('\n', " ");
            }
            if let Some(Value::Array(choices)) = fields.get_mut("enum") {
                choices.retain(|choice| !choice.is_null());
            }
            fields.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        _ => {}
    }
}

fn columns() -> Value {
    let condition = |kind: &str, field: &str| format!(".status.conditions[?(@.type==\"{kind}\")].{field}");
    let columns = [
        ("Cluster", "string", 0, r".metadata.labels['cluster\.x-k8s\.io/cluster-name']".to_owned()),
        ("Available", "string", 0, condition("Available", "status")),
        ("Desired", "integer", 0, ".spec.replicas".to_owned()),
        ("Current", "integer", 0, ".status.replicas".to_owned()),
        ("Ready", "integer", 0, ".status.readyReplicas".to_owned()),
        ("Up-to-date", "integer", 0, ".status.upToDateReplicas".to_owned()),
        ("Version", "string", 0, ".spec.version".to_owned()),
        ("State", "string", 0, condition("Settled", "reason")),
        ("Age", "date", 0, ".metadata.creationTimestamp".to_owned()),
        ("Initialized", "boolean", 1, ".status.initialization.controlPlaneInitialized".to_owned()),
        ("Message", "string", 1, condition("Settled", "message")),
    ];
    let column =
        |(name, kind, priority, path)| json!({"name": name, "type": kind, "priority": priority, "jsonPath": path});
    columns.into_iter().map(column).collect()
}

fn rule(field: &str, rule: &str, message: &str) -> Value {
    json!({"fieldPath": field, "rule": rule, "message": message})
}

/// The CEL rule that forbids skipping a minor version. Returning to the version that still runs is always allowed,
/// because that undoes a mistaken edit.
fn one_minor_at_a_time() -> Value {
    let major = |version: &str| format!("{version}.find('[0-9]+')");
    let minor = |version: &str| format!("int({version}.split('.')[1])");
    let (new, old) = ("self.spec.version", "oldSelf.spec.version");
    let test = format!(
        "!{new}.matches(r'^v?[0-9]{{1,9}}\\.[0-9]{{1,9}}\\.') || {new} == {old} \
         || oldSelf.?status.?version.orValue('') in [{new}, 'v' + {new}] \
         || ({} == {} && {} <= {} + 1)",
        major(new),
        major(old),
        minor(new),
        minor(old),
    );
    rule(".spec.version", &test, "cannot skip a minor version: go up one minor at a time")
}

fn spec_rules() -> Value {
    let settings = format!("self.{CLUSTER_CONFIGURATION}");
    let path = ".kubeadmConfigSpec.clusterConfiguration";
    let external = format!("{CLUSTER_CONFIGURATION}.?etcd.?external.hasValue()");
    let surge = "self.rollout.strategy.rollingUpdate.maxSurge";
    // The API server can bound the cost of comparing two fields, but not two optionals.
    let immutable = |field: &str| {
        let is_set = format!("{CLUSTER_CONFIGURATION}.?{field}.hasValue()");
        let test = format!(
            "self.{is_set} == oldSelf.{is_set} && (!self.{is_set} || self{path}.{field} == oldSelf{path}.{field})"
        );
        rule(&format!("{path}.{field}"), &test, "cannot be changed: keep the value that the cluster was created with")
    };
    json!([
        rule(".replicas", "self.replicas > 0", "must be at least 1; to remove the control plane, delete its Cluster"),
        rule(
            ".replicas",
            &format!("self.replicas <= 0 || self.replicas % 2 == 1 || self.{external}"),
            "must be odd (1, 3, 5) while etcd runs on the control-plane Machines",
        ),
        rule(
            ".rollout.strategy.rollingUpdate.maxSurge",
            &format!(
                "self.replicas >= 3 || !self.?rollout.?strategy.?rollingUpdate.?maxSurge.hasValue() \
                 || (type({surge}) == int ? {surge} != 0 : {surge} != '0')"
            ),
            "0 needs at least 3 replicas: set maxSurge to 1, or spec.replicas to 3",
        ),
        rule(
            &format!("{path}.etcd"),
            &format!("!(self.{external} && {settings}.?etcd.?local.hasValue())"),
            "set local or external, not both",
        ),
        rule(
            &format!("{path}.etcd"),
            &format!("self.{external} == oldSelf.{external}"),
            "cannot be changed between local and external",
        ),
        immutable("controlPlaneEndpoint"),
        immutable("certificatesDir"),
        immutable("caCertificateValidityPeriodDays"),
        rule(
            &format!("{path}.certificateValidityPeriodDays"),
            &format!(
                "{settings}.?certificateValidityPeriodDays.orValue(0) \
                 <= {settings}.?caCertificateValidityPeriodDays.orValue(3650)"
            ),
            "must not be above caCertificateValidityPeriodDays",
        ),
        rule(
            ".rollout.before.certificatesExpiryDays",
            &format!(
                "self.?rollout.?before.?certificatesExpiryDays.orValue(0) \
                 < {settings}.?certificateValidityPeriodDays.orValue(365)"
            ),
            "must be below certificateValidityPeriodDays (365 unless set), or new Machines would be replaced at once",
        ),
    ])
}
