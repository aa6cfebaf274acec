//! From a kubeconfig to the settings of a client, read as kubectl reads it.

use http::{HeaderValue, Uri};
use kube::config::{Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

use crate::ClientError;

const LONGEST_SERVER_URL: usize = 2048;

/// The settings of the current context.
///
/// Their `proxy_url` is the kubeconfig's own. Where that is unset, a [`Server`](crate::Server) takes one from the
/// environment. kube would put `HTTPS_PROXY` there, whatever `NO_PROXY` says.
pub fn settings(mut kubeconfig: Kubeconfig) -> Result<kube::Config, KubeconfigError> {
    let context = kubeconfig.contexts.iter().find(|named| Some(&named.name) == kubeconfig.current_context.as_ref());
    let wanted = context.and_then(|named| named.context.as_ref()).map(|context| &context.cluster);
    let named = kubeconfig.clusters.iter_mut().find(|named| Some(&named.name) == wanted);
    let mut has_proxy_url = false;
    if let Some(cluster) = named.and_then(|named| named.cluster.as_mut()) {
        has_proxy_url = cluster.proxy_url.as_ref().is_some_and(|url| !url.is_empty());
        // kubectl accepts base64 that is wrapped, as `base64` writes it by default.
        if let Some(data) = &mut cluster.certificate_authority_data {
            data.retain(|c| !matches!(c, '\r' | '\n'));
        }
        if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
            server.insert_str(0, "https://");
        }
    }
    let mut config = kube::Config::try_from(kubeconfig)?;
    if !has_proxy_url {
        config.proxy_url = None;
    }
    Ok(config)
}

/// What is wrong, as the end of a sentence about the kubeconfig. It quotes nothing, since the text holds a key.
pub fn describe(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => format!("it is not a kubeconfig (line {})", at.line()),
            None => "it is not a kubeconfig".to_owned(),
        },
        KubeconfigError::CurrentContextNotSet => "it has no current-context".to_owned(),
        KubeconfigError::LoadContext(_) => "it has no such context".to_owned(),
        KubeconfigError::LoadClusterOfContext(_) => "it lacks the cluster that its context names".to_owned(),
        KubeconfigError::MissingClusterUrl | KubeconfigError::ParseClusterUrl(_) => ClientError::ServerUrl.to_string(),
        KubeconfigError::ParseProxyUrl(_) => "its proxy-url, or HTTPS_PROXY, is not a URL".to_owned(),
        KubeconfigError::LoadCertificateAuthority(_) | KubeconfigError::ParseCertificates(_) => {
            "its certificate authority cannot be read as PEM".to_owned()
        }
        other => quorate_api::text::printable(&other.to_string(), 200),
    }
}

/// Refuses the settings on which kube would panic.
pub(crate) fn check(config: &kube::Config) -> Result<(), ClientError> {
    if !is_server_url(&config.cluster_url) {
        return Err(ClientError::ServerUrl);
    }
    match &config.auth_info.token {
        Some(token) if HeaderValue::from_str(token.expose_secret()).is_err() => Err(ClientError::Token),
        _ => Ok(()),
    }
}

fn is_server_url(url: &Uri) -> bool {
    matches!(url.scheme_str(), Some("http" | "https"))
        && url.host().is_some_and(|host| !host.is_empty())
        && url.to_string().len() <= LONGEST_SERVER_URL
}
