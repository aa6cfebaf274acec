//! Finds the static pods that hosts run beside kubeadm's own, by their mirror pods.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use quorate_api::condition::{Reason, Verdict};
use quorate_api::health::StaticPods;
use quorate_api::{text, time};
use quorate_transport::{Call, CallError, List};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::wire::PodStatus;
use crate::client::api::Api;
use crate::client::limits;
use crate::client::outage::stable_cause;
use crate::observation::Pod;

/// Each of these has a condition of its own on the Machine.
const KUBEADM_PODS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
/// A container that keeps crashing is Ready for moments, and a good one is not Ready while it restarts. So after a restart, a pod's
/// readiness counts only once it has lasted this long.
const SETTLING_TIME: SignedDuration = SignedDuration::from_mins(1);

#[derive(Default, Deserialize)]
#[serde(default)]
struct AnyPod {
    metadata: Metadata,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    annotations: Option<Annotations>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

pub(super) async fn list(api: &Api, nodes: &[&str]) -> StaticPods {
    match try_join_all(nodes.iter().map(|node| on_node(api, node))).await {
        Ok(found) => StaticPods::Listed(found.into_iter().collect()),
        Err(error) => StaticPods::Unknown(format!("its static pods cannot be listed: {}", stable_cause(&error))),
    }
}

async fn on_node(api: &Api, node: &str) -> Result<(String, BTreeMap<String, Verdict>), CallError> {
    let call = Call::to("/api/v1/pods").with("fieldSelector", &format!("spec.nodeName={node}"));
    let pods = api.read::<List<AnyPod>>(call).await?.into_items();
    let found: BTreeMap<_, _> = pods.iter().filter_map(|pod| static_pod(pod, node, Timestamp::now())).collect();
    if found.len() > limits::STATIC_PODS {
        return Err(CallError::Unreadable(format!("a Node has more than {} static pods", limits::STATIC_PODS)));
    }
    Ok((node.to_owned(), found))
}

/// The name in the pod's manifest, and whether it is Ready. `None` unless it mirrors a static pod that is not kubeadm's.
fn static_pod(AnyPod { metadata, status }: &AnyPod, node: &str, now: Timestamp) -> Option<(String, Verdict)> {
    metadata.annotations.as_ref()?.mirror?;
    let name = metadata.name.strip_suffix(node)?.strip_suffix('-')?;
    if KUBEADM_PODS.contains(&name) {
        return None;
    }
    let full_name = text::printable(&metadata.name, 253);
    if has_just_restarted(status, now) {
        let verdict = Verdict::unknown(Reason::Failed, format!("pod {full_name} has restarted within the last minute"));
        return Some((text::printable(name, 253), verdict));
    }
    // A status that cannot be read counts as one that is not Ready.
    let status = PodStatus::deserialize(status).unwrap_or_default();
    let mut verdict = Pod::verdict(Some(&status.view()), &full_name);
    // A pod whose image cannot be pulled stays Pending for ever. It must not pass for one that is starting.
    if !verdict.is_true() && status.cannot_start() {
        verdict.reason = Reason::Failed.as_str();
    }
    Some((text::printable(name, 253), verdict))
}

fn has_just_restarted(status: &Value, now: Timestamp) -> bool {
    let items = |field: &str| status.get(field).and_then(Value::as_array).into_iter().flatten();
    let has_restarted = items("containerStatuses").any(|it| it.get("restartCount").and_then(Value::as_u64) > Some(0));
    let ready = items("conditions").find(|condition| condition.get("type").is_some_and(|kind| kind == "Ready"));
    let changed = ready.and_then(|ready| time::parse(ready.get("lastTransitionTime")?.as_str()?));
    has_restarted && changed.is_some_and(|changed| now.duration_since(changed).abs() < SETTLING_TIME)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_mirror_pods_count_and_a_missing_image_is_a_failure() {
        let waiting =
            |reason| json!({"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"reason": reason}}}]});
        let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let mirror = json!({"kubernetes.io/config.mirror": "hash"});
        for (name, annotations, status, expected) in [
            ("kube-vip-n", &mirror, &ready, Some(("kube-vip", "Running"))),
            ("kube-vip-n", &mirror, &waiting("ContainerCreating"), Some(("kube-vip", "Provisioning"))),
            ("kube-vip-n", &mirror, &waiting("ImagePullBackOff"), Some(("kube-vip", "Failed"))),
            ("etcd-n", &mirror, &ready, None),
            ("daemon-n", &json!({"other": ""}), &ready, None),
            ("daemon-n", &json!(null), &ready, None),
        ] {
            let pod = json!({"metadata": {"name": name, "annotations": annotations}, "status": status});
            let found = static_pod(&AnyPod::deserialize(&pod).unwrap(), "n", Timestamp::UNIX_EPOCH);
            assert_eq!(found.as_ref().map(|(name, verdict)| (name.as_str(), verdict.reason)), expected, "{pod}");
        }
    }

    #[test]
    fn readiness_that_has_changed_within_a_minute_of_a_restart_does_not_count() {
        for (restarts, seconds_ago, expected) in [(0, 5, false), (3, 5, true), (3, 61, false)] {
            let status = serde_json::json!({
                "containerStatuses": [{"restartCount": restarts}],
                "conditions": [{"type": "Ready", "lastTransitionTime": "1970-01-01T00:00:00Z"}],
            });
            assert_eq!(has_just_restarted(&status, Timestamp::from_second(seconds_ago).unwrap()), expected);
        }
    }
}
