//! Converts the shipped code's answer into the model's requests. A write that the model does not know stops the run, so
//! that none goes unchecked.

use quorate_api::control_plane::RemediationRecord;
use quorate_api::etcd::{Membership, Role};
use quorate_api::kubeadm::KubeadmConfigSpec;
use quorate_api::names::annotation;
use quorate_reconciler::{Kind, Plan, Target, Wait, Write};
use serde_json::Value;

use super::names::{Names, slot_of_member, slot_of_node};
use super::objects::AUTHORITIES;
use super::{Decision, NewName, Verdict};
use crate::world::{Granularity, Record, Request, SlotIndex, Streak, VERSIONS, World, ZONES, small};

/// Rule 4: each of these is a contract with another controller.
const SHARED_ANNOTATIONS: [&str; 3] =
    [annotation::HOOK, annotation::CLONED_FROM_NAME, annotation::CLONED_FROM_GROUP_KIND];

struct Reader<'a> {
    names: &'a Names,
    world: &'a World,
    new_slot: Option<NewName>,
}

pub fn decision(shipped: &quorate_reconciler::Decision, names: &Names, world: &World) -> Decision {
    let mut reader = Reader { names, world, new_slot: None };
    let (verdict, mut requests) = match shipped.plan() {
        Plan::Step(step) => {
            (Verdict::Step, step.writes.iter().filter_map(|write| reader.request(write, &step.writes)).collect())
        }
        Plan::Wait(wait) => (reader.wait(wait), Vec::new()),
        Plan::Settled => (Verdict::Settled, Vec::new()),
    };
    // After a step the controller leaves the status to the next reconcile, unless it is the first status.
    let is_first = !world.management.status.written && world.machines().next().is_none();
    if (verdict != Verdict::Step || is_first) && !world.management.spec.paused {
        requests.extend(reader.publication(shipped));
    }
    let streak = match world.streak {
        _ if shipped.validation_streak() == quorate_api::validation::Streak::default() => Streak::None,
        Streak::None => Streak::Begun,
        kept => kept,
    };
    Decision { verdict, requests: requests.into(), new_slot: reader.new_slot, streak }
}

fn position(among: &[&str], value: Option<&str>) -> u8 {
    small(among.iter().position(|it| Some(*it) == value).unwrap_or_else(|| panic!("{value:?} is none of {among:?}")))
}

fn set(slots: impl Iterator<Item = SlotIndex>) -> u16 {
    slots.fold(0, |set, at| set | 1 << at)
}

