//! Moves in words. Counterexamples are printed in them, and scenarios are written in them.

use crate::step::Move;
use crate::world::{Ailment, At, Course, Edit, Fault, Hold, Request, Restore, VERSIONS, World, ZONES};

impl Move {
    /// Among the moves open in `world`, no two have the same words.
    pub fn words(self, world: &World) -> String {
        match self {
            Move::Course(course) => of_course(course, world),
            Move::Fault(fault) => of_fault(fault, world),
            Move::Edit(edit) => of_edit(edit, world),
            Move::Pass => "a pass".to_owned(),
            Move::Slow => "a slow pass looks".to_owned(),
            Move::Proceed => "the slow pass goes on".to_owned(),
            Move::Cut(count) => format!("a pass is cut off after request {count}"),
            Move::Late(count) => format!("a pass is cut off with request {} on its way", count + 1),
            Move::Land => "the late request lands".to_owned(),
        }
    }
}

fn about(at: At, world: &World, text: &str) -> String {
    text.replace('_', &world.slot(at).label.to_string())
}

fn of_course(course: Course, world: &World) -> String {
    let (at, text) = match course {
        Course::Bootstrap(at) => (at, "_ gets its bootstrap data"),
        Course::Boot(at) => (at, "_ boots"),
        Course::BootUnreported(at) => (at, "_ boots unreported"),
        Course::Found(at) => (at, "_ starts etcd"),
        Course::Register(at) => (at, "_ registers its Node"),
        Course::AddLearner(at) => (at, "_ adds a learner"),
        Course::StartLearner(at) => (at, "_ starts its learner"),
        Course::Promote(at) => (at, "_ gets its vote"),
        Course::StartApiServer(at) => (at, "_ starts its API server"),
        Course::Finish(at) => (at, "_ finishes kubeadm"),
        Course::Sync(at) => (at, "Cluster API updates _"),
        Course::Drain(at) => (at, "_ is drained"),
        Course::PowerOff(at) => (at, "_ is switched off"),
        Course::Vanish(at) => (at, "_ is gone"),
        Course::Notice(at) => (at, "_ shows its failure"),
        Course::Heal(at) => (at, "_ recovers"),
        Course::Mark(at) => (at, "the health check marks _"),
        Course::Unmark(at) => (at, "the health check clears _"),
        Course::Hang(at) => (at, "the deletion of _ has taken a minute"),
        Course::Mend(at) => (at, "_ is mended"),
        Course::Soak => return "the soak time passes".to_owned(),
        Course::Lift => return "the rollout may go on".to_owned(),
        Course::AddZone => return "zone c is listed again".to_owned(),
        Course::SyncCluster => return "Cluster API updates the Cluster".to_owned(),
        Course::HealCluster => return "the cluster is mended".to_owned(),
        Course::Resume => return "the user resumes".to_owned(),
        Course::Interval => return "validation's interval passes".to_owned(),
        Course::TenMinutes => return "ten minutes pass".to_owned(),
        Course::Hour => return "an hour passes".to_owned(),
    };
    about(at, world, text)
}

fn of_fault(fault: Fault, world: &World) -> String {
    let (at, text) = match fault {
        Fault::Host(at, Ailment::Dead) => (at, "_ dies"),
        Fault::Host(at, Ailment::CutOff) => (at, "_ is cut off from its peers"),
        Fault::Host(at, Ailment::EtcdDown) => (at, "_ loses its etcd"),
        Fault::Host(at, Ailment::ApiServerDown) => (at, "_ loses its API server"),
        Fault::Host(at, Ailment::KubeletDown) => (at, "_ loses its kubelet"),
        Fault::Host(at, Ailment::Lagging) => (at, "_ falls behind"),
        Fault::Host(at, Ailment::NoCapacity) => (at, "_ gets no host"),
        Fault::JoinFails(at) => (at, "kubeadm fails on _"),
        Fault::Freeze(at) => (at, "_ freezes during its join"),
        Fault::StuckDeletion(at) => (at, "_ cannot be switched off"),
        Fault::PodFails(at) => (at, "_ loses its static pod"),
        Fault::Expires(at) => (at, "the certificates of _ near their end"),
        Fault::Election(at) => (at, "_ is elected"),
        Fault::BareConfig(at) => (at, "the config of _ loses its join section"),
        Fault::Restore(Restore::Without(at)) => (at, "a restore lacks _"),
        Fault::Restore(Restore::Old) => return "a restore is one replacement old".to_owned(),
        Fault::Restore(Restore::WithGhost) => return "a restore has a Machine that is long gone".to_owned(),
        Fault::Restore(Restore::WithoutMachines) => return "a restore lacks the Machines".to_owned(),
        Fault::Restore(Restore::WithoutSecrets) => return "a restore lacks the Secrets".to_owned(),
        Fault::Zone(zone) => return format!("zone {} goes", ZONES[usize::from(zone)]),
        Fault::Alarm(alarm) => return format!("etcd raises {alarm}"),
        Fault::SickAddon => return "a cluster-critical pod sickens".to_owned(),
        Fault::SickWorker => return "a worker is not ready".to_owned(),
        Fault::StatusLost => return "all status is lost".to_owned(),
        Fault::NewDefault => return "the bootstrap provider gains a default".to_owned(),
    };
    about(at, world, text)
}

fn of_edit(edit: Edit, world: &World) -> String {
    let version = usize::from(world.books.spec.version);
    let deed = match edit {
        Edit::Upgrade => format!("upgrades to {}", VERSIONS[version + 1]),
        Edit::Undo => format!("goes back to {}", VERSIONS[version - 1]),
        Edit::Template => "switches the template".to_owned(),
        Edit::Scale(replicas) => format!("scales to {replicas}"),
        Edit::Surge(surge) => format!("sets maxSurge {surge}"),
        Edit::Pause => "pauses".to_owned(),
        Edit::Hold(Hold::Paused) => "pauses the rollout".to_owned(),
        Edit::Hold(Hold::Closed) => return "the window closes".to_owned(),
        Edit::Hurry => "hurries".to_owned(),
        Edit::DropZone => "takes zone c off the list".to_owned(),
        Edit::DeleteMachine(at) => about(at, world, "deletes _"),
        Edit::Remediate(at) => about(at, world, "asks to remediate _"),
        Edit::DeleteControlPlane => "deletes the control plane".to_owned(),
    };
    format!("the user {deed}")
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
            Request::CreateAuthority(_) | Request::CreateKubeconfig => return "create a Secret".to_owned(),
            Request::Record(_) | Request::RecordZone(_) | Request::Publish { .. } => {
                return "write the status".to_owned();
            }
            Request::DropFinalizer => return "drop the finalizer".to_owned(),
            Request::SetConfigVersion(_) => return "update kubeadm-config".to_owned(),
        };
        about(at, world, text)
    }
}
