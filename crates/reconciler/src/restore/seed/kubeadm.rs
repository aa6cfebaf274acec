//! The config of the seed's `kubeadm init`, in kubeadm's own format.

use quorate_api::control_plane::QuorateControlPlaneSpec;
use quorate_api::kubeadm::{Form, KubeadmConfigSpec};
use quorate_api::text;
use quorate_api::version::{Minor, Version};
use serde_json::{Map, Value, json};

use crate::kubeadm_config;
use crate::restore::input::Input;

const ENDPOINT: &str = "controlPlaneEndpoint";
/// The restored data has all that these phases would write.
const SKIPPED: [&str; 4] = ["upload-config", "bootstrap-token", "addon", "show-join-command"];
/// The data names the endpoint in `kubeadm-config`, `cluster-info` and kube-proxy's config. If that has changed, the phases that
/// write those three run too.
const SKIPPED_AT_A_NEW_ENDPOINT: [&str; 3] = ["upload-config/kubelet", "addon/coredns", "show-join-command"];

/// A `ClusterConfiguration` and an `InitConfiguration`, for a host with the config `own`.
pub(super) fn documents(input: &Input, own: &KubeadmConfigSpec, version: &Version) -> Result<String, String> {
    let spec = &input.objects.control_plane.spec;
    let stored = input.staged.and_then(|staged| staged.cluster_configuration.as_ref());
    // Before Cluster API v1.11, a joining Machine's config had no clusterConfiguration.
    let source = if own.at(&["clusterConfiguration"]).is_some() { own } else { &spec.kubeadm_config_spec };
    let mut base = stored.cloned().unwrap_or_else(|| of_the_cluster(input, source));
    let endpoint = match spec.kubeadm_config_spec.cluster_setting(ENDPOINT) {
        Some(endpoint) => endpoint.clone(),
        None => {
            json!(input.cluster.spec.control_plane_endpoint.url().unwrap_or_default().trim_start_matches("https://"))
        }
    };
    let has_moved = base.insert(ENDPOINT.to_owned(), endpoint.clone()).is_some_and(|old| old != endpoint);
    let as_spec =
        QuorateControlPlaneSpec { version: version.to_string(), kubeadm_config_spec: source.clone(), ..spec.clone() };
    let mut cluster = kubeadm_config::updated(&base, &as_spec, version);
    cluster.retain(|_, value| value.as_object().is_none_or(|section| !section.is_empty()));

    let mut skipped = if has_moved { json_list(&SKIPPED_AT_A_NEW_ENDPOINT) } else { json_list(&SKIPPED) };
    if has_moved {
        let by_user = spec.kubeadm_config_spec.at(&[Form::Init.section(), "skipPhases"]).and_then(Value::as_array);
        skipped.extend(by_user.into_iter().flatten().cloned());
    }
    let mut init = host_settings(own, version);
    init.extend(cluster.get("apiVersion").map(|api_version| ("apiVersion".to_owned(), api_version.clone())));
    init.extend([("kind".to_owned(), json!("InitConfiguration")), ("skipPhases".to_owned(), skipped.into())]);
    Ok(format!("{}---\n{}", text::yaml(&cluster)?, text::yaml(&init)?))
}

fn json_list(words: &[&str]) -> Vec<Value> {
    words.iter().map(|word| json!(word)).collect()
}

/// What the bootstrap provider takes from the Cluster, and the settings that no update of `kubeadm-config` changes.
fn of_the_cluster(input: &Input, config: &KubeadmConfigSpec) -> Map<String, Value> {
    let network = input.cluster.spec.cluster_network.clone().unwrap_or_default();
    let networking = [
        ("podSubnet", network.pods.cidr_blocks.join(",")),
        ("serviceSubnet", network.services.cidr_blocks.join(",")),
        ("dnsDomain", network.service_domain),
    ];
    let networking: Value = networking.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let mut fields = Map::from_iter([
        ("clusterName".to_owned(), json!(input.cluster.metadata.name)),
        ("networking".to_owned(), networking),
    ]);
    fields.extend(
        ["certificatesDir", "dns"]
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), config.cluster_setting(key)?.clone()))),
    );
    fields
}

pub(super) fn api_endpoint(own: &KubeadmConfigSpec) -> Option<&Value> {
    match own.form() {
        Form::Init => own.at(&[Form::Init.section(), "localAPIEndpoint"]),
        Form::Join => own.at(&[Form::Join.section(), "controlPlane", "localAPIEndpoint"]),
    }
}

/// The fields that the sections for init and join have in common.
fn host_settings(own: &KubeadmConfigSpec, version: &Version) -> Map<String, Value> {
    let field =
        |key: &str| own.at(&[own.form().section(), key]).and_then(Value::as_object).cloned().unwrap_or_default();
    let (mut registration, mut timeouts) = (field("nodeRegistration"), Map::new());
    if version.minor() >= Minor(1, 31) {
        for (key, seconds) in field("timeouts") {
            timeouts.insert(key.trim_end_matches("Seconds").to_owned(), json!(format!("{seconds}s")));
        }
    } else {
        registration.remove("imagePullSerial");
        if let Some(flags) = registration.get_mut("kubeletExtraArgs") {
            kubeadm_config::flags_to_map(flags);
        }
    }
    let endpoint = api_endpoint(own).and_then(Value::as_object).cloned().unwrap_or_default();
    let sections = [
        ("nodeRegistration", registration),
        ("timeouts", timeouts),
        ("patches", field("patches")),
        ("localAPIEndpoint", endpoint),
    ];
    sections
        .into_iter()
        .filter(|(_, section)| !section.is_empty())
        .map(|(key, section)| (key.to_owned(), section.into()))
        .collect()
}
