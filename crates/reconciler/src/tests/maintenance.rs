//! Which member is asked, defragmented or disarmed, and when none is.

use quorate_api::etcd::{Alarm, Claim, Etcd, MemberId, Role, Storage};

use super::world::World;
use crate::maintenance::{Maintenance, Objection};

fn alarmed(alarm: Alarm) -> World {
    World::settled("a1 b1 c1")
        .change(|world| (world.etcd().alarm, world.health.etcd_alarm) = (Some(alarm), Some(alarm)))
}

fn order(world: &World, allow_downtime: bool) -> Result<String, Objection> {
    let (mut done, mut nodes) = (Vec::<MemberId>::new(), Vec::new());
    while let Some((member, node)) = Maintenance(world.situation()).next_to_defragment(&done, allow_downtime)? {
        done.push(member.id);
        nodes.push(node);
    }
    Ok(nodes.join(" "))
}

#[test]
fn the_leader_is_defragmented_last_and_only_with_every_member_at_work() {
    let three = || World::settled("a1 b1 c1");
    assert_eq!(order(&alarmed(Alarm::NoSpace), false).unwrap(), "b1 c1 a1");
    assert_eq!(order(&alarmed(Alarm::Corrupt), true), Err(Objection::Corrupt));
    assert!(matches!(order(&three().etcd_down("c1"), false), Err(Objection::NotWorking(_))));
    assert_eq!(order(&three().etcd_down("c1"), true).unwrap(), "b1 a1");
    assert_eq!(order(&three().member(Some("x"), Role::Learner, Claim::Orphaned), false).unwrap(), "b1 c1 a1");
    assert!(matches!(order(&three().deleted("c1"), false), Err(Objection::Downtime(_))));
    assert_eq!(order(&alarmed(Alarm::NoSpace).deleted("c1"), false).unwrap(), "b1 c1 a1");
    assert!(matches!(order(&World::settled("a1 b1"), false), Err(Objection::Downtime(_))));
    assert_eq!(order(&World::settled("a1"), true).unwrap(), "a1");
    assert_eq!(order(&World::external("a1"), true), Err(Objection::External));
    assert_eq!(Maintenance(three().etcd_down("b1").situation()).member_to_ask().unwrap().1, "c1");
}

#[test]
fn only_nospace_is_disarmed_and_only_with_room_for_a_write() {
    let may = |mut world: World, size, quota| {
        world.health.etcd_storage.insert("b1".to_owned(), Storage { size, quota, ..Storage::default() });
        Maintenance(world.situation()).may_disarm()
    };
    let full = (2 << 30) - (3 << 19);
    for (size, quota, is_free) in
        [(full - 1, None, true), (full, None, false), (749, Some(1000), true), (750, Some(1000), false)]
    {
        assert_eq!(may(alarmed(Alarm::NoSpace), size, quota).ok(), is_free.then_some(true), "{size}");
    }
    assert_eq!(may(alarmed(Alarm::NoSpace).etcd_down("b1"), full, None), Ok(true));
    assert_eq!(may(World::settled("a1"), full, None), Ok(false));
    assert_eq!(may(alarmed(Alarm::Corrupt), 0, None), Err(Objection::Corrupt));
    let blind = |world: World| world.change(|it| it.health.etcd = Etcd::Unknown(String::new()));
    assert_eq!(may(blind(alarmed(Alarm::Corrupt)), 0, None), Err(Objection::Corrupt));
    assert!(matches!(may(blind(alarmed(Alarm::NoSpace)), 0, None), Err(Objection::Unknown(_))));
}

#[test]
fn only_a_settled_cluster_that_can_spare_a_member_is_defragmented_by_itself() {
    let due = |world: World, in_use_mib: u64, change: fn(World) -> World| {
        let mut world = change(world.published());
        for node in ["a1", "b1"] {
            world
                .health
                .etcd_storage
                .insert(node.to_owned(), Storage { size: 300 << 20, in_use: in_use_mib << 20, quota: None });
        }
        Maintenance(world.situation()).due_for_defragmentation().map(|(_, node)| node.to_owned())
    };
    let set = |machines: &str| World::settled(machines).edit(serde_json::json!({"etcd": {"defragmentation": {}}}));
    assert_eq!(due(set("a1 b1 c1"), 100, |world| world).as_deref(), Some("b1"));
    assert_eq!(due(set("a1 b1 c1"), 160, |world| world), None);
    assert_eq!(due(World::settled("a1 b1 c1"), 100, |world| world), None);
    assert_eq!(due(set("a1"), 100, |world| world), None);
    assert_eq!(due(set("a1 b1 c1"), 100, |world| world.etcd_down("c1")), None);
    assert_eq!(due(set("a1 b1 c1"), 100, World::upgrade), None);
    let closed = serde_json::json!({"rollout": {"windows": [{"days": ["Sun"], "start": "01:00", "end": "02:00", "timeZone": "UTC"}]}});
    assert_eq!(due(set("a1 b1 c1").edit(closed), 100, |world| world), None);
}
