//! Checks the fleet once it has stopped changing: every cluster is done, or waits for a cause that the model confirms.

use quorate_api::condition::Status;
use quorate_api::upgrade::{Phase, Progress, QuorateUpgradeStatus};

use super::health::Question;
use super::notes::Last;
use super::{Finding, demand};
use crate::fleet::setup::Release;
use crate::fleet::site::{Component, Host, Site};
use crate::fleet::world::World;

const CAUSE: &str = "Every wait has a cause";
/// A fault that has flapped within this many milliseconds counts as still flapping.
const LATELY: i64 = 30_000;

impl World {
    /// `writes` were made in the last ticks.
    pub fn check_rest(&mut self, writes: usize) {
        let flaps = self.sites.iter_mut().flatten().any(|site| site.health_faults().any(|it| it.flaps));
        let finding = demand(writes == 0 || flaps, "At rest nothing is written", || format!("{writes} writes"))
            .and_then(|()| self.sites.iter().flatten().try_for_each(|site| self.judge_control_plane(site)))
            .and_then(|()| self.judge_hooks())
            .and_then(|()| self.upgrade.as_ref().map_or(Ok(()), |upgrade| self.judge_upgrade(&upgrade.status)));
        self.report(finding);
    }

    fn judge_control_plane(&self, site: &Site) -> Finding {
        let is_unwell = |site: &Site| site.groups[0].hosts.iter().any(|it| !it.is_ready() || it.node.flaps);
        let holds_slot = |site: &&Site| {
            site.control_plane.status.conditions.status("RolloutAdmitted") == Status::True
                && (!site.has_level_control_plane() || is_unwell(site) || site.is_paused())
        };
        let taken = self.sites.iter().flatten().filter(holds_slot).count();
        let is_queued = !holds_slot(&site) && self.budget.is_some_and(|budget| taken >= budget);
        let control_plane = &site.groups[0];
        let has_cause = site.has_level_control_plane()
            || site.is_paused()
            || is_unwell(site)
            || is_queued
            || site.is_outside_window()
            || control_plane.former.minor() > control_plane.release.minor()
            || site.trouble_for_replacement(self.now - LATELY).is_some();
        demand(has_cause, CAUSE, || format!("{} does not roll", control_plane.name))
    }

    fn judge_hooks(&self) -> Finding {
        let is_deleted = self.upgrade.as_ref().map(|it| it.metadata.is_deleting());
        demand(is_deleted != Some(true), CAUSE, || "the upgrade is still being deleted".to_owned())?;
        for site in self.sites.iter().flatten() {
            // While the Cluster is paused, no status says that a roll has ended.
            let may_stay = |is_old| is_deleted.is_some() && site.is_selected() && (is_old || site.is_paused());
            for group in &site.groups {
                let left = group.hosts.iter().find(|it| it.is_hooked() && !may_stay(it.release != group.release));
                demand(left.is_none(), "No hook is left behind", || left.unwrap().name().to_owned())?;
            }
        }
        Ok(())
    }

    fn judge_upgrade(&self, status: &QuorateUpgradeStatus) -> Finding {
        let (order, selected) = (&self.order, || self.sites.iter().flatten().filter(|site| site.is_selected()));
        let record = |site: &Site| status.clusters.iter().find(|it| it.name == site.name());
        // Someone else may have taken it further since.
        let is_past = |site: &Site| {
            site.notes.last == Last::Unknown && site.groups.iter().all(|group| group.release >= order.target())
        };
        let is_done = |site: &Site| record(site).is_none() && (site.is_at(order.target()) || is_past(site));
        let is_canary = |site: &Site| order.soak.is_some() && site.is_canary();
        let is_invalid = !order.is_valid()
            || selected().next().is_none()
            || (order.soak.is_some() && !selected().any(Site::is_canary))
            || selected().any(|site| record(site).is_none() && self.is_unfit(site));
        let is_complete = status.conditions.status("Complete") == Status::True;
        demand(!is_complete || selected().all(is_done), "Complete is said only of a fleet at the target", String::new)?;
        demand(status.conditions.status("SpecValid") == Status::True || is_invalid || is_complete, CAUSE, || {
            "SpecValid is False".to_owned()
        })?;
        if is_complete || !order.is_valid() {
            return Ok(());
        }
        let failed = status.clusters.iter().filter(|it| it.phase != Phase::InProgress).count();
        // A pause keeps a status from being written, and without one any cluster may be rolling.
        let is_unknown = |site: &Site| site.is_paused() && !site.has_status();
        let all_wait = is_invalid
            || order.is_paused
            || failed >= order.max_failed
            || status.clusters.len() >= order.max_concurrent
            || selected().any(is_unknown);
        let is_held = |site: &Site| {
            site.is_paused()
                || site.is_outside_window()
                || !site.has_level_control_plane()
                || site.is_between_versions()
        };
        let canaries_wait = selected().any(|it| is_canary(it) && (!is_done(it) || is_held(it) || all_wait));
        for site in selected() {
            match record(site) {
                Some(record) => self.judge_started(site, record)?,
                None => demand(
                    is_done(site) || all_wait || is_held(site) || (canaries_wait && !is_canary(site)),
                    CAUSE,
                    || format!("{} is not started", site.name()),
                )?,
            }
        }
        demand(all_wait || selected().any(|site| !is_done(site) || is_held(site)), CAUSE, || {
            "it is not Complete".to_owned()
        })
    }

