//! The shipped `assess`, `validate` and `decide`, put to a world. They are pure, so each answer is kept.

mod names;
mod objects;
mod observation;
mod read_back;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;
use jiff::SignedDuration;
use quorate_api::health::Health;
use quorate_api::validation;
use quorate_reconciler::{Findings, Freshness, Input, Need, Objects, WaitReason, decide};
use quorate_workload_cluster::assess;

use self::names::Names;
use self::objects::{NOW, Renderer};
use crate::world::{At, Grain, Look, Request, Streak, World, fingerprint};

/// About 1 GiB of answers.
const MOST_KEPT: usize = 50_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    pub verdict: Verdict,
    /// The step's writes, then the status if the controller would write that.
    pub requests: Rc<[Request]>,
    /// It uses a name that has no slot yet, with this place in the chain.
    pub opens: Option<NewName>,
    pub streak: Streak,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NewName {
    pub link: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Step,
    /// `cause` differs from `reason` where a remediation is blocked by another wait.
    Wait {
        reason: WaitReason,
        cause: WaitReason,
        about: Option<At>,
    },
    Settled,
}

/// Changes a decision after it is made, to show that the checks notice.
pub type Sabotage = fn(&World, &mut Decision);

#[derive(Default)]
pub struct Brain {
    renderer: Renderer,
    sights: HashMap<u64, u32, FixedState>,
    decisions: Vec<Rc<Decision>>,
    numbers: HashMap<Rc<Decision>, u32, FixedState>,
    quiet: HashMap<u64, bool, FixedState>,
    sabotage: Option<Sabotage>,
    /// How often the shipped code has run.
    pub plans: u64,
}

/// One run of the shipped code.
struct Thought {
    names: Names,
    objects: Objects,
    health: Health,
    findings: OnceCell<Findings>,
}

impl Brain {
    pub fn sabotaged(sabotage: Sabotage) -> Brain {
        Brain { sabotage: Some(sabotage), ..Brain::default() }
    }

    pub fn decide(&mut self, world: &World, look: &Look) -> Rc<Decision> {
        let sight = sight(world, look);
        let number = self.sights.get(&sight).copied().unwrap_or_else(|| {
            let decision = self.decide_afresh(world, look);
            self.keep(sight, decision)
        });
        let mut decision = self.decisions[number as usize].clone();
        if let Some(sabotage) = self.sabotage {
            sabotage(world, Rc::make_mut(&mut decision));
        }
        decision
    }

    /// The plan in the controller's own words.
    pub fn explain(&mut self, world: &World, look: &Look) -> String {
        let thought = self.think(world, look);
        thought.names.for_people(&thought.decision(world, look).plan().to_string(), world)
    }

    /// Whether, once a pass has written its status and conditions, a later one writes nothing.
    pub fn falls_quiet(&mut self, world: &World, look: &Look) -> bool {
        let sight = sight(world, look);
        if let Some(known) = self.quiet.get(&sight) {
            return *known;
        }
        let mut thought = self.think(world, look);
        // The counters in the status follow the Machines' conditions by one pass.
        let is_quiet = (0..3).any(|_| !thought.publish(world, look));
        *self.quiet.entry(sight).or_insert(is_quiet)
    }

    fn decide_afresh(&mut self, world: &World, look: &Look) -> Decision {
        self.plans += 1;
        let thought = self.think(world, look);
        read_back::decision(&thought.decision(world, look), &thought.names, world)
    }

    fn keep(&mut self, sight: u64, decision: Decision) -> u32 {
        if self.sights.len() >= MOST_KEPT {
            self.sights.clear();
        }
        let number = *self.numbers.entry(Rc::new(decision)).or_insert_with_key(|decision| {
            self.decisions.push(decision.clone());
            u32::try_from(self.decisions.len() - 1).expect("decisions are few")
        });
        *self.sights.entry(sight).or_insert(number)
    }

    fn think(&mut self, world: &World, look: &Look) -> Thought {
        let (names, objects) = self.renderer.objects(world);
        let health = assess(&objects.expected(), &observation::of(look));
        Thought { names, objects, health, findings: OnceCell::new() }
    }
}

impl Thought {
    /// Meets the needs of `decide` as the controller does, until it answers.
    ///
    /// With fine steps it starts from a reused observation and cached objects, and so checks that no step rests on those.
    /// Coarse steps start from a live read, which saves the large runs two decisions for each step.
    fn decision(&self, world: &World, look: &Look) -> quorate_reconciler::Decision<'_> {
        let mut input = Input::live(&self.objects, &self.health, NOW);
        if world.grain == Grain::Fine {
            input.freshness = Freshness::ReusedObservation { age: Duration::ZERO, status_is_overdue: false };
        }
        loop {
            match decide(&input) {
                Ok(decision) => {
                    let is_step = matches!(decision.plan(), quorate_reconciler::Plan::Step(_));
                    assert!(
                        !is_step || input.freshness == Freshness::Live,
                        "rule 3: a step rests on {:?}",
                        input.freshness
                    );
                    return decision;
                }
                Err(Need::Observation) => input.freshness = Freshness::CachedObjects,
                Err(Need::LiveRead { .. }) => input.freshness = Freshness::Live,
                Err(Need::Validation) => {
                    input.validation = Some(self.findings.get_or_init(|| self.validate(world, look)))
                }
                Err(need @ (Need::DryRun | Need::RolloutSlot)) => panic!("the model has met {need:?} already"),
            }
        }
    }

    fn validate(&self, world: &World, look: &Look) -> Findings {
        let streak = match world.streak {
            Streak::None => validation::Streak::default(),
            Streak::Begun => validation::Streak::default().after(true, NOW),
            Streak::Enough => validation::Streak::default().after(true, NOW - SignedDuration::from_mins(1)),
        };
        Findings { failures: observation::failures(&self.objects, look), streak }
    }

    /// Stores what a pass publishes, and says whether that was anything.
    fn publish(&mut self, world: &World, look: &Look) -> bool {
        let publication = self.decision(world, look).publication().clone();
        self.findings.take();
        let has_news = !publication.is_empty();
        if let Some(status) = publication.status {
            Arc::make_mut(&mut self.objects.control_plane).status = status;
        }
        for (target, conditions) in publication.machines {
            let machine = self.objects.machines.iter_mut().find(|machine| machine.name() == target.name);
            let stored = &mut Arc::make_mut(machine.expect("a Machine that was read")).status.conditions.0;
            stored.retain(|old| conditions.iter().all(|new| new.kind != old.kind));
            stored.extend(conditions);
        }
        has_news
    }
}

/// All that a pass can see. No host is part of it.
fn sight(world: &World, look: &Look) -> u64 {
    struct Stored<'a>(&'a World);
    impl std::hash::Hash for Stored<'_> {
        fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
            self.0.slots.iter().for_each(|slot| (slot.link, slot.infra, slot.config, slot.machine).hash(state));
        }
    }
    fingerprint(&(&world.books, world.slots.len(), Stored(world), look, world.streak))
}
