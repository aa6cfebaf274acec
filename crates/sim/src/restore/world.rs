//! A dead cluster that is being restored, and what hosts and Cluster API do to it.

use quorate_api::restore::Source;

#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub members: usize,
    pub source: Source,
    pub rollback: bool,
    /// A bug to plant: the planner is not shown the InfraMachines of Machines that are being deleted.
    pub hides_hosts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    On,
    Off,
    /// It is on again, and its member serves nothing until it has quorum.
    Restarted,
    /// Its provider has deleted it.
    Gone,
    /// Its provider never will, and a person has switched it off for good.
    DeclaredOff,
}

/// An old Machine's way out, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Kept,
    Released,
    Deleting,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Old {
    pub host: Host,
    pub phase: Phase,
}

/// In order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Seed {
    #[default]
    None,
    Failed,
    Booting,
    Serving,
    HasNode,
}

/// One of the controller's writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// As JSON.
    Status(String),
    Finalizer(bool),
    Pause(bool),
    AskForBackup,
    Release(usize),
    Reclaim(usize),
    Delete(usize),
    CreateSeedSecret,
    CreateSeedPart,
    CreateSeedMachine,
    AllowRemediation,
    DeleteOldNode,
    RemoveStagedData,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    pub old: Vec<Old>,
    pub seed: Seed,
    pub is_seed_exempt: bool,
    pub has_seed_secret: bool,
    pub has_staged_snapshot: bool,
    pub has_old_node: bool,
    pub has_second_member: bool,
    pub is_backup_requested: bool,
    pub has_safety_backup: bool,
    pub is_paused: bool,
    pub has_finalizer: bool,
    /// As JSON, or empty.
    pub status: String,
    /// What the present reconcile has yet to write, the next one last.
    pub requests: Vec<Request>,
}

/// A move's name, whether it is bound to happen in the end, and its outcome.
pub type Move = (String, bool, World);

impl World {
    /// Every host is on. Faults then switch any of them off, before the restore starts or after.
    pub fn new(scope: Scope) -> World {
        World {
            old: vec![Old { host: Host::On, phase: Phase::Kept }; scope.members],
            has_staged_snapshot: scope.source != Source::Survivor,
            has_old_node: true,
            ..World::default()
        }
    }

    pub fn is_majority(&self, holds: impl Fn(Host) -> bool) -> bool {
        self.old.iter().filter(|old| holds(old.host)).count() > self.old.len() / 2
    }

    pub fn old_cluster_serves(&self) -> bool {
        self.is_majority(|host| matches!(host, Host::On | Host::Restarted))
    }

    fn with(&self, change: impl FnOnce(&mut World)) -> World {
        let mut next = self.clone();
        change(&mut next);
        if next.old_cluster_serves() {
            next.old.iter_mut().filter(|old| old.host == Host::Restarted).for_each(|old| old.host = Host::On);
        }
        next
    }

    /// All that can happen but for a decision of the controller.
    pub fn moves(&self, scope: Scope) -> Vec<Move> {
        let mut moves = Vec::new();
        let mut offer = |is_possible: bool, name: &str, is_bound: bool, change: &dyn Fn(&mut World)| {
            if is_possible {
                moves.push((name.to_owned(), is_bound, self.with(change)));
            }
        };
        for (index, &Old { host, phase }) in self.old.iter().enumerate() {
            let (is_on, is_deleting) = (matches!(host, Host::On | Host::Restarted), phase == Phase::Deleting);
            let changes = [
                (is_on, "loses power", false, Host::Off),
                (host == Host::Off, "comes back", false, Host::Restarted),
                (host == Host::Off && is_deleting, "is declared off", false, Host::DeclaredOff),
                ((is_on || host == Host::Off) && is_deleting, "is deleted", true, Host::Gone),
            ];
            for (is_possible, name, is_bound, host) in changes {
                offer(is_possible, &format!("host {index} {name}"), is_bound, &|next| next.old[index].host = host);
            }
            offer(host == Host::Gone && is_deleting, &format!("Machine {index} goes"), true, &|next| {
                next.old[index].phase = Phase::Gone
            });
        }
        let has_source = match scope.source {
            Source::Survivor => self.old.iter().any(|old| old.host == Host::On),
            Source::Backup | Source::File => self.has_staged_snapshot,
        };
        let (is_booting, can_boot) = (self.seed == Seed::Booting, has_source && self.has_seed_secret);
        offer(is_booting && can_boot, "the seed serves", true, &|next| next.seed = Seed::Serving);
        offer(is_booting, "the seed fails", !can_boot, &|next| next.seed = Seed::Failed);
        offer(self.seed == Seed::Serving, "the seed gets its Node", true, &|next| next.seed = Seed::HasNode);
        let may_join = self.seed == Seed::HasNode && !self.is_paused && !self.has_second_member;
        offer(may_join, "a member joins", true, &|next| next.has_second_member = true);
        let may_back_up = self.is_backup_requested && !self.has_safety_backup && self.old_cluster_serves();
        offer(may_back_up, "a backup is stored", true, &|next| next.has_safety_backup = true);
        if let Some(request) = self.requests.last() {
            offer(true, &format!("{request:?}"), true, &World::make_next_request);
            offer(true, "the controller crashes", false, &|next| next.requests.clear());
        }
        moves
    }

    fn make_next_request(&mut self) {
        match self.requests.pop().expect("a request") {
            Request::Status(status) => self.status = status,
            Request::Finalizer(is_set) => self.has_finalizer = is_set,
            Request::Pause(is_set) => self.is_paused = is_set,
            Request::AskForBackup => self.is_backup_requested = true,
            Request::Release(index) => self.old[index].phase = self.old[index].phase.max(Phase::Released),
            Request::Reclaim(index) => self.old[index].phase = Phase::Kept,
            Request::Delete(index) => self.old[index].phase = self.old[index].phase.max(Phase::Deleting),
            Request::CreateSeedSecret => self.has_seed_secret = true,
            Request::CreateSeedMachine if self.seed == Seed::None => {
                (self.seed, self.is_seed_exempt) = (Seed::Booting, true)
            }
            Request::CreateSeedMachine | Request::CreateSeedPart => {}
            Request::AllowRemediation => self.is_seed_exempt = false,
            Request::DeleteOldNode => self.has_old_node = false,
            Request::RemoveStagedData => (self.has_seed_secret, self.has_staged_snapshot) = (false, false),
        }
    }
}
