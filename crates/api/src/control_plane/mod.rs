//! The QuorateControlPlane resource. Doc comments on fields are the text of `kubectl explain`.

#![allow(clippy::doc_markdown, reason = "backticks would show in kubectl explain")]

mod crd;
mod spec;
mod status;
mod template;
mod validation;

pub(crate) use crd::finished;
pub use crd::{crd, template_crd};
pub(crate) use spec::VERSION;
pub use spec::*;
pub use status::*;
pub use template::*;
pub use validation::*;

use crate::meta::{Object, Owner};
use crate::names;

/// A QuorateControlPlane in the shape of the other views.
pub type ControlPlane = Object<QuorateControlPlaneSpec, QuorateControlPlaneStatus>;

impl ControlPlane {
    pub fn as_owner(&self) -> Owner {
        self.metadata.as_owner(names::CONTROL_PLANE_API_VERSION, names::CONTROL_PLANE_KIND)
    }

    /// The name of its Cluster, once Cluster API has tied the two together.
    pub fn cluster_name(&self) -> Option<&str> {
        let owner = self.metadata.owner(names::CLUSTER_GROUP, "Cluster").map(|owner| &owner.name);
        owner.or_else(|| self.metadata.labels.get(names::label::CLUSTER_NAME)).map(String::as_str)
    }
}
