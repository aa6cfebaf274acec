//! What goes wrong, and what the user changes.

use quorate_api::etcd::Alarm;
use quorate_api::kubeadm::Form;

use super::{
    Age, Ailment, At, Config, Grain, Hold, Life, Machine, Mark, Member, Pass, Phase, SLOTS, Slot, Status, Streak,
    VERSIONS, World,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Host(At, Ailment),
    JoinFails(At),
    /// A death that kubeadm outlives, as in a suspended VM: the join goes on if the host comes back in time.
    Freeze(At),
    Zone(u8),
    Election(At),
    Alarm(Alarm),
    SickAddon,
    SickWorker,
    StatusLost,
    Restore(Restore),
    NewDefault,
    BareConfig(At),
    StuckDeletion(At),
    PodFails(At),
    Expires(At),
}

/// How a backup differs from what it replaces. None has any status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restore {
    /// It is one replacement old: it lacks the newest Machine, has one that is long gone, and knows of no deletion.
    Old,
    Without(At),
    /// It has a Machine that is long gone.
    WithGhost,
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
    DeleteMachine(At),
    Remediate(At),
    DeleteControlPlane,
    Hold(Hold),
    Hurry,
    DropZone,
}

impl World {
    /// A coarse world has the faults that the rules turn on. A fine one has the lesser kinds too.
    pub fn faults(&self, mut offer: impl FnMut(Fault)) {
        if self.books.spec.life != Life::Live {
            return;
        }
        let is_fine = self.grain == Grain::Fine;
        for (at, slot) in self.places() {
            self.faults_of_slot(at, slot, &mut offer);
        }
        self.brake_faults(&mut offer);
        for zone in 0..3 {
            if self.hosts().filter(|host| host.runs() && host.zone == zone).count() > 1 {
                offer(Fault::Zone(zone));
            }
        }
        let (has_started, has_room) = (self.workload.in_use, self.slots.len() < SLOTS - 4);
        let may_alarm = has_started && self.workload.alarm.is_none() && !self.books.spec.external_etcd;
        let validates = has_started && self.books.spec.validation;
        let others = [
            (may_alarm, Fault::Alarm(Alarm::NoSpace)),
            (may_alarm && is_fine, Fault::Alarm(Alarm::Corrupt)),
            (validates && !self.workload.sick_addon, Fault::SickAddon),
            (validates && !self.workload.sick_worker, Fault::SickWorker),
            (self.books.status.written, Fault::StatusLost),
            (has_started && has_room, Fault::Restore(Restore::Old)),
            (has_started && has_room && is_fine, Fault::Restore(Restore::WithGhost)),
            (self.machines().next().is_some(), Fault::Restore(Restore::WithoutMachines)),
            (self.books.authorities != 0, Fault::Restore(Restore::WithoutSecrets)),
            (is_fine && !self.books.new_default, Fault::NewDefault),
        ];
        others.into_iter().filter(|(is_open, _)| *is_open).for_each(|(_, fault)| offer(fault));
    }

    fn faults_of_slot(&self, at: At, slot: &Slot, offer: &mut impl FnMut(Fault)) {
        let (host, is_fine) = (&slot.host, self.grain == Grain::Fine);
        let has_member = host.runs() && host.member != Member::None;
        let has_peers = has_member && (host.learns() || self.voters() > 1);
        let ailments = [
            (host.runs(), Ailment::Dead),
            (has_peers, Ailment::CutOff),
            (is_fine && has_member, Ailment::EtcdDown),
            ((is_fine && has_member) || (host.uses_external_etcd && host.runs()), Ailment::ApiServerDown),
            (is_fine && host.runs(), Ailment::KubeletDown),
            (is_fine && has_peers, Ailment::Lagging),
            (is_fine && host.phase == Phase::Unborn && slot.machine.is_some(), Ailment::NoCapacity),
        ];
        for (_, ailment) in ailments.into_iter().filter(|(is_open, ailment)| *is_open && !host.has(*ailment)) {
            offer(Fault::Host(at, ailment));
        }
        let others = [
            (host.phase == Phase::Joining, Fault::JoinFails(at)),
            (is_fine && host.phase == Phase::Joining && host.runs(), Fault::Freeze(at)),
            (is_fine && host.acknowledges() && !host.leads && self.has_quorum(), Fault::Election(at)),
            (is_fine && slot.leaves() && host.exists() && !host.stuck, Fault::StuckDeletion(at)),
            (is_fine && slot.machine.is_some() && self.workload.in_use, Fault::Restore(Restore::Without(at))),
            (is_fine && slot.config.is_some_and(|it| it.form == Form::Join && !it.is_bare), Fault::BareConfig(at)),
        ];
        others.into_iter().filter(|(is_open, _)| *is_open).for_each(|(_, fault)| offer(fault));
    }

