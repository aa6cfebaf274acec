//! `spec.rollout.requiredStaticPods`: further static pods, such as kube-vip, that must be Ready for a rollout to go on.

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{MachineCondition, Reason, Status, Verdict};

use crate::machine::Replica;
use crate::outdated::Difference;
use crate::situation::Situation;
use crate::wait::Wait;

/// The name of a static pod's mirror pod on this Machine. `None` until the Machine has a Node.
pub(crate) fn mirror_pod_name(pod: &str, machine: &Machine) -> Option<String> {
    Some(format!("{pod}-{}", machine.node_name()?))
}

/// Whether one static pod is Ready on one Machine.
fn state(situation: &Situation, pod: &str, machine: &Machine) -> Verdict {
    // A kubelet that has stopped reporting leaves its pods as they last were. The API server's condition is Unknown then.
    let api_server = situation.health.verdict(machine.name(), MachineCondition::APIServerPodHealthy);
    if api_server.is_some_and(|verdict| verdict.status != Status::Unknown)
        && let Some(name) = mirror_pod_name(pod, machine)
        && let Some(seen) = situation.health.extras.pods.get(&name)
    {
        return seen.clone();
    }
    Verdict::unknown(Reason::InspectionFailed, format!("pod {pod} was not seen"))
}

fn faults(situation: &Situation, machine: &Machine) -> impl Iterator<Item = Verdict> {
    let pods = situation.spec().rollout.required_static_pods.iter();
    pods.map(move |pod| state(situation, pod, machine)).filter(|verdict| !verdict.is_true())
}

/// A Machine's condition `StaticPodsReady`. `None` if the spec requires no static pod.
pub(crate) fn verdict(situation: &Situation, machine: &Machine) -> Option<Verdict> {
    let any_required = !situation.spec().rollout.required_static_pods.is_empty();
    any_required.then(|| faults(situation, machine).next().unwrap_or(Verdict::yes(Reason::Running)))
}

/// Checks that every required pod is Ready on every Machine that stays, but for `except`.
pub(crate) fn all_ready(situation: &Situation, except: Option<&Replica>) -> Result<(), Wait> {
    for replica in others(situation, except) {
        // The edit that is being rolled out may be what adds the pod. Then a Machine from before it cannot have it.
        let may_predate_pod = replica.differences.iter().any(Difference::is_in_template_or_config);
        let is_excused = |fault: &Verdict| may_predate_pod && fault.reason == Reason::DoesNotExist.as_str();
        if let Some(fault) = faults(situation, replica.machine).find(|fault| !is_excused(fault)) {
            return Err(not_ready(replica, fault));
        }
    }
    Ok(())
}

/// Checks that each required pod that may be Ready on `victim` is Ready on another Machine too.
pub(crate) fn not_the_last_holder(situation: &Situation, victim: &Replica) -> Result<(), Wait> {
    let Some(newest_other) = others(situation, Some(victim)).last() else { return Ok(()) };
    for pod in &situation.spec().rollout.required_static_pods {
        let state_on = |replica: &Replica| state(situation, pod, replica.machine);
        let is_ready_elsewhere = others(situation, Some(victim)).any(|other| state_on(other).is_true());
        if state_on(victim).status != Status::False && !is_ready_elsewhere {
            return Err(not_ready(newest_other, state_on(newest_other)));
        }
    }
    Ok(())
}

fn others<'s, 'a>(situation: &'s Situation<'a>, except: Option<&'s Replica>) -> impl Iterator<Item = &'s Replica<'a>> {
    situation.staying().filter(move |replica| except.is_none_or(|except| except.name() != replica.name()))
}

fn not_ready(replica: &Replica, verdict: Verdict) -> Wait {
    Wait::StaticPodNotReady { machine: replica.name().to_owned(), fault: verdict.message }
}
