//! What an observation of the workload cluster must cover, beside the control plane's own Nodes, pods and etcd members.

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{MachineCondition, Status};
use quorate_api::health::ObservationScope;

use crate::addons;
use crate::gates::static_pods;
use crate::objects::Objects;
use crate::optimisations::ignored_events;

/// What the next decision about these objects may need to know.
pub fn observation_scope(objects: &Objects) -> ObservationScope {
    let machines = || objects.machines.iter().map(AsRef::<Machine>::as_ref);
    let required_pods = &objects.control_plane.spec.rollout.required_static_pods;
    let pods_of = |machine| required_pods.iter().filter_map(move |pod| static_pods::mirror_pod_name(pod, machine));
    ObservationScope {
        nodes: machines().filter_map(|machine| Some(machine.node_name()?.to_owned())).collect(),
        addons: addons::to_observe(objects),
        certificates: certificates_to_read(objects),
        pods: machines().flat_map(pods_of).collect(),
        heeded: ignored_events::heeded_nodes(objects),
    }
}

/// The scope for a [`Forecast`](crate::Forecast), which needs the add-ons before they are due, and no certificate.
pub fn scope_for_forecast(objects: &Objects) -> ObservationScope {
    ObservationScope { addons: addons::managed(objects), certificates: Vec::new(), ..observation_scope(objects) }
}

/// The Node and port of each API server whose certificate's expiry has yet to be recorded.
///
/// Each takes a port-forward of its own, so normally a server is asked only once it is stored as healthy. While a released
/// Machine is going, no step can be delayed, so a server whose health is not stored yet is asked as well.
fn certificates_to_read(objects: &Objects) -> Vec<(String, u16)> {
    let has_time = objects.machines.iter().any(|machine| machine.is_released());
    let address = |machine: &Machine| {
        let stored = machine.status.conditions.status(MachineCondition::APIServerPodHealthy.as_str());
        if !(stored == Status::True || (has_time && stored == Status::Unknown)) {
            return None;
        }
        Some((machine.node_name()?.to_owned(), objects.config_without_expiry(machine)?.spec.api_server_port()))
    };
    objects.machines.iter().filter_map(|machine| address(machine)).collect()
}
