//! Whether a Machine matches the spec. It is outdated only for a difference that can be named.

mod config;
mod secrecy;

use std::cell::OnceCell;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use quorate_api::cluster_api::{InfraMachine, Machine, Reference};
use quorate_api::control_plane::QuorateControlPlaneSpec;
use quorate_api::names::annotation;
use quorate_api::version::Version;
use quorate_api::{text, time};

pub use self::config::config_id;
pub(crate) use self::config::{ConfigStandard, written_differences};
use crate::objects::{DryRun, Objects};

/// One way in which a Machine differs from the spec. A Machine that has any is outdated, and a rollout replaces it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Difference {
    /// The version, the machine template or a field of `kubeadmConfigSpec`, with the Machine's value and the wanted one. Neither holds a secret.
    Field { path: String, old: String, new: String },
    /// It is older than `spec.rollout.after`, and that time has passed.
    CreatedBefore { created: Timestamp, after: Timestamp },
    /// Its certificates expire within `spec.rollout.before.certificatesExpiryDays`.
    CertificatesExpire { expires: Timestamp, days: i32 },
    /// Under `spec.rollout.rebalance`: its failure domain has more Machines than its `share` of an even spread.
    Misplaced { domain: Option<String>, share: usize },
    /// It is the seed of a restore, whose config is for that one boot.
    Seed,
}

/// Whether a Machine's KubeadmConfig could be compared with the spec. One that could not is never the cause of a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConfigState {
    /// It was compared, or the Machine has no use for one.
    Compared,
    /// It differs from the spec as written. Without a dry run, that may be only a default that the server filled in.
    AwaitsDryRun,
    /// The Machine has a Node, and its KubeadmConfig has been deleted since.
    Missing,
}

/// How one Machine compares with the spec.
pub(crate) struct Comparison {
    pub(crate) differences: Vec<Difference>,
    pub(crate) config: ConfigState,
    /// How its KubeadmConfig differs although it was created from this very spec, as when a mutating webhook changes each
    /// one in its own way. A replacement would differ too, so these do not make it outdated.
    pub(crate) birth_differences: Vec<Difference>,
}

impl Difference {
    /// Whether it is in the Machine's template or its kubeadm config.
    pub(crate) fn is_in_template_or_config(&self) -> bool {
        matches!(self, Difference::Field { path, .. } if path != "spec.version")
    }

    pub(crate) fn is_in_kubeadm_config(&self) -> bool {
        matches!(self, Difference::Field { path, .. } if path.starts_with("spec.kubeadmConfigSpec"))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Difference::Field { path, old, new } => write!(f, "{path}: {old} -> {new}"),
            Difference::CreatedBefore { created, after } => {
                write!(f, "spec.rollout.after: created {created}, before {after}")
            }
            Difference::CertificatesExpire { expires, days } => {
                write!(f, "spec.rollout.before: its certificates expire {expires}, within {days} days")
            }
            Difference::Misplaced { domain: Some(domain), share } => {
                write!(f, "spec.rollout.rebalance: an even spread has {} in {domain}", text::count(*share, "Machine"))
            }
            Difference::Misplaced { domain: None, .. } => {
                write!(f, "spec.rollout.rebalance: it is in no failure domain")
            }
            Difference::Seed => write!(f, "it is the seed of a restore"),
        }
    }
}

/// What every Machine is measured against.
pub(crate) struct Standard<'a> {
    objects: &'a Objects,
    version: Option<Version>,
    config: ConfigStandard<'a>,
    config_id: OnceCell<String>,
    /// `rollout.after`, once it has passed.
    created_after: Option<Timestamp>,
    now: Timestamp,
}

