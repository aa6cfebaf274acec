//! What an operator may do to etcd, and to which member. Each refusal gives its remedy.

use quorate_api::etcd::{Alarm, Etcd, Member, MemberId, Membership, Storage};
use quorate_api::text;

use crate::quorum::{self, Tally};
use crate::situation::Situation;

/// etcd raises NOSPACE when a write would not fit, and this is the largest that it takes by default.
const LARGEST_WRITE: u64 = 3 << 19;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("its etcd is external: use etcdctl on that")]
    External,
    #[error("etcd's members are not known: {0}")]
    Unknown(String),
    #[error("etcd has raised the alarm CORRUPT, so its members may hold different data: follow etcd's own procedure")]
    Corrupt,
    #[error("member {0} is not a working voter: mend it, or add --allow-downtime to go on without it")]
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

impl<'a> Situation<'a> {
    /// etcd before 3.6 does not report it.
    pub fn etcd_quota(&self, node: &str, storage: &Storage) -> u64 {
        let machine = self.machines().find(|machine| machine.node_name() == Some(node));
        let config = machine.and_then(|machine| self.objects.config_of(machine));
        let config = config.map_or(&self.spec().kubeadm_config_spec, |config| &config.spec);
        storage.quota.unwrap_or_else(|| config.etcd_quota())
    }

    pub fn etcd_members(&self) -> Result<&'a Membership, Objection> {
        match &self.health.etcd {
            Etcd::External => Err(Objection::External),
            Etcd::Unknown(_) if self.health.etcd_alarm == Some(Alarm::Corrupt) => Err(Objection::Corrupt),
            Etcd::Unknown(cause) => Err(Objection::Unknown(cause.clone())),
            Etcd::Known(membership) => Ok(membership),
        }
    }

    fn intact_members(&self) -> Result<&'a Membership, Objection> {
        Some(self.etcd_members()?).filter(|it| it.alarm != Some(Alarm::Corrupt)).ok_or(Objection::Corrupt)
    }

    /// Any working member will do, and the leader has the most else to do.
    pub fn member_to_ask(&self) -> Result<Reachable<'a>, Objection> {
        let membership = self.intact_members()?;
        let working = membership.members.iter().filter(|member| member.working);
        leader_last(membership, working).ok_or_else(|| Objection::Unknown("none works".to_owned()))
    }

    /// `None` once all are done. It must be asked again after each, since a member that is defragmented is as good as
    /// down.
    pub fn next_to_defragment(
        &self,
        done: &[MemberId],
        allow_downtime: bool,
    ) -> Result<Option<Reachable<'a>>, Objection> {
        let membership = self.intact_members()?;
        if let Some(member) = membership.voters().find(|voter| !voter.working).filter(|_| !allow_downtime) {
            return Err(Objection::NotWorking(member.to_string()));
        }
        let next =
            leader_last(membership, membership.voters().filter(|voter| voter.working && !done.contains(&voter.id)));
        if let Some((member, _)) = next.filter(|_| !allow_downtime) {
            // The controller may remove these at any moment, unless an alarm stands.
            let leaving = self.machines().filter(|machine| machine.is_deleting() && membership.alarm.is_none());
            let away: Vec<_> =
                leaving.filter_map(|machine| self.member_of(machine)).chain([member]).map(|it| it.id).collect();
            quorum::allows_power_off(membership, &away, false).map_err(Objection::Downtime)?;
        }
        Ok(next)
    }

    /// Whether NOSPACE stands, if it may be cleared. A member that does not work raises it again if it must.
    pub fn may_disarm(&self) -> Result<bool, Objection> {
        let membership = self.intact_members()?;
        if membership.alarm.is_none() {
            return Ok(false);
        }
        let working = membership.voters().filter(|voter| voter.working);
        for (node, storage) in working.filter_map(|voter| self.health.etcd_storage.get_key_value(voter.name.as_ref()?))
        {
            let (size, quota) = (storage.size, self.etcd_quota(node, storage));
            if size >= quota - LARGEST_WRITE.min(quota / 4) {
                return Err(Objection::Full { member: node.clone(), size, quota });
            }
        }
        Ok(true)
    }
}

fn leader_last<'a>(membership: &Membership, members: impl Iterator<Item = &'a Member>) -> Option<Reachable<'a>> {
    let named = members.filter_map(|member| Some((member, member.name.as_deref()?)));
    named.min_by_key(|(member, _)| membership.leader == Some(member.id))
}
