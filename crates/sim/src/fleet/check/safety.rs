//! What must hold of each write, at the moment that it commits.

use quorate_api::upgrade::{Phase, QuorateUpgradeStatus};

use super::health::Question;
use super::notes::{Last, Roll};
use super::{Finding, demand};
use crate::fleet::setup::{Kind, Release};
use crate::fleet::site::{Component, Host, Site};
use crate::fleet::world::World;

const VALIDATION: &str = "No step is taken without its validation";
const RESTART: &str = "Neither a restart nor an earlier step shortens a validation";

impl Site {
    /// The worker groups that must be healthy before `component` gets a version.
    pub(super) fn concerned(&self, component: Option<Component>, last: Last) -> Vec<usize> {
        let last = if let Last::Component(last) = last { Some(last) } else { None };
        let counts = |group: &usize| {
            [component, last]
                .iter()
                .flatten()
                .any(|component| *component == Component::Topology || *component == Component::Group(*group))
        };
        self.workers().into_iter().filter(counts).collect()
    }

    /// A group that Cluster API cannot fill until it has this version.
    pub(super) fn starved(&self, component: Component, release: Release) -> Option<usize> {
        let Component::Group(group) = component else { return None };
        (group > 0 && self.groups[group].release.minor() < release.minor()).then_some(group)
    }

    fn is_rolled_by_upgrade(&self) -> bool {
        self.is_between_versions() && self.groups.iter().any(|group| group.roll.is_some_and(Roll::is_known))
    }
}

impl World {
    pub fn check_version(&mut self, index: usize, component: Component, release: Release) {
        let finding = self
            .judge_skew(self.site(index), component, release)
            .and_then(|()| self.judge_step(index, component, release));
        self.report(finding);
        self.note_version(index, component);
    }

    fn judge_skew(&self, site: &Site, component: Component, release: Release) -> Finding {
        let (own, serving) =
            (site.release(component), site.groups[0].hosts.iter().map(|host| host.release).min().unwrap());
        demand(release > own, "No version goes down", || format!("it was {own}"))?;
        if component != site.lead() {
            return demand(release <= serving, "No worker is ahead of its control plane", || {
                format!("it runs {serving}")
            });
        }
        demand(release.minor() <= serving.minor() + 1, "No minor is skipped", || format!("it runs {serving}"))?;
        demand(self.order.path.contains(&release), "Only versions of the path are written", String::new)?;
        let known = site.groups.iter().filter(|it| it.kind != Kind::Pool || !site.notes.may_be_taken_for_namesake);
        let oldest = known.flat_map(|group| &group.hosts).map(|host| host.release).min().unwrap();
        demand(oldest.minor() + 3 >= release.minor(), "No kubelet falls over three minors behind", || {
            format!("one runs {oldest}")
        })
    }

    fn judge_step(&self, index: usize, component: Component, release: Release) -> Finding {
        let (site, order) = (self.site(index), &self.order);
        let is_wanted = self.upgrade.as_ref().is_some_and(|it| !it.metadata.is_deleting()) && order.is_valid();
        demand(is_wanted && !order.is_paused, "A paused, deleted or invalid upgrade writes no version", String::new)?;
        let others = self.sites.iter().flatten().filter(|it| it.name() != site.name());
        let rolling = others.clone().filter(|it| it.is_rolled_by_upgrade()).count();
        demand(rolling < self.ledger.widest, "No more clusters roll than maxConcurrent", || {
            format!("{rolling} roll already")
        })?;
        demand(site.is_selected() && !site.is_paused(), "A paused or unselected cluster is left alone", String::new)?;
        // The versions of its parts are read from the caches.
        if site.notes.was_changed_unseen || site.notes.may_be_taken_for_namesake {
            return Ok(());
        }
        demand(!site.is_outside_window(), "No version is written outside a window", String::new)?;
        let mut canaries = others.filter(|it| order.soak.is_some() && it.is_canary() && !it.notes.is_newcomer);
        let unproven = canaries.find(|it| !site.is_canary() && !it.notes.proven.contains(&order.target()));
        demand(unproven.is_none(), "The canaries pass first", || format!("{} has not", unproven.unwrap().name()))?;
        demand(site.notes.undone.is_empty(), "A cluster that was set back is left alone", String::new)?;
        demand(!site.is_between_versions(), "One component of a cluster rolls at a time", String::new)?;

        let (groups, since) = (site.concerned(Some(component), site.notes.last), self.now - order.rules.span());
        let question = Question { starved: site.starved(component, release), ..Question::about(order.rules, &groups) };
        let trouble = question.trouble(site, since);
        demand(trouble.is_none(), VALIDATION, || format!("it missed {}", trouble.unwrap()))?;
        demand(self.ledger.started.max(site.notes.last_step) <= since, RESTART, String::new)
    }

