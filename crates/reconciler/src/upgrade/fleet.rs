//! Decides which of an upgrade's clusters may start, and renders the upgrade's status.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use quorate_api::cluster_api::Reference;
use quorate_api::condition::{Conditions, Readiness, Reason, Verdict};
use quorate_api::text;
use quorate_api::upgrade::{Phase, Progress, QuorateUpgradeStatus, Upgrade};
use quorate_api::validation::Scope;
use quorate_api::version::Version;

use super::record::{resume, whole_second};
use super::stage::{Path, Stage};
use super::subject::Subject;
use crate::naming;

const COMPLETE: &str = "Complete";

/// What one reconcile knows of an upgrade and the clusters that it selects.
pub struct Fleet<'a> {
    pub upgrade: &'a Upgrade,
    /// The clusters that it selects, in order of name.
    pub subjects: &'a [Subject],
    pub unusable: Unusable,
    pub now: Timestamp,
}

/// The objects that the upgrade needs and the caller could not get. Each makes the clusters that need it unfit.
#[derive(Clone, Debug, Default)]
pub struct Unusable {
    /// Why a Cluster, its control plane or one of its worker groups cannot be read, by the Cluster's name.
    pub unreadable_clusters: BTreeMap<String, String>,
    /// Machine templates that cannot be read, each with the reason.
    pub unreadable_templates: Vec<(Reference, String)>,
    /// Machine templates that do not exist.
    pub missing_templates: Vec<Reference>,
}

/// The selected clusters, sorted into started, waiting and done. Those that may start now count as started.
pub struct Roster<'a> {
    /// Each started cluster, its entry in `status.clusters`, and the stage to work on. One with no stage is left alone.
    pub started: Vec<(&'a Subject, Progress, Option<Stage>)>,
    waiting: Vec<&'a Subject>,
    done: usize,
    finished: BTreeSet<String>,
    validity: Verdict,
    target: String,
}

/// The eight characters that stand for a cluster in `status.finished`.
fn fingerprint(subject: &Subject) -> String {
    format!("{:08x}", naming::hash([subject.name(), &subject.cluster.metadata.uid]) >> 32)
}

fn has_started(upgrade: &Upgrade, subject: &Subject) -> bool {
    upgrade.status.clusters.iter().any(|it| it.name == subject.name() && it.phase != Phase::SetBack)
}

impl<'a> Fleet<'a> {
    /// For how many seconds a canary must pass validation at the target. `None` if the cluster is not a canary.
    pub fn soak(&self, subject: &Subject) -> Option<u32> {
        let canary = self.upgrade.spec.canary.as_ref()?;
        canary.cluster_selector.matches(&subject.cluster.metadata.labels).then_some(canary.soak_seconds)
    }

    fn is_canary(&self, subject: &Subject) -> bool {
        self.soak(subject).is_some()
    }

