//! From text to trees, within limits that no real manifest comes near.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{Event, Marker, Options, Parser, ScalarStyle, Span, StructureStyle, Tag};

use crate::node::{Content, Entry, Node, Style};
use crate::{MAX_BYTES, Remark, variables};

const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 1_000_000;

pub(crate) struct Document {
    pub(crate) root: Node,
    /// From the end of its `---`, if it has one, to the end of its last value.
    pub(crate) span: Range<usize>,
}

pub(crate) fn documents(text: &str) -> Result<Vec<Document>, Remark> {
    let (mut builder, mut lines) = (Builder::default(), 0);
    for part in parts(text) {
        let own = text.get(part.clone()).unwrap_or_default();
        builder.read(own, part.start, lines)?;
        lines += own.matches('\n').count();
    }
    Ok(builder.documents)
}

/// kubectl takes JSON objects one after another, as jq prints them, which is no YAML.
fn parts(text: &str) -> Vec<Range<usize>> {
    let (mut values, mut parts) = (serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>(), Vec::new());
    let mut start = 0;
    while text.get(start..).is_some_and(|rest| rest.trim_start().starts_with('{'))
        && matches!(values.next(), Some(Ok(_)))
    {
        parts.push(start..values.byte_offset());
        start = values.byte_offset();
    }
    let is_all_json = text.get(start..).is_some_and(|rest| rest.trim().is_empty());
    if is_all_json { parts } else { std::iter::once(0..text.len()).collect() }
}

/// A mistake that comes with text copied from elsewhere, and its line. The parser notices these a line or two late, and
/// its own message does not name them.
fn pasted_mistake(text: &str, error_line: usize) -> Option<(usize, &'static str)> {
    let cause = |line: &str| {
        if line.starts_with("```") {
            Some("remove the Markdown fences")
        } else if line.starts_with("//") {
            Some("neither has // comments: remove them")
        } else if line.contains(":\u{a0}") || line.trim_start_matches([' ', '-']).starts_with('\u{a0}') {
            Some("it has no-break spaces (U+00A0): replace them with plain ones")
        } else {
            None
        }
    };
    let mut nearby = (1..).zip(text.lines()).take(error_line).skip(error_line.saturating_sub(3));
    nearby.find_map(|(number, line)| Some((number, cause(line)?)))
}

/// What a node comes to with its aliases written out.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

struct Open {
    node: Node,
    anchor: usize,
    /// Each with the end of its text.
    children: Vec<(Node, usize)>,
    before: Size,
    depth: usize,
}

#[derive(Default)]
struct Builder {
    documents: Vec<Document>,
    document_start: usize,
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, Size)>,
    total: Size,
}

/// Turns the parser's positions, which count characters, into bytes. They mostly move forward.
struct Cursor<'a> {
    text: &'a str,
    base: usize,
    chars: usize,
    bytes: usize,
}

impl Cursor<'_> {
    fn at(&mut self, marker: Marker) -> usize {
        let (before, after) = self.text.split_at_checked(self.bytes).unwrap_or_default();
        match marker.index().checked_sub(self.chars) {
            Some(ahead) => self.bytes += after.chars().take(ahead).map(char::len_utf8).sum::<usize>(),
            None => {
                self.bytes -= before.chars().rev().take(self.chars - marker.index()).map(char::len_utf8).sum::<usize>()
            }
        }
        self.chars = marker.index();
        self.base + self.bytes
    }

    /// Without the blank lines that a block scalar takes in.
    fn range(&mut self, span: Span) -> Range<usize> {
        let (start, end) = (self.at(span.start), self.at(span.end));
        start..start + self.text.get(start - self.base..end - self.base).unwrap_or_default().trim_end().len()
    }
}

impl Builder {
    fn read(&mut self, text: &str, base: usize, lines: usize) -> Result<(), Remark> {
        let (masked, mut cursor) = (variables::mask(text), Cursor { text, base, chars: 0, bytes: 0 });
        let mut options = Options::default();
        // Kubernetes' parser lets the items of `[…]` stand at any depth.
        (options.strict_indentation, options.emit_comments) = (false, false);
        for event in Parser::new_from_str_with_options(masked.as_deref().unwrap_or(text), options) {
            let (event, span) = event.map_err(|error| {
                let at = error.marker().line();
                let (line, cause) =
                    pasted_mistake(text, at).map_or((at, error.info()), |(line, cause)| (line, cause.to_owned()));
                Remark::new(lines + line, format!("this is not YAML or JSON: {cause}"))
            })?;
            let here = Node { span: cursor.range(span), line: lines + span.start.line(), ..Node::default() };
            match event {
                Event::DocumentStart(true, _) => self.document_start = here.span.end,
                Event::DocumentStart(false, _) => {
                    let before = text.get(..here.span.start - base).unwrap_or_default();
                    self.document_start = base + before.trim_end_matches(' ').len();
                }
                Event::Scalar(text, style, anchor, tag) => {
                    let content =
                        Content::Scalar(if masked.is_some() { variables::unmask(&text).into() } else { text.into() });
                    self.scalar(Node { content, style: scalar_style(style, tag.as_deref()), ..here }, anchor)?;
                }
                Event::Alias(anchor) => self.alias(&here, anchor)?,
                Event::SequenceStart(style, anchor, _) => {
                    self.begin(Node { content: Content::List(Rc::default()), ..here }, style, anchor)?
                }
                Event::MappingStart(style, anchor, _) => self.begin(here, style, anchor)?,
                Event::SequenceEnd | Event::MappingEnd => self.end(here.span.end),
                _ => {}
            }
        }
        Ok(())
    }

