//! The history of a run: one line of JSON for each thing that happened, oldest first.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use quorate_lab::{Cut, Event, Fault, Usage, Writes};
use serde::{Deserialize, Serialize};

use super::inventory::Inventory;
use super::policy::SecretWrite;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    /// Seconds since the start.
    pub at: f64,
    #[serde(flatten)]
    pub entry: Entry,
}

/// The JSON names of the variants and fields are those in saved histories, which `hack/sim replay` reads too.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[rustfmt::skip]
pub enum Entry {
    Started { command: String },

    // What the watcher saw.
    MachineCreated { machine: String },
    MachineDeleting { machine: String },
    HookReleased { machine: String },
    MachineGone { machine: String },
    HostOn { machine: String },
    HostOff { machine: String },
    NodeRef { machine: String },
    MemberAdded { machine: String },
    MemberPromoted { machine: String },
    MemberRemoved { machine: String },
    Leader { machine: String },
    Violation { text: String },

    // What was done to the cluster.
    Fault { machine: String, fault: Fault },
    FaultCleared { machine: String, fault: Fault },
    /// A fault that hits the objects or the controller, and not a host.
    Upset { upset: String, #[serde(default, skip_serializing_if = "Option::is_none")] machine: Option<String> },
    UpsetEnded { upset: String },
    Edit { version: String, replicas: u32, max_surge: u32, revision: u32 },
    /// A stage of a run of `cuts` begins. It should create `creates` Machines. Run 0 has no cuts.
    Stage { run: usize, stage: String, creates: usize },
    /// A write by the controller, as the proxy saw it.
    Write { write: String, #[serde(default)] variant: String, committed: bool, cut: Option<Cut> },
    /// How many refusals of this write the audit log shows, and whether a condition then named the policy.
    Policy { write: SecretWrite, refused: usize, reported: bool },
    /// A request of the soak's own failed, and the run went on.
    Mishap { text: String },

    // The outcome.
    ControllerStarted,
    /// The controller exited without being killed.
    ControllerCrashed { status: String },
    Usage { machines: usize, #[serde(flatten)] usage: Usage },
    /// The faults were stopped, and the cluster still did not reach its spec in time.
    Stuck { state: String },
    /// What existed of the cluster once it had settled.
    #[serde(rename = "census")]
    Inventory(Inventory),
    Writes { client: usize, #[serde(flatten)] writes: Writes },
    ReadBack { client: usize, found: BTreeSet<u64> },
    /// The secrets that were looked for, by kind, and the bytes that were searched, by source.
    Scan { secrets: BTreeMap<String, usize>, bytes: BTreeMap<String, usize> },
    Leak { source: String, secret: String },
    Finished,
}

impl From<Event> for Entry {
    fn from(event: Event) -> Self {
        match event {
            Event::MachineCreated(machine) => Self::MachineCreated { machine },
            Event::MachineDeleting(machine) => Self::MachineDeleting { machine },
            Event::HookReleased(machine) => Self::HookReleased { machine },
            Event::MachineGone(machine) => Self::MachineGone { machine },
            Event::HostOn(machine) => Self::HostOn { machine },
            Event::HostOff(machine) => Self::HostOff { machine },
            Event::NodeRef(machine) => Self::NodeRef { machine },
            Event::MemberAdded(machine) => Self::MemberAdded { machine },
            Event::MemberPromoted(machine) => Self::MemberPromoted { machine },
            Event::MemberRemoved(machine) => Self::MemberRemoved { machine },
            Event::LeaderChanged(machine) => Self::Leader { machine },
        }
    }
}

/// Writes each line at once, so that a run that is interrupted leaves its history.
pub struct Recorder {
    file: File,
    started: Instant,
    pub lines: Vec<Line>,
}

impl Recorder {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).with_context(|| format!("--history: cannot write {}", path.display()))?;
        Ok(Self { file, started: Instant::now(), lines: Vec::new() })
    }

    pub fn record(&mut self, at: Instant, entry: Entry) -> Result<()> {
        let at = (at.duration_since(self.started).as_secs_f64() * 1000.0).round() / 1000.0;
        let line = Line { at: self.lines.last().map_or(at, |last| last.at.max(at)), entry };
        self.file.write_all((serde_json::to_string(&line)? + "\n").as_bytes()).context("writing the history")?;
        self.lines.push(line);
        Ok(())
    }
}

pub fn read(path: &Path) -> Result<Vec<Line>> {
    let shown = path.display();
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {shown}"))?;
    parse(&text).with_context(|| shown.to_string())
}

fn parse(text: &str) -> Result<Vec<Line>> {
    let mut lines: Vec<Line> = Vec::new();
    for (text, number) in text.trim_start_matches('\u{feff}').lines().zip(1..).filter(|it| !it.0.trim().is_empty()) {
        let line: Line = serde_json::from_str(text).with_context(|| format!("line {number} is not from a history"))?;
        ensure!(lines.last().is_none_or(|last| last.at <= line.at), "line {number} is older than the one before it");
        lines.push(line);
    }
    ensure!(!lines.is_empty(), "it is empty: name a history that hack/soak has recorded");
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_history_is_read_as_editors_save_it_but_never_out_of_order() {
        let line = |at: u8| format!("{{\"at\": {at}, \"event\": \"finished\"}}\r\n");
        assert_eq!(parse(&format!("\u{feff}{}\r\n{}\n", line(1), line(2))).unwrap().len(), 2);
        for (text, error) in [(line(2) + &line(1), "line 2 is older"), ("\n".into(), "it is empty")] {
            assert!(parse(&text).unwrap_err().to_string().starts_with(error));
        }
    }
}
