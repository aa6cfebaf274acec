//! The gate that holds an unsafe move of etcd.

use quorate_api::names::annotation;
use serde_json::{Value, json};

use super::history::Recorded;
use super::world::{NEW, OLD, World};
use crate::gates::etcd_version::check_before_upgrade;
use crate::{Forecast, Wait};

fn spec(version: &str, tag: &str) -> Value {
    json!({"version": version, "kubeadmConfigSpec": {"clusterConfiguration": {"etcd": {"local": {"imageTag": tag}}}}})
}

/// Three Machines that were built with this tag, and whose members report `etcd`.
fn running(tag: &str, etcd: &str) -> World {
    let built = ["a1", "b1", "c1"].into_iter().fold(World::empty(3).edit(spec(OLD, tag)), World::with).later(60);
    built.change(|it| {
        it.health.etcd_versions = ["a1", "b1", "c1"].map(|node| (node.to_owned(), etcd.parse().unwrap())).into()
    })
}

#[test]
fn only_a_move_that_is_known_to_be_unsafe_is_held() {
    for (old_tag, etcd, version, tag, held) in [
        ("", "3.5.21", NEW, "", Some("from v3.5.21 to v3.6, and members that were removed could then return")),
        ("", "3.5.25", OLD, "3.6.5-0", Some("imageTag to 3.5.26-0")),
        ("v3.5.21_vendor.1", "3.5.21", NEW, "v3.6.5_vendor.1", Some("3.5.26-0")),
        ("", "3.4.16", OLD, "3.6.5-0", Some("must not skip a minor")),
        ("3.6.5-0", "3.6.5", OLD, "", Some("an older etcd cannot join")),
        ("", "3.5.26", NEW, "", None),
        ("3.5.26-0", "3.5.26", NEW, "", None),
        ("", "3.5.21", NEW, "3.5.26-0", None),
        ("", "3.5.21", "v1.33.5", "", None),
        // The tag is no version, so nothing is known of the next image.
        ("", "3.5.21", NEW, "custom", None),
        // kubeadm 1.33 would have given 3.5, so something else chooses the image.
        ("", "3.4.16", NEW, "", None),
        ("3.6.5-0", "3.5.21", NEW, "3.6.5-0", None),
    ] {
        for (surge, step) in [(1, "CreateMachine"), (0, "DeleteMachine")] {
            let world = running(old_tag, etcd).surge(surge).edit(spec(version, tag));
            world.expect(held.map_or(step, |_| "EtcdVersionUnsafe"), held.unwrap_or_default());
        }
    }
}

#[test]
fn a_hurry_does_not_lift_it_and_the_override_is_for_one_minor() {
    let with = |key: &str, value: &str| {
        running("", "3.5.21")
            .upgrade()
            .change(|it| drop(it.control_plane().metadata.annotations.insert(key.into(), value.into())))
    };
    with(annotation::HURRY, "2099-01-01T00:00:00Z").expect("EtcdVersionUnsafe", "");
    with(annotation::ALLOW_ETCD, "3.5").expect("EtcdVersionUnsafe", "");
    with(annotation::ALLOW_ETCD, "3.6").expect("CreateMachine", NEW);
}

#[test]
fn a_move_that_has_begun_is_finished() {
    let world = running("", "3.5.21").upgrade().with("a2").member_removed("a1").gone("a1");
    world
        .change(|it| drop(it.health.etcd_versions.insert("a2".to_owned(), "3.6.5".parse().unwrap())))
        .expect("CreateMachine", NEW);
}

#[test]
fn a_replacement_keeps_the_old_etcd_while_the_move_is_held() {
    let short = Recorded::new(running("", "3.5.21")).then(|world| world.upgrade().member_removed("b1").gone("b1"));
    short.world.expect("CreateMachine", "(v1.33.4) in b, from revision 1");
}

#[test]
fn a_plan_and_an_upgrade_foresee_it() {
    let forecast = Forecast::of(&running("", "3.5.21").upgrade().input());
    assert!(matches!(&forecast.obstacles[..], [obstacle] if matches!(obstacle.wait, Wait::EtcdVersionUnsafe { .. })));
    assert_eq!(forecast.turnover(), (3, 3));

    for (etcd, is_held) in [("3.5.21", true), ("3.5.26", false)] {
        let stored = running("", etcd).published().objects.control_plane;
        assert_eq!(check_before_upgrade(&stored, &NEW.parse().unwrap()).is_err(), is_held);
    }
}
