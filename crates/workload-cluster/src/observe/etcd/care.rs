//! The calls that an operator asks for. The controller makes none of them.

use std::time::Duration;

use etcd_client::{
    AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, Error, GetOptions, SnapshotStreaming,
};
use tonic::Code;

use super::change::within;
use super::{EtcdError, Members};

const PATIENCE: Duration = Duration::from_secs(30);
/// For a call that rewrites a database of several GiB.
const LONG_PATIENCE: Duration = Duration::from_mins(10);

/// One member.
pub struct EtcdMaintenance {
    node: String,
    client: Client,
}

/// A member's database and then its SHA-256, in pieces.
pub struct Snapshot {
    node: String,
    stream: SnapshotStreaming,
}

impl Members {
    pub(in crate::observe) async fn care(&self, node: &str) -> Result<EtcdMaintenance, EtcdError> {
        Ok(EtcdMaintenance { node: node.to_owned(), client: self.client(node).await? })
    }
}

impl EtcdMaintenance {
    /// The revision of the last write that any member has acknowledged. This one has then applied it.
    pub async fn catch_up(&mut self) -> Result<i64, EtcdError> {
        let read = self.client.get("health", Some(GetOptions::new().with_count_only()));
        Ok(within(PATIENCE, &self.node, read).await?.header().map_or(0, etcd_client::ResponseHeader::revision))
    }

    pub async fn snapshot(mut self) -> Result<Snapshot, EtcdError> {
        Ok(Snapshot { stream: within(PATIENCE, &self.node, self.client.snapshot()).await?, node: self.node })
    }

    /// Drops the history of every member, up to `revision`.
    pub async fn compact(&mut self, revision: i64) -> Result<(), EtcdError> {
        let compacting = async {
            match self.client.compact(revision, Some(CompactionOptions::new().with_physical())).await {
                // It was compacted that far already.
                Err(Error::GRpcStatus(status)) if status.code() == Code::OutOfRange => Ok(()),
                reply => reply.map(drop),
            }
        };
        within(LONG_PATIENCE, &self.node, compacting).await
    }

    /// The member answers nothing else meanwhile.
    pub async fn defragment(&mut self) -> Result<(), EtcdError> {
        within(LONG_PATIENCE, &self.node, self.client.defragment()).await.map(drop)
    }

    /// Clears NOSPACE for each member that has raised it, and no other alarm.
    pub async fn disarm_no_space(&mut self) -> Result<(), EtcdError> {
        let disarming = async {
            let raised = self.client.alarm(AlarmAction::Get, AlarmType::None, None).await?;
            for alarm in raised.alarms().iter().filter(|it| it.alarm() == AlarmType::Nospace) {
                let mut options = AlarmOptions::new();
                options.with_member(alarm.member_id());
                self.client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options)).await?;
            }
            Ok(())
        };
        within(PATIENCE, &self.node, disarming).await
    }
}

impl Snapshot {
    /// The next piece, and how many bytes of the database are still to come.
    pub async fn next(&mut self) -> Result<Option<(Vec<u8>, u64)>, EtcdError> {
        let piece = within(PATIENCE, &self.node, self.stream.message()).await?;
        Ok(piece.map(|piece| (piece.blob().to_vec(), piece.remaining_bytes())))
    }
}
