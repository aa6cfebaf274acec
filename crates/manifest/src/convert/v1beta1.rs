//! KubeadmControlPlane's v1beta1 spec, in the shape of v1beta2.
//!
//! The result must equal Cluster API's own conversion, down to a `false` that it drops. That is what a running
//! cluster's Machines were made from, and any difference would replace them.

use jiff::SignedDuration;

use crate::Remark;
use crate::node::{Node, Style};

pub(super) enum Change {
    Drop,
    Move(&'static str),
    /// A duration becomes a number of seconds, at each of these paths.
    Seconds(&'static [&'static str]),
    /// A map of flags becomes a list.
    Flags,
    Reference(&'static str),
    Tokens,
}

impl Change {
    /// Where the field goes, if it leaves its place.
    pub(super) fn targets(&self) -> &[&'static str] {
        match self {
            Change::Move(target) | Change::Reference(target) => std::slice::from_ref(target),
            Change::Seconds(targets) => targets,
            Change::Drop | Change::Flags | Change::Tokens => &[],
        }
    }
}

/// What to do with an empty map or list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Empty {
    Drop,
    /// A ClusterClass's patch may write into it.
    Keep,
}

macro_rules! config {
    ($path:literal) => {
        concat!("kubeadmConfigSpec.", $path)
    };
}

/// In the order in which they are made.
pub(super) const CHANGES: &[(&str, Change)] = &[
    ("machineTemplate.infrastructureRef", Change::Reference("machineTemplate.spec.infrastructureRef")),
    ("machineTemplate.readinessGates", Change::Move("machineTemplate.spec.readinessGates")),
    ("machineTemplate.taints", Change::Move("machineTemplate.spec.taints")),
    ("machineTemplate.nodeDrainTimeout", Change::Seconds(&["machineTemplate.spec.deletion.nodeDrainTimeoutSeconds"])),
    (
        "machineTemplate.nodeVolumeDetachTimeout",
        Change::Seconds(&["machineTemplate.spec.deletion.nodeVolumeDetachTimeoutSeconds"]),
    ),
    (
        "machineTemplate.nodeDeletionTimeout",
        Change::Seconds(&["machineTemplate.spec.deletion.nodeDeletionTimeoutSeconds"]),
    ),
    ("machineNamingStrategy", Change::Move("machineNaming")),
    ("remediationStrategy.retryPeriod", Change::Seconds(&["remediationStrategy.retryPeriodSeconds"])),
    ("remediationStrategy.minHealthyPeriod", Change::Seconds(&["remediationStrategy.minHealthyPeriodSeconds"])),
    ("remediationStrategy", Change::Move("remediation")),
    ("rolloutAfter", Change::Move("rollout.after")),
    ("rolloutBefore", Change::Move("rollout.before")),
    ("rolloutStrategy", Change::Move("rollout.strategy")),
    (
        config!("clusterConfiguration.apiServer.timeoutForControlPlane"),
        Change::Seconds(&[
            config!("initConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds"),
            config!("joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds"),
        ]),
    ),
    (
        config!("joinConfiguration.discovery.timeout"),
        Change::Seconds(&[config!("joinConfiguration.timeouts.tlsBootstrapSeconds")]),
    ),
    (config!("initConfiguration.bootstrapTokens"), Change::Tokens),
    (config!("clusterConfiguration.apiServer.extraArgs"), Change::Flags),
    (config!("clusterConfiguration.controllerManager.extraArgs"), Change::Flags),
    (config!("clusterConfiguration.scheduler.extraArgs"), Change::Flags),
    (config!("clusterConfiguration.etcd.local.extraArgs"), Change::Flags),
    (config!("initConfiguration.nodeRegistration.kubeletExtraArgs"), Change::Flags),
    (config!("joinConfiguration.nodeRegistration.kubeletExtraArgs"), Change::Flags),
    (config!("clusterConfiguration.apiVersion"), Change::Drop),
    (config!("clusterConfiguration.kind"), Change::Drop),
    (config!("clusterConfiguration.clusterName"), Change::Drop),
    (config!("clusterConfiguration.kubernetesVersion"), Change::Drop),
    (config!("clusterConfiguration.networking"), Change::Drop),
    (config!("initConfiguration.apiVersion"), Change::Drop),
    (config!("initConfiguration.kind"), Change::Drop),
    (config!("joinConfiguration.apiVersion"), Change::Drop),
    (config!("joinConfiguration.kind"), Change::Drop),
    (config!("useExperimentalRetryJoin"), Change::Drop),
];

/// Fields for which v1beta1 cannot tell `false` or 0 from no value.
const UNSET_IF_FALSE: [&str; 6] =
    ["append", "readOnly", "strict", "unsafeSkipCAVerification", "insecureSkipTLSVerify", "provideClusterInfo"];
