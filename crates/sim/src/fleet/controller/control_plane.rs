//! A control plane's pass, as `crates/controller/src/pass` makes it, for the sake of its brakes and its status.
//!
//! A Machine joins in one step and is gone as soon as it is deleted. It has no parts, and etcd has no life of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quorate_api::cluster_api::InfraTemplate;
use quorate_api::condition::{MachineCondition, Reason, Verdict};
use quorate_api::control_plane::ControlPlane;
use quorate_api::etcd::{Claim, Etcd, Member, MemberId, Membership, Role};
use quorate_api::health::{Extras, Health, KubeadmConfigMap, NodeState};
use quorate_api::kubeadm::Form;
use quorate_api::meta::Meta;
use quorate_api::validation::{Scope, Streak};
use quorate_reconciler::{
    Admission, Brakes, DryRun, Findings, Kind, Objects, Plan, Secret, SecretKind, Situation, Template, Wait, Workers,
    Write, budget, desired,
};
use serde::Deserialize;

use super::faults::Failed;
use super::{Aim, Sabotage, Watch};
use crate::fleet::observation::ValidationWatch;
use crate::fleet::site::{Host, Site, time, touch};
use crate::fleet::world::{MAX_CLUSTERS, World};

#[derive(Default)]
pub(super) struct Memory {
    /// With the parts that never change, which are dear to build.
    objects: Option<Objects>,
    validating: Option<(ValidationWatch, Streak)>,
    /// A pass that would read the same as the last is left out.
    idle_at: Option<(u64, Arc<ControlPlane>, usize)>,
}

impl World {
    pub(super) fn pass_control_plane(&mut self, index: usize, memory: &mut Memory, granted: &mut BTreeSet<String>) {
        let (Some(site), Some(cached)) = (&self.sites[index], self.cached_control_plane(index)) else { return };
        // Only one that queues reads the others.
        let others = if budget::queue_position(&cached).is_some() { self.fingerprint(granted) } else { 0 };
        let inputs = (site.revision, cached.clone(), others);
        let is_idle =
            memory.idle_at.take().is_some_and(|it| (it.0, it.2) == (inputs.0, others) && Arc::ptr_eq(&it.1, &cached));
        if is_idle || self.process.is_none() || cached.metadata.uid != site.control_plane.metadata.uid {
            return memory.idle_at = is_idle.then_some(inputs);
        }
        if memory.objects.as_ref().is_some_and(|it| it.control_plane.metadata.uid != cached.metadata.uid) {
            *memory = Memory::default();
        }
        let mut objects = memory.objects.take().unwrap_or_else(|| fixtures(site));
        (objects.control_plane, objects.cluster) = (cached, Some(site.cluster.clone()));
        objects.machines = site.groups[0].hosts.iter().map(|host| host.object.clone()).collect();
        let was_stale = !Arc::ptr_eq(&objects.control_plane, &site.control_plane);
        if self.act(index, &mut objects, memory, granted).is_ok_and(|rests| rests && !was_stale) {
            let own = self.site(index).control_plane.clone();
            // One that has only now joined the queue has yet to ask with its turn.
            memory.idle_at = (budget::queue_position(&own) == budget::queue_position(&inputs.1))
                .then(|| (inputs.0, own.clone(), others));
        }
        memory.objects = Some(objects);
    }

    /// How many places are taken or spoken for, which is all that can let one that queues in.
    fn fingerprint(&self, granted: &BTreeSet<String>) -> usize {
        let fleet = (0..MAX_CLUSTERS).filter_map(|index| Some((index, self.cached_control_plane(index)?)));
        let claims = |it: &ControlPlane| {
            [budget::holds_slot(it), granted.contains(&it.metadata.uid), budget::queue_position(it).is_some()]
                .map(usize::from)
        };
        fleet.map(|(index, it)| claims(&it).iter().fold(0, |bits, bit| bits * 2 + bit) << (3 * index)).sum()
    }

    /// Returns whether another pass would do nothing.
    fn act(
        &mut self,
        index: usize,
        objects: &mut Objects,
        memory: &mut Memory,
        granted: &mut BTreeSet<String>,
    ) -> Result<bool, Failed> {
        let (health, now) = (health(self.site(index)), time(self.now));
        let brakes = self.brakes(index, objects, &health, memory, granted);
        let live = &self.site(index).control_plane;
        if !Arc::ptr_eq(&objects.control_plane, live)
            && matches!(Situation::new(objects, &health, now).with_brakes(brakes.clone()).plan(), Plan::Step(_))
        {
            objects.control_plane = live.clone();
        }
        let situation = Situation::new(objects, &health, now).with_brakes(brakes);
        let (plan, control_plane) = (situation.plan(), &objects.control_plane);
        if let Some((_, streak)) = &mut memory.validating {
            *streak = situation.streak();
        }
        if let Plan::Step(step) = &plan {
            step.writes.iter().try_for_each(|write| self.execute(index, write))?;
            if memory.validating.is_none() && control_plane.status.observed_generation.is_some() {
                return Ok(false);
            }
        }
        let publication = situation.publication(&plan, None);
        let holds_slot = publication.holds_rollout_slot(control_plane);
        if let Some(status) = publication.status {
            self.send((Aim::ControlPlane, Some(Watch::ControlPlanes)), |world| {
                let is_current = world.site(index).control_plane.metadata == control_plane.metadata;
                if is_current {
                    let place = if holds_slot { ", and holds a place in the budget" } else { "" };
                    world.say(|| format!("  status: c{index}-cp is {}{place}", plan.reason()));
                    world.progress += usize::from(holds_slot != budget::holds_slot(control_plane));
                    let stored = Arc::make_mut(&mut world.site_mut(index).control_plane);
                    touch(&mut stored.metadata);
                    stored.status = status;
                }
                is_current
            })?;
            self.absorb(index, &Scope::ControlPlane);
        }
        if !holds_slot {
            granted.remove(&control_plane.metadata.uid);
        }
        Ok(memory.validating.is_none() && !matches!(plan, Plan::Step(_) | Plan::Wait(Wait::RecordingAdmission)))
    }

