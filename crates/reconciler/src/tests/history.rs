//! What is recorded, and what `quorate rollout undo` makes of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use quorate_api::condition::{Condition, HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED, Status};
use serde_json::json;

use super::world::{NEW, OLD, World};
use crate::history::{Journal, Revision};
use crate::{DryRun, Fallback, History, Plan, Template, Write, revision_to_load, undo};

/// A world with the content of its revisions' Secrets, which the planner sees only on request.
#[derive(Clone)]
pub(super) struct Recorded {
    pub world: World,
    contents: BTreeMap<String, String>,
}

impl Recorded {
    /// Starts with no history, as after an upgrade of Quorate, and lets housekeeping record it.
    pub fn new(mut world: World) -> Recorded {
        world.objects.history.get_or_insert_default();
        Recorded { world, contents: BTreeMap::new() }.then(|world| world)
    }

    /// Makes a change, stores the history's part of the step that follows, and loads the revision that is then asked for.
    pub fn then(mut self, change: impl FnOnce(World) -> World) -> Recorded {
        self.world = change(self.world);
        self.load();
        if let Plan::Step(step) = self.world.plan() {
            step.writes.iter().for_each(|write| self.store(write));
        }
        self.load();
        self
    }

    fn history(&mut self) -> &mut History {
        self.world.objects.history.as_mut().unwrap()
    }

    fn store(&mut self, write: &Write) {
        match write {
            Write::CreateRevision { metadata, content } => {
                self.history().revision_secrets.push(serde_json::from_value(metadata.clone()).unwrap());
                self.contents.insert(metadata["name"].as_str().unwrap().to_owned(), content.clone());
            }
            Write::StoreJournal { metadata, journal, .. } => {
                self.history().journal = journal.clone();
                self.history().journal_secret = serde_json::from_value(metadata.clone()).ok();
            }
            Write::Delete(target) => self.history().revision_secrets.retain(|secret| secret.name != target.name),
            _ => {}
        }
    }

    fn load(&mut self) {
        let Some(number) = revision_to_load(&self.world.situation()) else { return };
        let revision = self.revision(number);
        let control_plane = self.world.objects.with_revision(&revision);
        self.history().fallback = Some(Fallback::new(number, &revision, control_plane, DryRun::NotTried));
    }

    pub fn journal(&self) -> &Journal {
        &self.world.objects.history.as_ref().unwrap().journal
    }

    pub fn revision(&self, number: u32) -> Revision {
        let id = &self.journal().revision(number).unwrap().id;
        Revision::decode(id, &self.contents[&format!("c-quorate-revision-{id}")]).unwrap()
    }

    /// Lets the Machine that the plan creates join, under the name `name`.
    pub fn joins(mut self, name: &str) -> Recorded {
        let planned = self.world.next_name();
        name.clone_into(&mut Arc::make_mut(&mut self.history().journal).machine_mut(&planned).unwrap().name);
        self.then(|world| world.with(name))
    }

    /// Replaces `old` with `new`, as a rollout does.
    fn replaces(self, old: &str, new: &str) -> Recorded {
        self.joins(new).then(|world| world.deleted(old)).then(|world| world.member_removed(old).gone(old).later(1))
    }

    fn undo(&self, wanted: Option<u32>) -> Result<u32, String> {
        let readable: Vec<_> =
            self.journal().revisions.iter().map(|it| (it.number, self.revision(it.number))).collect();
        undo::target(&self.world.situation(), self.journal(), &readable, wanted).map(|(number, _)| number)
    }
}

fn with_command(command: &str) -> impl FnOnce(World) -> World {
    move |world| world.edit(json!({"kubeadmConfigSpec": {"preKubeadmCommands": [command]}}))
}

#[test]
fn a_cluster_without_a_history_gets_its_first_revision_and_then_rests() {
    let recorded = Recorded::new(World::settled("a1 b1 c1"));
    recorded.world.expect("Settled", "");
    let [revision] = &recorded.journal().revisions[..] else { panic!() };
    assert!(revision.number == 1 && revision.gave_healthy_machine && revision.rolled_out.is_some());
    assert!(["a1", "b1", "c1"].iter().all(|name| recorded.journal().revision_of(name) == Some(revision)));
}