const UNSET_IF_ZERO: [&str; 5] = [
    "bindPort",
    "retryPeriodSeconds",
    "certificatesExpiryDays",
    "certificateValidityPeriodDays",
    "caCertificateValidityPeriodDays",
];
/// Their keys or values are the user's own, and an empty one means something.
const TAKEN_WHOLE: [&str; 6] = ["labels", "annotations", "featureGates", "config", "extraArgs", "kubeletExtraArgs"];

/// Moves the fields. [`prune`] completes the conversion.
pub(super) fn reshape(spec: &mut Node, warnings: &mut Vec<Remark>) -> Result<(), Remark> {
    if let Some(networking) = spec.at(config!("clusterConfiguration.networking")).filter(|it| !it.entries().is_empty())
    {
        let warning = "clusterConfiguration.networking is dropped: the Cluster's spec.clusterNetwork must say the same";
        warnings.push(Remark::new(networking.line, warning));
    }
    CHANGES.iter().try_for_each(|(path, change)| apply(spec, path, change))
}

fn apply(spec: &mut Node, path: &str, change: &Change) -> Result<(), Remark> {
    let Some(old) = spec.at_mut(path).filter(|old| !old.is_null()) else { return Ok(()) };
    let line = old.line;
    let new = match change {
        Change::Flags => return flags(old, path).map(|list| *old = list),
        Change::Tokens => {
            return old.items_mut().iter_mut().try_for_each(|it| apply(it, "ttl", &Change::Seconds(&["ttlSeconds"])));
        }
        Change::Drop => Node::default(),
        Change::Move(_) => old.clone(),
        Change::Seconds(_) => seconds(old, path)?,
        Change::Reference(_) => reference(old)?,
    };
    spec.take(path);
    change.targets().iter().try_for_each(|target| {
        let is_placed = spec.at(target).is_none() && spec.put(target, new.clone()).is_some();
        let clash = || Remark::new(line, format!("{path} becomes {target}, which is set too: keep the v1beta1 field"));
        is_placed.then_some(()).ok_or_else(clash)
    })
}

fn flags(old: &Node, path: &str) -> Result<Node, Remark> {
    if !old.is_map() {
        return Err(Remark::new(old.line, format!("in v1beta1, {path} is a map of flags: write one, or use v1beta2")));
    }
    let mut entries: Vec<_> = old.entries().iter().filter(|entry| !entry.value.is_null()).collect();
    entries.sort_by_key(|entry| entry.name());
    let flag = |name: &Node, value: &Node| {
        // A key is text however it is written, and a value need not be.
        let name = if name.style == Style::Plain { Node::word(name.text().unwrap_or_default()) } else { name.clone() };
        Node::map([("name", name), ("value", value.clone())])
    };
    Ok(Node::list(entries.into_iter().map(|entry| flag(&entry.key, &entry.value)).collect()))
}

fn seconds(old: &Node, path: &str) -> Result<Node, Remark> {
    let parsed = old.text().and_then(|text| if text == "0" { "0s" } else { text }.parse::<SignedDuration>().ok());
    let duration = parsed.ok_or_else(|| {
        Remark::new(old.line, format!("{path} becomes a number of seconds: give it a duration such as 10m first"))
    })?;
    Ok(Node::scalar(&duration.as_secs().min(i32::MAX.into()).to_string(), Style::Plain))
}

fn reference(old: &Node) -> Result<Node, Remark> {
    let group = old.text_at("apiVersion").map(|it| it.split_once('/').map(|(group, _)| Node::word(group)));
    if matches!(group, Some(None)) || !old.is_map() {
        let advice =
            "infrastructureRef needs an apiVersion with its group, such as infrastructure.cluster.x-k8s.io/v1beta1";
        return Err(Remark::new(old.line, advice));
    }
    let fields =
        [("apiGroup", group.flatten()), ("kind", old.get("kind").cloned()), ("name", old.get("name").cloned())];
    Ok(Node::map(fields.into_iter().filter_map(|(key, value)| Some((key, value?)))))
}

/// Drops the empty fields, which v1beta2 refuses, and says whether this one is to stay.
pub(super) fn prune(node: &mut Node, name: &str, empty: Empty) -> bool {
    if !TAKEN_WHOLE.contains(&name) {
        for item in node.items_mut() {
            prune(item, "", empty);
        }
        if let Some(entries) = node.entries_mut() {
            entries.retain_mut(|entry| prune(&mut entry.value, entry.key.text().unwrap_or_default(), empty));
        }
    }
    let is_plain = node.style == Style::Plain;
    match node.text() {
        _ if node.is_null() => false,
        Some("false" | "False" | "FALSE" | "no" | "No" | "NO" | "off") if is_plain => !UNSET_IF_FALSE.contains(&name),
        Some("0") if is_plain => !UNSET_IF_ZERO.contains(&name),
        Some(text) => !text.is_empty() || name == "value",
        None if empty == Empty::Keep => true,
        // No list of taints means one taint.
        None => node.children().next().is_some() || matches!(name, "taints" | "controlPlane"),
    }
}
