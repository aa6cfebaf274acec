//! Random histories: larger control planes, and more faults and edits, than the checker can exhaust.

use std::collections::HashMap;

use fastrand::Rng;

use crate::rules::{Finding, Judgement};
use crate::scenario::Setting;
use crate::shrink::shrink;
use crate::step::Move;
use crate::system_under_test::SystemUnderTest;
use crate::transcript::{ENDLESS, MAX_FREE_MOVES, Transcript};
use crate::world::{Edit, Gates, Granularity, Life, Reconcile, SLOTS, Spec, World};

/// One history in so many has external etcd. The seed itself decides, so the others draw no random number for it.
const EXTERNAL_ETCD_EVERY: u64 = 8;
/// Likewise, another has bad edits.
const BAD_EDITS_AT: u64 = 3;

#[derive(Default)]
pub struct Simulator {
    pub system: SystemUnderTest,
    starts: HashMap<Setting, World>,
}

pub struct History {
    pub setting: Setting,
    pub moves: Vec<Move>,
    pub finding: Option<Finding>,
}

struct Run<'a> {
    transcript: Transcript<'a>,
    rng: Rng,
    moves: Vec<Move>,
}

impl Simulator {
    /// The same seed gives the same history.
    pub fn history(&mut self, seed: u64) -> History {
        let mut rng = Rng::with_seed(seed);
        let mut setting = draw_setting(&mut rng);
        if seed % EXTERNAL_ETCD_EVERY == EXTERNAL_ETCD_EVERY - 1 {
            make_etcd_external(&mut setting.spec, &mut rng);
        }
        if seed % EXTERNAL_ETCD_EVERY == BAD_EDITS_AT {
            setting.spec = Spec { gates: None, validation: false, ..setting.spec }.with_bad_edits();
        }
        let world = match self.start(setting) {
            Ok(world) => world,
            Err(finding) => return History { setting, moves: Vec::new(), finding: Some(finding) },
        };
        let mut run =
            Run { transcript: Transcript { system: &mut self.system, world, text: None }, rng, moves: Vec::new() };
        let finding = run.play().err();
        History { setting, moves: run.moves, finding }
    }

    /// The history as a script. If it has a finding, the moves that are not needed to reach it are left out.
    pub fn to_script(&mut self, history: &History) -> String {
        let Ok(start) = self.start(history.setting) else {
            return format!("{}\n= It never settles\n", history.setting);
        };
        let mut transcript = Transcript { system: &mut self.system, world: start.clone(), text: None };
        let mut lines = Vec::new();
        for chosen in &history.moves {
            lines.push(chosen.words(&transcript.world));
            let _ = transcript.play(*chosen);
        }
        let mut replay = |lines: &[String], text| {
            let mut transcript = Transcript { system: &mut self.system, world: start.clone(), text };
            let played = lines.iter().filter_map(|line| transcript.play_words(line)).collect::<Judgement>();
            let finding = played.and_then(|()| transcript.run(|_, _| false)).err();
            (finding, transcript.end(finding))
        };
        if history.finding.is_some() && replay(&lines, None).0 == history.finding {
            lines = shrink(lines, |lines| replay(lines, None).0 == history.finding);
        }
        replay(&lines, Some(format!("{}\n", history.setting))).1
    }

    fn start(&mut self, setting: Setting) -> Result<World, Finding> {
        if !self.starts.contains_key(&setting) {
            let world = setting.world(&mut self.system)?;
            self.starts.insert(setting, world);
        }
        Ok(self.starts[&setting].clone())
    }
}

fn draw_setting(rng: &mut Rng) -> Setting {
    let replicas = [1, 1, 1, 3, 3, 3, 3, 3, 3, 3, 3, 3, 5, 5, 5, 7][rng.usize(..16)];
    let spec = Spec {
        replicas,
        surge: (replicas == 1 || rng.bool()).into(),
        validation: rng.u8(..4) == 0,
        max_retry: (rng.u8(..4) == 0).then(|| rng.u8(..3)),
        gates: (rng.u8(..4) == 0).then(Gates::default),
        ..Spec::default()
    };
    Setting { spec, granularity: Granularity::Fine, is_new: rng.u8(..8) == 0 }
}

/// Half of these control planes get an even replica count, which only external etcd allows.
fn make_etcd_external(spec: &mut Spec, rng: &mut Rng) {
    spec.external_etcd = true;
    if rng.bool() {
        spec.replicas = spec.replicas.max(3) - 1;
    }
    if spec.replicas < 3 {
        spec.surge = 1;
    }
}

impl Run<'_> {
    fn play(&mut self) -> Judgement {
        let most = if self.rng.u8(..16) == 0 { 40 } else { 8 };
        for number in 0..self.rng.u8(2..=most) {
            self.disturb(number == 0)?;
            // Most bugs need a second fault while the first is still being handled, so most gaps are short.
            let longest = [2, 6, 12, 30][self.rng.usize(..4)];
            let gap = self.rng.usize(..=longest);
            self.go_on(gap)?;
        }
        if self.go_on(MAX_FREE_MOVES)? { Err(ENDLESS) } else { Ok(()) }
    }

    fn take(&mut self, chosen: Move) -> Judgement {
        self.moves.push(chosen);
        self.transcript.play(chosen)
    }

    fn disturb(&mut self, is_first: bool) -> Judgement {
        let (world, mut possible) = (&self.transcript.world, Vec::new());
        if world.slots.len() > SLOTS - 4 {
            return Ok(());
        }
        if self.rng.u8(..10) < if is_first { 7 } else { 3 } {
            let (replicas, may_end) = (world.management.spec.replicas, self.rng.u8(..8) == 0);
            let step = if world.management.spec.external_etcd { 1 } else { 2 };
            let sizes = [replicas.saturating_sub(step).max(1), (replicas + step).min(7)];
            world.edits(&sizes, |edit| {
                possible.extend((may_end || edit != Edit::DeleteControlPlane).then_some(Move::Edit(edit)))
            });
        } else {
            self.transcript.system.fault_moves(world, &mut possible);
            // There are many ways for a host to fail, which would crowd out the controller's own faults.
            if self.rng.u8(..3) == 0 {
                possible.retain(|chosen| !matches!(chosen, Move::Fault(_)));
            }
        }
        self.rng.choice(possible).map_or(Ok(()), |chosen| self.take(chosen))
    }

    /// Makes up to `count` moves that need no fault or edit. Returns false if the world came to rest first.
    fn go_on(&mut self, count: usize) -> Result<bool, Finding> {
        for _ in 0..count {
            let Some(chosen) = self.next_free_move()? else { return Ok(false) };
            self.take(chosen)?;
        }
        Ok(true)
    }

    fn next_free_move(&mut self) -> Result<Option<Move>, Finding> {
        // Deciding is most of the cost. So two times in three, if an event is inevitable, it happens without the
        // controller being asked.
        let (world, mut inevitable) = (&self.transcript.world, Vec::new());
        world.events(|event, is_inevitable| inevitable.extend(is_inevitable.then_some(Move::Event(event))));
        let is_idle = matches!(world.reconcile, Reconcile::Idle) && world.management.spec.life != Life::Gone;
        if is_idle && !inevitable.is_empty() && self.rng.u8(..3) > 0 {
            return Ok(self.rng.choice(inevitable));
        }
        let free = self.transcript.free_moves()?;
        let takes_optional = self.rng.u8(..8) < if free.inevitable.is_empty() { 6 } else { 2 };
        Ok(self.rng.choice(if takes_optional && !free.optional.is_empty() { free.optional } else { free.inevitable }))
    }
}
