//! The moves that are possible in a world, and what each does. The rules judge every move as it is made.

use std::rc::Rc;

use crate::rules::{self, Finding, Judgement};
use crate::system_under_test::{Decision, SystemUnderTest};
use crate::world::{
    Edit, Event, Fault, InFlight, Life, Observed, Reconcile, Request, Streak, World, fingerprint, small,
};

/// One transition of the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Event(Event),
    /// A whole reconcile, with nothing else happening during it.
    Reconcile,
    /// The next stage of a slow reconcile: its decision, or one request.
    Proceed,
    /// The late request arrives.
    Land,
    Fault(Fault),
    /// A reconcile ends after this many requests. That stands for a crash, a failure of the next request, or a lost
    /// reply to the last one.
    Cut(u8),
    /// Like `Cut`, but the next request has been sent and may land later.
    Late(u8),
    /// A slow reconcile observes the workload cluster. Anything may happen before it decides, and between its requests.
    Slow,
    Edit(Edit),
}

/// The moves that need no fault and no edit.
#[derive(Default)]
pub struct FreeMoves {
    /// One of these will happen. If there is none, the world is at rest.
    pub inevitable: Vec<Move>,
    /// These may happen, or never.
    pub optional: Vec<Move>,
}

impl Move {
    pub fn is_fault(self) -> bool {
        matches!(self, Move::Fault(_) | Move::Cut(_) | Move::Late(_) | Move::Slow)
    }

    pub fn is_edit(self) -> bool {
        matches!(self, Move::Edit(_))
    }
}

impl SystemUnderTest {
    /// Fills `moves` with the moves that need no fault and no edit. If the world is at rest, judges that rest, and
    /// fails if it breaks a rule.
    pub fn free_moves(&mut self, world: &World, moves: &mut FreeMoves) -> Judgement {
        moves.inevitable.clear();
        moves.optional.clear();
        moves.optional.extend(world.late.is_some().then_some(Move::Land));
        let observed = matches!(world.reconcile, Reconcile::Idle).then(|| world.observe());
        let decision = match &observed {
            Some(observed) if world.management.spec.life != Life::Gone => Some(self.decide(world, observed)),
            _ => None,
        };
        match &decision {
            _ if observed.is_none() => moves.inevitable.push(Move::Proceed),
            Some(decision) if has_effect(world, decision) => moves.inevitable.push(Move::Reconcile),
            _ => {}
        }
        world.events(|event, is_inevitable| {
            if is_inevitable { &mut moves.inevitable } else { &mut moves.optional }.push(Move::Event(event));
        });
        if moves.inevitable.is_empty() {
            moves.inevitable.extend(world.long_wait().map(Move::Event));
        }
        match (decision, observed) {
            (Some(decision), Some(observed)) if moves.inevitable.is_empty() => {
                rules::rest::judge(world, decision.verdict)?;
                let is_quiet = self.stops_writing(world, &observed);
                if is_quiet { Ok(()) } else { Err(Finding::Violation(7, "it keeps writing its status at rest")) }
            }
            _ => Ok(()),
        }
    }

    /// Appends the faults that can happen now, those of the controller included.
    pub fn fault_moves(&mut self, world: &World, moves: &mut Vec<Move>) {
        world.faults(|fault| moves.push(Move::Fault(fault)));
        let decision;
        let (requests, first_cut) = match &world.reconcile {
            _ if world.management.spec.life == Life::Gone => return,
            Reconcile::Observed { .. } => return,
            Reconcile::Writing(in_flight) => (in_flight.rest(), 0),
            Reconcile::Idle => {
                moves.push(Move::Slow);
                decision = self.decide(world, &world.observe());
                (&*decision.requests, u8::from(world.streak == Streak::None))
            }
        };
        moves.extend((first_cut..small(requests.len()).max(1)).map(Move::Cut));
        let writes = (0..).zip(requests).filter(|(_, request)| request.writes() && world.late.is_none());
        moves.extend(writes.map(|(index, _)| Move::Late(index)));
    }

    /// The world after `chosen`, or what the rules found in that move. Assumes that the move is possible in `before`.
    pub fn after(&mut self, before: &World, chosen: Move) -> Result<World, Finding> {
        let mut world = before.clone();
        match chosen {
            Move::Event(event) => {
                world.apply_event(event);
                if let Event::PowerOff(at) = event {
                    rules::effect::of_power_off(before, &world, at)?;
                }
            }
            Move::Fault(fault) => world.inject(fault),
            Move::Edit(edit) => world.edit(edit),
            Move::Slow => {
                world.reconcile = Reconcile::Observed { observed: Rc::new(world.observe()), failed_since: false }
            }
            Move::Land => {
                let mut late = world.late.take().expect("a late request");
                rules::effect::of_lateness(&world, &late)?;
                send(&mut world, &mut late)?;
            }
            Move::Proceed => self.proceed(&mut world)?,
            Move::Reconcile | Move::Cut(_) | Move::Late(_) => self.reconcile(&mut world, chosen)?,
        }
        world.apply_immediate_effects();
        if before.is_in_flight() && world.is_in_flight() {
            world.mark_stale_requests(before);
        }
        world.normalize();
        Ok(world)
    }

