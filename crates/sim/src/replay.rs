//! Holds the model to a history of real processes: what the world did there, the model must allow.
//!
//! The controller's writes and the faults are taken as given. Every other event must be open in the model, after
//! those steps that the history does not record.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result, bail};
use quorate_api::kubeadm::Form;
use serde::Deserialize;

use crate::world::{ALL_AUTHORITIES, Ailment, At, Course, Fault, Grain, Host, Request, Spec, World};

/// A fault takes a moment to bite, and what was under way by then is seen a moment later.
const FAULT_DELAY: f64 = 3.0;
/// Machines, hosts and etcd are watched apart, so an event may be recorded this long before its cause.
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

/// Drops a fault that is cleared before it has bitten.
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
        let mut world = World::new(Spec::default(), Grain::Fine);
        (world.books.authorities, world.books.kubeconfig, world.books.status.initialized) =
            (ALL_AUTHORITIES, true, true);
        Cluster { world, labels: BTreeMap::new() }
    })
}

impl Cluster {
    fn slot_of(&self, machine: &str) -> Option<At> {
        let label = self.labels.get(machine)?;
        self.world.places().find(|(_, slot)| slot.label.0 == *label).map(|(at, _)| at)
    }

    /// Makes it happen if the model allows it.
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
            self.world.ripple();
            self.world.tidy();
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

    fn happens(&mut self, line: &Line, at: At) -> bool {
        let host = self.world.slot(at).host;
        match line.event.as_str() {
            "machine-deleting" => self.commits(&Request::DeleteMachine(at)),
            "hook-released" => self.commits(&Request::Release { at, if_unchanged: false }),
            "member-removed" => {
                self.notice_failures();
                let others: Vec<At> = self.world.places().map(|(via, _)| via).filter(|via| *via != at).collect();
                others.into_iter().any(|via| self.commits(&Request::RemoveMember { at, via }))
            }
            "host-on" => self.follows(&[Course::Bootstrap(at)], Course::Boot(at)),
            "member-added" if host.founds => self.follows(&[], Course::Found(at)),
            "member-added" => self.follows(&[], Course::AddLearner(at)),
            "member-promoted" if host.founds => host.votes(),
            "member-promoted" => self.follows(&[Course::StartLearner(at)], Course::Promote(at)),
            "node-ref" => {
                self.follows(&[Course::Register(at)], Course::Sync(at));
                self.world.slot(at).machine.is_some_and(|machine| machine.has_node_ref)
            }
            "leader" => host.acknowledges() && self.world.has_quorum(),
            "host-off" => self.follows(&[], Course::PowerOff(at)),
            // A Machine that never got a host has none to switch off.
            "machine-gone" if !host.exists() => self.follows(&[Course::PowerOff(at)], Course::Vanish(at)),
            "fault" | "fault-cleared" => self.afflict(line, at),
            _ => false,
        }
    }

    fn afflict(&mut self, line: &Line, at: At) -> bool {
        let ailment = match line.fault.as_deref() {
            Some("etcd-down") => Ailment::EtcdDown,
            Some("apiserver-down") => Ailment::ApiServerDown,
            Some("kubelet-down") => Ailment::KubeletDown,
            Some("partition") => Ailment::CutOff,
            Some("power-off") => Ailment::Dead,
            _ => return false,
        };
        // kubeadm has most likely finished by now, if it could.
        self.follows(&[Course::Register(at)], Course::Finish(at));
        let standing = self.world.slot(at).host.ailments;
        if line.event == "fault" {
            // A lab host takes up its join again when its power is back.
            self.world.strike(if ailment == Ailment::Dead { Fault::Freeze(at) } else { Fault::Host(at, ailment) });
            self.world.slot_mut(at).host.ailments |= standing;
        } else {
            self.world.slot_mut(at).host.ailments &= !(ailment as u8);
        }
        true
    }

    fn notice_failures(&mut self) {
        self.world.slots.iter_mut().for_each(|slot| slot.host.noticed = slot.host.ailments != 0);
    }

    fn commits(&mut self, request: &Request) -> bool {
        let is_accepted = self.world.accepts(request);
        if is_accepted {
            self.world.commit(request);
        }
        is_accepted
    }

    /// Takes those of the unrecorded steps that are open, and then `last`, if that is.
    fn follows(&mut self, unrecorded: &[Course], last: Course) -> bool {
        let mut is_open = false;
        for wanted in unrecorded.iter().chain([&last]) {
            is_open = false;
            self.world.courses(|course, _| is_open |= course == *wanted);
            if is_open {
                self.world.follow(*wanted);
            }
        }
        is_open
    }
}
