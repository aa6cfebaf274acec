//! Renders the revisions of a run about bad edits as the shipped code's history, and reads its writes back.

use std::sync::Arc;

use jiff::SignedDuration;
use quorate_api::health::Health;
use quorate_api::meta::Meta;
use quorate_reconciler::history::{
    self, Change, Journal, MachineEntry, Revision, RevisionEntry, Source, StoredTemplate,
};
use quorate_reconciler::{Fallback, History, Objects, Situation, Write, config_id, revision_to_load};

use super::names::{self, Names};
use super::objects::{NOW, TEMPLATES, accepted, control_plane, template};
use crate::world::{self, LAST_WITH_OLD_ETCD, Spec, VERSIONS, World, small};

fn number(version: u8, template: u8) -> u32 {
    u32::from(version * 2 + template + 1)
}

fn content(own: world::Revision) -> Revision {
    let spec = control_plane(&Spec { version: own.version, template: own.template, ..Spec::default() }).spec;
    Revision { spec: Source::of(&spec), template: StoredTemplate::of(&template(), None) }
}

fn entry(own: world::Revision) -> RevisionEntry {
    let (revision, earlier) = (content(own), NOW - SignedDuration::from_mins(1));
    RevisionEntry {
        number: number(own.version, own.template),
        id: revision.encode().expect("it is small").0,
        config_id: config_id(&revision.spec.put_into(&control_plane(&Spec::default()).spec)),
        version: revision.spec.version,
        template_version: None,
        created: earlier,
        gave_healthy_machine: own.gave_healthy_machine,
        rolled_out: own.is_rolled_out.then_some(earlier),
        altered_at_birth: None,
    }
}

/// Adds the history and the members' versions, and loads the revision that the shipped code asks for.
pub fn add(world: &World, names: &Names, objects: &mut Objects, health: &mut Health) {
    let mut journal =
        Journal { revisions: world.management.revisions.iter().copied().map(entry).collect(), machines: Vec::new() };
    for (at, slot) in world.indexed_slots() {
        let Some(machine) = slot.machine else { continue };
        let change = || Change { time: NOW, reason: String::new() };
        // The real journal remembers the revision of a Machine that has lost its InfraMachine. The model has only the spec's.
        let template = slot.infra.unwrap_or(world.management.spec.template);
        let revision = Some(number(machine.version, template)).filter(|it| journal.revision(*it).is_some());
        let name = names.machines[usize::from(at)].to_string();
        journal.machines.push(MachineEntry {
            name,
            revision,
            created: change(),
            deleted: machine.is_deleting().then(change),
        });
        if health.etcd_storage.contains_key(&names::node(at)) {
            let version = if machine.version > LAST_WITH_OLD_ETCD { "3.6.5" } else { "3.5.21" };
            health.etcd_versions.insert(names::node(at), version.parse().expect("a version"));
        }
    }
    let owner = objects.cluster.as_ref().expect("always rendered").as_owner();
    let secret = |name| Meta { name, owner_references: vec![owner.clone()], ..Meta::default() };
    let former = objects.former_templates(&journal).into_iter().map(|it| (it, Arc::new(template()), "v1".to_owned()));
    objects.history = Some(Box::new(History {
        journal_secret: Some(secret(history::journal_secret_name("c"))),
        revision_secrets: journal
            .revisions
            .iter()
            .map(|it| secret(history::revision_secret_name("c", &it.id)))
            .collect(),
        former_templates: former.collect(),
        journal: Arc::new(journal),
        template_version: None,
        fallback: None,
    }));
    if let Some(wanted) = revision_to_load(&Situation::new(objects, health, NOW)) {
        let own = world.management.revisions.iter().find(|it| number(it.version, it.template) == wanted);
        let revision = content(*own.expect("a revision that is listed"));
        let control_plane = objects.with_revision(&revision);
        let dry_run = accepted(&control_plane, world.management.new_default);
        objects.history.as_mut().expect("just set").fallback =
            Some(Fallback::new(wanted, &revision, control_plane, dry_run));
    }
}

/// The revisions that a step's `journal` lists. Those that are new are among its other `writes`.
pub fn read_back(world: &World, journal: &Journal, writes: &[Write]) -> Vec<world::Revision> {
    let known = world.management.revisions.iter().map(|own| content(*own));
    let new = writes.iter().filter_map(|write| match write {
        Write::CreateRevision { content, .. } => Some(serde_json::from_str::<Revision>(content).expect("a revision")),
        _ => None,
    });
    let contents: Vec<_> =
        known.chain(new).map(|revision| (revision.encode().expect("it is small").0, revision)).collect();
    let mut revisions: Vec<world::Revision> = Vec::new();
    for listed in &journal.revisions {
        let (_, revision) =
            contents.iter().find(|(id, _)| *id == listed.id).expect("rule 5: a listed revision has no Secret");
        let position =
            |among: &[&str], value: &str| small(among.iter().position(|it| *it == value).expect("a known value"));
        let mut own = world::Revision {
            version: position(&VERSIONS, &revision.spec.version),
            template: position(&TEMPLATES, &revision.spec.infrastructure_ref.name),
            gave_healthy_machine: listed.gave_healthy_machine,
            is_rolled_out: journal.rolled_out().first() == Some(&listed),
        };
        // A revision that was worked out from a Machine is worded differently from the spec's, and is the same to the model.
        for twin in revisions.extract_if(.., |it| (it.version, it.template) == (own.version, own.template)) {
            own.gave_healthy_machine |= twin.gave_healthy_machine;
            own.is_rolled_out |= twin.is_rolled_out;
        }
        revisions.push(own);
    }
    revisions
}