    fn start_step(
        &mut self,
        world: &mut World,
        observed: &Observed,
        is_current: bool,
        failed_since: bool,
    ) -> Result<InFlight, Finding> {
        let decision = self.decide(world, observed);
        if let Some(name) = decision.new_slot {
            world.open_slot(name.link);
        }
        if is_current {
            rules::decision::judge(world, &decision)?;
        }
        world.streak = decision.streak;
        Ok(InFlight {
            requests: decision.requests.clone(),
            next: 0,
            stale: 0,
            max_machines: world.max_machines(),
            is_late: false,
            cluster_answered: observed.answered,
            cluster_was_in_use: world.workload.in_use,
            failed_since_observation: failed_since,
            failed_since_probe: failed_since,
        })
    }

    fn proceed(&mut self, world: &mut World) -> Judgement {
        let in_flight = match std::mem::replace(&mut world.reconcile, Reconcile::Idle) {
            Reconcile::Observed { .. } if world.management.spec.life == Life::Gone => None,
            // The observation may be stale, so this decision is judged only by its effects. If it is not stale,
            // `Move::Reconcile` makes the same decision, and that one is judged.
            Reconcile::Observed { observed, failed_since } => {
                Some(self.start_step(world, &observed, false, failed_since)?)
            }
            Reconcile::Writing(mut in_flight) => send(world, &mut in_flight)?.then_some(in_flight),
            Reconcile::Idle => panic!("no reconcile is under way"),
        };
        world.reconcile =
            in_flight.filter(|in_flight| !in_flight.rest().is_empty()).map_or(Reconcile::Idle, Reconcile::Writing);
        Ok(())
    }

    fn reconcile(&mut self, world: &mut World, chosen: Move) -> Judgement {
        let mut in_flight = match std::mem::replace(&mut world.reconcile, Reconcile::Idle) {
            Reconcile::Writing(in_flight) => in_flight,
            _ => self.start_step(world, &world.observe(), true, false)?,
        };
        let count = match chosen {
            Move::Cut(count) | Move::Late(count) => {
                world.streak = Streak::None;
                count
            }
            _ => small(in_flight.rest().len()),
        };
        for _ in 0..count {
            if !send(world, &mut in_flight)? {
                return Ok(());
            }
        }
        if matches!(chosen, Move::Late(_)) {
            let (requests, stale) = (Rc::from(&in_flight.rest()[..1]), in_flight.next_is_stale().into());
            world.late = Some(InFlight { requests, next: 0, stale, is_late: true, ..in_flight });
        }
        Ok(())
    }
}

/// Whether a reconcile would change anything.
fn has_effect(world: &World, decision: &Decision) -> bool {
    if decision.streak != world.streak || decision.new_slot.is_some() {
        return true;
    }
    let mut tried = None::<World>;
    for request in decision.requests.iter() {
        let is_accepted = tried.as_ref().unwrap_or(world).accepts(request);
        if is_accepted && request.writes() {
            let tried = tried.get_or_insert_with(|| world.clone());
            tried.commit(request);
            if fingerprint(tried) != fingerprint(world) {
                return true;
            }
        } else if !is_accepted && !request.may_fail() {
            break;
        }
    }
    false
}

/// Sends the next request, and returns whether the step goes on.
fn send(world: &mut World, in_flight: &mut InFlight) -> Result<bool, Finding> {
    let (requests, is_stale) = (in_flight.requests.clone(), in_flight.next_is_stale());
    let request = &requests[usize::from(in_flight.next)];
    in_flight.next += 1;
    if is_stale || !world.accepts(request) {
        return Ok(request.may_fail());
    }
    let before = rules::effect::can_violate(request).then(|| world.clone());
    world.commit(request);
    match *request {
        Request::Confirm { .. } | Request::ConfirmApiServer { .. } => in_flight.failed_since_probe = false,
        Request::Release { at, .. } => world.slot_mut(at).host.failed_since_release = in_flight.failed_since_probe,
        _ => {}
    }
    before.map_or(Ok(()), |before| rules::effect::of_request(&before, world, request, in_flight)).map(|()| true)
}
