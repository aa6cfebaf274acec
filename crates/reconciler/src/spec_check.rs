//! The checks behind the condition `SpecValid`. The CRD cannot make them, since they need more than the spec itself.

use quorate_api::cluster_api::{InfraTemplate, Machine};
use quorate_api::condition::{Reason, Verdict};
use quorate_api::kubeadm::{Form, KubeadmConfigSpec};
use quorate_api::text;
use quorate_api::version::Version;

use crate::naming::NameTemplate;
use crate::objects::{Candidate, DryRun, Fallback, Refusal, Template};

const HEALTH_CHECK: &str = "controlPlaneComponentHealthCheckSeconds";

/// Proof that the spec passed. No Machine can be created or chosen for deletion without one.
pub(crate) struct ValidSpec<'a> {
    pub(crate) version: Version,
    pub(crate) template: &'a InfraTemplate,
    pub(crate) naming: NameTemplate,
    pub(crate) candidate: Candidate<'a>,
    /// `None` for the control plane's own spec.
    pub(crate) fallback: Option<&'a Fallback>,
}

/// `running` are the Machines that run an API server, or may come to. The version must be within one minor of each.
///
/// A dry run that was not tried passes here. `decide` asks for one before it acts on the result.
pub(crate) fn check<'a>(
    candidate: Candidate<'a>,
    running: &[&Machine],
    highest_served: Option<&Version>,
) -> Result<ValidSpec<'a>, Verdict> {
    let spec = &candidate.control_plane.spec;
    let version =
        spec.version.parse().map_err(|error| Verdict::no(Reason::InvalidVersion, format!("spec.version: {error}")))?;
    check_version(&version, running, highest_served)?;
    let naming = NameTemplate::of(candidate.control_plane)
        .map_err(|fault| Verdict::no(Reason::InvalidMachineNaming, format!("spec.machineNaming.template: {fault}")))?;
    if let DryRun::Refused(refusal) = candidate.dry_run {
        let message = explain(refusal);
        let reason = if message.starts_with("spec.machineTemplate.") {
            Reason::InvalidMachineTemplate
        } else {
            Reason::InvalidKubeadmConfig
        };
        return Err(Verdict::no(reason, message));
    }
    check_kubeadm_config(&spec.kubeadm_config_spec)
        .map_err(|fault| Verdict::no(Reason::InvalidKubeadmConfig, fault))?;
    let template = template(candidate)?;
    if let DryRun::Failed(cause) = candidate.dry_run {
        let message = format!("spec.kubeadmConfigSpec could not be tried on the bootstrap provider: {cause}");
        return Err(Verdict::unknown(Reason::NotValidated, message));
    }
    Ok(ValidSpec { version, template, naming, candidate, fallback: None })
}

/// As [`check`], for a revision that is to stand in for the spec. The error says why it cannot.
pub(crate) fn check_fallback<'a>(
    fallback: &'a Fallback,
    running: &[&Machine],
    highest_served: Option<&Version>,
) -> Result<ValidSpec<'a>, String> {
    if let Template::Unreadable(cause) = &fallback.template {
        return Err(cause.clone());
    }
    let valid = check(fallback.candidate(), running, highest_served).map_err(|verdict| verdict.message)?;
    Ok(ValidSpec { fallback: Some(fallback), ..valid })
}

/// Faults that the bootstrap provider's dry run misses, since it sees one Machine at a time and runs no image.
fn check_kubeadm_config(config: &KubeadmConfigSpec) -> Result<(), String> {
    let [init, join] = [Form::Init, Form::Join].map(|form| config.at(&[form.section(), "timeouts", HEALTH_CHECK]));
    if init != join {
        return Err(format!(
            "spec.kubeadmConfigSpec: timeouts.{HEALTH_CHECK} differs: set it alike in initConfiguration and joinConfiguration"
        ));
    }
    let is_tag = |tag: &str| tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    for path in
        [&["clusterConfiguration", "dns", "imageTag"][..], &["clusterConfiguration", "etcd", "local", "imageTag"]]
    {
        if !config.at(path).and_then(|tag| tag.as_str()).is_none_or(is_tag) {
            return Err(format!(
                "spec.kubeadmConfigSpec.{}: use letters, digits, '.', '_' and '-' alone",
                path.join(".")
            ));
        }
    }
    Ok(())
}

