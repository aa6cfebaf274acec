//! Our conditions on each Machine.

use quorate_api::condition::{Condition, HEALTH_CHECK_SUCCEEDED, MachineCondition, OWNER_REMEDIATED, Status, Verdict};

use crate::gates::static_pods;
use crate::machine::Replica;
use crate::remediation;
use crate::situation::{Situation, up_to_date};
use crate::step::{Kind, Target};

/// All of our conditions on this Machine, if any of them has changed. They are written by server-side apply, so one that is
/// left out is removed.
pub(super) fn conditions(situation: &Situation, replica: &Replica) -> Option<(Target, Vec<Condition>)> {
    let (metadata, stored) = (&replica.machine.metadata, &replica.machine.status.conditions);
    let record = |kind: &str, verdict: &Verdict| stored.record(kind, verdict, metadata.generation, situation.now);
    let health = situation.health.machines.get(replica.name())?;
    let mut conditions: Vec<_> = health.iter().map(|(kind, verdict)| record(kind.as_str(), verdict)).collect();
    conditions.push(record(MachineCondition::UpToDate.as_str(), &up_to_date(replica)));

    let (pods_kind, pods) =
        (MachineCondition::StaticPodsReady.as_str(), static_pods::verdict(situation, replica.machine));
    let must_remove_pods = pods.is_none() && stored.get(pods_kind).is_some();
    conditions.extend(pods.map(|verdict| record(pods_kind, &verdict)));

    // A health check created this condition, and we may own some of its fields by now. To leave it out would strip it of
    // those, and the API server would refuse the write.
    let remediated = if would_forge_mark(replica) { None } else { remediation::verdict(situation, replica) };
    let remediated = remediated.map(|verdict| record(OWNER_REMEDIATED, &verdict));
    conditions.extend(remediated.or_else(|| stored.get(OWNER_REMEDIATED).cloned()));

    // Cluster API bumps a Machine's generation as it fills in the spec. A new `observedGeneration` alone is not worth a write.
    let has_changed = |new: &Condition| {
        let old = stored.get(&new.kind);
        old.is_none_or(|old| (old.status, &old.reason, &old.message) != (new.status, &new.reason, &new.message))
    };
    (must_remove_pods || conditions.iter().any(has_changed)).then(|| (Kind::Machine.target(metadata), conditions))
}

/// A health check that was deleted may have left `HealthCheckSucceeded=False` behind. If we added `OwnerRemediated=False`
/// for a person's request, the two would read as a health check's mark, and would outlast the withdrawal of that request.
fn would_forge_mark(replica: &Replica) -> bool {
    let stored = &replica.machine.status.conditions;
    stored.status(HEALTH_CHECK_SUCCEEDED) == Status::False && stored.status(OWNER_REMEDIATED) != Status::False
}
