//! One JSON patch of a v1beta1 template, for the shape of v1beta2. What it needs of other patches is in `class`.

use super::pointer::{self, Path};
use super::v1beta1::{self, CHANGES, Change, Empty};
use crate::Remark;
use crate::node::{Node, Style};

const ROOT: &str = "/spec/template/spec";

/// Why a patch cannot be converted, and the fix.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error(
        "what it sets has another shape in v1beta2: rewrite the definition's patches for that shape, \
         set its selector's apiVersion to v1beta2, and convert again"
    )]
    Shape,
    #[error("v1beta2 has no such field: remove this operation")]
    NoSuchField,
    #[error(
        "flags become a list, in which a patch cannot replace or remove this one: set it in one place only, with \
         `op: add`. Or rewrite the definition's patches for a list, and set its selector's apiVersion to v1beta2"
    )]
    FlagInList,
    #[error(
        "in v1beta2, a timeout moves into or out of a section that a patch replaces whole: \
         have that patch set the section's fields one by one"
    )]
    SectionReplaced,
}

pub(super) fn path_of(operation: &Node) -> Path {
    pointer::parse(operation.text_at("path").unwrap_or_default())
}

/// From the top of a template, the path of a field of [`CHANGES`].
fn in_template(field: &str) -> Path {
    pointer::parse(ROOT).into_iter().chain(field.split('.').map(str::to_owned)).collect()
}

/// The map and the flag's name, if `path` is that of one flag.
pub(super) fn as_flag(path: &[String]) -> Option<(&[String], &str)> {
    let (name, map) = path.split_last()?;
    let is_it = |(field, change): &(&str, Change)| matches!(change, Change::Flags) && in_template(field) == map;
    CHANGES.iter().any(is_it).then_some((map, name))
}

/// The new paths of the fields that conversion moves into the section at `path`, or out of it.
pub(super) fn moved_across(path: &[String]) -> impl Iterator<Item = Path> {
    let is_inside = |field: &str| in_template(field).strip_prefix(path).is_some_and(|rest| !rest.is_empty());
    let moves = CHANGES.iter().flat_map(|(from, change)| change.targets().iter().map(move |to| (from, to)));
    moves.filter(move |(from, to)| is_inside(from) != is_inside(to)).map(|(_, to)| in_template(to))
}

/// The operations that do the same to a v1beta2 template. It must not be one [on a single flag](as_flag).
pub(super) fn reshape(operation: &Node, warnings: &mut Vec<Remark>) -> Result<Vec<Node>, Refusal> {
    let path = path_of(operation);
    let touched: Vec<(Path, &Change)> = CHANGES
        .iter()
        .map(|(field, change)| (in_template(field), change))
        .filter(|(field, _)| field.starts_with(&path) || path.starts_with(field))
        .collect();
    if touched.is_empty() {
        return Ok(vec![operation.clone()]);
    }
    if pointer::parse(ROOT).starts_with(&path) {
        return Err(Refusal::Shape);
    }
    let targets = targets(&path);
    if targets.is_empty() {
        return Err(Refusal::NoSuchField);
    }
    let mut operations = vec![operation.clone(); targets.len()];
    for (operation, target) in operations.iter_mut().zip(&targets) {
        operation.reword("path", &pointer::format(target));
    }
    if let Some(value) = operation.get("value") {
        let values = literal(value, &path, &targets, warnings).ok_or(Refusal::Shape)?;
        for (operation, value) in operations.iter_mut().zip(values) {
            operation.put("value", value).ok_or(Refusal::Shape)?;
        }
    } else if let Some(source) = operation.get("valueFrom")
        && !touched.iter().all(|(field, change)| keeps_its_shape(source, &path, field, change))
    {
        return Err(Refusal::Shape);
    }
    Ok(operations)
}