impl<'a> Standard<'a> {
    pub(crate) fn new(objects: &'a Objects, now: Timestamp) -> Standard<'a> {
        let spec = &objects.control_plane.spec;
        let passed = spec.rollout.after.filter(|after| *after <= now);
        // Creation times are in whole seconds. Against a fraction, a replacement could be born too old.
        let created_after = passed.and_then(|after| Timestamp::from_second(after.as_second()).ok());
        Standard {
            objects,
            version: spec.version.parse().ok(),
            config: ConfigStandard::new(objects.candidate()),
            config_id: OnceCell::new(),
            created_after,
            now,
        }
    }

    /// Every difference between a Machine and the spec. An InfraMachine or KubeadmConfig that is missing is no difference,
    /// since it may only be missing from our cache.
    pub(crate) fn compare(&self, machine: &Machine) -> Comparison {
        let wanted = self.objects.control_plane.spec.infrastructure_ref();
        let mut differences: Vec<Difference> = self.version_difference(machine).into_iter().collect();
        differences.extend(self.objects.infra_of(machine).and_then(|infra| template_difference(infra, wanted)));
        if let (Some(created), Some(after)) = (machine.metadata.creation_timestamp, self.created_after)
            && created < after
        {
            differences.push(Difference::CreatedBefore { created, after });
        }
        let renewal = renewal(&self.objects.control_plane.spec, machine);
        differences.extend(renewal.filter(|(due, _)| *due <= self.now).map(|(_, difference)| difference));
        let mut comparison = Comparison { differences, config: ConfigState::Compared, birth_differences: Vec::new() };
        if machine.is_seed() {
            comparison.differences.push(Difference::Seed);
            return comparison;
        }
        let Some(config) = self.objects.config_of(machine) else {
            if machine.config_name().is_some() && machine.node_name().is_some() && !machine.is_deleting() {
                comparison.config = ConfigState::Missing;
            }
            return comparison;
        };
        let in_config = self.config.differences(&config.spec);
        if in_config.is_empty() {
            return comparison;
        }
        match (self.has_config_of_this_spec(machine), matches!(self.objects.dry_run, DryRun::Accepted { .. })) {
            (true, true) => comparison.birth_differences = in_config,
            (true, false) => {}
            (false, true) => comparison.differences.extend(in_config),
            (false, false) => comparison.config = ConfigState::AwaitsDryRun,
        }
        comparison
    }

    /// Whether the journal says that the Machine's KubeadmConfig was made from what the spec has now.
    fn has_config_of_this_spec(&self, machine: &Machine) -> bool {
        let current = || self.config_id.get_or_init(|| config_id(&self.objects.control_plane.spec));
        self.objects.revision_of(machine.name()).is_some_and(|revision| revision.config_id == *current())
    }

    fn version_difference(&self, machine: &Machine) -> Option<Difference> {
        let wanted = self.version.as_ref()?;
        (machine.version().as_ref() != Some(wanted)).then(|| Difference::Field {
            path: "spec.version".to_owned(),
            old: machine.spec.version.clone().unwrap_or_else(|| "(unset)".to_owned()),
            new: wanted.to_string(),
        })
    }
}

/// When a Machine falls due for replacement because of its certificates.
pub(crate) fn renewal(spec: &QuorateControlPlaneSpec, machine: &Machine) -> Option<(Timestamp, Difference)> {
    let (expires, days) = (machine.status.certificates_expiry_date?, spec.rollout.before.certificates_expiry_days?);
    let due = time::add(expires, -SignedDuration::from_hours(24 * i64::from(days)));
    Some((due, Difference::CertificatesExpire { expires, days }))
}

/// Whether an InfraMachine was cloned from another template than `wanted`. Only the names are compared, never the content.
pub(crate) fn template_difference(infra: &InfraMachine, wanted: &Reference) -> Option<Difference> {
    let name = infra.metadata.annotations.get(annotation::CLONED_FROM_NAME)?;
    let kind = infra.metadata.annotations.get(annotation::CLONED_FROM_GROUP_KIND)?;
    let wanted_kind = wanted.group_kind().to_string();
    let (field, old, new) = if *kind == wanted_kind {
        (".name", name.clone(), wanted.name.clone())
    } else {
        ("", format!("{kind}/{name}"), format!("{wanted_kind}/{}", wanted.name))
    };
    (old != new).then(|| Difference::Field {
        path: format!("spec.machineTemplate.spec.infrastructureRef{field}"),
        old,
        new,
    })
}
