//! Whether the policy that quotes secrets really refused each write. If not, a clean scan says nothing of redaction.

use quorate_lab::Object;
use serde_json::json;

use super::super::policy::SecretWrite;
use super::{Entry, Line, Verdict};

/// `None` unless the history is of a chaos run, since `cuts` has no policy.
pub fn judge(lines: &[Line]) -> Option<Verdict> {
    lines.iter().find(|it| matches!(&it.entry, Entry::Started { command } if command.starts_with("--minutes")))?;
    let mut verdict = Verdict::on("refused by a policy that quotes secrets");
    for wanted in SecretWrite::ALL {
        let name = json!(wanted).text().to_owned();
        let outcome = lines.iter().find_map(|line| match line.entry {
            Entry::Policy { write, refused, reported } if write == wanted => Some((refused, reported)),
            _ => None,
        });
        match outcome {
            None | Some((0, _)) => verdict.failures.push(format!("{name}: the audit log shows no refusal")),
            Some((_, false)) => verdict.failures.push(format!("{name}: no condition named the policy")),
            Some((refused, true)) => verdict.figures.push(format!("{name}: {refused} refused, and reported")),
        }
    }
    Some(verdict)
}
