//! A ClusterClass. Each patch that applied to its control plane template before must apply after, and do the same,
//! whichever other patches `enabledIf` turns on. One for which that cannot be arranged is refused.

use super::patches::{self, Refusal};
use super::pointer::{self, Path};
use super::template::Template;
use super::{Api, Report, api, is_template, our_kind, retarget};
use crate::Remark;
use crate::node::Node;

const REFERENCES: [&str; 2] = ["spec.controlPlane.templateRef", "spec.controlPlane.ref"];
/// Sections that v1beta2 puts inside those of v1beta1, so that no patch written for v1beta1 creates them.
const NEW_SECTIONS: [&str; 2] = ["spec", "timeouts"];

/// The reference to its control plane template, if that is of either provider.
pub(super) fn reference(class: &Node) -> Option<&Node> {
    REFERENCES.iter().filter_map(|path| class.at(path)).find(|reference| is_template(reference))
}

/// `template` is `None` if it is not among the files.
pub(super) fn convert(class: &mut Node, template: Option<&mut Template>, report: &mut Report) {
    let was_v1beta1 = |node: &Node| our_kind(node).is_some() && api(node) == Ok(Api::V1Beta1);
    let needs_fitting = template.as_ref().is_some_and(|template| template.was_v1beta1)
        || reference(class).is_some_and(was_v1beta1)
        || definitions(class).filter_map(|it| it.node.get("selector")).any(was_v1beta1);
    let mut sequence = Sequence { template, operations: Vec::new() };
    let mut rewritten = Vec::new();
    for Definition { position, patch, node: definition } in definitions(class) {
        let Some(selector) = definition.get("selector") else { continue };
        match if our_kind(selector).is_some() { api(selector) } else { Ok(Api::V1Beta2) } {
            Ok(api) if needs_fitting => sequence.add_definition(position, patch, definition, api, report),
            Ok(_) => {}
            Err(fault) => report.faults.push(fault),
        }
        rewritten.push(position);
    }
    if sequence.template.is_none() && !sequence.operations.is_empty() {
        let warning = "this class's template is not in these files, so it was not fitted to the patches. It must have \
                       each section that they write into, and no flag that they add: convert both in one command";
        report.warnings.push(Remark::new(reference(class).unwrap_or(class).line, warning));
    }
    for position in rewritten {
        let Some(definition) = definition_mut(class, position) else { continue };
        definition.get_mut("selector").into_iter().for_each(retarget);
        let own = sequence.operations.iter().filter(|operation| operation.position == position);
        let own: Vec<Node> = own.map(|operation| operation.node.clone()).collect();
        if !own.is_empty() {
            definition.put("jsonPatches", Node::list(own));
        }
    }
    retarget_reference(class, &mut report.warnings);
}

fn retarget_reference(class: &mut Node, warnings: &mut Vec<Remark>) {
    for path in REFERENCES {
        let Some(reference) = class.at_mut(path).filter(|reference| our_kind(reference).is_some()) else { continue };
        let warning = "a Cluster that has this ClusterClass already cannot change its control plane's kind: \
                       give the class a new name, and use it for new clusters";
        warnings.push(Remark::new(reference.line, warning));
        retarget(reference);
        for external in items(class, "spec.patches").iter().filter_map(|patch| patch.get("external")) {
            warnings.push(Remark::new(external.line, "this extension must know QuorateControlPlaneTemplate"));
        }
    }
}

fn items<'a>(node: &'a Node, path: &str) -> &'a [Node] {
    node.at(path).map(Node::items).unwrap_or_default()
}

/// The index of a patch in the class, and of a definition in that patch.
type Position = (usize, usize);

struct Definition<'a> {
    position: Position,
    patch: &'a Node,
    node: &'a Node,
}

/// Those that select the control plane template, in the order in which Cluster API applies them.
fn definitions(class: &Node) -> impl Iterator<Item = Definition<'_>> {
    let all = items(class, "spec.patches").iter().enumerate().flat_map(|(outer, patch)| {
        let own = items(patch, "definitions").iter().enumerate();
        own.map(move |(inner, node)| Definition { position: (outer, inner), patch, node })
    });
    all.filter(|it| it.node.get("selector").is_some_and(is_template))
}

fn definition_mut(class: &mut Node, (patch, definition): Position) -> Option<&mut Node> {
    class.at_mut("spec.patches")?.items_mut().get_mut(patch)?.get_mut("definitions")?.items_mut().get_mut(definition)
}

/// An operation in the shape of v1beta2.
struct Operation {
    node: Node,
    path: Path,
    position: Position,
    /// Its patch's `enabledIf`, or empty.
    condition: String,
}

impl Operation {
    /// Whether it is sure to be applied whenever a patch with this `enabledIf` is.
    fn is_implied_by(&self, condition: &str) -> bool {
        self.condition.is_empty() || self.condition == condition
    }

    /// Whether it may put this flag into the list at `list`.
    fn may_set_flag(&self, list: &[String], flag: &str) -> bool {
        let is_item = self.path.split_last().is_some_and(|(_, parent)| parent == list);
        if !is_item && !list.starts_with(&self.path) {
            return false;
        }
        if let Some(value) = self.node.get("value") {
            return has_flag(pointer::get(&pointer::wrap(&self.path, value.clone()), list), flag);
        }
        let Some(template) = self.node.text_at("valueFrom.template") else {
            return self.node.get("valueFrom").is_some();
        };
        let mut words = template
            .lines()
            .filter(|line| line.contains("name"))
            .flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"',:{}[]".contains(c)));
        words.any(|word| word == flag)
    }
}

