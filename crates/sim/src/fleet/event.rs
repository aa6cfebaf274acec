//! What can happen to a fleet.

use std::sync::Arc;

use quorate_api::cluster_api::WorkerGroupStatus;
use quorate_api::control_plane::QuorateControlPlaneStatus;
use quorate_api::upgrade::QuorateUpgradeStatus;
use serde_json::{from_value, json};

use super::controller::{Fault, Watch};
use super::setup::{Release, Shape, flag, list};
use super::site::{Component, HealthFault, Site, edit, time, touch};
use super::world::{Actors, World};

#[derive(Clone, Debug)]
pub enum Event {
    Tick {
        seconds: i64,
        actors: Actors,
    },
    /// Arms a fault, which hits a later write.
    Fault(Fault),
    Crash {
        ticks: u8,
    },
    Stall {
        watch: Watch,
        ticks: u8,
    },
    /// `of_all` is `clusterctl move`; otherwise only the upgrade's is lost.
    LoseStatus {
        of_all: bool,
    },
    Edit(Edit),
    DeleteUpgrade,
    CreateUpgrade,
    /// One commit outdates every control plane.
    OutdateAll,
    /// It replaces any cluster of that name.
    Arrive(usize, Shape),
    Leave(usize),
    In(usize, Incident),
}

#[derive(Clone, Debug)]
pub enum Edit {
    TogglePause,
    Path(Vec<Release>),
    MaxConcurrent(usize),
}

