//! Deletes the old Machines, and tells when their hosts are off.

use quorate_api::cluster_api::Machine;
use quorate_api::names::annotation;
use quorate_api::restore::NodeSummary;

use super::input::Input;
use super::seed::seed_name;
use super::write::Write;

/// The writes that delete each listed Machine but those to `keep`.
pub(super) fn deletions(input: &Input, keep: &[String]) -> Vec<Write> {
    let mut writes = Vec::new();
    for machine in input.machines().filter(|it| input.is_listed(it) && !keep.contains(&it.metadata.name)) {
        // This comes first, or Cluster API would begin a drain that cannot finish.
        if machine.has_hook() || !machine.metadata.has_annotation(annotation::SKIP_DRAIN) {
            writes.push(Write::Release(machine.metadata.clone()));
        }
        if !machine.is_deleting() {
            writes.push(Write::DeleteMachine(machine.metadata.clone()));
        }
    }
    writes
}

/// The names of the control-plane hosts that may still run, or come back, other than the seed and those to `keep`.
///
/// A host is off once its provider has deleted its InfraMachine, or a person has said so.
pub(super) fn not_off(input: &Input, keep: &[String]) -> Vec<String> {
    let objects = input.objects;
    let may_run = |machine: &&Machine| !machine.is_deleting() || objects.infra_of(machine).is_some();
    let of_machines = input.machines().filter(may_run).map(Machine::name);
    let has_machine = |name: &str| input.machines().any(|machine| machine.spec.infrastructure_ref.name == name);
    let infra = objects.infra_machines.iter().map(|infra| &infra.metadata);
    let without_machine =
        infra.filter(|it| !has_machine(&it.name) && !objects.is_orphaned(it)).map(|it| it.name.as_str());
    let is_excused = |name: &String| {
        keep.contains(name) || input.restore.spec.hosts_off.contains(name) || *name == seed_name(input.restore)
    };
    of_machines.chain(without_machine).map(str::to_owned).filter(|name| !is_excused(name)).collect()
}

/// The control-plane Nodes in the restored data that belong to no Machine that stays. Assumes that every old host is off.
pub(super) fn old_nodes<'n>(input: &Input, nodes: &'n [NodeSummary]) -> impl Iterator<Item = &'n NodeSummary> {
    let staying: Vec<&Machine> = input.machines().filter(|machine| !input.is_listed(machine)).collect();
    // Someone may have lifted the pause early. A Machine that joins then has a Node before Cluster API has tied the two together.
    let could_own = |machine: &Machine, node: &NodeSummary| match (machine.node_name(), &node.machine) {
        (Some(own), _) => own == node.name,
        (None, Some(named)) => named == machine.name(),
        (None, None) => true,
    };
    nodes.iter().filter(move |node| node.is_control_plane && !staying.iter().any(|machine| could_own(machine, node)))
}
