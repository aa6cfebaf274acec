//! A QuorateUpgrade: which clusters may go on, and what each does next. Pure.

pub mod gate;
mod stage;
mod turn;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use quorate_api::cluster_api::Reference;
use quorate_api::condition::{Conditions, Reason, Verdict};
use quorate_api::text;
use quorate_api::upgrade::{Phase, Progress, QuorateUpgradeStatus, Upgrade, Written};
use quorate_api::validation::Scope;
use quorate_api::version::Version;

pub use self::stage::{Change, Path, Stage, Subject};
pub use self::turn::{Count, Decision, Need, Turn, Write};
use crate::naming;

const COMPLETE: &str = "Complete";

/// What one pass knows of an upgrade.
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

/// Each cluster's standing, with those that may start now already among the started.
pub struct Roster<'a> {
    /// With the stage that each is to work on. One that has none is left alone.
    pub started: Vec<(&'a Subject, Progress, Option<Stage>)>,
    waiting: Vec<&'a Subject>,
    done: usize,
    finished: BTreeSet<String>,
    validity: Verdict,
    target: String,
}

fn mark(subject: &Subject) -> String {
    format!("{:08x}", naming::hash([subject.name(), &subject.cluster.metadata.uid]) >> 32)
}

fn has_started(upgrade: &Upgrade, subject: &Subject) -> bool {
    upgrade.status.clusters.iter().any(|it| it.name == subject.name() && it.phase != Phase::SetBack)
}

impl<'a> Fleet<'a> {
    /// `None` unless it is a canary.
    pub fn soak(&self, subject: &Subject) -> Option<u32> {
        let canary = self.upgrade.spec.canary.as_ref()?;
        canary.cluster_selector.matches(&subject.cluster.metadata.labels).then_some(canary.soak_seconds)
    }

    fn is_canary(&self, subject: &Subject) -> bool {
        self.soak(subject).is_some()
    }

