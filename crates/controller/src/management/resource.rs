//! Where each kind lives in the API.

use std::fmt;

use kube::core::ApiResource;
use quorate_api::meta::Meta;
use quorate_api::names;
use quorate_transport::Call;

/// A namespaced object's identity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Key {
    pub(crate) fn new(namespace: &str, name: &str) -> Key {
        Key { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub(crate) fn of(metadata: &Meta) -> Key {
        Key::new(&metadata.namespace, &metadata.name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Resource(pub(crate) ApiResource);

impl Resource {
    pub(crate) fn new(api_version: &str, kind: &str, plural: &str) -> Resource {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let [group, version, api_version, kind, plural] =
            [group, version, api_version, kind, plural].map(str::to_owned);
        Resource(ApiResource { group, version, api_version, kind, plural })
    }

    pub(crate) fn control_planes() -> Resource {
        Resource::new(names::CONTROL_PLANE_API_VERSION, names::CONTROL_PLANE_KIND, "quoratecontrolplanes")
    }

    pub(crate) fn upgrades() -> Resource {
        Resource::new(names::CONTROL_PLANE_API_VERSION, "QuorateUpgrade", "quorateupgrades")
    }

    pub(crate) fn clusters() -> Resource {
        Resource::new(names::CLUSTER_API_VERSION, "Cluster", "clusters")
    }

    pub(crate) fn machines() -> Resource {
        Resource::new(names::CLUSTER_API_VERSION, "Machine", "machines")
    }

    pub(crate) fn machine_deployments() -> Resource {
        Resource::new(names::CLUSTER_API_VERSION, "MachineDeployment", "machinedeployments")
    }

    pub(crate) fn machine_pools() -> Resource {
        Resource::new(names::CLUSTER_API_VERSION, "MachinePool", "machinepools")
    }

    pub(crate) fn configs() -> Resource {
        Resource::new(names::BOOTSTRAP_API_VERSION, "KubeadmConfig", "kubeadmconfigs")
    }

    pub(crate) fn secrets() -> Resource {
        Resource::new("v1", "Secret", "secrets")
    }

    pub(crate) fn pods() -> Resource {
        Resource::new("v1", "Pod", "pods")
    }

    pub(crate) fn leases() -> Resource {
        Resource::new("coordination.k8s.io/v1", "Lease", "leases")
    }

    pub(crate) fn events() -> Resource {
        Resource::new("events.k8s.io/v1", "Event", "events")
    }

    pub(crate) fn within(&self, namespace: &str) -> Call {
        let ApiResource { group, version, plural, .. } = &self.0;
        let root = if group.is_empty() { Call::to("/api") } else { Call::to("/apis").at(group) };
        root.at(version).at("namespaces").at(namespace).at(plural)
    }

    pub(crate) fn object(&self, key: &Key) -> Call {
        self.within(&key.namespace).at(&key.name)
    }
}
