use std::sync::Arc;

use quorate_api::control_plane::Initialization;
use quorate_api::kubeadm::Form;
use quorate_api::names::annotation::{HOOK, PAUSED};
use serde_json::json;

use super::world::World;
use crate::SecretKind;

fn without(kinds: &[SecretKind]) -> impl Fn(&mut World) {
    move |world| world.objects.secrets.retain(|kind, _| !kinds.contains(kind))
}

const SIGNS_OF_A_START: [fn(&mut World); 6] = [
    |world| {
        *world = world.clone().parts("old", Form::Init);
        world.objects.infra_machines[0].metadata.owner_references.clear();
    },
    |world| {
        world.control_plane().status.initialization = Some(Initialization { control_plane_initialized: Some(true) })
    },
    |world| {
        Arc::make_mut(world.objects.cluster.as_mut().unwrap()).status.initialization.control_plane_initialized = true
    },
    |world| world.health.api_answered = true,
    |world| world.objects.workers.any_booted = true,
    |world| *world = world.clone().parts("old", Form::Join),
];

#[test]
fn a_new_cluster_gets_authorities_then_a_kubeconfig_then_its_first_machine() {
    let creates = ["ca", "etcd", "proxy", "sa"].map(|name| format!("create Secret c-{name}"));
    assert_eq!(World::empty(3).change(without(&SecretKind::ALL)).writes(), creates);
    assert_eq!(World::empty(3).change(without(&[SecretKind::Kubeconfig])).writes(), ["create Secret c-kubeconfig"]);
    World::empty(3).expect("CreateMachine", "in a, to start the cluster");
    World::empty(3).booting("a1", None).expect("Initializing", "a1");
}

#[test]
fn any_sign_of_an_earlier_start_forbids_new_authorities_and_a_second_start() {
    for sign in SIGNS_OF_A_START {
        World::empty(3).change(sign).expect("MachinesLost", "");
        World::empty(3).change(without(&SecretKind::ALL)).change(sign).expect("MachinesLost", "");
    }
    World::empty(3)
        .change(without(&[SecretKind::Ca]))
        .expect("CertificatesNotAvailable", "Secret c-ca is missing: restore it");
    World::settled("a1")
        .upgrade()
        .change(without(&[SecretKind::ProxyCa]))
        .expect("CertificatesNotAvailable", "c-proxy");
}

#[test]
fn external_etcd_needs_the_users_certificates() {
    let world =
        World::empty(2).edit(json!({"kubeadmConfigSpec": {"clusterConfiguration": {"etcd": {"external": {}}}}}));
    world
        .change(without(&[SecretKind::EtcdCa, SecretKind::EtcdClient]))
        .expect("CertificatesNotAvailable", "c-apiserver-etcd-client");
}

#[test]
fn a_pause_stops_even_a_removal_under_way() {
    let world = World::settled("a1 b1 c1").deleted("a1");
    world
        .clone()
        .change(|world| drop(world.control_plane().metadata.annotations.insert(PAUSED.into(), String::new())))
        .expect("Paused", "");
    world
        .change(|world| Arc::make_mut(world.objects.cluster.as_mut().unwrap()).spec.paused = true)
        .expect("Paused", "");
}

#[test]
fn nothing_is_done_without_a_cluster_that_names_this_control_plane() {
    World::empty(1).change(|world| world.objects.cluster = None).expect("WaitingForCluster", "");
    let repoint = |world: &mut World| {
        Arc::make_mut(world.objects.cluster.as_mut().unwrap()).spec.control_plane_ref.as_mut().unwrap().kind =
            "Other".into();
    };
    World::settled("a1").upgrade().change(repoint).expect("NotReferenced", "Cluster c");
}

#[test]
fn machines_are_adopted_and_hooked_before_anything_rolls() {
    let world = World::settled("a1 b1 c1").upgrade();
    world.clone().change(|world| world.machine("b1").metadata.owner_references.clear()).expect("AdoptMachine", "b1");
    world
        .clone()
        .change(|world| world.machine("b1").metadata.owner_references[0].uid = "restored".into())
        .expect("AdoptMachine", "b1");
    let foreign = |world: &mut World| {
        let owner = &mut world.machine("b1").metadata.owner_references[0];
        (owner.kind, owner.uid) = ("KubeadmControlPlane".into(), "other".into());
    };
    world.clone().change(foreign).expect("ForeignMachine", "KubeadmControlPlane cp controls it");
    assert_eq!(
        world.change(|world| drop(world.machine("b1").metadata.annotations.remove(HOOK))).writes(),
        ["add the hook to Machine b1"]
    );
}

#[test]
fn deletion_waits_for_workers_then_takes_all_machines_then_the_finalizer() {
    let world =
        World::settled("a1").change(|world| world.control_plane().metadata.deletion_timestamp = Some(world.now));
    world.clone().change(|world| world.objects.workers.count = 2).expect("WorkersRemain", "2");
    world
        .clone()
        .change(|world| world.control_plane().metadata.finalizers.push("orphan".into()))
        .expect("ForeignFinalizer", "orphan");
    assert_eq!(world.writes(), ["delete Machine a1", "release the hook of Machine a1"]);
    assert_eq!(world.gone("a1").writes(), ["set the finalizers of QuorateControlPlane cp"]);
}
