//! Where a new Machine goes, and which Machine goes next.

pub(crate) mod failed_domains;
pub(crate) mod spread;

use std::cmp::Reverse;

use quorate_api::condition::Status;
use quorate_api::names::annotation;

use crate::brakes::static_pods;
use crate::preflight;
use crate::situation::{Replica, Situation};

fn domains<'a>(situation: &Situation<'a>) -> Vec<&'a str> {
    situation.objects.cluster.as_ref().map(|cluster| cluster.control_plane_domains()).unwrap_or_default()
}

fn domain_of<'a>(replica: &Replica<'a>) -> Option<&'a str> {
    replica.machine.spec.failure_domain.as_deref()
}

fn count_in<'r, 'a: 'r>(domain: Option<&str>, replicas: impl Iterator<Item = &'r Replica<'a>>) -> usize {
    replicas.filter(|replica| domain_of(replica) == domain).count()
}

/// The domain with the fewest up-to-date Machines, then the fewest of all. Outdated ones are about to go, so to
/// count them first would end a rollout with two in one domain.
pub(crate) fn domain_for_new<'a>(situation: &Situation<'a>) -> Option<&'a str> {
    failed_domains::usable(situation).into_iter().min_by_key(|&domain| {
        let current = situation.staying().filter(|replica| !replica.is_outdated());
        (count_in(Some(domain), current), count_in(Some(domain), situation.staying()), domain)
    })
}

/// The Machine to remove: the oldest, in the fullest domain, of the first of these sets that has any.
pub(crate) fn victim<'s, 'a>(situation: &'s Situation<'a>) -> Option<&'s Replica<'a>> {
    let marked = |replica: &Replica| replica.machine.metadata.has_annotation(annotation::DELETE_MACHINE);
    // Validation lets a sick Node by only if it is the next to go.
    let fails_validation = |replica: &Replica| {
        let node = replica.machine.status.conditions.get("NodeReady");
        situation.spec().rollout.validation.is_some() && node.is_some_and(|ready| ready.status != Status::True)
    };
    let unhealthy = |replica: &Replica| preflight::blocker(situation, replica).is_some() || fails_validation(replica);
    let sets: [&dyn Fn(&Replica) -> bool; 7] = [
        &|replica| replica.is_outdated() && marked(replica),
        &marked,
        &|replica| replica.is_outdated() && unhealthy(replica),
        // No brake holds this one, so any other that went first would slip through with it.
        &|replica| replica.is_expiring() && static_pods::keep_last_holder(situation, replica).is_ok(),
        &|replica| {
            replica.is_outdated() && static_pods::verdict(situation, replica.machine).is_some_and(|it| !it.is_true())
        },
        &|replica| replica.is_outdated(),
        &|_| true,
    ];
    let in_set = sets.into_iter().find(|in_set| situation.staying().any(in_set))?;
    let candidates = situation.staying().filter(|replica| in_set(replica));
    let known = domains(situation);
    // Replicas are in order of age, and the first of equals wins.
    candidates.clone().min_by_key(|replica| {
        let domain = domain_of(replica).filter(|domain| known.contains(domain));
        domain.map(|_| Reverse((count_in(domain, candidates.clone()), count_in(domain, situation.staying()))))
    })
}
