//! The shortest way to a finding, by a second search that goes breadth first.

use std::collections::{HashSet, VecDeque};

use foldhash::fast::FixedState;

use super::{Breach, Scope, Spent};
use crate::brain::Brain;
use crate::rules::Finding;
use crate::scenario::Setting;
use crate::step::{FreeMoves, Move};
use crate::story::Story;
use crate::world::{World, fingerprint};

enum Goal {
    Finding(Finding),
    State(u64),
}

/// The counterexample in words. Of a cycle, it gives the way there and once round.
pub fn shortest(brain: &mut Brain, scope: &Scope, breach: &Breach) -> Option<String> {
    let goal = breach.cycle.map_or(Goal::Finding(breach.finding), Goal::State);
    let (mut moves, end) = search(brain, scope, scope.start(), breach.spent, &goal)?;
    if breach.cycle.is_some() {
        moves.extend(search(brain, scope, end, Spent::default(), &goal)?.0);
    }
    let setting = Setting { spec: scope.spec, grain: scope.grain, is_new: true };
    let mut story = Story { brain, world: scope.start(), text: Some(format!("{setting}\n")) };
    let _ = moves.into_iter().try_for_each(|chosen| story.play(chosen));
    Some(story.end(Some(breach.finding)))
}

fn search(brain: &mut Brain, scope: &Scope, start: World, budget: Spent, goal: &Goal) -> Option<(Vec<Move>, World)> {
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
        if brain.free_moves(&world, &mut free).is_err_and(is_wanted) {
            return Some((way(&trail, last), world));
        }
        let mut moves = [&free.bound[..], &free.optional].concat();
        if spent.edits < budget.edits {
            world.edits(&scope.sizes(), |edit| moves.push(Move::Edit(edit)));
        }
        if spent.faults < budget.faults {
            brain.fault_moves(&world, &mut moves);
        }
        for chosen in moves {
            let faults = spent.faults + u8::from(chosen.is_fault());
            let spent = Spent { faults, edits: spent.edits + u8::from(chosen.is_edit()) };
            let (is_goal, next) = match brain.after(&world, chosen) {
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
