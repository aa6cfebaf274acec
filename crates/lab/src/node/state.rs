//! What a node is doing. Its tasks coordinate by watching this one value.

use std::collections::BTreeSet;

use super::Component;
use crate::Fault;

/// How far kubeadm has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Booting(String),
    Failed(String),
    Done,
}

impl Default for Progress {
    fn default() -> Self {
        Self::Booting("Starting".into())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pod {
    /// Whether kubeadm has written its manifest.
    pub declared: bool,
    pub running: bool,
    pub ready: bool,
    pub starts: u32,
    pub last_exit_code: Option<i32>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub progress: Progress,
    pub faults: BTreeSet<Fault>,
    pub switched_off: bool,
    /// Whether kubeadm has given the kubelet its configuration.
    pub kubelet_configured: bool,
    pub kubelet_running: bool,
    pub pods: [Pod; 4],
}

impl State {
    pub fn pod(&self, component: Component) -> Pod {
        self.pods[component as usize]
    }

    pub fn pod_mut(&mut self, component: Component) -> &mut Pod {
        &mut self.pods[component as usize]
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    pub fn set_fault(&mut self, fault: Fault, present: bool) {
        if present {
            self.faults.insert(fault);
        } else {
            self.faults.remove(&fault);
        }
    }

    pub fn has_power(&self) -> bool {
        !self.switched_off && !self.has(Fault::PowerOff)
    }

    pub fn kubelet_may_run(&self) -> bool {
        self.kubelet_configured && self.has_power() && !self.has(Fault::KubeletDown)
    }

    pub fn may_run(&self, component: Component) -> bool {
        self.has_power()
            && match component {
                Component::Etcd => !self.has(Fault::EtcdDown),
                Component::ApiServer => !self.has(Fault::ApiserverDown),
                Component::ControllerManager | Component::Scheduler => true,
            }
    }

    /// Only a kubelet starts pods. On a real node the others start at once and crash until what they need is there;
    /// here they wait for it, which saves CPU.
    pub fn may_start(&self, component: Component) -> bool {
        let served = match component {
            Component::Etcd => true,
            Component::ApiServer => self.pod(Component::Etcd).ready || !self.pod(Component::Etcd).declared,
            Component::ControllerManager | Component::Scheduler => self.pod(Component::ApiServer).ready,
        };
        served && self.kubelet_may_run() && self.may_run(component)
    }

    /// Whether everything that may not run has stopped.
    pub fn faults_are_in_effect(&self) -> bool {
        (self.kubelet_may_run() || !self.kubelet_running)
            && Component::ALL.iter().all(|&it| self.may_run(it) || !self.pod(it).running)
    }
}
