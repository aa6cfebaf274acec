//! One revision: all that is needed to build another Machine like those that were built from it.

use std::collections::{BTreeMap, BTreeSet};

use quorate_api::cluster_api::{InfraTemplate, InfraTemplateSpec, Machine, Reference, TemplateMeta};
use quorate_api::control_plane::{ControlPlane, MachineNaming, QuorateControlPlaneSpec};
use quorate_api::kubeadm::KubeadmConfigSpec;
use quorate_api::names::annotation;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::naming::{self, NameTemplate};

/// A Secret holds at most 1 MiB.
const MAX_BYTES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Revision {
    pub spec: Source,
    pub template: StoredTemplate,
}

/// The fields of a spec whose change replaces Machines. The other fields are changed in place, or are policy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub version: String,
    pub infrastructure_ref: Reference,
    pub kubeadm_config_spec: KubeadmConfigSpec,
}

/// The content of a machine template.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredTemplate {
    /// The API version at which it was read, such as `v1beta2`. Its fields may mean something else at another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The template's `spec.template.metadata`.
    #[serde(default)]
    pub metadata: TemplateMeta,
    /// The template's `spec.template.spec`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<Value>,
}

/// A provider's template can hold user data, so a log gets none of it.
impl std::fmt::Debug for StoredTemplate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("StoredTemplate(..)")
    }
}

impl Source {
    pub fn of(spec: &QuorateControlPlaneSpec) -> Source {
        Source {
            version: spec.version.clone(),
            infrastructure_ref: spec.infrastructure_ref().clone(),
            kubeadm_config_spec: spec.kubeadm_config_spec.clone(),
        }
    }

    /// `spec` with these fields in place of its own.
    pub fn put_into(&self, spec: &QuorateControlPlaneSpec) -> QuorateControlPlaneSpec {
        let mut spec = spec.clone();
        (spec.version, spec.kubeadm_config_spec) = (self.version.clone(), self.kubeadm_config_spec.clone());
        spec.machine_template.spec.infrastructure_ref = self.infrastructure_ref.clone();
        spec
    }
}

impl StoredTemplate {
    pub fn of(template: &InfraTemplate, version: Option<&str>) -> StoredTemplate {
        let body = &template.spec.template;
        StoredTemplate { version: version.map(str::to_owned), metadata: body.metadata.clone(), spec: body.spec.clone() }
    }

    pub fn to_template(&self) -> InfraTemplate {
        let mut spec = InfraTemplateSpec::default();
        (spec.template.metadata, spec.template.spec) = (self.metadata.clone(), self.spec.clone());
        InfraTemplate { spec, ..InfraTemplate::default() }
    }
}

impl Revision {
    /// Its id and its stored form. `None` if it is too large for a Secret.
    pub fn encode(&self) -> Option<(String, String)> {
        let text = serde_json::to_string(self).ok().filter(|text| text.len() <= MAX_BYTES)?;
        Some((id_of(&text), text))
    }

    /// Reads the stored form of the revision with this id. The error quotes none of it.
    pub fn decode(id: &str, text: &str) -> Result<Revision, &'static str> {
        if id_of(text) != id {
            return Err("its Secret has been altered");
        }
        serde_json::from_str(text).map_err(|_| "its Secret is not in a format that this release reads")
    }

    /// The control plane as it would be with this revision for its spec.
    ///
    /// The spec's labels, annotations, taints and name template are no part of a revision, but they too may be what makes the
    /// spec invalid. So the first three are taken from `peer`, a Machine that exists, and the last is kept only if it works.
    pub fn applied_to(&self, control_plane: &ControlPlane, peer: Option<&Machine>) -> ControlPlane {
        let mut applied = ControlPlane { spec: self.spec.put_into(&control_plane.spec), ..control_plane.clone() };
        if NameTemplate::of(&applied).is_err() {
            applied.spec.machine_naming = MachineNaming::default();
        }
        let Some(Machine { metadata: own, spec, .. }) = peer else { return applied };
        let template = &mut applied.spec.machine_template;
        let TemplateMeta { labels, annotations } = &mut template.metadata;
        *labels = from_the_spec(&own.labels, &own.ours.labels, labels);
        *annotations = from_the_spec(&own.annotations, &own.ours.annotations, annotations);
        annotations.remove(annotation::HOOK);
        template.spec.taints = spec.taints.iter().filter_map(|taint| Deserialize::deserialize(taint).ok()).collect();
        applied
    }
}

type Strings = BTreeMap<String, String>;

/// Those of a Machine's labels or annotations that came from the spec: we wrote them, or the spec still has their keys.
fn from_the_spec(stored: &Strings, ours: &BTreeSet<String>, in_spec: &Strings) -> Strings {
    let mut kept = stored.clone();
    kept.retain(|key, _| ours.contains(key) || in_spec.contains_key(key));
    kept
}

fn id_of(text: &str) -> String {
    format!("{:016x}", naming::hash([text]))
}
