//! What validation lets one cluster do next.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use quorate_api::cluster_api::Machine;
use quorate_api::condition::{HEALTH_CHECK_SUCCEEDED, Status};
use quorate_api::control_plane::Validation;
use quorate_api::meta::Meta;
use quorate_api::names::{annotation, label};
use quorate_api::text;
use quorate_api::validation::{Failure, FailureKind, Inventory, Scope, Streak};
use quorate_api::version::Version;

use super::stage::{Change, Subject, is_beyond_skew};

/// The hooks of a MachineDeployment that is rolling.
#[derive(Debug, Default)]
pub struct Hooks<'a> {
    pub to_add: Vec<&'a Arc<Machine>>,
    /// Unhealthy, or no part of the roll.
    pub to_release: Vec<&'a Arc<Machine>>,
    /// Those that wait at the hook for validation, the longest first.
    pub held: Vec<&'a Arc<Machine>>,
}

/// Known to be so: a connection that is down says nothing of a Node.
fn is_unhealthy(machine: &Machine) -> bool {
    let conditions = &machine.status.conditions;
    let is_silent = conditions.get("NodeReady").is_some_and(|ready| ready.reason == "NodeReadyUnknown");
    is_silent
        || ["NodeReady", HEALTH_CHECK_SUCCEEDED].iter().any(|kind| conditions.status(kind) == Status::False)
        || !machine.has_host()
}

pub fn hooks<'a>(inventory: &'a Inventory, group: &Scope, version: &Version) -> Hooks<'a> {
    let mut hooks = Hooks::default();
    for machine in inventory.machines.iter().filter(|machine| Scope::of(machine) == *group) {
        let is_old = machine.version().as_ref() != Some(version);
        match (machine.metadata.has_annotation(annotation::PRE_DRAIN_HOOK), machine.is_deleting()) {
            (false, false) if is_old => hooks.to_add.push(machine),
            (true, is_deleting) if !is_old || (is_deleting && is_unhealthy(machine)) => hooks.to_release.push(machine),
            (true, true) => hooks.held.push(machine),
            _ => {}
        }
    }
    hooks.held.sort_by_key(|machine| machine.metadata.deletion_timestamp);
    hooks
}

/// Whether a Machine's hook may stay, given [`super::Roster::served`].
pub fn is_served(machine: &Meta, served: &[String]) -> bool {
    machine.labels.get(label::DEPLOYMENT_NAME).is_some_and(|group| served.contains(group))
}

/// A Machine that we hold still does its work, and Cluster API may make no other until it has gone.
pub fn with_held_staying(inventory: &Inventory) -> Inventory {
    let mut inventory = inventory.clone();
    for machine in
        inventory.machines.iter_mut().filter(|machine| machine.metadata.has_annotation(annotation::PRE_DRAIN_HOOK))
    {
        Arc::make_mut(machine).metadata.deletion_timestamp = None;
    }
    inventory
}

/// A Machine that is not at its group's version yet. A group's status can lag behind an edit; its Machines cannot.
pub fn straggler<'a>(subject: &Subject, inventory: &'a Inventory) -> Option<&'a Machine> {
    let lags = |machine: &&Machine| {
        let scope = Scope::of(machine);
        // It has no etcd member, and so serves nothing however long its deletion takes.
        let is_released = scope == Scope::ControlPlane && machine.is_deleting() && !machine.has_hook();
        scope != Scope::Cluster
            && !is_released
            && subject.version_of(&scope).zip(machine.version()).is_some_and(|(wanted, own)| own != wanted)
    };
    inventory.machines.iter().map(AsRef::as_ref).find(lags)
}

/// A group that the subject lacks, since it comes from a cache. One that is being deleted wants no machines.
pub fn unseen_group<'a>(subject: &Subject, inventory: &'a Inventory) -> Option<&'a Scope> {
    let wanted = inventory.groups.iter().filter(|group| group.desired > 0).map(|group| &group.scope);
    wanted.filter(|scope| scope.group_name().is_some()).find(|scope| subject.group(scope).is_none())
}

