//! Which objects change, and how. The text is not its concern.

mod patches;
mod v1beta1;

use quorate_api::names::{self, annotation, kcp};

use crate::Remark;
use crate::node::Node;

const SERVER_METADATA: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) count: usize,
    pub(crate) warnings: Vec<Remark>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Api {
    V1Beta1,
    V1Beta2,
}

pub(crate) fn document(root: &Node, report: &mut Report) -> Result<Node, Remark> {
    let mut converted = root.clone();
    convert(&mut converted, report)?;
    leftovers(&converted, &mut report.warnings);
    Ok(converted)
}

fn convert(node: &mut Node, report: &mut Report) -> Result<(), Remark> {
    if node.listed().is_some() {
        let list = if node.is_map() { node.get_mut("items") } else { Some(&mut *node) };
        list.into_iter().flat_map(Node::items_mut).try_for_each(|item| convert(item, report))?;
        if node.text_at("kind").is_some_and(|kind| kind.starts_with(kcp::KIND)) {
            node.reword("kind", "List");
            node.reword("apiVersion", "v1");
        }
        return Ok(());
    }
    let is_core = node
        .text_at("apiVersion")
        .and_then(|it| it.split_once('/'))
        .is_some_and(|(group, _)| group == names::CLUSTER_GROUP);
    let before = node.clone();
    match before.text_at("kind") {
        Some("Cluster") if is_core => node.at_mut("spec.controlPlaneRef").into_iter().for_each(retarget),
        Some("ClusterClass") if is_core => cluster_class(node, &mut report.warnings)?,
        _ if our_kind(node).is_some() => control_plane(node, &mut report.warnings)?,
        _ => {}
    }
    if *node != before {
        before.ensure_unambiguous()?;
        drop_server_fields(node);
        report.count += 1;
    }
    Ok(())
}

/// Of an object or a reference that has one of KubeadmControlPlane's kinds.
fn our_kind(node: &Node) -> Option<String> {
    let suffix = node.text_at("kind")?.strip_prefix(kcp::KIND).filter(|suffix| matches!(*suffix, "" | "Template"))?;
    Some(format!("{}{suffix}", names::CONTROL_PLANE_KIND))
}

fn retarget(node: &mut Node) {
    if let Some(kind) = our_kind(node) {
        node.reword("kind", &kind);
        node.reword("apiVersion", names::CONTROL_PLANE_API_VERSION);
    }
}

fn api(node: &Node) -> Result<Api, Remark> {
    match node.text_at("apiVersion") {
        Some(kcp::API_VERSION) => Ok(Api::V1Beta2),
        Some(kcp::OLD_API_VERSION) => Ok(Api::V1Beta1),
        _ => Err(Remark::new(
            node.get("apiVersion").unwrap_or(node).line,
            format!("apiVersion must be {} or v1beta1: take the object from a current Cluster API", kcp::API_VERSION),
        )),
    }
}

fn control_plane(node: &mut Node, warnings: &mut Vec<Remark>) -> Result<(), Remark> {
    *node = to_current(node, warnings)?;
    if node.text_at("kind") == Some(kcp::KIND) {
        let warning = "if this cluster runs already, run `quorate adopt` before you apply this: \
                       deleting a KubeadmControlPlane deletes its Machines";
        warnings.push(Remark::new(node.line, warning));
    }
    retarget(node);
    Ok(())
}

/// A control plane or its template, of either provider, in the shape that both now have.
pub(crate) fn to_current(node: &Node, warnings: &mut Vec<Remark>) -> Result<Node, Remark> {
    node.ensure_unambiguous()?;
    let mut node = node.clone();
    if our_kind(&node).is_some() && api(&node)? == Api::V1Beta1 {
        let path = if node.text_at("kind") == Some(kcp::KIND) { "spec" } else { "spec.template.spec" };
        node.at_mut(path).map_or(Ok(()), |spec| v1beta1::convert(spec, warnings))?;
        node.reword("apiVersion", kcp::API_VERSION);
    }
    if node.at("metadata.uid").is_some() {
        node.take("metadata.ownerReferences");
        node.take("metadata.finalizers");
    }
    drop_server_fields(&mut node);
    Ok(node)
}

/// What `kubectl get` shows beside what was applied.
fn drop_server_fields(node: &mut Node) {
    node.remove("status");
    let Some(metadata) = node.get_mut("metadata") else { return };
    for key in SERVER_METADATA {
        metadata.remove(key);
    }
    let Some(annotations) = metadata.get_mut("annotations") else { return };
    let removed = [annotation::LAST_APPLIED, kcp::CONVERSION_DATA].map(|key| annotations.remove(key).is_some());
    if removed.contains(&true) && annotations.entries().is_empty() {
        metadata.remove("annotations");
    }
}

fn cluster_class(node: &mut Node, warnings: &mut Vec<Remark>) -> Result<(), Remark> {
    let mut is_ours = false;
    for path in ["spec.controlPlane.templateRef", "spec.controlPlane.ref"] {
        if let Some(reference) = node.at_mut(path).filter(|reference| our_kind(reference).is_some()) {
            let warning = "a Cluster that has this ClusterClass already cannot change its control plane's kind: \
                           give the class a new name, and use it for new clusters";
            warnings.push(Remark::new(reference.line, warning));
            retarget(reference);
            is_ours = true;
        }
    }
    for patch in node.at_mut("spec.patches").into_iter().flat_map(Node::items_mut) {
        if let Some(external) = patch.get("external").filter(|_| is_ours) {
            warnings.push(Remark::new(external.line, "this extension must know QuorateControlPlaneTemplate"));
        }
        for definition in patch.get_mut("definitions").into_iter().flat_map(Node::items_mut) {
            let Some(selector) = definition.get_mut("selector").filter(|it| our_kind(it).is_some()) else { continue };
            let api = api(selector)?;
            retarget(selector);
            if api == Api::V1Beta1 {
                let operations = definition.get_mut("jsonPatches").into_iter().flat_map(Node::items_mut);
                operations.into_iter().try_for_each(|operation| patches::convert(operation, warnings))?;
            }
        }
    }
    Ok(())
}

/// Such as a Kustomization's target, or a role's rule.
fn leftovers(node: &Node, warnings: &mut Vec<Remark>) {
    let kinds = ["", "Template", "s", "templates"].map(|suffix| format!("{}{suffix}", kcp::KIND));
    let mut nodes = vec![node];
    while let Some(node) = nodes.pop() {
        if node.text().is_some_and(|text| kinds.iter().any(|kind| kind.eq_ignore_ascii_case(text))) {
            warnings
                .push(Remark::new(node.line, "this still names KubeadmControlPlane: change it if it should follow"));
        }
        nodes.extend(node.children());
    }
}