#[test]
fn machines_of_a_spec_that_has_gone_get_a_revision_from_their_own_objects() {
    let config = json!({"preKubeadmCommands": ["old"], "initConfiguration": {"patches": {"directory": "/p"}}, "joinConfiguration": {"patches": {"directory": "/p"}}});
    let built =
        ["a1", "b1", "c1"].into_iter().fold(World::empty(3).edit(json!({"kubeadmConfigSpec": config})), World::with);
    let recorded =
        Recorded::new(with_command("new")(built.later(60)).edit(json!({"version": NEW, "rollout": {"paused": true}})));
    assert_eq!(recorded.journal().revisions.len(), 1);
    let source = recorded.revision(1).spec;
    assert_eq!((source.version.as_str(), json!(source.kubeadm_config_spec)), (OLD, config));
    assert_eq!(recorded.undo(None), Ok(1));
}

#[test]
fn each_step_records_its_reason_before_it_is_taken() {
    let recorded = Recorded::new(World::settled("a1")).then(World::upgrade).replaces("a1", "a2");
    let reasons = |name| {
        let entry = recorded.journal().machine(name).unwrap();
        (entry.revision, entry.created.reason.as_str(), entry.deleted.as_ref().map(|it| it.reason.as_str()))
    };
    let outdated = "it is outdated (spec.version: v1.33.4 -> v1.34.3)";
    assert_eq!(reasons("a1"), (Some(1), "it existed before Quorate first recorded it", Some(outdated)));
    assert_eq!(reasons("a2"), (Some(2), "it replaces an outdated Machine", None));

    let failed = |kind: &str| Condition {
        kind: kind.to_owned(),
        status: Status::False,
        reason: "UnhealthyNode".to_owned(),
        message: "Ready is Unknown".to_owned(),
        ..Condition::default()
    };
    let recorded = Recorded::new(World::settled("a1 b1 c1")).then(|mut world| {
        world.machine("b1").status.conditions.0.extend([HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED].map(failed));
        world.etcd_down("b1")
    });
    let reason = &recorded.journal().machine("b1").unwrap().deleted.as_ref().unwrap().reason;
    assert!(reason.starts_with(
        "it failed its MachineHealthCheck (UnhealthyNode: Ready is Unknown). EtcdMemberHealthy was False"
    ));
}

#[test]
fn a_record_of_a_step_that_never_happened_is_taken_back() {
    let planned = Recorded::new(World::settled("a1")).then(World::upgrade);
    assert_eq!(planned.journal().machines.len(), 2);
    let undone = planned.then(|world| world.edit(json!({"version": OLD})));
    assert_eq!(undone.journal().machines.len(), 1);

    let to_go = Recorded::new(World::settled("a1 b1 c1")).then(|world| world.edit(json!({"replicas": 1})));
    assert!(to_go.journal().machines.iter().any(|machine| machine.deleted.is_some()));
    let kept = to_go.then(|world| world.edit(json!({"replicas": 3})));
    assert!(kept.journal().machines.iter().all(|machine| machine.deleted.is_none()));
}

#[test]
fn the_history_is_bounded_and_keeps_what_is_in_use() {
    let mut recorded = Recorded::new(World::settled("a0"));
    for round in 1..=60 {
        recorded =
            recorded.then(with_command(&round.to_string())).replaces(&format!("a{}", round - 1), &format!("a{round}"));
    }
    let numbers = |recorded: &Recorded| recorded.journal().revisions.iter().map(|it| it.number).collect::<Vec<_>>();
    assert_eq!((numbers(&recorded), recorded.journal().machines.len()), ((52..=61).collect::<Vec<_>>(), 51));

    // Twelve edits whose Machines were never created.
    for round in 100..112 {
        recorded = recorded.then(with_command(&round.to_string()));
    }
    let mut recorded = recorded.then(|world| world.edit(json!({"rollout": {"paused": true}})));
    assert_eq!(numbers(&recorded), [61].into_iter().chain(64..=73).collect::<Vec<_>>());
    assert_eq!(recorded.history().revision_secrets.len(), 11);
}

