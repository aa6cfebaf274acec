//! One control plane and all that surrounds it, small enough to copy and to hash.
//!
//! Names and clocks are left out, so that two worlds that differ only in those are one state.

mod brakes;
mod course;
mod disturbance;
mod look;
mod request;
mod tidy;
mod truth;

use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;

use arrayvec::ArrayVec;
use quorate_api::etcd::Alarm;
use quorate_api::kubeadm::Form;

pub use self::brakes::{Brakes, Hold};
pub use self::course::Course;
pub use self::disturbance::{Edit, Fault, Restore};
pub use self::look::{Answer, HostLook, Look};
pub use self::request::{Flight, Request};

pub const SLOTS: usize = 14;
pub const VERSIONS: [&str; 4] = ["v1.32.3", "v1.33.4", "v1.34.3", "v1.35.0"];
pub const ZONES: [&str; 3] = ["a", "b", "c"];

/// A position in [`World::slots`].
pub type At = u8;

#[derive(Clone, Debug, Hash)]
pub struct World {
    pub grain: Grain,
    pub books: Books,
    /// Oldest first.
    pub slots: ArrayVec<Slot, SLOTS>,
    pub workload: Workload,
    pub pass: Pass,
    /// The last request of a controller that is gone.
    pub late: Option<Flight>,
    pub streak: Streak,
    pub last_label: Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Grain {
    /// Cluster API's status updates, the drain, a Node's registration and our own records follow their causes at
    /// once. No member is told apart as the leader, and a Machine that has joined counts as old.
    Coarse,
    Fine,
}

/// The management cluster, but for Machines and their parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Books {
    pub spec: Spec,
    pub status: Status,
    pub cluster_has_status: bool,
    /// One bit for each of the four.
    pub authorities: u8,
    pub kubeconfig: bool,
    /// The bootstrap provider has been upgraded, and fills in one more field.
    pub new_default: bool,
    /// The Cluster does not list the last of [`ZONES`].
    pub lacks_zone: bool,
}

pub const ALL_AUTHORITIES: u8 = 0b1111;
/// With external etcd the user supplies this one, and the API server's client certificate with it.
pub const ETCD_AUTHORITY: u8 = 0b0010;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    pub replicas: u8,
    pub surge: u8,
    /// A position in [`VERSIONS`].
    pub version: u8,
    pub template: u8,
    pub paused: bool,
    pub validation: bool,
    pub brakes: Option<Brakes>,
    pub max_retry: Option<u8>,
    /// etcd runs elsewhere and never fails. No host has a member.
    pub external_etcd: bool,
    pub life: Life,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Life {
    #[default]
    Live,
    Deleting,
    Gone,
}

/// What later plans read of the control plane's status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Status {
    pub written: bool,
    pub initialized: bool,
    pub highest_served: Option<u8>,
    pub records: Vec<Record>,
    /// The latest of the last hour, unless the spec has been edited since.
    pub failed_zone: Option<u8>,
}

/// A remediation of the last hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    /// `None` once that Machine is gone.
    pub removed: Option<At>,
    pub replacement: Option<At>,
    pub retries: u8,
}

