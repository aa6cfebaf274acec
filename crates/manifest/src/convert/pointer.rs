//! The paths of JSON patches (RFC 6901), as lists of keys.

use crate::node::{Entry, Node};

pub(super) type Path = Vec<String>;

pub(super) fn parse(pointer: &str) -> Path {
    pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
}

pub(super) fn format(path: &[String]) -> String {
    path.iter().flat_map(|key| ["/".to_owned(), key.replace('~', "~0").replace('/', "~1")]).collect()
}

/// A ClusterClass may name only the start and the end of a list.
pub(super) fn is_position(key: &str) -> bool {
    matches!(key, "0" | "-")
}

/// A position in a list gives its first item.
pub(super) fn get<'a>(node: &'a Node, path: &[String]) -> Option<&'a Node> {
    path.iter()
        .try_fold(node, |node, key| match node.get(key) {
            None if is_position(key) => node.items().first(),
            child => child,
        })
        .filter(|node| !node.is_null())
}

/// A tree that has nothing but `value`, at `path`.
pub(super) fn wrap(path: &[String], value: Node) -> Node {
    let around = |inner, key: &String| {
        if is_position(key) { Node::list(vec![inner]) } else { Node::map([(key.as_str(), inner)]) }
    };
    path.iter().rev().fold(value, around)
}

/// Adds the maps and lists that are missing above `path`, empty, so that a patch can write to it. Adds no list items.
pub(super) fn make_parents(node: &mut Node, path: &[String]) {
    let Some((key, rest @ [next, ..])) = path.split_first() else { return };
    if node.get(key).is_some_and(Node::is_null) {
        node.remove(key);
    }
    if node.get(key).is_none()
        && let Some(entries) = node.entries_mut()
    {
        entries.push(Entry::new(key, if is_position(next) { Node::list(Vec::new()) } else { Node::default() }));
    }
    let child = if node.is_map() { node.get_mut(key) } else { node.items_mut().first_mut() };
    if let Some(child) = child {
        make_parents(child, rest);
    }
}
