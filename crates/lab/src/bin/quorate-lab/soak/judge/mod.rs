//! Judges a history from its lines alone, with no I/O, so that a saved one can be judged again.

mod coverage;
mod quorum;
mod refusals;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use quorate_lab::Object;
use serde_json::json;

pub use self::coverage::uncut_writes;
use super::history::{Entry, Line};

pub struct Verdict {
    pub subject: &'static str,
    pub figures: Vec<String>,
    /// Empty if the history passes.
    pub failures: Vec<String>,
}

impl Verdict {
    fn on(subject: &'static str) -> Self {
        Self { subject, figures: Vec::new(), failures: Vec::new() }
    }

    fn fail_at(&mut self, line: &Line, text: impl fmt::Display) {
        self.failures.push(format!("at {:.1} s: {text}", line.at));
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:6} {}", if self.failures.is_empty() { "ok" } else { "FAILED" }, self.subject)?;
        self.figures.iter().try_for_each(|figure| writeln!(f, "         {figure}"))?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "       ! {failure}"))
    }
}

pub fn judge(lines: &[Line]) -> Vec<Verdict> {
    let always = [completion, writes, quorum::judge, convergence, usage::judge, secrecy];
    always.into_iter().map(|judge| judge(lines)).chain(refusals::judge(lines)).chain(coverage::judge(lines)).collect()
}

fn listed(counts: &BTreeMap<String, usize>) -> String {
    counts.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
}

fn completion(lines: &[Line]) -> Verdict {
    let (mut verdict, mut faults, mut other_faults) = (Verdict::on("the run"), BTreeMap::new(), BTreeMap::new());
    let count = |is: fn(&Entry) -> bool| lines.iter().filter(|it| is(&it.entry)).count();
    // A round may choose the same fault twice, and the second does nothing.
    let mut in_effect = BTreeSet::new();
    for line in lines {
        match &line.entry {
            Entry::Fault { machine, fault } if in_effect.insert((machine, fault)) => {
                *faults.entry(json!(fault).text().to_owned()).or_default() += 1;
            }
            Entry::FaultCleared { machine, fault } => drop(in_effect.remove(&(machine, fault))),
            Entry::Upset { upset, .. } => *other_faults.entry(upset.clone()).or_default() += 1,
            Entry::ControllerCrashed { status } => verdict.fail_at(line, format!("the controller ended: {status}")),
            _ => {}
        }
    }
    verdict.figures.push(format!(
        "{:.1} minutes, {} edits, {} Machines created, {} failed requests of the soak's own",
        lines.last().map_or(0.0, |it| it.at / 60.0),
        count(|it| matches!(it, Entry::Edit { .. })),
        count(|it| matches!(it, Entry::MachineCreated { .. })),
        count(|it| matches!(it, Entry::Mishap { .. })),
    ));
    for (label, counts) in [("faults of hosts", faults), ("other faults", other_faults)] {
        let total: usize = counts.values().sum();
        verdict.figures.extend((total > 0).then(|| format!("{total} {label}: {}", listed(&counts))));
    }
    if count(|it| matches!(it, Entry::Finished)) == 0 {
        verdict.failures.push("the history ends before the run did".into());
    }
    verdict
}

fn writes(lines: &[Line]) -> Verdict {
    let mut verdict = Verdict::on("no acknowledged write lost");
    for line in lines {
        let Entry::Writes { client, writes } = &line.entry else { continue };
        let found = lines.iter().find_map(|it| match &it.entry {
            Entry::ReadBack { client: reader, found } if reader == client => Some(found),
            _ => None,
        });
        let Some(found) = found else {
            verdict.failures.push(format!("the writes of client {client} could not be read back"));
            continue;
        };
        let (acknowledged, lost) = (writes.acknowledged.len(), writes.acknowledged.difference(found).count());
        let (failed, gap) = (writes.failed, writes.longest_gap.as_secs_f64());
        let figure = format!(
            "client {client}: {acknowledged} acknowledged, {lost} lost, {failed} failed, longest gap {gap:.1} s"
        );
        if lost > 0 || acknowledged == 0 { &mut verdict.failures } else { &mut verdict.figures }.push(figure);
    }
    if verdict.figures.is_empty() && verdict.failures.is_empty() {
        verdict.failures.push("not shown: writes are recorded when a run ends, and this history has none".into());
    }
    verdict
}

fn convergence(lines: &[Line]) -> Verdict {
    let (mut verdict, mut times_settled, mut is_settled) = (Verdict::on("converged, with nothing left over"), 0, false);
    let mut creates_left = None;
    for line in lines {
        match &line.entry {
            Entry::Stage { creates, .. } => creates_left = Some(*creates),
            Entry::MachineCreated { machine } if creates_left == Some(0) => {
                verdict.fail_at(line, format!("{machine} is an extra Machine"));
            }
            Entry::MachineCreated { .. } => creates_left = creates_left.map(|it| it - 1),
            Entry::Stuck { state } => verdict.fail_at(line, format!("stuck in {state}")),
            Entry::Inventory(inventory) => {
                (times_settled, is_settled) = (times_settled + 1, true);
                inventory.discrepancies().into_iter().for_each(|text| verdict.fail_at(line, text));
            }
            Entry::Edit { .. } | Entry::Fault { .. } | Entry::Upset { .. } => is_settled = false,
            _ => {}
        }
    }
    verdict.figures.push(format!("settled {times_settled} times"));
    verdict.failures.extend((!is_settled).then(|| "the cluster did not settle at the end".into()));
    verdict
}

fn secrecy(lines: &[Line]) -> Verdict {
    let mut verdict = Verdict::on("no secret leaked");
    for line in lines {
        match &line.entry {
            Entry::Leak { source, secret } => verdict.failures.push(format!("{source}: {secret}")),
            Entry::Scan { secrets, bytes } => {
                verdict.figures = vec![format!("looked for: {}", listed(secrets)), format!("bytes: {}", listed(bytes))];
                let sources = ["log", "Events", "status", "metrics"].map(|it| (it, bytes.get(it).unwrap_or(&0)));
                let counts = secrets.iter().map(|(kind, count)| (kind.as_str(), count)).chain(sources);
                let empty = counts.filter(|(_, count)| **count == 0);
                verdict.failures.extend(empty.map(|(what, _)| format!("the scan had no {what}")));
            }
            _ => {}
        }
    }
    if verdict.figures.is_empty() {
        verdict.failures.push("not shown: the scan comes when a run ends, and this history has none".into());
    }
    verdict
}
