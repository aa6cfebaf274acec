//! Works out the revision of a Machine that was built before any was recorded, from a spec that has been edited since.

use quorate_api::kubeadm::{Form, KubeadmConfigSpec};
use serde_json::{Map, Value, json};

use crate::history::{Revision, Source, StoredTemplate};
use crate::machine::Replica;
use crate::objects::{History, Template};
use crate::situation::Situation;

/// The fields that the sections for init and join have in common.
const SHARED: [&str; 4] = ["nodeRegistration", "patches", "skipPhases", "timeouts"];
/// What the bootstrap provider or Quorate adds to a Machine's own config. A revision takes these from the spec.
const ADDED: [&[&str]; 3] = [
    &["joinConfiguration", "discovery"],
    &["clusterConfiguration", "controlPlaneEndpoint"],
    &["clusterConfiguration", "featureGates", "ControlPlaneKubeletLocalMode"],
];
const JOINS_CONTROL_PLANE: [&str; 2] = ["joinConfiguration", "controlPlane"];

/// `None` if the Machine's KubeadmConfig, its InfraMachine or the template that it was cloned from no longer exists.
///
/// A Machine's config has only the section for init or the one for join. The first Machine is therefore taken to share the
/// revision of a peer that is the same in all else, if `of_peers` has one.
pub(super) fn revision(
    situation: &Situation,
    history: &History,
    replica: &Replica,
    of_peers: &[Revision],
) -> Option<Revision> {
    let objects = situation.objects;
    let (version, config) = (replica.machine.version()?.to_string(), &objects.config_of(replica.machine)?.spec);
    let infrastructure_ref = objects.template_of(replica.machine)?;
    let kubeadm_config_spec = as_spec(config, &situation.spec().kubeadm_config_spec);
    let is_alike = |peer: &&Revision| {
        peer.spec.version == version
            && peer.spec.infrastructure_ref == infrastructure_ref
            && of_either_form(&peer.spec.kubeadm_config_spec).eq(of_either_form(&kubeadm_config_spec))
    };
    if config.form() == Form::Init
        && let Some(of_peer) = of_peers.iter().find(is_alike)
    {
        return Some(of_peer.clone());
    }
    let template = match &objects.template {
        Template::Found(template) if infrastructure_ref == *situation.spec().infrastructure_ref() => {
            StoredTemplate::of(template, history.template_version.as_deref())
        }
        _ => {
            let (_, template, version) = history.former_templates.iter().find(|(it, ..)| *it == infrastructure_ref)?;
            StoredTemplate::of(template, Some(version))
        }
    };
    Some(Revision { spec: Source { version, infrastructure_ref, kubeadm_config_spec }, template })
}

/// The fields other than the sections for init and join.
fn of_either_form(config: &KubeadmConfigSpec) -> impl Iterator<Item = (&String, &Value)> {
    config.0.iter().filter(|(key, _)| *key != Form::Init.section() && *key != Form::Join.section())
}

/// A control plane's `kubeadmConfigSpec` from which a Machine would get the config `own`.
fn as_spec(own: &KubeadmConfigSpec, present: &KubeadmConfigSpec) -> KubeadmConfigSpec {
    let form = own.form();
    let shared = SHARED.into_iter().filter_map(|key| Some((key.to_owned(), own.at(&[form.section(), key])?.clone())));
    let mut mirrored: Map<String, Value> = shared.collect();
    let other = match form {
        Form::Init => {
            let endpoint = own.at(&[form.section(), "localAPIEndpoint"]);
            mirrored.extend(endpoint.map(|it| ("controlPlane".to_owned(), json!({"localAPIEndpoint": it}))));
            Form::Join
        }
        Form::Join => {
            let endpoint = own.at(&[form.section(), "controlPlane", "localAPIEndpoint"]);
            mirrored.extend(endpoint.map(|it| ("localAPIEndpoint".to_owned(), it.clone())));
            Form::Init
        }
    };
    let mut fields = own.0.clone();
    fields.insert(other.section().to_owned(), mirrored.into());
    for path in ADDED {
        set(&mut fields, path, present.at(path));
    }
    // Every join config gets this section, if only an empty one.
    if own.at(&JOINS_CONTROL_PLANE) == Some(&json!({})) {
        set(&mut fields, &JOINS_CONTROL_PLANE, None);
    }
    fields.retain(|_, value| value.as_object().is_none_or(|section| !section.is_empty()));
    KubeadmConfigSpec(fields)
}

/// Sets or removes the field at `path`, if its parent exists. A parent that this leaves empty goes too.
fn set(fields: &mut Map<String, Value>, path: &[&str], value: Option<&Value>) {
    match (path, value) {
        ([key], Some(value)) => drop(fields.insert((*key).to_owned(), value.clone())),
        ([key], None) => drop(fields.remove(*key)),
        ([key, rest @ ..], _) => {
            let Some(Value::Object(inner)) = fields.get_mut(*key) else { return };
            set(inner, rest, value);
            if inner.is_empty() {
                fields.remove(*key);
            }
        }
        ([], _) => {}
    }
}
