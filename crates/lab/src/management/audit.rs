//! The API server's own record of what the controller, or KubeadmControlPlane's, asked.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Object;

const QUORATE: &str = "system:serviceaccounts:quorate-system";
const KCP: &str = "system:serviceaccounts:capi-kubeadm-control-plane-system";

/// One request that the management API server has answered.
#[derive(Clone, Debug)]
pub struct AuditedRequest {
    pub received: Timestamp,
    /// The sender's IP address.
    pub source: String,
    pub verb: String,
    /// Such as `machines` or `machines/status`.
    pub resource: String,
    pub name: String,
    pub uri: String,
    /// The HTTP status of the answer.
    pub code: u64,
    pub(super) is_quorates: bool,
}

impl AuditedRequest {
    /// A dry run is no write.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !self.uri.contains("dryRun=")
    }
}

pub(super) fn policy() -> String {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{"level": "Metadata", "userGroups": [QUORATE, KCP]}, {"level": "None"}],
    })
    .to_string()
}

pub(super) fn read(log: &Path) -> Result<Vec<AuditedRequest>> {
    let text = std::fs::read_to_string(log)?;
    // The last line may be half written.
    text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(parse).collect()
}

fn parse(line: &str) -> Result<AuditedRequest> {
    let event: Value = serde_json::from_str(line)?;
    let object = &event["objectRef"];
    let subresource = object["subresource"].as_str().map(|name| format!("/{name}")).unwrap_or_default();
    Ok(AuditedRequest {
        received: event["requestReceivedTimestamp"].text().parse()?,
        source: event["sourceIPs"][0].text().into(),
        verb: event["verb"].text().into(),
        resource: format!("{}{subresource}", object["resource"].text()),
        name: object["name"].text().into(),
        uri: event["requestURI"].text().into(),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        is_quorates: event["user"]["groups"].items().iter().any(|group| group == QUORATE),
    })
}
