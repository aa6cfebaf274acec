//! The outcome of a decision, and the form in which each priority gives its own.

use std::fmt;
use std::ops::ControlFlow;

use quorate_api::condition::Reason;

use crate::step::Step;
use crate::wait::Wait;

/// What a control plane needs next. Its `Display` is the message of the condition `Settled`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Plan {
    Step(Step),
    Wait(Wait),
    /// The spec is reached and every Machine is healthy.
    Settled,
}

/// The answer of one priority. `Break` is the plan. `Continue` means that this priority has nothing to do, so that `?`
/// goes on to the next.
pub(crate) type Stage<T = ()> = ControlFlow<Plan, T>;

pub(crate) const NOTHING_TO_DO: Stage = ControlFlow::Continue(());

pub(crate) fn act<T>(step: Step) -> Stage<T> {
    ControlFlow::Break(Plan::Step(step))
}

pub(crate) fn wait<T>(wait: Wait) -> Stage<T> {
    ControlFlow::Break(Plan::Wait(wait))
}

/// For a step that is wanted, and is either safe or has to wait.
pub(crate) fn act_or_wait(outcome: Result<Step, Wait>) -> Stage {
    outcome.map_or_else(wait, act)
}

impl Plan {
    /// The wait, if the plan is one.
    pub fn wait(&self) -> Option<&Wait> {
        if let Plan::Wait(wait) = self { Some(wait) } else { None }
    }

    /// Whether it waits for a Machine to come or go, as in every rollout.
    pub fn is_routine_wait(&self) -> bool {
        self.wait().is_some_and(|wait| wait.reason().is_routine())
    }

    /// The reason of the condition `Settled`.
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
