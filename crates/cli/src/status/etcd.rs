//! etcd and its members, as every command shows them.

use quorate_api::etcd::{Member, Membership};
use quorate_controller::inspect::Inspection;
use quorate_reconciler::quorum::Tally;
use quorate_workload_cluster::Observation;
use serde::Serialize;

use crate::page::{Cell, Page, Tone};

#[derive(Clone, Copy, Serialize)]
pub struct EtcdCount {
    pub voters: usize,
    pub working: usize,
    /// How many more voters may fail. `None` without quorum.
    pub margin: Option<usize>,
}

#[derive(Serialize)]
pub struct EtcdMember {
    pub id: String,
    role: &'static str,
    working: bool,
    pub lag: Option<u64>,
}

impl From<Tally> for EtcdCount {
    fn from(tally: Tally) -> EtcdCount {
        EtcdCount { voters: tally.voters, working: tally.working, margin: tally.margin() }
    }
}

impl EtcdCount {
    pub fn render(self, page: &mut Page) {
        let (tone, rest) = match self.margin {
            None => (Tone::Bad, "so quorum is lost".to_owned()),
            Some(0) => (Tone::Busy, "and none may fail".to_owned()),
            Some(margin) => (Tone::Plain, format!("and {margin} may fail")),
        };
        page.line(tone, format!("etcd has {} of {} voters working, {rest}.", self.working, self.voters));
    }
}

impl EtcdMember {
    pub fn new(member: &Member, membership: &Membership, inspection: &Inspection) -> EtcdMember {
        let lag = match (&inspection.observation, &member.name) {
            (Observation::Seen(seen), Some(node)) => seen.probes.get(node).and_then(|it| Some(seen.lag(it.report()?))),
            _ => None,
        };
        let role = match membership.leader {
            Some(leader) if leader == member.id => "leader",
            _ if member.is_voter() => "voter",
            _ => "learner",
        };
        EtcdMember { id: member.id.to_string(), role, working: member.working, lag }
    }

    pub fn cell(&self) -> Cell {
        match self.role {
            "learner" => Tone::Busy.cell(self.role),
            _ if !self.working => Tone::Bad.cell("down"),
            role => Tone::Plain.cell(role),
        }
    }
}
