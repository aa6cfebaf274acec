//! Faults and the user's edits. The checker has a budget for each.

use quorate_api::etcd::Alarm;
use quorate_api::kubeadm::Form;

use super::{
    Age, Config, Granularity, Hold, HostFault, Life, Machine, Mark, Member, Mistake, Phase, Reconcile, SLOTS, Slot,
    SlotIndex, Status, Streak, VERSIONS, World,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Host(SlotIndex, HostFault),
    JoinFails(SlotIndex),
    /// The host stops without ending kubeadm, as a suspended VM does. The join goes on if the host comes back in time.
    Freeze(SlotIndex),
    Zone(u8),
    Election(SlotIndex),
    Alarm(Alarm),
    UnhealthyAddon,
    UnhealthyWorker,
    StatusLost,
    Restore(Restore),
    NewDefault,
    JoinSectionLost(SlotIndex),
    StuckDeletion(SlotIndex),
    PodFails(SlotIndex),
    Expires(SlotIndex),
}

/// A restore of the management cluster, by how the backup differs from the present. Every restore also loses all
/// status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restore {
    /// It is one replacement old: it lacks the newest Machine, has one that is long gone, and knows of no deletion.
    Old,
    Without(SlotIndex),
    /// It has a Machine that is long gone.
    WithStaleMachine,
    WithoutMachines,
    WithoutSecrets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Upgrade,
    Undo,
    Template,
    Scale(u8),
    Surge(u8),
    Pause,
    DeleteMachine(SlotIndex),
    Remediate(SlotIndex),
    DeleteControlPlane,
    Hold(Hold),
    Hurry,
    DropZone,
    Mistake(Mistake),
    StopRollout,
}

impl World {
    /// Calls `offer` with each fault that can happen now. A coarse world has only the kinds that matter most to the
    /// rules.
    pub fn faults(&self, mut offer: impl FnMut(Fault)) {
        if self.management.spec.life != Life::Live {
            return;
        }
        let is_fine = self.granularity == Granularity::Fine;
        for (at, slot) in self.indexed_slots() {
            self.faults_of_slot(at, slot, &mut offer);
        }
        self.gate_faults(&mut offer);
        for zone in 0..3 {
            if self.hosts().filter(|host| host.runs() && host.zone == zone).count() > 1 {
                offer(Fault::Zone(zone));
            }
        }
        let (has_started, has_room) = (self.workload.in_use, self.slots.len() < SLOTS - 4);
        let may_alarm = has_started && self.workload.alarm.is_none() && !self.management.spec.external_etcd;
        let validates = has_started && self.management.spec.validation;
        let others = [
            (may_alarm, Fault::Alarm(Alarm::NoSpace)),
            (may_alarm && is_fine, Fault::Alarm(Alarm::Corrupt)),
            (validates && !self.workload.unhealthy_addon, Fault::UnhealthyAddon),
            (validates && !self.workload.unhealthy_worker, Fault::UnhealthyWorker),
            (self.management.status.written, Fault::StatusLost),
            (has_started && has_room, Fault::Restore(Restore::Old)),
            (has_started && has_room && is_fine, Fault::Restore(Restore::WithStaleMachine)),
            (self.machines().next().is_some(), Fault::Restore(Restore::WithoutMachines)),
            (self.management.authorities != 0, Fault::Restore(Restore::WithoutSecrets)),
            (is_fine && !self.management.new_default, Fault::NewDefault),
        ];
        others.into_iter().filter(|(is_possible, _)| *is_possible).for_each(|(_, fault)| offer(fault));
    }

    fn faults_of_slot(&self, at: SlotIndex, slot: &Slot, offer: &mut impl FnMut(Fault)) {
        let (host, is_fine) = (&slot.host, self.granularity == Granularity::Fine);
        let has_member = host.runs() && host.member != Member::None;
        let has_peers = has_member && (host.is_learner() || self.voters() > 1);
        let faults = [
            (host.runs(), HostFault::Dead),
            (has_peers, HostFault::CutOff),
            (is_fine && has_member, HostFault::EtcdDown),
            ((is_fine && has_member) || (host.uses_external_etcd && host.runs()), HostFault::ApiServerDown),
            (is_fine && host.runs(), HostFault::KubeletDown),
            (is_fine && has_peers, HostFault::Lagging),
            (is_fine && host.phase == Phase::NotBooted && slot.machine.is_some(), HostFault::NoCapacity),
        ];
        for (_, fault) in faults.into_iter().filter(|(is_possible, fault)| *is_possible && !host.has(*fault)) {
            offer(Fault::Host(at, fault));
        }
        let others = [
            (host.phase == Phase::Joining, Fault::JoinFails(at)),
            (is_fine && host.phase == Phase::Joining && host.runs(), Fault::Freeze(at)),
            (is_fine && host.acknowledges() && !host.leads && self.has_quorum(), Fault::Election(at)),
            (is_fine && slot.leaves() && host.exists() && !host.stuck, Fault::StuckDeletion(at)),
            (is_fine && slot.machine.is_some() && self.workload.in_use, Fault::Restore(Restore::Without(at))),
            (
                is_fine && slot.config.is_some_and(|it| it.form == Form::Join && !it.lacks_join_section),
                Fault::JoinSectionLost(at),
            ),
        ];
        others.into_iter().filter(|(is_possible, _)| *is_possible).for_each(|(_, fault)| offer(fault));
    }

