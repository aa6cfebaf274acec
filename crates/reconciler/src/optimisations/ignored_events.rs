//! Changes that wake no reconcile. They happen only during a wait, so the wait's timer picks them up within seconds.

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED};

use crate::objects::Objects;

/// Whether a change to a Machine only reports an intermediate stage of its boot or deletion.
///
/// Cluster API reports many stages of a Machine that has no Node yet, or that was released. We act only on the last: the
/// Node appears, or the Machine goes. A mark for remediation, or a change to its metadata, is never ignored.
pub fn is_intermediate_stage(old: &Machine, new: &Machine) -> bool {
    let is_booting_or_released = if new.is_deleting() { !new.has_hook() } else { new.node_name().is_none() };
    let marks = |machine: &'_ Machine| {
        [HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED].map(|kind| machine.status.conditions.status(kind))
    };
    let (before, after) = (&old.metadata, &new.metadata);
    is_booting_or_released
        && old.node_name() == new.node_name()
        && marks(old) == marks(new)
        && (&before.uid, before.deletion_timestamp) == (&after.uid, after.deletion_timestamp)
        && (&before.labels, &before.annotations) == (&after.labels, &after.annotations)
        && before.owner_references == after.owner_references
}

/// The Nodes whose changes, and whose pods' changes, wake a reconcile. `None` means all.
///
/// A Node that is not yet tied to its Machine, or whose Machine was released, changes often and ends no wait.
pub(crate) fn heeded_nodes(objects: &Objects) -> Option<Vec<String>> {
    let kept = objects.machines.iter().filter(|machine| !machine.is_released());
    let nodes: Vec<_> = kept.filter_map(|machine| Some(machine.node_name()?.to_owned())).collect();
    (objects.recorded_as_initialized() && nodes.len() < objects.machines.len()).then_some(nodes)
}
