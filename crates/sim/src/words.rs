//! The text of each move. Counterexamples are printed in it, and scripts are written in it.

use crate::step::Move;
use crate::world::{Edit, Event, Fault, Hold, HostFault, Mistake, Request, Restore, SlotIndex, VERSIONS, World, ZONES};

impl Move {
    /// The text of this move. No two moves that are possible in `world` have the same text.
    pub fn words(self, world: &World) -> String {
        match self {
            Move::Event(event) => of_event(event, world),
            Move::Fault(fault) => of_fault(fault, world),
            Move::Edit(edit) => of_edit(edit, world),
            Move::Reconcile => "a reconcile".to_owned(),
            Move::Slow => "a slow reconcile observes".to_owned(),
            Move::Proceed => "the slow reconcile goes on".to_owned(),
            Move::Cut(count) => format!("a reconcile is cut off after request {count}"),
            Move::Late(count) => format!("a reconcile is cut off with request {} on its way", count + 1),
            Move::Land => "the late request lands".to_owned(),
        }
    }
}

fn about(at: SlotIndex, world: &World, text: &str) -> String {
    text.replace('_', &world.slot(at).label.to_string())
}

fn of_event(event: Event, world: &World) -> String {
    let (at, text) = match event {
        Event::Bootstrap(at) => (at, "_ gets its bootstrap data"),
        Event::Boot(at) => (at, "_ boots"),
        Event::BootUnreported(at) => (at, "_ boots unreported"),
        Event::StartEtcd(at) => (at, "_ starts etcd"),
        Event::Register(at) => (at, "_ registers its Node"),
        Event::AddLearner(at) => (at, "_ adds a learner"),
        Event::StartLearner(at) => (at, "_ starts its learner"),
        Event::Promote(at) => (at, "_ gets its vote"),
        Event::StartApiServer(at) => (at, "_ starts its API server"),
        Event::Finish(at) => (at, "_ finishes kubeadm"),
        Event::Sync(at) => (at, "Cluster API updates _"),
        Event::Drain(at) => (at, "_ is drained"),
        Event::PowerOff(at) => (at, "_ is switched off"),
        Event::RemoveMachine(at) => (at, "_ is gone"),
        Event::Notice(at) => (at, "_ shows its failure"),
        Event::Heal(at) => (at, "_ recovers"),
        Event::Mark(at) => (at, "the health check marks _"),
        Event::Unmark(at) => (at, "the health check clears _"),
        Event::Hang(at) => (at, "the deletion of _ has taken a minute"),
        Event::Fix(at) => (at, "_ is fixed"),
        Event::Soak => return "the soak time passes".to_owned(),
        Event::OpenGate => return "the rollout may go on".to_owned(),
        Event::AddZone => return "zone c is listed again".to_owned(),
        Event::FixSpec => return "the spec is fixed".to_owned(),
        Event::ResumeRollout => return "the rollout is resumed".to_owned(),
        Event::AllowEtcd => return "the move to etcd 3.6 is allowed".to_owned(),
        Event::SyncCluster => return "Cluster API updates the Cluster".to_owned(),
        Event::HealCluster => return "the cluster is fixed".to_owned(),
        Event::Resume => return "the user resumes".to_owned(),
        Event::Interval => return "validation's interval passes".to_owned(),
        Event::TenMinutes => return "ten minutes pass".to_owned(),
        Event::Hour => return "an hour passes".to_owned(),
    };
    about(at, world, text)
}

