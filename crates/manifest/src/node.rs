//! A YAML tree that remembers where its parts were written, and how.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use crate::Remark;

/// An alias is a clone of its anchor's node, so what it changes is changed at the anchor.
#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub(crate) content: Content,
    /// In bytes of the whole text. Empty for a node that we made.
    pub(crate) span: Range<usize>,
    pub(crate) line: usize,
    pub(crate) style: Style,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Scalar(Rc<str>),
    List(Rc<Vec<Node>>),
    Map(Rc<Vec<Entry>>),
}

impl Default for Content {
    fn default() -> Content {
        Content::Map(Rc::default())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Style {
    /// A collection by indentation, or a scalar after `|` or `>`.
    #[default]
    Block,
    Flow,
    /// Its reader decides whether it is text, once any `${VARIABLE}` is filled in.
    Plain,
    Single,
    Double,
    Binary,
    /// Text of ours, quoted only where it must be.
    Word,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) key: Node,
    pub(crate) value: Node,
    /// Where its text ends, which after an alias is not where its value's does.
    pub(crate) end: usize,
}

impl Entry {
    pub(crate) fn new(key: &str, value: Node) -> Entry {
        Entry { key: Node::word(key), value, end: 0 }
    }

    pub(crate) fn name(&self) -> &str {
        self.key.text().unwrap_or_default()
    }
}

/// Nodes are equal if their content is, whatever their style, position or order of keys.
impl PartialEq for Node {
    fn eq(&self, other: &Node) -> bool {
        match (&self.content, &other.content) {
            (Content::Scalar(own), Content::Scalar(other)) => own == other,
            (Content::List(own), Content::List(other)) => Rc::ptr_eq(own, other) || own == other,
            (Content::Map(own), Content::Map(other)) if Rc::ptr_eq(own, other) => true,
            (Content::Map(own), Content::Map(other)) => {
                let [own, other] = [own, other].map(|entries| {
                    let mut pairs: Vec<_> = entries.iter().map(|entry| (entry.name(), &entry.value)).collect();
                    pairs.sort_by_key(|(name, _)| *name);
                    pairs
                });
                own == other
            }
            _ => false,
        }
    }
}

impl Node {
    pub(crate) fn scalar(text: &str, style: Style) -> Node {
        Node { content: Content::Scalar(text.into()), style, ..Node::default() }
    }

    pub(crate) fn word(text: &str) -> Node {
        Node::scalar(text, Style::Word)
    }

    pub(crate) fn list(items: Vec<Node>) -> Node {
        Node { content: Content::List(items.into()), ..Node::default() }
    }

    pub(crate) fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Node)>) -> Node {
        let entries = entries.into_iter().map(|(key, value)| Entry::new(key, value));
        Node { content: Content::Map(Rc::new(entries.collect())), ..Node::default() }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Content::Scalar(text) = &self.content { Some(text) } else { None }
    }

    pub(crate) fn is_null(&self) -> bool {
        self.style == Style::Plain && matches!(self.text(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.content, Content::Map(_))
    }

    pub(crate) fn items(&self) -> &[Node] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub(crate) fn items_mut(&mut self) -> &mut [Node] {
        if let Content::List(items) = &mut self.content { Rc::make_mut(items).as_mut_slice() } else { &mut [] }
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub(crate) fn entries_mut(&mut self) -> Option<&mut Vec<Entry>> {
        if let Content::Map(entries) = &mut self.content { Some(Rc::make_mut(entries)) } else { None }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| entry.name() == key).map(|entry| &entry.value)
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        self.entries_mut()?.iter_mut().find(|entry| entry.name() == key).map(|entry| &mut entry.value)
    }

    /// Paths are keys with dots between them.
    pub(crate) fn at(&self, path: &str) -> Option<&Node> {
        path.split('.').try_fold(self, Node::get)
    }

    pub(crate) fn at_mut(&mut self, path: &str) -> Option<&mut Node> {
        path.split('.').try_fold(self, Node::get_mut)
    }

    pub(crate) fn text_at(&self, path: &str) -> Option<&str> {
        self.at(path)?.text()
    }

    pub(crate) fn remove(&mut self, key: &str) -> Option<Node> {
        let position = self.entries().iter().position(|entry| entry.name() == key)?;
        Some(self.entries_mut()?.remove(position).value)
    }

    pub(crate) fn take(&mut self, path: &str) -> Option<Node> {
        match path.rsplit_once('.') {
            Some((parent, key)) => self.at_mut(parent)?.remove(key),
            None => self.remove(path),
        }
    }

    /// Makes the maps on the way. `None` if something else is in the way.
    pub(crate) fn put(&mut self, path: &str, value: Node) -> Option<()> {
        let mut place = self;
        for key in path.split('.') {
            if place.is_null() {
                *place = Node::default();
            }
            if place.get(key).is_none() {
                place.entries_mut()?.push(Entry::new(key, Node::default()));
            }
            place = place.get_mut(key)?;
        }
        *place = value;
        Some(())
    }

    /// Gives a scalar other text, in the same quotes.
    pub(crate) fn reword(&mut self, path: &str, text: &str) {
        if let Some(node) = self.at_mut(path) {
            node.content = Content::Scalar(text.into());
        }
    }

    /// The members, if it is a `List` or a bare list of objects.
    pub(crate) fn listed(&self) -> Option<&Node> {
        let is_list = self.text_at("kind").is_some_and(|kind| kind.ends_with("List"));
        if !self.is_map() {
            Some(self)
        } else if is_list {
            self.get("items")
        } else {
            None
        }
    }

    pub(crate) fn objects(&self) -> Vec<&Node> {
        self.listed().map_or_else(|| vec![self], |list| list.items().iter().flat_map(Node::objects).collect())
    }

    /// The same objects as [`Node::objects`], in the same order.
    pub(crate) fn objects_mut(&mut self) -> Vec<&mut Node> {
        if self.listed().is_none() {
            return vec![self];
        }
        let list = if self.is_map() { self.get_mut("items") } else { Some(self) };
        list.into_iter().flat_map(Node::items_mut).flat_map(Node::objects_mut).collect()
    }

    /// Whether it has a key that is itself a map, which is how YAML reads an unquoted `{{ … }}`.
    pub(crate) fn has_map_as_key(&self) -> bool {
        self.entries().iter().any(|entry| entry.key.is_map()) || self.children().any(Node::has_map_as_key)
    }

    pub(crate) fn children(&self) -> impl Iterator<Item = &Node> {
        self.items().iter().chain(self.entries().iter().map(|entry| &entry.value))
    }

    pub(crate) fn ensure_unambiguous(&self) -> Result<(), Remark> {
        let mut seen = BTreeSet::new();
        for Entry { key, .. } in self.entries() {
            let Some(name) = key.text() else {
                return Err(Remark::new(
                    key.line,
                    "a key is not text: put {{ … }} in quotes, or render the template first",
                ));
            };
            // YAML takes these for part of the key, and so reads the field at the wrong depth.
            if name.starts_with('\u{a0}') {
                return Err(Remark::new(key.line, "this is indented with no-break spaces (U+00A0): use plain ones"));
            }
            if !seen.insert(name) {
                return Err(Remark::new(key.line, format!("the key {name:?} is given twice: keep one")));
            }
        }
        self.children().try_for_each(Node::ensure_unambiguous)
    }
}
