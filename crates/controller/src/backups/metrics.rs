//! The metrics of each cluster's backups.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use quorate_api::backup::{BackupPolicy, ClusterBackups};

use crate::management::Key;

const SERIES: [(&str, &str); 3] = [
    ("backup_last_success_timestamp_seconds", "When the newest good backup was taken, or 0"),
    ("backup_interval_seconds", "The policy's interval"),
    ("backup_failing", "Whether the latest attempt has failed"),
];

/// A cluster, and its value for each of [`SERIES`].
type Reading = (Key, [i64; 3]);

/// By policy.
#[derive(Clone, Debug, Default)]
pub(crate) struct BackupMetrics(Arc<Mutex<BTreeMap<Key, Vec<Reading>>>>);

impl BackupMetrics {
    /// Each entry comes with whether its cluster has started. Only then should it have a backup.
    pub(super) fn record(&self, policy: &BackupPolicy, entries: &[(&ClusterBackups, bool)]) {
        let expected = entries.iter().filter(|(entry, has_started)| *has_started && entry.skipped.is_none());
        let reading = |(entry, _): &(&ClusterBackups, bool)| {
            let latest = entry.latest_time().map_or(0, Timestamp::as_second);
            (
                Key::new(&entry.namespace, &entry.name),
                [latest, policy.spec.interval_seconds.into(), entry.failure.is_some().into()],
            )
        };
        self.0.lock().insert(Key::of(&policy.metadata), expected.map(reading).collect());
    }

    pub(super) fn forget(&self, policy: &Key) {
        self.0.lock().remove(policy);
    }
}

impl Collector for BackupMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let policies = self.0.lock();
        for (position, (name, help)) in SERIES.into_iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (policy, readings) in policies.iter() {
                let policy = policy.to_string();
                for (cluster, values) in readings {
                    let labels = [
                        ("cluster_namespace", &*cluster.namespace),
                        ("cluster_name", &cluster.name),
                        ("policy", &policy),
                    ];
                    ConstGauge::new(values.get(position).copied().unwrap_or_default())
                        .encode(family.encode_family(&labels)?)?;
                }
            }
        }
        Ok(())
    }
}
