//! What the next Machine is built from: normally the spec, and sometimes an earlier revision.
//!
//! A failed Machine must be replaced whatever has happened to the spec. So a Machine that is needed is built from the last revision
//! that gave a healthy Machine, if the spec is not valid, or a gate holds a change of which no Machine is healthy yet.
//! Otherwise the spec is used, since it may be the fix.

use quorate_api::condition::Verdict;

use crate::history::{Journal, RevisionEntry};
use crate::machine::Replica;
use crate::objects::DryRun;
use crate::situation::Situation;
use crate::spec_check::ValidSpec;
use crate::wait::Wait;
use crate::{gates, preflight};

/// What the next Machine to join would be built from, if one can be built.
pub(crate) fn of_next_machine<'s, 'a>(situation: &'s Situation<'a>) -> Result<&'s ValidSpec<'a>, Wait> {
    if gates::needs_a_machine(situation) { of_needed_machine(situation) } else { preflight::preconditions(situation) }
}

/// As [`of_next_machine`], for a Machine that replaces a failed one, restores `spec.replicas` or renews certificates.
pub(crate) fn of_needed_machine<'s, 'a>(situation: &'s Situation<'a>) -> Result<&'s ValidSpec<'a>, Wait> {
    let loaded = situation.fallback.as_ref().filter(|(number, _)| Some(*number) == chosen_revision(situation));
    let Some((number, revision)) = loaded else { return preflight::preconditions(situation) };
    match (revision, &situation.valid_spec) {
        (Ok(revision), _) => preflight::infrastructure_and_certificates(situation).map(|()| revision),
        // The cause may be one failed request. To use the spec instead would roll out the very change that is held.
        (Err(cause), Ok(_)) => Err(Wait::RevisionUnusable { number: *number, cause: cause.clone() }),
        (Err(cause), Err(fault)) => {
            let message = format!("{}. Revision {number} cannot be used instead: {cause}", fault.message);
            Err(Wait::SpecNotValid { verdict: Verdict { message, ..fault.clone() } })
        }
    }
}

/// The revision that a decision would build a Machine from, if the caller has yet to load it.
pub fn revision_to_load(situation: &Situation) -> Option<u32> {
    if !gates::needs_a_machine(situation) && !situation.staying().any(Replica::is_marked) {
        return None;
    }
    let loaded = situation.fallback.as_ref().map(|(number, _)| *number);
    chosen_revision(situation).filter(|number| Some(*number) != loaded)
}

/// Whether a Machine differs from the spec on purpose: it is needed, and was built from the revision that stands in for the spec.
/// To withdraw it while it boots would only bring another like it.
pub(crate) fn is_stand_in(situation: &Situation, replica: &Replica) -> bool {
    let is_needed = situation.staying().count() <= situation.spec().replicas() || gates::needs_a_machine(situation);
    let own = situation.objects.revision_of(replica.name()).map(|revision| revision.number);
    is_needed && chosen_revision(situation).is_some_and(|chosen| own.is_none_or(|own| own == chosen))
}

/// The revision that a needed Machine is to be built from. `None` if that is the spec, or if no revision will do.
fn chosen_revision(situation: &Situation) -> Option<u32> {
    let journal = &situation.objects.history.as_ref()?.journal;
    if is_spec_unfit(situation) { best_revision(situation, journal) } else { None }
}

/// Whether a needed Machine of a running cluster must not be built from the spec.
fn is_spec_unfit(situation: &Situation) -> bool {
    let objects = situation.objects;
    if !situation.is_initialized || objects.control_plane.metadata.is_deleting() {
        return false;
    }
    if situation.valid_spec.is_ok() {
        return gates::holds_unproven_change(situation);
    }
    // A dry run that gave no verdict says nothing against the spec, and a revision could not be tried either.
    !matches!(objects.dry_run, DryRun::Failed(_))
}

/// Of the revisions that the version rules allow, the one that is most likely to give a healthy Machine like its peers.
fn best_revision(situation: &Situation, journal: &Journal) -> Option<u32> {
    let (objects, is_spec_valid) = (situation.objects, situation.valid_spec.is_ok());
    let may_join = |revision: &&RevisionEntry| {
        objects.has_revision(&revision.id)
            && revision.version.parse().is_ok_and(|version| situation.allows_version(&version).is_ok())
    };
    // Once an API server of a new minor has served, every older revision is ruled out. If the spec is not valid either, a
    // revision that never gave a healthy Machine is still better than leaving etcd a member short.
    let is_trusted = |revision: &&RevisionEntry| {
        revision.gave_healthy_machine || (!is_spec_valid && presence(situation, revision) != Presence::NoMachine)
    };
    // `max_by_key` returns the last of equals, which is the revision that was most recently in the spec.
    let candidates = journal.revisions.iter().filter(may_join).filter(is_trusted);
    let best = candidates.max_by_key(|revision| (revision.gave_healthy_machine, presence(situation, revision)))?;
    Some(best.number)
}

/// How much of a revision is running now. A replacement should be like its peers, so a later variant is preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Presence {
    NoMachine,
    OnlyFailedMachines,
    WorkingMachine,
}

fn presence(situation: &Situation, revision: &RevisionEntry) -> Presence {
    let its_machines =
        situation.replicas.iter().filter(|it| situation.objects.revision_of(it.name()) == Some(revision));
    let of_one = |replica: &Replica| {
        if replica.is_working && !replica.is_marked() { Presence::WorkingMachine } else { Presence::OnlyFailedMachines }
    };
    its_machines.map(of_one).max().unwrap_or(Presence::NoMachine)
}
