//! A control plane template, while the classes that patch it are converted.
//!
//! A JSON patch fails unless the section that it writes into exists. In v1beta1 many exist without being written, since
//! Cluster API serves `dns: {}` and the like, while conversion drops even those that are written but empty. So each
//! patch asks its template for the sections that it needs.

use super::pointer::{self, Path};
use super::v1beta1::{self, Empty};
use crate::node::Node;

/// Sections that mean something even when empty: no taints at all, or where etcd runs. v1beta1 never implies them.
const MEANINGFUL: [&str; 3] = ["taints", "local", "external"];

pub(super) struct Template {
    /// In the shape of v1beta2, with the empty sections that its author wrote.
    written: Node,
    /// Without them, but with what patches have asked for.
    fitted: Node,
    /// The lists of flags whose first item a patch relies on.
    fixed_lists: Vec<Path>,
    pub(super) was_v1beta1: bool,
    pub(super) has_class: bool,
}

impl Template {
    pub(super) fn new(written: Node, was_v1beta1: bool) -> Template {
        let mut fitted = written.clone();
        if was_v1beta1 && let Some(spec) = fitted.at_mut("spec.template.spec") {
            v1beta1::prune(spec, "", Empty::Drop);
        }
        Template { written, fitted, fixed_lists: Vec::new(), was_v1beta1, has_class: false }
    }

    pub(super) fn get(&self, path: &[String]) -> Option<&Node> {
        pointer::get(&self.fitted, path)
    }

    /// Lets a patch write to `path`, unless that would change what the template means.
    pub(super) fn make_parents(&mut self, path: &[String]) {
        let is_invented = |parent: &[String]| {
            parent.last().is_some_and(|key| MEANINGFUL.contains(&key.as_str()))
                && pointer::get(&self.written, parent).is_none()
        };
        if !(1..path.len()).filter_map(|length| path.get(..length)).any(is_invented) {
            pointer::make_parents(&mut self.fitted, path);
        }
    }

    /// Moves a flag to the start of its list, the one place where a patch can change it. False if the list lacks the
    /// flag, or if another flag needs that place.
    pub(super) fn put_first(&mut self, list: &[String], flag: &str) -> bool {
        let Some(items) = self.fitted.at_mut(&list.join(".")).map(Node::items_mut) else { return false };
        let Some(position) = items.iter().position(|item| item.text_at("name") == Some(flag)) else { return false };
        if self.fixed_lists.iter().any(|fixed| fixed == list) {
            return position == 0;
        }
        if let Some(leading) = items.get_mut(..=position) {
            leading.rotate_right(1);
        }
        self.fixed_lists.push(list.to_vec());
        true
    }

    /// With no class at hand, any of its empty sections may be needed.
    pub(super) fn finish(self) -> Node {
        if self.has_class { self.fitted } else { self.written }
    }
}
