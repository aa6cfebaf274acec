//! What must hold before a restore deletes anything. `quorate restore` makes the same checks, to show what would happen.

use quorate_api::cluster_api::Machine;
use quorate_api::restore::{ApiState, MemberState, MemberStates, Source};
use quorate_api::text;
use quorate_api::version::Version;

use super::input::{Build, Input, Need};
use super::seed::Seed;
use crate::objects::SecretKind;

/// The seed signs its own certificates and its peers', so it needs all four with their keys.
const KEYS: [SecretKind; 4] = [SecretKind::Ca, SecretKind::EtcdCa, SecretKind::ProxyCa, SecretKind::ServiceAccount];

/// Why a restore is not carried out. Each message gives the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its etcd is external, so restore that with etcd's own tools")]
    ExternalEtcd,
    #[error("the cluster is being deleted")]
    Deleting,
    #[error("the Cluster has spec.paused, so Cluster API would neither delete nor boot a Machine: unset it")]
    ClusterPaused,
    #[error("Machine {0} is not among those that this restore may delete: run `quorate restore` again")]
    UnlistedMachine(String),
    #[error("Secret {0}. A seed needs that key: restore the Secret, or restore from a backup, which has a copy")]
    KeyMissing(String),
    #[error(
        "the backup has other CAs than the cluster has now, in {0}. If this cluster was made anew and is empty, delete it, apply its manifests again and restore before it starts"
    )]
    OtherKeys(String),
    #[error(
        "the snapshot reaches the new Machine through a backup policy's bucket, and this restore has no policy: create a QuorateBackupPolicy that selects the cluster"
    )]
    NoPolicy,
    #[error("the snapshot was not staged: {0}. Run `quorate restore` again")]
    NotStaged(String),
    #[error("the data is of {data}, and spec.version is {spec}. Restore data of the same minor or the one before")]
    VersionSkew { data: String, spec: String },
    #[error(
        "the first new Machine must run {version}, and its machine template {template} no longer exists: create that template again"
    )]
    NoTemplate { version: String, template: String },
    #[error("its hosts use the CRI socket {0}, and a seed runs etcd's tools with containerd's ctr: restore by hand")]
    NotContainerd(String),
    #[error("the management cluster would refuse the first new Machine: {0}")]
    SeedRefused(String),
    #[error(
        "etcd has quorum, and the API answers. To go back to an earlier state all the same, restore a backup with --rollback"
    )]
    HasQuorum,
    #[error(
        "the API does not answer, but the etcd member on Machine {0} has a leader. If hosts have only just failed, try again in a few seconds. Otherwise etcd has quorum, and it is the API that needs a repair"
    )]
    HasLeader(String),
    #[error("it is not known that the cluster is down, since the request failed on the way: {0}. Fix that first")]
    MayHaveQuorum(String),
    #[error("it is the management cluster, which cannot restore itself: move its objects to another one first")]
    SelfHosted,
    #[error("a rollback takes a backup first, and that has failed: {0}")]
    NoSafetyBackup(String),
    #[error(
        "no etcd member answers at its Machine's address, port 2379. If one runs behind a firewall, name its Machine with --survivor. Otherwise restore from a backup"
    )]
    NoSurvivor,
    #[error(
        "the etcd member on Machine {machine} gives no snapshot, since {cause}. Bring back another host, or restore from a backup"
    )]
    SurvivorUnfit { machine: String, cause: &'static str },
    #[error(
        "--survivor {0}: that Machine must exist, have an IP address and not be deleting, and the control plane must have at least two Machines"
    )]
    NotASurvivor(String),
    #[error(
        "--survivor {named}: its etcd member does not answer, but the member on Machine {other} does. Run the command without --survivor"
    )]
    OtherSurvivor { named: String, other: String },
}

pub enum Stop {
    Need(Need),
    Refused(Refusal),
}

impl From<Need> for Stop {
    fn from(need: Need) -> Stop {
        Stop::Need(need)
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Stop {
        Stop::Refused(refusal)
    }
}

/// A source that can be restored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verified {
    /// The Machines to keep until the seed serves, the one with the newest data first. They are too few for quorum.
    pub survivors: Vec<String>,
    /// What the data comes from, and whether something newer exists.
    pub summary: String,
    /// The cluster works, so this is a rollback.
    pub has_quorum: bool,
}