impl Reader<'_> {
    fn slot(&mut self, name: &str) -> SlotIndex {
        self.names.slot_of(name).unwrap_or_else(|| {
            self.new_slot = Some(NewName { link: self.names.link_of(name) });
            small(self.world.slots.len())
        })
    }

    fn target(&self, target: &Target) -> SlotIndex {
        self.names.slot_of(&target.name).expect("an object that was read")
    }

    /// `step` is all the writes of which this is one.
    fn request(&mut self, write: &Write, step: &[Write]) -> Option<Request> {
        Some(match write {
            Write::EnsureRoleBinding(_) | Write::CreateRevision { .. } => return None,
            Write::StoreJournal { journal, .. } => {
                let revisions = super::history::read_back(self.world, journal, step);
                return (revisions != self.world.management.revisions).then_some(Request::RecordRevisions(revisions));
            }
            Write::ConfirmApiServer { servers } => {
                Request::ConfirmApiServer { asked: set(servers.iter().map(|(node, _)| slot_of_node(node))) }
            }
            Write::SetFinalizers(_, rest) if rest.is_empty() => Request::DropFinalizer,
            Write::SetOwners(target, _) if target.kind == Kind::Machine => Request::Adopt(self.target(target)),
            Write::ReleaseHook(target) => Request::Release { at: self.target(target), if_unchanged: false },
            Write::ReleaseHookIfUnchanged(target) => Request::Release { at: self.target(target), if_unchanged: true },
            Write::RecordRemediations(_, records) => {
                Request::Record(records.iter().map(|it| self.record(it)).collect())
            }
            // No rule depends on this write, and it would double the number of states.
            Write::RecordFailedDomains(..) if self.world.granularity == Granularity::Coarse => return None,
            Write::RecordFailedDomains(_, domains) => {
                Request::RecordZone(position(&ZONES, domains.last().map(|latest| latest.name.as_str())))
            }
            Write::RemoveCondition(target, _) => Request::ClearMark(self.target(target)),
            Write::RecordExpiry(target, _) => Request::RecordExpiry(self.target(target)),
            Write::Create(kind, object) => self.create(kind, object),
            Write::Delete(target) => match target.kind {
                Kind::Machine => Request::DeleteMachine(self.target(target)),
                Kind::KubeadmConfig => Request::DeleteConfig(self.target(target)),
                Kind::Infrastructure(_) => Request::DeleteInfra(self.target(target)),
                _ => panic!("the model does not expect the controller to {write}"),
            },
            Write::CreateAuthority { kind, .. } => {
                Request::CreateAuthority(1 << AUTHORITIES.iter().position(|it| it == kind).expect("an authority"))
            }
            Write::CreateKubeconfig { .. } => Request::CreateKubeconfig,
            Write::SetClusterConfiguration { content, .. } => {
                Request::SetConfigVersion(position(&VERSIONS, content["kubernetesVersion"].as_str()))
            }
            Write::MoveLeader { from, to } => Request::MoveLeader { from: slot_of_node(from), to: slot_of_member(*to) },
            Write::ConfirmEtcd { expected, voters } => confirm(expected, voters),
            Write::RemoveMember { member, via } => {
                Request::RemoveMember { at: slot_of_member(*member), via: slot_of_node(via) }
            }
            Write::ConfirmMemberGone { member, via } => {
                Request::ConfirmGone { at: slot_of_member(*member), via: slot_of_node(via) }
            }
            _ => panic!("the model does not expect the controller to {write}"),
        })
    }

    fn create(&mut self, kind: &Kind, object: &Value) -> Request {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let at = self.slot(metadata["name"].as_str().expect("a name"));
        for key in metadata["annotations"].as_object().into_iter().flat_map(|annotations| annotations.keys()) {
            assert!(SHARED_ANNOTATIONS.contains(&key.as_str()), "rule 4: a {kind} gets the private annotation {key}");
        }
        match kind {
            Kind::Machine => {
                assert!(metadata["annotations"].get(annotation::HOOK).is_some(), "rule 1: a Machine lacks the hook");
                let version = position(&VERSIONS, spec["version"].as_str());
                Request::CreateMachine { at, version, zone: position(&ZONES, spec["failureDomain"].as_str()) }
            }
            Kind::KubeadmConfig => {
                assert!(spec.get(super::objects::TYPO).is_none(), "rule 8: a Machine is built from a misspelt spec");
                let form = KubeadmConfigSpec(spec.as_object().cloned().unwrap_or_default()).form();
                Request::CreateConfig { at, form }
            }
            _ => {
                let template = metadata["annotations"][annotation::CLONED_FROM_NAME].as_str();
                Request::CreateInfra { at, template: position(&super::objects::TEMPLATES, template) }
            }
        }
    }

    fn record(&mut self, record: &RemediationRecord) -> Record {
        // Without a limit the count decides nothing, and would make every retry a new state.
        let retries = record.removal.retry_count.min(self.world.management.spec.max_retry.unwrap_or(0).into());
        Record {
            removed: self.names.slot_of(&record.removal.machine),
            replacement: record.replacement.as_deref().map(|name| self.slot(name)),
            retries: u8::try_from(retries).expect("a count"),
        }
    }

    fn wait(&self, wait: &Wait) -> Verdict {
        let cause = if let Wait::RemediationBlocked { cause, .. } = wait { cause } else { wait };
        let about = match cause {
            Wait::Initializing { machine, .. }
            | Wait::MachineJoining { machine, .. }
            | Wait::MachineNotHealthy { machine, .. }
            | Wait::MachineNotReady { machine, .. }
            | Wait::MachineConfigMissing { machine }
            | Wait::MachineLeaving { machine, .. }
            | Wait::DeletionHangs { machine, .. }
            | Wait::StaticPodNotReady { machine, .. }
            | Wait::LastStaticPod { machine, .. }
            | Wait::LastMachine { machine }
            | Wait::JoinMayBeRunning { machine, .. }
            | Wait::MemberOwnerUnclear { machine, .. }
            | Wait::RemediationRetriesSpent { machine, .. } => self.names.slot_of(machine),
            _ => None,
        };
        Verdict::Wait { reason: wait.reason(), cause: cause.reason(), about }
    }

    fn publication(&self, shipped: &quorate_reconciler::Decision) -> Option<Request> {
        let (new, old) = (shipped.latched_status(), &self.world.management.status);
        let initialized = new.is_initialized();
        let highest_served = new.highest_served_version.as_deref().map(|it| position(&VERSIONS, Some(it)));
        let seed = self.names.chain.iter().position(|link| Some(&link.seed) == new.machine_name_seed.as_ref());
        let names_used = if old.written { small(seed.expect("a seed of the chain")) } else { 0 };
        let is_news =
            !old.written || names_used > 0 || (initialized, highest_served) != (old.initialized, old.highest_served);
        is_news.then_some(Request::Publish { initialized, highest_served, names_used })
    }
}

fn confirm(expected: &Membership, asked: &[String]) -> Request {
    let with = |role| set(expected.members.iter().filter(|it| it.role == role).map(|it| slot_of_member(it.id)));
    let asked = set(asked.iter().map(|node| slot_of_node(node)));
    Request::Confirm { voters: with(Role::Voter), learners: with(Role::Learner), asked }
}
