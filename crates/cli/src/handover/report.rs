//! A hand-over, as data and as text.

use quorate_api::provider::Provider;
use quorate_handover::{Findings, MigrationState};
use serde::Serialize;

use crate::page::{Page, Tone};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    NothingToDo,
    Refused,
    /// It has passed its checks, and waits for `--yes`.
    Ready,
    Done,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    namespace: String,
    cluster: String,
    from: &'static str,
    to: &'static str,
    pub outcome: Outcome,
    pub objections: Vec<String>,
    warnings: Vec<String>,
    steps: Vec<String>,
    /// Empty unless Flux, Argo CD or Helm manages the objects.
    change_to_commit: Vec<String>,
    /// How many of the warnings were known before the first step.
    #[serde(skip)]
    foreseen: usize,
}

pub fn step(text: &str) -> String {
    let mut page = Page::new();
    page.item("  - ", Tone::Plain, text);
    page.finish()
}

impl Report {
    pub fn new(migration: &MigrationState, Findings { objections, warnings }: Findings) -> Report {
        let tasks = migration.impossibility().map_or_else(|| migration.tasks(), |_| Vec::new());
        let is_in_git = !migration.syncers().is_empty() && !tasks.is_empty() && !migration.is_rescue();
        Report {
            namespace: migration.cluster.metadata.namespace.clone(),
            cluster: migration.cluster.metadata.name.clone(),
            from: migration.from().kind(),
            to: migration.to.kind(),
            outcome: match (objections.is_empty(), tasks.is_empty()) {
                (false, _) => Outcome::Refused,
                (true, true) => Outcome::NothingToDo,
                (true, false) => Outcome::Ready,
            },
            objections,
            foreseen: warnings.len(),
            warnings,
            steps: tasks.iter().map(|task| migration.describe(task)).collect(),
            change_to_commit: if is_in_git { migration.change_to_commit() } else { Vec::new() },
        }
    }

    pub fn finish(&mut self, warnings: Vec<String>) {
        self.outcome = Outcome::Done;
        self.warnings.extend(warnings);
    }

    fn is_adoption(&self) -> bool {
        self.to == Provider::Quorate.kind()
    }

    pub fn command(&self) -> &'static str {
        if self.is_adoption() { "adopt" } else { "release" }
    }

    pub fn refusal(&self) -> String {
        format!(
            "{}/{} cannot be {}",
            self.namespace,
            self.cluster,
            if self.is_adoption() { "adopted" } else { "released" }
        )
    }

    pub fn preamble(&self) -> String {
        let mut page = Page::new();
        page.line(Tone::Strong, format!("{}/{}: from {} to {}", self.namespace, self.cluster, self.from, self.to));
        self.warnings.iter().for_each(|warning| page.item("Warning: ", Tone::Busy, warning));
        page.finish()
    }

    /// After the steps were carried out, only what is still to say.
    pub fn render(&self) -> String {
        let (mut page, mut before) = (Page::new(), String::new());
        let name = format!("{}/{}", self.namespace, self.cluster);
        match self.outcome {
            Outcome::NothingToDo => page.line(Tone::Good, format!("{name} has a {} already: nothing to do.", self.to)),
            // The objections are the command's error.
            Outcome::Refused => before = self.preamble(),
            Outcome::Ready => {
                before = self.preamble() + &self.steps.iter().map(|text| step(text)).collect::<String>();
                page.line(Tone::Good, "The checks pass, and nothing has been changed. Add --yes to take these steps.");
            }
            Outcome::Done => {
                self.warnings
                    .iter()
                    .skip(self.foreseen)
                    .for_each(|warning| page.item("Warning: ", Tone::Busy, warning));
                page.line(Tone::Good, format!("{name} now has a {}. No Machine was replaced.", self.to));
            }
        }
        if !self.change_to_commit.is_empty() {
            page.gap();
            let help = if self.is_adoption() {
                " (`quorate convert --in-place -f FILE` makes it, from v1beta1 too)"
            } else {
                ""
            };
            page.line(
                Tone::Plain,
                format!("After the hand-over, and before syncing resumes, commit this change{help}:"),
            );
            self.change_to_commit.iter().for_each(|line| page.item("  ", Tone::Plain, line));
        }
        before + &page.finish()
    }
}
