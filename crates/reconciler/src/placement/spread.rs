//! `spec.rollout.rebalance`: a Machine that an even spread has no place for is outdated, and so is replaced like any
//! other.

use std::collections::BTreeMap;

use super::{count_in, domain_of, domains, failed_domains};
use crate::outdated::Difference;
use crate::situation::{Replica, Situation};

/// By name. In each domain the oldest go.
pub(crate) fn misplaced(situation: &Situation) -> BTreeMap<String, Difference> {
    let wanted = situation.spec().replicas();
    // A scale-down takes from the fullest domain anyway.
    if !situation.spec().rollout.rebalance || situation.staying().count() > wanted + 1 {
        return BTreeMap::new();
    }
    let current = situation.staying().filter(|replica| !replica.is_outdated());
    let (known, trusted) = (domains(situation), failed_domains::trusted(situation));
    let all = trusted.iter().copied().map(Some).chain(current.clone().map(domain_of));
    let mut places: BTreeMap<Option<&str>, usize> = all.map(|domain| (domain, 0)).collect();
    // Each place goes to the domain with the fewest. Among equals, a Machine stays where it is, unless that is no
    // domain of the Cluster's. With more places than Machines, the last would all be new ones.
    for _ in 0..wanted.min(current.clone().count() * places.len()) {
        let next = places.iter_mut().min_by_key(|(domain, taken)| {
            let has_machine = **taken < count_in(**domain, current.clone());
            let is_open = has_machine || domain.is_some_and(|it| trusted.contains(&it));
            (!is_open, **taken, !domain.is_some_and(|it| known.contains(&it)), !has_machine)
        });
        if let Some((_, taken)) = next {
            *taken += 1;
        }
    }
    let excess = |(domain, places): (Option<&str>, usize)| {
        let difference = Difference::Misplaced { domain: domain.map(str::to_owned), places };
        let beyond = current.clone().rev().filter(|replica| domain_of(replica) == domain).skip(places);
        beyond.map(|replica: &Replica| (replica.name().to_owned(), difference.clone())).collect::<Vec<_>>()
    };
    places.into_iter().flat_map(excess).collect()
}
