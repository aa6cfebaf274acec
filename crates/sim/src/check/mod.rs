//! The exhaustive checker: every state that a budget of faults and edits can reach.
//!
//! A state that was reached with fewer faults and edits has had all of its futures tried, so the budgets are taken
//! in rising order. Within one, the moves that cost nothing are followed depth first. They must form no cycle: then
//! every path, fair or not, comes to a rest, and each rest is judged.

mod shortest;

use std::collections::{BTreeMap, HashMap};

use foldhash::fast::FixedState;

pub use self::shortest::shortest;
use crate::brain::Brain;
use crate::rules::{Beyond, Finding};
use crate::step::{FreeMoves, Move};
use crate::story::ENDLESS;
use crate::world::{Grain, Spec, World, fingerprint};

#[derive(Clone, Debug)]
pub struct Scope {
    pub spec: Spec,
    pub grain: Grain,
    pub budget: Spent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spent {
    pub faults: u8,
    pub edits: u8,
}

#[derive(Debug, Default)]
pub struct Report {
    pub states: u64,
    pub rests: u64,
    /// How many moves ended in each class.
    pub beyond: BTreeMap<Beyond, u64>,
}

/// A violation, and the least that must be spent to reach it.
#[derive(Debug)]
pub struct Breach {
    pub finding: Finding,
    pub spent: Spent,
    /// A state on the cycle, if it is one.
    pub cycle: Option<u64>,
}

impl Scope {
    pub const MOST: u8 = 3;

    /// Before the first Machine, so that a creation is checked too.
    pub fn start(&self) -> World {
        World::new(self.spec, self.grain)
    }

    /// The replica counts that an edit may set. To scale up is a creation's last steps over again.
    fn sizes(&self) -> Vec<u8> {
        let largest = self.spec.replicas.max(3);
        self.spec.allowed_replicas().iter().copied().filter(|size| (largest - 2..=largest).contains(size)).collect()
    }
}

impl Spent {
    fn bit(self) -> u16 {
        1 << (self.faults * (Scope::MOST + 1) + self.edits)
    }

    fn all_within(self) -> impl Iterator<Item = Spent> {
        (0..=self.faults).flat_map(move |faults| (0..=self.edits).map(move |edits| Spent { faults, edits }))
    }
}

struct Search<'a> {
    brain: &'a mut Brain,
    /// For each state, the budgets under which it was explored.
    seen: HashMap<u64, u16, FixedState>,
    path: Vec<u64>,
    spare: Vec<FreeMoves>,
    spent: Spent,
    covered_by: u16,
    /// The states of this budget, unless it is the whole.
    kept: Option<Vec<World>>,
    report: Report,
}

pub fn check(brain: &mut Brain, scope: &Scope) -> Result<Report, Breach> {
    let (seen, report) = (HashMap::default(), Report::default());
    let (path, spare) = (Vec::new(), Vec::new());
    let mut search = Search { brain, seen, path, spare, spent: Spent::default(), covered_by: 0, kept: None, report };
    let mut budgets: Vec<Spent> = scope.budget.all_within().collect();
    budgets.sort_by_key(|spent| spent.faults + spent.edits);
    let (mut explored, mut moves) = (HashMap::<Spent, Vec<World>>::new(), Vec::new());
    let sizes = scope.sizes();
    for spent in budgets {
        (search.spent, search.covered_by) = (spent, spent.all_within().map(Spent::bit).sum());
        search.kept = (spent != scope.budget).then(Vec::new);
        if spent == Spent::default() {
            search.visit(&scope.start())?;
        }
        for world in spent.edits.checked_sub(1).into_iter().flat_map(|edits| &explored[&Spent { edits, ..spent }]) {
            world.edits(&sizes, |edit| moves.push(Move::Edit(edit)));
            moves.drain(..).try_for_each(|chosen| search.follow(world, chosen))?;
        }
        for world in spent.faults.checked_sub(1).into_iter().flat_map(|faults| &explored[&Spent { faults, ..spent }]) {
            search.brain.fault_moves(world, &mut moves);
            moves.drain(..).try_for_each(|chosen| search.follow(world, chosen))?;
        }
        explored.extend(search.kept.take().map(|kept| (spent, kept)));
    }
    Ok(Report { states: search.seen.len() as u64, ..search.report })
}

impl Search<'_> {
    fn follow(&mut self, world: &World, chosen: Move) -> Result<(), Breach> {
        match self.brain.after(world, chosen) {
            Ok(next) => self.visit(&next),
            Err(Finding::Beyond(class)) => {
                *self.report.beyond.entry(class).or_default() += 1;
                Ok(())
            }
            Err(finding) => Err(Breach { finding, spent: self.spent, cycle: None }),
        }
    }

    fn visit(&mut self, world: &World) -> Result<(), Breach> {
        let state = fingerprint(world);
        let budgets = self.seen.entry(state).or_default();
        if *budgets & self.covered_by != 0 {
            let is_cycle = *budgets & self.spent.bit() != 0 && self.path.contains(&state);
            return if is_cycle {
                Err(Breach { finding: ENDLESS, spent: self.spent, cycle: Some(state) })
            } else {
                Ok(())
            };
        }
        let is_new = *budgets == 0;
        *budgets |= self.spent.bit();
        self.kept.iter_mut().for_each(|kept| kept.push(world.clone()));

        let mut moves = self.spare.pop().unwrap_or_default();
        self.brain.free_moves(world, &mut moves).map_err(|finding| Breach {
            finding,
            spent: self.spent,
            cycle: None,
        })?;
        self.report.rests += u64::from(is_new && moves.bound.is_empty());
        self.path.push(state);
        moves.bound.iter().chain(&moves.optional).try_for_each(|chosen| self.follow(world, *chosen))?;
        self.path.pop();
        self.spare.push(moves);
        Ok(())
    }
}