    pub fn strike(&mut self, fault: Fault) {
        match fault {
            Fault::Host(at, Ailment::Dead) => self.kill(at),
            Fault::Host(at, ailment) => self.afflict(at, ailment),
            Fault::JoinFails(at) => self.host(at).give_up(),
            Fault::Freeze(at) => self.afflict(at, Ailment::Dead),
            Fault::Zone(zone) => {
                let hit: Vec<At> =
                    self.places().filter(|(_, it)| it.host.runs() && it.host.zone == zone).map(|(at, _)| at).collect();
                for at in hit {
                    self.kill(at);
                }
            }
            Fault::Election(at) => self.elect(at),
            Fault::Alarm(alarm) => self.workload.alarm = Some(alarm),
            Fault::SickAddon => self.workload.sick_addon = true,
            Fault::SickWorker => self.workload.sick_worker = true,
            Fault::StatusLost => self.lose_status(),
            Fault::Restore(restore) => self.restore(restore),
            Fault::StuckDeletion(at) => self.host(at).stuck = true,
            Fault::PodFails(at) => {
                self.host(at).pod_down = true;
                self.restart_soak(at);
            }
            Fault::Expires(at) => self.machine(at).expires = true,
            Fault::NewDefault => self.books.new_default = true,
            Fault::BareConfig(at) => self.slot_mut(at).config.iter_mut().for_each(|config| config.is_bare = true),
        }
    }

    pub(super) fn elect(&mut self, leader: At) {
        (0..).zip(&mut self.slots).for_each(|(at, slot): (At, _)| slot.host.leads = at == leader);
    }

    fn kill(&mut self, at: At) {
        self.afflict(at, Ailment::Dead);
        self.host(at).give_up();
    }

    fn afflict(&mut self, at: At, ailment: Ailment) {
        self.restart_soak(at);
        let host = self.host(at);
        host.ailments |= ailment as u8;
        // Nothing but its pod speaks for an API server, so its failure is dated from its kubelet's report.
        host.noticed |= matches!(ailment, Ailment::ApiServerDown | Ailment::NoCapacity | Ailment::Lagging);
        if ailment == Ailment::Dead {
            // Death hides all else, and a host that comes back starts afresh.
            host.ailments = Ailment::Dead as u8;
        }
        if !matches!(ailment, Ailment::NoCapacity | Ailment::Lagging | Ailment::KubeletDown) {
            self.expose();
        }
    }

    /// A member or an API server has stopped working since whatever is under way was judged.
    fn expose(&mut self) {
        for slot in &mut self.slots {
            slot.host.exposed |= slot.host.exists() && slot.machine.is_some_and(|machine| machine.released);
        }
        if let Pass::Looked { struck, .. } = &mut self.pass {
            *struck = true;
        }
        self.flights().for_each(|flight| (flight.struck_since_look, flight.struck_since_probe) = (true, true));
    }