/// Groups and hosts are picked by a number, modulo how many there are.
#[derive(Clone, Copy, Debug)]
pub enum Incident {
    Sicken {
        spot: Spot,
        flaps: bool,
    },
    /// Becomes unhealthy and recovers between two observations.
    Blip(Spot),
    Recover,
    LoseCapacity(usize),
    /// Each new host of the group comes up with an unhealthy node-critical pod.
    BreakImage(usize),
    LoseWorker(usize),
    TogglePause,
    ToggleWindow,
    ToggleSelection,
    /// Someone else takes the cluster to the next minor.
    Bump,
    /// Someone else undoes the last change to a group's version.
    Revert(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Spot {
    Node(usize, usize),
    NodePod(usize, usize),
    ClusterPod,
    KnownPod,
    Link,
}

impl World {
    pub fn apply(&mut self, event: &Event) {
        self.now += 2;
        let now = self.now;
        let said = match event {
            Event::Tick { seconds, actors } => return self.tick(*seconds, *actors),
            Event::Fault(fault) => return self.faults.push(*fault),
            Event::Crash { ticks } => return self.crash(*ticks),
            Event::Stall { watch, ticks } => return self.stall(*watch, *ticks),
            Event::LoseStatus { of_all } => Some(self.lose_status(*of_all)),
            Event::Edit(change) => self.edit_upgrade(change),
            Event::DeleteUpgrade => self.delete_upgrade(),
            Event::CreateUpgrade => self.upgrade.is_none().then(|| {
                self.create_upgrade();
                "The user creates the upgrade again".to_owned()
            }),
            Event::OutdateAll => {
                for site in self.sites.iter_mut().flatten() {
                    site.renewed = now - now % 1000;
                    site.edit_control_plane().spec.rollout.after = Some(time(now));
                }
                Some("One commit outdates every control plane".to_owned())
            }
            Event::Arrive(index, shape) => {
                self.now += 1000;
                let mut site = Site::new(*index, shape, self.now);
                site.notes.is_newcomer = true;
                site.notes.was_changed_unseen = self.caches_lag();
                site.notes.may_be_taken_for_namesake = self.caches_lag() && self.has_cached(*index);
                let old = self.sites[*index].replace(site);
                Some(format!("Cluster c{index} is {}created: {shape}", old.map_or("", |_| "deleted and ")))
            }
            Event::Leave(index) => self.sites[*index].take().map(|_| format!("Cluster c{index} is deleted")),
            Event::In(index, incident) => self.befall(*index, *incident).map(|said| format!("In c{index}, {said}")),
        };
        if let Some(said) = said {
            self.say(|| said);
        }
    }

    fn lose_status(&mut self, of_all: bool) -> String {
        if let Some(upgrade) = self.upgrade.as_mut().map(Arc::make_mut) {
            touch(&mut upgrade.metadata);
            upgrade.status = QuorateUpgradeStatus::default();
        }
        self.note_lost_status(of_all);
        if !of_all {
            return "The upgrade's status is lost".to_owned();
        }
        for site in self.sites.iter_mut().flatten() {
            site.edit_control_plane().status = QuorateControlPlaneStatus::default();
            for object in site.groups.iter_mut().map(|group| Arc::make_mut(&mut group.object)) {
                touch(&mut object.metadata);
                object.status = WorkerGroupStatus::default();
            }
        }
        self.crash(0);
        "All has moved to another management cluster, with no status".to_owned()
    }

    fn edit_upgrade(&mut self, change: &Edit) -> Option<String> {
        let upgrade = Arc::make_mut(self.upgrade.as_mut()?);
        let (order, old_target) = (&mut self.order.clone(), self.order.target());
        let said = match change {
            Edit::TogglePause => {
                order.is_paused ^= true;
                format!("paused to {}", order.is_paused)
            }
            Edit::Path(path) => {
                order.path.clone_from(path);
                format!("path to {}", list(path))
            }
            Edit::MaxConcurrent(limit) => {
                order.max_concurrent = *limit;
                format!("maxConcurrent to {limit}")
            }
        };
        edit(&mut upgrade.metadata);
        (upgrade.spec, self.order) = (order.spec(), order.clone());
        self.note_edit(matches!(change, Edit::Path(_)), old_target);
        Some(format!("The user sets the upgrade's {said}"))
    }

    fn delete_upgrade(&mut self) -> Option<String> {
        let metadata = &mut Arc::make_mut(self.upgrade.as_mut()?).metadata;
        edit(metadata);
        metadata.deletion_timestamp = Some(time(self.now));
        self.upgrade.take_if(|upgrade| upgrade.metadata.finalizers.is_empty());
        self.sites.iter_mut().flatten().for_each(Site::note_let_go);
        Some("The user deletes the upgrade".to_owned())
    }

    fn befall(&mut self, index: usize, incident: Incident) -> Option<String> {
        let (now, caches_lag) = (self.now, self.caches_lag());
        let site = self.sites[index].as_mut()?;
        let count = site.groups.len();
        site.revision += 1;
        site.notes.was_changed_unseen |= caches_lag
            && matches!(
                incident,
                Incident::ToggleWindow | Incident::ToggleSelection | Incident::Bump | Incident::Revert(_)
            );
        let said = match incident {
            Incident::Sicken { spot, flaps } => {
                let (health_fault, name) = site.health_fault(spot)?;
                health_fault.flaps = flaps;
                health_fault.set(true, now);
                format!("{name} {}", if flaps { "begins to flap" } else { "fails" })
            }
            Incident::Blip(spot) => {
                let (health_fault, name) = site.health_fault(spot).filter(|(health_fault, _)| !health_fault.is_on)?;
                health_fault.set(true, now - 1);
                health_fault.set(false, now);
                format!("{name} fails for a moment")
            }
            Incident::Recover => {
                site.groups.iter_mut().for_each(|group| (group.lacks_capacity, group.has_bad_image) = (false, false));
                for health_fault in site.health_faults() {
                    health_fault.flaps = false;
                    health_fault.set(false, now);
                }
                "everything recovers".to_owned()
            }
            Incident::LoseCapacity(group) => {
                site.groups[group % count].lacks_capacity = true;
                format!("no new host of {} will boot", site.groups[group % count].name)
            }
            Incident::BreakImage(group) => {
                site.groups[group % count].has_bad_image = true;
                format!("every new host of {} will have an unhealthy pod", site.groups[group % count].name)
            }
            Incident::LoseWorker(group) => {
                let group = site.groups.get_mut(1 + group % (count - 1).max(1)).filter(|it| !it.hosts.is_empty())?;
                format!("{} vanishes", group.hosts.remove(0).name())
            }
            Incident::TogglePause => {
                site.edit_cluster().spec.paused ^= true;
                format!("the user sets spec.paused to {}", site.is_paused())
            }
            Incident::ToggleWindow => {
                let day = (time(now) + jiff::SignedDuration::from_hours(72)).strftime("%a").to_string();
                let later = json!([{"days": [day], "start": "00:00", "end": "01:00", "timeZone": "UTC"}]);
                let windows = if site.is_outside_window() { Vec::new() } else { from_value(later).unwrap() };
                site.edit_control_plane().spec.rollout.windows = windows;
                format!("the window {}", if site.is_outside_window() { "closes" } else { "opens" })
            }
            Incident::ToggleSelection => {
                let labels = &mut site.edit_cluster().metadata.labels;
                if labels.remove("selected").is_none() {
                    labels.extend(flag("selected"));
                }
                site.note_let_go();
                format!("the user sets the label that the upgrade selects to {}", site.is_selected())
            }
            Incident::Bump => {
                let (component, release) = (site.lead(), site.release(site.lead()));
                let is_level = site.groups.iter().all(|group| group.release == release && !group.is_between_versions());
                is_level.then(|| self.set_by_other(index, component, Release(release.minor() * 2 + 2)))?
            }
            Incident::Revert(group) => {
                let (component, group) = (Component::Group(group % count), &site.groups[group % count]);
                let former = Some(group.former).filter(|former| site.topology.is_none() && *former != group.release)?;
                self.set_by_other(index, component, former)
            }
        };
        self.sites[index].as_mut()?.show_nodes();
        Some(said)
    }

    fn set_by_other(&mut self, index: usize, component: Component, release: Release) -> String {
        self.note_foreign_version(index, component, release);
        let site = self.sites[index].as_mut().unwrap();
        site.set_release(component, release);
        format!("someone else sets {} to {release}", site.describe(component))
    }
}

impl Site {
    fn health_fault(&mut self, spot: Spot) -> Option<(&mut HealthFault, String)> {
        Some(match spot {
            Spot::ClusterPod => (&mut self.pod, "a cluster-critical pod".to_owned()),
            Spot::KnownPod => (&mut self.known_pod, "the known pod".to_owned()),
            Spot::Link => (&mut self.link, "the connection".to_owned()),
            Spot::Node(group, host) | Spot::NodePod(group, host) => {
                let count = self.groups.len();
                let hosts = &mut self.groups[group % count].hosts;
                let count = hosts.len().max(1);
                let host = hosts.get_mut(host % count).filter(|host| host.has_joined)?;
                let name = host.name().to_owned();
                if matches!(spot, Spot::Node(..)) {
                    (&mut host.node, format!("Node {name}"))
                } else {
                    (&mut host.pod, format!("a node-critical pod on {name}"))
                }
            }
        })
    }

    pub fn health_faults(&mut self) -> impl Iterator<Item = &mut HealthFault> {
        let hosts = self.groups.iter_mut().flat_map(|group| &mut group.hosts);
        hosts.flat_map(|host| [&mut host.node, &mut host.pod]).chain([
            &mut self.pod,
            &mut self.known_pod,
            &mut self.link,
        ])
    }

    pub fn show_nodes(&mut self) {
        let hosts = self.groups.iter_mut().flat_map(|group| &mut group.hosts);
        hosts.filter(|host| host.has_joined).for_each(super::site::Host::show_node);
    }
}
