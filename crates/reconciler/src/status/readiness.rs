//! The conditions `Ready`, `Reconciling` and `Stalled`, which sum up the others for GitOps tools.

use quorate_api::condition::{ControlPlaneCondition, ControlPlaneVerdicts, Readiness, Status, Verdict};

use super::Context;
use crate::wait::WaitReason;

/// `others` are this reconcile's other conditions.
pub(super) fn verdicts(context: &Context, others: &ControlPlaneVerdicts) -> Vec<(ControlPlaneCondition, Verdict)> {
    let Some(settled) = others.get(&ControlPlaneCondition::Settled) else { return Vec::new() };
    let failed = |kind| others.get(&kind).filter(|verdict| verdict.status == Status::False);
    let needs_attention = context.machines_wait.is_some_and(|wait| wait.reason().needs_attention());
    let verdicts = if needs_attention {
        Readiness::Failed.verdicts(settled)
    } else if let Some(fault) = failed(ControlPlaneCondition::SpecValid) {
        Readiness::Failed.verdicts(&Verdict { reason: WaitReason::SpecNotValid.as_str(), ..fault.clone() })
    } else if let Some(missed_deadline) = failed(ControlPlaneCondition::Progressing) {
        Readiness::Failed.verdicts(missed_deadline)
    } else if settled.is_true() {
        Readiness::Current.verdicts(settled)
    } else {
        Readiness::InProgress.verdicts(settled)
    };
    verdicts.into()
}
