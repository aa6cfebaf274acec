//! What a create that was cut short leaves behind: an InfraMachine or a KubeadmConfig with no Machine.

use quorate_api::kubeadm::Form;
use quorate_api::meta::Meta;

use super::{GO_ON, Stage, act, create, scale, wait};
use crate::outdated::{ConfigStandard, template_difference};
use crate::situation::Situation;
use crate::step::{Action, Kind, Write};
use crate::wait::Wait;

/// Cluster API makes a Machine the controller of its parts, so a part that we still own has had none.
pub(super) fn is_leftover(situation: &Situation, part: &Meta) -> bool {
    let objects = situation.objects;
    part.is_owned_by(&objects.control_plane.metadata)
        && part.controller().is_none()
        && objects.machines.iter().all(|machine| {
            machine.spec.infrastructure_ref.name != part.name && machine.config_name() != Some(&part.name)
        })
}

fn is_free(situation: &Situation, part: &Meta, name: &str) -> bool {
    part.name == name && !part.is_deleting() && is_leftover(situation, part)
}

pub(super) fn reusable_infra(situation: &Situation, name: &str) -> bool {
    let wanted = situation.spec().infrastructure_ref();
    let mut parts = situation.objects.infra_machines.iter();
    parts.any(|infra| is_free(situation, &infra.metadata, name) && template_difference(infra, wanted).is_none())
}

pub(super) fn reusable_config(situation: &Situation, name: &str) -> bool {
    let form = if situation.replicas.is_empty() { Form::Init } else { Form::Join };
    situation.objects.configs.iter().any(|config| {
        is_free(situation, &config.metadata, name)
            && config.spec.form() == form
            && ConfigStandard::new(situation.objects).differences(&config.spec).is_empty()
    })
}

/// Deletes the leftovers that the next create will not use.
pub(super) fn clean_up(situation: &Situation) -> Stage {
    // With no Machine at all, a leftover may be the only sign that the cluster once ran.
    if situation.replicas.is_empty() && create::sign_of_earlier_start(situation).is_some() {
        return GO_ON;
    }
    let wanted = situation.valid_spec.as_ref().ok().filter(|_| scale::wants_another(situation));
    let next = wanted.map(|spec| create::next_name(situation, spec));
    let is_next = |part: &Meta| next.as_ref() == Some(&part.name);

    let infra = situation
        .objects
        .infra_machines
        .iter()
        .map(|infra| (Kind::Infrastructure(infra.kind.clone()), &infra.metadata));
    let configs = situation.objects.configs.iter().map(|config| (Kind::KubeadmConfig, &config.metadata));
    let useless = configs.chain(infra).filter(|(kind, part)| {
        let reusable = if *kind == Kind::KubeadmConfig { reusable_config } else { reusable_infra };
        is_leftover(situation, part) && !(is_next(part) && reusable(situation, &part.name))
    });
    let (going, standing): (Vec<_>, Vec<_>) = useless.partition(|(_, part)| part.is_deleting());
    if let Some((_, first)) = standing.first() {
        let action = Action::DeleteLeftovers { name: first.name.clone() };
        return act(action.by(standing.into_iter().map(|(kind, part)| Write::Delete(kind.target(part)))));
    }
    match going.into_iter().find(|(_, part)| is_next(part)) {
        Some((_, part)) => wait(Wait::LeftoverDeleting { name: part.name.clone() }),
        None => GO_ON,
    }
}
