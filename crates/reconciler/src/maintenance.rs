//! etcd maintenance: whether a snapshot, a defragmentation or the clearing of an alarm is safe, and
//! which member to ask.

use jiff::Timestamp;
use quorate_api::condition::ControlPlaneCondition;
use quorate_api::control_plane::{ControlPlane, Defragmentation};
use quorate_api::etcd::{Alarm, Etcd, Member, MemberId, Membership};
use quorate_api::text;

use crate::gates::window;
use crate::safety::quorum::{self, Tally};
use crate::situation::Situation;

/// etcd raises NOSPACE when a write would not fit, and this is the largest that it takes by default.
const LARGEST_WRITE: u64 = 3 << 19;

/// Why maintenance is refused. Each message gives the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("its etcd is external: use etcdctl on that")]
    External,
    #[error("etcd's members are not known: {0}")]
    Unknown(String),
    #[error("etcd has raised the alarm CORRUPT, so its members may hold different data: follow etcd's own procedure")]
    Corrupt,
    #[error("member {0} is not a working voter: fix it, or add --allow-downtime to go on without it")]
    NotWorking(String),
    #[error("while a member is defragmented there would be {0}: add --allow-downtime, and the API stops meanwhile")]
    Downtime(Tally),
    #[error(
        "member {member} holds {} of its quota of {}, and would raise NOSPACE again: run `quorate etcd defrag \
         --compact` first, and if that is not enough, delete what fills it",
        text::bytes(*.size),
        text::bytes(*.quota)
    )]
    Full { member: String, size: u64, quota: u64 },
}

/// A member, and the Node through which it is reached.
pub type Reachable<'a> = (&'a Member, &'a str);

/// The rules of maintenance, for one observation of a cluster.
pub struct Maintenance<'a>(pub Situation<'a>);

impl<'a> Maintenance<'a> {
    /// The members, if etcd is stacked and they are known.
    pub fn etcd_members(&self) -> Result<&'a Membership, Objection> {
        match &self.0.health.etcd {
            Etcd::External => Err(Objection::External),
            Etcd::Unknown(_) if self.0.health.etcd_alarm == Some(Alarm::Corrupt) => Err(Objection::Corrupt),
            Etcd::Unknown(cause) => Err(Objection::Unknown(cause.clone())),
            Etcd::Known(membership) => Ok(membership),
        }
    }

    fn intact_members(&self) -> Result<&'a Membership, Objection> {
        Some(self.etcd_members()?).filter(|it| it.alarm != Some(Alarm::Corrupt)).ok_or(Objection::Corrupt)
    }

    /// A working member to take a snapshot from. The leader is the busiest, so it is chosen last.
    pub fn member_to_ask(&self) -> Result<Reachable<'a>, Objection> {
        let membership = self.intact_members()?;
        let working = membership.members.iter().filter(|member| member.working);
        leader_last(membership, working).ok_or_else(|| Objection::Unknown("none works".to_owned()))
    }

    /// The next voter that is not `done`, the leader last, or `None` once all are. A member is as good as down while it is
    /// defragmented, so the caller must observe the cluster again before each.
    pub fn next_to_defragment(
        &self,
        done: &[MemberId],
        allow_downtime: bool,
    ) -> Result<Option<Reachable<'a>>, Objection> {
        let membership = self.intact_members()?;
        if !allow_downtime && let Some(member) = membership.voters().find(|voter| !voter.working) {
            return Err(Objection::NotWorking(member.to_string()));
        }
        let next =
            leader_last(membership, membership.voters().filter(|voter| voter.working && !done.contains(&voter.id)));
        if !allow_downtime && let Some((member, _)) = next {
            // The controller may remove a deleted Machine's member at any moment, unless an alarm stands.
            let leaving = self.0.replicas.iter().filter(|replica| replica.is_deleting() && membership.alarm.is_none());
            let away: Vec<_> = leaving.filter_map(|replica| replica.member).chain([member]).map(|it| it.id).collect();
            quorum::allows_power_off(membership, &away, false).map_err(Objection::Downtime)?;
        }
        Ok(next)
    }

    /// The member that `spec.etcd.defragmentation` wants defragmented now, if any.
    pub fn due_for_defragmentation(&self) -> Option<Reachable<'a>> {
        let situation = &self.0;
        let settings = defragmentation_settings(&situation.objects.control_plane, situation.now)?;
        let membership = self.intact_members().ok()?;
        // The stored `Settled` may be half a minute old.
        let is_at_rest = !situation.objects.is_paused()
            && membership.members.len() == situation.spec().replicas()
            && situation.replicas.len() == situation.spec().replicas()
            && situation
                .replicas
                .iter()
                .all(|it| it.failed_check.is_none() && !it.is_outdated() && !it.is_deleting() && !it.is_marked());
        if !is_at_rest {
            return None;
        }
        let is_wasteful = |member: &Member| {
            let storage = member.name.as_ref().and_then(|node| situation.health.etcd_storage.get(node));
            storage.is_some_and(|storage| {
                let wasted = storage.size.saturating_sub(storage.in_use);
                wasted >= u64::from(settings.min_wasted_mib) << 20
                    && wasted >= storage.size / 100 * u64::from(settings.wasted_percent)
            })
        };
        let compact: Vec<MemberId> =
            membership.voters().filter(|member| !is_wasteful(member)).map(|member| member.id).collect();
        // An objection means that the cluster could not do without a member, and then nothing is due.
        self.next_to_defragment(&compact, false).unwrap_or_default()
    }

    /// `Ok(true)` if NOSPACE stands and may be cleared, and `Ok(false)` if no alarm stands. Only working members are
    /// checked for room: one that is down raises the alarm again when it is back, if it must.
    pub fn may_disarm(&self) -> Result<bool, Objection> {
        let membership = self.intact_members()?;
        if membership.alarm.is_none() {
            return Ok(false);
        }
        let working = membership.voters().filter(|voter| voter.working);
        for (node, storage) in
            working.filter_map(|voter| self.0.health.etcd_storage.get_key_value(voter.name.as_ref()?))
        {
            let (size, quota) = (storage.size, self.0.etcd_quota(node, storage));
            if size >= quota - LARGEST_WRITE.min(quota / 4) {
                return Err(Objection::Full { member: node.clone(), size, quota });
            }
        }
        Ok(true)
    }
}

/// `spec.etcd.defragmentation`, if it is set, the control plane is settled and a window is open. This needs no observation.
pub fn defragmentation_settings(control_plane: &ControlPlane, now: Timestamp) -> Option<Defragmentation> {
    let settings = control_plane.spec.etcd.defragmentation?;
    (control_plane.reports(ControlPlaneCondition::Settled) && window::check(control_plane, now).is_ok())
        .then_some(settings)
}

fn leader_last<'a>(membership: &Membership, members: impl Iterator<Item = &'a Member>) -> Option<Reachable<'a>> {
    let named = members.filter_map(|member| Some((member, member.name.as_deref()?)));
    named.min_by_key(|(member, _)| membership.leader == Some(member.id))
}