/// A Machine of no group that this change would leave beyond the kubelet skew policy.
pub fn left_behind<'a>(change: &Change, inventory: &'a Inventory) -> Option<&'a Machine> {
    let is_too_old = |machine: &&Machine| machine.version().is_some_and(|own| is_beyond_skew(&own, &change.to));
    let mut ungrouped =
        inventory.machines.iter().map(AsRef::as_ref).filter(|machine| Scope::of(machine) == Scope::Cluster);
    ungrouped.find(is_too_old).filter(|_| change.scope.group_name().is_none())
}

/// Whose failures count for one step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Concern {
    groups: Vec<Scope>,
    /// Machines that are about to go, and whose failures this step is the way to end.
    going: Vec<String>,
    /// A group that Cluster API cannot fill until this step is taken.
    starved: Option<Scope>,
}

impl Concern {
    /// For the last validation.
    pub fn for_all(groups: Vec<Scope>) -> Concern {
        Concern { groups, ..Concern::default() }
    }

    /// For a change that follows the roll of `previous`. Of a group's Machines, only one marked for deletion is known
    /// to go first.
    pub fn for_change(change: &Change, previous: &[Scope], inventory: &Inventory) -> Concern {
        let is_first = |machine: &&Arc<Machine>| {
            Scope::of(machine) == change.scope && machine.metadata.has_annotation(annotation::DELETE_MACHINE)
        };
        // kubeadm cannot join a control plane of a newer minor.
        let is_starved = change.scope.group_name().is_some()
            && change.from.parse::<Version>().is_ok_and(|from| from.minor() < change.to.minor());
        let of_topology = inventory.groups.iter().map(|group| &group.scope).filter(|_| change.scope == Scope::Cluster);
        Concern {
            groups: previous.iter().chain([&change.scope]).chain(of_topology).cloned().collect(),
            going: inventory.machines.iter().filter(is_first).map(|machine| machine.name().to_owned()).collect(),
            starved: is_starved.then(|| change.scope.clone()),
        }
    }

    /// For letting `next` go. Cluster API heals no old Machine, and may not get to one until `next` has gone.
    pub fn for_drain(next: &Machine, version: &Version, inventory: &Inventory) -> Concern {
        let group = Scope::of(next);
        let is_doomed = |machine: &&Machine| {
            Scope::of(machine) == group && machine.version().as_ref() != Some(version) && is_unhealthy(machine)
        };
        let going = inventory.machines.iter().map(AsRef::as_ref).filter(is_doomed).chain([next]);
        let going = going.map(|machine| machine.name().to_owned()).collect();
        Concern { groups: vec![group], going, starved: None }
    }

    pub fn blocked_by(&self, failure: &Failure) -> bool {
        let is_excused = failure.machine.as_ref().is_some_and(|machine| self.going.contains(machine))
            || (failure.kind == FailureKind::GroupTooSmall && self.starved.as_ref() == Some(&failure.scope));
        !is_excused && self.groups.iter().any(|group| failure.blocks(group, None))
    }

    fn advice(&self) -> &'static str {
        if self.starved.is_some() {
            ". Cluster API neither adds nor heals workers of an older minor: mend or delete a broken one"
        } else {
            ""
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    /// No failure blocks, but not for long enough yet.
    Counting {
        until: Timestamp,
        message: String,
    },
    Failing(String),
}

/// Also returns the streak for the next pass.
pub fn judge(
    failures: &[Failure],
    concern: &Concern,
    streak: Streak,
    settings: &Validation,
    soak: u32,
    now: Timestamp,
) -> (Outcome, Streak) {
    let (blocking, ignored): (Vec<_>, Vec<_>) = failures.iter().partition(|failure| concern.blocked_by(failure));
    let streak = streak.after(blocking.is_empty(), now);
    let ignored = if ignored.is_empty() { String::new() } else { format!(". Ignored: {}", text::list(ignored, "; ")) };
    let until = streak
        .suffices_at(settings)
        .map(|time| time.checked_add(SignedDuration::from_secs(soak.into())).unwrap_or(Timestamp::MAX));
    let outcome = match until {
        Some(until) if until <= now => Outcome::Passed,
        Some(until) => {
            Outcome::Counting { until, message: format!("The cluster must stay sound until {until:.0}{ignored}") }
        }
        None => Outcome::Failing(format!("{}{}{ignored}", text::list(blocking, "; "), concern.advice())),
    };
    (outcome, streak)
}