/// The checks that need only the management cluster's objects.
pub fn admit(input: &Input) -> Result<(), Refusal> {
    let (objects, cluster) = (input.objects, input.cluster);
    if !objects.control_plane.spec.has_stacked_etcd() {
        return Err(Refusal::ExternalEtcd);
    }
    if cluster.metadata.is_deleting() || objects.control_plane.metadata.is_deleting() {
        return Err(Refusal::Deleting);
    }
    if cluster.spec.paused {
        return Err(Refusal::ClusterPaused);
    }
    no_unlisted_machine(input)?;
    if input.restore.spec.source != Source::Survivor && input.policy().is_none() {
        return Err(Refusal::NoPolicy);
    }
    if let Some(staged) = input.staged.filter(|staged| !staged.other_keys.is_empty()) {
        return Err(Refusal::OtherKeys(text::list(&staged.other_keys, ", ")));
    }
    for kind in KEYS {
        let name = kind.name(&cluster.metadata.name);
        let fault = match objects.secrets.get(&kind) {
            Some(secret) if !secret.has_key => "has no private key".to_owned(),
            Some(secret) => match &secret.fault {
                Some(fault) => format!("cannot be used: {fault}"),
                None => continue,
            },
            None if input.staged.is_some_and(|staged| staged.secrets.contains(&name)) => continue,
            None => "does not exist".to_owned(),
        };
        return Err(Refusal::KeyMissing(format!("{name} {fault}")));
    }
    Ok(())
}

pub(super) fn no_unlisted_machine(input: &Input) -> Result<(), Refusal> {
    let unlisted = input.machines().find(|machine| !input.is_listed(machine) && !input.is_seed(machine));
    unlisted.map_or(Ok(()), |machine| Err(Refusal::UnlistedMachine(machine.name().to_owned())))
}

/// Checks that the cluster is down, that the source can be read, and that a seed can be built for it. Assumes [`admit`].
pub fn verify(input: &Input) -> Result<Verified, Stop> {
    let (spec, findings) = (&input.restore.spec, input.findings);
    let (Some(api), Some(members)) = (&findings.api, &findings.members) else { return Err(Need::Probe.into()) };
    let serving = serving_members(input, members);
    let sign_of_quorum = match (api, serving.iter().find(|member| member.has_leader)) {
        (ApiState::Serving { .. }, _) if !is_only_a_failed_seed_serving(input, members) => Some(Refusal::HasQuorum),
        (_, Some(member)) => Some(Refusal::HasLeader(member.machine.to_owned())),
        (ApiState::Unclear(cause), None) if serving.is_empty() => {
            return Err(Refusal::MayHaveQuorum(cause.clone()).into());
        }
        _ => None,
    };
    if findings.is_self_hosted {
        return Err(Refusal::SelfHosted.into());
    }
    if let Some(refusal) = sign_of_quorum.clone().filter(|_| !spec.rollback || spec.source == Source::Survivor) {
        return Err(refusal.into());
    }

    // A member that lags may list fewer voters than there are, or more. The fewest decide, since that keeps the fewest survivors.
    let below_quorum = serving.iter().map(|member| member.voters / 2).min().unwrap_or_default();
    let mut survivors: Vec<String> =
        serving.iter().take(below_quorum).map(|member| member.machine.to_owned()).collect();
    let summary = match (input.staged, &spec.survivor, serving.first()) {
        (Some(staged), _, newest) => {
            findings.staged_snapshot.clone().ok_or(Need::StagedSnapshot)?.map_err(Refusal::NotStaged)?;
            let newer = newest.filter(|member| staged.revision.is_none_or(|revision| member.revision > revision));
            let warning = newer.map(|it| {
                format!(". The member on Machine {} may hold newer data, up to revision {}", it.machine, it.revision)
            });
            let restarted = restarted_member(input, members).filter(|_| survivors.is_empty());
            survivors.extend(restarted.map(str::to_owned));
            let warning = warning.or(restarted.map(|name| format!(". The disk of Machine {name} may hold newer data")));
            format!("The data comes from {}{}", staged.description, warning.unwrap_or_default())
        }
        (None, Some(named), newest) => {
            survivors = vec![named_survivor(input, members, named)?.name().to_owned()];
            if let Some(other) = newest.filter(|_| serving.iter().all(|member| member.machine != named)) {
                return Err(Refusal::OtherSurvivor { named: named.clone(), other: other.machine.to_owned() }.into());
            }
            format!("The data comes from the member on Machine {named}, as asked")
        }
        (None, None, Some(newest)) if below_quorum > 0 => {
            format!("The data comes from the member on Machine {}, at revision {}", newest.machine, newest.revision)
        }
        (None, None, _) => {
            return Err(members
                .iter()
                .find_map(|(name, state)| unfit(name, state))
                .unwrap_or(Refusal::NoSurvivor)
                .into());
        }
    };

    let seed = Seed::new(input, build(input, &survivors)?, &survivors)?;
    findings.trial.clone().ok_or_else(|| Need::Trial(seed.objects()))?.map_err(Refusal::SeedRefused)?;
    Ok(Verified { survivors, summary, has_quorum: sign_of_quorum.is_some() })
}