    fn is_unfit(&self, site: &Site) -> bool {
        let lead = site.release(site.lead());
        lead > self.order.target() || self.next(lead).is_some_and(|next| next.minor() > lead.minor() + 1)
    }

    fn next(&self, release: Release) -> Option<Release> {
        self.order.path.iter().copied().find(|next| *next > release)
    }

    fn judge_started(&self, site: &Site, record: &Progress) -> Finding {
        let detail =
            || format!("{} is {:?} and waits for {}: {}", record.name, record.phase, record.stage, record.message);
        if record.phase == Phase::SetBack {
            return demand(site.notes.was_lowered || site.notes.may_be_taken_for_namesake, CAUSE, detail);
        } else if self.order.is_paused || site.is_paused() || site.is_outside_window() {
            return Ok(());
        }
        let is_rolling = !site.has_level_control_plane() || site.is_between_versions();
        let has_cause = self.is_unfit(site) || if is_rolling { self.is_roll_held(site) } else { self.is_blocked(site) };
        demand(has_cause, CAUSE, detail)?;
        let queues = site.control_plane.status.conditions.status("RolloutAdmitted") == Status::False;
        demand(record.phase == Phase::Failed || queues, "A cluster that cannot go on is said to have failed", detail)
    }

    /// Whether the upgrade has a reason to hold this roll. Other delays are Cluster API's, or are checked with the
    /// control plane.
    fn is_roll_held(&self, site: &Site) -> bool {
        // Someone else may have set a second group off, which then waits for the first.
        let Some(group) = site.workers().into_iter().find(|group| site.groups[*group].is_between_versions()) else {
            return true;
        };
        let mut held = site.groups[group].hosts.iter().filter(|host| host.is_leaving());
        let is_due = |host: &Host| {
            !host.is_ready() || site.trouble_for_drain(group, host, self.order.rules, self.now - LATELY).is_none()
        };
        let flaps = site.groups[group].hosts.iter().any(|host| host.node.flaps);
        flaps || !held.next().is_some_and(is_due)
    }

    /// Whether a failure that concerns it holds each step that could come next.
    fn is_blocked(&self, site: &Site) -> bool {
        let (order, lead) = (&self.order, site.release(site.lead()));
        let (next, last) = (self.next(lead), site.notes.last);
        let must_follow = |group: &usize| {
            let own = site.groups[*group].release;
            let follows_each = order.path.contains(&lead) && !order.skips_worker_minors;
            own < lead && next.is_none_or(|next| follows_each || next.minor() > own.minor() + 3)
        };
        let mut steps: Vec<_> =
            site.workers().into_iter().filter(must_follow).map(|it| (Component::Group(it), lead)).collect();
        if steps.is_empty() {
            steps.extend(next.map(|next| (site.lead(), next)));
        }
        let is_troubled = |groups: &[usize], starved| {
            let is_unknown = last == Last::Unknown || site.notes.may_be_taken_for_namesake;
            let groups = if is_unknown { &site.workers() } else { groups };
            Question { starved, ..Question::about(order.rules, groups) }.trouble(site, self.now - LATELY).is_some()
        };
        if steps.is_empty() {
            let is_whole = last == Last::Nothing || (order.soak.is_some() && site.is_canary());
            return is_troubled(&if is_whole { site.workers() } else { site.concerned(None, last) }, None);
        }
        steps
            .into_iter()
            .all(|(component, to)| is_troubled(&site.concerned(Some(component), last), site.starved(component, to)))
    }
}

impl Site {
    fn has_status(&self) -> bool {
        self.control_plane.status.observed_generation.is_some()
            && self.groups[1..].iter().all(|group| group.object.status.observed_generation > 0)
    }
}
