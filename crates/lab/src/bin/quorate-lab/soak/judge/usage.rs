//! Whether the controller's memory, tasks and sockets stay flat over its longest life.

use quorate_lab::Usage;

use super::{Entry, Line, Verdict};

/// Seconds. In a shorter life, warming up cannot be told from a leak.
const SHORTEST_LIFE: f64 = 600.0;
const FEWEST_SAMPLES: usize = 12;

/// A name, its reading, and the most that it may grow to. Connections are kept for each member and idle ones for a
/// while, so counts wander by a few.
type Measure = (&'static str, fn(&Usage) -> u64, fn(u64) -> u64);
const MEASURES: [Measure; 3] = [
    ("memory in KiB", |it| it.memory_kib, |early| early + early / 10),
    ("tasks", |it| it.tasks, |early| early + 8),
    ("sockets", |it| it.sockets, |early| early + 4),
];

pub fn judge(lines: &[Line]) -> Verdict {
    let mut verdict = Verdict::on("memory, tasks and sockets flat");
    let span = |life: &[Line]| life.first().zip(life.last()).map_or(0.0, |(first, last)| last.at - first.at);
    let lives = lines.split(|it| matches!(it.entry, Entry::ControllerStarted));
    let life = lives.max_by(|a, b| span(a).total_cmp(&span(b))).unwrap_or_default();
    verdict.figures.push(format!("the controller's longest life: {:.1} minutes", span(life) / 60.0));
    if span(life) < SHORTEST_LIFE {
        verdict.figures.push(format!("not judged: that takes {} minutes", SHORTEST_LIFE / 60.0));
        return verdict;
    }
    // Usage depends on the number of Machines, so only samples with three replicas, or a surge on top, are compared.
    let samples = life.iter().filter_map(|it| match &it.entry {
        Entry::Usage { machines: 3 | 4, usage } => Some(usage),
        _ => None,
    });
    let samples: Vec<_> = samples.collect();
    if samples.len() < FEWEST_SAMPLES {
        verdict.failures.push(format!("only {} samples were taken with three or four Machines", samples.len()));
        return verdict;
    }
    for (name, reading, limit) in MEASURES {
        let readings: Vec<_> = samples.iter().map(|it| reading(it)).collect();
        let medians = [0, 1, 2, 3].map(|it| median(&readings[readings.len() * it / 4..readings.len() * (it + 1) / 4]));
        let most = readings.iter().max().unwrap_or(&0);
        let figure = format!("{name}: {medians:?} as each quarter's median, {most} at most");
        // The first quarter is for warming up.
        if medians[3] > limit(medians[1]) { &mut verdict.failures } else { &mut verdict.figures }.push(figure);
    }
    verdict
}

fn median(readings: &[u64]) -> u64 {
    let mut sorted = readings.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}