    /// Decides which clusters are under way. The caller must store [`Self::status`] before it touches any of them.
    ///
    /// `rivals` are the other upgrades of the namespace. No cluster that one of them lists as started is started, so
    /// their statuses must include every claim that is stored or may still be.
    pub fn roster(&self, rivals: &[Upgrade]) -> Roster<'a> {
        let status = &self.upgrade.status;
        let records: BTreeMap<&str, &Progress> =
            status.clusters.iter().map(|record| (record.name.as_str(), record)).collect();
        // A record that is older than its cluster is that of an earlier one with the same name.
        let record_of = |subject: &Subject| {
            let created = subject.cluster.metadata.creation_timestamp;
            records.get(subject.name()).filter(|record| created <= Some(record.since))
        };
        let fingerprints =
            status.finished.as_bytes().chunks(8).map(|fingerprint| String::from_utf8_lossy(fingerprint).into_owned());
        let mut roster = Roster {
            started: Vec::new(),
            waiting: Vec::new(),
            done: 0,
            finished: fingerprints.collect(),
            validity: Verdict::yes(Reason::Valid),
            target: status.target.clone(),
        };
        let path = match Path::of(&self.upgrade.spec) {
            Ok(path) => path,
            Err(fault) => {
                for subject in self.subjects {
                    let Some(&record) = record_of(subject) else {
                        roster.waiting.push(subject);
                        continue;
                    };
                    let stage = if record.phase == Phase::SetBack { None } else { Stage::of_group_roll(subject) };
                    roster.started.push((subject, record.clone(), stage));
                }
                return Roster { validity: Verdict::no(Reason::InvalidPath, fault), ..roster };
            }
        };
        // If the target has changed, which clusters reached the old one or were set back from it no longer matters.
        let is_same_target = std::mem::replace(&mut roster.target, path.target.to_string()) == path.target.to_string();
        if !is_same_target {
            roster.finished.clear();
        }
        let (mut unfit, mut ready) = (Vec::new(), Vec::new());
        for subject in self.subjects {
            let record = record_of(subject).filter(|record| is_same_target || record.phase != Phase::SetBack);
            let (stage, was_done) = (self.stage(subject, &path), roster.finished.contains(&fingerprint(subject)));
            let is_behind =
                subject.scopes().any(|scope| subject.version_of(&scope).is_some_and(|own| own < path.target));
            // Workers may have to catch up with a control plane that is still below the path.
            let is_ours = |scope: &Scope, version: &Version| {
                path.contains(version)
                    || scope.group_name().is_some()
                        && subject.version_of(&Scope::ControlPlane).as_ref() == Some(version)
            };
            let is_on_its_way = matches!(&stage, Stage::Rolling(scope, version) if is_ours(scope, version) && subject.is_between_versions());
            if was_done && !is_behind
                || record.is_none()
                    && stage == Stage::AtTarget
                    && !self.is_canary(subject)
                    && !rivals.iter().any(|rival| has_started(rival, subject))
            {
                roster.finish(subject);
            } else if was_done {
                let message = format!("It was at {}, and is no longer. It is left alone", path.target);
                roster.started.push((
                    subject,
                    Progress { phase: Phase::SetBack, message, ..self.record(subject, record.copied()) },
                    None,
                ));
            } else if let Some(record) =
                record.and_then(|record| self.kept_record(subject, record, &stage, is_same_target))
            {
                let missing = if matches!(stage, Stage::Due(_)) { self.missing_template(subject, &path) } else { None };
                roster.started.push(resume(subject, record, missing.map_or(stage, Stage::Unfit)));
            } else if let Some(fault) = self.why_unfit(subject, &path, &stage, rivals) {
                unfit.push(format!("Cluster {}: {fault}", subject.name()));
                roster.waiting.push(subject);
            } else if is_on_its_way {
                roster.started.push((subject, self.record(subject, None), Some(stage)));
            } else {
                ready.push((subject, stage));
            }
        }
        roster.validity = self.validity(&unfit);
        ready.sort_by_key(|(subject, _)| (!self.is_canary(subject), record_of(subject).is_none()));
        for (subject, stage) in ready {
            // A cluster outside its window could not roll, and would take a slot from one that could.
            let is_held = matches!(stage, Stage::Due(_)) && subject.hold(self.now).is_some();
            let can_start = !matches!(stage, Stage::Rolling(..)) && !subject.cluster.spec.paused && !is_held;
            if can_start && self.obstacle(&roster, self.is_canary(subject)).is_none() {
                roster.started.push(resume(subject, self.record(subject, None), stage));
            } else {
                roster.waiting.push(subject);
            }
        }
        roster
    }

    /// The record that a started cluster keeps, or `None` if it must queue again before its next version.
    ///
    /// A cluster that was already rolling when we found it never queued for a slot. It has no version on record, so it
    /// finishes that roll and then queues. When the target changes, a cluster that is not a canary is made to queue in
    /// the same way, or it would reach the new target before the canaries.
    fn kept_record(
        &self,
        subject: &Subject,
        stored: &Progress,
        stage: &Stage,
        is_same_target: bool,
    ) -> Option<Progress> {
        let mut record = stored.clone();
        if !is_same_target && self.upgrade.spec.canary.is_some() && !self.is_canary(subject) {
            record.written.clear();
        }
        (!record.written.is_empty() || !matches!(stage, Stage::Due(_))).then_some(record)
    }

    fn record(&self, subject: &Subject, stored: Option<&Progress>) -> Progress {
        let (name, since) = (subject.name().to_owned(), whole_second(self.now));
        stored.cloned().unwrap_or(Progress {
            name,
            phase: Phase::InProgress,
            stage: String::new(),
            message: String::new(),
            since,
            written: Vec::new(),
        })
    }

    fn stage(&self, subject: &Subject, path: &Path) -> Stage {
        match self.unusable.unreadable_clusters.get(subject.name()) {
            Some(cause) => Stage::Unfit(text::printable(cause, 600)),
            None => path.stage(subject),
        }
    }

    /// Why a cluster must not be started. If two upgrades select it, the older one upgrades it and the newer one waits,
    /// unless the newer one has already started it.
    fn why_unfit(&self, subject: &Subject, path: &Path, stage: &Stage, rivals: &[Upgrade]) -> Option<String> {
        if let Stage::Unfit(fault) = stage {
            return Some(fault.clone());
        }
        let seniority = |upgrade: &Upgrade| (upgrade.metadata.creation_timestamp, upgrade.metadata.name.clone());
        let claims_it = |rival: &&Upgrade| {
            let will_roll_it = seniority(rival) < seniority(self.upgrade)
                && rival.spec.cluster_selector.matches(&subject.cluster.metadata.labels)
                && !rival.status.finished.as_bytes().chunks(8).any(|own| own == fingerprint(subject).as_bytes())
                && Path::of(&rival.spec)
                    .is_ok_and(|path| matches!(path.stage(subject), Stage::Due(_) | Stage::Rolling(..)));
            has_started(rival, subject) || will_roll_it
        };
        if let Some(rival) = rivals.iter().find(claims_it) {
            return Some(format!(
                "QuorateUpgrade {} has it, and is upgrading it or will: let that upgrade finish, or delete it",
                rival.metadata.name
            ));
        }
        self.missing_template(subject, path)
    }

    fn missing_template(&self, subject: &Subject, path: &Path) -> Option<String> {
        let needed = path.templates(subject);
        if let Some((_, cause)) = self.unusable.unreadable_templates.iter().find(|(it, _)| needed.contains(it)) {
            return Some(text::printable(cause, 600));
        }
        let missing = needed.iter().find(|template| self.unusable.missing_templates.contains(template))?;
        Some(format!(
            "{} {} does not exist: create it, or fix spec.path",
            missing.kind,
            text::printable(&missing.name, 100)
        ))
    }

    fn validity(&self, unfit: &[String]) -> Verdict {
        let nothing = |field| {
            Verdict::no(
                Reason::NoClusters,
                format!("{field} matches no Cluster in this namespace: compare it with their labels"),
            )
        };
        let mut keys = self.upgrade.spec.path.iter().flat_map(|entry| entry.group_templates.keys());
        if self.subjects.is_empty() {
            nothing("spec.clusterSelector")
        } else if self.upgrade.spec.canary.is_some() && !self.subjects.iter().any(|subject| self.is_canary(subject)) {
            nothing("spec.canary.clusterSelector")
        } else if let Some(key) = keys.find(|key| !self.subjects.iter().any(|subject| subject.has_group(key))) {
            let key = text::printable(key, 100);
            Verdict::no(
                Reason::InvalidPath,
                format!("spec.path: groupTemplates names {key:?}, a MachineDeployment that no selected cluster has"),
            )
        } else if unfit.is_empty() {
            Verdict::yes(Reason::Valid)
        } else {
            Verdict::no(Reason::UnfitCluster, text::list(unfit, "; "))
        }
    }

    /// Why no further cluster may start.
    fn obstacle(&self, roster: &Roster, for_canary: bool) -> Option<(Reason, String)> {
        let spec = &self.upgrade.spec;
        // A cluster that was set back before it finished continues when its version is restored, so it keeps its slot.
        let under_way =
            roster.started.iter().filter(|(subject, ..)| !roster.finished.contains(&fingerprint(subject))).count();
        let mut unfinished = roster.started.iter().map(|(subject, ..)| *subject).chain(roster.waiting.iter().copied());
        if !roster.validity.is_true() {
            Some((Reason::Halted, format!("No cluster is started: {}", roster.validity.message)))
        } else if spec.paused {
            Some((Reason::Paused, "spec.paused to be false".to_owned()))
        } else if roster.failed() >= spec.max_failed as usize {
            Some((Reason::Halted, format!("failed clusters to recover, since spec.maxFailed is {}", spec.max_failed)))
        } else if self.subjects.iter().any(Subject::lacks_status) {
            // `clusterctl move` drops statuses. Until they are back, any cluster may turn out to be rolling.
            Some((Reason::InProgress, "every control plane and worker group to have a status".to_owned()))
        } else if !for_canary && unfinished.any(|subject| self.is_canary(subject)) {
            Some((Reason::InProgress, "the canaries".to_owned()))
        } else {
            (under_way >= spec.max_concurrent as usize)
                .then(|| (Reason::InProgress, format!("one of {} slots (spec.maxConcurrent)", spec.max_concurrent)))
        }
    }

    /// The status for this roster. It equals the stored one if nothing has changed.
    pub fn status(&self, roster: &Roster) -> QuorateUpgradeStatus {
        let (stored, waiting, failed) = (&self.upgrade.status.conditions, roster.waiting.len(), roster.failed());
        let obstacle = self
            .obstacle(roster, false)
            .unwrap_or((Reason::InProgress, "a window of their own to open, or a pause or a roll to end".to_owned()));
        let summary = format!("{} of {} clusters have reached {}", roster.done, self.subjects.len(), roster.target);
        let complete = match obstacle {
            _ if roster.done == self.subjects.len() && roster.validity.is_true() => {
                Verdict::new(true.into(), Reason::Complete, summary)
            }
            (reason, cause) if !roster.validity.is_true() => Verdict::no(reason, cause),
            (reason, _) if waiting == 0 => Verdict::no(reason, summary),
            (reason, cause) => Verdict::no(reason, format!("{summary}. {waiting} wait for {cause}")),
        };
        let readiness = if complete.is_true() {
            Readiness::Current
        } else if failed > 0 || !roster.validity.is_true() {
            Readiness::Failed
        } else {
            Readiness::InProgress
        };
        let for_gitops = readiness.verdicts(&complete).map(|(kind, verdict)| (kind.as_str(), verdict));
        let conditions = [(COMPLETE, complete), ("SpecValid", roster.validity.clone())].into_iter().chain(for_gitops);
        let generation = self.upgrade.metadata.generation;
        let mut clusters: Vec<Progress> = roster.started.iter().map(|(_, record, _)| record.clone()).collect();
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
        QuorateUpgradeStatus {
            conditions: Conditions(
                conditions.map(|(kind, it)| stored.record(kind, &it, generation, self.now)).collect(),
            ),
            observed_generation: Some(generation),
            target: roster.target.clone(),
            done: roster.done,
            in_progress: clusters.len() - failed,
            waiting,
            failed,
            clusters,
            finished: roster.finished.iter().map(String::as_str).collect(),
        }
    }
}

impl<'a> Roster<'a> {
    /// Moves a cluster to the done ones. Call it when the cluster has passed its last validation.
    pub fn finish(&mut self, subject: &'a Subject) {
        self.started.retain(|(other, ..)| other.name() != subject.name());
        self.finished.insert(fingerprint(subject));
        self.done += 1;
    }

    /// The MachineDeployments whose Machines may keep our pre-drain hook. The caller must release it everywhere else.
    pub fn served(&self) -> Vec<String> {
        let driven = self.started.iter().filter(|(_, _, stage)| stage.is_some());
        // A cluster without a status may be in the middle of a roll that we started.
        let unknown = self.waiting.iter().filter(|subject| subject.lacks_status());
        let subjects = driven.map(|(subject, ..)| subject).chain(unknown);
        subjects.flat_map(|subject| subject.rolling_groups()).map(str::to_owned).collect()
    }

    fn failed(&self) -> usize {
        self.started.iter().filter(|(_, record, _)| record.phase != Phase::InProgress).count()
    }
}
