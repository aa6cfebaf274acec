//! Pause, the tie to a Cluster, and the deletion of the whole control plane.

use quorate_api::cluster_api::Cluster;
use quorate_api::names;
use quorate_api::provider::Provider;

use super::{GO_ON, Stage, act, wait};
use crate::situation::Situation;
use crate::step::{Action, Kind, Write};
use crate::wait::Wait;

pub(super) fn pause(situation: &Situation) -> Stage {
    let by_cluster = situation.objects.cluster.as_ref().is_some_and(|cluster| cluster.spec.paused);
    if situation.objects.is_paused() { wait(Wait::Paused { by_cluster }) } else { GO_ON }
}

/// Workers go first, since they need the API to be drained. Then all Machines go at once, quorum and all.
pub(super) fn deletion(situation: &Situation) -> Stage {
    let own = &situation.objects.control_plane.metadata;
    if !own.is_deleting() {
        return GO_ON;
    }
    // The garbage collector is taking our Machines away from us, since the user wants them left standing.
    if own.has_finalizer("orphan") {
        return wait(Wait::ForeignFinalizer { name: "orphan".to_owned() });
    }
    let Some(first) = situation.machines().next() else {
        if !own.has_finalizer(names::FINALIZER) {
            return wait(Wait::ForeignFinalizer { name: own.finalizers.join(", ") });
        }
        let others = own.finalizers.iter().filter(|name| *name != names::FINALIZER).cloned().collect();
        return act(Action::Bookkeeping.by([Write::SetFinalizers(Kind::ControlPlane.target(own), others)]));
    };
    // Git has named another control plane and pruned this one. The cluster is meant to live on.
    if let Some(cluster) = situation.objects.cluster.as_deref()
        && !cluster.metadata.is_deleting()
        && cluster.spec.control_plane_ref.is_some()
        && !names_us(situation, cluster)
    {
        return wait(Wait::NotReferenced { cluster: cluster.metadata.name.clone() });
    }
    if situation.objects.workers.count > 0 {
        return wait(Wait::WorkersRemain { count: situation.objects.workers.count });
    }
    let (staying, held) =
        (situation.machines().filter(|m| !m.is_deleting()), situation.machines().filter(|m| m.has_hook()));
    let deletes = staying.map(|machine| Write::Delete(Kind::Machine.target(&machine.metadata)));
    let releases = held.map(|machine| Write::ReleaseHook(Kind::Machine.target(&machine.metadata)));
    let step = Action::DeleteAllMachines { count: situation.replicas.len() }.by(deletes.chain(releases));
    if step.writes.is_empty() {
        return wait(Wait::MachineLeaving { machine: first.name().to_owned(), stage: None });
    }
    act(step)
}

/// The Cluster, once it names this control plane and our finalizer is on.
pub(super) fn attach<'a>(situation: &Situation<'a>) -> Stage<&'a Cluster> {
    let own = &situation.objects.control_plane.metadata;
    let owner = situation.objects.cluster.as_deref().filter(|_| own.owner(names::CLUSTER_GROUP, "Cluster").is_some());
    let Some(cluster) = owner else { return wait(Wait::WaitingForCluster) };
    if !names_us(situation, cluster) {
        return wait(Wait::NotReferenced { cluster: cluster.metadata.name.clone() });
    }
    if !own.has_finalizer(names::FINALIZER) {
        let finalizers = own.finalizers.iter().cloned().chain([names::FINALIZER.to_owned()]).collect();
        return act(Action::Bookkeeping.by([Write::SetFinalizers(Kind::ControlPlane.target(own), finalizers)]));
    }
    Stage::Continue(cluster)
}

fn names_us(situation: &Situation, cluster: &Cluster) -> bool {
    cluster.spec.control_plane_ref == Some(Provider::Quorate.reference(&situation.objects.control_plane.metadata.name))
}
