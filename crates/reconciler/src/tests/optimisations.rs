//! What may be left undone for a while: polls, wakes, observations and status writes.

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{HEALTH_CHECK_SUCCEEDED, MachineCondition, OWNER_REMEDIATED, Reason, Status, Verdict};
use quorate_api::etcd::{Claim, Etcd, Role};
use serde_json::json;

use super::world::World;
use crate::optimisations::ignored_events::is_intermediate_stage;
use crate::optimisations::startup_stagger::may_start_later;
use crate::{Plan, Wait, requeue};

const LABELS: MachineCondition = MachineCondition::NodeKubeadmLabelsAndTaintsSet;

/// The second replacement of an upgrade, whose new Machine b2 has no Node yet. All is published.
pub(super) fn joining() -> World {
    World::settled("a1 b1 c1").upgrade().with("a2").member_removed("a1").gone("a1").booting("b2", Some("b")).published()
}

/// The same with b1 deleted, and not yet at the hook. Nothing more is published.
fn draining() -> World {
    joining().joined("b2").deleted("b1").change(|world| drop(world.machine("b1").status.conditions.0.pop()))
}

fn released() -> World {
    draining().member_removed("b1").released("b1")
}

fn stored(mut world: World, machine: &str, kind: &str, status: &str) -> World {
    let condition = serde_json::from_value(json!({"type": kind, "status": status})).unwrap();
    world.machine(machine).status.conditions.0.insert(0, condition);
    world
}

fn verdict(mut world: World, machine: &str, kind: MachineCondition, verdict: Verdict) -> World {
    world.health.machines.get_mut(machine).unwrap().insert(kind, verdict);
    world
}

#[test]
fn only_a_wait_that_no_watch_would_end_is_polled() {
    let (settled, late) = (|| World::settled("a1 b1 c1"), || joining().deleted("b2").released("b2"));
    let node_gone = |world, name| verdict(world, name, LABELS, Verdict::no(Reason::Deleting, ""));
    let with_node =
        |world: World| world.change(|it| it.machine("b2").status.node_ref = it.machine("a2").status.node_ref.clone());
    let unknown = |world: World| world.change(|world| world.health.etcd = Etcd::Unknown(String::new()));
    let possibly = Claim::Possibly(vec!["b1".to_owned(), "c1".to_owned()]);
    let torn_down = |it: &mut World| it.control_plane().metadata.deletion_timestamp = Some(it.now);
    for (case, world, is_polled) in [
        ("an unhealthy member", settled().etcd_down("a1"), true),
        ("an unhealthy pod", settled().condition("a1", MachineCondition::EtcdPodHealthy, Status::False), false),
        ("no Node yet", joining(), false),
        ("a Node, and no member yet", with_node(joining()), true),
        ("a drain", unknown(draining()), false),
        ("released", released(), false),
        ("released, with etcd unknown", unknown(released()), true),
        ("released, with external etcd", World::external("a1 b1 c1").deleted("a1").released("a1"), false),
        ("released, with a member that quorum needs", settled().etcd_down("c1").deleted("a1").released("a1"), true),
        ("released, with a member that may be its own", released().member(Some("x"), Role::Voter, possibly), true),
        ("released while it may join", node_gone(late(), "b2"), true),
        ("released while it may join, with a Node", with_node(late()), true),
        ("released while it may join, and now off", node_gone(with_node(late()), "b2"), false),
        ("torn down", unknown(World::settled("a1").deleted("a1").released("a1")).change(torn_down), false),
    ] {
        let Plan::Wait(wait) = world.plan() else { panic!("{case}: {}", world.plan()) };
        assert_eq!(world.decision().needs_polling(), is_polled, "{case}: {wait}");
    }
    let blocked = |cause| Wait::RemediationBlocked { machine: String::new(), cause: Box::new(cause) };
    let causes = [Wait::LastMachine { machine: String::new() }, Wait::WaitingForInfrastructure];
    assert_eq!(causes.map(|cause| requeue::needs_polling(&settled().situation(), &blocked(cause))), [true, false]);
}

