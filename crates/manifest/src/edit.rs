//! The smallest edits of a document's text that make it read as another tree, so that comments and layout stay.

use std::ops::Range;

use crate::node::{Content, Entry, Node, Style};
use crate::parse::{self, Document};
use crate::{Remark, emit};

/// What to put in place of a range.
pub(crate) type Edit = (Range<usize>, String);

/// Returns the edits that make `document` parse as `wanted`. A YAML anchor can tie a value that must change to one that
/// must not, so the result is parsed again. If it differs from `wanted`, the whole document is rewritten, with a
/// warning.
pub(crate) fn to_read_as(text: &str, document: &Document, wanted: &Node, warnings: &mut Vec<Remark>) -> Vec<Edit> {
    let own = text.get(document.span.start..end_of_line(text, document.span.end)).unwrap_or_default();
    let is_right = |edits: &Vec<Edit>| {
        let is_json = document.root.style == Style::Flow;
        let own = if is_json { text.get(document.span.clone()).unwrap_or_default() } else { own };
        let edited = apply(own, document.span.start, edits) + "\n";
        edits.iter().zip(edits.iter().skip(1)).all(|((first, _), (next, _))| first.end <= next.start)
            && matches!(parse::documents(&edited).as_deref(), Ok([read]) if read.root == *wanted)
    };
    let in_order = |mut edits: Vec<Edit>| {
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        edits.dedup();
        edits
    };
    let mut edits =
        Text(text).change(&document.root, wanted, false).map(in_order).filter(is_right).unwrap_or_else(|| {
            let warning = "this document is written afresh, with its anchors spelt out and without its comments";
            warnings.push(Remark::new(document.root.line, warning));
            let lead = if start_of_line(text, document.span.start) == document.span.start { "" } else { "\n" };
            vec![(document.span.clone(), format!("{lead}{}", emit::block(wanted, 0)))]
        });
    if own.contains("\r\n") {
        for (_, new) in &mut edits {
            *new = new.replace('\n', "\r\n");
        }
    }
    edits
}

/// `text` starts at `base`, and the edits are in order.
pub(crate) fn apply(text: &str, base: usize, edits: &[Edit]) -> String {
    let (mut edited, mut kept_from) = (String::new(), 0);
    for (range, new) in edits {
        edited.extend([text.get(kept_from..range.start.saturating_sub(base)).unwrap_or_default(), new]);
        kept_from = range.end.saturating_sub(base);
    }
    edited + text.get(kept_from..).unwrap_or_default()
}

fn start_of_line(text: &str, at: usize) -> usize {
    text.get(..at).and_then(|before| before.rfind('\n')).map_or(0, |found| found + 1)
}

/// Before its line break.
fn end_of_line(text: &str, at: usize) -> usize {
    text.get(at..).and_then(|after| after.find(['\r', '\n'])).map_or(text.len(), |found| at + found)
}

struct Text<'a>(&'a str);

impl Text<'_> {
    /// `None` if the parent must be written again.
    fn change(&self, old: &Node, new: &Node, in_flow: bool) -> Option<Vec<Edit>> {
        if old == new {
            return Some(Vec::new());
        }
        let in_flow = in_flow || old.style == Style::Flow;
        let within = match (&old.content, &new.content) {
            (Content::Scalar(_), Content::Scalar(_)) if old.style != Style::Block && !old.is_null() => {
                Some(vec![(old.span.clone(), emit::inline(new, in_flow))])
            }
            (Content::List(olds), Content::List(news)) if olds.len() == news.len() => {
                all(olds.iter().zip(news.iter()).map(|(old, new)| self.change(old, new, in_flow)))
            }
            (Content::Map(olds), Content::Map(news)) if in_flow && olds.len() == news.len() => {
                all(olds.iter().map(|old| self.change(&old.value, new.get(old.name())?, true)))
            }
            (Content::Map(_), Content::Map(news)) if !in_flow && !news.is_empty() => self.change_entries(old, new),
            _ => None,
        };
        within.or_else(|| in_flow.then(|| vec![self.as_flow(old, new)]))
    }

    fn as_flow(&self, old: &Node, new: &Node) -> Edit {
        let is_spread = self.0.get(old.span.clone()).is_some_and(|own| own.contains('\n'));
        let indent = is_spread.then(|| self.before(old.span.start).bytes().take_while(|byte| *byte == b' ').count());
        (old.span.clone(), emit::flow(new, indent))
    }

    /// What stands before `at` on its line.
    fn before(&self, at: usize) -> &str {
        self.0.get(start_of_line(self.0, at)..at).unwrap_or_default()
    }

    /// The lines of an entry, and one line break. A nested entry gives up the break before it, since a map above it may
    /// gain an entry at the end of its last line.
    fn lines(&self, entry: Range<usize>, indent: usize) -> Range<usize> {
        let start = start_of_line(self.0, entry.start);
        if let Some(before) = self.0.get(..start).and_then(|text| text.strip_suffix('\n'))
            && indent > 0
        {
            return before.strip_suffix('\r').unwrap_or(before).len()..entry.end;
        }
        let after = self.0.get(entry.end..).and_then(|rest| rest.find('\n'));
        start..after.map_or(entry.end, |at| entry.end + at + 1)
    }

    fn change_entries(&self, old: &Node, new: &Node) -> Option<Vec<Edit>> {
        let indent = self.before(old.span.start).len();
        let (gone, kept): (Vec<&Entry>, Vec<&Entry>) =
            old.entries().iter().partition(|it| new.get(it.name()).is_none());
        let mut added = new.entries().iter().filter(|entry| old.get(entry.name()).is_none());
        let whole = |entry: &Entry| entry.key.span.start..end_of_line(self.0, entry.end.max(entry.key.span.end));
        let mut edits = Vec::new();
        for old in kept {
            let new = Entry { value: new.get(old.name())?.clone(), ..old.clone() };
            let rewritten = || vec![(whole(old), emit::entry(&new, indent))];
            edits.extend(self.change(&old.value, &new.value, false).unwrap_or_else(rewritten));
        }
        for old in gone {
            let range = whole(old);
            edits.push(match added.next() {
                Some(new) => (range, emit::entry(new, indent)),
                None if self.before(range.start).trim().is_empty() => (self.lines(range, indent), String::new()),
                None => return None,
            });
        }
        let end = end_of_line(self.0, old.span.end);
        let rest: String = added.map(|new| emit::new_line(indent) + &emit::entry(new, indent)).collect();
        edits.extend((!rest.is_empty()).then_some((end..end, rest)));
        Some(edits)
    }
}

fn all(changes: impl Iterator<Item = Option<Vec<Edit>>>) -> Option<Vec<Edit>> {
    Some(changes.collect::<Option<Vec<_>>>()?.concat())
}
