use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use quorate_api::cluster_api::Machine;
use quorate_api::condition::ControlPlaneCondition::{ControlPlaneComponentsHealthy, EtcdClusterHealthy};
use quorate_api::condition::MachineCondition::{
    self, EtcdMemberHealthy, NodeKubeadmLabelsAndTaintsSet, SchedulerPodHealthy,
};
use quorate_api::condition::Status;
use quorate_api::etcd::{Alarm, Claim, Etcd, MemberId, Role};
use quorate_api::health::{Expected, Health, KubeadmConfigMap, NodeOrigin, NodeState};
use serde_json::{Value, json};

use super::assess;
use crate::observation::{ListedMember, Node, Observation, Pod, Probe, Report, Seen, Standing};

/// Machine `m1` has Node `n1`, address `ip1` and member 1, and so on.
#[derive(Clone, Debug)]
struct Fixture {
    machines: Vec<Machine>,
    seen: Seen,
}

fn listed(id: u64, name: Option<&str>, role: Role) -> ListedMember {
    ListedMember { id: MemberId(id), name: name.map(str::to_owned), role, peer_hosts: vec![format!("ip{id}")] }
}

fn ready_node(number: u64) -> Node {
    let (provider_id, addresses) = (Some(format!("host{number}")), vec![format!("ip{number}")]);
    Node { provider_id, addresses, ready: Status::True, has_role_label: true, has_role_taint: true, origin: None }
}

impl Fixture {
    fn healthy() -> Fixture {
        let members: Vec<_> = (1..=3).map(|id| listed(id, Some(&format!("n{id}")), Role::Voter)).collect();
        let seen = Seen {
            nodes: BTreeMap::new(),
            pods: BTreeMap::new(),
            probes: BTreeMap::new(),
            extras: quorate_api::health::Extras::default(),
            kubeadm_config: KubeadmConfigMap::Absent,
        };
        let mut fixture = Fixture { machines: Vec::new(), seen };
        for id in 1..=3 {
            let node = format!("n{id}");
            fixture =
                fixture.machine(id, &json!({"providerID": format!("host{id}")}), &json!({"nodeRef": {"name": node}}));
            for pod in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
                fixture.seen.pods.insert(format!("{pod}-{node}"), Pod::Ready);
            }
            let (leader, standing) = (Some(MemberId(1)), Standing::Quorate(members.clone()));
            let report = Report {
                version: None,
                id: Some(MemberId(id)),
                leader,
                committed_index: 9000,
                applied_index: 9000,
                alarm: None,
                storage: quorate_api::etcd::Storage::default(),
                standing,
            };
            fixture.seen.probes.insert(node.clone(), Probe::Answered(report));
            fixture.seen.nodes.insert(node, ready_node(id));
        }
        fixture
    }

    fn machine(mut self, number: u64, spec: &Value, status: &Value) -> Fixture {
        let machine = json!({"metadata": {"name": format!("m{number}")}, "spec": spec, "status": status});
        self.machines.push(serde_json::from_value(machine).unwrap());
        self
    }

    fn member(mut self, member: &ListedMember) -> Fixture {
        for probe in self.seen.probes.values_mut() {
            if let Probe::Answered(Report { standing: Standing::Quorate(members), .. }) = probe {
                members.push(member.clone());
            }
        }
        self
    }

    fn change(mut self, change: impl FnOnce(&mut Fixture)) -> Fixture {
        change(&mut self);
        self
    }

    fn node(&mut self) -> &mut Node {
        self.seen.nodes.get_mut("n2").unwrap()
    }

    fn probe(&mut self, probe: Probe) {
        self.seen.probes.insert("n2".to_owned(), probe);
    }

    fn report(&mut self) -> &mut Report {
        let Some(Probe::Answered(report)) = self.seen.probes.get_mut("n2") else { panic!() };
        report
    }

    fn assess_as(&self, observation: &Observation) -> Health {
        let machines = self.machines.iter().map(|machine| (machine, true)).collect();
        assess(&Expected { machines, stacked_etcd: true, initialized: true }, observation)
    }

    fn health(&self) -> Health {
        self.assess_as(&Observation::Seen(self.seen.clone()))
    }

    fn last_claim(&self) -> Claim {
        self.health().etcd.membership().unwrap().members.last().unwrap().claim.clone()
    }
}