    fn brakes(
        &self,
        index: usize,
        objects: &Objects,
        health: &Health,
        memory: &mut Memory,
        granted: &mut BTreeSet<String>,
    ) -> Brakes {
        let admission = self.budget.map_or(Admission::Unlimited, |limit| Admission::Queued { limit });
        let (mut brakes, earlier) = (Brakes { admission, validation: None }, memory.validating.take());
        let (own, site) = (&objects.control_plane, self.site(index));
        if self.budget.is_none() && site.rules.is_none() {
            return brakes;
        }
        match Situation::new(objects, health, time(self.now)).with_brakes(brakes.clone()).brake() {
            Some(Wait::WaitingForBudget { limit }) => {
                let limit = limit + usize::from(self.sabotage == Some(Sabotage::IgnoreBudget));
                let fleet: Vec<_> = (0..MAX_CLUSTERS).filter_map(|index| self.cached_control_plane(index)).collect();
                granted.retain(|uid| fleet.iter().any(|it| it.metadata.uid == *uid));
                let is_granted = |other: &ControlPlane| granted.contains(&other.metadata.uid);
                brakes.admission = budget::admission(own, fleet.iter().map(AsRef::as_ref), is_granted, limit);
                granted.extend((brakes.admission == Admission::Granted).then(|| own.metadata.uid.clone()));
            }
            Some(_) => {
                let (mut survey, streak) =
                    earlier.unwrap_or_else(|| (ValidationWatch::start(site, self.now), Streak::default()));
                let settings = own.spec.rollout.validation.as_ref().unwrap();
                let mut failures = survey.failures(site, &site.inventory(), settings, self.now);
                self.sabotage.inspect(|sabotage| sabotage.spoil_failures(&mut failures));
                memory.validating = Some((survey, Streak::default()));
                brakes.validation = Some(Findings { failures, streak });
            }
            None => {}
        }
        brakes
    }

    fn execute(&mut self, index: usize, write: &Write) -> Result<(), Failed> {
        if !matches!(write, Write::Create(Kind::Machine, _) | Write::Delete(_)) {
            let is_left_out = matches!(
                write,
                Write::Create(..) | Write::SetClusterConfiguration { .. } | Write::EnsureRoleBinding(_)
            );
            assert!(is_left_out, "the fleet's model has no place for this write: {write}");
            return Ok(());
        }
        self.send((Aim::ControlPlane, None), |world| {
            world.say(|| format!("Quorate, for c{index}: {write}"));
            let now = world.now;
            if let Write::Create(_, machine) = write {
                world.check_replacement(index);
                world.site_mut(index).groups[0].hosts.push(Host::new(Deserialize::deserialize(machine).unwrap(), now));
            } else if let Write::Delete(target) = write {
                world.site_mut(index).groups[0].hosts.retain(|host| host.name() != target.name);
            }
            world.site_mut(index).revision += 1;
            world.progress += 1;
            true
        })
    }
}

fn fixtures(site: &Site) -> Objects {
    let control_plane = site.control_plane.clone();
    let secret = |kind: SecretKind| {
        let owner_references = vec![control_plane.as_owner().controlling()];
        let metadata = Meta { name: kind.name(site.name()), owner_references, ..Meta::default() };
        (kind, Secret { metadata, managed: true, has_key: true, ..Secret::default() })
    };
    let [init, join] = [Form::Init, Form::Join].map(|form| Arc::new(desired::kubeadm_spec(&control_plane.spec, form)));
    let metadata = Meta { owner_references: vec![site.cluster.as_owner()], ..Meta::default() };
    Objects {
        secrets: SecretKind::ALL.map(secret).into(),
        control_plane,
        cluster: None,
        machines: Vec::new(),
        configs: Vec::new(),
        infra_machines: Vec::new(),
        template: Template::Found(Arc::new(InfraTemplate { metadata, ..InfraTemplate::default() })),
        dry_run: DryRun::Accepted { init, join },
        workers: Workers::default(),
    }
}

/// A Node that is not ready fails preflight, and keeps its vote.
fn health(site: &Site) -> Health {
    let hosts = &site.groups[0].hosts;
    let verdicts = |host: &Host| {
        let verdict = if host.is_ready() { Verdict::yes(Reason::Running) } else { Verdict::no(Reason::Failed, "") };
        (host.name().to_owned(), MachineCondition::health(true).map(|kind| (kind, verdict.clone())).collect())
    };
    let joined = || hosts.iter().filter(|host| host.has_joined).map(|host| host.name().to_owned());
    let members = joined().zip(1..).map(|(name, id)| Member {
        id: MemberId(id),
        name: Some(name.clone()),
        role: Role::Voter,
        working: true,
        node_ready: true,
        claim: Claim::Machine(name),
    });
    Health {
        machines: hosts.iter().map(verdicts).collect(),
        control_plane: BTreeMap::new(),
        etcd: Etcd::Known(Membership { members: members.collect(), leader: Some(MemberId(1)), alarm: None }),
        etcd_alarm: None,
        etcd_storage: BTreeMap::new(),
        kubeadm_config: KubeadmConfigMap::Found {
            resource_version: String::new(),
            cluster_configuration: serde_json::Map::new(),
        },
        outage: None,
        nodes: joined().map(|name| (name, NodeState::Labelled)).collect(),
        orphaned_nodes: Vec::new(),
        serving: joined().collect(),
        extras: Extras::default(),
    }
}