    /// Whether that Machine's hook may be released now.
    pub fn may_release(&self, index: usize, group: usize, host: usize) -> bool {
        let (site, order) = (self.site(index), &self.order);
        let (host, since) = (&site.groups[group].hosts[host], self.now - order.rules.span());
        let has_passed = !order.is_paused
            && self.ledger.started.max(site.notes.last_step) <= since
            && site.trouble_for_drain(group, host, order.rules, since).is_none();
        host.is_leaving() && (!host.is_ready() || has_passed)
    }

    pub fn check_drain(&mut self, index: usize, group: usize, host: &Host) {
        let site = self.site(index);
        let own = &site.groups[group];
        let is_guarded = own.kind == Kind::Deployment && own.roll.is_some_and(Roll::is_known);
        let is_free = !is_guarded || host.is_cleared || !host.is_ready();
        self.report(demand(is_free, "No healthy worker goes without validation, or in a pause", || {
            host.name().to_owned()
        }));
    }

    /// For the creation of a control-plane Machine.
    pub fn check_replacement(&mut self, index: usize) {
        let others = self.sites.iter().flatten().filter(|it| it.name() != self.site(index).name());
        let (site, rolling) = (self.site(index), others.filter(|it| it.notes.uses_budget).count());
        let has_room = self.budget.is_none_or(|budget| rolling < budget);
        let finding =
            demand(has_room, "No more control planes roll than the budget", || format!("{rolling} roll already"));
        let since = self.now - site.rules.map_or(0, crate::fleet::setup::Rules::span);
        let trouble = site.trouble_for_replacement(since);
        let finding = finding
            .and_then(|()| demand(trouble.is_none(), VALIDATION, || format!("it missed {}", trouble.unwrap())))
            .and_then(|()| demand(self.ledger.started <= since, RESTART, String::new));
        self.report(finding);
        self.site_mut(index).notes.uses_budget = true;
    }

    /// Before it is stored.
    pub fn check_status(&mut self, status: &QuorateUpgradeStatus) {
        let stored = &self.upgrade.as_ref().unwrap().status;
        let is_new = |site: &&Site| {
            let lists = |status: &QuorateUpgradeStatus| {
                status.clusters.iter().any(|it| it.name == site.name() && it.phase == Phase::InProgress)
            };
            // One that rolls is only taken note of, and a stalled watch may show any as rolling.
            let is_at_rest = !site.is_between_versions() && site.reports_no_roll() && !self.caches_lag();
            lists(status) && stored.clusters.iter().all(|it| it.name != site.name()) && is_at_rest
        };
        let failed = status.clusters.iter().filter(|it| it.phase != Phase::InProgress);
        let failed = failed.filter(|it| stored.clusters.iter().any(|old| old.name == it.name && old.phase == it.phase));
        let is_halted = failed.count() >= self.order.max_failed && !self.ledger.is_blank;
        let started = self.sites.iter().flatten().find(is_new);
        self.report(demand(!is_halted || started.is_none(), "No cluster starts once maxFailed have failed", || {
            format!("{} does", started.unwrap().name())
        }));
        self.ledger.is_blank = false;
    }
}

impl Site {
    fn reports_no_roll(&self) -> bool {
        let workers = self.groups[1..].iter().map(|group| &group.object.status.versions);
        let running = workers.chain([&self.control_plane.status.versions]).zip(self.groups.iter().cycle().skip(1));
        running.into_iter().all(|(running, group)| running.iter().all(|it| Release::read(&it.version) == group.release))
    }
}
