//! Random histories: larger control planes, and more faults and edits, than the checker can exhaust.

use std::collections::HashMap;

use fastrand::Rng;

use crate::brain::Brain;
use crate::rules::{Finding, Judgement};
use crate::scenario::Setting;
use crate::shrink::shrink;
use crate::step::Move;
use crate::story::{ENDLESS, LONGEST_CALM, Story};
use crate::world::{Brakes, Edit, Grain, Life, Pass, SLOTS, Spec, World};

#[derive(Default)]
pub struct Simulator {
    pub brain: Brain,
    starts: HashMap<Setting, World>,
}

pub struct History {
    pub setting: Setting,
    pub moves: Vec<Move>,
    pub finding: Option<Finding>,
}

struct Run<'a> {
    story: Story<'a>,
    dice: Rng,
    moves: Vec<Move>,
}

impl Simulator {
    /// The same seed gives the same history.
    pub fn history(&mut self, seed: u64) -> History {
        let mut dice = Rng::with_seed(seed);
        let setting = draw_setting(&mut dice);
        let world = match self.start(setting) {
            Ok(world) => world,
            Err(finding) => return History { setting, moves: Vec::new(), finding: Some(finding) },
        };
        let mut run = Run { story: Story { brain: &mut self.brain, world, text: None }, dice, moves: Vec::new() };
        let finding = run.play().err();
        History { setting, moves: run.moves, finding }
    }

    /// The history as a script. If it has a finding, without the moves that are not needed for that.
    pub fn tell(&mut self, history: &History) -> String {
        let Ok(start) = self.start(history.setting) else {
            return format!("{}\n= It never settles\n", history.setting);
        };
        let mut story = Story { brain: &mut self.brain, world: start.clone(), text: None };
        let mut lines = Vec::new();
        for chosen in &history.moves {
            lines.push(chosen.words(&story.world));
            let _ = story.play(*chosen);
        }
        let mut replay = |lines: &[String], text| {
            let mut story = Story { brain: &mut self.brain, world: start.clone(), text };
            let played = lines.iter().filter_map(|line| story.play_words(line)).collect::<Judgement>();
            let finding = played.and_then(|()| story.run(|_, _| false)).err();
            (finding, story.end(finding))
        };
        if history.finding.is_some() && replay(&lines, None).0 == history.finding {
            lines = shrink(lines, |lines| replay(lines, None).0 == history.finding);
        }
        replay(&lines, Some(format!("{}\n", history.setting))).1
    }

    fn start(&mut self, setting: Setting) -> Result<World, Finding> {
        if !self.starts.contains_key(&setting) {
            let world = setting.world(&mut self.brain)?;
            self.starts.insert(setting, world);
        }
        Ok(self.starts[&setting].clone())
    }
}

fn draw_setting(dice: &mut Rng) -> Setting {
    let replicas = [1, 1, 1, 3, 3, 3, 3, 3, 3, 3, 3, 3, 5, 5, 5, 7][dice.usize(..16)];
    let spec = Spec {
        replicas,
        surge: (replicas == 1 || dice.bool()).into(),
        validation: dice.u8(..4) == 0,
        max_retry: (dice.u8(..4) == 0).then(|| dice.u8(..3)),
        brakes: (dice.u8(..4) == 0).then(Brakes::default),
        ..Spec::default()
    };
    Setting { spec, grain: Grain::Fine, is_new: dice.u8(..8) == 0 }
}

impl Run<'_> {
    fn play(&mut self) -> Judgement {
        let most = if self.dice.u8(..16) == 0 { 40 } else { 8 };
        for number in 0..self.dice.u8(2..=most) {
            self.disturb(number == 0)?;
            // Most trouble comes while the last is still being dealt with.
            let longest = [2, 6, 12, 30][self.dice.usize(..4)];
            let calm = self.dice.usize(..=longest);
            self.go_on(calm)?;
        }
        if self.go_on(LONGEST_CALM)? { Err(ENDLESS) } else { Ok(()) }
    }

    fn take(&mut self, chosen: Move) -> Judgement {
        self.moves.push(chosen);
        self.story.play(chosen)
    }

    fn disturb(&mut self, is_first: bool) -> Judgement {
        let (world, mut open) = (&self.story.world, Vec::new());
        if world.slots.len() > SLOTS - 4 {
            return Ok(());
        }
        if self.dice.u8(..10) < if is_first { 7 } else { 3 } {
            let (replicas, may_end) = (world.books.spec.replicas, self.dice.u8(..8) == 0);
            let sizes = [replicas.max(3) - 2, replicas.min(5) + 2];
            world.edits(&sizes, |edit| {
                open.extend((may_end || edit != Edit::DeleteControlPlane).then_some(Move::Edit(edit)))
            });
        } else {
            self.story.brain.fault_moves(world, &mut open);
            // There are many ways for a host to fail, which would crowd out the controller's own faults.
            if self.dice.u8(..3) == 0 {
                open.retain(|chosen| !matches!(chosen, Move::Fault(_)));
            }
        }
        self.dice.choice(open).map_or(Ok(()), |chosen| self.take(chosen))
    }

    /// Makes up to so many free moves, and says whether more are to come.
    fn go_on(&mut self, count: usize) -> Result<bool, Finding> {
        for _ in 0..count {
            let Some(chosen) = self.next_free_move()? else { return Ok(false) };
            self.take(chosen)?;
        }
        Ok(true)
    }

    fn next_free_move(&mut self) -> Result<Option<Move>, Finding> {
        // Planning is most of the cost, so the controller is asked only when it may be its turn.
        let (world, mut bound) = (&self.story.world, Vec::new());
        world.courses(|course, is_bound| bound.extend(is_bound.then_some(Move::Course(course))));
        let is_idle = matches!(world.pass, Pass::Idle) && world.books.spec.life != Life::Gone;
        if is_idle && !bound.is_empty() && self.dice.u8(..3) > 0 {
            return Ok(self.dice.choice(bound));
        }
        let free = self.story.free_moves()?;
        let takes_optional = self.dice.u8(..8) < if free.bound.is_empty() { 6 } else { 2 };
        Ok(self.dice.choice(if takes_optional && !free.optional.is_empty() { free.optional } else { free.bound }))
    }
}
