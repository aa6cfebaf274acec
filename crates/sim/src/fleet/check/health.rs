//! Whether a cluster is healthy enough for a step.

use crate::fleet::setup::{Kind, Rules};
use crate::fleet::site::{Group, HealthFault, Host, Site};

/// Whose troubles count for one step, besides those of the cluster and its control plane.
pub struct Question<'a> {
    pub rules: Rules,
    pub groups: &'a [usize],
    /// A group that may be too small.
    pub starved: Option<usize>,
    pub is_excused: &'a dyn Fn(&Host) -> bool,
}

impl Question<'_> {
    pub fn about(rules: Rules, groups: &[usize]) -> Question<'_> {
        Question { rules, groups, starved: None, is_excused: &|_| false }
    }

    /// A trouble that is there now, or was after `since`. A group's size is known only as it is now.
    pub fn trouble(&self, site: &Site, since: i64) -> Option<String> {
        let was_faulty = |health_fault: &HealthFault| health_fault.is_on || health_fault.ended > since;
        if was_faulty(&site.link)
            || was_faulty(&site.pod)
            || (was_faulty(&site.known_pod) && !self.rules.ignores_known_pod)
        {
            return Some("the connection, or a cluster-critical pod".to_owned());
        }
        [0].iter().chain(self.groups).find_map(|index| {
            let group = &site.groups[*index];
            // A pool's instance that has no Node yet exists for nobody.
            let hosts = || {
                let stays = |host: &&Host| group.kind == Kind::Pool || !host.is_leaving() || host.is_hooked();
                group.hosts.iter().filter(stays).filter(|host| group.kind != Kind::Pool || host.has_joined)
            };
            let is_unhealthy = |host: &&Host| !host.has_joined || was_faulty(&host.node) || was_faulty(&host.pod);
            let unhealthy = hosts().filter(is_unhealthy).find(|host| !(self.is_excused)(host));
            let is_small = hosts().count() < group.replicas && self.starved != Some(*index);
            unhealthy
                .map(|host| host.name().to_owned())
                .or_else(|| is_small.then(|| format!("the size of {}", group.name)))
        })
    }
}

impl Site {
    pub(super) fn workers(&self) -> Vec<usize> {
        (1..self.groups.len()).collect()
    }

    /// Whether its Machines have yet to reach the versions that are asked for.
    pub(super) fn is_between_versions(&self) -> bool {
        let lags = |group: &Group| self.topology.is_some_and(|release| group.release < release);
        self.groups.iter().any(|group| group.is_between_versions() || lags(group))
    }

    pub(super) fn is_at(&self, target: crate::fleet::setup::Release) -> bool {
        self.groups.iter().all(|group| group.release == target) && !self.is_between_versions()
    }

    /// Whether its control plane has no Machine to replace, add or remove.
    pub(super) fn has_level_control_plane(&self) -> bool {
        let Group { hosts, replicas, .. } = &self.groups[0];
        hosts.len() == *replicas && !hosts.iter().any(|host| self.is_outdated(host))
    }

    /// For the start of a control-plane Machine's replacement, if its spec asks for validation.
    pub(super) fn trouble_for_replacement(&self, since: i64) -> Option<String> {
        let outdated = self.groups[0].hosts.iter().filter(|host| self.is_outdated(host));
        let next = outdated.min_by_key(|host| (host.born / 1000, host.name())).map(Host::name);
        Question { is_excused: &|host| Some(host.name()) == next, ..Question::about(self.rules?, &[]) }
            .trouble(self, since)
    }

    /// The trouble that should block a worker's drain. An old worker that is down is excused, since only the roll
    /// replaces it.
    pub(super) fn trouble_for_drain(&self, group: usize, next: &Host, rules: Rules, since: i64) -> Option<String> {
        let own = &self.groups[group];
        let is_doomed = |host: &Host| {
            own.hosts.iter().any(|it| it.name() == host.name()) && host.release != own.release && !host.is_ready()
        };
        let is_excused = &|host: &Host| host.name() == next.name() || is_doomed(host);
        Question { is_excused, ..Question::about(rules, &[group]) }.trouble(self, since)
    }
}
