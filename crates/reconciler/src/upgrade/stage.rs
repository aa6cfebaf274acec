//! Where one cluster stands on a path, read from the cluster alone.

use std::sync::Arc;

use jiff::Timestamp;
use quorate_api::cluster_api::{Cluster, Reference, WorkerGroup};
use quorate_api::control_plane::{ControlPlane, VersionCount};
use quorate_api::upgrade::{PathEntry, QuorateUpgradeSpec};
use quorate_api::validation::Scope;
use quorate_api::version::Version;

use crate::{Wait, may_start};

/// A kubelet may be three minors behind the API server.
pub(super) fn is_beyond_skew(kubelet: &Version, api_server: &Version) -> bool {
    api_server.minor() > kubelet.minor().next().next().next()
}

#[derive(Clone, Debug)]
pub struct Subject {
    pub cluster: Arc<Cluster>,
    pub control_plane: Option<Arc<ControlPlane>>,
    /// In order of name.
    pub groups: Vec<(Scope, Arc<WorkerGroup>)>,
}

/// A version to write. The scope `Cluster` is its topology.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub scope: Scope,
    /// As it is stored. The write fails if it is no longer so.
    pub from: String,
    pub to: Version,
    pub template: Option<Reference>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The path cannot be applied to it; the text says why.
    Unfit(String),
    /// Cluster API, or the control plane's own controller, is replacing Machines.
    Rolling(Scope, Version),
    /// Any one of these may come next.
    Due(Vec<Change>),
    AtTarget,
}

/// A path that is known to rise, a minor at most at a time.
pub struct Path<'a> {
    entries: Vec<(Version, &'a PathEntry)>,
    pub target: Version,
    skips_worker_minors: bool,
}

impl<'a> Path<'a> {
    pub fn of(spec: &'a QuorateUpgradeSpec) -> Result<Path<'a>, String> {
        let mut entries: Vec<(Version, &PathEntry)> = Vec::new();
        for (index, entry) in spec.path.iter().enumerate() {
            let version: Version =
                entry.version.parse().map_err(|error| format!("spec.path[{index}].version: {error}"))?;
            match entries.last() {
                Some((last, _)) if version <= *last => {
                    return Err(format!(
                        "spec.path[{index}]: {version} is not above {last}: list versions lowest first"
                    ));
                }
                Some((last, _)) if version.minor() > last.minor().next() => {
                    return Err(format!(
                        "spec.path[{index}]: {version} skips a minor: add a {} version before it",
                        last.minor().next()
                    ));
                }
                _ => entries.push((version, entry)),
            }
        }
        let target = entries.last().ok_or("spec.path is empty: list at least the target")?.0.clone();
        Ok(Path { entries, target, skips_worker_minors: spec.skip_worker_minors })
    }

    pub fn contains(&self, version: &Version) -> bool {
        self.entry(version).is_some()
    }

    fn entry(&self, version: &Version) -> Option<&'a PathEntry> {
        self.entries.iter().find(|(own, _)| own == version).map(|(_, entry)| *entry)
    }

