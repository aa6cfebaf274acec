//! Converts the parsed objects. Editing their text to match is left to `edit`.

mod class;
mod patches;
mod pointer;
mod template;
mod v1beta1;

use quorate_api::names::{self, annotation, kcp};

use self::template::Template;
use self::v1beta1::Empty;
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
    /// With any of these, the converted trees must not be used.
    pub(crate) faults: Vec<Remark>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Api {
    V1Beta1,
    V1Beta2,
}

/// A file's documents, which are converted in place, and what there is to say about them.
pub(crate) struct File {
    pub(crate) roots: Vec<Node>,
    pub(crate) report: Report,
}

/// A control plane template, and where it was found.
struct Found {
    file: usize,
    /// Among the file's objects.
    index: usize,
    before: Node,
    template: Template,
}

/// Converts the files together, since a ClusterClass and its template depend on each other.
pub(crate) fn files(files: &mut [File]) {
    let originals: Vec<Vec<Node>> = files.iter().map(|file| file.roots.clone()).collect();
    let mut templates = Vec::new();
    for (file, File { roots, report }) in files.iter_mut().enumerate() {
        for (index, object) in roots.iter_mut().flat_map(Node::objects_mut).enumerate() {
            let before = object.clone();
            match convert_alone(object, &mut report.warnings) {
                Ok(()) if is_template(object) => {
                    let template = Template::new(object.clone(), api(&before) == Ok(Api::V1Beta1));
                    templates.push(Found { file, index, before, template });
                }
                Ok(()) => {}
                Err(fault) => report.faults.push(fault),
            }
        }
    }
    for (file, File { roots, report }) in files.iter_mut().enumerate() {
        for class in roots.iter_mut().flat_map(Node::objects_mut).filter(|it| is_core(it, "ClusterClass")) {
            let mut template = template_of(class, file, &mut templates);
            if let Some(template) = &mut template {
                template.has_class = true;
            }
            class::convert(class, template, report);
        }
    }
    for Found { file, index, before, template } in templates {
        let Some(File { roots, report }) = files.get_mut(file) else { continue };
        if template.was_v1beta1 && !template.has_class {
            let warning = "no ClusterClass in these files has this template, so it was not fitted to any patches: \
                           convert both in one command";
            report.warnings.push(Remark::new(before.line, warning));
        }
        if let Some(object) = roots.iter_mut().flat_map(Node::objects_mut).nth(index) {
            *object = template.finish();
        }
    }
    for (file, originals) in files.iter_mut().zip(&originals) {
        finish(file, originals);
    }
}

fn convert_alone(object: &mut Node, warnings: &mut Vec<Remark>) -> Result<(), Remark> {
    if is_core(object, "Cluster") {
        object.at_mut("spec.controlPlaneRef").into_iter().for_each(retarget);
    } else if our_kind(object).is_some() {
        control_plane(object, warnings)?;
    }
    Ok(())
}

/// The template that a class names. Of several with that name, the one in the class's namespace, and then the one in
/// its file. `None` if that still leaves several.
fn template_of<'a>(class: &Node, file: usize, templates: &'a mut [Found]) -> Option<&'a mut Template> {
    let (name, namespace) = (class::reference(class)?.text_at("name"), class.text_at("metadata.namespace"));
    let rank = |found: &Found| {
        let own = found.before.text_at("metadata.namespace");
        let is_elsewhere = own.is_some() && namespace.is_some() && own != namespace;
        (found.before.text_at("metadata.name") == name && !is_elsewhere)
            .then_some((own == namespace, found.file == file))
    };
    let best = templates.iter().filter_map(rank).max()?;
    let mut candidates = templates.iter_mut().filter(|found| rank(found) == Some(best));
    match (candidates.next(), candidates.next()) {
        (Some(only), None) => Some(&mut only.template),
        _ => None,
    }
}

fn finish(File { roots, report }: &mut File, originals: &[Node]) {
    for (root, original) in roots.iter_mut().zip(originals) {
        for (object, before) in root.objects_mut().into_iter().zip(original.objects()) {
            if object != before {
                report.faults.extend(before.ensure_unambiguous().err());
                drop_server_fields(object);
                report.count += 1;
            }
        }
        rename_lists(root);
        warn_of_old_references(root, &mut report.warnings);
    }
}

/// A `KubeadmControlPlaneList` no longer holds that kind.
fn rename_lists(node: &mut Node) {
    if node.listed().is_none() {
        return;
    }
    if node.text_at("kind").is_some_and(|kind| kind.starts_with(kcp::KIND)) {
        node.reword("kind", "List");
        node.reword("apiVersion", "v1");
    }
    let list = if node.is_map() { node.get_mut("items") } else { Some(node) };
    list.into_iter().flat_map(Node::items_mut).for_each(rename_lists);
}

fn is_core(object: &Node, kind: &str) -> bool {
    let group = object.text_at("apiVersion").and_then(|it| it.split_once('/')).map(|(group, _)| group);
    group == Some(names::CLUSTER_GROUP) && object.text_at("kind") == Some(kind)
}

/// Of an object, a reference or a selector: whether its kind is either provider's control plane template.
fn is_template(node: &Node) -> bool {
    let kind = node.text_at("kind").and_then(|kind| kind.strip_suffix("Template"));
    kind.is_some_and(|kind| [kcp::KIND, names::CONTROL_PLANE_KIND].contains(&kind))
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
        // Which of a template's empty sections can go depends on the patches of its classes.
        let (path, empty) =
            if is_template(&node) { ("spec.template.spec", Empty::Keep) } else { ("spec", Empty::Drop) };
        if let Some(spec) = node.at_mut(path) {
            v1beta1::reshape(spec, warnings)?;
            v1beta1::prune(spec, "", empty);
        }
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

/// Warns of what still refers to KubeadmControlPlane's kinds, such as a Kustomization's target or a role's rule. The
/// same word as a name, a label or a description refers to nothing.
fn warn_of_old_references(root: &Node, warnings: &mut Vec<Remark>) {
    let spellings = ["", "Template", "s", "templates"].map(|suffix| format!("{}{suffix}", kcp::KIND));
    let is_spelling = |word: &str| spellings.iter().any(|own| own.eq_ignore_ascii_case(word));
    let holds_kinds = |key: &str| {
        let key = key.to_ascii_lowercase();
        ["kind", "kinds", "resource", "resources"].iter().any(|end| key.ends_with(end))
    };
    let mut nodes = vec![("", root)];
    while let Some((key, node)) = nodes.pop() {
        if node.text().is_some_and(|text| text.split('/').any(is_spelling)) && holds_kinds(key) {
            warnings
                .push(Remark::new(node.line, "this still names KubeadmControlPlane: change it if it should follow"));
        }
        nodes.extend(node.items().iter().map(|item| (key, item)));
        nodes.extend(node.entries().iter().map(|entry| (entry.name(), &entry.value)));
    }
}
