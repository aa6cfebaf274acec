//! A control plane's state in a word and a sentence.

use quorate_api::condition::{Conditions, ControlPlaneCondition, Reason, Status};
use quorate_api::provider::Provider;
use quorate_controller::Key;
use quorate_reconciler::{Plan, WaitReason};
use serde::Serialize;

use super::advice::{MISSED_DEADLINE, NO_CONTROLLER, advice};
use crate::page::Tone;

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Down,
    Troubled,
    Busy,
    Settled,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct State {
    pub level: Level,
    pub reason: String,
    pub message: String,
    pub advice: Option<String>,
}

impl Level {
    pub fn tone(self) -> Tone {
        match self {
            Level::Down | Level::Troubled => Tone::Bad,
            Level::Busy => Tone::Busy,
            Level::Settled => Tone::Good,
        }
    }
}

impl State {
    fn new(key: &Key, reason: &str, message: &str) -> State {
        let wait = WaitReason::parse(reason);
        let level = match wait {
            _ if reason == Reason::Settled.as_str() => Level::Settled,
            _ if reason == Reason::InternalError.as_str() || wait.is_some_and(WaitReason::needs_attention) => {
                Level::Troubled
            }
            _ => Level::Busy,
        };
        State { level, reason: reason.to_owned(), message: message.to_owned(), advice: wait.map(|it| advice(it, key)) }
    }

    /// What its controller last said.
    pub fn stored(key: &Key, provider: Provider, conditions: &Conditions, generation: i64) -> State {
        let settled = conditions.get(ControlPlaneCondition::Settled.as_str());
        let newest = conditions.0.iter().filter_map(|condition| condition.observed_generation).max();
        let state = match settled {
            _ if newest.is_none_or(|newest| newest < generation) => State {
                advice: Some(NO_CONTROLLER.to_owned()),
                ..State::new(key, "NotObserved", "Its controller has not seen this spec yet")
            },
            Some(settled) if provider == Provider::Quorate => State::new(key, &settled.reason, &settled.message),
            _ => State::of_kubeadm(key, conditions),
        };
        state.with_deadline(conditions).with_availability(conditions)
    }

    /// For a control plane that this program cannot read, whether or not a controller has said so yet.
    pub fn unreadable(key: &Key, cause: &str, conditions: &Conditions) -> State {
        State::new(key, Reason::InternalError.as_str(), cause).with_availability(conditions)
    }

    /// KubeadmControlPlane has no one condition that says it.
    fn of_kubeadm(key: &Key, conditions: &Conditions) -> State {
        #[allow(clippy::enum_glob_use, reason = "a list of variants")]
        use ControlPlaneCondition::*;
        let busy =
            [Paused, Deleting, Remediating, RollingOut, ScalingUp, ScalingDown].map(|kind| (kind, Status::True, None));
        let troubled = [
            (CertificatesAvailable, "CertificatesNotAvailable"),
            (EtcdClusterHealthy, "EtcdNotHealthy"),
            (ControlPlaneComponentsHealthy, "ComponentsNotHealthy"),
            (MachinesReady, "MachinesNotReady"),
        ];
        let signs = busy.into_iter().chain(troubled.map(|(kind, word)| (kind, Status::False, Some(word))));
        let mut found = signs.filter_map(|(kind, status, word)| {
            let condition = conditions.get(kind.as_str()).filter(|condition| condition.status == status)?;
            let level = if word.is_some() || kind == Remediating { Level::Troubled } else { Level::Busy };
            let message =
                condition.message.split_whitespace().filter(|word| *word != "*").collect::<Vec<_>>().join(" ");
            Some(State { level, ..State::new(key, word.unwrap_or(kind.as_str()), &message) })
        });
        found.next().unwrap_or_else(|| State::of_plan(key, &Plan::Settled))
    }

    fn of_plan(key: &Key, plan: &Plan) -> State {
        let state = State::new(key, plan.reason(), &plan.to_string());
        let Plan::Wait(wait) = plan else { return state };
        State { advice: Some(advice(wait.root_cause().reason(), key)), ..state }
    }

