//! `quorate validate`

use std::fmt::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use jiff::Timestamp;
use quorate_api::control_plane::Validation;
use quorate_api::text;
use quorate_api::validation::{Failure, Streak};
use quorate_controller::validation::Validator;

use crate::find;
use crate::flags::Flags;
use crate::values::{duration, object_name};

const EXAMPLES: &str = "\
Examples:
  quorate validate demo                        check once: could the control plane roll out?
  quorate validate demo --group demo-a -o json
  quorate validate demo --wait 10m             until it has passed often enough in a row";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// A Cluster, or its QuorateControlPlane
    #[arg(value_parser = object_name)]
    name: String,
    /// Validate for a rollout of this MachineDeployment or MachinePool [default: the control plane]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    group: Option<String>,
    /// Keep trying for this long, until successCount consecutive checks succeed [default: check once]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    flags: Flags,
}

struct Outcome {
    passed: bool,
    blocking: Vec<Failure>,
    ignored: Vec<Failure>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let site = options.flags.connect()?;
    let key = find::cluster(&site, &options.name).await?;
    let mut validator = Validator::open(site.client, &key.namespace, &key.name, options.group.as_deref()).await?;
    let Validation { success_count, interval_seconds, .. } = validator.settings;
    let least = u64::from(success_count.saturating_sub(1)) * u64::from(interval_seconds);
    ensure!(
        options.wait.is_none_or(|wait| wait > Duration::from_secs(least)),
        "--wait is too short for {success_count} checks, {interval_seconds} s apart: give more than {least}s, or leave it out"
    );
    let (outcome, group) = (judge(&mut validator, options.wait).await, validator.group);
    let Outcome { passed, blocking, ignored } = &outcome;
    let data = serde_json::json!({"passed": passed, "group": group, "blocking": blocking, "ignored": ignored});
    let text = || format!("{}{} for a rollout of {group}\n", table(&outcome), summary(&outcome));
    options.flags.output.print(&data, text)?;
    Ok(if *passed { ExitCode::SUCCESS } else { ExitCode::from(2) })
}

async fn judge(validator: &mut Validator, wait: Option<Duration>) -> Outcome {
    let (started, mut streak) = (Instant::now(), Streak::default());
    loop {
        let failures = validator.check().await.into_iter();
        let (blocking, ignored): (Vec<_>, _) = failures.partition(|failure| failure.blocks(&validator.group, None));
        streak = streak.after(blocking.is_empty(), Timestamp::now());
        let passed =
            streak.suffices_at(&validator.settings).is_some_and(|time| wait.is_none() || time <= Timestamp::now());
        match wait.and_then(|wait| wait.checked_sub(started.elapsed())) {
            Some(left) if !passed => {
                tokio::time::sleep(left.min(Duration::from_secs(validator.settings.interval_seconds.into()))).await
            }
            _ => return Outcome { passed, blocking, ignored },
        }
    }
}

fn table(outcome: &Outcome) -> String {
    let mut table = String::new();
    for (word, failures) in [("blocks ", &outcome.blocking), ("ignored", &outcome.ignored)] {
        for failure in failures {
            let _ = writeln!(table, "{word}  {}", text::printable(&failure.to_string(), 500));
        }
    }
    table
}

fn summary(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome { passed: true, .. } => "Passed",
        Outcome { blocking, .. } if blocking.is_empty() => "--wait ended before enough consecutive checks had passed",
        _ => "Failed",
    }
}
