//! Finds the management cluster.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::anyhow;
use kube::config::{Kubeconfig, KubeconfigError};
use quorate_transport::kubeconfig::{describe, settings};

/// From `path`, or else from where kubectl looks: `KUBECONFIG`, the home folder, and a Pod's service account.
pub fn load(path: Option<&Path>, context: Option<String>) -> anyhow::Result<kube::Config> {
    let outcome = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).and_then(|mut kubeconfig| {
        kubeconfig.current_context = context.clone().or(kubeconfig.current_context);
        settings(kubeconfig)
    });
    match (outcome, path, context) {
        (Ok(config), ..) => Ok(config),
        (Err(error), _, Some(context))
            if matches!(error, KubeconfigError::LoadContext(_)) || (path.is_none() && is_absent(&error)) =>
        {
            Err(anyhow!("--context {context}: no kubeconfig has it: see `kubectl config get-contexts`"))
        }
        (Err(error), Some(path), _) => Err(anyhow!(
            "--kubeconfig {}: {}: name the management cluster's kubeconfig",
            path.display(),
            describe(&error)
        )),
        (Err(error), None, _) if is_absent(&error) => kube::Config::incluster()
            .map_err(|cause| anyhow!("no kubeconfig was found, and this is no Pod ({cause}): pass --kubeconfig FILE")),
        (Err(error), None, _) => {
            Err(anyhow!("the kubeconfig cannot be used: {}: fix it, or pass --kubeconfig FILE", describe(&error)))
        }
    }
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::ReadConfig(cause, _) => cause.kind() == ErrorKind::NotFound,
        other => matches!(other, KubeconfigError::FindPath | KubeconfigError::CurrentContextNotSet),
    }
}