/// What the seed is built like. For a restore from a survivor, that is the first of `survivors`.
pub(super) fn build<'a>(input: &Input<'a>, survivors: &[String]) -> Result<&'a Build, Stop> {
    let build = match (input.staged, survivors.first()) {
        (Some(staged), _) => &staged.build,
        (None, _) if input.restore.spec.source != Source::Survivor => {
            return Err(Refusal::NotStaged("its Secret is gone".to_owned()).into());
        }
        (None, Some(machine)) if input.machine(machine).is_some() => {
            input.findings.build.as_ref().ok_or_else(|| Need::Build { machine: machine.clone() })?
        }
        (None, _) => return Err(Refusal::NoSurvivor.into()),
    };
    // The control plane goes on from the seed with an ordinary upgrade, which neither skips a minor nor goes back.
    let spec = &input.objects.control_plane.spec.version;
    let minor = |version: &str| version.parse::<Version>().ok().map(|version| version.minor());
    match (minor(&build.version), minor(spec)) {
        (Some(data), Some(wanted)) if wanted == data || wanted == data.next() => Ok(build),
        _ => Err(Refusal::VersionSkew { data: build.version.clone(), spec: spec.clone() }.into()),
    }
}

struct Serving<'a> {
    machine: &'a str,
    revision: i64,
    applied_index: u64,
    voters: usize,
    has_leader: bool,
}

/// The newest data first. A Machine that has been released may go at any moment, so it counts only as a sign of quorum.
fn serving_members<'a>(input: &Input<'a>, members: &MemberStates) -> Vec<Serving<'a>> {
    // The seed of an earlier try may have started etcd before it failed. That is no cluster to protect.
    let candidates = input.machines().filter(|machine| !machine.is_seed() || machine.node_name().is_some());
    let mut serving = Vec::new();
    for machine in candidates {
        if let Some(&MemberState::Serving { revision, applied_index, voters, has_leader }) = members.get(machine.name())
            && (has_leader || !machine.is_released())
        {
            serving.push(Serving { machine: machine.name(), revision, applied_index, voters, has_leader });
        }
    }
    serving.sort_by_key(|member| std::cmp::Reverse(member.applied_index));
    serving
}

/// A member that has restarted gives no snapshot, but its disk is worth keeping until the seed serves. Among three or more
/// Machines, it is not a quorum by itself.
fn restarted_member<'a>(input: &Input<'a>, members: &MemberStates) -> Option<&'a str> {
    let old = input.machines().filter(|machine| !machine.is_seed() && !machine.is_released());
    if old.clone().count() < 3 {
        return None;
    }
    old.map(Machine::name).find(|name| members.get(*name) == Some(&MemberState::Restarted))
}

/// Whether all that serves is the seed of an earlier try, which never got its Node.
fn is_only_a_failed_seed_serving(input: &Input, members: &MemberStates) -> bool {
    let leads = |it: &&Machine| members.get(it.name()).is_some_and(MemberState::has_leader);
    let mut leading = input.machines().filter(leads).peekable();
    leading.peek().is_some() && leading.all(|machine| machine.is_seed() && machine.node_name().is_none())
}

fn named_survivor<'a>(input: &Input<'a>, members: &MemberStates, name: &str) -> Result<&'a Machine, Refusal> {
    if let Some(refusal) = members.get(name).and_then(|state| unfit(name, state)) {
        return Err(refusal);
    }
    // The only member would have quorum by itself.
    let is_possible =
        |it: &&Machine| !it.is_released() && !it.ip_addresses().is_empty() && input.machines().count() > 1;
    input.machine(name).filter(is_possible).ok_or_else(|| Refusal::NotASurvivor(name.to_owned()))
}

fn unfit(machine: &str, state: &MemberState) -> Option<Refusal> {
    let cause = match state {
        MemberState::Restarted => "it has restarted, and serves nothing until it has quorum again",
        MemberState::Unfit(cause) => cause,
        MemberState::Serving { .. } | MemberState::Unreachable => return None,
    };
    Some(Refusal::SurvivorUnfit { machine: machine.to_owned(), cause })
}
