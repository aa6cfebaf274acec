//! Tries a spec's KubeadmConfig, and its Machine if need be, on the API server, once for each spec.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use quorate_api::cluster_api::KubeadmConfig;
use quorate_api::condition::ControlPlaneCondition;
use quorate_api::control_plane::ControlPlane;
use quorate_api::kubeadm::Form;
use quorate_reconciler::{DryRun, Refusal, desired};
use quorate_transport::CallError;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::management::{Management, Resource};

#[derive(Default)]
pub(crate) struct DryRuns {
    tried: Option<Tried>,
    /// Until then, a status that an earlier process wrote may stand in for the server.
    has_tried: bool,
}

struct Tried {
    fingerprint: u64,
    at: Instant,
    verdict: DryRun,
}

impl Tried {
    fn still_holds(&self) -> bool {
        match self.verdict {
            DryRun::Accepted { .. } => true,
            // A newer bootstrap provider may know the field.
            DryRun::Refused(_) => self.at.elapsed() < Duration::from_mins(5),
            DryRun::Failed(_) => self.at.elapsed() < Duration::from_secs(1),
        }
    }
}

impl DryRuns {
    /// The server's defaults may have changed since, and no Machine may be replaced for that.
    pub(super) fn forget(&mut self) {
        self.tried = None;
    }

    /// The spec as it is written, if the status says that it was accepted and reached. That spares a restart two dry
    /// runs for each cluster. It can show only that the control plane is still settled.
    pub(super) fn presumption(&self, control_plane: &ControlPlane) -> Option<DryRun> {
        let written = |form| Arc::new(desired::kubeadm_spec(&control_plane.spec, form));
        (!self.has_tried
            && control_plane.reports(ControlPlaneCondition::SpecValid)
            && control_plane.reports(ControlPlaneCondition::Settled))
        .then(|| DryRun::Accepted { init: written(Form::Init), join: written(Form::Join) })
    }

    pub(super) fn has_tried(&self) -> bool {
        self.has_tried
    }

    pub(crate) async fn verdict(&mut self, management: &Management, control_plane: &ControlPlane) -> DryRun {
        let trials = [Form::Init, Form::Join].map(|form| desired::trial_config(control_plane, form));
        let mut hasher = DefaultHasher::new();
        let machine = desired::trial_machine(control_plane);
        (&trials, &machine).hash(&mut hasher);
        let fingerprint = hasher.finish();
        if let Some(tried) = self.tried.as_ref().filter(|tried| tried.fingerprint == fingerprint && tried.still_holds())
        {
            return tried.verdict.clone();
        }
        let attempt = |resource: &Resource, trial: &Value| {
            let call = resource.within(&control_plane.metadata.namespace).create(trial);
            call.with("dryRun", "All").with("fieldValidation", "Strict")
        };
        let [init, join] =
            trials.map(|trial| attempt(&Resource::configs(), &trial).send::<KubeadmConfig>(&management.client));
        let machine = OptionFuture::from(
            machine.map(|trial| attempt(&Resource::machines(), &trial).send::<IgnoredAny>(&management.client)),
        );
        let verdict = match tokio::join!(init, join, machine) {
            (Err(error), ..) | (_, Err(error), _) | (.., Some(Err(error))) => failure(&error),
            (Ok(init), Ok(join), _) => DryRun::Accepted { init: Arc::new(init.spec), join: Arc::new(join.spec) },
        };
        *self = DryRuns {
            tried: Some(Tried { fingerprint, at: Instant::now(), verdict: verdict.clone() }),
            has_tried: true,
        };
        verdict
    }
}

fn failure(error: &CallError) -> DryRun {
    refusal(error).map_or_else(|| DryRun::Failed(error.to_string()), DryRun::Refused)
}

/// If the error is the server's verdict on the object that was sent.
pub fn refusal(error: &CallError) -> Option<Refusal> {
    match error {
        // An admission policy chooses its own code.
        CallError::Refused(status) if matches!(status.code, 400 | 422) || status.message.contains(" denied ") => {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let causes = causes.map(|cause| (cause.field.clone(), cause.message.clone())).collect();
            Some(Refusal { message: status.message.clone(), causes })
        }
        _ => None,
    }
}
