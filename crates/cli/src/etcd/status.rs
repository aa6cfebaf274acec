//! `quorate etcd status`: probes each member and prints the result.

use anyhow::{Context, Result};
use quorate_api::etcd::{Alarm, Member, Membership};
use quorate_api::text;
use quorate_controller::Key;
use quorate_reconciler::quorum::Tally;
use quorate_reconciler::{Situation, WaitReason};
use serde::Serialize;

use super::Target;
use crate::output::Format;
use crate::page::{Page, Tone, cell};
use crate::status::{EtcdCount, EtcdMember, advice};

const NEARLY_FULL: u64 = 80;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    count: EtcdCount,
    alarm: Option<String>,
    members: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: Option<String>,
    machine: Option<String>,
    #[serde(flatten)]
    member: EtcdMember,
    size_bytes: Option<u64>,
    in_use_bytes: Option<u64>,
    quota_bytes: Option<u64>,
}

pub(super) fn run(target: &Target, format: Format) -> Result<()> {
    let situation = target.situation();
    let membership = target.maintenance().etcd_members().with_context(|| target.key.to_string())?;
    let mut members: Vec<Row> =
        membership.members.iter().map(|it| Row::new(it, membership, target, &situation)).collect();
    members.sort_by(|a, b| a.name.cmp(&b.name));
    let report =
        Report { count: Tally::of(membership).into(), alarm: membership.alarm.map(|it| it.to_string()), members };
    format.print(&report, || report.render(&target.key, membership.alarm)).map(drop)
}

impl Row {
    fn new(member: &Member, membership: &Membership, target: &Target, situation: &Situation) -> Row {
        let storage = member.name.as_ref().and_then(|node| target.inspection.health.etcd_storage.get_key_value(node));
        Row {
            name: member.name.clone(),
            machine: member.machine().map(str::to_owned),
            member: EtcdMember::new(member, membership, &target.inspection),
            size_bytes: storage.map(|(_, storage)| storage.size),
            in_use_bytes: storage.map(|(_, storage)| storage.in_use),
            quota_bytes: storage.map(|(node, storage)| situation.etcd_quota(node, storage)),
        }
    }
}

impl Report {
    fn render(&self, key: &Key, alarm: Option<Alarm>) -> String {
        let line = |row: &Row| {
            let full = row
                .size_bytes
                .zip(row.quota_bytes)
                .and_then(|(size, quota)| size.saturating_mul(100).checked_div(quota));
            let tone = if full >= Some(NEARLY_FULL) { Tone::Bad } else { Tone::Plain };
            vec![
                cell(row.name.as_ref()),
                cell(Some(&row.member.id)),
                row.member.cell(),
                cell(row.member.lag),
                cell(row.size_bytes.map(text::bytes)),
                cell(row.in_use_bytes.map(text::bytes)),
                full.map_or_else(|| cell(None::<u8>), |percent| tone.cell(format!("{percent}%"))),
            ]
        };
        let mut page = Page::new();
        page.table(
            &["MEMBER", "ID", "ROLE", "LAG", "SIZE", "IN USE", "OF QUOTA"],
            self.members.iter().map(line).collect(),
            &[0],
        );
        page.gap();
        self.count.render(&mut page);
        if let Some(alarm) = alarm {
            page.line(Tone::Bad, format!("The alarm {alarm} is active."));
            page.item("To do: ", Tone::Plain, advice(WaitReason::EtcdAlarm, key));
        }
        page.finish()
    }
}
