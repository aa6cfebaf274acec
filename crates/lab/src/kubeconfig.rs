//! Kubeconfig files, and clients made from them.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

use crate::pki::{Authority, Identity};

pub(crate) fn with_certificate(server: &str, authority: &Authority, user: &Identity) -> Result<String> {
    let (cert, key) = (BASE64_STANDARD.encode(&user.cert), BASE64_STANDARD.encode(&user.key));
    render(server, authority, &json!({"client-certificate-data": cert, "client-key-data": key}), "default")
}

pub(crate) fn with_token(server: &str, authority: &Authority, token: &str, namespace: &str) -> Result<String> {
    render(server, authority, &json!({"token": token}), namespace)
}

fn render(server: &str, authority: &Authority, user: &Value, namespace: &str) -> Result<String> {
    let authority = BASE64_STANDARD.encode(&authority.identity.cert);
    Ok(serde_json::to_string_pretty(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority-data": authority}}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": namespace}}],
        "current-context": "lab",
    }))?)
}

/// A client that repeats a request while the server says "later", as it does just after a CRD is installed.
pub(crate) async fn client(kubeconfig: &str) -> Result<Client> {
    Ok(config(kubeconfig).await?.try_into()?)
}

/// A client that sends each request once, for callers that count or time failures.
pub(crate) async fn client_without_retries(kubeconfig: &str) -> Result<Client> {
    let mut config = config(kubeconfig).await?;
    config.default_retry = false;
    Ok(config.try_into()?)
}

async fn config(kubeconfig: &str) -> Result<Config> {
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // A proxy from the environment could not reach this machine's loopback.
    config.proxy_url = None;
    Ok(config)
}
