//! Tries every order of a restore's writes, crashes between them, and old hosts that fail and come back any number of times.
//!
//! It leaves out the clock, a new management cluster, a second restore, and a write that lands after its process has been replaced.

mod planner;
mod world;

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use quorate_api::restore::{Source, Stage};

pub use self::world::Scope;
use self::world::{Host, Move, Phase, Request, Seed, World};

#[derive(Debug)]
pub struct Summary {
    pub states: usize,
    /// How many of them are a restore that is complete.
    pub complete: usize,
}

/// The error names the rule that is broken, and a shortest history that breaks it.
pub fn check(scope: Scope) -> Result<Summary> {
    let mut worlds = vec![World::new(scope)];
    let mut numbers = HashMap::from([(worlds[0].clone(), 0)]);
    // For each world: the move that first led to it, and the worlds from which a move that is bound to happen does.
    let (mut origins, mut bound_from) = (vec![(0, String::new())], vec![Vec::new()]);
    let failure = |origins: &[(usize, String)], number: usize, rule: &str| {
        let way =
            std::iter::successors(Some(number), |number| Some(origins[*number].0)).take_while(|number| *number > 0);
        let mut moves: Vec<&str> =
            way.map(|number| origins[number].1.as_str()).filter(|name| !name.starts_with("Status")).collect();
        moves.reverse();
        anyhow!("{rule}, after:\n  {}", moves.join("\n  "))
    };
    let mut number = 0;
    while let Some(world) = worlds.get(number).cloned() {
        for (name, is_bound, next) in moves(&world, scope) {
            let broken = broken_rule(&world, &next, scope);
            let found = *numbers.entry(next).or_insert_with_key(|next| {
                worlds.push(next.clone());
                origins.push((number, name));
                bound_from.push(Vec::new());
                worlds.len() - 1
            });
            if let Some(rule) = broken {
                return Err(failure(&origins, found, rule));
            }
            bound_from[found].extend(is_bound.then_some(number));
        }
        number += 1;
    }

    let mut ends_well: Vec<bool> = worlds.iter().map(is_a_good_end).collect();
    let mut found: Vec<usize> = (0..worlds.len()).filter(|number| ends_well[*number]).collect();
    while let Some(number) = found.pop() {
        found.extend(bound_from[number].iter().filter(|earlier| !std::mem::replace(&mut ends_well[**earlier], true)));
    }
    if let Some(stuck) = ends_well.iter().position(|it| !it) {
        return Err(failure(&origins, stuck, "the restore never ends cleanly"));
    }
    Ok(Summary {
        states: worlds.len(),
        complete: worlds.iter().filter(|world| stage(world) == Some(Stage::Complete)).count(),
    })
}

fn moves(world: &World, scope: Scope) -> Vec<Move> {
    let mut moves = world.moves(scope);
    if world.requests.is_empty() {
        moves.push((
            "a reconcile".to_owned(),
            true,
            World { requests: planner::reconcile(world, scope), ..world.clone() },
        ));
    }
    moves
}

fn stage(world: &World) -> Option<Stage> {
    planner::status(world).stage()
}

fn broken_rule(before: &World, world: &World, scope: Scope) -> Option<&'static str> {
    let has_deleted = world.old.iter().any(|old| old.phase >= Phase::Deleting);
    let decides_to_delete =
        before.requests.is_empty() && world.requests.iter().any(|it| matches!(it, Request::Delete(_)));
    if world.seed != Seed::None && world.is_majority(|host| !matches!(host, Host::Gone | Host::DeclaredOff)) {
        Some("a seed exists while the old cluster could serve")
    } else if scope.source == Source::Survivor
        && world.seed < Seed::Serving
        && world.old.iter().all(|old| old.phase >= Phase::Deleting)
    {
        Some("the survivor is deleted before the seed serves")
    } else if decides_to_delete
        && !has_deleted
        && world.old_cluster_serves()
        && !(scope.rollback && world.has_safety_backup)
    {
        Some("a cluster with quorum is deleted without a rollback and a backup")
    } else if has_deleted && !world.is_paused && (world.seed != Seed::HasNode || world.has_old_node) {
        Some("the control plane is unpaused before the restored cluster is ready for it")
    } else {
        None
    }
}

fn is_a_good_end(world: &World) -> bool {
    let is_tidy = !(world.is_paused || world.has_finalizer || world.has_seed_secret || world.has_staged_snapshot);
    match stage(world) {
        Some(Stage::Complete) => {
            is_tidy && !world.is_seed_exempt && world.old.iter().all(|old| old.phase >= Phase::Deleting)
        }
        Some(Stage::Refused) => is_tidy && world.old.iter().all(|old| old.phase == Phase::Kept),
        Some(Stage::SeedFailed) => world.seed == Seed::Failed && world.is_paused,
        _ => false,
    }
}