    fn grow(&mut self, size: Size, line: usize) -> Result<(), Remark> {
        self.total.nodes += size.nodes;
        self.total.bytes += size.bytes;
        if self.open.len() + size.depth > MAX_DEPTH {
            return Err(Remark::new(line, format!("it is nested over {MAX_DEPTH} deep, which no manifest needs")));
        }
        if self.total.nodes > MAX_NODES || self.total.bytes > 2 * MAX_BYTES {
            let text = "with its aliases written out, it has over a million values or 32 MiB: split it, or use fewer";
            return Err(Remark::new(line, text));
        }
        Ok(())
    }

    fn scalar(&mut self, node: Node, anchor: usize) -> Result<(), Remark> {
        let size = Size { nodes: 1, bytes: node.text().map_or(0, str::len), depth: 0 };
        self.grow(size, node.line)?;
        self.add(node.span.end, node, anchor, size);
        Ok(())
    }

    fn alias(&mut self, here: &Node, anchor: usize) -> Result<(), Remark> {
        let (node, size) = self.anchors.get(&anchor).cloned().ok_or_else(|| {
            Remark::new(here.line, "an alias stands inside its own anchor, or in another document: write the value out")
        })?;
        self.grow(size, here.line)?;
        self.add(here.span.end, node, 0, size);
        Ok(())
    }

    fn begin(&mut self, node: Node, style: StructureStyle, anchor: usize) -> Result<(), Remark> {
        let (before, style) = (self.total, if style == StructureStyle::Flow { Style::Flow } else { Style::Block });
        self.grow(Size { nodes: 1, bytes: 0, depth: 1 }, node.line)?;
        self.open.push(Open { node: Node { style, ..node }, anchor, children: Vec::new(), before, depth: 1 });
        Ok(())
    }

    fn end(&mut self, closing: usize) {
        let Some(Open { mut node, anchor, children, before, depth }) = self.open.pop() else { return };
        node.span.end = match children.last() {
            Some((_, end)) if node.style == Style::Block => *end,
            _ => closing,
        };
        node.content = if node.is_map() {
            Content::Map(entries(children).into())
        } else {
            Content::List(Rc::new(children.into_iter().map(|(child, _)| child).collect()))
        };
        let size = Size { nodes: self.total.nodes - before.nodes, bytes: self.total.bytes - before.bytes, depth };
        self.add(node.span.end, node, anchor, size);
    }

    fn add(&mut self, end: usize, node: Node, anchor: usize, size: Size) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        if let Some(parent) = self.open.last_mut() {
            parent.depth = parent.depth.max(size.depth + 1);
            parent.children.push((node, end));
        } else {
            self.anchors.clear();
            self.documents.extend((!node.is_null()).then_some(Document { root: node, span: self.document_start..end }));
        }
    }
}

fn scalar_style(style: ScalarStyle, tag: Option<&Tag>) -> Style {
    match (tag.map(Tag::suffix), style) {
        (Some("binary"), _) => Style::Binary,
        (Some("str"), _) | (_, ScalarStyle::DoubleQuoted) => Style::Double,
        (_, ScalarStyle::Plain) => Style::Plain,
        (_, ScalarStyle::SingleQuoted) => Style::Single,
        (_, ScalarStyle::Literal | ScalarStyle::Folded) => Style::Block,
    }
}

/// Keys and values in turn, with what `<<` merges in.
fn entries(children: Vec<(Node, usize)>) -> Vec<Entry> {
    let mut children = children.into_iter();
    let written = std::iter::from_fn(|| children.next().zip(children.next()));
    let written = written.map(|((key, _), (value, end))| Entry { key, value, end });
    let (merges, mut entries): (Vec<_>, Vec<_>) =
        written.partition(|entry| entry.name() == "<<" && entry.key.style == Style::Plain);
    if !merges.is_empty() {
        let mut known: BTreeSet<String> = entries.iter().map(|entry| entry.name().to_owned()).collect();
        let sources = merges.iter().flat_map(|merge| merge.value.items().iter().chain([&merge.value]));
        entries.extend(sources.flat_map(Node::entries).filter(|entry| known.insert(entry.name().to_owned())).cloned());
    }
    entries
}
