//! The nine rules, as checks on the truth of a world. They share no arithmetic with the reconciler.

mod brakes;
pub mod decision;
pub mod harm;
pub mod rest;

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The number of the rule, and how it was broken.
    Violation(u8, &'static str),
    Beyond(Beyond),
}

/// Harm that no decision could have averted. It ends a path, and is counted apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Beyond {
    FailureAfterLastProbe,
    UnannouncedHost,
    NoSignLeft,
    LateCreate,
    LateFirstRelease,
}

pub type Judgement = Result<(), Finding>;

fn require(holds: bool, rule: u8, breach: &'static str) -> Judgement {
    if holds { Ok(()) } else { Err(Finding::Violation(rule, breach)) }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Finding::Violation(rule, breach) => write!(f, "Rule {rule} is broken: {breach}"),
            Finding::Beyond(class) => write!(f, "Beyond the controller: {class}"),
        }
    }
}

impl fmt::Display for Beyond {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Beyond::FailureAfterLastProbe => "a member or an API server fails between the last probe and the commit",
            Beyond::UnannouncedHost => "a host that was given up comes unreported, and joins as it is released",
            Beyond::NoSignLeft => "a restore leaves no sign of a cluster that does not answer",
            Beyond::LateCreate => "a create lands after its parts were cleaned up, or its control plane has gone",
            Beyond::LateFirstRelease => "the release of a deleted first Machine lands after it has started the cluster",
        })
    }
}
