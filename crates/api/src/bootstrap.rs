//! The status that the bootstrap provider reports for a KubeadmConfig.

use serde::Deserialize;

use crate::condition::{Condition, Conditions, Status};
use crate::text;

/// A KubeadmConfig's status, summarised while it is parsed. That keeps the cache small, and keeps irrelevant changes
/// from triggering a reconcile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Stored")]
pub enum BootstrapStatus {
    /// It has no condition. The provider sets one as soon as it reconciles a KubeadmConfig.
    #[default]
    Untouched,
    /// The provider has reconciled it, and reports nothing wrong.
    NoComplaint,
    /// The conditions that say why there is no bootstrap data, on one line.
    Complaint(String),
}

impl BootstrapStatus {
    pub fn complaint(&self) -> Option<&str> {
        if let BootstrapStatus::Complaint(text) = self { Some(text) } else { None }
    }
}

#[derive(Deserialize)]
struct Stored {
    #[serde(default)]
    conditions: Conditions,
}

impl From<Stored> for BootstrapStatus {
    fn from(Stored { conditions }: Stored) -> BootstrapStatus {
        let is_bad =
            |it: &&Condition| if it.kind == "Paused" { it.status == Status::True } else { it.status != Status::True };
        let bad = |kinds: &[&str]| -> Vec<String> {
            kinds.iter().filter_map(|kind| conditions.get(kind)).filter(is_bad).map(describe).collect()
        };
        let mut complaints = bad(&["Paused", "DataSecretAvailable", "CertificatesAvailable"]);
        // Ready summarises the other conditions, so report it only if none of them explains the problem.
        if complaints.is_empty() {
            complaints = bad(&["Ready"]);
        }
        if conditions.is_empty() {
            BootstrapStatus::Untouched
        } else if complaints.is_empty() {
            BootstrapStatus::NoComplaint
        } else {
            BootstrapStatus::Complaint(complaints.join("; "))
        }
    }
}

/// `DataSecretAvailable is False: Failed to prepare spec.files`
fn describe(condition: &Condition) -> String {
    let detail = if condition.message.is_empty() { &condition.reason } else { &condition.message };
    format!("{} is {:?}: {}", condition.kind, condition.status, text::printable(detail, 600))
}
