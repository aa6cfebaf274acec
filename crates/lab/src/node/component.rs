//! The four static pods of a control-plane node.

use serde_json::Value;

use crate::address::port;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    pub const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    pub fn pod_name(self, node: &str) -> String {
        format!("{}-{node}", self.name())
    }

    /// Its part of a `ClusterConfiguration`.
    pub fn settings(self, configuration: &Value) -> &Value {
        match self {
            Self::Etcd => &configuration["etcd"]["local"],
            Self::ApiServer => &configuration["apiServer"],
            Self::ControllerManager => &configuration["controllerManager"],
            Self::Scheduler => &configuration["scheduler"],
        }
    }
}

/// Where a process listens that would have `pod_port` on a real node.
pub(super) fn host_port(pod_port: u16, bind_port: u64) -> Option<u16> {
    match pod_port {
        _ if u64::from(pod_port) == bind_port => Some(port::API_SERVER),
        2379 => Some(port::ETCD_CLIENT),
        2381 => Some(port::ETCD_METRICS),
        10257 => Some(port::CONTROLLER_MANAGER),
        10259 => Some(port::SCHEDULER),
        _ => None,
    }
}