    fn lose_status(&mut self) {
        (self.books.status, self.books.cluster_has_status) = (Status::default(), false);
        for slot in &mut self.slots {
            slot.link = None;
            if let Some(machine) = &mut slot.machine {
                let mark = if machine.mark == Mark::Annotated { Mark::Annotated } else { Mark::None };
                let reported = Age::Never;
                machine.soaked = false;
                // The condition comes back with a new time, and no later than the drain's.
                machine.data = if machine.data == Age::Never { Age::Never } else { Age::Fresh };
                *machine = Machine { watched: false, reported, has_node_ref: false, mark, drained: false, ..*machine };
            }
        }
    }

    fn restore(&mut self, restore: Restore) {
        // The controller runs in the cluster that is replaced.
        (self.pass, self.late, self.streak) = (Pass::Idle, None, Streak::None);
        let machines: Vec<At> = self.places().filter(|(_, slot)| slot.machine.is_some()).map(|(at, _)| at).collect();
        match restore {
            Restore::Old => {
                machines.last().into_iter().for_each(|at| self.forget_machine(*at));
                for machine in self.slots.iter_mut().filter_map(|slot| slot.machine.as_mut()) {
                    (machine.deleted, machine.released, machine.hangs) = (Age::Never, false, false);
                }
                self.add_ghost();
            }
            Restore::Without(at) => self.forget_machine(at),
            Restore::WithGhost => self.add_ghost(),
            Restore::WithoutMachines => machines.into_iter().for_each(|at| self.forget_machine(at)),
            Restore::WithoutSecrets => (self.books.authorities, self.books.kubeconfig) = (0, false),
        }
        self.lose_status();
        for machine in self.slots.iter_mut().filter_map(|slot| slot.machine.as_mut()) {
            (machine.created, machine.disowned) = (Age::Fresh, self.grain == Grain::Fine);
        }
    }

    fn add_ghost(&mut self) {
        let version = self.machines().map(|machine| machine.version).min().unwrap_or(self.books.spec.version);
        let (template, at) = (self.books.spec.template, self.open_slot(None));
        let ghost = self.slot_mut(at);
        ghost.infra = Some(template);
        ghost.config = Some(Config { form: Form::Join, has_expiry: true, has_new_default: false, is_bare: false });
        ghost.machine = Some(Machine { version, data: Age::Fresh, has_provider_id: true, ..Machine::default() });
        ghost.host.phase = Phase::Off;
        self.slots.rotate_right(1);
    }

    /// `sizes` are the replica counts to scale between.
    pub fn edits(&self, sizes: &[u8], mut offer: impl FnMut(Edit)) {
        let (spec, is_fine) = (&self.books.spec, self.grain == Grain::Fine);
        if spec.life != Life::Live {
            return;
        }
        let of_spec = [
            (usize::from(spec.version) + 1 < VERSIONS.len(), Edit::Upgrade),
            (spec.version > 0, Edit::Undo),
            (is_fine, Edit::Template),
            (is_fine && spec.replicas >= 3, Edit::Surge(1 - spec.surge)),
            (!spec.paused, Edit::Pause),
            (true, Edit::DeleteControlPlane),
        ];
        of_spec.into_iter().filter(|(is_open, _)| *is_open).for_each(|(_, edit)| offer(edit));
        self.brake_edits(&mut offer);
        sizes.iter().filter(|size| **size != spec.replicas).for_each(|size| offer(Edit::Scale(*size)));
        for (at, slot) in self.places().filter(|(_, slot)| slot.stays()) {
            offer(Edit::DeleteMachine(at));
            if is_fine && !slot.is_marked() {
                offer(Edit::Remediate(at));
            }
        }
    }

    pub fn edit(&mut self, edit: Edit) {
        let (before, spec) = (self.books.spec, &mut self.books.spec);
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
            Edit::Hold(hold) => self.brakes().hold = Some(hold),
            Edit::Hurry => self.brakes().hurried = true,
            Edit::DropZone => self.books.lacks_zone = true,
        }
        let is_of_spec = !matches!(edit, Edit::Pause | Edit::Hurry | Edit::Hold(Hold::Closed));
        self.books.status.failed_zone.take_if(|_| is_of_spec && before != self.books.spec);
    }
}
