//! What a candidate has observed of the Lease, and when it may try to acquire it. Other hosts' clocks are not trusted:
//! a term is timed from when we saw the Lease change.

use std::time::Duration;

use quorate_api::meta::{Object, Unread};
use serde::Deserialize;
use tokio::time::Instant;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct Lease {
    pub(super) metadata: LeaseMeta,
    pub(super) spec: LeaseSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LeaseMeta {
    pub(super) resource_version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LeaseSpec {
    pub(super) holder_identity: String,
    pub(super) lease_duration_seconds: u32,
    pub(super) acquire_time: String,
    pub(super) renew_time: String,
    pub(super) lease_transitions: i32,
}

impl From<Object<LeaseSpec, Unread>> for Lease {
    fn from(Object { metadata, spec, .. }: Object<LeaseSpec, Unread>) -> Lease {
        Lease { metadata: LeaseMeta { resource_version: metadata.resource_version }, spec }
    }
}

impl LeaseSpec {
    /// A restarted container has the same identity as its predecessor, so the acquire time is compared too.
    pub(super) fn is_same_term(&self, other: &LeaseSpec) -> bool {
        (&self.holder_identity, &self.acquire_time) == (&other.holder_identity, &other.acquire_time)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Observation {
    /// `None` if there is no Lease.
    pub(super) lease: Option<Lease>,
    /// The last holder, and when its term ends unless it is renewed.
    claim: Option<(String, Instant)>,
}

impl Observation {
    pub(super) fn after(earlier: Option<&Observation>, lease: Option<Lease>, now: Instant) -> Observation {
        let earlier_spec = earlier.and_then(|earlier| earlier.lease.as_ref()).map(|lease| &lease.spec);
        let claim = match lease.as_ref().map(|lease| &lease.spec) {
            Some(spec) if spec.holder_identity.is_empty() => None,
            Some(spec) if Some(spec) != earlier_spec => {
                Some((spec.holder_identity.clone(), now + Duration::from_secs(spec.lease_duration_seconds.into())))
            }
            // The Lease is unchanged or deleted. Its holder may not know of a deletion yet, so the claim stands.
            _ => earlier.and_then(|earlier| earlier.claim.clone()),
        };
        Observation { lease, claim }
    }

    pub(super) fn holder(&self) -> Option<&str> {
        self.lease.as_ref().map(|lease| lease.spec.holder_identity.as_str()).filter(|holder| !holder.is_empty())
    }

    /// Until when `identity` must wait. `None` if the Lease is free, or its own from before a restart.
    pub(super) fn held_until(&self, identity: &str, now: Instant) -> Option<Instant> {
        self.claim.as_ref().filter(|(holder, until)| holder != identity && now < *until).map(|(_, until)| *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(holder: &str, renewed: &str) -> Lease {
        let (holder_identity, renew_time) = (holder.to_owned(), renewed.to_owned());
        Lease {
            spec: LeaseSpec { holder_identity, renew_time, lease_duration_seconds: 60, ..LeaseSpec::default() },
            ..Lease::default()
        }
    }

    #[test]
    fn a_term_runs_from_the_last_change_that_we_saw() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let cases = [
            ("no Lease", vec![None], None),
            ("held", vec![Some(lease("other", "1999"))], Some(60)),
            ("seen again", vec![Some(lease("other", "a")), Some(lease("other", "a"))], Some(60)),
            ("renewed", vec![Some(lease("other", "a")), Some(lease("other", "b"))], Some(70)),
            ("released", vec![Some(lease("other", "a")), Some(lease("", "a"))], None),
            ("deleted", vec![Some(lease("other", "a")), None], Some(60)),
            ("our own", vec![Some(lease("me", "a"))], None),
            ("run out", vec![Some(lease("other", "a")); 7], None),
        ];
        for (case, leases, expected) in cases {
            let (mut observation, mut now) = (None, start);
            for (second, lease) in (0..).step_by(10).zip(leases) {
                now = at(second);
                observation = Some(Observation::after(observation.as_ref(), lease, now));
            }
            assert_eq!(observation.unwrap().held_until("me", now), expected.map(at), "{case}");
        }
    }
}