    /// Applies a fault. Assumes that [`World::faults`] has offered it.
    pub fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::Host(at, HostFault::Dead) => self.kill(at),
            Fault::Host(at, fault) => self.fail_host(at, fault),
            Fault::JoinFails(at) => self.host(at).fail_kubeadm(),
            Fault::Freeze(at) => self.fail_host(at, HostFault::Dead),
            Fault::Zone(zone) => {
                let hit: Vec<SlotIndex> = self
                    .indexed_slots()
                    .filter(|(_, it)| it.host.runs() && it.host.zone == zone)
                    .map(|(at, _)| at)
                    .collect();
                for at in hit {
                    self.kill(at);
                }
            }
            Fault::Election(at) => self.elect(at),
            Fault::Alarm(alarm) => self.workload.alarm = Some(alarm),
            Fault::UnhealthyAddon => self.workload.unhealthy_addon = true,
            Fault::UnhealthyWorker => self.workload.unhealthy_worker = true,
            Fault::StatusLost => self.lose_status(),
            Fault::Restore(restore) => self.restore(restore),
            Fault::StuckDeletion(at) => self.host(at).stuck = true,
            Fault::PodFails(at) => {
                self.host(at).pod_down = true;
                self.restart_soak(at);
            }
            Fault::Expires(at) => self.machine(at).expires = true,
            Fault::NewDefault => self.management.new_default = true,
            Fault::JoinSectionLost(at) => {
                self.slot_mut(at).config.iter_mut().for_each(|config| config.lacks_join_section = true)
            }
        }
    }

    pub(super) fn elect(&mut self, leader: SlotIndex) {
        (0..).zip(&mut self.slots).for_each(|(at, slot): (SlotIndex, _)| slot.host.leads = at == leader);
    }

    fn kill(&mut self, at: SlotIndex) {
        self.fail_host(at, HostFault::Dead);
        self.host(at).fail_kubeadm();
    }

    fn fail_host(&mut self, at: SlotIndex, fault: HostFault) {
        self.restart_soak(at);
        let host = self.host(at);
        host.faults |= fault as u8;
        // These show at once. The controller knows an API server only by its pod's status, so the model dates that
        // failure from the kubelet's report of it.
        host.noticed |= matches!(fault, HostFault::ApiServerDown | HostFault::NoCapacity | HostFault::Lagging);
        if fault == HostFault::Dead {
            // A dead host shows no other fault, and has none when it comes back.
            host.faults = HostFault::Dead as u8;
        }
        if !matches!(fault, HostFault::NoCapacity | HostFault::Lagging | HostFault::KubeletDown) {
            self.record_failure();
        }
    }

    /// Records that a member or an API server has just failed. Decisions that are already under way could not have
    /// known of it, so the rules count what follows from it as not preventable.
    fn record_failure(&mut self) {
        for slot in &mut self.slots {
            slot.host.failed_since_release |=
                slot.host.exists() && slot.machine.is_some_and(|machine| machine.released);
        }
        if let Reconcile::Observed { failed_since, .. } = &mut self.reconcile {
            *failed_since = true;
        }
        self.in_flight_mut()
            .for_each(|in_flight| (in_flight.failed_since_observation, in_flight.failed_since_probe) = (true, true));
    }

    fn lose_status(&mut self) {
        (self.management.status, self.management.cluster_has_status) = (Status::default(), false);
        for slot in &mut self.slots {
            slot.link = None;
            if let Some(machine) = &mut slot.machine {
                let mark = if machine.mark == Mark::Annotated { Mark::Annotated } else { Mark::None };
                let reported = Age::Never;
                machine.soaked = false;
                // Cluster API writes BootstrapConfigReady again, with a new transition time, no later than it resumes
                // the drain.
                machine.data = if machine.data == Age::Never { Age::Never } else { Age::Fresh };
                *machine = Machine {
                    is_newer_than_status: false,
                    reported,
                    has_node_ref: false,
                    mark,
                    drained: false,
                    ..*machine
                };
            }
        }
    }

    fn restore(&mut self, restore: Restore) {
        // The controller runs in the management cluster, so a restore ends it and its requests.
        (self.reconcile, self.late, self.streak) = (Reconcile::Idle, None, Streak::None);
        let machines: Vec<SlotIndex> =
            self.indexed_slots().filter(|(_, slot)| slot.machine.is_some()).map(|(at, _)| at).collect();
        match restore {
            Restore::Old => {
                machines.last().into_iter().for_each(|at| self.forget_machine(*at));
                for machine in self.slots.iter_mut().filter_map(|slot| slot.machine.as_mut()) {
                    (machine.deleted, machine.released, machine.hangs) = (Age::Never, false, false);
                }
                self.add_stale_machine();
            }
            Restore::Without(at) => self.forget_machine(at),
            Restore::WithStaleMachine => self.add_stale_machine(),
            Restore::WithoutMachines => machines.into_iter().for_each(|at| self.forget_machine(at)),
            Restore::WithoutSecrets => {
                (self.management.authorities, self.management.kubeconfig) = (0, false);
                self.management.revisions.clear();
            }
        }
        self.lose_status();
        for machine in self.slots.iter_mut().filter_map(|slot| slot.machine.as_mut()) {
            (machine.created, machine.has_stale_owner) = (Age::Fresh, self.granularity == Granularity::Fine);
        }
    }

    fn add_stale_machine(&mut self) {
        let version = self.machines().map(|machine| machine.version).min().unwrap_or(self.management.spec.version);
        let (template, at) = (self.management.spec.template, self.open_slot(None));
        let stale = self.slot_mut(at);
        stale.infra = Some(template);
        stale.config =
            Some(Config { form: Form::Join, has_expiry: true, has_new_default: false, lacks_join_section: false });
        stale.machine = Some(Machine { version, data: Age::Fresh, has_provider_id: true, ..Machine::default() });
        stale.host.phase = Phase::Off;
        self.slots.rotate_right(1);
    }

    /// Calls `offer` with each edit that the user can make now. `sizes` are the replica counts that may be set.
    pub fn edits(&self, sizes: &[u8], mut offer: impl FnMut(Edit)) {
        let (spec, is_fine) = (&self.management.spec, self.granularity == Granularity::Fine);
        if spec.life != Life::Live {
            return;
        }
        let of_spec = [
            (usize::from(spec.version) + 1 < VERSIONS.len(), Edit::Upgrade),
            (spec.version > 0, Edit::Undo),
            (is_fine || spec.bad_edits.is_some(), Edit::Template),
            (is_fine && spec.replicas >= 3, Edit::Surge(1 - spec.surge)),
            (!spec.paused, Edit::Pause),
            (true, Edit::DeleteControlPlane),
        ];
        of_spec.into_iter().filter(|(is_possible, _)| *is_possible).for_each(|(_, edit)| offer(edit));
        self.gate_edits(&mut offer);
        self.offer_bad_edits(&mut offer);
        sizes.iter().filter(|size| **size != spec.replicas).for_each(|size| offer(Edit::Scale(*size)));
        for (at, slot) in self.indexed_slots().filter(|(_, slot)| slot.stays()) {
            offer(Edit::DeleteMachine(at));
            if is_fine && !slot.is_marked() {
                offer(Edit::Remediate(at));
            }
        }
    }

    /// Applies an edit. Assumes that [`World::edits`] has offered it.
    pub fn edit(&mut self, edit: Edit) {
        let (before, spec) = (self.management.spec, &mut self.management.spec);
        match edit {
            Edit::Upgrade => spec.version += 1,
            Edit::Undo => spec.version -= 1,
            Edit::Template => spec.template ^= 1,
            // The CRD refuses maxSurge 0 below three replicas.
            Edit::Scale(replicas) => (spec.replicas, spec.surge) = (replicas, spec.surge.max((replicas < 3).into())),
            Edit::Surge(surge) => spec.surge = surge,
            Edit::Pause => spec.paused = true,
            Edit::DeleteControlPlane => spec.life = Life::Deleting,
            Edit::DeleteMachine(at) => self.machine(at).deleted = Age::Fresh,
            Edit::Remediate(at) => self.machine(at).mark = Mark::Annotated,
            Edit::Hold(hold) => self.gates().hold = Some(hold),
            Edit::Hurry => self.gates().hurried = true,
            Edit::DropZone => self.management.lacks_zone = true,
            Edit::Mistake(mistake) => self.bad_edits().mistake = Some(mistake),
            Edit::StopRollout => self.bad_edits().is_rollout_paused = true,
        }
        let is_of_spec = !matches!(edit, Edit::Pause | Edit::Hurry | Edit::Hold(Hold::Closed));
        if is_of_spec && before != self.management.spec {
            self.management.status.failed_zone = None;
        }
    }
}
