//! The order of priorities.

mod create;
mod hook;
mod in_place;
mod leftovers;
mod lifecycle;
mod members;
mod ownership;
pub(crate) mod remediation;
mod scale;
pub(crate) mod secrets;
mod upkeep;

use std::fmt;
use std::ops::ControlFlow;

use quorate_api::cluster_api::Cluster;
use quorate_api::condition::Reason;

use crate::situation::Situation;
use crate::step::Step;
use crate::wait::Wait;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Plan {
    Step(Step),
    Wait(Wait),
    /// The spec is reached and every Machine is healthy.
    Settled,
}

/// A stage either settles the plan or leaves it to the next.
type Stage<T = ()> = ControlFlow<Plan, T>;

impl Situation<'_> {
    pub fn plan(&self) -> Plan {
        match self.priorities().break_value().unwrap_or(Plan::Settled) {
            Plan::Step(step) => Plan::Step(step),
            rest => upkeep::due(self).next().map_or(rest, Plan::Step),
        }
    }

    /// If `failed` is housekeeping, the housekeeping that is due after it. The next plan would be the same step again, so
    /// one that keeps failing would starve these unless the caller tries them now. None adds or removes a Machine or a
    /// member.
    pub fn housekeeping_after(&self, failed: &Step) -> Vec<Step> {
        upkeep::due(self).skip_while(|step| step != failed).skip(1).collect()
    }

    /// What the Machines wait for, whatever upkeep is due.
    pub(crate) fn underlying_wait(&self) -> Option<Wait> {
        if let Some(Plan::Wait(wait)) = self.priorities().break_value() { Some(wait) } else { None }
    }

    fn priorities(&self) -> Stage {
        lifecycle::pause(self)?;
        lifecycle::deletion(self)?;
        let cluster = lifecycle::attach(self)?;
        ownership::keep_machines(self, cluster)?;
        secrets::provide(self, cluster)?;
        hook::finish_deletions(self)?;
        let blocked_repair = remediation::repair(self)?;
        match (self.converge(cluster), blocked_repair) {
            (stage @ Stage::Break(Plan::Step(_)), _) | (stage, None) => stage,
            (_, Some(blocked)) => wait(blocked),
        }
    }

    fn converge(&self, cluster: &Cluster) -> Stage {
        ownership::keep_secrets_and_template(self, cluster)?;
        members::remove_strays(self)?;
        leftovers::clean_up(self)?;
        scale::converge(self)
    }
}

impl From<Result<Step, Wait>> for Plan {
    fn from(outcome: Result<Step, Wait>) -> Plan {
        outcome.map_or_else(Plan::Wait, Plan::Step)
    }
}

fn act<T>(step: Step) -> Stage<T> {
    ControlFlow::Break(Plan::Step(step))
}

fn wait<T>(wait: Wait) -> Stage<T> {
    ControlFlow::Break(Plan::Wait(wait))
}

const GO_ON: Stage = ControlFlow::Continue(());

impl Plan {
    /// Whether it waits for a Machine to come or go in the ordinary way.
    pub fn is_routine_wait(&self) -> bool {
        matches!(self, Plan::Wait(wait) if wait.reason().is_routine())
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Plan::Step(step) => step.action.reason(),
            Plan::Wait(wait) => wait.reason().as_str(),
            Plan::Settled => Reason::Settled.as_str(),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Plan::Step(step) => step.action.fmt(f),
            Plan::Wait(wait) => wait.fmt(f),
            Plan::Settled => f.write_str("Every Machine is up to date and healthy"),
        }
    }
}
