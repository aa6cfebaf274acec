//! What Cluster API, the provider, kubeadm, etcd and the clock do by themselves.

use quorate_api::kubeadm::Form;

use super::{ALL_AUTHORITIES, Age, Ailment, At, Grain, Host, Life, Machine, Mark, Member, Phase, Slot, Streak, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Course {
    Bootstrap(At),
    Boot(At),
    BootUnreported(At),
    Found(At),
    Register(At),
    AddLearner(At),
    StartLearner(At),
    Promote(At),
    /// With external etcd, this takes the place of the steps that make a member.
    StartApiServer(At),
    Finish(At),
    /// Cluster API brings a Machine's status up to date.
    Sync(At),
    SyncCluster,
    Drain(At),
    PowerOff(At),
    Vanish(At),
    Notice(At),
    Heal(At),
    HealCluster,
    Mark(At),
    Unmark(At),
    Resume,
    /// A minute after its provider was asked for its host.
    Hang(At),
    /// A host that was stuck, or its static pod.
    Mend(At),
    Soak,
    /// The rollout is resumed, or its window opens.
    Lift,
    AddZone,
    /// Validation's interval.
    Interval,
    TenMinutes,
    Hour,
}

impl World {
    /// Offers each course but the two long waits, with whether it is bound to come.
    pub fn courses(&self, mut offer: impl FnMut(Course, bool)) {
        if self.books.spec.life == Life::Gone {
            return;
        }
        for (at, slot) in self.places() {
            if let Some(machine) = &slot.machine {
                self.courses_of_machine(at, slot, machine, &mut offer);
            }
            if slot.host.phase == Phase::Joining && slot.host.runs() {
                self.courses_of_kubeadm(at, &slot.host, &mut offer);
            }
            if slot.host.stuck || slot.host.pod_down {
                offer(Course::Mend(at), false);
            }
            if slot.host.ailments != 0 {
                offer(Course::Heal(at), false);
                if !slot.host.noticed {
                    offer(Course::Notice(at), true);
                }
            }
        }
        self.brake_courses(&mut offer);
        let workload = &self.workload;
        let others = [
            (!self.books.cluster_has_status, Course::SyncCluster, true),
            (self.streak == Streak::Begun, Course::Interval, true),
            (workload.alarm.is_some() || workload.sick_addon || workload.sick_worker, Course::HealCluster, false),
            (self.books.spec.paused, Course::Resume, false),
        ];
        others.into_iter().filter(|(is_open, ..)| *is_open).for_each(|(_, course, bound)| offer(course, bound));
    }

    /// The wait that would change something. It comes only when nothing else is bound to.
    pub fn long_wait(&self) -> Option<Course> {
        let is_fresh = |machine: &Machine| {
            [machine.created, machine.data, machine.reported, machine.deleted].contains(&Age::Fresh)
        };
        if self.machines().any(is_fresh) || self.late.is_some() || self.hosts().any(|it| it.phase == Phase::Joining) {
            return Some(Course::TenMinutes);
        }
        let (status, is_hurried) = (&self.books.status, self.books.spec.brakes.is_some_and(|it| it.hurried));
        (!status.records.is_empty() || status.failed_zone.is_some() || is_hurried).then_some(Course::Hour)
    }

    fn courses_of_machine(&self, at: At, slot: &Slot, machine: &Machine, offer: &mut impl FnMut(Course, bool)) {
        let host = &slot.host;
        if machine.released && host.stuck {
            return (!machine.hangs).then_some(Course::Hang(at)).into_iter().for_each(|hang| offer(hang, true));
        }
        if machine.released {
            // Cluster API asks for the host's deletion at once: one that runs may still join, but none boots.
            return offer(if host.phase == Phase::Off { Course::Vanish(at) } else { Course::PowerOff(at) }, true);
        }
        if machine.data == Age::Never && slot.config.is_some_and(|config| self.can_bootstrap(config.form)) {
            offer(Course::Bootstrap(at), true);
        }
        if machine.data != Age::Never
            && slot.infra.is_some()
            && host.phase == Phase::Unborn
            && !host.has(Ailment::NoCapacity)
        {
            offer(Course::Boot(at), true);
            offer(Course::BootUnreported(at), true);
        }
        if self.grain == Grain::Fine && self.books.cluster_has_status {
            if self.synced(slot, *machine) != *machine {
                offer(Course::Sync(at), true);
            }
            if machine.is_deleting() && !machine.drained {
                offer(Course::Drain(at), true);
            }
        }
        if !machine.is_deleting() {
            let is_overdue = machine.created == Age::Old && !(slot.host.has_storage() && machine.has_node_ref);
            let fails_check = is_overdue || (host.exists() && host.ailments != 0 && host.noticed);
            if fails_check && !machine.is_marked() && self.books.cluster_has_status {
                offer(Course::Mark(at), false);
            }
            if machine.mark == Mark::Unhealthy && slot.is_healthy() && machine.has_node_ref {
                offer(Course::Unmark(at), true);
            }
        }
    }

    fn can_bootstrap(&self, form: Form) -> bool {
        let books = &self.books;
        let has_token = || books.status.initialized && books.kubeconfig && self.api_takes_writes();
        books.cluster_has_status && books.authorities == ALL_AUTHORITIES && (form == Form::Init || has_token())
    }

    fn courses_of_kubeadm(&self, at: At, host: &Host, offer: &mut impl FnMut(Course, bool)) {
        let external_etcd = self.books.spec.external_etcd;
        if host.founds && !host.has_storage() {
            return offer(if external_etcd { Course::StartApiServer(at) } else { Course::Found(at) }, true);
        }
        let (is_fine, can_write) = (self.grain == Grain::Fine, self.api_takes_writes());
        let can_register = can_write && !host.has(Ailment::KubeletDown);
        if is_fine && !host.has_node && can_register {
            offer(Course::Register(at), true);
        }
        if host.has_storage() {
            if can_register && (host.has_node || !is_fine) {
                offer(Course::Finish(at), true);
            }
            return;
        }
        if external_etcd {
            // `kubeadm join` reads kubeadm-config before it writes the static pods, which the kubelet then starts.
            if can_register {
                offer(Course::StartApiServer(at), true);
            }
            return;
        }
        match host.member {
            // etcd takes one learner at a time. 3.4 wants every voter connected, and 3.6 a majority of one more.
            Member::None if can_write && !self.hosts().any(Host::learns) => {
                let (up, voters) = (self.hosts().filter(|it| it.acknowledges()).count(), self.voters());
                if up == voters || up * 2 > voters + 1 {
                    offer(Course::AddLearner(at), up == voters);
                }
            }
            Member::Unstarted if is_fine => {
                if host.reaches_peers() && self.has_quorum() {
                    offer(Course::StartLearner(at), true);
                }
            }
            Member::Unstarted | Member::Learner => {
                if host.reaches_peers() && !host.has(Ailment::Lagging) && self.has_quorum() {
                    offer(Course::Promote(at), true);
                }
            }
            Member::None | Member::Voter => {}
        }
    }

    /// The Machine as Cluster API would leave it.
    pub(super) fn synced(&self, slot: &Slot, mut machine: Machine) -> Machine {
        let host = &slot.host;
        if host.exists() && (!host.is_shy || host.phase == Phase::Joined) {
            machine.has_provider_id = true;
            if machine.reported == Age::Never {
                machine.reported = Age::Fresh;
            }
            // From here on its age decides nothing.
            machine.data = Age::Old;
        }
        machine.has_node_ref =
            machine.has_node_ref || (machine.has_provider_id && host.has_node && self.is_reachable());
        machine
    }

    pub fn follow(&mut self, course: Course) {
        match course {
            Course::Bootstrap(at) => self.machine(at).data = Age::Fresh,
            Course::Boot(at) => self.boot(at, false),
            Course::BootUnreported(at) => self.boot(at, true),
            Course::Register(at) => self.host(at).has_node = true,
            Course::AddLearner(at) => self.host(at).member = Member::Unstarted,
            Course::StartLearner(at) => self.start_member(at, Member::Learner),
            Course::Found(at) | Course::Promote(at) => self.start_member(at, Member::Voter),
            Course::StartApiServer(at) => (self.host(at).uses_external_etcd, self.host(at).has_pods) = (true, true),
            Course::Finish(at) => self.finish(at),
            Course::Sync(at) => *self.machine(at) = self.synced(self.slot(at), self.slot(at).machine.unwrap()),
            Course::SyncCluster => self.books.cluster_has_status = true,
            Course::Drain(at) => self.machine(at).drained = true,
            Course::PowerOff(at) => self.power_off(at),
            Course::Vanish(at) => self.vanish(at),
            Course::Notice(at) => self.host(at).noticed = true,
            Course::Heal(at) => (self.host(at).ailments, self.host(at).noticed) = (0, false),
            Course::HealCluster => {
                let workload = &mut self.workload;
                (workload.alarm, workload.sick_addon, workload.sick_worker) = (None, false, false);
            }
            Course::Mark(at) => self.machine(at).mark = Mark::Unhealthy,
            Course::Unmark(at) => self.machine(at).mark = Mark::Recovered,
            Course::Resume => self.books.spec.paused = false,
            Course::Interval => self.streak = Streak::Enough,
            Course::TenMinutes => self.grow_old(),
            Course::Hour => {
                self.books.status.records.clear();
                self.books.status.failed_zone = None;
                self.books.spec.brakes.iter_mut().for_each(|brakes| brakes.hurried = false);
            }
            Course::Hang(at) => self.machine(at).hangs = true,
            Course::Mend(at) => (self.host(at).stuck, self.host(at).pod_down) = (false, false),
            Course::Soak => self.soak(),
            Course::Lift => self.brakes().hold = None,
            Course::AddZone => self.books.lacks_zone = false,
        }
    }

    pub(super) fn machine(&mut self, at: At) -> &mut Machine {
        self.slot_mut(at).machine.as_mut().expect("the move was open, so there is a Machine")
    }

    pub(super) fn host(&mut self, at: At) -> &mut Host {
        &mut self.slot_mut(at).host
    }

    fn boot(&mut self, at: At, is_shy: bool) {
        let founds = self.slot(at).config.is_some_and(|config| config.form == Form::Init);
        let Machine { zone, data, deleted, .. } = *self.machine(at);
        let came_late = (data, deleted) == (Age::Old, Age::Old);
        *self.host(at) = Host { phase: Phase::Joining, zone, founds, is_shy, came_late, ..Host::default() };
    }

    fn start_member(&mut self, at: At, member: Member) {
        (self.host(at).member, self.host(at).has_pods) = (member, true);
    }

    fn finish(&mut self, at: At) {
        if self.host(at).founds {
            self.workload.config_version = Some(self.slot(at).machine.map_or(0, |machine| machine.version));
        }
        let host = self.host(at);
        *host = Host { phase: Phase::Joined, has_node: true, founds: false, is_shy: false, ..*host };
    }

    fn power_off(&mut self, at: At) {
        let Host { member, has_node, has_pods, .. } = *self.host(at);
        *self.host(at) = Host { phase: Phase::Off, member, has_node, has_pods, ..Host::default() };
        self.slot_mut(at).infra = None;
        if !self.books.spec.external_etcd && !self.hosts().any(|host| host.votes() && host.exists()) {
            // No copy of the data is left, so a new first Machine would start from nothing.
            self.slots.iter_mut().for_each(|slot| slot.host.member = Member::None);
            (self.workload.config_version, self.workload.alarm) = (None, None);
        }
        if self.grain == Grain::Coarse {
            self.vanish(at);
        }
    }

    fn vanish(&mut self, at: At) {
        self.forget_machine(at);
        (self.host(at).has_node, self.host(at).has_pods) = (false, false);
    }

    /// The names that follow a Machine's in the chain depend on its UID, so they cannot come again.
    pub(super) fn forget_machine(&mut self, at: At) {
        let link = if self.books.status.written { self.slot(at).link } else { Some(0) };
        for slot in &mut self.slots {
            slot.link = slot.link.filter(|own| link.is_none_or(|link| *own < link));
        }
        let slot = self.slot_mut(at);
        (slot.machine, slot.config, slot.infra) = (None, None, None);
        let records = &mut self.books.status.records;
        records.retain(|record| record.replacement != Some(at));
        for record in records {
            record.removed = record.removed.filter(|removed| *removed != at);
        }
    }

    fn grow_old(&mut self) {
        self.late = None;
        for slot in &mut self.slots {
            let ages = slot
                .machine
                .iter_mut()
                .flat_map(|it| [&mut it.created, &mut it.data, &mut it.reported, &mut it.deleted]);
            ages.filter(|age| **age == Age::Fresh).for_each(|age| *age = Age::Old);
            slot.host.give_up();
        }
    }
}

impl Host {
    /// kubeadm ends with an error, and is not run again.
    pub(super) fn give_up(&mut self) {
        if self.phase == Phase::Joining {
            self.phase = Phase::Failed;
        }
    }
}
