//! The model's state: one control plane, its Machines and hosts, and the workload cluster. It is small enough to copy
//! and to hash.
//!
//! It holds no names and no clock, so two worlds that differ only in those are the same state.

mod bad_edits;
mod disturbance;
mod event;
mod gates;
mod normalize;
mod observe;
mod request;
mod truth;

use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;

use arrayvec::ArrayVec;
use quorate_api::etcd::Alarm;
use quorate_api::kubeadm::Form;

pub use self::bad_edits::{BROKEN_TEMPLATE, BadEdits, LAST_WITH_OLD_ETCD, Mistake, Revision};
pub use self::disturbance::{Edit, Fault, Restore};
pub use self::event::Event;
pub use self::gates::{Gates, Hold};
pub use self::observe::{Answer, Observed, ObservedHost};
pub use self::request::{InFlight, Request};

/// The most Machine names that a world can hold at once.
pub const SLOTS: usize = 14;
pub const VERSIONS: [&str; 4] = ["v1.32.3", "v1.33.4", "v1.34.3", "v1.35.0"];
pub const ZONES: [&str; 3] = ["a", "b", "c"];

/// A position in [`World::slots`].
pub type SlotIndex = u8;

/// Everything that is true at one moment, whether or not the controller can observe it.
#[derive(Clone, Debug, Hash)]
pub struct World {
    pub granularity: Granularity,
    pub management: Management,
    /// Oldest first.
    pub slots: ArrayVec<Slot, SLOTS>,
    pub workload: Workload,
    pub reconcile: Reconcile,
    /// A request that is still on its way from a controller that has crashed or lost its Lease. It may land at any
    /// later move, or never.
    pub late: Option<InFlight>,
    pub streak: Streak,
    pub last_label: Label,
}

/// How small the model's steps are. Smaller steps cover more interleavings, and give many more states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Granularity {
    /// Cluster API's status updates, the drain, a Node's registration and our own records follow their causes at
    /// once. No member is told apart as the leader, and a Machine that has joined counts as old.
    Coarse,
    /// Each of those is a move of its own, and there are more kinds of faults and edits.
    Fine,
}

/// The objects in the management cluster, except Machines, InfraMachines and KubeadmConfigs, which are in [`Slot`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Management {
    pub spec: Spec,
    pub status: Status,
    /// False from a loss of status until Cluster API has written the Cluster's status again.
    pub cluster_has_status: bool,
    /// Which CA Secrets exist, a bit for each: the cluster's, etcd's, the front proxy's and the service account key.
    pub authorities: u8,
    pub kubeconfig: bool,
    /// The bootstrap provider has been upgraded, and fills in one more field.
    pub new_default: bool,
    /// The Cluster does not list the last of [`ZONES`].
    pub lacks_zone: bool,
    /// In the journal's order. Empty unless the run has bad edits.
    pub revisions: Vec<Revision>,
}

pub const ALL_AUTHORITIES: u8 = 0b1111;
/// With external etcd the user supplies this one, and the API server's client certificate with it.
pub const ETCD_AUTHORITY: u8 = 0b0010;

/// The fields of the control plane's spec that the model varies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    pub replicas: u8,
    pub surge: u8,
    /// A position in [`VERSIONS`].
    pub version: u8,
    /// Which of two machine templates it names.
    pub template: u8,
    pub paused: bool,
    pub validation: bool,
    pub gates: Option<Gates>,
    pub bad_edits: Option<BadEdits>,
    pub max_retry: Option<u8>,
    /// etcd runs elsewhere and never fails. No host has a member.
    pub external_etcd: bool,
    pub life: Life,
}

impl Spec {
    /// This spec as the start of a run about bad edits.
    #[must_use]
    pub fn with_bad_edits(self) -> Spec {
        Spec { bad_edits: Some(BadEdits::default()), version: LAST_WITH_OLD_ETCD, ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Life {
    #[default]
    Live,
    Deleting,
    Gone,
}

/// The fields of the control plane's status that later decisions read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Status {
    /// False before the first status write, and after a loss of status.
    pub written: bool,
    pub initialized: bool,
    pub highest_served: Option<u8>,
    pub records: Vec<Record>,
    /// The failure domain that most recently failed to provide a host. It is forgotten after an hour, or when the spec
    /// is edited.
    pub failed_zone: Option<u8>,
}

/// An entry of `status.remediations`. The model drops it after an hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    /// `None` once that Machine is gone.
    pub removed: Option<SlotIndex>,
    pub replacement: Option<SlotIndex>,
    pub retries: u8,
}

/// The Machine, InfraMachine, KubeadmConfig and host that share one name. Each can exist without the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slot {
    /// The reconciler derives each Machine's name from a seed in the status, so that a repeated create collides. This
    /// is the name's position in that chain, counted from the stored seed. `None` if the name cannot be derived again.
    pub link: Option<u8>,
    /// If the InfraMachine exists, the template that it was made from.
    pub infra: Option<u8>,
    pub config: Option<Config>,
    pub machine: Option<Machine>,
    pub host: Host,
    pub label: Label,
}

/// A KubeadmConfig.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub form: Form,
    pub has_expiry: bool,
    pub has_new_default: bool,
    /// Its `joinConfiguration`, which the bootstrap provider should have filled in, is missing.
    pub lacks_join_section: bool,
}

