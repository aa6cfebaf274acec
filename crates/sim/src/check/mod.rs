//! The exhaustive checker: it visits every state that a budget of faults and edits can reach.
//!
//! Budgets are explored in rising order, so a state that was reached with fewer faults and edits need not be explored
//! again. Within one budget, the moves that need no fault or edit are followed depth first. They must form no cycle.
//! Then every path comes to rest, with no assumption of fairness, and each rest is judged.

mod shortest;

use std::collections::{BTreeMap, HashMap};

use foldhash::fast::FixedState;

pub use self::shortest::shortest;
use crate::rules::{Finding, Unpreventable};
use crate::step::{FreeMoves, Move};
use crate::system_under_test::SystemUnderTest;
use crate::transcript::ENDLESS;
use crate::world::{Granularity, Spec, World, fingerprint};

/// What one run of the checker covers.
#[derive(Clone, Debug)]
pub struct Scope {
    pub spec: Spec,
    pub granularity: Granularity,
    pub budget: Spent,
}

/// A number of faults and edits: a budget, or what a path has used of it.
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
    pub unpreventable: BTreeMap<Unpreventable, u64>,
}

/// A violation, and the least that must be spent to reach it.
#[derive(Debug)]
pub struct Counterexample {
    pub finding: Finding,
    pub spent: Spent,
    /// A state on the cycle, if it is one.
    pub cycle: Option<u64>,
}

impl Scope {
    pub const MAX: u8 = 3;

    /// The world before the first Machine, so that creating the cluster is checked too.
    pub fn start(&self) -> World {
        World::new(self.spec, self.granularity)
    }

    /// The replica counts that an edit may set. Scaling up further would only repeat the last steps of creating the
    /// cluster.
    fn sizes(&self) -> Vec<u8> {
        let largest = self.spec.replicas.max(3);
        self.spec.allowed_replicas().iter().copied().filter(|size| (largest - 2..=largest).contains(size)).collect()
    }
}

impl Spent {
    fn bit(self) -> u16 {
        1 << (self.faults * (Scope::MAX + 1) + self.edits)
    }

    fn all_within(self) -> impl Iterator<Item = Spent> {
        (0..=self.faults).flat_map(move |faults| (0..=self.edits).map(move |edits| Spent { faults, edits }))
    }
}

struct Search<'a> {
    system: &'a mut SystemUnderTest,
    /// For each state, the budgets under which it was explored.
    seen: HashMap<u64, u16, FixedState>,
    path: Vec<u64>,
    move_buffers: Vec<FreeMoves>,
    spent: Spent,
    covered_by: u16,
    /// The states reached with this budget, from which the next fault or edit starts. `None` for the last budget.
    kept: Option<Vec<World>>,
    report: Report,
}

/// Visits every state within the scope, and stops at the first violation.
pub fn check(system: &mut SystemUnderTest, scope: &Scope) -> Result<Report, Counterexample> {
    let (seen, report) = (HashMap::default(), Report::default());
    let (path, move_buffers) = (Vec::new(), Vec::new());
    let mut search =
        Search { system, seen, path, move_buffers, spent: Spent::default(), covered_by: 0, kept: None, report };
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
            search.system.fault_moves(world, &mut moves);
            moves.drain(..).try_for_each(|chosen| search.follow(world, chosen))?;
        }
        explored.extend(search.kept.take().map(|kept| (spent, kept)));
    }
    Ok(Report { states: search.seen.len() as u64, ..search.report })
}

impl Search<'_> {
    fn follow(&mut self, world: &World, chosen: Move) -> Result<(), Counterexample> {
        match self.system.after(world, chosen) {
            Ok(next) => self.visit(&next),
            Err(Finding::Unpreventable(class)) => {
                *self.report.unpreventable.entry(class).or_default() += 1;
                Ok(())
            }
            Err(finding) => Err(Counterexample { finding, spent: self.spent, cycle: None }),
        }
    }

    fn visit(&mut self, world: &World) -> Result<(), Counterexample> {
        let state = fingerprint(world);
        let budgets = self.seen.entry(state).or_default();
        if *budgets & self.covered_by != 0 {
            let is_cycle = *budgets & self.spent.bit() != 0 && self.path.contains(&state);
            return if is_cycle {
                Err(Counterexample { finding: ENDLESS, spent: self.spent, cycle: Some(state) })
            } else {
                Ok(())
            };
        }
        let is_new = *budgets == 0;
        *budgets |= self.spent.bit();
        self.kept.iter_mut().for_each(|kept| kept.push(world.clone()));

        let mut moves = self.move_buffers.pop().unwrap_or_default();
        self.system.free_moves(world, &mut moves).map_err(|finding| Counterexample {
            finding,
            spent: self.spent,
            cycle: None,
        })?;
        self.report.rests += u64::from(is_new && moves.inevitable.is_empty());
        self.path.push(state);
        moves.inevitable.iter().chain(&moves.optional).try_for_each(|chosen| self.follow(world, *chosen))?;
        self.path.pop();
        self.move_buffers.push(moves);
        Ok(())
    }
}
