//! The last working copy of a static pod, with no setting.

use quorate_api::condition::{Reason, Verdict};
use quorate_api::health::StaticPods;
use quorate_api::names::annotation;
use serde_json::{Value, json};

use super::history::Recorded;
use super::world::World;
use crate::{Need, decide};

fn manifest(image: &str) -> Value {
    let content = format!("kind: Pod\nmetadata: {{name: kube-vip}}\nspec: {{containers: [{{image: {image}}}]}}");
    json!({"kubeadmConfigSpec": {"files": [{"path": "/etc/kubernetes/manifests/vip.yaml", "content": content}]}})
}

impl World {
    fn kube_vip(mut self, node: &str, reason: Reason) -> World {
        let verdict = match reason {
            Reason::Running => Verdict::yes(reason),
            Reason::InspectionFailed => Verdict::unknown(reason, "it has just restarted"),
            _ => Verdict::no(reason, "it has no image"),
        };
        let StaticPods::Listed(by_node) = &mut self.health.extras.static_pods else { panic!() };
        by_node.entry(node.to_owned()).or_default().insert("kube-vip".to_owned(), verdict);
        self
    }
}

fn with_kube_vip(machines: &[&str]) -> World {
    let empty = World::empty(machines.len().try_into().unwrap()).edit(manifest("good"));
    machines.iter().fold(empty, |world, name| world.with(name).kube_vip(name, Reason::Running)).later(60)
}

#[test]
fn the_last_working_copy_is_spared_unless_the_edit_removed_the_pod() {
    let broken = with_kube_vip(&["a1"]).edit(manifest("bad")).with("a2");
    broken.expect(
        "LastStaticPod",
        "Machine a1 stays, since it is the last on which the static pod kube-vip is Ready: it does not exist",
    );
    broken.clone().kube_vip("a2", Reason::Failed).expect("LastStaticPod", "it has no image");
    broken.clone().kube_vip("a2", Reason::Provisioning).expect("MachineJoining", "a2");
    broken.clone().kube_vip("a2", Reason::Provisioning).later(11).expect("LastStaticPod", "");
    broken.clone().kube_vip("a2", Reason::Running).expect("DeleteMachine", "a1");
    broken.clone().kube_vip("a1", Reason::Failed).expect("DeleteMachine", "a1");
    // A copy that has just restarted is no proof on the new Machine, and no reason to give up the old one.
    broken.clone().kube_vip("a2", Reason::InspectionFailed).expect("LastStaticPod", "");
    broken.clone().kube_vip("a1", Reason::InspectionFailed).expect("LastStaticPod", "");
    broken.clone().deleted("a1").expect("ReleaseMachine", "a1");
    let hurry = (annotation::HURRY.to_owned(), "2099-01-01T00:00:00Z".to_owned());
    broken.change(|it| it.control_plane().metadata.annotations.extend([hurry])).expect("LastStaticPod", "");

    with_kube_vip(&["a1"]).edit(json!({"kubeadmConfigSpec": {"files": []}})).with("a2").expect("DeleteMachine", "a1");
}

#[test]
fn a_scale_down_keeps_the_machine_that_has_the_last_copy() {
    World::settled("a1 b1 c1")
        .kube_vip("a1", Reason::Running)
        .edit(json!({"replicas": 1}))
        .expect("DeleteMachine", "b1");
}

#[test]
fn no_machine_is_deleted_until_the_pods_have_been_listed() {
    let with_pods = |pods| World::settled("a1").upgrade().with("a2").change(|it| it.health.extras.static_pods = pods);
    assert_eq!(decide(&with_pods(StaticPods::NotListed).input()).err(), Some(Need::StaticPods));
    with_pods(StaticPods::Unknown("it timed out".to_owned())).expect("ClusterUnreachable", "it timed out");
    World::settled("a1")
        .upgrade()
        .change(|it| it.health.extras.static_pods = StaticPods::NotListed)
        .expect("CreateMachine", "");
}

#[test]
fn a_revision_that_breaks_a_pod_is_not_healthy_and_gives_no_replacement() {
    let mut spreading =
        Recorded::new(with_kube_vip(&["a1", "b1", "c1"])).then(|world| world.edit(manifest("bad"))).joins("a2");
    assert!(!spreading.journal().revision(2).unwrap().gave_healthy_machine);
    for gone in ["a1", "b1"] {
        spreading.world = spreading.world.member_removed(gone).gone(gone);
    }
    spreading.then(|world| world).world.expect("CreateMachine", "from revision 1");
}

fn spreading() -> Recorded {
    Recorded::new(with_kube_vip(&["a1", "b1", "c1"])).then(|world| world.edit(manifest("bad"))).joins("a2")
}

#[test]
fn a_broken_revision_is_not_trusted_for_a_failed_list_or_a_second_bad_edit() {
    let with_pods = |mut world: World, pods| {
        world.health.extras.static_pods = pods;
        world
    };
    let short = spreading().then(|world| world.member_removed("a1").gone("a1").member_removed("b1").gone("b1"));
    let unlisted = short.then(|world| with_pods(world, StaticPods::Unknown(String::new())));
    assert!(!unlisted.journal().revision(2).unwrap().gave_healthy_machine);
    unlisted.world.expect("CreateMachine", "from revision 1");

    let invalid = super::bad_edits::with_typo(spreading().world.member_removed("a1").gone("a1"));
    assert_eq!(decide(&with_pods(invalid, StaticPods::NotListed).input()).err(), Some(Need::StaticPods));
}

#[test]
fn after_the_fix_a_machine_without_the_pod_goes_first() {
    let fixed = spreading().world.member_removed("a1").gone("a1").edit(manifest("fixed"));
    fixed.with("b3").kube_vip("b3", Reason::Running).expect("DeleteMachine", "a2");
}
