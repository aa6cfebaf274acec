//! What the controller observes of a cluster.

use quorate_api::control_plane::Validation;
use quorate_api::validation::{self, Failure, Inventory};
use quorate_workload_cluster::validation::{ClusterState, UnhealthyPod, validate};

use super::setup::{Kind, flag};
use super::site::{HealthFault, Site};

/// The watches of one cluster's Nodes and pods.
pub struct ValidationWatch {
    /// The watched cluster's UID. The watch's credentials do not work for a later cluster of the same name.
    uid: String,
    last_observed: i64,
}

impl Site {
    pub fn inventory(&self) -> Inventory {
        let groups = self.groups.iter().map(|group| validation::Group {
            scope: group.scope(),
            desired: group.replicas,
            nodes: group.object.status.node_refs.iter().map(|node| node.name.clone()).collect(),
        });
        let hosts = self.groups.iter().filter(|group| group.kind != Kind::Pool).flat_map(|group| &group.hosts);
        Inventory { groups: groups.collect(), machines: hosts.map(|host| host.object.clone()).collect() }
    }
}

impl ValidationWatch {
    pub fn start(site: &Site, now: i64) -> ValidationWatch {
        ValidationWatch { uid: site.cluster.metadata.uid.clone(), last_observed: now }
    }

    /// What is wrong now, and what has come and gone since the last observation.
    pub fn failures(&mut self, site: &Site, inventory: &Inventory, settings: &Validation, now: i64) -> Vec<Failure> {
        let last_observed = std::mem::replace(&mut self.last_observed, now);
        let shows = |health_fault: &HealthFault| health_fault.is_on || health_fault.began > last_observed;
        if shows(&site.link) || self.uid != site.cluster.metadata.uid {
            return validate(inventory, Err("no answer"), &settings.ignore);
        }
        let mut seen = ClusterState::default();
        let mut unhealthy = |name: String, node: Option<&str>, label| {
            let (is_cluster_critical, node) = (node.is_none(), node.map(str::to_owned));
            let pod = UnhealthyPod { is_cluster_critical, node, labels: flag(label), trouble: "is pending" };
            seen.unhealthy_pods.insert(("kube-system".to_owned(), name), pod);
        };
        for (health_fault, name) in [(&site.pod, "dns"), (&site.known_pod, "known")] {
            if shows(health_fault) {
                unhealthy(name.to_owned(), None, name);
            }
        }
        for host in site.groups.iter().flat_map(|group| &group.hosts).filter(|host| host.has_joined) {
            if shows(&host.pod) {
                unhealthy(format!("cni-{}", host.name()), Some(host.name()), "cni");
            }
            seen.nodes.insert(host.name().to_owned(), !shows(&host.node));
        }
        for host in site.groups[0].hosts.iter().filter(|host| host.has_joined) {
            let pods = ["kube-apiserver-", "kube-controller-manager-", "kube-scheduler-"];
            seen.static_pods.extend(pods.map(|pod| [pod, host.name()].concat()));
        }
        validate(inventory, Ok(&seen), &settings.ignore)
    }
}
