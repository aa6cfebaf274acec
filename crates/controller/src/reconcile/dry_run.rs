//! Tries a spec's KubeadmConfig, and its Machine if need be, on the API server, once for each spec.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use quorate_api::cluster_api::KubeadmConfig;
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
            DryRun::NotTried => false,
            // A newer bootstrap provider may know the field.
            DryRun::Refused(_) => self.at.elapsed() < Duration::from_mins(5),
            DryRun::Failed(_) => self.at.elapsed() < Duration::from_secs(1),
        }
    }
}

/// The objects to try for a spec.
struct Trials {
    configs: [Value; 2],
    machine: Option<Value>,
    fingerprint: u64,
}

impl Trials {
    fn of(control_plane: &ControlPlane) -> Trials {
        let configs = [Form::Init, Form::Join].map(|form| desired::trial_config(control_plane, form));
        let machine = desired::trial_machine(control_plane);
        let mut hasher = DefaultHasher::new();
        (&configs, &machine).hash(&mut hasher);
        Trials { configs, machine, fingerprint: hasher.finish() }
    }
}

impl DryRuns {
    /// The verdict on this spec if there is one that still holds, and otherwise `NotTried`. It makes no request.
    pub(super) fn known(&self, control_plane: &ControlPlane) -> DryRun {
        match &self.tried {
            Some(tried) if tried.still_holds() && tried.fingerprint == Trials::of(control_plane).fingerprint => {
                tried.verdict.clone()
            }
            _ => DryRun::NotTried,
        }
    }

    /// The verdict on this spec, which is tried unless it is known. It is never `NotTried`.
    pub(crate) async fn verdict(&mut self, management: &Management, control_plane: &ControlPlane) -> DryRun {
        match self.known(control_plane) {
            DryRun::NotTried => self.repeat(management, control_plane).await,
            known => known,
        }
    }

    /// Tries the spec, whether or not it has been tried before.
    pub(super) async fn repeat(&mut self, management: &Management, control_plane: &ControlPlane) -> DryRun {
        let Trials { configs: trials, machine, fingerprint } = Trials::of(control_plane);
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
        self.tried = Some(Tried { fingerprint, at: Instant::now(), verdict: verdict.clone() });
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
