//! What Cluster API, the provider, kubeadm, etcd and the clock do by themselves.

use quorate_api::kubeadm::Form;

use super::{
    ALL_AUTHORITIES, Age, BROKEN_TEMPLATE, Granularity, Host, HostFault, Life, Machine, Mark, Member, Phase, Slot,
    SlotIndex, Streak, World,
};

/// Something that happens without a fault, an edit or a request of the controller. `words.rs` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Bootstrap(SlotIndex),
    Boot(SlotIndex),
    BootUnreported(SlotIndex),
    StartEtcd(SlotIndex),
    Register(SlotIndex),
    AddLearner(SlotIndex),
    StartLearner(SlotIndex),
    Promote(SlotIndex),
    /// With external etcd, this takes the place of the steps that make a member.
    StartApiServer(SlotIndex),
    Finish(SlotIndex),
    /// Cluster API brings a Machine's status up to date.
    Sync(SlotIndex),
    SyncCluster,
    Drain(SlotIndex),
    PowerOff(SlotIndex),
    RemoveMachine(SlotIndex),
    Notice(SlotIndex),
    Heal(SlotIndex),
    HealCluster,
    Mark(SlotIndex),
    Unmark(SlotIndex),
    Resume,
    /// A minute has passed since the provider was asked to delete the host.
    Hang(SlotIndex),
    /// Someone fixes a host that could not be switched off, or its failed static pod.
    Fix(SlotIndex),
    Soak,
    /// The rollout is resumed, or its window opens.
    OpenGate,
    AddZone,
    FixSpec,
    ResumeRollout,
    AllowEtcd,
    /// Validation's interval passes.
    Interval,
    TenMinutes,
    Hour,
}

impl World {
    /// Calls `offer` with each event that can happen now, and with whether it is inevitable. One that is not, such as a
    /// recovery, may never happen. The two long waits come from [`World::long_wait`] instead.
    pub fn events(&self, mut offer: impl FnMut(Event, bool)) {
        if self.management.spec.life == Life::Gone {
            return;
        }
        for (at, slot) in self.indexed_slots() {
            if let Some(machine) = &slot.machine {
                self.events_of_machine(at, slot, machine, &mut offer);
            }
            if slot.host.phase == Phase::Joining && slot.host.runs() {
                self.events_of_kubeadm(at, &slot.host, &mut offer);
            }
            if slot.host.stuck || slot.host.pod_down {
                offer(Event::Fix(at), false);
            }
            if slot.host.faults != 0 {
                offer(Event::Heal(at), false);
                if !slot.host.noticed {
                    offer(Event::Notice(at), true);
                }
            }
        }
        self.gate_events(&mut offer);
        self.bad_edit_events(&mut offer);
        let workload = &self.workload;
        let others = [
            (!self.management.cluster_has_status, Event::SyncCluster, true),
            (self.streak == Streak::Begun, Event::Interval, true),
            (
                workload.alarm.is_some() || workload.unhealthy_addon || workload.unhealthy_worker,
                Event::HealCluster,
                false,
            ),
            (self.management.spec.paused, Event::Resume, false),
        ];
        others
            .into_iter()
            .filter(|(is_possible, ..)| *is_possible)
            .for_each(|(_, event, inevitable)| offer(event, inevitable));
    }

    /// Ten minutes or an hour, if letting that time pass would change anything. Callers use it only when no other move
    /// is inevitable.
    pub fn long_wait(&self) -> Option<Event> {
        let is_fresh = |machine: &Machine| {
            [machine.created, machine.data, machine.reported, machine.deleted].contains(&Age::Fresh)
        };
        if self.machines().any(is_fresh) || self.late.is_some() || self.hosts().any(|it| it.phase == Phase::Joining) {
            return Some(Event::TenMinutes);
        }
        let (status, is_hurried) = (&self.management.status, self.management.spec.gates.is_some_and(|it| it.hurried));
        (!status.records.is_empty() || status.failed_zone.is_some() || is_hurried).then_some(Event::Hour)
    }

    fn events_of_machine(&self, at: SlotIndex, slot: &Slot, machine: &Machine, offer: &mut impl FnMut(Event, bool)) {
        let host = &slot.host;
        if machine.released && host.stuck {
            if !machine.hangs {
                offer(Event::Hang(at), true);
            }
            return;
        }
        if machine.released {
            // Once the hook is released, Cluster API deletes the InfraMachine at once. A host that is running may still
            // join before it is off, but no new host boots.
            return offer(if host.phase == Phase::Off { Event::RemoveMachine(at) } else { Event::PowerOff(at) }, true);
        }
        if machine.data == Age::Never && slot.config.is_some_and(|config| self.can_bootstrap(config.form)) {
            offer(Event::Bootstrap(at), true);
        }
        if machine.data != Age::Never
            && slot.infra.is_some()
            && host.phase == Phase::NotBooted
            && !host.has(HostFault::NoCapacity)
        {
            offer(Event::Boot(at), true);
            offer(Event::BootUnreported(at), true);
        }
        if self.granularity == Granularity::Fine && self.management.cluster_has_status {
            if self.synced(slot, *machine) != *machine {
                offer(Event::Sync(at), true);
            }
            if machine.is_deleting() && !machine.drained {
                offer(Event::Drain(at), true);
            }
        }
        if !machine.is_deleting() {
            let is_overdue = machine.created == Age::Old && !(slot.host.has_storage() && machine.has_node_ref);
            let fails_check = is_overdue || (host.exists() && host.faults != 0 && host.noticed);
            if fails_check && !machine.is_marked() && self.management.cluster_has_status {
                offer(Event::Mark(at), false);
            }
            if machine.mark == Mark::Unhealthy && slot.is_healthy() && machine.has_node_ref {
                offer(Event::Unmark(at), true);
            }
        }
    }

