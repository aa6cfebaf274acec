//! The watcher's state: what it has observed of one cluster, and the violations that follow from it. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::quorum::{QuorumJudge, Sample};
use super::{Event, History, Violation};
use crate::{Member, Object};

/// How long a create that was decided before an edit may take to arrive.
const IN_FLIGHT: Duration = Duration::from_secs(2);
/// After this long, a released Machine no longer counts against the surge. Stored times are rounded down.
const HANGS_AFTER: Duration = Duration::from_secs(58);
const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";

#[derive(Default)]
pub(super) struct Ledger {
    pub control_plane: Option<Value>,
    pub machines: BTreeMap<String, Value>,
    pub members: Vec<Member>,
    pub history: History,
    pub violations: Vec<Violation>,
    /// The limit before the last edit, and until when it counts.
    former_limit: Option<(usize, Instant)>,
    /// How much of the log the member that listed `members` had applied.
    pub applied: u64,
    /// The Machines that have had a nodeRef, which goes for a moment when their status is lost.
    joined: BTreeSet<String>,
    released: BTreeMap<String, Instant>,
    /// Each member's Machine, which may go before it.
    owners: BTreeMap<u64, String>,
    quorum: QuorumJudge,
    /// What the previous sample showed, so that a lasting state is recorded once.
    ongoing: Vec<Violation>,
}

/// replicas + maxSurge.
pub(super) fn limit(control_plane: &Value) -> usize {
    let number = |it: &Value| it.as_u64().and_then(|it| it.try_into().ok()).or(it.text().parse().ok()).unwrap_or(1);
    let spec = &control_plane["spec"];
    number(&spec["replicas"]) + number(&spec["rollout"]["strategy"]["rollingUpdate"]["maxSurge"])
}

fn is_released(machine: &Value) -> bool {
    machine.is_deleting() && machine["metadata"]["annotations"][HOOK].is_null()
}

impl Ledger {
    /// Whether this is the first observation of a Machine after its hook was released.
    pub fn is_release(&self, machine: &Value) -> bool {
        is_released(machine) && self.machines.get(machine.name()).is_some_and(|old| !is_released(old))
    }

    pub fn restart_history(&mut self) -> History {
        let count = self.machines.len();
        std::mem::replace(
            &mut self.history,
            History { events: Vec::new(), most_machines: count, fewest_machines: count },
        )
    }

    pub fn see_control_plane(&mut self, new: Option<Value>) {
        // A settled control plane has no create in flight.
        if let Some(old) = self.control_plane.as_ref().filter(|old| !old.is_settled())
            && new.as_ref().is_some_and(|new| limit(new) < limit(old))
        {
            self.former_limit = Some((limit(old), Instant::now() + IN_FLIGHT));
        }
        self.control_plane = new;
    }

    /// Returns a surge that is still to be checked against the live control plane, whose watch may be behind.
    pub fn see_machine(&mut self, machine: Value) -> Option<Violation> {
        let (name, deleting) = (machine.name().to_owned(), machine.is_deleting());
        let (is_release, has_node) = (self.is_release(&machine), machine["status"]["nodeRef"].is_object());
        let old = self.machines.insert(name.clone(), machine);
        if old.is_none() {
            self.history.record(Event::MachineCreated(name.clone()));
        }
        if deleting && old.as_ref().is_none_or(|old| !old.is_deleting()) {
            self.history.record(Event::MachineDeleting(name.clone()));
        }
        if has_node && self.joined.insert(name.clone()) {
            self.history.record(Event::NodeRef(name.clone()));
        }
        if is_release {
            self.history.record(Event::HookReleased(name.clone()));
            self.released.insert(name.clone(), Instant::now());
        }
        let count = self.machines.len() - self.released.values().filter(|it| it.elapsed() > HANGS_AFTER).count();
        self.history.most_machines = self.history.most_machines.max(count);
        let former = self.former_limit.filter(|(_, until)| Instant::now() < *until).map_or(0, |(limit, _)| limit);
        let limit = self.control_plane.as_ref().map_or(0, limit).max(former);
        (old.is_none() && count > limit).then_some(Violation::Surge { machine: name, count, limit })
    }

    pub fn lose_machine(&mut self, name: &str) {
        let Some(old) = self.machines.remove(name) else { return };
        if !old.is_deleting() {
            self.history.record(Event::MachineDeleting(name.into()));
        }
        self.joined.remove(name);
        self.released.remove(name);
        self.history.record(Event::MachineGone(name.into()));
        self.history.fewest_machines = self.history.fewest_machines.min(self.machines.len());
    }

    /// `members` is etcd's membership at that moment, if it could be had.
    pub fn see_switch_off(&mut self, machine: String, members: Option<&[Member]>) {
        if self.machines.contains_key(&machine) {
            self.history.record(Event::HostOff(machine.clone()));
        }
        let votes = |it: &Member| !it.is_learner && it.machine.as_ref() == Some(&machine);
        if members.unwrap_or(&self.members).iter().any(votes) && !self.is_being_deleted() {
            self.violations.push(Violation::VoterSwitchedOff { machine });
        }
    }

    pub fn see_etcd(&mut self, sample: Sample) {
        self.record_member_changes(&sample.members);
        let count = sample.members.iter().filter(|it| it.is_learner).count();
        let mut found = Vec::from_iter((count > 1).then_some(Violation::Learners { count }));
        if !self.is_being_deleted() {
            found.extend(self.quorum.judge(&sample));
        }
        let is_new = |it: &&Violation| self.ongoing.iter().all(|old| discriminant(old) != discriminant(*it));
        self.violations.extend(found.iter().filter(is_new).cloned());
        (self.ongoing, self.members) = (found, sample.members);
    }

    pub fn is_being_deleted(&self) -> bool {
        self.control_plane.as_ref().is_none_or(Value::is_deleting)
    }

    fn record_member_changes(&mut self, members: &[Member]) {
        self.owners.extend(members.iter().filter_map(|it| Some((it.id, it.machine.clone()?))));
        let name = |it: &Member| self.owners.get(&it.id).cloned().unwrap_or_else(|| format!("{:x}", it.id));
        for new in members {
            let old = self.members.iter().find(|old| old.id == new.id);
            if old.is_none() {
                self.history.record(Event::MemberAdded(name(new)));
            }
            if !new.is_learner && old.is_none_or(|old| old.is_learner) {
                self.history.record(Event::MemberPromoted(name(new)));
            }
            if new.is_leader && old.is_none_or(|old| !old.is_leader) {
                self.history.record(Event::LeaderChanged(name(new)));
            }
        }
        for old in self.members.iter().filter(|old| members.iter().all(|new| new.id != old.id)) {
            self.history.record(Event::MemberRemoved(name(old)));
        }
    }
}