/// Where conversion puts the field at `path`: nowhere, in one place, or in two.
fn targets(path: &[String]) -> Vec<Path> {
    let moves = CHANGES.iter().filter(|(_, change)| !matches!(change, Change::Flags | Change::Tokens));
    moves.fold(vec![path.to_vec()], |paths, (field, change)| {
        let moved = |path: Path| match path.strip_prefix(in_template(field).as_slice()) {
            Some(rest) => change.targets().iter().map(|to| [&in_template(to), rest].concat()).collect(),
            None => vec![path],
        };
        paths.into_iter().flat_map(moved).collect()
    })
}

/// Converts a value as part of a template that has nothing else. `None` if any of it ends up outside `targets`.
fn literal(value: &Node, path: &[String], targets: &[Path], warnings: &mut Vec<Remark>) -> Option<Vec<Node>> {
    let mut template = pointer::wrap(path, value.clone());
    v1beta1::reshape(template.at_mut("spec.template.spec")?, warnings).ok()?;
    let mut values: Vec<Node> =
        targets.iter().map(|target| pointer::get(&template, target).cloned()).collect::<Option<_>>()?;
    if values.iter().map(scalars).sum::<usize>() != scalars(&template) {
        return None;
    }
    for value in &mut values {
        // A later patch may write into an empty section.
        v1beta1::prune(value, path.last()?, Empty::Keep);
    }
    Some(values)
}

fn scalars(node: &Node) -> usize {
    usize::from(node.text().is_some()) + node.children().map(scalars).sum::<usize>()
}

/// Whether the value that a `valueFrom` gives `path` is sure to be right in v1beta2, despite the change to `field`.
fn keeps_its_shape(source: &Node, path: &[String], field: &[String], change: &Change) -> bool {
    let template = source.text_at("template");
    let cannot_write = |keys: &[String]| template.is_some_and(|template| !may_write(template, keys));
    match (field.strip_prefix(path), change) {
        (Some(keys @ [_, ..]), _) => cannot_write(keys),
        (_, Change::Move(_)) => true,
        (_, Change::Tokens) => path.last().is_some_and(|key| key != "ttl") && cannot_write(&["ttl".to_owned()]),
        _ => false,
    }
}

/// Whether a Go template's output may have the field at `keys`. Either it names the field, or it prints a variable as
/// JSON in the place of a section above the field.
fn may_write(template: &str, keys: &[String]) -> bool {
    let prints_parent = |line: &str| {
        let key = line.split("{{").next().unwrap_or_default().trim().trim_end_matches(':');
        line.contains("Json") && (key.is_empty() || keys.iter().any(|own| own == key))
    };
    keys.last().is_some_and(|key| template.contains(key)) || template.lines().any(prints_parent)
}

/// Turns an operation that adds a flag to a map into one that appends it to the list at `list`.
pub(super) fn append_flag(operation: &Node, list: &[String], name: &str) -> Option<Node> {
    let mut operation = operation.clone();
    operation.reword("path", &format!("{}/-", pointer::format(list)));
    if let Some(value) = operation.get("value").cloned() {
        operation.put("value", Node::map([("name", Node::word(name)), ("value", value)]))?;
        return Some(operation);
    }
    let is_field = |variable: &&str| variable.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
    let value = match operation.text_at("valueFrom.variable") {
        Some(variable) => Some(variable).filter(is_field).map(|variable| format!("{{{{ .{variable} | quote }}}}"))?,
        None => Some(operation.text_at("valueFrom.template")?.trim()).filter(|it| !it.contains('\n'))?.to_owned(),
    };
    // A leading `{{-` would swallow the space after `value:`.
    let value = value.strip_prefix("{{- ").map_or_else(|| value.clone(), |rest| format!("{{{{ {rest}"));
    let template = format!("name: {}\nvalue: {value}\n", serde_json::Value::from(name));
    operation.put("valueFrom", Node::map([("template", Node::scalar(&template, Style::Block))]))?;
    Some(operation)
}
