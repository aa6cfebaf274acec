//! Checks the model against a history of real processes: the model must allow everything that happened there.
//!
//! The controller's writes and the faults are taken as given. Every other event must be possible in the model, after
//! any steps that the history does not record.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result, bail};
use quorate_api::kubeadm::Form;
use serde::Deserialize;

use crate::world::{ALL_AUTHORITIES, Event, Fault, Granularity, Host, HostFault, Request, SlotIndex, Spec, World};

/// Seconds. A fault takes time to have an effect, and what was under way by then is recorded later still.
const FAULT_DELAY: f64 = 3.0;
/// Seconds. Machines, hosts and etcd are watched separately, so an event may be recorded this long before its cause.
const SKEW: f64 = 3.0;

#[derive(Clone, Debug, Deserialize)]
struct Line {
    at: f64,
    event: String,
    machine: Option<String>,
    fault: Option<String>,
    #[serde(skip)]
    number: usize,
}

/// How many events of each kind the model allowed.
pub type Tally = BTreeMap<String, usize>;

struct Cluster {
    world: World,
    labels: BTreeMap<String, u16>,
}

/// Fails with the first line that cannot be parsed, or that the model does not allow.
pub fn replay(history: &str) -> Result<Tally> {
    let mut lines = Vec::new();
    for (number, text) in (1..).zip(history.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        let line: Line = serde_json::from_str(text).with_context(|| format!("line {number} is not from a history"))?;
        lines.extend(line.machine.is_some().then_some(Line { number, ..line }));
    }
    delay_faults(&mut lines);
    let (mut clusters, mut tally, mut waiting) = (BTreeMap::<String, Cluster>::new(), Tally::new(), VecDeque::new());
    for line in lines {
        let now = line.at;
        if waiting.front().is_some_and(|first: &Line| now > first.at + SKEW) {
            break;
        }
        waiting.push_back(line);
        while let Some(index) = waiting.iter().position(|line| cluster_of(&mut clusters, line).allows(line)) {
            *tally.entry(waiting.remove(index).expect("just found").event).or_default() += 1;
        }
    }
    if let Some(line) = waiting.front() {
        let (machine, cluster) = (line.machine.as_deref().unwrap_or_default(), cluster_of(&mut clusters, line));
        let state = cluster.slot_of(machine).map_or("no such Machine".to_owned(), |at| {
            let Host { phase, member, .. } = cluster.world.slot(at).host;
            format!("its host as {phase:?} and its member as {member:?}")
        });
        bail!(
            "line {}: the model does not allow {} of {machine}: it has {state}. If the file is whole and the run had \
             a core of its own, the model lacks something that really happens",
            line.number,
            line.event
        );
    }
    tally.retain(|event, _| !matches!(event.as_str(), "upset" | "fault" | "fault-cleared"));
    Ok(tally)
}

/// Moves each fault to when it takes effect, and drops one that is cleared before then.
fn delay_faults(lines: &mut Vec<Line>) {
    let is_brief = |line: &Line| {
        let later = lines.iter().filter(|other| (line.at..line.at + FAULT_DELAY).contains(&other.at));
        later
            .into_iter()
            .any(|it| it.event == "fault-cleared" && (&it.machine, &it.fault) == (&line.machine, &line.fault))
    };
    let brief: Vec<usize> = lines.iter().filter(|it| it.event == "fault" && is_brief(it)).map(|it| it.number).collect();
    lines.retain(|line| !brief.contains(&line.number));
    lines.iter_mut().filter(|line| line.event == "fault").for_each(|line| line.at += FAULT_DELAY);
    lines.sort_by(|one, other| one.at.total_cmp(&other.at));
}

/// A Machine's name is its control plane's and a random part.
fn cluster_of<'a>(clusters: &'a mut BTreeMap<String, Cluster>, line: &Line) -> &'a mut Cluster {
    let name = line.machine.as_deref().and_then(|name| name.rsplit_once('-')).map_or("", |(cluster, _)| cluster);
    clusters.entry(name.to_owned()).or_insert_with(|| {
        let mut world = World::new(Spec::default(), Granularity::Fine);
        (world.management.authorities, world.management.kubeconfig, world.management.status.initialized) =
            (ALL_AUTHORITIES, true, true);
        Cluster { world, labels: BTreeMap::new() }
    })
}

impl Cluster {
    fn slot_of(&self, machine: &str) -> Option<SlotIndex> {
        let label = self.labels.get(machine)?;
        self.world.indexed_slots().find(|(_, slot)| slot.label.0 == *label).map(|(at, _)| at)
    }

