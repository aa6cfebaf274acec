//! Finds the management cluster.

use std::path::Path;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

pub async fn load(path: Option<&Path>, context: Option<String>) -> anyhow::Result<kube::Config> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let Some(path) = path else {
        if let Some(context) = &options.context {
            let config = kube::Config::from_kubeconfig(&options).await.ok();
            return config.with_context(|| {
                format!("--context {context}: no kubeconfig has it: see `kubectl config get-contexts`")
            });
        }
        return kube::Config::infer()
            .await
            .ok()
            .context("no kubeconfig was found, and this is no Pod: pass --kubeconfig FILE");
    };
    let config = async { kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
    config.await.map_err(|error| {
        let cause = match error {
            KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
            // The parser would quote the file, which holds a key.
            KubeconfigError::Parse(_) => "it is not a kubeconfig".to_owned(),
            other => other.to_string(),
        };
        anyhow::anyhow!("--kubeconfig {}: {cause}: name the management cluster's kubeconfig", path.display())
    })
}
