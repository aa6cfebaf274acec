//! etcd's membership, and the health of each member.

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{Reason, Status, Verdict};
use quorate_api::etcd::{Alarm, Etcd, Member, MemberId, Membership, Role};

use super::{Expected, claims, nodes};
use crate::observation::{Probe, Report, Seen, Standing, lists_agree};

/// How many entries behind a member may be: the gap at which etcd itself starts to refuse requests.
const MAX_LAG: u64 = 5000;

pub(super) fn membership(expected: &Expected, seen: &Seen) -> Etcd {
    let Some(listed) = seen.probes.values().find_map(Probe::members) else {
        return Etcd::Unknown("no etcd member with quorum behind it answers".to_owned());
    };
    if !lists_agree(&seen.probes) {
        return Etcd::Unknown("the etcd members disagree on who is a member".to_owned());
    }
    let members = listed.iter().zip(claims::claims(listed, expected, seen)).map(|(listed, claim)| Member {
        id: listed.id,
        name: listed.name.clone(),
        role: listed.role,
        working: listed.role == Role::Voter
            && report_of(listed.id, listed.name.as_deref(), seen).is_some_and(|report| fault(report, seen).is_none()),
        node_ready: listed
            .name
            .as_ref()
            .and_then(|name| seen.nodes.get(name))
            .is_some_and(|node| node.ready == Status::True),
        claim,
    });
    let newest = seen.quorate_reports().max_by_key(|report| report.committed_index);
    Etcd::Known(Membership {
        members: members.collect(),
        leader: newest.and_then(|report| report.leader),
        alarm: alarm(seen),
    })
}

/// The most serious alarm that any member reports. Members without quorum count too, because under CORRUPT no member
/// can show that it has quorum.
pub(super) fn alarm(seen: &Seen) -> Option<Alarm> {
    seen.probes.values().filter_map(|probe| probe.report()?.alarm).min()
}

fn report_of<'a>(id: MemberId, name: Option<&str>, seen: &'a Seen) -> Option<&'a Report> {
    let report = seen.probes.get(name?)?.report()?;
    report.id.is_none_or(|reported| reported == id).then_some(report)
}

/// Why a member that answered is not working.
fn fault(report: &Report, seen: &Seen) -> Option<String> {
    match &report.standing {
        Standing::Learner => Some("the member is a learner, and has no vote yet".to_owned()),
        Standing::NoQuorum(cause) => Some(format!("the member has no quorum behind it: {cause}")),
        Standing::Quorate(_) => {
            (seen.lag(report) > MAX_LAG).then(|| format!("the member is more than {MAX_LAG} entries behind"))
        }
    }
}

pub(super) fn member_health(machine: &Machine, etcd: &Etcd, seen: &Seen) -> Verdict {
    let bad = |message: String| Verdict::no(Reason::NotHealthy, message);
    let unknown = |message: String| Verdict::unknown(Reason::InspectionFailed, message);
    let node = match nodes::node_of(machine, seen) {
        Ok((name, _)) => name,
        Err(verdict) => return verdict,
    };
    if let Some(alarm) = alarm(seen) {
        return bad(format!("etcd has raised the alarm {alarm}"));
    }
    let member = etcd.membership().map(|membership| membership.of_machine(machine.name()));
    match (member, seen.probes.get(node)) {
        (Some(None), _) => bad(format!("Node {node} has no etcd member")),
        (Some(Some(member)), _) if member.working => Verdict::yes(Reason::Healthy),
        (Some(Some(member)), _) if !member.is_voter() => bad("the member is a learner, and has no vote yet".to_owned()),
        (_, None) => unknown(format!("there is no pod etcd-{node} to reach the member through")),
        (_, Some(Probe::Unreachable(cause))) => unknown(format!("pod etcd-{node} cannot be reached: {cause}")),
        (_, Some(Probe::Silent(cause))) => bad(format!("the member does not answer: {cause}")),
        (_, Some(Probe::Answered(report))) => match (fault(report, seen), etcd) {
            (Some(fault), _) => bad(fault),
            (None, Etcd::Unknown(cause)) => unknown(cause.clone()),
            (None, _) => bad(format!("pod etcd-{node} is not the member that the others list as {node}")),
        },
    }
}

/// What is wrong with etcd beyond the members of Machines.
pub(super) fn findings(etcd: &Etcd) -> Vec<(Status, String)> {
    match etcd {
        Etcd::External => Vec::new(),
        Etcd::Unknown(cause) => vec![(Status::Unknown, cause.clone())],
        Etcd::Known(membership) => {
            let alarm = membership.alarm.map(|alarm| format!("etcd has raised the alarm {alarm}"));
            let orphaned = membership.orphaned_members().map(|member| format!("etcd member {member} has no Machine"));
            alarm.into_iter().chain(orphaned).map(|finding| (Status::False, finding)).collect()
        }
    }
}
