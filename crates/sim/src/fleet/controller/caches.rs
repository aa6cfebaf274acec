//! The watch caches. Each is current, unless its watch has stalled.

use std::sync::Arc;

use quorate_api::cluster_api::{Cluster, WorkerGroup};
use quorate_api::control_plane::ControlPlane;
use quorate_api::upgrade::Upgrade;
use quorate_api::validation::Scope;

use crate::fleet::site::Site;
use crate::fleet::world::{MAX_CLUSTERS, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    Upgrades,
    Clusters,
    ControlPlanes,
    Groups,
}

type Groups = Vec<(Scope, Arc<WorkerGroup>)>;

/// The stale contents of the caches whose watches have stalled.
#[derive(Default)]
pub struct Caches {
    /// How many more ticks each watch stalls for.
    ticks: [u8; 4],
    upgrade: Option<Arc<Upgrade>>,
    clusters: [Option<Arc<Cluster>>; MAX_CLUSTERS],
    control_planes: [Option<Arc<ControlPlane>>; MAX_CLUSTERS],
    groups: [Groups; MAX_CLUSTERS],
}

fn groups(site: &Site) -> Groups {
    site.groups[1..].iter().map(|group| (group.scope(), group.object.clone())).collect()
}

/// A reply goes into the cache only in place of an older copy of the same object.
macro_rules! absorb {
    ($known:expr, $reply:expr) => {
        if let Some(known) = $known.filter(|known| known.metadata.uid == $reply.metadata.uid) {
            *known = $reply.clone();
        }
    };
}

impl World {
    fn is_stalled(&self, watch: Watch) -> bool {
        self.caches.ticks[watch as usize] > 0
    }

    pub fn caches_lag(&self) -> bool {
        self.caches.ticks != [0; 4]
    }

    pub fn has_cached(&self, index: usize) -> bool {
        let Caches { clusters, control_planes, groups, .. } = &self.caches;
        clusters[index].is_some() || control_planes[index].is_some() || !groups[index].is_empty()
    }

    pub fn stall(&mut self, watch: Watch, ticks: u8) {
        self.say(|| format!("The watch of {watch:?} stalls for {ticks} ticks"));
        match watch {
            Watch::Upgrades => self.caches.upgrade = self.cached_upgrade(),
            Watch::Clusters => self.caches.clusters = std::array::from_fn(|it| self.cached_cluster(it)),
            Watch::ControlPlanes => {
                self.caches.control_planes = std::array::from_fn(|it| self.cached_control_plane(it))
            }
            Watch::Groups => self.caches.groups = std::array::from_fn(|it| self.cached_groups(it)),
        }
        self.caches.ticks[watch as usize] = ticks;
    }

    pub(super) fn age_caches(&mut self) {
        if self.caches_lag() {
            self.caches.ticks = self.caches.ticks.map(|ticks| ticks.saturating_sub(1));
            if !self.caches_lag() {
                self.say(|| "The watches catch up".to_owned());
                self.catch_up();
            }
        }
    }

    pub fn catch_up(&mut self) {
        self.caches = Caches::default();
        self.sites.iter_mut().flatten().for_each(|site| site.notes.was_changed_unseen = false);
    }

    pub(super) fn cached_upgrade(&self) -> Option<Arc<Upgrade>> {
        if self.is_stalled(Watch::Upgrades) { &self.caches.upgrade } else { &self.upgrade }.clone()
    }

    pub(super) fn cached_cluster(&self, index: usize) -> Option<Arc<Cluster>> {
        if self.is_stalled(Watch::Clusters) {
            return self.caches.clusters[index].clone();
        }
        Some(self.sites[index].as_ref()?.cluster.clone())
    }

    pub(super) fn cached_control_plane(&self, index: usize) -> Option<Arc<ControlPlane>> {
        if self.is_stalled(Watch::ControlPlanes) {
            return self.caches.control_planes[index].clone();
        }
        Some(self.sites[index].as_ref()?.control_plane.clone())
    }

    pub(super) fn cached_groups(&self, index: usize) -> Groups {
        if self.is_stalled(Watch::Groups) {
            return self.caches.groups[index].clone();
        }
        self.sites[index].as_ref().map(groups).unwrap_or_default()
    }

    pub(super) fn absorb_upgrade(&mut self) {
        if let Some(reply) = &self.upgrade {
            absorb!(self.caches.upgrade.as_mut(), reply);
        }
    }

    /// Updates the cache with the live object that holds one scope's version.
    pub(super) fn absorb(&mut self, index: usize, scope: &Scope) {
        let Some(site) = &self.sites[index] else { return };
        match scope {
            Scope::Cluster => absorb!(self.caches.clusters[index].as_mut(), site.cluster),
            Scope::ControlPlane => absorb!(self.caches.control_planes[index].as_mut(), site.control_plane),
            _ => {
                let Some(group) = site.groups.iter().find(|group| group.scope() == *scope) else { return };
                let known = self.caches.groups[index].iter_mut().find(|(own, _)| own == scope);
                absorb!(known.map(|(_, known)| known), group.object);
            }
        }
    }
}
