//! The CRDs of the stand-in for Cluster API and of the lab's infrastructure provider.

mod schema;

use anyhow::Result;
use serde_json::{Value, json};

use crate::Kind;

/// clusterctl moves only the kinds whose CRD has this label.
pub(crate) const CLUSTERCTL_LABEL: &str = "clusterctl.cluster.x-k8s.io";
const READY: &str = r#".status.conditions[?(@.type=="Ready")].status"#;

pub(crate) fn stand_in() -> Result<Vec<Value>> {
    let available = r#".status.conditions[?(@.type=="Available")].status"#;
    let machine_columns = [
        ("Cluster", ".spec.clusterName"),
        ("Node", ".status.nodeRef.name"),
        ("Zone", ".spec.failureDomain"),
        ("Ready", READY),
        ("Up-to-date", r#".status.conditions[?(@.type=="UpToDate")].status"#),
        ("Phase", ".status.phase"),
        ("Version", ".spec.version"),
    ];
    let mut deployment = crd(Kind::MACHINE_DEPLOYMENT, &[("Available", available), ("Phase", ".status.phase")])?;
    deployment["spec"]["versions"][0]["subresources"]["scale"] = json!({
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    });
    Ok(vec![
        deployment,
        crd(Kind::MACHINE_HEALTH_CHECK, &[("Cluster", ".spec.clusterName")])?,
        crd(Kind::KUBEADM_CONFIG_TEMPLATE, &[])?,
        crd(Kind::CLUSTER, &[("Available", available), ("Phase", ".status.phase")])?,
        crd(Kind::MACHINE, &machine_columns)?,
        crd(Kind::KUBEADM_CONFIG, &[("Ready", READY), ("Secret", ".status.dataSecretName")])?,
    ])
}

pub(crate) fn infrastructure() -> Result<Vec<Value>> {
    let message = r#".status.conditions[?(@.type=="Ready")].message"#;
    Ok(vec![
        crd(Kind::LAB_CLUSTER, &[("Ready", READY), ("Host", ".spec.controlPlaneEndpoint.host")])?,
        crd(Kind::LAB_MACHINE, &[("Ready", READY), ("Address", ".status.addresses[0].address"), ("Message", message)])?,
        crd(Kind::LAB_CLUSTER_TEMPLATE, &[])?,
        crd(Kind::LAB_MACHINE_TEMPLATE, &[])?,
    ])
}

fn crd(kind: Kind, columns: &[(&str, &str)]) -> Result<Value> {
    let (plural, schema) = (kind.resource().plural, schema::schema(kind.name)?);
    let subresources = if schema["properties"]["status"].is_object() { json!({"status": {}}) } else { json!({}) };
    let columns: Vec<_> = columns
        .iter()
        .map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path}))
        .chain([json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})])
        .collect();
    Ok(json!({
        "apiVersion": Kind::CRD.api_version(),
        "kind": Kind::CRD.name,
        "metadata": {
            "name": format!("{plural}.{}", kind.group),
            "labels": {"cluster.x-k8s.io/v1beta2": kind.version, CLUSTERCTL_LABEL: ""},
        },
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": plural, "categories": ["cluster-api"]},
            "versions": [{
                "name": kind.version,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
                "subresources": subresources,
                "additionalPrinterColumns": columns,
            }],
        },
    }))
}
