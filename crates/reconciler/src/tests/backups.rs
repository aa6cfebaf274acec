//! When backups are taken and dropped, and what waits for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use proptest::prelude::*;
use quorate_api::backup::{BackupId, BackupPolicy, Cause, ClusterBackups, Retention};
use quorate_api::names::annotation;
use serde_json::json;

use super::world::World;
use crate::backups::retention::expired;
use crate::backups::{Job, due, next_scheduled};

const LINEAGE: &str = "1a2b3c4d";
const MONDAY: i64 = 1_799_625_600;

fn id(second: i64, cause: Cause) -> BackupId {
    BackupId { time: Timestamp::from_second(second).unwrap(), lineage: LINEAGE.to_owned(), cause }
}

fn entry(latest: i64) -> ClusterBackups {
    let (lineage, latest) = (Some(LINEAGE.to_owned()), Some(id(latest, Cause::Scheduled).to_string()));
    ClusterBackups {
        name: "c".to_owned(),
        uid: "c".to_owned(),
        bucket_listed: true,
        lineage,
        latest,
        ..ClusterBackups::default()
    }
}

fn policy(entry: Option<ClusterBackups>) -> BackupPolicy {
    let mut policy = BackupPolicy::default();
    (policy.spec.interval_seconds, policy.spec.before_rollout, policy.status.clusters) =
        (3600, true, Vec::from_iter(entry));
    policy
}

fn backed_up(world: World, entry: Option<ClusterBackups>) -> World {
    world.change(|world| world.objects.backup_policies = vec![Arc::new(policy(entry))])
}

#[test]
fn hourly_backups_thin_out_to_a_day_a_week_and_a_month() {
    let mut kept = Vec::new();
    for hour in 0..24 * 7 * 8 {
        kept.push(id(MONDAY + hour * 3600, Cause::Scheduled));
        let gone: Vec<BackupId> = expired(&kept, LINEAGE, Retention::default()).into_iter().cloned().collect();
        kept.retain(|id| !gone.contains(id));
    }
    let newest = kept.last().unwrap().time.as_second();
    let ages: Vec<i64> = kept.iter().rev().map(|id| (newest - id.time.as_second()) / 3600).collect();
    assert_eq!(ages, [(0..24).collect(), vec![24, 48, 72, 96, 120, 144, 168, 336, 504]].concat());
}

#[test]
fn the_backup_before_a_rollback_does_not_push_out_the_one_that_is_restored() {
    let both = [id(MONDAY + 300, Cause::Scheduled), id(MONDAY + 2400, Cause::Manual)];
    assert!(expired(&both, LINEAGE, Retention::default()).is_empty());
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn retention_keeps_the_newest_and_every_other_lineage_and_is_settled_at_once(
        backups in prop::collection::vec((0..3_000_000i64, 0..3usize, any::<bool>()), 1..60),
        (hourly, daily, weekly) in (0..4u32, 0..4u32, 0..4u32),
    ) {
        let make = |(second, cause, is_other): (i64, usize, bool)| {
            BackupId { lineage: if is_other { "ffffffff" } else { LINEAGE }.to_owned(), ..id(MONDAY + second, Cause::ALL[cause]) }
        };
        let (all, retention) = (backups.into_iter().map(make).collect::<Vec<_>>(), Retention { hourly, daily, weekly });
        let (gone, newest) = (expired(&all, LINEAGE, retention), all.iter().filter(|id| id.lineage == LINEAGE).max());
        prop_assert!(gone.iter().all(|id| id.lineage == LINEAGE && Some(*id) != newest));
        let kept: Vec<BackupId> = all.iter().filter(|id| !gone.contains(id)).cloned().collect();
        prop_assert!(expired(&kept, LINEAGE, retention).is_empty());
    }
}

#[test]
fn a_fleet_that_was_backed_up_at_once_is_spread_over_the_next_interval() {
    let next = |number: i32| {
        next_scheduled(&policy(None), &ClusterBackups { name: format!("c-{number}"), ..entry(MONDAY) }).unwrap()
    };
    let delays: Vec<i64> = (0..200).map(|number| next(number).as_second() - MONDAY).collect();
    assert!(delays.iter().all(|delay| (1..=3600).contains(delay)));
    assert!(delays.iter().map(|delay| delay / 60).collect::<BTreeSet<_>>().len() > 50);
}

#[test]
fn a_request_comes_first_then_a_rollout_and_then_the_schedule() {
    let job = |world: &World, entry: &ClusterBackups| {
        let mut cluster = world.clone().cluster().clone();
        cluster.status.initialization.control_plane_initialized = !world.objects.machines.is_empty();
        due(&policy(None), &cluster, Some(&world.objects.control_plane), entry, world.now)
    };
    let settled = World::settled("a1 b1 c1").published();
    let (fresh, old) = (entry(settled.now.as_second()), entry(settled.now.as_second() - 3600));
    assert_eq!(job(&World::empty(3), &ClusterBackups::default()), Some(Job::ListBucket));
    assert_eq!((job(&settled, &fresh), job(&settled, &old)), (None, Some(Job::Backup(Cause::Scheduled))));
    let waiting = backed_up(settled.upgrade(), None).published();
    assert_eq!(job(&waiting, &old), Some(Job::Backup(Cause::Rollout)));
    assert_eq!(job(&waiting, &ClusterBackups { control_plane_generation: Some(1), ..fresh.clone() }), None);
    let asked = waiting.change(|world| {
        drop(world.cluster().metadata.annotations.insert(annotation::BACKUP_REQUEST.to_owned(), "x".to_owned()))
    });
    assert_eq!(job(&asked, &fresh), Some(Job::Backup(Cause::Manual)));
}

#[test]
fn the_gate_holds_a_rollout_but_no_remediation_and_no_missing_machine() {
    let failed = ClusterBackups { failure: Some("no bucket".to_owned()), ..entry(MONDAY) };
    let held = backed_up(World::settled("a1 b1 c1").upgrade(), Some(failed));
    held.expect("WaitingForBackup", "no bucket");
    assert!(
        held.clone().annotated("b1", annotation::REMEDIATE_MACHINE).writes().contains(&"delete Machine b1".to_owned())
    );
    held.clone().edit(json!({"replicas": 5})).next_name();
    backed_up(held, Some(ClusterBackups { control_plane_generation: Some(1), ..entry(MONDAY) })).next_name();
}

#[test]
fn no_empty_cluster_starts_under_a_name_that_has_backups() {
    backed_up(World::empty(3), None).expect("CheckingForBackups", "");
    backed_up(World::empty(3), Some(ClusterBackups { latest: None, ..entry(MONDAY) })).next_name();
    let held = backed_up(World::empty(3), Some(entry(MONDAY)));
    held.clone().change(|world| world.objects.secrets.clear()).expect("BackupsExist", LINEAGE);
    held.change(|world| {
        drop(world.cluster().metadata.annotations.insert(annotation::START_EMPTY.to_owned(), String::new()))
    })
    .next_name();
}
