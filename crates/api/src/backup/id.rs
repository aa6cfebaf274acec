//! A backup's id, which is also its folder in the bucket. It holds all that retention needs, so that a listing is enough.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const TIME: &str = "%Y%m%dT%H%M%SZ";

/// Such as `20270115T090000Z-1a2b3c4d-scheduled`. Ids sort by time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BackupId {
    pub time: Timestamp,
    /// The start of the UID of the cluster's namespace `kube-system`. That outlasts a restore and `clusterctl move`, and differs
    /// in a cluster that is made again under the same name.
    pub lineage: String,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Scheduled,
    /// Before a rollout.
    Rollout,
    /// By `quorate backup create`, or before a rollback.
    Manual,
}

impl Cause {
    pub const ALL: [Cause; 3] = [Cause::Scheduled, Cause::Rollout, Cause::Manual];

    pub fn as_str(self) -> &'static str {
        match self {
            Cause::Scheduled => "scheduled",
            Cause::Rollout => "rollout",
            Cause::Manual => "manual",
        }
    }
}

impl BackupId {
    /// The lineage of the cluster whose `kube-system` has this UID.
    pub fn lineage_of(uid: &str) -> String {
        format!("{:0<8}", uid.chars().filter(char::is_ascii_hexdigit).take(8).collect::<String>())
    }
}

impl fmt::Display for BackupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.time.strftime(TIME), self.lineage, self.cause.as_str())
    }
}

impl FromStr for BackupId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<BackupId, Self::Err> {
        let parse = || {
            let [time, lineage, cause] = text.split('-').collect::<Vec<_>>().try_into().ok()?;
            let time = Offset::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?).ok()?;
            let cause = Cause::ALL.into_iter().find(|known| known.as_str() == cause)?;
            let id = BackupId { time, lineage: BackupId::lineage_of(lineage), cause };
            (id.to_string() == text).then_some(id)
        };
        parse().ok_or("give an id from `quorate backup list`, or latest")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_an_id_prints_as_is_an_id() {
        let text = "20270115T090000Z-1a2b3c4d-rollout";
        assert_eq!(text.parse::<BackupId>().unwrap().time.to_string(), "2027-01-15T09:00:00Z");
        for other in
            ["", "restores", "20270115T090000Z-1a2b-rollout", "20270115T090000Z-../../..-manual", &format!("{text}-2")]
        {
            assert!(other.parse::<BackupId>().is_err(), "{other}");
        }
    }
}
