//! What Cluster API and the infrastructure do to a cluster in one tick.

use std::collections::BTreeSet;
use std::sync::Arc;

use quorate_api::cluster_api::{NodeRef, WorkerGroupStatus};
use quorate_api::control_plane::VersionCount;

use super::setup::Kind;
use super::site::{Component, Group, Host, Site, time, touch};
use super::world::World;

impl World {
    pub fn run_cluster_api(&mut self, index: usize) {
        let Some(site) = self.sites[index].as_mut().filter(|site| !site.is_paused()) else { return };
        let (now, mut news) = (self.now, Vec::new());
        // First, so that a status lags one tick behind its Machines.
        let has_shown = site.groups[1..].iter_mut().fold(false, |any, group| group.show_status() | any);
        if let Some((component, release)) = site.topology_step() {
            site.set_release(component, release);
            news.push(format!("its topology sets {} to {release}", site.describe(component)));
        }
        let (control_plane, mut drained) = (&site.groups[0], Vec::new());
        let joinable = (!control_plane.is_between_versions()).then_some(control_plane.release.minor());
        for (number, group) in site.groups.iter_mut().enumerate() {
            for host in group.hosts.iter_mut().filter(|host| !host.has_joined && !group.lacks_capacity) {
                host.join();
                host.pod.set(group.has_bad_image, now);
                news.push(format!("{} joins", host.name()));
                site.revision += u64::from(number == 0);
            }
            for host in group.hosts.extract_if(.., |host| host.is_leaving() && !host.is_hooked()) {
                news.push(format!("{} is drained and gone", host.name()));
                drained.push((number, host));
            }
            if number > 0 {
                news.extend(group.replace(joinable == Some(group.release.minor()), now));
            }
        }
        self.progress += news.len() + usize::from(has_shown);
        for line in news {
            self.say(|| format!("  c{index}: {line}"));
        }
        for (group, host) in drained {
            self.check_drain(index, group, &host);
        }
    }
}

impl Site {
    fn topology_step(&self) -> Option<(Component, super::setup::Release)> {
        if self.groups.iter().any(Group::is_between_versions) {
            return None;
        }
        let release = self.topology?;
        Some((Component::Group(self.groups.iter().position(|group| group.release < release)?), release))
    }
}

impl Group {
    /// A rolling update with a surge of one. kubeadm joins no worker of another minor than the control plane's.
    fn replace(&mut self, can_join: bool, now: i64) -> Option<String> {
        let release = self.release;
        let current = || self.hosts.iter().filter(|host| host.release == release && !host.is_leaving());
        let is_old = |host: &Host| host.release != release && !host.is_leaving();
        let old = self.hosts.iter().filter(|host| is_old(host)).count();
        let (count, available) = (current().count(), current().filter(|host| host.is_ready()).count() + old);
        let victim = self.hosts.iter_mut().filter(|host| is_old(host)).min_by_key(|host| host.is_ready());
        if available > self.replicas
            && let Some(victim) = victim
        {
            Arc::make_mut(&mut victim.object).metadata.deletion_timestamp = Some(time(now));
            return Some(format!("{} is deleted", victim.name()));
        }
        (can_join && count < self.replicas && self.hosts.len() <= self.replicas)
            .then(|| format!("{} is created", self.add_worker(now).name()))
    }

    /// Returns whether the status has changed.
    pub fn show_status(&mut self) -> bool {
        let releases: BTreeSet<_> = self.hosts.iter().map(|host| host.release).collect();
        let nodes = self.hosts.iter().filter(|host| self.kind == Kind::Pool && host.has_joined);
        let status = WorkerGroupStatus {
            node_refs: nodes.map(|host| NodeRef { name: host.name().to_owned() }).collect(),
            observed_generation: self.object.metadata.generation,
            replicas: self.hosts.len().try_into().unwrap(),
            up_to_date_replicas: self.hosts.iter().filter(|host| host.release == self.release).count().try_into().ok(),
            versions: releases.iter().map(|it| VersionCount { version: it.to_string(), replicas: None }).collect(),
        };
        let is_news = status != self.object.status;
        if is_news {
            let object = Arc::make_mut(&mut self.object);
            touch(&mut object.metadata);
            object.status = status;
        }
        is_news
    }
}
