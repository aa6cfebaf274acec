//! Finds the static pods that hosts run beside kubeadm's own, by their mirror pods.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use quorate_api::condition::{Reason, Verdict};
use quorate_api::health::StaticPods;
use quorate_api::text;
use quorate_transport::{Call, CallError, List};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::wire::PodStatus;
use crate::client::api::Api;
use crate::client::limits;
use crate::client::outage::stable_cause;
use crate::observation::Pod;

/// Each of these has a condition of its own on the Machine.
const KUBEADM_PODS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct AnyPod {
    metadata: Metadata,
    status: PodStatus,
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
    let found: BTreeMap<_, _> = pods.iter().filter_map(|pod| static_pod(pod, node)).collect();
    if found.len() > limits::STATIC_PODS {
        return Err(CallError::Unreadable(format!("a Node has more than {} static pods", limits::STATIC_PODS)));
    }
    Ok((node.to_owned(), found))
}

/// The name in the pod's manifest, and whether it is Ready. `None` unless it mirrors a static pod that is not kubeadm's.
fn static_pod(AnyPod { metadata, status }: &AnyPod, node: &str) -> Option<(String, Verdict)> {
    metadata.annotations.as_ref()?.mirror?;
    let name = metadata.name.strip_suffix(node)?.strip_suffix('-')?;
    if KUBEADM_PODS.contains(&name) {
        return None;
    }
    let mut verdict = Pod::verdict(Some(&status.view()), &text::printable(&metadata.name, 253));
    // A pod whose image cannot be pulled stays Pending for ever. It must not pass for one that is starting.
    if !verdict.is_true() && status.cannot_start() {
        verdict.reason = Reason::Failed.as_str();
    }
    Some((text::printable(name, 253), verdict))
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
            let found = static_pod(&AnyPod::deserialize(&pod).unwrap(), "n");
            assert_eq!(found.as_ref().map(|(name, verdict)| (name.as_str(), verdict.reason)), expected, "{pod}");
        }
    }
}
