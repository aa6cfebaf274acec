//! The decisions of a QuorateBackupPolicy: when a cluster is backed up, which backups are kept, and what is reported.

pub mod retention;

use jiff::Timestamp;
use quorate_api::backup::{BackupPolicy, Cause, ClusterBackups, QuorateBackupPolicyStatus};
use quorate_api::cluster_api::Cluster;
use quorate_api::condition::{Conditions, ControlPlaneCondition, Readiness, Reason, Status, Verdict};
use quorate_api::control_plane::ControlPlane;
use quorate_api::names::annotation;
use quorate_api::text;

use crate::naming;
use crate::wait::WaitReason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// The cluster has not started. Its control plane waits to hear whether the bucket has backups under its name.
    ListBucket,
    Backup(Cause),
}

/// What has to be done for one cluster now. `control_plane` is `None` unless it is a QuorateControlPlane.
pub fn due(
    policy: &BackupPolicy,
    cluster: &Cluster,
    control_plane: Option<&ControlPlane>,
    entry: &ClusterBackups,
    now: Timestamp,
) -> Option<Job> {
    if request(cluster).is_some_and(|request| Some(request) != entry.request) {
        return Some(Job::Backup(Cause::Manual));
    }
    if !cluster.status.initialization.control_plane_initialized {
        return (!entry.bucket_listed).then_some(Job::ListBucket);
    }
    if entry.skipped.is_some() {
        return None;
    }
    let has_new_change =
        |it: &ControlPlane| has_change_to_roll(it) && entry.control_plane_generation != Some(it.metadata.generation);
    if policy.spec.before_rollout && control_plane.is_some_and(has_new_change) {
        return Some(Job::Backup(Cause::Rollout));
    }
    next_scheduled(policy, entry).is_none_or(|time| time <= now).then_some(Job::Backup(Cause::Scheduled))
}

/// The value with which a backup of this Cluster was last asked for.
pub fn request(cluster: &Cluster) -> Option<String> {
    cluster.metadata.annotations.get(annotation::BACKUP_REQUEST).map(|value| text::printable(value, 64))
}

fn has_change_to_roll(control_plane: &ControlPlane) -> bool {
    let conditions = &control_plane.status.conditions;
    let settled = conditions.get(ControlPlaneCondition::Settled.as_str());
    conditions.status(ControlPlaneCondition::RollingOut.as_str()) == Status::True
        || settled.is_some_and(|settled| settled.reason == WaitReason::WaitingForBackup.as_str())
}

/// The first of this cluster's own moments after its newest backup. `None` if it is not known to have a backup.
///
/// The moments are one interval apart, and a hash of the cluster's name sets them off from other clusters'. So a fleet's backups are
/// spread out, and stay so after a restart or an outage has made all of them due at once.
pub fn next_scheduled(policy: &BackupPolicy, entry: &ClusterBackups) -> Option<Timestamp> {
    entry.lineage.as_ref()?;
    let (latest, interval) = (entry.latest_time()?.as_second(), i64::from(policy.spec.interval_seconds.max(1)));
    // Names that differ only at their end have close hashes, so the hash is hashed again.
    let hash = naming::hash([naming::hash([&*entry.namespace, "/", &entry.name]).to_string().as_str()]);
    let offset = i64::try_from(hash >> 1).unwrap_or_default() % interval;
    Timestamp::from_second(latest + interval - (latest - offset).rem_euclid(interval)).ok()
}

/// `fault` is what is wrong with the policy as a whole. Each entry comes with whether its cluster has started.
pub fn status(
    policy: &BackupPolicy,
    fault: Option<&str>,
    entries: &[(&ClusterBackups, bool)],
    now: Timestamp,
) -> QuorateBackupPolicyStatus {
    let name = |entry: &ClusterBackups| format!("{}/{}", entry.namespace, entry.name);
    let failures: Vec<String> =
        entries.iter().filter_map(|(it, _)| Some(format!("{}: {}", name(it), it.failure.as_ref()?))).collect();
    let expected: Vec<_> =
        entries.iter().filter(|(entry, has_started)| *has_started && entry.skipped.is_none()).collect();
    let lacking = expected.iter().filter(|(entry, _)| entry.lineage.is_none() || entry.latest.is_none()).count();
    let (readiness, summary) = if let Some(fault) = fault {
        (Readiness::Failed, Verdict::no(Reason::InvalidPolicy, fault))
    } else if !failures.is_empty() {
        (Readiness::Failed, Verdict::no(Reason::BackupFailed, text::list(failures, "; ")))
    } else if lacking > 0 {
        (
            Readiness::InProgress,
            Verdict::no(Reason::BackingUp, format!("No backup yet of {}", text::count(lacking, "cluster"))),
        )
    } else if expected.is_empty() {
        (
            Readiness::Current,
            Verdict::new(
                Status::True,
                Reason::NoClusters,
                "It selects no cluster that has started and has its own etcd",
            ),
        )
    } else {
        let message = format!("It backs up {}", text::count(expected.len(), "cluster"));
        (Readiness::Current, Verdict::new(Status::True, Reason::BackedUp, message))
    };
    let (stored, generation) = (&policy.status.conditions, policy.metadata.generation);
    let conditions =
        readiness.verdicts(&summary).map(|(kind, verdict)| stored.record(kind.as_str(), &verdict, generation, now));
    QuorateBackupPolicyStatus {
        conditions: Conditions(conditions.into()),
        observed_generation: Some(generation),
        clusters: entries.iter().map(|(entry, _)| ClusterBackups::clone(entry)).collect(),
    }
}