type Change = fn(&mut Fixture);

#[test]
fn a_healthy_cluster_has_every_condition_true() {
    let health = Fixture::healthy().health();
    let verdicts: Vec<_> =
        health.machines.values().flat_map(BTreeMap::values).chain(health.control_plane.values()).collect();
    assert_eq!((verdicts.len(), verdicts.iter().all(|verdict| verdict.is_true())), (3 * 6 + 2, true));
    assert_eq!(health.etcd.membership().unwrap().voters().filter(|voter| voter.working).count(), 3);
}

#[test]
fn each_fault_gives_its_verdict() {
    let cases: [(Change, MachineCondition, &str); 17] = [
        (
            |s| drop(s.seen.pods.remove("kube-scheduler-n2")),
            SchedulerPodHealthy,
            "False (DoesNotExist: pod kube-scheduler-n2",
        ),
        (
            |s| drop(s.seen.pods.insert("kube-scheduler-n2".into(), Pod::Failed("x".into()))),
            SchedulerPodHealthy,
            "False (Failed",
        ),
        (
            |s| drop(s.seen.pods.insert("kube-scheduler-n2".into(), Pod::Starting("x".into()))),
            SchedulerPodHealthy,
            "False (Provisioning",
        ),
        (|s| s.node().ready = Status::Unknown, SchedulerPodHealthy, "Unknown (InspectionFailed: the kubelet"),
        (|s| s.node().ready = Status::False, SchedulerPodHealthy, "True"),
        (|s| drop(s.seen.nodes.remove("n2")), SchedulerPodHealthy, "Unknown (InspectionFailed: Node n2 does not exist"),
        (
            |s| s.machines[1].status.node_ref = None,
            EtcdMemberHealthy,
            "Unknown (InspectionFailed: the Machine has no Node",
        ),
        (|s| s.node().has_role_label = false, NodeKubeadmLabelsAndTaintsSet, "False (NotSet: Node n2 lacks the label"),
        (|s| s.node().has_role_taint = false, NodeKubeadmLabelsAndTaintsSet, "False (NotSet: Node n2 lacks the taint"),
        (
            |s| s.probe(Probe::Silent("refused".into())),
            EtcdMemberHealthy,
            "False (NotHealthy: the member does not answer",
        ),
        (
            |s| s.probe(Probe::Unreachable("no route".into())),
            EtcdMemberHealthy,
            "Unknown (InspectionFailed: pod etcd-n2",
        ),
        (
            |s| s.report().standing = Standing::NoQuorum("alone".into()),
            EtcdMemberHealthy,
            "False (NotHealthy: the member has no quorum",
        ),
        (|s| s.report().standing = Standing::Learner, EtcdMemberHealthy, "False (NotHealthy: the member is a learner"),
        (|s| s.report().applied_index = 3999, EtcdMemberHealthy, "False (NotHealthy: the member is more than 5000"),
        (|s| s.report().applied_index = 4000, EtcdMemberHealthy, "True"),
        (|s| s.report().id = Some(MemberId(7)), EtcdMemberHealthy, "False (NotHealthy: pod etcd-n2 is not the member"),
        (
            |s| s.machines[1].metadata.deletion_timestamp = "2027-01-01T00:00:00Z".parse().ok(),
            EtcdMemberHealthy,
            "False (Deleting",
        ),
    ];
    for (change, condition, expected) in cases {
        let health = Fixture::healthy().change(change).health();
        let found = health.verdict("m2", condition).unwrap().to_string();
        assert!(found.starts_with(expected), "wanted {expected}, got {found}");
        assert!(health.holds("m1", condition), "{expected} spread to another Machine");
        let summary = if condition == EtcdMemberHealthy { EtcdClusterHealthy } else { ControlPlaneComponentsHealthy };
        assert_eq!(health.control_plane[&summary].message.contains("Machine m2"), expected != "True", "{expected}");
    }
}