    pub fn stage(&self, subject: &Subject) -> Stage {
        let (Some(control_plane), Some(version)) = (&subject.control_plane, subject.version_of(&Scope::ControlPlane))
        else {
            return Stage::Unfit("it has no QuorateControlPlane: leave it out of spec.clusterSelector".to_owned());
        };
        let topology = subject.version_of(&Scope::Cluster);
        let lead = topology.clone().unwrap_or_else(|| version.clone());
        let next = self.entries.iter().map(|(own, _)| own).find(|own| **own > lead);
        if lead > self.target {
            return Stage::Unfit(format!(
                "it is at {lead}, and a downgrade is refused: mend spec.path, or leave it out of spec.clusterSelector"
            ));
        }
        if next.is_some_and(|next| next.minor() > lead.minor().next()) {
            return Stage::Unfit(format!("it is at {lead}: begin spec.path with a {} version", lead.minor().next()));
        }

        let names_template =
            |entry: &PathEntry| entry.control_plane_template.is_some() || entry.worker_template.is_some();
        if topology.is_some() && self.entries.iter().any(|(own, entry)| *own > lead && names_template(entry)) {
            return Stage::Unfit(
                "its machine templates come from its ClusterClass: give it a QuorateUpgrade that names none".to_owned(),
            );
        }
        // A group comes first, so that its hooks are served even while the control plane is being repaired.
        let versioned =
            || subject.groups.iter().filter_map(|(scope, group)| Some((scope, group, subject.version_of(scope)?)));
        if let Some((scope, _, own)) = versioned().find(|(_, group, own)| !has_rolled(group, own)) {
            return Stage::Rolling(scope.clone(), own);
        }
        let status = &control_plane.status;
        // Unlike `replicas`, the versions leave out a Machine whose deletion hangs.
        let running = status.versions.iter().try_fold(0_i32, |sum, count| sum.checked_add(count.replicas?));
        let counts = [running.or(status.replicas), status.up_to_date_replicas]
            .map(|count| count.and_then(|count| usize::try_from(count).ok()));
        if version != lead || !all_run(&status.versions, &lead) || counts != [Some(control_plane.spec.replicas()); 2] {
            return Stage::Rolling(Scope::ControlPlane, lead);
        }
        let must_follow = |own: &Version| match next {
            None => true,
            Some(next) => (self.contains(&lead) && !self.skips_worker_minors) || is_beyond_skew(own, next),
        };
        let behind = versioned()
            .filter(|(_, group, own)| *own < lead && is_ours_to_move(group, topology.is_some()) && must_follow(own));
        let changes: Vec<Change> = behind.map(|(scope, ..)| self.change(subject, scope, &lead)).collect();
        let of_topology =
            versioned().find(|(_, group, own)| *own < lead && !is_ours_to_move(group, topology.is_some()));
        match (of_topology, next) {
            (Some((scope, ..)), _) => Stage::Rolling(scope.clone(), lead.clone()),
            _ if !changes.is_empty() => Stage::Due(changes),
            (_, Some(next)) => Stage::Due(vec![self.change(
                subject,
                &if topology.is_some() { Scope::Cluster } else { Scope::ControlPlane },
                next,
            )]),
            (_, None) => Stage::AtTarget,
        }
    }

    fn change(&self, subject: &Subject, scope: &Scope, to: &Version) -> Change {
        let from = subject.stored_version(scope).unwrap_or_default().to_owned();
        Change {
            scope: scope.clone(),
            from,
            to: to.clone(),
            template: self.entry(to).and_then(|entry| subject.template(scope, entry)),
        }
    }

    /// The machine templates that the rest of its way may need.
    pub fn templates(&self, subject: &Subject) -> Vec<Reference> {
        let scopes = || subject.groups.iter().map(|(scope, _)| scope).chain([&Scope::ControlPlane]);
        let needs = self.entries.iter().flat_map(|(version, entry)| {
            let behind = scopes().filter(move |scope| subject.version_of(scope).is_some_and(|own| own < *version));
            behind.filter_map(|scope| subject.template(scope, entry))
        });
        needs.collect()
    }
}

/// A topology moves its own groups, and a cluster that has one may have others beside them.
fn is_ours_to_move(group: &WorkerGroup, has_topology: bool) -> bool {
    !(has_topology && group.metadata.labels.contains_key("topology.cluster.x-k8s.io/owned"))
}

fn all_run(versions: &[VersionCount], wanted: &Version) -> bool {
    !versions.is_empty()
        && versions.iter().all(|count| count.version.parse().is_ok_and(|own| wanted.is_same_release(&own)))
}

/// Only its versions count, so that a group which is merely scaling is no roll.
fn has_rolled(group: &WorkerGroup, version: &Version) -> bool {
    let status = &group.status;
    if status.versions.is_empty() {
        status.observed_generation == group.metadata.generation
            && status.up_to_date_replicas.is_none_or(|count| count >= status.replicas)
    } else {
        all_run(&status.versions, version)
    }
}

impl Subject {
    pub fn name(&self) -> &str {
        &self.cluster.metadata.name
    }

    /// Why its control plane would not start to roll. A version that was written then would keep Cluster API from
    /// adding and healing workers.
    pub(super) fn hold(&self, now: Timestamp) -> Option<Wait> {
        may_start(self.control_plane.as_ref()?, now).err()
    }

    pub fn group(&self, scope: &Scope) -> Option<&WorkerGroup> {
        self.groups.iter().find(|(own, _)| own == scope).map(|(_, group)| group.as_ref())
    }

