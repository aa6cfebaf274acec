//! The shortest way to a finding, by a second search that goes breadth first.

use std::collections::{HashSet, VecDeque};

use foldhash::fast::FixedState;

use super::{Counterexample, Scope, Spent};
use crate::rules::Finding;
use crate::scenario::Setting;
use crate::step::{FreeMoves, Move};
use crate::system_under_test::SystemUnderTest;
use crate::transcript::Transcript;
use crate::world::{World, fingerprint};

enum Goal {
    Finding(Finding),
    State(u64),
}

/// The shortest history to the finding, as a script. For a cycle, that is the way there and once round. `None` if the
/// scope does not reach it.
pub fn shortest(system: &mut SystemUnderTest, scope: &Scope, counterexample: &Counterexample) -> Option<String> {
    let goal = counterexample.cycle.map_or(Goal::Finding(counterexample.finding), Goal::State);
    let (mut moves, end) = search(system, scope, scope.start(), counterexample.spent, &goal)?;
    if counterexample.cycle.is_some() {
        moves.extend(search(system, scope, end, Spent::default(), &goal)?.0);
    }
    let setting = Setting { spec: scope.spec, granularity: scope.granularity, is_new: true };
    let mut transcript = Transcript { system, world: scope.start(), text: Some(format!("{setting}\n")) };
    let _ = moves.into_iter().try_for_each(|chosen| transcript.play(chosen));
    Some(transcript.end(Some(counterexample.finding)))
}

fn search(
    system: &mut SystemUnderTest,
    scope: &Scope,
    start: World,
    budget: Spent,
    goal: &Goal,
) -> Option<(Vec<Move>, World)> {
    // Each move that found a new state, with the position of the one before it.
    let mut trail: Vec<(Option<usize>, Move)> = Vec::new();
    let way = |trail: &[(Option<usize>, Move)], last: Option<usize>| {
        let back = std::iter::successors(last, |at| trail[*at].0).map(|at| trail[at].1);
        back.collect::<Vec<Move>>().into_iter().rev().collect()
    };
    let is_wanted = |finding| matches!(goal, Goal::Finding(wanted) if *wanted == finding);
    let (mut seen, mut free) = (HashSet::<u64, FixedState>::default(), FreeMoves::default());
    let mut queue = VecDeque::from([(start, Spent::default(), None)]);
    while let Some((world, spent, last)) = queue.pop_front() {
        if system.free_moves(&world, &mut free).is_err_and(is_wanted) {
            return Some((way(&trail, last), world));
        }
        let mut moves = [&free.inevitable[..], &free.optional].concat();
        if spent.edits < budget.edits {
            world.edits(&scope.sizes(), |edit| moves.push(Move::Edit(edit)));
        }
        if spent.faults < budget.faults {
            system.fault_moves(&world, &mut moves);
        }
        for chosen in moves {
            let faults = spent.faults + u8::from(chosen.is_fault());
            let spent = Spent { faults, edits: spent.edits + u8::from(chosen.is_edit()) };
            let (is_goal, next) = match system.after(&world, chosen) {
                Ok(next) => (matches!(goal, Goal::State(wanted) if *wanted == fingerprint(&next)), next),
                Err(finding) if is_wanted(finding) => (true, world.clone()),
                Err(_) => continue,
            };
            if is_goal || seen.insert(fingerprint(&(&next, spent))) {
                trail.push((last, chosen));
                if is_goal {
                    return Some((way(&trail, Some(trail.len() - 1)), next));
                }
                queue.push_back((next, spent, Some(trail.len() - 1)));
            }
        }
    }
    None
}
