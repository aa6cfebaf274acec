//! Compares a Machine's KubeadmConfig with the spec.
//!
//! A value counts as different only if it is neither what the user wrote nor what the server makes of that. So a
//! default that arrives with a new bootstrap provider replaces nothing, whichever side has it.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fmt;

use quorate_api::control_plane::QuorateControlPlaneSpec;
use quorate_api::kubeadm::{Form, KubeadmConfigSpec};
use quorate_api::text;
use serde_json::{Map, Value, json};

use super::Difference;
use super::secrecy::render;
use crate::objects::{Candidate, DryRun};
use crate::{desired, naming};

/// Written by the bootstrap provider, or applied without a new Machine.
const IGNORED: [&[&str]; 5] = [
    &["clusterConfiguration", "controlPlaneEndpoint"],
    &["clusterConfiguration", "dns"],
    &["joinConfiguration", "discovery"],
    &["initConfiguration", "timeouts", "controlPlaneComponentHealthCheckSeconds"],
    &["joinConfiguration", "timeouts", "controlPlaneComponentHealthCheckSeconds"],
];

/// Values that mean the same as no value.
const DEFAULTS: [(&[&str], &str); 3] = [
    (&["format"], "cloud-config"),
    (&["initConfiguration", "nodeRegistration", "imagePullPolicy"], "IfNotPresent"),
    (&["joinConfiguration", "nodeRegistration", "imagePullPolicy"], "IfNotPresent"),
];

pub(crate) struct ConfigStandard<'a> {
    candidate: Candidate<'a>,
    /// Worked out only for a config that is not plainly the same.
    init: OnceCell<Wanted>,
    join: OnceCell<Wanted>,
}

struct Wanted {
    written: Value,
    defaulted: Value,
}

impl<'a> ConfigStandard<'a> {
    pub(crate) fn new(candidate: Candidate<'a>) -> ConfigStandard<'a> {
        ConfigStandard { candidate, init: OnceCell::new(), join: OnceCell::new() }
    }

    fn accepted(&self, form: Form) -> Option<&'a KubeadmConfigSpec> {
        let DryRun::Accepted { init, join } = self.candidate.dry_run else { return None };
        Some(if form == Form::Init { init } else { join })
    }

    fn wanted(&self, form: Form) -> &Wanted {
        let cell = match form {
            Form::Init => &self.init,
            Form::Join => &self.join,
        };
        cell.get_or_init(|| {
            let written = normalise(&desired::kubeadm_spec(&self.candidate.control_plane.spec, form), form);
            let defaulted = self.accepted(form).map_or_else(|| written.clone(), |spec| normalise(spec, form));
            Wanted { written, defaulted }
        })
    }

    pub(crate) fn differences(&self, own: &KubeadmConfigSpec) -> Vec<Difference> {
        let form = own.form();
        if self.accepted(form) == Some(own) {
            return Vec::new();
        }
        let differences = self.wanted(form).differences(&normalise(own, form));
        // The first Machine is current if it would be built the same way again, or if its replacement would be.
        let matches_as_join = || {
            let join = self.wanted(Form::Join);
            join.differences(&normalise(&as_join(own, &join.written), Form::Join)).is_empty()
        };
        if form == Form::Init && !differences.is_empty() && matches_as_join() { Vec::new() } else { differences }
    }
}

/// A hash of what a spec puts into its Machines' kubeadm configs, without the fields whose change replaces no Machine.
pub fn config_id(spec: &QuorateControlPlaneSpec) -> String {
    let [init, join] =
        [Form::Init, Form::Join].map(|form| normalise(&desired::kubeadm_spec(spec, form), form).to_string());
    format!("{:016x}", naming::hash([init.as_str(), join.as_str()]))
}

/// Every difference between two kubeadm configs as they are written, with no value that may be secret.
pub(crate) fn written_differences(old: &KubeadmConfigSpec, new: &KubeadmConfigSpec) -> Vec<Difference> {
    let [old, new] = [old, new].map(|config| {
        let mut value = Value::Object(config.0.clone());
        prune(&mut value);
        value
    });
    let mut found = Vec::new();
    compare("", &old, &new, &new, &mut found);
    found
}

impl Wanted {
    fn differences(&self, own: &Value) -> Vec<Difference> {
        let mut found = Vec::new();
        compare("", own, &self.written, &self.defaulted, &mut found);
        found
    }
}

fn as_join(init: &KubeadmConfigSpec, wanted_join: &Value) -> KubeadmConfigSpec {
    let of_init = |key| init.at(&[Form::Init.section(), key]);
    let mut fields = init.0.clone();
    let join = json!({
        "timeouts": of_init("timeouts"),
        "patches": of_init("patches"),
        "skipPhases": of_init("skipPhases"),
        "nodeRegistration": of_init("nodeRegistration"),
        "controlPlane": {"localAPIEndpoint": of_init("localAPIEndpoint")},
        "caCertPath": wanted_join.pointer("/joinConfiguration/caCertPath"),
    });
    fields.insert(Form::Join.section().to_owned(), join);
    KubeadmConfigSpec(fields)
}

