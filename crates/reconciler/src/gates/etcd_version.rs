//! Holds a rollout that would move etcd to a version that its members cannot safely reach. It needs no setting, and
//! `quorate rollout hurry` does not lift it.
//!
//! It holds only on known facts: the versions that the members report, and the image that the next Machine will run.

use quorate_api::control_plane::ControlPlane;
use quorate_api::kubeadm::KubeadmConfigSpec;
use quorate_api::names::annotation;
use quorate_api::version::{Minor, Version};

use crate::situation::Situation;
use crate::wait::Wait;

const IMAGE_TAG: &str = "spec.kubeadmConfigSpec.clusterConfiguration.etcd.local.imageTag";
/// 3.6 reads the membership from another store than 3.5. Before this patch release, a removed member could stay behind in that
/// store, and so return after the move: <https://etcd.io/blog/2025/zombie_members_upgrade/>.
const FIRST_SAFE_PATCH_OF_3_5: u64 = 26;

/// What decides a Machine's etcd image.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Image<'a> {
    Tag(&'a str),
    /// The default of the kubeadm of this Kubernetes minor.
    OfKubeadm(Minor),
}

impl<'a> Image<'a> {
    fn of(config: &'a KubeadmConfigSpec, kubernetes: &Version) -> Image<'a> {
        config.etcd_image_tag().map_or(Image::OfKubeadm(kubernetes.minor()), Image::Tag)
    }

    /// `None` for a tag that is no version, and for a Kubernetes minor that is newer than this release.
    fn etcd_minor(self) -> Option<Minor> {
        match self {
            Image::Tag(tag) => Version::of_image_tag(tag).map(|version| version.minor()),
            Image::OfKubeadm(Minor(1, 22..=33)) => Some(Minor(3, 5)),
            Image::OfKubeadm(Minor(1, 34..=36)) => Some(Minor(3, 6)),
            Image::OfKubeadm(_) => None,
        }
    }
}

/// Checks the move that the spec asks for, against the members that answered in this observation.
pub(super) fn check(situation: &Situation) -> Result<(), Wait> {
    let Ok(spec) = &situation.valid_spec else { return Ok(()) };
    let members = situation.replicas.iter().filter_map(|replica| {
        let image = Image::of(situation.kubeadm_config_of(Some(replica)), &replica.machine.version()?);
        Some((situation.health.etcd_versions.get(replica.machine.node_name()?)?, image))
    });
    check_move(&situation.objects.control_plane, &members.collect::<Vec<_>>(), &spec.version)
}

/// Checks the move that setting `spec.version` to `kubernetes` would ask for, against the stored status. Assumes that every
/// Machine is at the present spec.
pub(crate) fn check_before_upgrade(control_plane: &ControlPlane, kubernetes: &Version) -> Result<(), Wait> {
    let etcd = control_plane.status.etcd_version.as_deref().and_then(|version| version.parse().ok());
    let (Some(etcd), Ok(present)) = (etcd, control_plane.spec.version.parse()) else { return Ok(()) };
    check_move(control_plane, &[(&etcd, Image::of(&control_plane.spec.kubeadm_config_spec, &present))], kubernetes)
}

/// `members` has each member's real version, and what its Machine was told to run.
fn check_move(control_plane: &ControlPlane, members: &[(&Version, Image)], kubernetes: &Version) -> Result<(), Wait> {
    let next = Image::of(&control_plane.spec.kubeadm_config_spec, kubernetes);
    let (Some(target), Some(lowest)) = (next.etcd_minor(), members.iter().map(|(version, _)| *version).min()) else {
        return Ok(());
    };
    // Either there is no move, or it has begun and is better finished.
    let has_arrived = members.iter().any(|(version, image)| version.minor() == target || *image == next);
    // A vendor's kubeadm or a patch may choose the image. A member that runs something else than it was told to shows that.
    let is_chosen_elsewhere = matches!(next, Image::OfKubeadm(_))
        && members.iter().any(|(version, image)| image.etcd_minor().is_some_and(|told| told != version.minor()));
    let allowed = control_plane.metadata.annotations.get(annotation::ALLOW_ETCD);
    let is_allowed =
        allowed.is_some_and(|minor| format!("v{}", minor.trim().trim_start_matches('v')) == target.to_string());
    if has_arrived || is_chosen_elsewhere || is_allowed {
        return Ok(());
    }
    let (from, between) = (lowest.minor(), lowest.minor().next());
    let fault = if target < from {
        format!("an older etcd cannot join a newer cluster. Set {IMAGE_TAG} to a release of {from}")
    } else if target > between {
        format!("etcd must not skip a minor. First set {IMAGE_TAG} to a release of {between}, and let that roll out")
    } else if from == Minor(3, 5) && lowest.patch() < FIRST_SAFE_PATCH_OF_3_5 {
        format!(
            "members that were removed could then return and stop the cluster. First set {IMAGE_TAG} to \
             3.5.{FIRST_SAFE_PATCH_OF_3_5}-0 or a later 3.5, and let that roll out"
        )
    } else {
        return Ok(());
    };
    Err(Wait::EtcdVersionUnsafe { fault: format!("etcd would go from {lowest} to {target}, and {fault}") })
}
