//! Snapshots, hashes, compaction and defragmentation. No reconcile of a control plane makes these calls, which can take minutes.

use std::time::Duration;

use etcd_client::{
    AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, Error, GetOptions, SnapshotStreaming,
};
use tonic::Code;

use super::etcd_membership::{EtcdError, connected_client, within};
use crate::client::etcd::Members;

const TIMEOUT: Duration = Duration::from_secs(30);
/// For a call that rewrites a database of several GiB.
const REWRITE_TIMEOUT: Duration = Duration::from_mins(10);

/// Runs maintenance on one etcd member, over the connection that its last probe used. Each call is sent once and has a
/// timeout. Nothing here checks that the call is safe for quorum: the caller must.
pub struct EtcdMaintenance {
    node: String,
    client: Client,
}

/// A stream of a member's database, followed by the database's SHA-256.
pub struct Snapshot {
    node: String,
    stream: SnapshotStreaming,
}

impl EtcdMaintenance {
    pub(crate) async fn open(members: &Members, node: &str) -> Result<EtcdMaintenance, EtcdError> {
        Ok(EtcdMaintenance { node: node.to_owned(), client: connected_client(members, node).await? })
    }

    /// Waits until this member has applied every acknowledged write, and returns the latest revision. Needs quorum.
    pub async fn catch_up(&mut self) -> Result<i64, EtcdError> {
        let read = self.client.get("health", Some(GetOptions::new().with_count_only()));
        Ok(within(TIMEOUT, &self.node, read).await?.header().map_or(0, etcd_client::ResponseHeader::revision))
    }

    /// Starts to stream this member's database. Call [`Self::catch_up`] first to include every acknowledged write.
    pub async fn snapshot(mut self) -> Result<Snapshot, EtcdError> {
        Ok(Snapshot { stream: within(TIMEOUT, &self.node, self.client.snapshot()).await?, node: self.node })
    }

    /// A hash of this member's keys up to `revision`, and the revision up to which it has compacted them. Two members' hashes can
    /// be compared only if both of those revisions are the same.
    pub async fn hash(&mut self, revision: i64) -> Result<(u32, i64), EtcdError> {
        let reply = within(REWRITE_TIMEOUT, &self.node, self.client.hash_kv(revision)).await?;
        Ok((reply.hash(), reply.compact_version()))
    }

    /// Discards the key history before `revision`, on every member. Succeeds if that has been done already.
    pub async fn compact(&mut self, revision: i64) -> Result<(), EtcdError> {
        let compacting = async {
            match self.client.compact(revision, Some(CompactionOptions::new().with_physical())).await {
                // It was compacted that far already.
                Err(Error::GRpcStatus(status)) if status.code() == Code::OutOfRange => Ok(()),
                reply => reply.map(drop),
            }
        };
        within(REWRITE_TIMEOUT, &self.node, compacting).await
    }

    /// Rewrites this member's database to free unused space. The member serves no requests until it has finished.
    pub async fn defragment(&mut self) -> Result<(), EtcdError> {
        within(REWRITE_TIMEOUT, &self.node, self.client.defragment()).await.map(drop)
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
        within(TIMEOUT, &self.node, disarming).await
    }
}

impl Snapshot {
    /// The next chunk and the number of database bytes still to come, or `None` at the end of the stream.
    pub async fn next(&mut self) -> Result<Option<(Vec<u8>, u64)>, EtcdError> {
        let piece = within(TIMEOUT, &self.node, self.stream.message()).await?;
        Ok(piece.map(|piece| (piece.blob().to_vec(), piece.remaining_bytes())))
    }
}
