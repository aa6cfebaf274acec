//! From trees to text. A scalar keeps its kind of quotes, since they decide what a `${VARIABLE}` turns into.

use serde_json::Value;

use crate::Remark;
use crate::node::{Content, Entry, Node, Style};

/// The node's value as Kubernetes would parse it.
pub(crate) fn value(node: &Node) -> Result<Value, Remark> {
    quorate_api::yaml::read(&(block(node, 0) + "\n"))
        .map_err(|_| Remark::new(node.line, "this object is too large or too odd for Kubernetes to read"))
}

/// The first line is not indented, and the last has no line break.
pub(crate) fn block(node: &Node, indent: usize) -> String {
    let lines: Vec<String> = match &node.content {
        Content::Map(entries) if !entries.is_empty() => entries.iter().map(|it| entry(it, indent)).collect(),
        Content::List(items) if !items.is_empty() => {
            items.iter().map(|item| format!("- {}", nested(item, indent + 2))).collect()
        }
        _ => return nested(node, indent + 2),
    };
    lines.join(&new_line(indent))
}

pub(crate) fn entry(entry: &Entry, indent: usize) -> String {
    let (key, value) = (inline(&entry.key, false), &entry.value);
    match &value.content {
        _ if value.children().next().is_none() => format!("{key}: {}", nested(value, indent + 2)),
        Content::List(_) => format!("{key}:{}{}", new_line(indent), block(value, indent)),
        _ => format!("{key}:{}{}", new_line(indent + 2), block(value, indent + 2)),
    }
}

fn nested(node: &Node, indent: usize) -> String {
    match &node.content {
        _ if node.children().next().is_some() => block(node, indent),
        Content::Scalar(text) => literal(text, node.style, indent).unwrap_or_else(|| inline(node, false)),
        _ => flow(node, None),
    }
}

/// JSON, if its scalars are. With no `indent`, on one line.
pub(crate) fn flow(node: &Node, indent: Option<usize>) -> String {
    let inner = indent.map(|indent| indent + 2);
    let (open, close, parts): (_, _, Vec<String>) = match &node.content {
        Content::Scalar(_) => return inline(node, true),
        Content::List(items) => ('[', ']', items.iter().map(|item| flow(item, inner)).collect()),
        Content::Map(entries) => (
            '{',
            '}',
            entries.iter().map(|it| format!("{}: {}", inline(&it.key, true), flow(&it.value, inner))).collect(),
        ),
    };
    if parts.is_empty() {
        return format!("{open}{close}");
    }
    match indent.zip(inner).map(|(outer, inner)| (new_line(outer), new_line(inner))) {
        Some((outer, inner)) => format!("{open}{inner}{}{outer}{close}", parts.join(&format!(",{inner}"))),
        None => format!("{open}{}{close}", parts.join(", ")),
    }
}

pub(crate) fn new_line(indent: usize) -> String {
    format!("\n{:indent$}", "")
}

/// A scalar on one line.
pub(crate) fn inline(node: &Node, in_flow: bool) -> String {
    let text = node.text().unwrap_or_default();
    match node.style {
        Style::Plain if text.is_empty() => "null".to_owned(),
        Style::Plain if !text.contains(must_be_escaped) => text.to_owned(),
        Style::Single if !text.contains(must_be_escaped) => format!("'{}'", text.replace('\'', "''")),
        Style::Word if !in_flow && is_word(text) => text.to_owned(),
        Style::Binary => format!("!!binary {}", quoted(text)),
        _ => quoted(text),
    }
}

/// Whether it can only be read as text.
fn is_word(text: &str) -> bool {
    let keywords = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
        && !keywords.iter().any(|keyword| keyword.eq_ignore_ascii_case(text))
}

fn must_be_escaped(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn quoted(text: &str) -> String {
    let escape = |c: char| if must_be_escaped(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    Value::from(text).to_string().chars().map(escape).collect()
}

/// After `|`, if the text can stand there as it is.
fn literal(text: &str, style: Style, indent: usize) -> Option<String> {
    let (body, header) = text.strip_suffix('\n').map_or((text, "|-"), |body| (body, "|"));
    let fits = !body.is_empty() && body.trim() == body && !body.contains(|c| must_be_escaped(c) && !"\n\t".contains(c));
    let indented = |line: &str| if line.is_empty() { "\n".to_owned() } else { new_line(indent) + line };
    (style == Style::Block && fits).then(|| header.to_owned() + &body.split('\n').map(indented).collect::<String>())
}
