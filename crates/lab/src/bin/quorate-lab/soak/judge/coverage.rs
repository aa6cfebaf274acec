//! Checks that every write of the first, undisturbed run was cut in a later run.

use std::collections::{BTreeMap, BTreeSet};

use quorate_lab::Cut;

use super::super::cut_points::WARNING;
use super::{Entry, Line, Verdict};

/// Each write of the uncut run, with each way in which it could be cut, and how often it came.
fn due(lines: &[Line]) -> BTreeMap<(&str, Cut), usize> {
    let mut due = BTreeMap::new();
    for line in lines.iter().take_while(|it| !matches!(it.entry, Entry::Stage { run: 1.., .. })) {
        let Entry::Write { write, committed, .. } = &line.entry else { continue };
        for cut in [Cut::RequestLost].into_iter().chain(committed.then_some(Cut::ReplyDropped)) {
            *due.entry((write.as_str(), cut)).or_default() += 1;
        }
    }
    due
}

fn cuts(lines: &[Line]) -> impl Iterator<Item = (&str, Cut)> {
    lines.iter().filter_map(|line| match &line.entry {
        Entry::Write { write, cut: Some(cut), .. } => Some((write.as_str(), *cut)),
        _ => None,
    })
}

pub fn uncut_writes(lines: &[Line]) -> Vec<String> {
    let made: BTreeSet<_> = cuts(lines).collect();
    let missed = due(lines).into_keys().filter(|it| !made.contains(it) && !it.0.ends_with(WARNING));
    missed.map(|(write, cut)| format!("{write} was never cut with {cut:?}")).collect()
}

/// `None` for a history without stages.
pub fn judge(lines: &[Line]) -> Option<Verdict> {
    let stages: Vec<_> = lines
        .iter()
        .filter_map(|it| if let Entry::Stage { run, stage, .. } = &it.entry { Some((*run, stage)) } else { None })
        .collect();
    let (mut verdict, due) = (Verdict::on("cut off at every write"), due(lines));
    verdict.figures.push(format!("{} runs with cuts", stages.last()?.0));
    for (_, stage) in stages.iter().filter(|(run, _)| *run == 0) {
        let is_own = |write: &str| write.starts_with(stage.as_str());
        let kinds = due.iter().filter(|((write, cut), _)| is_own(write) && *cut == Cut::RequestLost);
        let (writes, kinds) = (kinds.clone().map(|(_, count)| count).sum::<usize>(), kinds.count());
        let count = |way| cuts(lines).filter(|(write, cut)| is_own(write) && *cut == way).count();
        let (lost, dropped) = (count(Cut::RequestLost), count(Cut::ReplyDropped));
        verdict.figures.push(format!(
            "{stage}: {writes} writes uncut, of {kinds} kinds; {lost} requests lost, {dropped} replies dropped"
        ));
        verdict.failures.extend((writes == 0).then(|| format!("no write of the {stage} went through the proxy")));
    }
    verdict.failures.extend(uncut_writes(lines));
    Some(verdict)
}