fn normalise(spec: &KubeadmConfigSpec, form: Form) -> Value {
    let mut fields = spec.0.clone();
    fields.remove(if form == Form::Init { Form::Join } else { Form::Init }.section());
    let defaults = DEFAULTS.iter().filter(|(path, default)| spec.at(path).is_some_and(|value| value == default));
    for path in IGNORED.iter().chain(defaults.map(|(path, _)| path)) {
        remove(&mut fields, path);
    }
    let mut value = Value::Object(fields);
    prune(&mut value);
    value
}

fn remove(fields: &mut Map<String, Value>, path: &[&str]) {
    match path {
        [key] => drop(fields.remove(*key)),
        [key, rest @ ..] => {
            if let Some(Value::Object(inner)) = fields.get_mut(*key) {
                remove(inner, rest);
            }
        }
        [] => {}
    }
}

/// Drops empty fields, and says whether anything is left. An empty list of taints stays: no list means one taint.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, field| prune(field) || (key == "taints" && field.is_array()));
            !fields.is_empty()
        }
        Value::Array(items) => {
            for item in items.iter_mut() {
                prune(item);
            }
            !items.is_empty()
        }
        Value::String(text) => !text.is_empty(),
        other => !other.is_null(),
    }
}

fn compare(path: &str, own: &Value, written: &Value, defaulted: &Value, found: &mut Vec<Difference>) {
    if own == written || own == defaulted {
        return;
    }
    let sides = [own, written, defaulted];
    let before = found.len();
    let shown = || format!("spec.kubeadmConfigSpec.{}", text::printable(path, 300));
    if sides.iter().all(|side| side.is_object() || side.is_null()) {
        let keys: BTreeSet<&String> = sides.iter().filter_map(|side| side.as_object()).flat_map(Map::keys).collect();
        for key in keys {
            let [own, written, defaulted] = sides.map(|side| side.get(key).unwrap_or(&Value::Null));
            compare(&format!("{path}{}{key}", if path.is_empty() { "" } else { "." }), own, written, defaulted, found);
        }
        return;
    }
    if sides.iter().all(|side| side.is_array() || side.is_null()) {
        let lists = sides.map(|side| keyed(side.as_array().map_or(&[], Vec::as_slice)));
        let mut seen = BTreeSet::new();
        for (key, _) in lists.iter().flatten().filter(|(key, _)| seen.insert(key)) {
            let item = |list: &Vec<(Key, Value)>| list.iter().find(|(own, _)| own == key).map(|(_, item)| item.clone());
            let [own, written, defaulted] = lists.each_ref().map(|list| item(list).unwrap_or_default());
            compare(&format!("{path}[{key}]"), &own, &written, &defaulted, found);
        }
        let [own_order, orders @ ..] = lists.each_ref().map(|list| list.iter().map(|(key, _)| key).collect::<Vec<_>>());
        let same_shape =
            orders.contains(&own_order) && (own.is_null() == written.is_null() || own.is_null() == defaulted.is_null());
        if found.len() > before || same_shape {
            return;
        }
        if !own.is_null() && !defaulted.is_null() {
            let [old, new] = ["one order", "another"].map(str::to_owned);
            return found.push(Difference::Field { path: shown(), old, new });
        }
    }
    let (old, new) = render(path, own, defaulted);
    found.push(Difference::Field { path: shown(), old, new });
}

/// What an item of a list is known by. A name survives an insertion, so it comes before the position.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    /// Its name or path, and how many earlier items have the same.
    Named(&'a str, usize),
    Position(usize),
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Key::Named(name, 0) => f.write_str(name),
            Key::Named(name, repeats) => write!(f, "{name}#{}", repeats + 1),
            Key::Position(position) => position.fmt(f),
        }
    }
}

/// A flag stands for its value, so that it reads `extraArgs[v]: "2" -> "4"`.
fn keyed(items: &[Value]) -> Vec<(Key<'_>, Value)> {
    fn name(item: &Value) -> Option<&str> {
        item.get("name").or_else(|| item.get("path"))?.as_str()
    }
    let is_of_flag = |(key, field): (&String, &Value)| matches!(key.as_str(), "name" | "value") && field.is_string();
    let entries = items.iter().enumerate().map(|(position, item)| {
        let Some(own) = name(item) else { return (Key::Position(position), item.clone()) };
        let repeats = items.iter().take(position).filter(|earlier| name(earlier) == Some(own)).count();
        let is_flag = item.as_object().is_some_and(|fields| fields.iter().all(is_of_flag));
        (Key::Named(own, repeats), if is_flag { item.get("value").cloned().unwrap_or(json!("")) } else { item.clone() })
    });
    entries.collect()
}
