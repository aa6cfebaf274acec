use std::sync::Arc;

use quorate_api::names::label;
use serde_json::{from_value, json};

use super::*;

/// A control plane `c1`, a MachineDeployment `a` of `a1` and `a2`, and a MachinePool `b` with the Node `b1`.
fn healthy() -> (Inventory, ClusterState) {
    let machine = |name: &str, key: &str, group: &str| {
        Arc::new(
            from_value(
                json!({"metadata": {"name": name, "labels": {key: group}}, "status": {"nodeRef": {"name": name}}}),
            )
            .unwrap(),
        )
    };
    let group = |scope, desired, nodes: &[&str]| Group {
        scope,
        desired,
        nodes: nodes.iter().map(ToString::to_string).collect(),
    };
    let [_, a, b] = rolls();
    let inventory = Inventory {
        groups: vec![group(Scope::ControlPlane, 1, &[]), group(a, 2, &[]), group(b, 1, &["b1"])],
        machines: vec![
            machine("c1", label::CONTROL_PLANE, ""),
            machine("a1", label::DEPLOYMENT_NAME, "a"),
            machine("a2", label::DEPLOYMENT_NAME, "a"),
        ],
    };
    let state = ClusterState {
        nodes: ["c1", "a1", "a2", "b1"].map(|name| (name.to_owned(), true)).into(),
        static_pods: ["apiserver", "controller-manager", "scheduler"].map(|name| format!("kube-{name}-c1")).into(),
        unhealthy_pods: BTreeMap::new(),
    };
    (inventory, state)
}

fn rolls() -> [Scope; 3] {
    [Scope::ControlPlane, Scope::MachineDeployment("a".to_owned()), Scope::MachinePool("b".to_owned())]
}

fn add_unhealthy_pod(seen: &mut ClusterState, name: &str, is_cluster_critical: bool, node: Option<&str>) {
    let labels = [("app".to_owned(), "dns".to_owned())].into();
    let pod = UnhealthyPod { is_cluster_critical, node: node.map(str::to_owned), labels, trouble: "is pending" };
    seen.unhealthy_pods.insert(("kube-system".to_owned(), name.to_owned()), pod);
}

#[test]
fn a_failure_blocks_its_own_group_or_else_all() {
    type Change = fn(&mut Inventory, &mut ClusterState);
    let (none, only_a, only_b, all) = ([false; 3], [false, true, false], [false, false, true], [true; 3]);
    let cases: [(&str, Change, [bool; 3]); 14] = [
        ("", |_, _| {}, none),
        ("MachineDeployment a has 2 of 3 machines", |it, _| it.groups[1].desired = 3, only_a),
        ("the control plane has 1 of 3 machines", |it, _| it.groups[0].desired = 3, all),
        ("MachinePool b has 0 of 1 machines", |_, seen| _ = seen.nodes.remove("b1"), only_b),
        ("Machine a1 has no Node (MachineDeployment a)", |_, seen| _ = seen.nodes.remove("a1"), only_a),
        ("Node a1 is not ready (MachineDeployment a)", |_, seen| _ = seen.nodes.insert("a1".into(), false), only_a),
        ("Node c1 is not ready (the control plane)", |_, seen| _ = seen.nodes.insert("c1".into(), false), all),
        ("Node x is not ready (the cluster)", |_, seen| _ = seen.nodes.insert("x".into(), false), all),
        (
            "Pod kube-system/kube-scheduler-c1 is missing (the control plane)",
            |_, seen| _ = seen.static_pods.remove("kube-scheduler-c1"),
            all,
        ),
        (
            "Pod kube-system/p is pending (MachinePool b)",
            |_, seen| add_unhealthy_pod(seen, "p", false, Some("b1")),
            only_b,
        ),
        ("Pod kube-system/p is pending (the cluster)", |_, seen| add_unhealthy_pod(seen, "p", false, None), all),
        ("Pod kube-system/p is pending (the cluster)", |_, seen| add_unhealthy_pod(seen, "p", true, Some("a1")), all),
        (
            "",
            |_, seen| {
                add_unhealthy_pod(seen, "etcd-gone", false, Some("gone"));
                seen.static_pods.insert("etcd-gone".into());
            },
            none,
        ),
        (
            "",
            |it, seen| {
                it.groups[1].desired = 1;
                Arc::make_mut(&mut it.machines[1]).metadata.deletion_timestamp = Some(jiff::Timestamp::UNIX_EPOCH);
                seen.nodes.insert("a1".into(), false);
            },
            none,
        ),
    ];
    for (text, change, blocked) in cases {
        let (mut inventory, mut seen) = healthy();
        change(&mut inventory, &mut seen);
        let failures = validate(&inventory, Ok(&seen), &[]);
        assert_eq!(quorate_api::text::list(&failures, "; "), text);
        assert_eq!(rolls().map(|roll| failures.iter().any(|failure| failure.blocks(&roll, None))), blocked, "{text}");
    }
}

#[test]
fn a_failed_observation_blocks_and_a_failure_on_the_next_to_go_does_not() {
    let (inventory, mut seen) = healthy();
    assert!(validate(&inventory, Err("silence"), &[])[0].blocks(&Scope::ControlPlane, Some("c1")));
    seen.nodes.insert("c1".to_owned(), false);
    let failure = &validate(&inventory, Ok(&seen), &[])[0];
    assert_eq!([Some("c1"), Some("c2")].map(|next| failure.blocks(&Scope::ControlPlane, next)), [false, true]);
}

#[test]
fn a_selector_excuses_the_pods_that_match_all_of_it() {
    let (inventory, mut seen) = healthy();
    add_unhealthy_pod(&mut seen, "p", true, None);
    let test = |operator: &str| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": ["dns"]}]});
    for (selector, is_excused) in [
        (json!({"namespace": "kube-system", "matchLabels": {"app": "dns"}}), true),
        (json!({"namespace": "other", "matchLabels": {"app": "dns"}}), false),
        (json!({"matchLabels": {"app": "proxy"}}), false),
        (test("In"), true),
        (test("NotIn"), false),
        (test("Exists"), true),
        (test("DoesNotExist"), false),
    ] {
        assert_eq!(
            validate(&inventory, Ok(&seen), &[from_value(selector.clone()).unwrap()]).is_empty(),
            is_excused,
            "{selector}"
        );
    }
}
