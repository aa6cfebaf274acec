//! The fleet, and the passing of time.

use std::sync::Arc;

use quorate_api::meta::Meta;
use quorate_api::upgrade::Upgrade;
use quorate_reconciler::upgrade::Count;

use super::check::{Ledger, Violation};
use super::controller::{Caches, Fault, Process, Sabotage};
use super::setup::{Order, Setup};
use super::site::Site;

pub const MAX_CLUSTERS: usize = 5;
const START: i64 = 1_800_000_000_000;
/// The seconds of each tick that follows the last progress. They outlast a soak, and then every timeout.
const IDLE_TICK_SECONDS: [i64; 11] = [10, 10, 10, 10, 10, 10, 200, 10, 200, 10, 10];
/// Ticks, after which a fleet that still changes is taken to do so for ever.
const MAX_SETTLING_TICKS: usize = 2000;

/// Who gets to act in a tick.
#[derive(Clone, Copy, Debug)]
pub struct Actors {
    pub cluster_api: bool,
    pub control_planes: bool,
    pub upgrade: bool,
}

pub struct World {
    /// In milliseconds. Each event takes a few, so that no two things happen at one time.
    pub now: i64,
    pub sites: [Option<Site>; MAX_CLUSTERS],
    pub order: Order,
    pub upgrade: Option<Arc<Upgrade>>,
    pub budget: Option<usize>,

    /// `None` while it is down.
    pub process: Option<Process>,
    pub ticks_down: u8,
    pub caches: Caches,
    pub faults: Vec<Fault>,
    pub sabotage: Option<Sabotage>,
    /// For [`Sabotage::CountThroughRestart`].
    pub stored_count: Option<Count>,

    /// These count changes to versions, hosts and hooks, and all of the controller's writes.
    pub progress: usize,
    pub writes: usize,
    pub ledger: Ledger,
    pub violation: Option<Violation>,
    pub log: Option<Vec<String>>,
}

impl World {
    pub fn new(setup: &Setup, sabotage: Option<Sabotage>, is_told: bool) -> World {
        let mut world = World {
            now: START,
            sites: std::array::from_fn(|index| Some(Site::new(index, setup.shapes.get(index)?, START))),
            order: setup.order.clone(),
            upgrade: None,
            budget: setup.budget,
            process: Some(Process::default()),
            ticks_down: 0,
            caches: Caches::default(),
            faults: Vec::new(),
            sabotage,
            stored_count: None,
            progress: 0,
            writes: 0,
            ledger: Ledger::default(),
            violation: None,
            log: is_told.then(Vec::new),
        };
        world.create_upgrade();
        world
    }

    pub fn create_upgrade(&mut self) {
        let (name, uid, resource_version) = ("winter".to_owned(), self.now.to_string(), "1".to_owned());
        let metadata = Meta { name, uid, resource_version, generation: 1, ..Meta::default() };
        self.upgrade = Some(Arc::new(Upgrade { metadata, spec: self.order.spec(), ..Upgrade::default() }));
        self.note_new_upgrade();
    }

    pub fn site(&self, index: usize) -> &Site {
        self.sites[index].as_ref().unwrap()
    }

    pub fn site_mut(&mut self, index: usize) -> &mut Site {
        self.sites[index].as_mut().unwrap()
    }

    pub fn say(&mut self, line: impl FnOnce() -> String) {
        if self.violation.is_none()
            && let Some(log) = &mut self.log
        {
            log.push(format!("{:>5} s  {}", (self.now - START) / 1000, line()));
        }
    }

    pub fn tick(&mut self, seconds: i64, actors: Actors) {
        self.now += seconds * 1000;
        self.note_health();
        for site in self.sites.iter_mut().flatten() {
            let flips = site.health_faults().filter(|it| it.flaps).map(|it| it.set(!it.is_on, self.now)).count();
            if flips > 0 {
                site.revision += 1;
                site.show_nodes();
            }
        }
        self.now += 1;
        if actors.cluster_api {
            for index in 0..MAX_CLUSTERS {
                self.run_cluster_api(index);
            }
        }
        self.note_health();
        self.run_controller(actors);
    }

    /// Faults and edits stop. What is unhealthy stays so, and what flaps goes on.
    pub fn settle(&mut self) {
        self.say(|| "Faults and edits stop".to_owned());
        self.faults.clear();
        self.ticks_down = 0;
        self.catch_up();
        let (mut quiet, mut writes) = (0, 0);
        for _ in 0..MAX_SETTLING_TICKS {
            let before = self.progress;
            if quiet == IDLE_TICK_SECONDS.len() - 2 {
                writes = self.writes;
            }
            self.tick(IDLE_TICK_SECONDS[quiet], Actors { cluster_api: true, control_planes: true, upgrade: true });
            quiet = if self.progress == before { quiet + 1 } else { 0 };
            if self.violation.is_some() {
                return;
            } else if quiet == IDLE_TICK_SECONDS.len() {
                return self.check_rest(self.writes - writes);
            }
        }
        self.violate("The fleet comes to rest", &format!("it still changes after {MAX_SETTLING_TICKS} ticks"));
    }
}