    /// A wait that is part of every rollout is trouble once the rollout has missed its progress deadline.
    pub fn with_deadline(self, conditions: &Conditions) -> State {
        let has_missed = conditions.status(ControlPlaneCondition::Progressing.as_str()) == Status::False;
        if has_missed
            && self.level == Level::Busy
            && WaitReason::parse(&self.reason).is_some_and(|it| !it.is_standstill() && it != WaitReason::Paused)
        {
            // The usual advice begins with "Nothing, unless it lasts: then". Now it has lasted.
            let usual = self.advice.as_deref().unwrap_or_default().trim_start_matches("Nothing, unless it lasts: ");
            let advice = match usual.strip_prefix("then ") {
                Some(action) => format!("{MISSED_DEADLINE}, so {action}"),
                None => format!("{MISSED_DEADLINE}. {usual}"),
            };
            State { level: Level::Troubled, advice: Some(advice), ..self }
        } else {
            self
        }
    }

    fn with_availability(self, conditions: &Conditions) -> State {
        let holds = |kind: ControlPlaneCondition| conditions.status(kind.as_str()) == Status::True;
        let should_serve = holds(ControlPlaneCondition::Initialized) && !holds(ControlPlaneCondition::Deleting);
        if !should_serve || holds(ControlPlaneCondition::Available) {
            return self;
        }
        // An API server that refuses us, or that we cannot get to through a proxy, may well be serving everyone else.
        let is_only_unobserved = self.reason == WaitReason::ClusterUnreachable.as_str()
            && conditions.status(ControlPlaneCondition::Available.as_str()) == Status::Unknown
            && !WaitReason::says_cluster_may_be_down(&self.message);
        if is_only_unobserved { self } else { State { level: Level::Down, ..self } }
    }

    /// The reason, with a word in front where the reason alone would look like part of any rollout.
    pub fn summary(&self) -> String {
        let has_missed_deadline = self.advice.as_ref().is_some_and(|advice| advice.starts_with(MISSED_DEADLINE));
        match self.level {
            Level::Down => format!("Down,{}", self.reason),
            _ if has_missed_deadline => format!("Stalled,{}", self.reason),
            _ => self.reason.clone(),
        }
    }

    /// A faulty spec that has nothing to roll yet is trouble all the same.
    pub fn or_spec_fault(self, key: &Key, fault: Option<&str>) -> State {
        match fault {
            Some(fault) if self.level == Level::Settled => {
                State::new(key, WaitReason::SpecNotValid.as_str(), &format!("The spec is not valid: {fault}"))
            }
            _ => self,
        }
    }

    /// The state according to a plan that this command has just made, which holds even when the controller is down. But only
    /// the controller knows about rollout slots, validation's streak and why a step fails, so its status stands for those.
    pub fn live(self, key: &Key, plan: &Plan, provider: Provider) -> State {
        let is_held_by_controller = matches!(
            WaitReason::parse(&self.reason),
            Some(WaitReason::WaitingForBudget | WaitReason::WaitingForValidation | WaitReason::ValidationTimedOut)
        );
        let live = match plan {
            Plan::Step(_) if is_held_by_controller => return self,
            Plan::Step(_) if self.reason == plan.reason() => return self,
            Plan::Step(_) if provider == Provider::Kubeadm && self.level != Level::Settled => return self,
            Plan::Step(step) if step.action.is_disruptive() => State {
                advice: Some(NO_CONTROLLER.to_owned()),
                ..State::new(key, plan.reason(), &format!("Next: {plan}"))
            },
            Plan::Step(_) => return self,
            Plan::Settled if self.advice.as_deref() == Some(NO_CONTROLLER) => return self,
            Plan::Wait(_) | Plan::Settled => State::of_plan(key, plan),
        };
        if self.level == Level::Down && live.level != Level::Settled {
            State { level: Level::Down, ..live }
        } else {
            live
        }
    }
}

/// What its controller found wrong with the spec.
pub fn stored_spec_fault(conditions: &Conditions) -> Option<&str> {
    let valid = conditions.get(ControlPlaneCondition::SpecValid.as_str())?;
    (valid.status == Status::False).then_some(&valid.message)
}

#[cfg(test)]
mod tests {
    use quorate_reconciler::{Action, Step, Wait};
    use serde_json::json;

    use super::*;

    fn key() -> Key {
        Key::new("default", "demo")
    }

    /// Each is `Type=Status/Reason`.
    fn stored(provider: Provider, conditions: &str) -> State {
        let condition = |text: &str| {
            let parts: Vec<_> = text.split(['=', '/']).collect();
            json!({"type": parts[0], "status": parts[1], "reason": parts.get(2).unwrap_or(&""), "observedGeneration": 2})
        };
        State::stored(
            &key(),
            provider,
            &serde_json::from_value(conditions.split_whitespace().map(condition).collect()).unwrap(),
            2,
        )
    }