pub(crate) fn check_version(
    version: &Version,
    running: &[&Machine],
    highest_served: Option<&Version>,
) -> Result<(), Verdict> {
    if let Some(served) = highest_served.filter(|served| version.minor() < served.minor()) {
        let message = format!(
            "spec.version: {version} goes back a minor, and an API server of {served} has served: set a {} version",
            served.minor()
        );
        return Err(Verdict::no(Reason::VersionGoesBack, message));
    }
    let oldest = running.iter().filter_map(|machine| Some((machine.version()?, machine.name()))).min();
    match oldest.filter(|(oldest, _)| version.minor() > oldest.minor().next()) {
        None => Ok(()),
        Some((oldest, machine)) => {
            let message = format!(
                "spec.version: {version} is more than one minor above Machine {machine} ({oldest}): \
                 set a {} version and let that rollout finish",
                oldest.minor().next()
            );
            Err(Verdict::no(Reason::VersionSkipsMinor, message))
        }
    }
}

fn template(candidate: Candidate<'_>) -> Result<&InfraTemplate, Verdict> {
    let field = "spec.machineTemplate.spec.infrastructureRef";
    let wanted = candidate.control_plane.spec.infrastructure_ref();
    let (kind, name) = (&wanted.kind, &wanted.name);
    let missing = |fault| Err(Verdict::no(Reason::MachineTemplateMissing, format!("{field}: {fault}")));
    match candidate.template {
        _ if !kind.ends_with("Template") => missing(format!("{kind} is not a template: name a {kind}Template")),
        Template::Found(template) => Ok(template),
        Template::Missing => {
            missing(format!("{kind} {name} does not exist in this namespace: create it, or name one that does"))
        }
        Template::KindUnknown => missing(format!(
            "the kind {} is not installed: check kind and apiGroup, or install its provider",
            wanted.group_kind()
        )),
        Template::Unreadable(cause) => {
            Err(Verdict::unknown(Reason::NotValidated, format!("{field}: {kind} {name} cannot be read: {cause}")))
        }
    }
}

impl Refusal {
    /// The faults by field, when the object that was refused is a control plane itself.
    pub fn by_field(&self) -> String {
        let unknown = self.unknown_fields().map(|field| format!("{field}: unknown field: check its spelling"));
        let named = self.causes.iter().filter(|(field, _)| field.starts_with("spec") || field.starts_with("metadata."));
        let named = named.map(|(field, fault)| format!("{field}: {}", text::printable(without_type(fault), 300)));
        let faults: Vec<String> = unknown.chain(named).collect();
        if faults.is_empty() { text::printable(&self.message, 500) } else { text::list(faults, "; ") }
    }

    fn unknown_fields(&self) -> impl Iterator<Item = &str> {
        self.message.split("unknown field \"").skip(1).filter_map(|rest| rest.split('"').next())
    }
}

/// The refusal in terms of our own fields. The transport has already taken secret values out of it.
fn explain(refusal: &Refusal) -> String {
    let mut faults: Vec<String> = refusal
        .unknown_fields()
        .map(|field| {
            format!(
                "{}: unknown field: check its spelling with `kubectl explain kubeadmconfig.spec --recursive`",
                ours(field)
            )
        })
        .collect();
    let named = refusal.causes.iter().filter(|(field, _)| field.starts_with("spec") || field.starts_with("metadata."));
    faults.extend(named.map(|(field, fault)| format!("{}: {}", ours(field), text::printable(fault, 300))));
    if faults.is_empty() {
        let (who, why) = refusal.message.split_once(" denied ").unwrap_or(("the API server", &refusal.message));
        // The API server puts the object's name before a policy's, and ours is only a trial's.
        let who = who.find("ValidatingAdmissionPolicy").and_then(|start| who.get(start..)).unwrap_or(who);
        let why = why.trim_start_matches("the ").trim_start_matches("request: ");
        return format!(
            "spec.kubeadmConfigSpec is refused by {}: {}",
            text::printable(who, 200),
            text::printable(why, 300)
        );
    }
    text::list(faults, "; ")
}

