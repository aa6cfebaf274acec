use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct EtcdSettings {
    /// Defragments a member that wastes too much space. {} gives the defaults. It is done to one member at a time, only while the
    /// control plane is settled and keeps quorum without that member, and only within spec.rollout.windows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defragmentation: Option<Defragmentation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Defragmentation {
    /// The share of a member's database that must be unused.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 10, max = 95))]
    pub wasted_percent: u32,
    /// The least unused space, in MiB, that is worth a defragmentation.
    #[serde(rename = "minWastedMiB", deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 1))]
    pub min_wasted_mib: u32,
}

impl Default for Defragmentation {
    fn default() -> Defragmentation {
        Defragmentation { wasted_percent: 50, min_wasted_mib: 100 }
    }
}