    #[test]
    fn conditions_of_either_kind_come_to_one_word() {
        for (provider, conditions, level, reason) in [
            (Provider::Quorate, "Settled=True/Settled", Level::Settled, "Settled"),
            (Provider::Quorate, "Settled=False/MachineJoining", Level::Busy, "MachineJoining"),
            (Provider::Quorate, "Settled=False/MachineJoining Progressing=False", Level::Troubled, "MachineJoining"),
            (Provider::Quorate, "Settled=False/EtcdAlarm", Level::Troubled, "EtcdAlarm"),
            (Provider::Quorate, "Settled=False/EtcdAlarm Initialized=True Available=False", Level::Down, "EtcdAlarm"),
            (Provider::Quorate, "", Level::Busy, "NotObserved"),
            (Provider::Kubeadm, "RollingOut=False MachinesReady=True", Level::Settled, "Settled"),
            (Provider::Kubeadm, "RollingOut=True MachinesReady=False", Level::Busy, "RollingOut"),
            (Provider::Kubeadm, "EtcdClusterHealthy=False", Level::Troubled, "EtcdNotHealthy"),
        ] {
            let state = stored(provider, conditions);
            assert_eq!((state.level, state.reason.as_str()), (level, reason), "{conditions}");
        }
    }

    #[test]
    fn past_the_progress_deadline_the_advice_is_no_longer_to_do_nothing() {
        let advice =
            |reason| stored(Provider::Quorate, &format!("Settled=False/{reason} Progressing=False")).advice.unwrap();
        assert!(advice("MachineJoining").starts_with(&format!("{MISSED_DEADLINE}, so read kubeadm's output")));
        let summary = |conditions| stored(Provider::Quorate, conditions).summary();
        assert_eq!(summary("Settled=False/MachineJoining"), "MachineJoining");
        assert_eq!(summary("Settled=False/MachineJoining Progressing=False"), "Stalled,MachineJoining");
        assert!(advice("LastMachine").ends_with("Do not remove the hook."));
    }

    #[test]
    fn a_cluster_that_answers_or_lies_behind_a_broken_proxy_is_not_called_down() {
        use quorate_api::health::Outage;
        for (outage, level) in [
            (Outage::Silent, Level::Down),
            (Outage::Failing, Level::Down),
            (Outage::NoWay, Level::Troubled),
            (Outage::CredentialsRefused, Level::Troubled),
            (Outage::Unreadable, Level::Troubled),
        ] {
            let wait = Wait::ClusterUnreachable { outage, cause: "a cause".to_owned(), hosts_down: Vec::new() };
            let conditions = json!([
                {"type": "Settled", "status": "False", "reason": "ClusterUnreachable", "message": wait.to_string(), "observedGeneration": 2},
                {"type": "Initialized", "status": "True"},
                {"type": "Available", "status": "Unknown"},
            ]);
            let state = State::stored(&key(), Provider::Quorate, &serde_json::from_value(conditions).unwrap(), 2);
            assert_eq!(state.level, level, "{outage:?}");
        }
    }

    #[test]
    fn a_blocked_remediation_gets_the_advice_of_its_cause() {
        let verdict = quorate_api::condition::Verdict::no(Reason::InvalidVersion, "spec.version");
        let wait =
            Wait::RemediationBlocked { machine: "a".to_owned(), cause: Box::new(Wait::SpecNotValid { verdict }) };
        let state = State::of_plan(&key(), &Plan::Wait(wait));
        assert_eq!(
            (state.reason.as_str(), state.advice),
            ("RemediationBlocked", Some(advice(WaitReason::SpecNotValid, &key())))
        );
    }

    #[test]
    fn a_live_plan_overrules_the_status_except_on_what_only_the_controller_knows() {
        let step = Plan::Step(Step { action: Action::DeleteAllMachines { count: 1 }, writes: Vec::new() });
        let reason =
            |conditions, plan| stored(Provider::Quorate, conditions).live(&key(), plan, Provider::Quorate).reason;
        assert_eq!(reason("Settled=True/Settled", &step), "DeleteAllMachines");
        assert_eq!(reason("Settled=False/WaitingForBudget", &step), "WaitingForBudget");
        assert_eq!(reason("Settled=True/Settled", &Plan::Wait(Wait::WaitingForEndpoint)), "WaitingForEndpoint");
        assert_eq!(reason("", &Plan::Settled), "NotObserved");
    }
}