    fn stored_version(&self, scope: &Scope) -> Option<&str> {
        match scope {
            Scope::Cluster => self.cluster.spec.topology.as_ref().map(|topology| topology.version.as_str()),
            Scope::ControlPlane => self.control_plane.as_ref().map(|it| it.spec.version.as_str()),
            group => self.group(group)?.spec.template.spec.version.as_deref(),
        }
    }

    /// The version that its spec asks for.
    pub fn version_of(&self, scope: &Scope) -> Option<Version> {
        self.stored_version(scope)?.parse().ok()
    }

    /// Whether a key of `groupTemplates` names one of its groups.
    pub(super) fn has_group(&self, key: &str) -> bool {
        let names = [key.to_owned(), format!("{}-{key}", self.name())];
        names.into_iter().any(|name| self.takes_hooks(&Scope::MachineDeployment(name)))
    }

    /// Whether some part still runs a version below the one that is asked of it. The one that a stage names may be empty.
    pub(super) fn is_between_versions(&self) -> bool {
        let topology = self.version_of(&Scope::Cluster);
        let lags = |scope: &Scope, running: &[VersionCount], follows_topology: bool| {
            let Some(own) = self.version_of(scope) else { return false };
            let is_due = follows_topology && topology.as_ref().is_some_and(|topology| own < *topology);
            is_due || (!running.is_empty() && !all_run(running, &own))
        };
        self.control_plane.as_ref().is_some_and(|it| lags(&Scope::ControlPlane, &it.status.versions, true))
            || self.groups.iter().any(|(scope, it)| lags(scope, &it.status.versions, !is_ours_to_move(it, true)))
    }

    /// Whether it is a MachineDeployment that we, and no topology, see through its rolls.
    pub fn takes_hooks(&self, scope: &Scope) -> bool {
        let is_ours =
            self.group(scope).is_some_and(|group| is_ours_to_move(group, self.cluster.spec.topology.is_some()));
        is_ours && matches!(scope, Scope::MachineDeployment(_))
    }

    /// The MachineDeployments that are in the middle of a roll.
    pub fn rolling_groups(&self) -> impl Iterator<Item = &str> {
        self.hooked_rolls().filter_map(|(scope, _)| scope.group_name())
    }

    /// The first of those. It needs no path, so a bad edit of the path lets no worker go without validation.
    pub(super) fn group_roll(&self) -> Option<Stage> {
        self.hooked_rolls().next().map(|(scope, version)| Stage::Rolling(scope.clone(), version))
    }

    fn hooked_rolls(&self) -> impl Iterator<Item = (&Scope, Version)> {
        self.groups
            .iter()
            .filter(|(scope, _)| self.takes_hooks(scope))
            .filter_map(|(scope, group)| Some((scope, self.version_of(scope).filter(|own| !has_rolled(group, own))?)))
    }

    /// Whether some part has yet to say what it runs, as after a move.
    pub(super) fn lacks_status(&self) -> bool {
        let is_blank = |group: &WorkerGroup| group.status.observed_generation == 0 && group.status.versions.is_empty();
        self.control_plane.as_ref().is_some_and(|it| it.status.observed_generation.is_none())
            || self.groups.iter().any(|(_, group)| is_blank(group))
    }

    pub fn scopes(&self) -> impl Iterator<Item = Scope> {
        [Scope::Cluster, Scope::ControlPlane].into_iter().chain(self.groups.iter().map(|(scope, _)| scope.clone()))
    }

    /// A topology's templates come from its class, and a MachinePool has none.
    fn template(&self, scope: &Scope, entry: &PathEntry) -> Option<Reference> {
        let has_topology = self.cluster.spec.topology.is_some();
        let (now, name) = match scope {
            Scope::ControlPlane if !has_topology => {
                (self.control_plane.as_ref()?.spec.infrastructure_ref(), entry.control_plane_template.as_ref()?)
            }
            Scope::MachineDeployment(name) => {
                let group = self.group(scope).filter(|group| is_ours_to_move(group, has_topology))?;
                let short = name.strip_prefix(self.name()).and_then(|rest| rest.strip_prefix('-'));
                let own = entry.group_templates.get(name).or_else(|| entry.group_templates.get(short?));
                (&group.spec.template.spec.infrastructure_ref, own.or(entry.worker_template.as_ref())?)
            }
            _ => return None,
        };
        Some(Reference { name: name.replace("{{ .cluster.name }}", self.name()), ..now.clone() })
    }
}