    /// `rivals` are the other upgrades of the namespace. No cluster that one of them lists as started is started.
    pub fn roster(&self, rivals: &[Upgrade]) -> Roster<'a> {
        let status = &self.upgrade.status;
        let records: BTreeMap<&str, &Progress> =
            status.clusters.iter().map(|record| (record.name.as_str(), record)).collect();
        // A record that is older than its cluster is that of an earlier one with the same name.
        let record_of = |subject: &Subject| {
            let created = subject.cluster.metadata.creation_timestamp;
            records.get(subject.name()).filter(|record| created <= Some(record.since))
        };
        let marks = status.finished.as_bytes().chunks(8).map(|mark| String::from_utf8_lossy(mark).into_owned());
        let mut roster = Roster {
            started: Vec::new(),
            waiting: Vec::new(),
            done: 0,
            finished: marks.collect(),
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
                    let stage = subject.group_roll().filter(|_| record.phase != Phase::SetBack);
                    roster.started.push((subject, record.clone(), stage));
                }
                return Roster { validity: Verdict::no(Reason::InvalidPath, fault), ..roster };
            }
        };
        // Another target is another job: what was done or set back on the way to the old one says nothing.
        let is_same_job = std::mem::replace(&mut roster.target, path.target.to_string()) == path.target.to_string();
        roster.finished.retain(|_| is_same_job);
        let (mut unfit, mut ready) = (Vec::new(), Vec::new());
        for subject in self.subjects {
            let record = record_of(subject).filter(|record| is_same_job || record.phase != Phase::SetBack);
            let (stage, was_done) = (self.stage(subject, &path), roster.finished.contains(&mark(subject)));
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
            } else if let Some(record) = record.and_then(|record| self.kept(subject, record, &stage, is_same_job)) {
                let lack = self.missing_template(subject, &path).filter(|_| matches!(stage, Stage::Due(_)));
                roster.started.push(resume(subject, record, lack.map_or(stage, Stage::Unfit)));
            } else if let Some(fault) = self.fault(subject, &path, &stage, rivals) {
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
            // One whose window is closed would keep a place from one whose window is open.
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

    /// A cluster that was found rolling is seen through that roll, and must then queue like any other: it has no
    /// version on record. So must one that would go to a new target ahead of the canaries.
    fn kept(&self, subject: &Subject, stored: &Progress, stage: &Stage, is_same_job: bool) -> Option<Progress> {
        let mut record = stored.clone();
        if !is_same_job && self.upgrade.spec.canary.is_some() && !self.is_canary(subject) {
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

    /// Why a cluster must not be started.
    fn fault(&self, subject: &Subject, path: &Path, stage: &Stage, rivals: &[Upgrade]) -> Option<String> {
        if let Stage::Unfit(fault) = stage {
            return Some(fault.clone());
        }
        let seniority = |upgrade: &Upgrade| (upgrade.metadata.creation_timestamp, upgrade.metadata.name.clone());
        let claims_it = |rival: &&Upgrade| {
            let will_roll_it = seniority(rival) < seniority(self.upgrade)
                && rival.spec.cluster_selector.matches(&subject.cluster.metadata.labels)
                && !rival.status.finished.as_bytes().chunks(8).any(|own| own == mark(subject).as_bytes())
                && Path::of(&rival.spec)
                    .is_ok_and(|path| matches!(path.stage(subject), Stage::Due(_) | Stage::Rolling(..)));
            has_started(rival, subject) || will_roll_it
        };
        if let Some(rival) = rivals.iter().find(claims_it) {
            return Some(format!(
                "QuorateUpgrade {} has it, started or not: let that finish, or delete it",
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
            "{} {} does not exist: create it, or mend spec.path",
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
        // One that was set back on its way goes on when that is undone, so it keeps its place.
        let under_way = roster.started.iter().filter(|(subject, ..)| !roster.finished.contains(&mark(subject))).count();
        let mut unfinished = roster.started.iter().map(|(subject, ..)| *subject).chain(roster.waiting.iter().copied());
        if !roster.validity.is_true() {
            Some((Reason::Halted, format!("No cluster is started: {}", roster.validity.message)))
        } else if spec.paused {
            Some((Reason::Paused, "spec.paused to be false".to_owned()))
        } else if roster.failed() >= spec.max_failed as usize {
            Some((Reason::Halted, format!("failed clusters to recover, since spec.maxFailed is {}", spec.max_failed)))
        } else if self.subjects.iter().any(Subject::lacks_status) {
            // As after a move: any of them may turn out to be rolling.
            Some((Reason::InProgress, "every control plane and worker group to have a status".to_owned()))
        } else if !for_canary && unfinished.any(|subject| self.is_canary(subject)) {
            Some((Reason::InProgress, "the canaries".to_owned()))
        } else {
            (under_way >= spec.max_concurrent as usize)
                .then(|| (Reason::InProgress, format!("one of {} places (spec.maxConcurrent)", spec.max_concurrent)))
        }
    }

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
        let conditions = [(COMPLETE, &complete), ("SpecValid", &roster.validity)];
        let mut clusters: Vec<Progress> = roster.started.iter().map(|(_, record, _)| record.clone()).collect();
        clusters.sort_by(|a, b| a.name.cmp(&b.name));
        QuorateUpgradeStatus {
            conditions: Conditions(
                conditions
                    .map(|(kind, verdict)| stored.record(kind, verdict, self.upgrade.metadata.generation, self.now))
                    .into(),
            ),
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

/// We never fight: a cluster on which any version of ours has been taken back is left alone until it is restored.
fn resume(subject: &Subject, mut record: Progress, stage: Stage) -> (&Subject, Progress, Option<Stage>) {
    let undone = subject.scopes().find_map(|scope| {
        let written = record.written.iter().find(|written| written.part == scope.to_string())?;
        let now = subject.version_of(&scope).filter(|now| written.version.parse().is_ok_and(|ours| *now < ours))?;
        Some(format!("Someone else has set {scope} back from {} to {now}. The cluster is left alone", written.version))
    });
    match (undone, stage) {
        (Some(message), _) => (subject, Progress { phase: Phase::SetBack, message, ..record }, None),
        (None, Stage::Unfit(message)) => match subject.group_roll() {
            None => (subject, Progress { phase: Phase::Failed, message, ..record }, None),
            roll => (subject, record, roll),
        },
        (None, stage) => {
            note_versions(&mut record, subject, &stage);
            (subject, record, Some(stage))
        }
    }
}

/// A part's version is on record before we raise it, so a write is known later even if its reply or our status was not.
fn note_versions(record: &mut Progress, subject: &Subject, stage: &Stage) {
    let on_record = |record: &Progress, scope: &Scope| {
        let part = scope.to_string();
        record.written.iter().find(|written| written.part == part)?.version.parse::<Version>().ok()
    };
    for scope in subject.scopes() {
        if let Some((_, now)) =
            on_record(record, &scope).zip(subject.version_of(&scope)).filter(|(then, now)| then < now)
        {
            note_raised(record, &scope, &now);
        }
    }
    let Stage::Due(changes) = stage else { return };
    for change in changes {
        if on_record(record, &change.scope).is_none() {
            record.written.insert(0, Written { part: change.scope.to_string(), version: change.from.clone() });
        }
    }
}

impl<'a> Roster<'a> {
    /// For a cluster that has passed its last validation.
    pub fn finish(&mut self, subject: &'a Subject) {
        self.started.retain(|(other, ..)| other.name() != subject.name());
        self.finished.insert(mark(subject));
        self.done += 1;
    }

    /// The MachineDeployments whose hooks we answer for. Any other hook of ours must go.
    pub fn served(&self) -> Vec<String> {
        let driven = self.started.iter().filter(|(_, _, stage)| stage.is_some());
        // Any of these may turn out to be in the middle of a roll of ours.
        let unknown = self.waiting.iter().filter(|subject| subject.lacks_status());
        let subjects = driven.map(|(subject, ..)| subject).chain(unknown);
        subjects.flat_map(|subject| subject.rolling_groups()).map(str::to_owned).collect()
    }

    fn failed(&self) -> usize {
        self.started.iter().filter(|(_, record, _)| record.phase != Phase::InProgress).count()
    }
}

fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Notes what a cluster waits for. It has failed once one stage has lasted `timeout` seconds.
pub fn note(record: &mut Progress, stage: String, message: &str, timeout: Option<u32>, now: Timestamp) {
    if record.stage != stage {
        (record.stage, record.since) = (stage, whole_second(now));
    }
    let is_late =
        timeout.is_some_and(|seconds| now.duration_since(record.since) >= SignedDuration::from_secs(seconds.into()));
    record.phase = if is_late { Phase::Failed } else { Phase::InProgress };
    record.message = text::printable(&format!("{}{message}", if is_late { "Timed out: " } else { "" }), 600);
}

/// A pause stops the clock, and mends no failure.
fn note_pause(record: &mut Progress, whose: &str, now: Timestamp) {
    if record.phase != Phase::Failed {
        note(record, format!("{whose} spec.paused to be false"), "", None, now);
    }
}

pub fn note_written(record: &mut Progress, change: &Change) {
    note_raised(record, &change.scope, &change.to);
}

fn note_raised(record: &mut Progress, scope: &Scope, version: &Version) {
    let part = scope.to_string();
    record.written.retain(|written| written.part != part);
    record.written.push(Written { part, version: version.to_string() });
}

/// The parts that were rolled last, which must be sound before anything follows. A topology rolls them all.
fn previous(subject: &Subject, record: &Progress) -> Vec<Scope> {
    match subject.scopes().find(|scope| record.written.last().is_some_and(|written| written.part == scope.to_string()))
    {
        Some(Scope::Cluster) => subject.scopes().collect(),
        // A group that is behind is on record only because it is due.
        last => {
            Vec::from_iter(last.filter(|last| subject.version_of(last) >= subject.version_of(&Scope::ControlPlane)))
        }
    }
}