#[test]
fn a_lost_journal_costs_no_revision_its_secret() {
    let mut recorded = Recorded::new(World::settled("a1")).then(with_command("new")).replaces("a1", "a2");
    recorded.history().journal = Arc::default();
    assert_eq!(recorded.then(|world| world).history().revision_secrets.len(), 2);
}

#[test]
fn a_failure_to_record_holds_up_no_machine_and_is_reported_by_housekeeping() {
    let world = World::settled("a1").change(|world| world.objects.history = Some(Box::default()));
    for (world, survives) in [(world.clone().upgrade(), true), (world, false)] {
        let Plan::Step(step) = world.plan() else { panic!() };
        let journal = step.writes.iter().find(|write| matches!(write, Write::StoreJournal { .. })).unwrap();
        assert_eq!(step.survives_failure_of(journal), survives);
    }
}

#[test]
fn undo_returns_to_the_last_revision_that_was_fully_rolled_out() {
    let first = Recorded::new(World::settled("a1"));
    assert!(first.undo(None).unwrap_err().starts_with("no other revision"));
    let second = first.then(with_command("good")).replaces("a1", "a2");
    assert_eq!(second.undo(None), Ok(1));
    let under_way = second.clone().then(with_command("bad"));
    assert_eq!((under_way.undo(None), under_way.undo(Some(1))), (Ok(2), Ok(1)));
    assert_eq!(under_way.undo(Some(9)).unwrap_err(), "there is no revision 9: choose from [3, 2, 1]");

    assert_eq!(
        second.clone().then(|world| world.change(|it| it.objects.template = Template::Missing)).undo(None),
        Ok(2)
    );
    let misnamed = second.clone().then(|world| world.edit(json!({"machineNaming": {"template": "X_{{ .random }}"}})));
    assert!(misnamed.undo(None).unwrap_err().contains("must be fixed by hand"));
    let upgraded = second.then(World::upgrade).joins("a3");
    assert!(upgraded.undo(None).unwrap_err().contains("goes back a minor"));
}

#[test]
fn a_difference_between_revisions_shows_no_secret() {
    let recorded = Recorded::new(World::settled("a1")).then(with_command("login hunter2"));
    let differences = undo::differences(&recorded.revision(1).spec, &recorded.revision(2).spec);
    assert_eq!(differences[0].to_string(), "spec.kubeadmConfigSpec.preKubeadmCommands[0]: (unset) -> (hidden)");
    assert!(!json!(recorded.journal()).to_string().contains("hunter2"));
}

/// The stored format. Later releases must go on reading these.
#[test]
fn the_first_stored_format_is_read_whole() {
    let journal = json!({
        "revisions": [{
            "number": 1, "id": "a", "configId": "b", "version": OLD, "templateVersion": "v1beta2", "created": "2027-01-01T00:00:00Z",
            "gaveHealthyMachine": true, "rolledOut": "2027-01-01T00:05:00Z", "alteredAtBirth": "c",
        }],
        "machines": [{
            "name": "m", "revision": 1,
            "created": {"time": "2027-01-01T00:00:00Z", "reason": "d"}, "deleted": {"time": "2027-01-02T00:00:00Z", "reason": "e"},
        }],
    });
    assert_eq!(json!(serde_json::from_value::<Journal>(journal.clone()).unwrap()), journal);

    let text = concat!(
        r#"{"spec":{"version":"v1.33.4","infrastructureRef":{"apiGroup":"g","kind":"HostTemplate","name":"small"},"#,
        r#""kubeadmConfigSpec":{"format":"ignition"}},"template":{"version":"v1beta2","metadata":{},"spec":{"size":2}}}"#,
    );
    let id = "3cc07cf22a04fd95";
    assert_eq!(Revision::decode(id, text).unwrap().encode(), Some((id.to_owned(), text.to_owned())));
    assert_eq!(Revision::decode(id, &text.replace("small", "large")), Err("its Secret has been altered"));
}
