//! A provider's released components, changed for a program that runs outside any Pod.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::Object;
use crate::crds::CLUSTERCTL_LABEL;

/// clusterctl's variables that do not keep their default.
const VARIABLES: [(&str, &str); 3] = [
    ("CLUSTER_TOPOLOGY", "true"),
    ("EXP_KUBEADM_BOOTSTRAP_FORMAT_IGNITION", "true"),
    ("EXP_MACHINE_TAINT_PROPAGATION", "true"),
];

pub(crate) struct Components {
    /// All but what only a Pod needs.
    pub objects: Vec<Value>,
    pub namespace: String,
    pub service_account: String,
    pub args: Vec<String>,
}

impl Components {
    /// `authority` is the certificate that signed the one at `webhook`.
    pub fn read(file: &Path, webhook: SocketAddr, authority: &str) -> Result<Self> {
        let parsed = || Self::parse(&std::fs::read_to_string(file)?, webhook, authority);
        parsed().with_context(|| format!("--cluster-api: {} is not a provider's components", file.display()))
    }

    fn parse(text: &str, webhook: SocketAddr, authority: &str) -> Result<Self> {
        let documents = expand(text)?;
        let objects = documents.split("\n---\n").map(serde_saphyr::from_str);
        let mut objects = objects.collect::<Result<Vec<Value>, _>>()?;
        let deployment = objects.iter().find(|it| it["kind"] == "Deployment").context("it has no Deployment")?.clone();
        objects.retain(|it| !matches!(it["kind"].text(), "" | "Certificate" | "Issuer" | "Service" | "Deployment"));

        let redirect = |hook: &mut Value| {
            let url = format!("https://{webhook}{}", hook["clientConfig"]["service"]["path"].text());
            hook["clientConfig"] = json!({"url": url, "caBundle": BASE64_STANDARD.encode(authority)});
        };
        for object in &mut objects {
            object["metadata"]["labels"][CLUSTERCTL_LABEL] = "".into();
            object.pointer_mut("/spec/conversion/webhook").into_iter().for_each(redirect);
            object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten().for_each(redirect);
        }
        let pod = &deployment["spec"]["template"]["spec"];
        Ok(Self {
            objects,
            namespace: deployment.namespace().into(),
            service_account: pod["serviceAccountName"].text().into(),
            args: pod["containers"][0]["args"].items().iter().map(|arg| arg.text().into()).collect(),
        })
    }
}

/// Gives each `${NAME:=default}` its value.
fn expand(text: &str) -> Result<String> {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (variable, rest) = piece.split_once('}').context("a ${ is not closed")?;
        let (name, default) = variable.split_once(":=").with_context(|| format!("{variable} has no default"))?;
        expanded += VARIABLES.iter().find(|(known, _)| *known == name).map_or(default, |(_, value)| value);
        expanded += rest;
    }
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASE: &str = "\
kind: Service
metadata: {name: hooks}
---
kind: CustomResourceDefinition
spec: {conversion: {webhook: {clientConfig: {service: {name: hooks, path: /convert}}}}}
---
kind: ValidatingWebhookConfiguration
webhooks: [{clientConfig: {service: {name: hooks, path: /validate}}}]
---
kind: Deployment
metadata: {namespace: system}
spec:
  template:
    spec:
      serviceAccountName: manager
      containers:
      - args:
        - --gates=A=${A:=false},Topology=${CLUSTER_TOPOLOGY:=false}
";

    fn parse(text: &str) -> Result<Components> {
        Components::parse(text, "127.0.0.9:17000".parse().unwrap(), "CA")
    }

    #[test]
    fn webhooks_lead_to_the_program_and_topology_is_on() {
        let Components { objects, namespace, service_account, args } = parse(RELEASE).unwrap();
        let client = |path: &str| json!({"url": format!("https://127.0.0.9:17000{path}"), "caBundle": "Q0E="});
        assert_eq!(objects.len(), 2);
        assert_eq!(objects[0]["spec"]["conversion"]["webhook"]["clientConfig"], client("/convert"));
        assert_eq!(objects[1]["webhooks"][0]["clientConfig"], client("/validate"));
        assert_eq!([namespace, service_account], ["system", "manager"]);
        assert_eq!(args, ["--gates=A=false,Topology=true"]);
    }

    #[test]
    fn other_files_are_refused() {
        for text in ["", "just words", "kind: Service", "a: ${B}", "a: ${B", "kind: [\n"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
