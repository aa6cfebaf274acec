//! `spec.rollout.requiredStaticPods`

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{MachineCondition, Reason, Status, Verdict};

use crate::outdated::Difference;
use crate::situation::{Replica, Situation};
use crate::wait::Wait;

/// The name of its mirror pod on this Machine.
pub(crate) fn full_name(pod: &str, machine: &Machine) -> Option<String> {
    Some(format!("{pod}-{}", machine.node_name()?))
}

fn of_pod(situation: &Situation, pod: &str, machine: &Machine) -> Verdict {
    // A kubelet that has stopped reporting leaves its pods as they last were.
    let is_current = situation.health.machines.get(machine.name()).is_some_and(|verdicts| {
        let api_server = verdicts.get(&MachineCondition::APIServerPodHealthy);
        api_server.is_some_and(|verdict| verdict.status != Status::Unknown)
    });
    let seen = full_name(pod, machine).filter(|_| is_current).and_then(|name| situation.health.extras.pods.get(&name));
    seen.cloned().unwrap_or_else(|| Verdict::unknown(Reason::InspectionFailed, format!("pod {pod} was not seen")))
}

fn faults(situation: &Situation, machine: &Machine) -> impl Iterator<Item = Verdict> {
    let pods = situation.spec().rollout.required_static_pods.iter();
    pods.map(move |pod| of_pod(situation, pod, machine)).filter(|verdict| !verdict.is_true())
}

/// The condition `StaticPodsReady`, if the spec asks for any.
pub(crate) fn verdict(situation: &Situation, machine: &Machine) -> Option<Verdict> {
    let is_asked = !situation.spec().rollout.required_static_pods.is_empty();
    is_asked.then(|| faults(situation, machine).next().unwrap_or(Verdict::yes(Reason::Running)))
}

/// Why it holds a rollout. A Machine from before the edit that may be what adds a pod need not have it.
pub(crate) fn fault(situation: &Situation, replica: &Replica) -> Option<Verdict> {
    let may_predate = replica.differences.iter().any(Difference::is_in_content);
    faults(situation, replica.machine).find(|verdict| !(may_predate && verdict.reason == Reason::DoesNotExist.as_str()))
}

pub(crate) fn check(situation: &Situation, leaving: Option<&Replica>) -> Result<(), Wait> {
    others(situation, leaving).try_for_each(|replica| fault(situation, replica).map_or(Ok(()), |it| wait(replica, it)))
}

/// A pod that is Ready on the Machine that leaves must be so on one that stays.
pub(crate) fn keep_last_holder(situation: &Situation, leaving: &Replica) -> Result<(), Wait> {
    situation.spec().rollout.required_static_pods.iter().try_for_each(|pod| {
        let state = |replica: &Replica| of_pod(situation, pod, replica.machine);
        let is_last = state(leaving).status != Status::False
            && !others(situation, Some(leaving)).any(|other| state(other).is_true());
        others(situation, Some(leaving)).last().filter(|_| is_last).map_or(Ok(()), |newest| wait(newest, state(newest)))
    })
}

fn others<'s, 'a>(situation: &'s Situation<'a>, leaving: Option<&'s Replica>) -> impl Iterator<Item = &'s Replica<'a>> {
    situation.staying().filter(move |replica| leaving.is_none_or(|leaving| leaving.name() != replica.name()))
}

fn wait(replica: &Replica, verdict: Verdict) -> Result<(), Wait> {
    Err(Wait::StaticPodNotReady { machine: replica.name().to_owned(), fault: verdict.message })
}
