//! Decides which Machine an etcd member belongs to.
//!
//! A member is added before it has a name, and often before its Machine has a Node. So a member that matches no Machine
//! counts as orphaned only if no Machine could have added it.

use quorate_api::cluster_api::Machine;
use quorate_api::etcd::Claim;

use super::Expected;
use crate::observation::{ListedMember, Seen};

/// One claim for each member, in the same order.
pub(super) fn claims(members: &[ListedMember], expected: &Expected, seen: &Seen) -> Vec<Claim> {
    let by_name = |member: &ListedMember| {
        let name = member.name.as_deref()?;
        only(expected.machines().filter(|machine| known_node(machine, seen) == Some(name)))
    };
    let mut owners: Vec<Option<&Machine>> = members.iter().map(by_name).collect();

    // A new host may reuse an old one's address, so match by address only for Machines that no name has matched.
    let unmatched = without_member(expected, &owners);
    for (member, owner) in members.iter().zip(&mut owners).filter(|(_, owner)| owner.is_none()) {
        let at_its_address =
            |machine: &&Machine| could_own(machine, member, seen) && has_address(machine, member, seen);
        *owner = only(unmatched.iter().copied().filter(at_its_address));
    }

    let unmatched = without_member(expected, &owners);
    let claim = |(member, owner): (&ListedMember, Option<&Machine>)| {
        if let Some(machine) = owner {
            return Claim::Machine(machine.name().to_owned());
        }
        let named_alike =
            |machine: &&Machine| member.name.is_some() && known_node(machine, seen) == member.name.as_deref();
        let memberless = |machine: &&Machine| unmatched.iter().any(|other| other.name() == machine.name());
        let candidates = expected
            .machines()
            .filter(|machine| named_alike(machine) || (memberless(machine) && could_own(machine, member, seen)));
        let names: Vec<String> = candidates.map(|machine| machine.name().to_owned()).collect();
        if names.is_empty() { Claim::Orphaned } else { Claim::Possibly(names) }
    };
    members.iter().zip(owners).map(claim).collect()
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    if items.next().is_some() { None } else { Some(first) }
}

fn without_member<'a>(expected: &Expected<'a>, owners: &[Option<&Machine>]) -> Vec<&'a Machine> {
    let owns_one = |machine: &Machine| owners.iter().flatten().any(|owner| owner.name() == machine.name());
    expected.machines().filter(|machine| !owns_one(machine)).collect()
}

/// The Machine's Node: by its status or, where that is lost or not yet written, by provider id.
fn known_node<'a>(machine: &'a Machine, seen: &'a Seen) -> Option<&'a str> {
    machine.node_name().or_else(|| {
        let id = machine.spec.provider_id.as_ref()?;
        seen.nodes.iter().find(|(_, node)| node.provider_id.as_ref() == Some(id)).map(|(name, _)| name.as_str())
    })
}

pub(super) fn could_have_node(machine: &Machine, node: &str, seen: &Seen) -> bool {
    if let Some(known) = known_node(machine, seen) {
        return known == node;
    }
    let node_has_id = seen.nodes.get(node).is_some_and(|node| node.provider_id.is_some());
    !(node_has_id && machine.spec.provider_id.is_some())
}

fn could_own(machine: &Machine, member: &ListedMember, seen: &Seen) -> bool {
    member.name.as_deref().is_none_or(|name| could_have_node(machine, name, seen))
}

fn has_address(machine: &Machine, member: &ListedMember, seen: &Seen) -> bool {
    let node = known_node(machine, seen).and_then(|name| seen.nodes.get(name));
    let own = machine.status.addresses.iter().map(|address| &address.address);
    own.chain(node.into_iter().flat_map(|node| &node.addresses)).any(|address| member.peer_hosts.contains(address))
}
