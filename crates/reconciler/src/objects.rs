//! What is read from the management cluster for one pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use quorate_api::cluster_api::{Cluster, InfraMachine, InfraTemplate, KubeadmConfig, Machine};
use quorate_api::condition::{MachineCondition, Status};
use quorate_api::control_plane::ControlPlane;
use quorate_api::health::{Expected, ObservationScope};
use quorate_api::kubeadm::KubeadmConfigSpec;
use quorate_api::meta::Meta;
use quorate_api::names::annotation;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Objects {
    pub control_plane: Arc<ControlPlane>,
    pub cluster: Option<Arc<Cluster>>,
    /// Every Machine with the cluster's control-plane labels, whoever controls it. So too the next two, which also
    /// hold the parts that those Machines name.
    pub machines: Vec<Arc<Machine>>,
    pub configs: Vec<Arc<KubeadmConfig>>,
    pub infra_machines: Vec<InfraMachine>,
    pub template: Template,
    pub secrets: BTreeMap<SecretKind, Secret>,
    pub dry_run: DryRun,
    /// Read only when [`Objects::needs_workers`].
    pub workers: Workers,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Template {
    Found(Arc<InfraTemplate>),
    Missing,
    /// No such kind is installed.
    KindUnknown,
    Unreadable(String),
}

/// The bootstrap provider's answer to a strict dry run of the KubeadmConfig in both its forms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DryRun {
    /// The specs as the server would store them, defaults included.
    Accepted {
        init: Arc<KubeadmConfigSpec>,
        join: Arc<KubeadmConfigSpec>,
    },
    Refused(Refusal),
    /// It gave no verdict; the text says why.
    Failed(String),
}

/// The API server's own words, which may quote a secret.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub message: String,
    /// Each field and what is wrong with it.
    pub causes: Vec<(String, String)>,
}

impl std::fmt::Debug for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Refusal(..)")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SecretKind {
    Ca,
    EtcdCa,
    ProxyCa,
    ServiceAccount,
    /// The API servers' client certificate for etcd, from a user who keeps the etcd CA's key.
    EtcdClient,
    Kubeconfig,
}

impl SecretKind {
    pub const ALL: [SecretKind; 6] =
        [Self::Ca, Self::EtcdCa, Self::ProxyCa, Self::ServiceAccount, Self::EtcdClient, Self::Kubeconfig];

    pub fn suffix(self) -> &'static str {
        match self {
            SecretKind::Ca => "-ca",
            SecretKind::EtcdCa => "-etcd",
            SecretKind::ProxyCa => "-proxy",
            SecretKind::ServiceAccount => "-sa",
            SecretKind::EtcdClient => "-apiserver-etcd-client",
            SecretKind::Kubeconfig => "-kubeconfig",
        }
    }

    pub fn name(self, cluster: &str) -> String {
        format!("{cluster}{}", self.suffix())
    }
}

/// What is known of a Secret. Its keys never come this far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Secret {
    pub metadata: Meta,
    /// Its type says that Cluster API may own it.
    pub managed: bool,
    pub has_key: bool,
    /// Why it cannot be used.
    pub fault: Option<String>,
    /// When its certificate expires.
    pub expires: Option<Timestamp>,
    /// Identifies the CA certificates that the cluster CA's Secret holds, or that the kubeconfig trusts.
    pub ca_fingerprint: Option<u64>,
    /// It is a CA whose key belongs to a later certificate than the first. We can sign with it, but kubeadm cannot.
    pub signer_is_not_first: bool,
}

/// The cluster's other Machines, and its MachinePools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Workers {
    pub count: usize,
    /// One has bootstrap data or a host, which it gets only from a cluster that has started.
    pub any_booted: bool,
}

impl Objects {
    /// Workers matter only to a control plane that is being deleted, or might be about to start.
    pub fn needs_workers(control_plane: &ControlPlane, machines: &[Arc<Machine>]) -> bool {
        control_plane.metadata.is_deleting() || machines.is_empty()
    }