#[test]
fn an_alarm_that_one_member_reports_stands_for_all() {
    let health = Fixture::healthy().change(|fixture| fixture.report().alarm = Some(Alarm::Corrupt)).health();
    assert_eq!(health.etcd.membership().unwrap().alarm, Some(Alarm::Corrupt));
    assert_eq!(health.verdict("m1", EtcdMemberHealthy).unwrap().status, Status::False);
}

#[test]
fn members_that_disagree_or_lack_quorum_give_no_membership() {
    let split = Fixture::healthy()
        .change(|fixture| fixture.report().standing = Standing::Quorate(vec![listed(2, Some("n2"), Role::Voter)]));
    let alone = Fixture::healthy().change(|fixture| {
        fixture.report().standing = Standing::NoQuorum(String::new());
        fixture.seen.probes.retain(|node, _| node == "n2");
    });
    for fixture in [split, alone] {
        let health = fixture.health();
        assert!(matches!(health.etcd, Etcd::Unknown(_)) && !health.holds("m1", EtcdMemberHealthy));
    }
}

#[test]
fn a_failed_observation_makes_everything_unknown() {
    let health = Fixture::healthy().assess_as(&Observation::not_made("refused"));
    let verdicts: Vec<_> =
        health.machines.values().flat_map(BTreeMap::values).chain(health.control_plane.values()).collect();
    assert_eq!(verdicts.len(), 20);
    assert!(verdicts.iter().all(|verdict| verdict.to_string() == "Unknown (ConnectionDown: refused)"));
}

#[test]
fn an_unnamed_learner_is_orphaned_only_when_no_machine_could_have_added_it() {
    let fixture = || Fixture::healthy().member(&listed(4, None, Role::Learner));
    let (none, possibly) = (json!({}), Claim::Possibly(vec!["m4".to_owned()]));
    assert_eq!(fixture().last_claim(), Claim::Orphaned);
    assert_eq!(fixture().machine(4, &none, &none).last_claim(), possibly);
    assert_eq!(fixture().machine(4, &none, &json!({"nodeRef": {"name": "n4"}})).last_claim(), possibly);
    assert_eq!(
        fixture().machine(4, &none, &json!({"addresses": [{"address": "ip4"}]})).last_claim(),
        Claim::Machine("m4".to_owned())
    );
    let reused_address = |fixture: &mut Fixture| fixture.node().addresses.push("ip4".to_owned());
    assert_eq!(fixture().change(reused_address).last_claim(), Claim::Orphaned);
}

#[test]
fn a_member_or_node_without_a_machine_is_named() {
    let health = Fixture::healthy().change(|fixture| drop(fixture.machines.pop())).health();
    assert_eq!(
        health.control_plane[&EtcdClusterHealthy].to_string(),
        "False (NotHealthy: etcd member n3 (3) has no Machine)"
    );
    assert_eq!(
        health.control_plane[&ControlPlaneComponentsHealthy].to_string(),
        "False (NotHealthy: control-plane Node n3 has no Machine)"
    );
}

#[test]
fn a_voter_without_a_node_counts_and_does_not_work() {
    let fixture = Fixture::healthy().member(&listed(4, Some("n4"), Role::Voter)).machine(4, &json!({}), &json!({}));
    let health = fixture.health();
    let voters: Vec<_> = health.etcd.membership().unwrap().voters().map(|voter| voter.working).collect();
    assert_eq!((voters, fixture.last_claim()), (vec![true, true, true, false], Claim::Possibly(vec!["m4".to_owned()])));
}

#[test]
fn a_lost_status_is_made_up_for_by_the_provider_id() {
    let fixture = Fixture::healthy().change(|fixture| {
        fixture.machines[2].status.node_ref = None;
        fixture.seen.nodes.get_mut("n3").unwrap().addresses.clear();
    });
    assert_eq!(fixture.last_claim(), Claim::Machine("m3".to_owned()));
}