#[test]
fn a_status_is_put_off_only_while_nobody_waits_for_it() {
    let pod = MachineCondition::SchedulerPodHealthy;
    let marked =
        |world, name| stored(stored(world, name, HEALTH_CHECK_SUCCEEDED, "False"), name, OWNER_REMEDIATED, "False");
    let unready = |world: World| stored(world, "c1", "Ready", "False");
    let last = World::settled("a1").edit(json!({"replicas": 2})).booting("b1", Some("b")).published();
    for (case, world, can_wait) in [
        ("a pod starts", verdict(joining(), "b2", pod, Verdict::no(Reason::Provisioning, "")), true),
        ("one pod of several is ready", verdict(joining(), "b2", pod, Verdict::yes(Reason::Running)), true),
        ("Cluster API's count of ready Machines", unready(joining()), true),
        ("Cluster API's count of available Machines", stored(joining(), "c1", "Available", "True"), true),
        ("the old Machine leaves", draining(), true),
        ("the old Machine is released", released(), true),
        ("a Machine is new", joining().gone("b2").published().booting("b3", Some("b")), false),
        ("a pod fails", draining().condition("c1", pod, Status::False), false),
        (
            "a Machine is outdated",
            joining().change(|it| it.machine("a2").spec.version = it.machine("c1").spec.version.clone()),
            false,
        ),
        ("a deleted Machine was marked", marked(draining(), "b1"), false),
        ("the spec is new", joining().change(|world| world.control_plane().metadata.generation += 1), false),
        (
            "a version first serves",
            World::settled("a1")
                .upgrade()
                .booting("b1", None)
                .published()
                .joined("b1")
                .deleted("a1")
                .member_removed("a1")
                .released("a1"),
            false,
        ),
        ("the last Machine is healthy", stored(last.joined("b1"), "b1", "Ready", "False"), false),
        ("a wait that is no routine", unready(World::settled("a1 b1 c1").etcd_down("a1").published()), false),
    ] {
        let (plan, publication) = (world.plan(), world.publication());
        assert!(!publication.is_empty() && matches!(plan, Plan::Wait(_)), "{case}: {plan}");
        assert_eq!(world.decision().may_defer_status(), can_wait, "{case}: {plan}");
    }
    assert!(joining().publication().is_empty());
}

#[test]
fn a_machine_on_its_way_wakes_us_only_for_what_we_act_on() {
    type Change = fn(&mut Machine);
    let mut world = released().booting("c2", None).deleted("c1");
    let [new, leaving, held, running] = ["c2", "b1", "c1", "a2"].map(|name| world.machine(name).clone());
    let is_passing = |old: &Machine, change: Change| {
        let mut new = old.clone();
        change(&mut new);
        is_intermediate_stage(old, &new)
    };
    let gets_host: Change = |it| it.spec.provider_id = Some("host".to_owned());
    assert_eq!([&new, &leaving, &held, &running].map(|it| is_passing(it, gets_host)), [true, true, false, false]);
    let others: [Change; 7] = [
        |it| it.status.node_ref = serde_json::from_value(json!({"name": "other"})).unwrap(),
        |it| {
            it.status.conditions =
                serde_json::from_value(json!([{"type": OWNER_REMEDIATED, "status": "False"}])).unwrap()
        },
        |it| it.metadata.uid.push('x'),
        |it| it.metadata.deletion_timestamp = Some(jiff::Timestamp::MAX),
        |it| it.metadata.labels.clear(),
        |it| drop(it.metadata.annotations.insert("mark".to_owned(), String::new())),
        |it| it.metadata.owner_references.clear(),
    ];
    for (number, change) in others.into_iter().enumerate() {
        assert!(!is_passing(&new, change) && !is_passing(&leaving, change), "{number}");
    }
}

#[test]
fn an_observation_heeds_every_node_unless_a_machine_comes_or_goes() {
    let heeded = |world: World| crate::observation_scope(&world.objects).heeded.map(|nodes| nodes.join(" "));
    let first = World::empty(1).booting("a1", None);
    assert_eq!([World::settled("a1").published(), first, draining()].map(heeded), [None, None, None]);
    assert_eq!([joining(), released()].map(heeded), ["b1 c1 a2", "c1 a2 b2"].map(|nodes| Some(nodes.to_owned())));
}

#[test]
fn a_certificate_is_asked_of_a_server_that_has_served_and_after_a_release_of_any_that_may() {
    let asked = |world: World| {
        crate::observation_scope(&world.objects)
            .certificates
            .into_iter()
            .map(|(node, _)| node)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let (hanging, broken) = (draining().published(), stored(released(), "b2", "APIServerPodHealthy", "False"));
    let worlds = [joining().joined("b2"), draining(), hanging, released(), broken];
    assert_eq!(worlds.map(asked), ["b1 c1 a2", "c1 a2", "c1 a2 b2", "c1 a2 b2", "c1 a2"]);
}

#[test]
fn a_first_reconcile_may_wait_only_if_nothing_has_happened_since_the_status_said_settled() {
    let settled = || World::settled("a1 b1 c1").published();
    let rests = |world: World| may_start_later(&world.objects.control_plane, &world.objects.machines);
    let edited = settled().change(|world| world.control_plane().metadata.generation += 1);
    let unready = stored(settled(), "b1", "Ready", "False");
    assert!(!rests(settled().annotated("b1", quorate_api::names::annotation::REMEDIATE_MACHINE)));
    assert!(rests(settled()));
    assert_eq!(
        [edited, unready, settled().marked("b1"), settled().deleted("b1"), settled().gone("b1")].map(rests),
        [false; 5]
    );
}
