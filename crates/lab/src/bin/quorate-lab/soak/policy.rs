//! An admission policy that refuses the controller's writes and quotes the secrets in them, bare and in single quotes.
//!
//! Unless the controller redacts such a refusal, the scan finds the secret in the status, the Events and the log.

use std::time::Duration;

use anyhow::{Context, Result};
use quorate_lab::{AuditedRequest, Kind, Object};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::history::Entry;
use super::trial::{Spec, Trial};

const POLICY: &str = "quoting-policy";
const CONTROLLER: &str = "system:serviceaccount:quorate-system:quorate";
/// The name of an object that the policy refuses from anyone, which shows whether it is in force.
const PROBE: &str = "policy-probe";
/// Stands for the secret in the probe. It is valid base64.
const PROBE_VALUE: &str = "cHJvYmVk";
const PROBE_PERIOD: Duration = Duration::from_millis(300);
const DEADLINE: Duration = Duration::from_mins(2);

/// A write that carries a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SecretWrite {
    /// The create of a Secret with a CA's private key.
    SecretCreate,
    /// The dry run of a KubeadmConfig with the planted file.
    ConfigDryRun,
    /// The real create of such a KubeadmConfig, after its dry run has passed.
    ConfigCreate,
}

impl SecretWrite {
    pub const ALL: [Self; 3] = [Self::SecretCreate, Self::ConfigDryRun, Self::ConfigCreate];

    fn kind(self) -> Kind {
        if self == Self::SecretCreate { Kind::SECRET } else { Kind::KUBEADM_CONFIG }
    }

    fn is_dry_run(self) -> bool {
        self == Self::ConfigDryRun
    }

    /// The policy's `reason`, and the HTTP status that it gives. A client may treat each status differently.
    fn refusal(self) -> (&'static str, u64) {
        if self == Self::ConfigCreate { ("Forbidden", 403) } else { ("Invalid", 422) }
    }

    fn is_refused_in(self, request: &AuditedRequest) -> bool {
        (request.verb.as_str(), request.code) == ("create", self.refusal().1)
            && request.resource == self.kind().resource().plural
            && request.uri.contains("dryRun=") == self.is_dry_run()
    }

    fn policy(self) -> Value {
        let secret = if self == Self::SecretCreate { "object.data['tls.key']" } else { "object.spec.files[0].content" };
        let rule = json!({
            "apiGroups": [self.kind().group], "apiVersions": ["*"],
            "operations": ["CREATE"], "resources": [self.kind().resource().plural],
        });
        let is_ours = format!("request.userInfo.username == '{CONTROLLER}' && request.dryRun == {}", self.is_dry_run());
        let spec = json!({
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "ours", "expression": format!("{is_ours} || request.name == '{PROBE}'")}],
            "validations": [{
                "expression": "false",
                "reason": self.refusal().0,
                "messageExpression": format!(r#""found " + string({secret}) + " so remove '" + string({secret}) + "'""#),
            }],
        });
        let object = |kind: &str, spec: Value| {
            let metadata = json!({"name": POLICY});
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
        };
        let binding = json!({"policyName": POLICY, "validationActions": ["Deny"]});
        let items = [object("ValidatingAdmissionPolicy", spec), object("ValidatingAdmissionPolicyBinding", binding)];
        json!({"apiVersion": "v1", "kind": "List", "items": items})
    }

    fn probe(self) -> Value {
        let mut probe = if self == Self::SecretCreate {
            json!({"data": {"tls.key": PROBE_VALUE}})
        } else {
            json!({"spec": {"files": [{"path": "/probe", "content": PROBE_VALUE}]}})
        };
        probe["apiVersion"] = self.kind().resource().api_version.into();
        probe["kind"] = self.kind().name.into();
        probe["metadata"] = json!({"name": PROBE});
        probe
    }
}

/// Creates the cluster, whose first CA is refused for a while.
pub async fn create_cluster(trial: &Trial, spec: Spec) -> Result<()> {
    refuse(trial, SecretWrite::SecretCreate, trial.create(spec)).await?;
    lift(trial, SecretWrite::SecretCreate).await
}

/// Makes two edits of the planted file, and undoes each once it has been refused, so that no Machine is replaced.
pub async fn refuse_edits(trial: &Trial, spec: Spec) -> Result<()> {
    // The dry run goes first. The controller remembers a refused one until the spec changes, and the undo is refused
    // too.
    for (write, step) in [(SecretWrite::ConfigDryRun, 1), (SecretWrite::ConfigCreate, 2)] {
        refuse(trial, write, trial.edit(Spec { revision: spec.revision + step, ..spec })).await?;
        trial.edit(spec).await?;
        lift(trial, write).await?;
    }
    Ok(())
}

/// Puts the policy in force, has `provoke` cause the write, and records whether the controller reported the refusal.
async fn refuse(trial: &Trial, write: SecretWrite, provoke: impl Future<Output = Result<()>>) -> Result<()> {
    trial.say(&format!("a policy refuses {}", json!(write).text()))?;
    trial.lab.apply(&write.policy().to_string()).await?;
    wait_for_policy(trial, write, true).await?;
    let earlier = trial.lab.controller_requests()?.len();
    provoke.await?;
    let reported = trial.until(DEADLINE, || trial.watcher.control_plane().is_some_and(|it| names_policy(&it))).await?;
    trial.say(&format!("  {}", if reported { "the status names the policy" } else { "the status does not say so" }))?;
    let refused = trial.lab.controller_requests()?[earlier..].iter().filter(|it| write.is_refused_in(it)).count();
    trial.record(Entry::Policy { write, refused, reported })
}

fn names_policy(control_plane: &Value) -> bool {
    let is_current = |condition: &&Value| condition["observedGeneration"] == control_plane["metadata"]["generation"];
    let mut conditions = control_plane["status"]["conditions"].items().iter().filter(is_current);
    conditions.any(|condition| condition["message"].text().contains(POLICY))
}

async fn lift(trial: &Trial, write: SecretWrite) -> Result<()> {
    trial.lab.kubectl(&["delete", "--filename=-"], &write.policy().to_string()).await?.ok()?;
    wait_for_policy(trial, write, false).await
}

/// The API server takes a moment to load a change. The policy counts as in force only if it quotes in both ways.
async fn wait_for_policy(trial: &Trial, write: SecretWrite, in_force: bool) -> Result<()> {
    let (probe, quote) = (write.probe().to_string(), format!("found {PROBE_VALUE} so remove '{PROBE_VALUE}'"));
    let mut said = String::new();
    let probing = async {
        loop {
            let output = trial.lab.kubectl(&["create", "--dry-run=server", "--filename=-"], &probe).await?;
            let has_taken_effect = if in_force { output.stderr.contains(&quote) } else { output.success };
            if has_taken_effect {
                return Ok(());
            }
            said = output.stderr;
            sleep(PROBE_PERIOD).await;
        }
    };
    let outcome = timeout(DEADLINE, probing).await;
    outcome.with_context(|| format!("a change of the admission policy had no effect; kubectl said: {said}"))?
}
