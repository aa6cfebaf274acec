//! The moves that are open in a world, and what each does. Every move is judged as it is made.

use std::rc::Rc;

use crate::brain::{Brain, Decision};
use crate::rules::{self, Finding, Judgement};
use crate::world::{Course, Edit, Fault, Flight, Life, Look, Pass, Request, Streak, World, fingerprint, small};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Course(Course),
    /// A whole pass, with nothing in between.
    Pass,
    /// The next stage of a slow pass.
    Proceed,
    /// The late request arrives.
    Land,
    Fault(Fault),
    /// So many requests are made. Then the controller crashes, or the next fails, or the last one's reply is lost.
    Cut(u8),
    /// As `Cut`, but the next request is on its way.
    Late(u8),
    /// A pass looks, and anything may happen before it reads and between its requests.
    Slow,
    Edit(Edit),
}

/// The moves that need no fault and no edit.
#[derive(Default)]
pub struct FreeMoves {
    pub bound: Vec<Move>,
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

impl Brain {
    /// Fails if nothing is bound to happen and the world has no right to rest.
    pub fn free_moves(&mut self, world: &World, moves: &mut FreeMoves) -> Judgement {
        moves.bound.clear();
        moves.optional.clear();
        moves.optional.extend(world.late.is_some().then_some(Move::Land));
        let look = matches!(world.pass, Pass::Idle).then(|| world.look());
        let decision =
            look.as_ref().filter(|_| world.books.spec.life != Life::Gone).map(|look| self.decide(world, look));
        match &decision {
            _ if look.is_none() => moves.bound.push(Move::Proceed),
            Some(decision) if has_effect(world, decision) => moves.bound.push(Move::Pass),
            _ => {}
        }
        world.courses(|course, is_bound| {
            if is_bound { &mut moves.bound } else { &mut moves.optional }.push(Move::Course(course));
        });
        if moves.bound.is_empty() {
            moves.bound.extend(world.long_wait().map(Move::Course));
        }
        match (decision, look) {
            (Some(decision), Some(look)) if moves.bound.is_empty() => {
                rules::rest::judge(world, decision.verdict)?;
                let is_quiet = self.falls_quiet(world, &look);
                if is_quiet { Ok(()) } else { Err(Finding::Violation(7, "it keeps writing its status at rest")) }
            }
            _ => Ok(()),
        }
    }

    pub fn fault_moves(&mut self, world: &World, moves: &mut Vec<Move>) {
        world.faults(|fault| moves.push(Move::Fault(fault)));
        let decision;
        let (requests, first_cut) = match &world.pass {
            _ if world.books.spec.life == Life::Gone => return,
            Pass::Looked { .. } => return,
            Pass::Writing(flight) => (flight.rest(), 0),
            Pass::Idle => {
                moves.push(Move::Slow);
                decision = self.decide(world, &world.look());
                (&*decision.requests, u8::from(world.streak == Streak::None))
            }
        };
        moves.extend((first_cut..small(requests.len()).max(1)).map(Move::Cut));
        let writes = (0..).zip(requests).filter(|(_, request)| request.writes() && world.late.is_none());
        moves.extend(writes.map(|(index, _)| Move::Late(index)));
    }

    pub fn after(&mut self, before: &World, chosen: Move) -> Result<World, Finding> {
        let mut world = before.clone();
        match chosen {
            Move::Course(course) => {
                world.follow(course);
                if let Course::PowerOff(at) = course {
                    rules::harm::of_power_off(before, &world, at)?;
                }
            }
            Move::Fault(fault) => world.strike(fault),
            Move::Edit(edit) => world.edit(edit),
            Move::Slow => world.pass = Pass::Looked { look: Rc::new(world.look()), struck: false },
            Move::Land => {
                let mut late = world.late.take().expect("a late request");
                rules::harm::of_lateness(&world, &late)?;
                send(&mut world, &mut late)?;
            }
            Move::Proceed => self.proceed(&mut world)?,
            Move::Pass | Move::Cut(_) | Move::Late(_) => self.pass(&mut world, chosen)?,
        }
        world.ripple();
        if before.is_in_flight() && world.is_in_flight() {
            world.overtake_flights(before);
        }
        world.tidy();
        Ok(world)
    }

    fn launch(&mut self, world: &mut World, look: &Look, is_current: bool, struck: bool) -> Result<Flight, Finding> {
        let decision = self.decide(world, look);
        if let Some(name) = decision.opens {
            world.open_slot(name.link);
        }
        if is_current {
            rules::decision::judge(world, &decision)?;
        }
        world.streak = decision.streak;
        Ok(Flight {
            requests: decision.requests.clone(),
            next: 0,
            stale: 0,
            most_machines: world.most_machines(),
            is_late: false,
            cluster_answered: look.answered,
            cluster_was_in_use: world.workload.in_use,
            struck_since_look: struck,
            struck_since_probe: struck,
        })
    }

    fn proceed(&mut self, world: &mut World) -> Judgement {
        let flight = match std::mem::replace(&mut world.pass, Pass::Idle) {
            Pass::Looked { .. } if world.books.spec.life == Life::Gone => None,
            // Where the look is still current, a whole pass is judged for the same decision.
            Pass::Looked { look, struck } => Some(self.launch(world, &look, false, struck)?),
            Pass::Writing(mut flight) => send(world, &mut flight)?.then_some(flight),
            Pass::Idle => panic!("no pass is under way"),
        };
        world.pass = flight.filter(|flight| !flight.rest().is_empty()).map_or(Pass::Idle, Pass::Writing);
        Ok(())
    }

    fn pass(&mut self, world: &mut World, chosen: Move) -> Judgement {
        let mut flight = match std::mem::replace(&mut world.pass, Pass::Idle) {
            Pass::Writing(flight) => flight,
            _ => self.launch(world, &world.look(), true, false)?,
        };
        let count = match chosen {
            Move::Cut(count) | Move::Late(count) => {
                world.streak = Streak::None;
                count
            }
            _ => small(flight.rest().len()),
        };
        for _ in 0..count {
            if !send(world, &mut flight)? {
                return Ok(());
            }
        }
        if matches!(chosen, Move::Late(_)) {
            let (requests, stale) = (Rc::from(&flight.rest()[..1]), flight.next_is_stale().into());
            world.late = Some(Flight { requests, next: 0, stale, is_late: true, ..flight });
        }
        Ok(())
    }
}

/// Whether a pass would change anything.
fn has_effect(world: &World, decision: &Decision) -> bool {
    if decision.streak != world.streak || decision.opens.is_some() {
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

/// Makes the flight's next request, and says whether the step goes on.
fn send(world: &mut World, flight: &mut Flight) -> Result<bool, Finding> {
    let (requests, is_stale) = (flight.requests.clone(), flight.next_is_stale());
    let request = &requests[usize::from(flight.next)];
    flight.next += 1;
    if is_stale || !world.accepts(request) {
        return Ok(request.may_fail());
    }
    let before = rules::harm::can_harm(request).then(|| world.clone());
    world.commit(request);
    match *request {
        Request::Confirm { .. } => flight.struck_since_probe = false,
        Request::Release { at, .. } => world.slot_mut(at).host.exposed = flight.struck_since_probe,
        _ => {}
    }
    before.map_or(Ok(()), |before| rules::harm::of_request(&before, world, request, flight)).map(|()| true)
}
