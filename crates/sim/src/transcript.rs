//! Plays moves one after another, and optionally writes each down as a line of a script.

use std::fmt::Write;

use crate::rules::{Finding, Judgement};
use crate::step::{FreeMoves, Move};
use crate::system_under_test::SystemUnderTest;
use crate::world::{Life, Member, Reconcile, World, ZONES};

/// A history that makes this many moves without a fault or an edit is taken to be in a cycle.
pub const MAX_FREE_MOVES: usize = 2000;
pub const ENDLESS: Finding = Finding::Violation(7, "it never comes to rest");

pub struct Transcript<'a> {
    pub system: &'a mut SystemUnderTest,
    pub world: World,
    /// `None` where only the outcome matters.
    pub text: Option<String>,
}

impl Transcript<'_> {
    pub fn say(&mut self, line: impl std::fmt::Display) {
        self.text.iter_mut().for_each(|text| writeln!(text, "{line}").expect("a string"));
    }

    pub fn free_moves(&mut self) -> Result<FreeMoves, Finding> {
        let mut moves = FreeMoves::default();
        self.system.free_moves(&self.world, &mut moves).map(|()| moves)
    }

    pub fn possible_moves(&mut self) -> Result<Vec<Move>, Finding> {
        let FreeMoves { inevitable: mut moves, optional } = self.free_moves()?;
        moves.extend(optional);
        self.system.fault_moves(&self.world, &mut moves);
        self.world.edits(self.world.management.spec.allowed_replicas(), |edit| moves.push(Move::Edit(edit)));
        Ok(moves)
    }

    pub fn play(&mut self, chosen: Move) -> Judgement {
        if self.text.is_some() {
            let (words, plan) = (chosen.words(&self.world), self.plan_behind(chosen));
            self.say(plan.map_or(words.clone(), |plan| format!("{words}: {plan}")));
        }
        self.world = self.system.after(&self.world, chosen)?;
        Ok(())
    }

    fn plan_behind(&mut self, chosen: Move) -> Option<String> {
        match (&self.world.reconcile, chosen) {
            (Reconcile::Idle, Move::Reconcile | Move::Cut(_) | Move::Late(_)) => Some(self.plan()),
            (Reconcile::Observed { observed, .. }, Move::Proceed) => Some(self.system.explain(&self.world, observed)),
            (Reconcile::Writing(in_flight), Move::Proceed) => Some(in_flight.rest()[0].words(&self.world)),
            _ => None,
        }
    }

    pub fn plan(&mut self) -> String {
        if self.world.management.spec.life == Life::Gone {
            return "The control plane is gone".to_owned();
        }
        self.system.explain(&self.world, &self.world.observe())
    }

    /// Plays the first inevitable move, again and again. Stops at rest, or just before the move for which `is_there` is
    /// true.
    pub fn run(&mut self, mut is_there: impl FnMut(&World, Move) -> bool) -> Judgement {
        for _ in 0..MAX_FREE_MOVES {
            match self.free_moves()?.inevitable.first() {
                Some(next) if !is_there(&self.world, *next) => self.play(*next)?,
                _ => return Ok(()),
            }
        }
        Err(ENDLESS)
    }

    /// Writes two lines: the Machines, and what the controller says of them.
    pub fn summarize(&mut self) {
        let (mut slots, external_etcd) = (Vec::new(), self.world.management.spec.external_etcd);
        for slot in &self.world.slots {
            let machine = slot.machine.map(|it| {
                format!("{} in {}", crate::world::VERSIONS[usize::from(it.version)], ZONES[usize::from(it.zone)])
            });
            let notes = [
                (slot.leaves(), "deleting"),
                (!external_etcd && slot.host.member == Member::None, "no member"),
                (external_etcd && !slot.host.has_storage(), "no API server"),
                (slot.host.is_learner(), "learner"),
                (slot.host.has_storage() && !slot.is_healthy(), "not healthy"),
            ];
            let notes = notes.into_iter().filter(|(holds, _)| *holds).flat_map(|(_, note)| [", ", note]);
            let machine = machine.unwrap_or_else(|| "no Machine".to_owned());
            slots.push(format!("{} ({machine}{})", slot.label, notes.collect::<String>()));
        }
        let plan = self.plan();
        self.say(format!("= {}\n= {plan}", if slots.is_empty() { "nothing".to_owned() } else { slots.join(" ") }));
    }

    /// The whole text, ending with a summary and the finding, if any.
    pub fn end(mut self, finding: Option<Finding>) -> String {
        if self.text.is_some() {
            self.summarize();
        }
        if let Some(finding) = finding {
            self.say(format!("= {finding}"));
        }
        self.text.unwrap_or_default()
    }
}
