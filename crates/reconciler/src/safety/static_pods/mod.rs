//! Spares the last working copy of each static pod. Such a pod, kube-vip for one, may be what holds the cluster's endpoint, and
//! no health condition of a Machine shows that it has failed.

mod declaration;

use quorate_api::condition::{MachineCondition, Reason, Status, Verdict};
use quorate_api::health::{Outage, StaticPods};

use crate::machine::{Phase, Replica};
use crate::situation::Situation;
use crate::wait::Wait;

/// Checks that each static pod that is Ready on `victim` is Ready on another Machine too, unless the spec has removed it.
///
/// It passes if the pods were not listed. `decide` asks for them before it acts on the result.
pub(crate) fn keeps_every_pod(situation: &Situation, victim: &Replica) -> Result<(), Wait> {
    if let StaticPods::Unknown(cause) = &situation.health.extras.static_pods {
        return Err(Wait::ClusterUnreachable {
            outage: Outage::Unreadable,
            cause: cause.clone(),
            hosts_down: Vec::new(),
        });
    }
    let others = situation.staying().filter(|replica| replica.name() != victim.name());
    let is_lost = |pod: &&str| {
        !others.clone().any(|other| state(situation, other, pod).is_true())
            && !declaration::is_removed(
                pod,
                situation.kubeadm_config_of(Some(victim)),
                &situation.spec().kubeadm_config_spec,
            )
    };
    let (Some(pod), Some(newest)) = (ready_on(situation, victim).find(is_lost), others.clone().next_back()) else {
        return Ok(());
    };
    let verdict = state(situation, newest, pod);
    Err(if newest.phase == Phase::Starting && verdict.reason == Reason::Provisioning.as_str() {
        Wait::MachineJoining {
            machine: newest.name().to_owned(),
            condition: MachineCondition::StaticPodsReady,
            verdict,
        }
    } else {
        Wait::LastStaticPod { machine: victim.name().to_owned(), pod: pod.to_owned(), fault: verdict.message }
    })
}

/// Whether a static pod that is Ready on an earlier Machine is not Ready on this one, although no edit has removed it.
///
/// A Machine is earlier if it is older, or if it was built later from an earlier revision.
pub(crate) fn has_lost_a_pod(situation: &Situation, replica: &Replica) -> bool {
    let own_config = situation.kubeadm_config_of(Some(replica));
    let number = |replica: &Replica| situation.objects.revision_of(replica.name()).map(|revision| revision.number);
    let older = situation.replicas.iter().take_while(|other| other.name() != replica.name());
    let of_earlier_revision =
        situation.replicas.iter().filter(|it| number(it).is_some() && number(it) < number(replica));
    older.chain(of_earlier_revision).any(|older| {
        let mut lost = ready_on(situation, older).filter(|pod| !state(situation, replica, pod).is_true());
        lost.any(|pod| !declaration::is_removed(pod, situation.kubeadm_config_of(Some(older)), own_config))
    })
}

fn on<'a>(situation: &Situation<'a>, replica: &Replica) -> impl Iterator<Item = (&'a String, &'a Verdict)> + use<'a> {
    let pods = match (&situation.health.extras.static_pods, replica.machine.node_name()) {
        (StaticPods::Listed(by_node), Some(node)) => by_node.get(node),
        _ => None,
    };
    pods.into_iter().flatten()
}

/// The pods that are Ready on a Machine, or that have just restarted there and so may be Ready again in a moment.
fn ready_on<'a>(situation: &Situation<'a>, replica: &Replica) -> impl Iterator<Item = &'a str> + use<'a> {
    on(situation, replica).filter(|(_, verdict)| verdict.status != Status::False).map(|(pod, _)| pod.as_str())
}

fn state(situation: &Situation, replica: &Replica, pod: &str) -> Verdict {
    let found = on(situation, replica).find(|(name, _)| *name == pod).map(|(_, verdict)| verdict.clone());
    found.unwrap_or_else(|| {
        Verdict::no(Reason::DoesNotExist, format!("it does not exist on Machine {}", replica.name()))
    })
}
