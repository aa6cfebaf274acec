//! A history that is told as it is played.

use std::fmt::Write;

use crate::brain::Brain;
use crate::rules::{Finding, Judgement};
use crate::step::{FreeMoves, Move};
use crate::world::{Life, Member, Pass, World, ZONES};

/// A longer history without a fault or an edit is going round in circles.
pub const LONGEST_CALM: usize = 2000;
pub const ENDLESS: Finding = Finding::Violation(7, "it goes on for ever");

pub struct Story<'a> {
    pub brain: &'a mut Brain,
    pub world: World,
    /// `None` where only the outcome matters.
    pub text: Option<String>,
}

impl Story<'_> {
    pub fn say(&mut self, line: impl std::fmt::Display) {
        self.text.iter_mut().for_each(|text| writeln!(text, "{line}").expect("a string"));
    }

    pub fn free_moves(&mut self) -> Result<FreeMoves, Finding> {
        let mut moves = FreeMoves::default();
        self.brain.free_moves(&self.world, &mut moves).map(|()| moves)
    }

    pub fn open_moves(&mut self) -> Result<Vec<Move>, Finding> {
        let FreeMoves { bound: mut moves, optional } = self.free_moves()?;
        moves.extend(optional);
        self.brain.fault_moves(&self.world, &mut moves);
        self.world.edits(self.world.books.spec.allowed_replicas(), |edit| moves.push(Move::Edit(edit)));
        Ok(moves)
    }

    pub fn play(&mut self, chosen: Move) -> Judgement {
        if self.text.is_some() {
            let (words, plan) = (chosen.words(&self.world), self.plan_behind(chosen));
            self.say(plan.map_or(words.clone(), |plan| format!("{words}: {plan}")));
        }
        self.world = self.brain.after(&self.world, chosen)?;
        Ok(())
    }

    fn plan_behind(&mut self, chosen: Move) -> Option<String> {
        match (&self.world.pass, chosen) {
            (Pass::Idle, Move::Pass | Move::Cut(_) | Move::Late(_)) => Some(self.plan()),
            (Pass::Looked { look, .. }, Move::Proceed) => Some(self.brain.explain(&self.world, look)),
            (Pass::Writing(flight), Move::Proceed) => Some(flight.rest()[0].words(&self.world)),
            _ => None,
        }
    }

    pub fn plan(&mut self) -> String {
        if self.world.books.spec.life == Life::Gone {
            return "The control plane is gone".to_owned();
        }
        self.brain.explain(&self.world, &self.world.look())
    }

    /// Plays the first move that is bound to come, over and over, until `is_there` or none is.
    pub fn run(&mut self, mut is_there: impl FnMut(&World, Move) -> bool) -> Judgement {
        for _ in 0..LONGEST_CALM {
            match self.free_moves()?.bound.first() {
                Some(next) if !is_there(&self.world, *next) => self.play(*next)?,
                _ => return Ok(()),
            }
        }
        Err(ENDLESS)
    }

    /// The world in one line, and what the controller says of it.
    pub fn sum_up(&mut self) {
        let (mut slots, external_etcd) = (Vec::new(), self.world.books.spec.external_etcd);
        for slot in &self.world.slots {
            let machine = slot.machine.map(|it| {
                format!("{} in {}", crate::world::VERSIONS[usize::from(it.version)], ZONES[usize::from(it.zone)])
            });
            let notes = [
                (slot.leaves(), "deleting"),
                (!external_etcd && slot.host.member == Member::None, "no member"),
                (external_etcd && !slot.host.has_storage(), "no API server"),
                (slot.host.learns(), "learner"),
                (slot.host.has_storage() && !slot.is_healthy(), "not healthy"),
            ];
            let notes = notes.into_iter().filter(|(holds, _)| *holds).flat_map(|(_, note)| [", ", note]);
            let machine = machine.unwrap_or_else(|| "no Machine".to_owned());
            slots.push(format!("{} ({machine}{})", slot.label, notes.collect::<String>()));
        }
        let plan = self.plan();
        self.say(format!("= {}\n= {plan}", if slots.is_empty() { "nothing".to_owned() } else { slots.join(" ") }));
    }

    /// The whole text, summed up.
    pub fn end(mut self, finding: Option<Finding>) -> String {
        if self.text.is_some() {
            self.sum_up();
        }
        if let Some(finding) = finding {
            self.say(format!("= {finding}"));
        }
        self.text.unwrap_or_default()
    }
}