fn of_fault(fault: Fault, world: &World) -> String {
    let (at, text) = match fault {
        Fault::Host(at, HostFault::Dead) => (at, "_ dies"),
        Fault::Host(at, HostFault::CutOff) => (at, "_ is cut off from its peers"),
        Fault::Host(at, HostFault::EtcdDown) => (at, "_ loses its etcd"),
        Fault::Host(at, HostFault::ApiServerDown) => (at, "_ loses its API server"),
        Fault::Host(at, HostFault::KubeletDown) => (at, "_ loses its kubelet"),
        Fault::Host(at, HostFault::Lagging) => (at, "_ falls behind"),
        Fault::Host(at, HostFault::NoCapacity) => (at, "_ gets no host"),
        Fault::JoinFails(at) => (at, "kubeadm fails on _"),
        Fault::Freeze(at) => (at, "_ freezes during its join"),
        Fault::StuckDeletion(at) => (at, "_ cannot be switched off"),
        Fault::PodFails(at) => (at, "_ loses its static pod"),
        Fault::Expires(at) => (at, "the certificates of _ are about to expire"),
        Fault::Election(at) => (at, "_ is elected"),
        Fault::JoinSectionLost(at) => (at, "the config of _ loses its join section"),
        Fault::Restore(Restore::Without(at)) => (at, "a restore lacks _"),
        Fault::Restore(Restore::Old) => return "a restore is one replacement old".to_owned(),
        Fault::Restore(Restore::WithStaleMachine) => return "a restore has a Machine that is long gone".to_owned(),
        Fault::Restore(Restore::WithoutMachines) => return "a restore lacks the Machines".to_owned(),
        Fault::Restore(Restore::WithoutSecrets) => return "a restore lacks the Secrets".to_owned(),
        Fault::Zone(zone) => return format!("zone {} fails", ZONES[usize::from(zone)]),
        Fault::Alarm(alarm) => return format!("etcd raises {alarm}"),
        Fault::UnhealthyAddon => return "a cluster-critical pod becomes unhealthy".to_owned(),
        Fault::UnhealthyWorker => return "a worker is not ready".to_owned(),
        Fault::StatusLost => return "all status is lost".to_owned(),
        Fault::NewDefault => return "the bootstrap provider gains a default".to_owned(),
    };
    about(at, world, text)
}

fn of_edit(edit: Edit, world: &World) -> String {
    let version = usize::from(world.management.spec.version);
    let action = match edit {
        Edit::Upgrade => format!("upgrades to {}", VERSIONS[version + 1]),
        Edit::Undo => format!("goes back to {}", VERSIONS[version - 1]),
        Edit::Template => "switches the template".to_owned(),
        Edit::Scale(replicas) => format!("scales to {replicas}"),
        Edit::Surge(surge) => format!("sets maxSurge {surge}"),
        Edit::Pause => "pauses".to_owned(),
        Edit::Hold(Hold::Paused) => "pauses the rollout".to_owned(),
        Edit::Hold(Hold::Closed) => return "the window closes".to_owned(),
        Edit::Mistake(Mistake::Typo) => "misspells a field".to_owned(),
        Edit::Mistake(Mistake::MissingTemplate) => "deletes the template".to_owned(),
        Edit::StopRollout => "stops the rollout".to_owned(),
        Edit::Hurry => "hurries".to_owned(),
        Edit::DropZone => "takes zone c off the list".to_owned(),
        Edit::DeleteMachine(at) => about(at, world, "deletes _"),
        Edit::Remediate(at) => about(at, world, "asks to remediate _"),
        Edit::DeleteControlPlane => "deletes the control plane".to_owned(),
    };
    format!("the user {action}")
}

impl Request {
    pub fn words(&self, world: &World) -> String {
        let (at, text) = match *self {
            Request::CreateInfra { at, .. } => (at, "create the InfraMachine of _"),
            Request::CreateConfig { at, .. } => (at, "create the KubeadmConfig of _"),
            Request::CreateMachine { at, .. } => (at, "create Machine _"),
            Request::DeleteInfra(at) => (at, "delete the InfraMachine of _"),
            Request::DeleteConfig(at) => (at, "delete the KubeadmConfig of _"),
            Request::DeleteMachine(at) => (at, "delete Machine _"),
            Request::Adopt(at) => (at, "adopt _"),
            Request::ClearMark(at) => (at, "clear the mark of _"),
            Request::RecordExpiry(at) => (at, "record the expiry of _"),
            Request::Release { at, .. } => (at, "release the hook of _"),
            Request::MoveLeader { to, .. } => (to, "move leadership to _"),
            Request::RemoveMember { at, .. } => (at, "remove the member of _"),
            Request::ConfirmGone { at, .. } => (at, "confirm that the member of _ is gone"),
            Request::Confirm { .. } => return "probe the voters that stay".to_owned(),
            Request::ConfirmApiServer { .. } => return "probe the API servers that stay".to_owned(),
            Request::CreateAuthority(_) | Request::CreateKubeconfig => return "create a Secret".to_owned(),
            Request::Record(_) | Request::RecordZone(_) | Request::Publish { .. } => {
                return "write the status".to_owned();
            }
            Request::RecordRevisions(_) => return "record the revisions".to_owned(),
            Request::DropFinalizer => return "drop the finalizer".to_owned(),
            Request::SetConfigVersion(_) => return "update kubeadm-config".to_owned(),
        };
        about(at, world, text)
    }
}