#[test]
fn a_named_member_may_belong_only_to_a_machine_that_could_have_its_node() {
    let (none, at_its_address) = (json!({}), json!({"addresses": [{"address": "ip4"}]}));
    let (other_host, possibly) = (json!({"providerID": "host5"}), Claim::Possibly(vec!["m4".to_owned()]));
    for (node_has_id, spec, status, expected) in [
        (true, &none, &none, possibly.clone()),
        (false, &other_host, &none, possibly),
        (true, &none, &at_its_address, Claim::Machine("m4".to_owned())),
        (true, &other_host, &none, Claim::Orphaned),
        (true, &other_host, &at_its_address, Claim::Orphaned),
        (false, &none, &json!({"nodeRef": {"name": "n5"}}), Claim::Orphaned),
    ] {
        let mut fixture = Fixture::healthy().member(&listed(4, Some("n4"), Role::Voter)).machine(4, spec, status);
        fixture.seen.nodes.insert("n4".to_owned(), if node_has_id { ready_node(4) } else { Node::default() });
        assert_eq!(fixture.last_claim(), expected, "{spec} {status}");
    }
}

#[test]
fn a_member_whose_node_two_machines_name_may_be_either_ones() {
    let both = Fixture::healthy().machine(4, &json!({}), &json!({"nodeRef": {"name": "n3"}}));
    assert_eq!(both.last_claim(), Claim::Possibly(vec!["m3".to_owned(), "m4".to_owned()]));
}

#[test]
fn the_leader_is_the_one_that_the_newest_report_with_quorum_names() {
    let leader = |change: Change| {
        let ahead = |fixture: &mut Fixture| {
            (fixture.report().leader, fixture.report().committed_index) = (Some(MemberId(2)), 9001)
        };
        Fixture::healthy().change(ahead).change(change).health().etcd.membership().unwrap().leader
    };
    assert_eq!(leader(|_| {}), Some(MemberId(2)));
    assert_eq!(leader(|fixture| fixture.report().standing = Standing::NoQuorum(String::new())), Some(MemberId(1)));
}

#[test]
fn a_members_node_is_ready_only_if_it_says_so() {
    let health = Fixture::healthy().change(|fixture| fixture.node().ready = Status::Unknown).health();
    let ready: Vec<_> = health.etcd.membership().unwrap().members.iter().map(|member| member.node_ready).collect();
    assert_eq!(ready, [true, false, true]);
}

#[test]
fn a_listed_learner_is_called_one_though_it_cannot_be_reached() {
    let fixture = Fixture::healthy().member(&listed(4, Some("n4"), Role::Learner));
    let mut fixture = fixture.machine(4, &json!({}), &json!({"nodeRef": {"name": "n4"}}));
    fixture.seen.nodes.insert("n4".to_owned(), ready_node(4));
    assert!(fixture.health().verdict("m4", EtcdMemberHealthy).unwrap().message.contains("is a learner"));
}

#[test]
fn each_pod_condition_is_of_its_own_pod_and_only_the_api_server_serves() {
    for (pod, condition) in [
        ("etcd-n2", MachineCondition::EtcdPodHealthy),
        ("kube-apiserver-n2", MachineCondition::APIServerPodHealthy),
        ("kube-controller-manager-n2", MachineCondition::ControllerManagerPodHealthy),
    ] {
        let health = Fixture::healthy().change(|fixture| drop(fixture.seen.pods.remove(pod))).health();
        let failed: Vec<_> = MachineCondition::health(true).filter(|kind| !health.holds("m2", *kind)).collect();
        assert_eq!((failed, health.serving.contains("m2")), (vec![condition], pod != "kube-apiserver-n2"));
    }
}