/// All that goes by one name. Any part can exist without the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slot {
    /// Its place in the chain of names that starts at the status's seed. `None` for a name that cannot come again.
    pub link: Option<u8>,
    /// The InfraMachine, as the template that it was made from.
    pub infra: Option<u8>,
    pub config: Option<Config>,
    pub machine: Option<Machine>,
    pub host: Host,
    pub label: Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub form: Form,
    pub has_expiry: bool,
    pub has_new_default: bool,
    /// What the bootstrap provider should have filled in is missing.
    pub is_bare: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Machine {
    pub version: u8,
    pub zone: u8,
    pub created: Age,
    /// The control plane's status is older than it.
    pub watched: bool,
    /// Its owner reference has the UID that the control plane had before a restore.
    pub disowned: bool,
    /// Since when it has had its bootstrap data.
    pub data: Age,
    pub has_provider_id: bool,
    /// Since when its status has said that its host is ready.
    pub reported: Age,
    pub has_node_ref: bool,
    pub mark: Mark,
    pub deleted: Age,
    pub drained: bool,
    pub released: bool,
    /// Its provider was asked for its host over a minute ago.
    pub hangs: bool,
    /// Its conditions have been True for the soak time.
    pub soaked: bool,
    pub expires: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Age {
    #[default]
    Never,
    Fresh,
    /// Over ten minutes.
    Old,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Mark {
    #[default]
    None,
    Unhealthy,
    /// The health check passes again, and `OwnerRemediated` is left over.
    Recovered,
    /// By a person, with `remediate-machine`.
    Annotated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Host {
    pub phase: Phase,
    pub zone: u8,
    /// It runs `kubeadm init`.
    pub founds: bool,
    /// Its provider reports it only once kubeadm has finished.
    pub is_shy: bool,
    /// It came up more than ten minutes after its Machine was deleted and had its bootstrap data.
    pub came_late: bool,
    pub member: Member,
    pub leads: bool,
    pub has_node: bool,
    pub has_pods: bool,
    /// kubeadm has started its API server as a client of external etcd. Never set with stacked etcd.
    pub uses_external_etcd: bool,
    /// A set of [`Ailment`].
    pub ailments: u8,
    /// Its Node, its pods and its etcd peers show the ailments.
    pub noticed: bool,
    /// Something failed after the last probe on which its release rested.
    pub exposed: bool,
    /// Its required static pod is not Ready.
    pub pod_down: bool,
    /// Its provider cannot switch it off.
    pub stuck: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Phase {
    #[default]
    Unborn,
    /// kubeadm is running.
    Joining,
    Failed,
    Joined,
    /// For good.
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Member {
    #[default]
    None,
    /// A learner that has no name yet.
    Unstarted,
    Learner,
    Voter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Ailment {
    Dead = 1,
    /// From its etcd peers.
    CutOff = 2,
    EtcdDown = 4,
    ApiServerDown = 8,
    KubeletDown = 16,
    Lagging = 32,
    NoCapacity = 64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Workload {
    /// The version in `kubeadm-config`, once that exists.
    pub config_version: Option<u8>,
    pub alarm: Option<Alarm>,
    /// Cluster API has been told that the cluster has started, so it may hold data.
    pub in_use: bool,
    pub sick_addon: bool,
    pub sick_worker: bool,
}

/// A pass is one move unless it is slow.
#[derive(Clone, Debug, Hash)]
pub enum Pass {
    Idle,
    Looked { look: Rc<Look>, struck: bool },
    Writing(Flight),
}

/// The controller's memory of how long validation has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Streak {
    #[default]
    None,
    Begun,
    Enough,
}

/// A number for people. It tells no state from another.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Label(pub u16);

impl PartialEq for Label {
    fn eq(&self, _: &Label) -> bool {
        true
    }
}

impl Hash for Label {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "m{}", self.0)
    }
}

impl World {
    /// A control plane that has just been applied.
    pub fn new(spec: Spec, grain: Grain) -> World {
        let authorities = if spec.external_etcd { ETCD_AUTHORITY } else { 0 };
        World {
            grain,
            books: Books { spec, authorities, cluster_has_status: true, ..Books::default() },
            slots: ArrayVec::new(),
            workload: Workload::default(),
            pass: Pass::Idle,
            late: None,
            streak: Streak::None,
            last_label: Label(0),
        }
    }

    pub fn slot(&self, at: At) -> &Slot {
        &self.slots[usize::from(at)]
    }

    pub fn slot_mut(&mut self, at: At) -> &mut Slot {
        &mut self.slots[usize::from(at)]
    }

    pub fn places(&self) -> impl Iterator<Item = (At, &Slot)> + Clone {
        (0..).zip(self.slots.iter())
    }

    pub fn open_slot(&mut self, link: Option<u8>) -> At {
        self.last_label.0 += 1;
        self.slots.push(Slot { link, label: self.last_label, ..Slot::default() });
        small(self.slots.len() - 1)
    }
}

pub fn fingerprint(value: &impl Hash) -> u64 {
    foldhash::quality::FixedState::with_seed(0x51ed_270b_a9c4_13f7).hash_one(value)
}

pub fn small(count: usize) -> u8 {
    u8::try_from(count).expect("the model's counts are small")
}
