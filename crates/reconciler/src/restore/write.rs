//! The single requests of a restore. Each is safe to repeat.

use std::fmt;

use quorate_api::kubeadm::KeyAlgorithm;
use quorate_api::meta::Meta;
use serde_json::Value;

use super::seed::SeedSecret;
use crate::step::Kind;

#[derive(Clone)]
pub enum Write {
    /// Adds the restore's finalizer, or removes it.
    SetFinalizer(bool),
    Pause,
    Unpause,
    /// Asks the Cluster's backup policies for a backup, with the restore's UID as the request.
    RequestBackup,
    /// Creates a Secret from the backup's copy of it. Fails if the name is taken.
    RestoreSecret {
        name: String,
        metadata: Value,
    },
    IssueKubeconfig {
        metadata: Value,
        server: String,
        algorithm: KeyAlgorithm,
    },
    /// Says in the control plane's status that the cluster has started before.
    MarkInitialized,
    /// Lets a Machine be deleted without a drain, and without our pre-terminate hook. Neither could finish without quorum.
    Release(Meta),
    /// Removes the annotations that `Release` added, from a Machine that stays after all.
    Reclaim(Meta),
    DeleteMachine(Meta),
    CreateSeedSecret(Box<SeedSecret>),
    Create(Kind, Value),
    /// Removes the seed's annotation `skip-remediation`.
    AllowRemediation(Meta),
    DeleteNode {
        name: String,
        uid: String,
    },
    /// Deletes the snapshot and the seed's report from the bucket, and the two Secrets that hold the snapshot's key.
    RemoveStagedData,
}

/// Names the write without its body, which may hold files and passwords.
impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Write::SetFinalizer(true) => write!(f, "add the finalizer"),
            Write::SetFinalizer(false) => write!(f, "remove the finalizer"),
            Write::Pause => write!(f, "pause the control plane"),
            Write::Unpause => write!(f, "unpause the control plane"),
            Write::RequestBackup => write!(f, "ask for a backup"),
            Write::RestoreSecret { name, .. } => write!(f, "restore Secret {name}"),
            Write::IssueKubeconfig { .. } => write!(f, "issue the kubeconfig"),
            Write::MarkInitialized => write!(f, "mark the control plane as initialized"),
            Write::Release(machine) => write!(f, "release Machine {}", machine.name),
            Write::Reclaim(machine) => write!(f, "have Machine {} drained as usual again", machine.name),
            Write::DeleteMachine(machine) => write!(f, "delete Machine {}", machine.name),
            Write::CreateSeedSecret(_) => write!(f, "create the seed's Secret"),
            Write::Create(kind, _) => write!(f, "create the seed's {kind}"),
            Write::AllowRemediation(machine) => write!(f, "allow the remediation of Machine {}", machine.name),
            Write::DeleteNode { name, .. } => write!(f, "delete Node {name}"),
            Write::RemoveStagedData => write!(f, "remove the staged snapshot and its key"),
        }
    }
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