#[test]
fn a_deleted_machine_keeps_its_labels_condition_until_its_node_has_gone() {
    let reason = |is_deleted: bool, has_node: bool| {
        let mut fixture = Fixture::healthy();
        fixture.machines[1].metadata.deletion_timestamp = is_deleted.then(|| "2027-01-01T00:00:00Z".parse().unwrap());
        fixture.seen.nodes.retain(|_, _| has_node);
        fixture.health().verdict("m2", NodeKubeadmLabelsAndTaintsSet).unwrap().reason
    };
    assert_eq!(
        [reason(true, true), reason(true, false), reason(false, false)],
        ["Set", "Deleting", "InspectionFailed"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_is_lost_a_machines_member_is_never_orphaned_or_anothers(losses in prop::collection::vec((0..3_usize, 0..5_u8), 0..8)) {
        let mut fixture = Fixture::healthy();
        for (index, loss) in losses {
            let node = format!("n{}", index + 1);
            match loss {
                0 => fixture.machines[index].status.node_ref = None,
                1 => fixture.machines[index].spec.provider_id = None,
                2 => drop(fixture.seen.nodes.remove(&node)),
                3 => fixture.seen.nodes.entry(node).or_default().provider_id = None,
                _ => drop(fixture.seen.probes.remove(&node)),
            }
        }
        for member in fixture.health().etcd.membership().iter().flat_map(|membership| &membership.members) {
            let owner = format!("m{}", member.id);
            let is_kept = match &member.claim {
                Claim::Machine(name) => *name == owner,
                Claim::Possibly(names) => names.contains(&owner),
                Claim::Orphaned => false,
            };
            prop_assert!(is_kept, "{:?}", member);
        }
    }
}

#[test]
fn the_nodes_show_how_far_kubeadm_has_come_only_where_they_are_certain() {
    let state = |fixture: Fixture, machine: &str| {
        fixture.assess_as(&Observation::Seen(fixture.seen.clone())).nodes.remove(machine)
    };
    let booting = || Fixture::healthy().machine(4, &json!({}), &json!({}));
    let unlabelled = Fixture::healthy().change(|fixture| fixture.node().has_role_label = false);
    let deleted = Fixture::healthy().change(|fixture| _ = fixture.seen.nodes.remove("n2"));
    assert_eq!(state(Fixture::healthy(), "m2"), Some(NodeState::Labelled));
    assert_eq!(state(booting(), "m4"), Some(NodeState::NeverLabelled));
    assert_eq!(state(unlabelled, "m2"), Some(NodeState::NeverLabelled));
    assert_eq!(state(deleted.clone(), "m2"), None, "it may have registered after the observation");
    let reported = json!([{"type": "NodeReady", "status": "False", "reason": "NodeDeleted"}]);
    let deleted = deleted.change(|it| it.machines[1].status.conditions = serde_json::from_value(reported).unwrap());
    assert_eq!(state(deleted, "m2"), Some(NodeState::Deleted));
    assert_eq!(state(Fixture::healthy().change(|fixture| fixture.machines[1].status.node_ref = None), "m2"), None);
    assert_eq!(
        state(booting().change(|fixture| _ = fixture.seen.nodes.insert("n4".to_owned(), ready_node(4))), "m4"),
        None
    );
}

#[test]
fn a_node_is_orphaned_only_if_it_is_silent_names_a_machine_that_is_gone_and_could_be_no_others() {
    let orphans = |change: fn(&mut Fixture)| {
        let mut fixture = Fixture::healthy();
        let [node_uid, machine, owner_kind, owner_name] = ["uid", "m2", "Kind", "owner"].map(str::to_owned);
        fixture.node().origin =
            Some(NodeOrigin { node_uid, namespace: String::new(), machine, owner_kind, owner_name });
        fixture.node().ready = Status::Unknown;
        fixture.machines.remove(1);
        change(&mut fixture);
        let found = fixture.assess_as(&Observation::Seen(fixture.seen.clone())).orphaned_nodes;
        found.into_iter().map(|node| node.name).collect::<Vec<_>>()
    };
    assert_eq!(orphans(|_| {}), ["n2"]);
    let reasons_to_keep: [fn(&mut Fixture); 6] = [
        |fixture| fixture.node().ready = Status::True,
        |fixture| fixture.node().ready = Status::False,
        |fixture| fixture.node().origin = None,
        |fixture| fixture.node().has_role_label = false,
        |fixture| "m1".clone_into(&mut fixture.node().origin.as_mut().unwrap().machine),
        |fixture| *fixture = fixture.clone().machine(4, &json!({}), &json!({})),
    ];
    for (number, change) in reasons_to_keep.into_iter().enumerate() {
        assert_eq!(orphans(change), [""; 0], "{number}");
    }
}