fn ours(field: &str) -> String {
    match field.strip_prefix("spec") {
        Some(rest) if !rest.starts_with(".taints") => format!("spec.kubeadmConfigSpec{rest}"),
        _ => format!("spec.machineTemplate.{field}"),
    }
}

/// For a CEL rule, Kubernetes writes the field's type where the value would be.
fn without_type(fault: &str) -> &str {
    let rest = |kind| fault.strip_prefix(&format!("Invalid value: \"{kind}\": "));
    ["object", "array", "string", "integer"].into_iter().find_map(rest).unwrap_or(fault)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_control_plane_is_explained_by_field() {
        for (field, fault, expected) in [
            ("spec", r#"Invalid value: "object": must be odd"#, "must be odd"),
            ("spec.version", r#"Invalid value: "v9": too new"#, r#"Invalid value: "v9": too new"#),
            ("spec.machineNaming", "needs {{ .random }}", "needs {{ .random }}"),
        ] {
            let refusal = Refusal { message: String::new(), causes: vec![(field.to_owned(), fault.to_owned())] };
            assert_eq!(refusal.by_field(), format!("{field}: {expected}"));
        }
    }

    #[test]
    fn uneven_timeouts_and_impossible_tags_are_refused() {
        let check = |config| check_kubeadm_config(&serde_json::from_value(config).unwrap());
        let timeouts = serde_json::json!({"timeouts": {HEALTH_CHECK: 60}});
        assert_eq!(check(serde_json::json!({"initConfiguration": timeouts, "joinConfiguration": timeouts})), Ok(()));
        assert!(check(serde_json::json!({"initConfiguration": timeouts})).unwrap_err().contains("set it alike"));
        let tag = serde_json::json!({"clusterConfiguration": {"etcd": {"local": {"imageTag": "3.6.4+vendor"}}}});
        assert!(check(tag).unwrap_err().contains("etcd.local.imageTag"));
    }

    #[test]
    fn a_refusal_names_our_field() {
        let cases = [
            (
                r#"kubeadmconfigs "trial" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no"#,
                None,
                "spec.kubeadmConfigSpec is refused by ValidatingAdmissionPolicy 'p' with binding 'b': no",
            ),
            (
                r#"admission webhook "policy.example" denied the request: command (hidden) is banned"#,
                None,
                r#"spec.kubeadmConfigSpec is refused by admission webhook "policy.example": command (hidden) is banned"#,
            ),
            (
                r#"strict decoding error: unknown field "spec.ntp.server""#,
                None,
                "spec.kubeadmConfigSpec.ntp.server: unknown field: check its spelling with `kubectl explain kubeadmconfig.spec --recursive`",
            ),
            (
                "",
                Some(("spec.format", r#"Unsupported value: "json""#)),
                r#"spec.kubeadmConfigSpec.format: Unsupported value: "json""#,
            ),
            (
                "",
                Some(("spec.taints", "Forbidden: the gate is off")),
                "spec.machineTemplate.spec.taints: Forbidden: the gate is off",
            ),
            (
                "",
                Some(("metadata.labels", "Invalid value: \"a b\"")),
                "spec.machineTemplate.metadata.labels: Invalid value: \"a b\"",
            ),
        ];
        for (message, cause, expected) in cases {
            let causes = cause.map(|(field, fault)| (field.to_owned(), fault.to_owned())).into_iter().collect();
            assert_eq!(explain(&Refusal { message: message.to_owned(), causes }), expected);
        }
    }
}