    fn can_bootstrap(&self, form: Form) -> bool {
        let management = &self.management;
        let has_token = || management.status.initialized && management.kubeconfig && self.api_takes_writes();
        management.cluster_has_status
            && management.authorities == ALL_AUTHORITIES
            && (form == Form::Init || has_token())
    }

    fn events_of_kubeadm(&self, at: SlotIndex, host: &Host, offer: &mut impl FnMut(Event, bool)) {
        let external_etcd = self.management.spec.external_etcd;
        if host.runs_init && !host.has_storage() {
            return offer(if external_etcd { Event::StartApiServer(at) } else { Event::StartEtcd(at) }, true);
        }
        let (is_fine, can_write) = (self.granularity == Granularity::Fine, self.api_takes_writes());
        let can_register = can_write && !host.has(HostFault::KubeletDown);
        if is_fine && !host.has_node && can_register {
            offer(Event::Register(at), true);
        }
        if host.has_storage() {
            if can_register && (host.has_node || !is_fine) {
                offer(Event::Finish(at), true);
            }
            return;
        }
        if external_etcd {
            // `kubeadm join` reads kubeadm-config before it writes the static pods, which the kubelet then starts.
            if can_register {
                offer(Event::StartApiServer(at), true);
            }
            return;
        }
        match host.member {
            // etcd takes one learner at a time. 3.4 wants every voter connected, and 3.6 a majority of one more.
            Member::None if can_write && !self.hosts().any(Host::is_learner) => {
                let (up, voters) = (self.hosts().filter(|it| it.acknowledges()).count(), self.voters());
                if up == voters || up * 2 > voters + 1 {
                    offer(Event::AddLearner(at), up == voters);
                }
            }
            Member::Unstarted if is_fine => {
                if host.reaches_peers() && self.has_quorum() {
                    offer(Event::StartLearner(at), true);
                }
            }
            Member::Unstarted | Member::Learner => {
                if host.reaches_peers() && !host.has(HostFault::Lagging) && self.has_quorum() {
                    offer(Event::Promote(at), true);
                }
            }
            Member::None | Member::Voter => {}
        }
    }

    /// The Machine as Cluster API would leave it.
    pub(super) fn synced(&self, slot: &Slot, mut machine: Machine) -> Machine {
        let host = &slot.host;
        if host.exists() && (!host.is_reported_late || host.phase == Phase::Joined) {
            machine.has_provider_id = true;
            if machine.reported == Age::Never {
                machine.reported = Age::Fresh;
            }
            // Once the host is reported, the age of the bootstrap data decides nothing. Fixing it here saves states.
            machine.data = Age::Old;
        }
        machine.has_node_ref =
            machine.has_node_ref || (machine.has_provider_id && host.has_node && self.is_reachable());
        machine
    }

    /// Applies an event. Assumes that [`World::events`] or [`World::long_wait`] has offered it.
    pub fn apply_event(&mut self, event: Event) {
        match event {
            Event::Bootstrap(at) => self.machine(at).data = Age::Fresh,
            Event::Boot(at) => self.boot(at, false),
            Event::BootUnreported(at) => self.boot(at, true),
            Event::Register(at) => self.host(at).has_node = true,
            Event::AddLearner(at) => self.host(at).member = Member::Unstarted,
            Event::StartLearner(at) => self.start_member(at, Member::Learner),
            Event::StartEtcd(at) | Event::Promote(at) => self.start_member(at, Member::Voter),
            Event::StartApiServer(at) => (self.host(at).uses_external_etcd, self.host(at).has_pods) = (true, true),
            Event::Finish(at) => self.finish(at),
            Event::Sync(at) => *self.machine(at) = self.synced(self.slot(at), self.slot(at).machine.unwrap()),
            Event::SyncCluster => self.management.cluster_has_status = true,
            Event::Drain(at) => self.machine(at).drained = true,
            Event::PowerOff(at) => self.power_off(at),
            Event::RemoveMachine(at) => self.remove_machine(at),
            Event::Notice(at) => self.host(at).noticed = true,
            Event::Heal(at) => (self.host(at).faults, self.host(at).noticed) = (0, false),
            Event::HealCluster => {
                let workload = &mut self.workload;
                (workload.alarm, workload.unhealthy_addon, workload.unhealthy_worker) = (None, false, false);
            }
            Event::Mark(at) => self.machine(at).mark = Mark::Unhealthy,
            Event::Unmark(at) => self.machine(at).mark = Mark::Recovered,
            Event::Resume => self.management.spec.paused = false,
            Event::Interval => self.streak = Streak::Enough,
            Event::TenMinutes => self.let_ten_minutes_pass(),
            Event::Hour => {
                self.management.status.records.clear();
                self.management.status.failed_zone = None;
                self.management.spec.gates.iter_mut().for_each(|gates| gates.hurried = false);
            }
            Event::Hang(at) => self.machine(at).hangs = true,
            Event::Fix(at) => (self.host(at).stuck, self.host(at).pod_down) = (false, false),
            Event::Soak => self.soak(),
            Event::OpenGate => self.gates().hold = None,
            Event::AddZone => self.management.lacks_zone = false,
            Event::FixSpec => self.bad_edits().mistake = None,
            Event::ResumeRollout => self.bad_edits().is_rollout_paused = false,
            Event::AllowEtcd => self.bad_edits().allows_new_etcd = true,
        }
    }

