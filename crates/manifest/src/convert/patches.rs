//! A ClusterClass's JSON patches of a v1beta1 template. Those that cannot be made to fit v1beta2 are refused.

use super::v1beta1::{self, CHANGES, Change};
use crate::Remark;
use crate::node::{Node, Style};

const ROOT: &str = "/spec/template/spec";

pub(super) fn convert(operation: &mut Node, warnings: &mut Vec<Remark>) -> Result<(), Remark> {
    let pointer = operation.text_at("path").unwrap_or_default().to_owned();
    let Some(inside) = pointer.strip_prefix(ROOT).or_else(|| ROOT.starts_with(&pointer).then_some("")) else {
        return Ok(());
    };
    let segments: Vec<&str> = inside.split('/').skip(1).collect();
    let overlaps = |(path, _): &&(&str, Change)| path.split('.').zip(&segments).all(|(own, other)| own == *other);
    let touched: Vec<_> = CHANGES.iter().filter(overlaps).collect();
    let depth = |path: &str| path.split('.').count();
    let line = operation.line;
    let converted = match touched.as_slice() {
        [] => Some(()),
        [(path, Change::Flags)] if segments.len() == depth(path) + 1 => {
            let warning = "this now appends to a list of flags: the template must have that list, and not this flag";
            warnings.push(Remark::new(line, warning));
            append_flag(operation, &pointer)
        }
        _ if inside.is_empty() => None,
        _ if operation.get("value").is_some() => literal(operation, &segments.join(".")),
        _ => {
            // What a template or a removal does not name, it cannot get wrong.
            let template =
                operation.text_at("valueFrom.template").or(operation.get("valueFrom").is_none().then_some(""));
            let is_clear = |path: &str| {
                let last = path.rsplit('.').next().unwrap_or(path);
                depth(path) > segments.len() && template.is_some_and(|template| !template.contains(last))
            };
            touched.iter().all(|(path, _)| is_clear(path)).then_some(())
        }
    };
    let mend = "what this patch sets has another shape in v1beta2: rewrite the definition's patches for it, \
                set its selector's apiVersion to v1beta2, and convert again";
    converted.ok_or_else(|| Remark::new(line, mend))
}

/// Converts a value as part of a spec that has nothing else, unless any of it ends up elsewhere.
fn literal(operation: &mut Node, path: &str) -> Option<()> {
    let mut spec = Node::default();
    spec.put(path, operation.get("value")?.clone())?;
    v1beta1::convert(&mut spec, &mut Vec::new()).ok()?;
    let (value, mut alone) = (spec.at(path)?.clone(), Node::default());
    alone.put(path, value.clone())?;
    (alone == spec).then(|| operation.put("value", value))?
}

fn append_flag(operation: &mut Node, pointer: &str) -> Option<()> {
    let (list, name) = pointer.rsplit_once('/').filter(|_| operation.text_at("op") == Some("add"))?;
    let name = name.replace("~1", "/").replace("~0", "~");
    operation.reword("path", &format!("{list}/-"));
    if let Some(value) = operation.get("value").cloned() {
        return operation.put("value", Node::map([("name", Node::word(&name)), ("value", value)]));
    }
    let is_field = |variable: &&str| variable.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
    let value = match operation.text_at("valueFrom.variable") {
        Some(variable) => Some(variable).filter(is_field).map(|variable| format!("{{{{ .{variable} | quote }}}}"))?,
        None => Some(operation.text_at("valueFrom.template")?.trim()).filter(|it| !it.contains('\n'))?.to_owned(),
    };
    let template = format!("name: {}\nvalue: {value}\n", serde_json::Value::from(name));
    operation.put("valueFrom", Node::map([("template", Node::scalar(&template, Style::Block))]))
}