fn has_flag(list: Option<&Node>, flag: &str) -> bool {
    list.is_some_and(|list| list.items().iter().any(|item| item.text_at("name") == Some(flag)))
}

/// The operations converted so far, and the template that they start from.
struct Sequence<'a> {
    template: Option<&'a mut Template>,
    operations: Vec<Operation>,
}

impl Sequence<'_> {
    fn add_definition(&mut self, position: Position, patch: &Node, definition: &Node, api: Api, report: &mut Report) {
        let condition = patch.text_at("enabledIf").unwrap_or_default();
        for old in items(definition, "jsonPatches") {
            let new = match api {
                Api::V1Beta1 => self.reshape(old, condition, &mut report.warnings),
                Api::V1Beta2 => Ok(vec![old.clone()]),
            };
            let added = new.and_then(|new| new.into_iter().try_for_each(|node| self.add(node, position, condition)));
            if let Err(refusal) = added {
                let name = patch.text_at("name").unwrap_or_default();
                report.faults.push(Remark::new(old.line, format!("patch {name:?}: {refusal}")));
            }
        }
    }

    fn in_template(&self, path: &[String]) -> Option<&Node> {
        self.template.as_ref()?.get(path)
    }

    /// The operations that replace or remove the field at `path`, or a section above it.
    fn overwriting(&self, path: &[String]) -> impl Iterator<Item = &Operation> {
        self.operations.iter().filter(move |earlier| path.starts_with(&earlier.path))
    }

    fn reshape(&mut self, old: &Node, condition: &str, warnings: &mut Vec<Remark>) -> Result<Vec<Node>, Refusal> {
        let path = patches::path_of(old);
        if let Some((list, flag)) = patches::as_flag(&path) {
            return Ok(vec![self.set_flag(old, list, flag, condition)?]);
        }
        let is_set =
            |field: Path| self.in_template(&field).is_some() || self.operations.iter().any(|it| it.path == field);
        if patches::moved_across(&path).any(is_set) {
            return Err(Refusal::SectionReplaced);
        }
        patches::reshape(old, warnings)
    }

    /// A flag may be in its list only once, and Cluster API lets a patch reach no item of a list but the first. So a new
    /// flag is appended, and one that the template has too is changed at the start of the list.
    fn set_flag(&mut self, old: &Node, list: &[String], flag: &str, condition: &str) -> Result<Node, Refusal> {
        let op = old.text_at("op");
        if op == Some("remove") || self.operations.iter().any(|earlier| earlier.may_set_flag(list, flag)) {
            return Err(Refusal::FlagInList);
        }
        let is_overwritten = self.overwriting(list).any(|earlier| earlier.is_implied_by(condition));
        if is_overwritten || !has_flag(self.in_template(list), flag) {
            if op != Some("add") {
                return Err(Refusal::FlagInList);
            }
            return patches::append_flag(old, list, flag).ok_or(Refusal::Shape);
        }
        let first = [list, &["0".to_owned()]].concat();
        let may_have_moved = self.overwriting(&first).next().is_some();
        if may_have_moved || !self.template.as_mut().is_some_and(|template| template.put_first(list, flag)) {
            return Err(Refusal::FlagInList);
        }
        let mut new = old.clone();
        new.reword("op", "add");
        new.reword("path", &format!("{}/value", pointer::format(&first)));
        Ok(new)
    }

    /// Appends an operation, and provides whatever it needs to apply.
    fn add(&mut self, mut node: Node, position: Position, condition: &str) -> Result<(), Refusal> {
        let path = patches::path_of(&node);
        let mut nodes = Vec::new();
        if let Some((key, parent)) = path.split_last() {
            // `replace` and `remove` need the field itself, which may have been a default, or empty and so dropped.
            let is_there = self.in_template(&path).is_some() && self.overwriting(parent).next().is_none();
            match node.text_at("op") {
                _ if is_there || key.parse::<i64>().is_ok() => {}
                Some("replace") => node.reword("op", "add"),
                Some("remove") if !self.ends_with_add(&path, position) => {
                    let mut add = node.clone();
                    add.reword("op", "add");
                    add.put("value", Node::default());
                    nodes.push(add);
                }
                _ => {}
            }
            self.make_parents(&path, parent, condition)?;
        }
        nodes.push(node);
        let operation = |node| Operation { node, path: path.clone(), position, condition: condition.to_owned() };
        self.operations.extend(nodes.into_iter().map(operation));
        Ok(())
    }

    fn ends_with_add(&self, path: &[String], position: Position) -> bool {
        let last = self.operations.last();
        last.is_some_and(|it| it.position == position && it.path == path && it.node.text_at("op") == Some("add"))
    }

    /// The parent comes from the template, or from an earlier operation that replaces a section above it.
    fn make_parents(&mut self, path: &[String], parent: &[String], condition: &str) -> Result<(), Refusal> {
        for earlier in &mut self.operations {
            let Some(between) = parent.strip_prefix(earlier.path.as_slice()) else { continue };
            if between.iter().any(|key| NEW_SECTIONS.contains(&key.as_str())) {
                let value = earlier.node.get_mut("value").ok_or(Refusal::SectionReplaced)?;
                pointer::make_parents(value, path.get(earlier.path.len()..).unwrap_or_default());
            }
        }
        if !self.overwriting(parent).any(|earlier| earlier.is_implied_by(condition))
            && let Some(template) = &mut self.template
        {
            template.make_parents(path);
        }
        Ok(())
    }
}
