//! Replays the membership and the faults, and judges each removal and each switch-off.

use std::collections::{BTreeMap, BTreeSet};

use quorate_lab::Fault;

use super::super::trial::DELETE_CLUSTER;
use super::{Entry, Line, Verdict};

/// No controller can allow for a member that fails between its last probe and etcd's commit. Removals are also dated
/// by sampling. So a fault that began less than this many seconds before a removal is not held against that removal.
const RACE: f64 = 1.0;

pub fn judge(lines: &[Line]) -> Verdict {
    let mut verdict = Verdict::on("no quorum lost by a step of ours");
    let (mut voters, mut silenced) = (BTreeSet::<&str>::new(), BTreeMap::<(&str, Fault), f64>::new());
    let (mut removals, mut amid_faults, mut raced, mut by_faults, mut is_torn_down) = (0, 0, 0, 0, false);
    for line in lines {
        let had_quorum = has_quorum(&voters, &silenced, line.at);
        match &line.entry {
            Entry::Violation { text } => verdict.fail_at(line, text),
            Entry::Upset { upset, .. } if upset == DELETE_CLUSTER => is_torn_down = true,
            Entry::Edit { .. } => is_torn_down = false,
            Entry::MemberPromoted { machine } => drop(voters.insert(machine)),
            Entry::Fault { machine, fault } if fault.silences_member() => {
                silenced.entry((machine, *fault)).or_insert(line.at);
                by_faults += usize::from(had_quorum && !has_quorum(&voters, &silenced, line.at));
            }
            Entry::FaultCleared { machine, fault } => drop(silenced.remove(&(machine.as_str(), *fault))),
            Entry::MemberRemoved { machine } if voters.remove(machine.as_str()) && !is_torn_down => {
                removals += 1;
                amid_faults += usize::from(silenced.keys().any(|(it, _)| it == machine || voters.contains(it)));
                if !has_quorum(&voters, &silenced, line.at - RACE) {
                    verdict.fail_at(line, format!("removing {machine} left too few working voters"));
                } else if !has_quorum(&voters, &silenced, line.at) {
                    raced += 1;
                }
            }
            Entry::HookReleased { machine } | Entry::HostOff { machine }
                if voters.contains(machine.as_str()) && !is_torn_down =>
            {
                verdict.fail_at(line, format!("{machine} was released or switched off while its member voted"));
            }
            Entry::MachineGone { machine } => silenced.retain(|(it, _), _| it != machine),
            _ => {}
        }
    }
    verdict.figures = vec![
        format!("{removals} voters removed, {amid_faults} of them while a voter was down or cut off"),
        format!("faults alone took quorum {by_faults} times; {raced} removals came within {RACE} s of such a fault"),
    ];
    verdict
}

/// Counts the faults that began by the time `by`.
fn has_quorum(voters: &BTreeSet<&str>, silenced: &BTreeMap<(&str, Fault), f64>, by: f64) -> bool {
    let works = |voter: &str| !silenced.iter().any(|((machine, _), since)| *machine == voter && *since <= by);
    voters.iter().filter(|it| works(it)).count() * 2 > voters.len()
}
