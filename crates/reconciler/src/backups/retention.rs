//! Which backups are no longer kept. No clock is read, so a cluster that has stopped making backups loses none.

use std::collections::BTreeSet;

use quorate_api::backup::{BackupId, Cause, Retention};

/// A backup from before a rollout or a rollback matters most just when newer ones of the same hour would push it out.
const KEPT_OF_EACH_OTHER_CAUSE: usize = 5;
const HOUR: i64 = 3600;
/// The Unix epoch was a Thursday, and weeks start on Monday.
const EPOCH_TO_WEEK: i64 = 3 * 24 * HOUR;

/// Those of the `complete` backups that may be deleted. The newest of this `lineage` never is, nor any of another lineage.
pub fn expired<'a>(complete: &'a [BackupId], lineage: &str, retention: Retention) -> Vec<&'a BackupId> {
    let mut own: Vec<&BackupId> = complete.iter().filter(|id| id.lineage == lineage).collect();
    own.sort_by(|a, b| b.cmp(a));
    let mut kept: BTreeSet<&BackupId> = own.first().copied().into_iter().collect();
    for (count, length) in [(retention.hourly, HOUR), (retention.daily, 24 * HOUR), (retention.weekly, 7 * 24 * HOUR)] {
        // A backup before a rollback must not push out the one of the same hour that is being restored.
        let mut newest_of_each: Vec<&BackupId> =
            own.iter().copied().filter(|id| id.cause == Cause::Scheduled).collect();
        newest_of_each.dedup_by_key(|id| (id.time.as_second() + EPOCH_TO_WEEK).div_euclid(length));
        kept.extend(newest_of_each.into_iter().take(count as usize));
    }
    for cause in [Cause::Rollout, Cause::Manual] {
        kept.extend(own.iter().filter(|id| id.cause == cause).take(KEPT_OF_EACH_OTHER_CAUSE));
    }
    own.into_iter().filter(|id| !kept.contains(id)).collect()
}
