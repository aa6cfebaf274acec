//! The Cluster's failure domains: which of them have lately failed, and what an even spread over them would be.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use quorate_api::cluster_api::Machine;
use quorate_api::control_plane::FailedDomain;

use crate::objects::Objects;
use crate::outdated::Difference;

/// How long new Machines keep out of a domain in which one has failed to come up.
const AVOIDED_FOR: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy)]
pub(crate) struct FailureDomains<'a> {
    objects: &'a Objects,
    now: Timestamp,
}

/// An up-to-date Machine that an even spread has to find room for.
#[derive(Clone, Copy)]
pub(crate) struct Placed<'m> {
    pub(crate) machine: &'m Machine,
    pub(crate) may_have_joined: bool,
}

pub(crate) fn domain_of(machine: &Machine) -> Option<&str> {
    machine.spec.failure_domain.as_deref()
}

pub(crate) fn count_in<'m>(domain: Option<&str>, machines: impl IntoIterator<Item = &'m Machine>) -> usize {
    machines.into_iter().filter(|machine| domain_of(machine) == domain).count()
}

/// When a failed domain may be used again.
pub(crate) fn avoided_until(failed: &FailedDomain) -> Option<Timestamp> {
    failed.time.checked_add(AVOIDED_FOR).ok()
}

impl<'a> FailureDomains<'a> {
    pub(crate) fn new(objects: &'a Objects, now: Timestamp) -> FailureDomains<'a> {
        FailureDomains { objects, now }
    }

    /// The domains that the Cluster offers for control-plane Machines.
    pub(crate) fn listed(self) -> Vec<&'a str> {
        self.objects.cluster.as_ref().map(|cluster| cluster.control_plane_domains()).unwrap_or_default()
    }

    /// The domains that are marked as failed, the latest last. An edit of the spec may be the fix, so it clears them.
    pub(crate) fn failed_since_last_edit(self) -> impl DoubleEndedIterator<Item = &'a FailedDomain> {
        let control_plane = &self.objects.control_plane;
        control_plane.status.failed_domains.iter().filter(|it| it.generation == control_plane.metadata.generation)
    }

    /// The domains that new Machines keep out of at present, the latest last.
    pub(crate) fn recently_failed(self) -> impl DoubleEndedIterator<Item = &'a FailedDomain> {
        self.failed_since_last_edit().filter(move |failed| avoided_until(failed).is_some_and(|end| self.now < end))
    }

    /// The domains that a working Machine may be moved to. With `maxSurge: 0` the old Machine goes first, so each failed
    /// try costs a voter for a while. Then a failed domain is tried again only after an edit.
    fn open_to_rebalance(self) -> Vec<&'a str> {
        let failed: Vec<_> = if self.objects.control_plane.spec.max_surge() == 0 {
            self.failed_since_last_edit().collect()
        } else {
            self.recently_failed().collect()
        };
        self.listed().into_iter().filter(|domain| failed.iter().all(|failed| failed.name != *domain)).collect()
    }

    /// Under `spec.rollout.rebalance`, the Machines that an even spread has no room for, by name. In each domain those
    /// are the ones that have not joined, and then the oldest.
    ///
    /// `up_to_date` are the Machines that would otherwise stay for good, oldest first. `staying` counts those and the
    /// outdated ones.
    pub(crate) fn misplaced(self, up_to_date: &[Placed], staying: usize) -> BTreeMap<String, Difference> {
        let spec = &self.objects.control_plane.spec;
        // A scale-down takes from the fullest domain anyway.
        if !spec.rollout.rebalance || staying > spec.replicas() + 1 {
            return BTreeMap::new();
        }
        let mut misplaced = BTreeMap::new();
        for (domain, share) in self.even_spread(up_to_date) {
            let mut newest_first: Vec<_> =
                up_to_date.iter().rev().filter(|it| domain_of(it.machine) == domain).collect();
            newest_first.sort_by_key(|it| !it.may_have_joined);
            for Placed { machine, .. } in newest_first.into_iter().skip(share) {
                let difference = Difference::Misplaced { domain: domain.map(str::to_owned), share };
                misplaced.insert(machine.name().to_owned(), difference);
            }
        }
        misplaced
    }

    /// How many of `spec.replicas` each domain should have. They are dealt out one by one, each to the domain that has
    /// the fewest so far. Among equals, a domain of the Cluster's wins, then one that has a Machine that has joined,
    /// and then one that has any Machine. If a Machine that never joins were kept, the working one that it displaced would
    /// wait for it for ever.
    fn even_spread<'m>(self, machines: &[Placed<'m>]) -> BTreeMap<Option<&'m str>, usize>
    where
        'a: 'm,
    {
        let (listed, open) = (self.listed(), self.open_to_rebalance());
        let domains = open.iter().copied().map(Some).chain(machines.iter().map(|it| domain_of(it.machine)));
        let mut shares: BTreeMap<Option<&str>, usize> = domains.map(|domain| (domain, 0)).collect();
        // After this many, every domain has room for all Machines, so dealing on would change nothing.
        for _ in 0..self.objects.control_plane.spec.replicas().min(machines.len() * shares.len()) {
            let next = shares.iter_mut().min_by_key(|(domain, share)| {
                let joined = machines.iter().filter(|it| it.may_have_joined).map(|it| it.machine);
                let has_joined_machine = **share < count_in(**domain, joined);
                let has_machine = **share < count_in(**domain, machines.iter().map(|it| it.machine));
                let is_usable = has_machine || domain.is_some_and(|it| open.contains(&it));
                (!is_usable, **share, !domain.is_some_and(|it| listed.contains(&it)), !has_joined_machine, !has_machine)
            });
            if let Some((_, share)) = next {
                *share += 1;
            }
        }
        shares
    }
}
