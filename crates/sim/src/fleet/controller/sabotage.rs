//! Ways to spoil a decision. Each must be caught by a check.

use quorate_api::upgrade::QuorateUpgradeSpec;
use quorate_api::validation::{Failure, Scope};
use quorate_reconciler::upgrade::Write;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    IgnoreMaxConcurrent,
    IgnoreMaxFailed,
    IgnoreBudget,
    IgnorePause,
    SkipSoak,
    CountOnePass,
    /// As if the count had been stored.
    CountThroughRestart,
    SeeNoFailure,
    BlameTheCluster,
    WriteTheTarget,
    SetNoHook,
    LeaveHooks,
    NeverTimeOut,
    AlwaysPublish,
}

impl Sabotage {
    pub(super) fn spoil_spec(self, spec: &mut QuorateUpgradeSpec) {
        match self {
            Sabotage::IgnoreMaxConcurrent => spec.max_concurrent += 1,
            Sabotage::IgnoreMaxFailed => spec.max_failed += 1,
            Sabotage::IgnorePause => spec.paused = false,
            Sabotage::SkipSoak => spec.canary.iter_mut().for_each(|canary| canary.soak_seconds = 0),
            Sabotage::CountOnePass => spec.validation.success_count = 1,
            Sabotage::NeverTimeOut => spec.validation.timeout_seconds = u32::MAX,
            _ => {}
        }
    }

    pub(super) fn spoil_failures(self, failures: &mut Vec<Failure>) {
        match self {
            Sabotage::SeeNoFailure => failures.clear(),
            Sabotage::BlameTheCluster => failures.iter_mut().for_each(|failure| failure.scope = Scope::Cluster),
            _ => {}
        }
    }

    pub(super) fn spoil_writes(self, writes: &mut Vec<Write>, spec: &QuorateUpgradeSpec) {
        writes.retain(|write| !(self == Sabotage::SetNoHook && matches!(write, Write::Hook(_))));
        if let (Sabotage::WriteTheTarget, Some(Write::Version(change))) = (self, writes.last_mut()) {
            change.to = spec.path.last().unwrap().version.parse().unwrap();
        }
    }
}