    pub fn is_paused(&self) -> bool {
        self.control_plane.metadata.has_annotation(annotation::PAUSED)
            || self.cluster.as_ref().is_some_and(|cluster| cluster.spec.paused)
    }

    /// Whether a stored status says that the cluster has started.
    pub fn recorded_as_initialized(&self) -> bool {
        self.control_plane.status.is_initialized()
            || self.cluster.as_ref().is_some_and(|cluster| cluster.status.initialization.control_plane_initialized)
    }

    pub fn config_of(&self, machine: &Machine) -> Option<&KubeadmConfig> {
        let name = machine.config_name()?;
        self.configs.iter().find(|config| config.metadata.name == name).map(AsRef::as_ref)
    }

    pub fn infra_of(&self, machine: &Machine) -> Option<&InfraMachine> {
        let wanted = &machine.spec.infrastructure_ref;
        let is_it = |infra: &&InfraMachine| {
            infra.metadata.name == wanted.name && infra.kind.kind == wanted.kind && infra.kind.group == wanted.api_group
        };
        self.infra_machines.iter().find(is_it)
    }

    /// What to look for in the workload cluster.
    pub fn observation_scope(&self) -> ObservationScope {
        // A certificate takes a tunnel of its own. After a release there is time for that, and no step to delay.
        let is_lull = self.machines.iter().any(|machine| machine.is_released());
        let is_asked = |machine: &&Arc<Machine>| {
            let serves = machine.status.conditions.status(MachineCondition::APIServerPodHealthy.as_str());
            serves == Status::True || (is_lull && serves == Status::Unknown)
        };
        let certificates = self.machines.iter().filter(is_asked).filter_map(|machine| {
            Some((machine.node_name()?.to_owned(), self.config_without_expiry(machine)?.spec.api_server_port()))
        });
        let required = &self.control_plane.spec.rollout.required_static_pods;
        let pods_of = |machine: &Arc<Machine>| {
            required.iter().filter_map(|pod| crate::brakes::static_pods::full_name(pod, machine)).collect::<Vec<_>>()
        };
        ObservationScope {
            nodes: self.machines.iter().filter_map(|machine| Some(machine.node_name()?.to_owned())).collect(),
            addons: crate::addons::to_look_at(self),
            certificates: certificates.collect(),
            pods: self.machines.iter().flat_map(pods_of).collect(),
            heeded: self.heeded_nodes(),
        }
    }

    /// A Node that is not yet a Machine's, or whose Machine was released, changes often and ends no wait.
    fn heeded_nodes(&self) -> Option<Vec<String>> {
        let kept = self.machines.iter().filter(|machine| !machine.is_released());
        let nodes: Vec<_> = kept.filter_map(|machine| Some(machine.node_name()?.to_owned())).collect();
        (self.recorded_as_initialized() && nodes.len() < self.machines.len()).then_some(nodes)
    }

    /// What to look for on behalf of a [`Forecast`](crate::Forecast), which needs the add-ons before they are due.
    pub fn scope_for_forecast(&self) -> ObservationScope {
        ObservationScope { addons: crate::addons::managed(self), certificates: Vec::new(), ..self.observation_scope() }
    }

    pub(crate) fn config_without_expiry(&self, machine: &Machine) -> Option<&KubeadmConfig> {
        let config = self.config_of(machine).filter(|_| !machine.is_deleting());
        config.filter(|config| !config.metadata.has_annotation(annotation::CERTIFICATES_EXPIRY))
    }

    /// What the workload cluster should hold, for its assessment.
    pub fn expected(&self) -> Expected<'_> {
        // Where neither the Machine nor a config asks for the taint, its absence is no fault.
        let tainted = |machine: &Machine| {
            machine.taints_node() || self.config_of(machine).is_some_and(|config| config.spec.taints_node())
        };
        Expected {
            machines: self.machines.iter().map(|machine| (machine.as_ref(), tainted(machine))).collect(),
            stacked_etcd: self.control_plane.spec.has_stacked_etcd(),
            initialized: self.recorded_as_initialized(),
        }
    }
}