    pub(super) fn machine(&mut self, at: SlotIndex) -> &mut Machine {
        self.slot_mut(at).machine.as_mut().expect("the move was offered, so there is a Machine")
    }

    pub(super) fn host(&mut self, at: SlotIndex) -> &mut Host {
        &mut self.slot_mut(at).host
    }

    fn boot(&mut self, at: SlotIndex, is_reported_late: bool) {
        let runs_init = self.slot(at).config.is_some_and(|config| config.form == Form::Init);
        let Machine { zone, data, deleted, .. } = *self.machine(at);
        let booted_after_deadline = (data, deleted) == (Age::Old, Age::Old);
        let pod_down = self.management.spec.bad_edits.is_some() && self.slot(at).infra == Some(BROKEN_TEMPLATE);
        *self.host(at) = Host {
            phase: Phase::Joining,
            zone,
            runs_init,
            is_reported_late,
            booted_after_deadline,
            pod_down,
            ..Host::default()
        };
    }

    fn start_member(&mut self, at: SlotIndex, member: Member) {
        (self.host(at).member, self.host(at).has_pods) = (member, true);
    }

    fn finish(&mut self, at: SlotIndex) {
        if self.host(at).runs_init {
            self.workload.config_version = Some(self.slot(at).machine.map_or(0, |machine| machine.version));
        }
        let host = self.host(at);
        *host = Host { phase: Phase::Joined, has_node: true, runs_init: false, is_reported_late: false, ..*host };
    }

    fn power_off(&mut self, at: SlotIndex) {
        let Host { member, has_node, has_pods, .. } = *self.host(at);
        *self.host(at) = Host { phase: Phase::Off, member, has_node, has_pods, ..Host::default() };
        self.slot_mut(at).infra = None;
        if !self.management.spec.external_etcd && !self.hosts().any(|host| host.is_voter() && host.exists()) {
            // No copy of the data is left, so a new first Machine would start from nothing.
            self.slots.iter_mut().for_each(|slot| slot.host.member = Member::None);
            (self.workload.config_version, self.workload.alarm) = (None, None);
        }
        if self.granularity == Granularity::Coarse {
            self.remove_machine(at);
        }
    }

    fn remove_machine(&mut self, at: SlotIndex) {
        self.forget_machine(at);
        (self.host(at).has_node, self.host(at).has_pods) = (false, false);
    }

    /// Removes a Machine with its InfraMachine and KubeadmConfig. The later names in the chain were derived from its
    /// UID, so they cannot be derived again.
    pub(super) fn forget_machine(&mut self, at: SlotIndex) {
        let link = if self.management.status.written { self.slot(at).link } else { Some(0) };
        for slot in &mut self.slots {
            slot.link = slot.link.filter(|own| link.is_none_or(|link| *own < link));
        }
        let slot = self.slot_mut(at);
        (slot.machine, slot.config, slot.infra) = (None, None, None);
        let records = &mut self.management.status.records;
        records.retain(|record| record.replacement != Some(at));
        for record in records {
            record.removed = record.removed.filter(|removed| *removed != at);
        }
    }

    fn let_ten_minutes_pass(&mut self) {
        self.late = None;
        for slot in &mut self.slots {
            let ages = slot
                .machine
                .iter_mut()
                .flat_map(|it| [&mut it.created, &mut it.data, &mut it.reported, &mut it.deleted]);
            ages.filter(|age| **age == Age::Fresh).for_each(|age| *age = Age::Old);
            slot.host.fail_kubeadm();
        }
    }
}

impl Host {
    /// kubeadm ends with an error, and is not run again.
    pub(super) fn fail_kubeadm(&mut self) {
        if self.phase == Phase::Joining {
            self.phase = Phase::Failed;
        }
    }
}
