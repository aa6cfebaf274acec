//! Removes what has no Machine: an etcd member, a Node, or the InfraMachine and KubeadmConfig of a create that was cut short.

use quorate_api::etcd::{Member, Membership};
use quorate_api::health::OrphanedNode;
use quorate_api::kubeadm::Form;
use quorate_api::meta::Meta;

use crate::outdated::{ConfigStandard, template_difference};
use crate::plan::{NOTHING_TO_DO, Stage, act, act_or_wait, wait};
use crate::safety::{first_start, removal};
use crate::situation::Situation;
use crate::spec_check::ValidSpec;
use crate::step::{Action, Kind, Step, Write};
use crate::wait::Wait;
use crate::{blueprint, preflight};

/// Removes an etcd member that no Machine could own, since such a member blocks every join.
///
/// A voter that shows life is left to a person, because its Machine may only be missing from a restore of the management
/// cluster.
pub(crate) fn remove_member(situation: &Situation) -> Stage {
    let Some(membership) = situation.membership() else { return NOTHING_TO_DO };
    // With no Machine at all, every member looks orphaned. `start_cluster` reports that the Machines are lost.
    if situation.replicas.is_empty() {
        return NOTHING_TO_DO;
    }
    let shows_life = |member: &Member| member.is_voter() && (member.working || member.node_ready);
    if let Some(dead) = membership.orphaned_members().find(|member| !shows_life(member)) {
        return act_or_wait(member_removal(situation, membership, dead));
    }
    match membership.orphaned_members().next() {
        Some(alive) => wait(Wait::MemberWithoutMachine { member: alive.to_string() }),
        None => NOTHING_TO_DO,
    }
}

fn member_removal(situation: &Situation, membership: &Membership, member: &Member) -> Result<Step, Wait> {
    removal::changeable_membership(situation)?;
    // Some API server answers us. If it is no Machine's, it may be running on this member's host, behind a silent kubelet.
    if member.is_voter() && removal::api_servers(situation).next().is_none() {
        preflight::all_healthy(situation, None)?;
        return Err(Wait::LastMachine { machine: member.to_string() });
    }
    let writes = removal::remove_member(situation, membership, member)?;
    Ok(Action::RemoveStrayMember { member: member.to_string() }.by(writes))
}

/// One step for each Node that has outlived a Machine of ours.
///
/// Cluster API normally deletes a Machine's Node. It leaves the Node if every other control-plane Machine is being deleted
/// too, or if the workload cluster does not answer in time.
pub(crate) fn delete_nodes(situation: &Situation) -> Vec<Step> {
    let Ok(membership) = removal::changeable_membership(situation) else { return Vec::new() };
    // With no Machine at all, they have more likely been lost in a restore than deleted.
    if situation.replicas.is_empty() {
        return Vec::new();
    }
    let members = membership.map_or(&[][..], |membership| &membership.members);
    let own = &situation.objects.control_plane.metadata;
    let was_ours = |OrphanedNode { origin, .. }: &&OrphanedNode| {
        origin.owner_kind == situation.objects.provider.kind()
            && origin.namespace == own.namespace
            && origin.owner_name == own.name
    };
    // A member is probed through its Node. Without the Node, a member that works would look dead, and be removed.
    let has_no_member = |node: &&OrphanedNode| members.iter().all(|member| member.name.as_ref() != Some(&node.name));
    let delete = |OrphanedNode { name, origin }: &OrphanedNode| {
        Action::DeleteOrphanedNode { node: name.clone(), machine: origin.machine.clone() }
            .by([Write::DeleteNode { name: name.clone(), uid: origin.node_uid.clone() }])
    };
    situation.health.orphaned_nodes.iter().filter(was_ours).filter(has_no_member).map(delete).collect()
}

/// Deletes the orphaned InfraMachines and KubeadmConfigs that the next create will not use.
pub(crate) fn delete_objects(situation: &Situation) -> Stage {
    // With no Machine at all, such an object may be the only sign that the cluster once ran.
    if situation.replicas.is_empty() && first_start::sign_of_earlier_start(situation).is_some() {
        return NOTHING_TO_DO;
    }
    let spec = blueprint::of_next_machine(situation).ok().or(situation.valid_spec.as_ref().ok());
    let next = spec.filter(|_| situation.wants_another_machine()).map(|spec| (spec, situation.next_machine_name(spec)));
    let has_next_name = |object: &Meta| next.as_ref().is_some_and(|(_, name)| *name == object.name);
    let will_be_used = |kind: &Kind, object: &Meta| match (&next, kind) {
        (Some((spec, name)), Kind::KubeadmConfig) if *name == object.name => has_reusable_config(situation, spec, name),
        (Some((spec, name)), _) if *name == object.name => has_reusable_infra_machine(situation, spec, name),
        _ => false,
    };

    let objects = situation.objects;
    let configs = objects.configs.iter().map(|config| (Kind::KubeadmConfig, &config.metadata));
    let infra = objects.infra_machines.iter().map(|infra| (Kind::Infrastructure(infra.kind.clone()), &infra.metadata));
    let useless = configs.chain(infra).filter(|(kind, it)| objects.is_orphaned(it) && !will_be_used(kind, it));
    let (deleting, to_delete): (Vec<_>, Vec<_>) = useless.partition(|(_, object)| object.is_deleting());
    if let Some((_, first)) = to_delete.first() {
        let action = Action::DeleteLeftovers { name: first.name.clone() };
        return act(action.by(to_delete.into_iter().map(|(kind, object)| Write::Delete(kind.target(object)))));
    }
    // The next create would collide with an object of its name that is still being deleted.
    match deleting.into_iter().find(|(_, object)| has_next_name(object)) {
        Some((_, object)) => wait(Wait::LeftoverDeleting { name: object.name.clone() }),
        None => NOTHING_TO_DO,
    }
}

fn is_available(situation: &Situation, object: &Meta, name: &str) -> bool {
    object.name == name && !object.is_deleting() && situation.objects.is_orphaned(object)
}

/// Whether an orphaned InfraMachine of this name was made from the machine template of `spec`.
pub(crate) fn has_reusable_infra_machine(situation: &Situation, spec: &ValidSpec, name: &str) -> bool {
    let wanted = spec.candidate.control_plane.spec.infrastructure_ref();
    let mut all = situation.objects.infra_machines.iter();
    all.any(|infra| is_available(situation, &infra.metadata, name) && template_difference(infra, wanted).is_none())
}

/// Whether an orphaned KubeadmConfig of this name is what the next Machine would be given from `spec`.
pub(crate) fn has_reusable_config(situation: &Situation, spec: &ValidSpec, name: &str) -> bool {
    let form = if situation.replicas.is_empty() { Form::Init } else { Form::Join };
    situation.objects.configs.iter().any(|config| {
        is_available(situation, &config.metadata, name)
            && config.spec.form() == form
            && ConfigStandard::new(spec.candidate).differences(&config.spec).is_empty()
    })
}