    /// Applies the line if the model allows it, and returns whether it did.
    fn allows(&mut self, line: &Line) -> bool {
        let (machine, before) = (line.machine.as_deref().unwrap_or_default(), self.world.clone());
        let is_allowed = match (line.event.as_str(), self.slot_of(machine)) {
            ("machine-created", None) => self.create(machine),
            // The members of a cluster that has been deleted go with its last host.
            ("member-removed", _) if self.world.voters() == 0 && self.labels.contains_key(machine) => true,
            ("upset", _) | ("fault" | "fault-cleared", None) => true,
            (_, None) => false,
            (_, Some(at)) => self.happens(line, at),
        };
        if is_allowed {
            self.world.apply_immediate_effects();
            self.world.normalize();
        } else {
            self.world = before;
        }
        is_allowed
    }

    fn create(&mut self, machine: &str) -> bool {
        let form = if self.world.machines().next().is_none() { Form::Init } else { Form::Join };
        let at = self.world.open_slot(None);
        self.labels.insert(machine.to_owned(), self.world.last_label.0);
        let (infra, config) = (Request::CreateInfra { at, template: 0 }, Request::CreateConfig { at, form });
        [infra, config, Request::CreateMachine { at, version: 0, zone: 0 }].iter().all(|it| self.commits(it))
    }

    fn happens(&mut self, line: &Line, at: SlotIndex) -> bool {
        let host = self.world.slot(at).host;
        match line.event.as_str() {
            "machine-deleting" => self.commits(&Request::DeleteMachine(at)),
            "hook-released" => self.commits(&Request::Release { at, if_unchanged: false }),
            "member-removed" => {
                self.notice_failures();
                let others: Vec<SlotIndex> =
                    self.world.indexed_slots().map(|(via, _)| via).filter(|via| *via != at).collect();
                others.into_iter().any(|via| self.commits(&Request::RemoveMember { at, via }))
            }
            "host-on" => self.follows(&[Event::Bootstrap(at)], Event::Boot(at)),
            "member-added" if host.runs_init => self.follows(&[], Event::StartEtcd(at)),
            "member-added" => self.follows(&[], Event::AddLearner(at)),
            "member-promoted" if host.runs_init => host.is_voter(),
            "member-promoted" => self.follows(&[Event::StartLearner(at)], Event::Promote(at)),
            "node-ref" => {
                self.follows(&[Event::Register(at)], Event::Sync(at));
                self.world.slot(at).machine.is_some_and(|machine| machine.has_node_ref)
            }
            "leader" => host.acknowledges() && self.world.has_quorum(),
            "host-off" => self.follows(&[], Event::PowerOff(at)),
            // A Machine that never got a host has none to switch off.
            "machine-gone" if !host.exists() => self.follows(&[Event::PowerOff(at)], Event::RemoveMachine(at)),
            "fault" | "fault-cleared" => self.fail_host(line, at),
            _ => false,
        }
    }

    fn fail_host(&mut self, line: &Line, at: SlotIndex) -> bool {
        let fault = match line.fault.as_deref() {
            Some("etcd-down") => HostFault::EtcdDown,
            Some("apiserver-down") => HostFault::ApiServerDown,
            Some("kubelet-down") => HostFault::KubeletDown,
            Some("partition") => HostFault::CutOff,
            Some("power-off") => HostFault::Dead,
            _ => return false,
        };
        // kubeadm has most likely finished by now, if it could.
        self.follows(&[Event::Register(at)], Event::Finish(at));
        let standing = self.world.slot(at).host.faults;
        if line.event == "fault" {
            // A lab host takes up its join again when its power is back.
            self.world.inject(if fault == HostFault::Dead { Fault::Freeze(at) } else { Fault::Host(at, fault) });
            self.world.slot_mut(at).host.faults |= standing;
        } else {
            self.world.slot_mut(at).host.faults &= !(fault as u8);
        }
        true
    }

    fn notice_failures(&mut self) {
        self.world.slots.iter_mut().for_each(|slot| slot.host.noticed = slot.host.faults != 0);
    }

    fn commits(&mut self, request: &Request) -> bool {
        let is_accepted = self.world.accepts(request);
        if is_accepted {
            self.world.commit(request);
        }
        is_accepted
    }

    /// Applies those of the unrecorded events that are possible, and then `last`. Returns whether `last` was possible.
    fn follows(&mut self, unrecorded: &[Event], last: Event) -> bool {
        let mut is_possible = false;
        for wanted in unrecorded.iter().chain([&last]) {
            is_possible = false;
            self.world.events(|event, _| is_possible |= event == *wanted);
            if is_possible {
                self.world.apply_event(*wanted);
            }
        }
        is_possible
    }
}