/// A Machine object, as it is stored. What really runs is in [`Host`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Machine {
    pub version: u8,
    pub zone: u8,
    pub created: Age,
    /// The control plane's status already existed when this Machine was created, and has not been lost since.
    pub is_newer_than_status: bool,
    /// Its owner reference has the UID that the control plane had before a restore.
    pub has_stale_owner: bool,
    /// Since when it has had its bootstrap data.
    pub data: Age,
    pub has_provider_id: bool,
    /// Since when its status has said that its host is ready.
    pub reported: Age,
    pub has_node_ref: bool,
    pub mark: Mark,
    pub deleted: Age,
    pub drained: bool,
    /// Our pre-terminate hook has been removed, so Cluster API may switch the host off.
    pub released: bool,
    /// Cluster API asked the provider to delete the host over a minute ago.
    pub hangs: bool,
    /// Its conditions have been True for the soak time.
    pub soaked: bool,
    /// Its certificates are within `certificatesExpiryDays` of their end.
    pub expires: bool,
}

/// How long ago something happened. The model has no finer clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Age {
    #[default]
    Never,
    Fresh,
    /// Over ten minutes.
    Old,
}

/// Whether the Machine is marked for remediation, and by whom.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Mark {
    #[default]
    None,
    /// By a MachineHealthCheck.
    Unhealthy,
    /// The health check passes again, and `OwnerRemediated` is left over.
    Recovered,
    /// By a person, with `remediate-machine`.
    Annotated,
}

/// The server or VM behind a Machine, and what runs on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Host {
    pub phase: Phase,
    pub zone: u8,
    /// It runs `kubeadm init`.
    pub runs_init: bool,
    /// Its provider reports it only once kubeadm has finished.
    pub is_reported_late: bool,
    /// It booted more than ten minutes after its Machine had been deleted and had got its bootstrap data. By then the
    /// controller assumes that no host will come.
    pub booted_after_deadline: bool,
    pub member: Member,
    /// Its member is etcd's leader.
    pub leads: bool,
    pub has_node: bool,
    /// Its control-plane static pods have been created.
    pub has_pods: bool,
    /// kubeadm has started its API server as a client of external etcd. Never set with stacked etcd.
    pub uses_external_etcd: bool,
    /// The faults that it has now, a bit for each [`HostFault`].
    pub faults: u8,
    /// Whether its faults show yet in its Node's and pods' status, and in its etcd peers' connections.
    pub noticed: bool,
    /// A member or an API server has failed since the last probe before this Machine's hook was released.
    pub failed_since_release: bool,
    /// Its required static pod is not Ready.
    pub pod_down: bool,
    /// Its provider cannot switch it off.
    pub stuck: bool,
}

/// How far a host has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Phase {
    #[default]
    NotBooted,
    /// kubeadm is running.
    Joining,
    /// kubeadm has ended with an error. Whatever it had started keeps running.
    Failed,
    Joined,
    /// Switched off by its provider. It never comes back.
    Off,
}

/// The host's etcd member, as the member list has it. A member stays listed after its host has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Member {
    #[default]
    None,
    /// A learner that has been added and has not started, so the member list has no name for it.
    Unstarted,
    Learner,
    Voter,
}

/// What can be wrong with a host. Each may heal, or never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum HostFault {
    Dead = 1,
    /// It cannot reach its etcd peers.
    CutOff = 2,
    EtcdDown = 4,
    ApiServerDown = 8,
    KubeletDown = 16,
    /// Its member is far behind the leader.
    Lagging = 32,
    /// The provider has no host to give.
    NoCapacity = 64,
}

/// The state of the workload cluster that belongs to no single host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Workload {
    /// The version in `kubeadm-config`, once that exists.
    pub config_version: Option<u8>,
    pub alarm: Option<Alarm>,
    /// Cluster API has been told that the cluster has started, so it may hold data.
    pub in_use: bool,
    pub unhealthy_addon: bool,
    pub unhealthy_worker: bool,
}

/// How far the current reconcile has got. Most reconciles are a single move and leave this `Idle`. A slow one takes
/// several moves, so that other things can happen in between.
#[derive(Clone, Debug, Hash)]
pub enum Reconcile {
    Idle,
    /// It has observed the workload cluster, and has yet to read the objects and decide. `failed_since` says whether a
    /// member or an API server has failed since the observation.
    Observed {
        observed: Rc<Observed>,
        failed_since: bool,
    },
    /// It has decided, and is sending its requests one at a time.
    Writing(InFlight),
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

/// The number in a name such as `m3`, for output only. All labels compare and hash as equal, so they add no states.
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
    pub fn new(spec: Spec, granularity: Granularity) -> World {
        let authorities = if spec.external_etcd { ETCD_AUTHORITY } else { 0 };
        World {
            granularity,
            management: Management { spec, authorities, cluster_has_status: true, ..Management::default() },
            slots: ArrayVec::new(),
            workload: Workload::default(),
            reconcile: Reconcile::Idle,
            late: None,
            streak: Streak::None,
            last_label: Label(0),
        }
    }

    pub fn slot(&self, at: SlotIndex) -> &Slot {
        &self.slots[usize::from(at)]
    }

    pub fn slot_mut(&mut self, at: SlotIndex) -> &mut Slot {
        &mut self.slots[usize::from(at)]
    }

    pub fn indexed_slots(&self) -> impl Iterator<Item = (SlotIndex, &Slot)> + Clone {
        (0..).zip(self.slots.iter())
    }

    /// Adds an empty slot for a new name. Panics if the world already has [`SLOTS`].
    pub fn open_slot(&mut self, link: Option<u8>) -> SlotIndex {
        self.last_label.0 += 1;
        self.slots.push(Slot { link, label: self.last_label, ..Slot::default() });
        small(self.slots.len() - 1)
    }
}

/// A 64-bit hash that is the same in every run. The checker stores states by it.
pub fn fingerprint(value: &impl Hash) -> u64 {
    foldhash::quality::FixedState::with_seed(0x51ed_270b_a9c4_13f7).hash_one(value)
}

/// A count or an index as a `u8`. Panics if it does not fit.
pub fn small(count: usize) -> u8 {
    u8::try_from(count).expect("the model's counts are small")
}
