use std::sync::Arc;

use quorate_api::kubeadm::KubeadmConfigSpec;
use serde_json::{Value, json};

use super::world::{World, merge};
use crate::DryRun;

fn differences(world: &World, machine: &str) -> Vec<String> {
    let situation = world.situation();
    let replica = situation.replicas.iter().find(|replica| replica.name() == machine).unwrap();
    replica.differences.iter().map(|difference| difference.to_string().replace("spec.kubeadmConfigSpec.", "")).collect()
}

/// `a1` started the cluster with `old`, `b1` joined it, and the spec is now `new`.
fn edited(old: &Value, new: &Value) -> World {
    let with = |world: World, config| {
        world.edit(json!({"kubeadmConfigSpec": {}})).change(|world| {
            world.control_plane().spec.kubeadm_config_spec = serde_json::from_value(Value::clone(config)).unwrap();
        })
    };
    with(with(World::empty(3), old).with("a1").with("b1"), new).edit(json!({}))
}

fn patch(spec: &mut KubeadmConfigSpec, change: &Value) {
    let mut whole = json!(spec);
    merge(&mut whole, change);
    *spec = serde_json::from_value(whole).unwrap();
}

fn flags(flags: &[(&str, &str)]) -> Value {
    let flags: Vec<_> = flags.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    json!({"clusterConfiguration": {"apiServer": {"extraArgs": flags}}})
}

#[test]
fn a_difference_names_the_field_and_both_values() {
    let args = "clusterConfiguration.apiServer.extraArgs";
    let taints = |taints: Value| json!({"joinConfiguration": {"nodeRegistration": {"taints": taints}}});
    let cases = [
        (flags(&[("v", "2")]), flags(&[("v", "4")]), format!(r#"{args}[v]: "2" -> "4""#)),
        (flags(&[("v", "2")]), flags(&[("a", "1"), ("v", "2")]), format!(r#"{args}[a]: (unset) -> "1""#)),
        (flags(&[("v", "2")]), json!({}), format!(r#"{args}[v]: "2" -> (unset)"#)),
        (flags(&[("v", "1"), ("v", "2")]), flags(&[("v", "1"), ("v", "3")]), format!(r#"{args}[v#2]: "2" -> "3""#)),
        (flags(&[("a", "1"), ("b", "2")]), flags(&[("b", "2"), ("a", "1")]), format!("{args}: one order -> another")),
        (json!({}), taints(json!([])), "joinConfiguration.nodeRegistration.taints: (unset) -> []".to_owned()),
        (
            json!({"files": [{"path": "/a", "permissions": "0600"}]}),
            json!({"files": [{"path": "/a", "permissions": "0644"}]}),
            r#"files[/a].permissions: "0600" -> "0644""#.to_owned(),
        ),
    ];
    for (old, new, expected) in cases {
        assert_eq!(differences(&edited(&old, &new), "b1"), [expected]);
    }
}

#[test]
fn no_difference_shows_a_file_a_command_or_a_secret() {
    let holders: [fn(&str) -> Value; 9] = [
        |text| json!({"files": [{"path": "/a", "content": text}]}),
        |text| json!({"files": [{"path": "/a.path", "contentFrom": {"secret": {"key": text}}}]}),
        |text| json!({"users": [{"name": "u", "passwd": text}]}),
        |text| json!({"preKubeadmCommands": [text]}),
        |text| json!({"ignition": {"containerLinuxConfig": {"additionalConfig": text}}}),
        |text| json!({"clusterConfiguration": {"scheduler": {"extraEnvs": [{"name": "E", "value": text}]}}}),
        |text| flags(&[("oidc-client-secret", text)]),
        |text| flags(&[("proxy", &format!("https://user:{text}@proxy.example"))]),
        |text| json!({"aFieldOfTheFuture": text}),
    ];
    for holder in holders {
        for old in [holder("hunter1"), json!({})] {
            let found = differences(&edited(&old, &holder("hunter2")), "b1").join("; ");
            assert!(!found.is_empty() && !found.contains("hunter"), "{found}");
        }
    }
}

#[test]
fn what_means_the_same_is_no_difference() {
    let same = [
        json!({"format": "cloud-config", "files": [], "ntp": {}}),
        json!({"clusterConfiguration": {"dns": {"imageTag": "v1.12.0"}, "controlPlaneEndpoint": "api.example"}}),
        json!({"joinConfiguration": {"nodeRegistration": {"imagePullPolicy": "IfNotPresent"}, "discovery": {"tlsBootstrapToken": "t"}}}),
        json!({"joinConfiguration": {"timeouts": {"controlPlaneComponentHealthCheckSeconds": 60}}}),
        json!({"clusterConfiguration": {"featureGates": {"ControlPlaneKubeletLocalMode": true}}}),
        json!({"initConfiguration": {"skipPhases": ["addon/kube-proxy"]}}),
    ];
    for spec in same {
        for (world, machine) in
            [(edited(&json!({}), &spec), "a1"), (edited(&json!({}), &spec), "b1"), (edited(&spec, &json!({})), "b1")]
        {
            assert_eq!(differences(&world, machine), [""; 0], "{spec} on {machine}");
        }
    }
}

#[test]
fn the_first_machine_is_outdated_only_if_it_matches_neither_form() {
    let name = |init: &str, join: &str| json!({"initConfiguration": {"nodeRegistration": {"name": init}}, "joinConfiguration": {"nodeRegistration": {"name": join}}});
    assert!(differences(&edited(&name("x", "x"), &name("y", "x")), "a1").is_empty());
    assert!(differences(&edited(&name("x", "x"), &name("x", "y")), "a1").is_empty());
    assert_eq!(
        differences(&edited(&name("x", "x"), &name("y", "y")), "a1"),
        [r#"initConfiguration.nodeRegistration.name: "x" -> "y""#]
    );
}

#[test]
fn a_new_default_replaces_nothing_whichever_side_has_it() {
    let spec = json!({"files": [{"path": "/a"}]});
    let default = json!({"files": [{"path": "/a", "owner": "root"}], "future": {"mode": "auto"}});
    let mut world = edited(&spec, &spec);
    let DryRun::Accepted { join, .. } = &mut world.objects.dry_run else { panic!() };
    patch(Arc::make_mut(join), &default);
    assert!(differences(&world, "b1").is_empty());
    patch(&mut world.config("b1").spec, &json!({"future": {"mode": "auto"}}));
    assert!(differences(&world, "b1").is_empty());
    patch(&mut world.config("b1").spec, &json!({"future": {"mode": "manual"}}));
    assert_eq!(differences(&world, "b1"), ["future.mode: (hidden) -> (changed)"]);
}

#[test]
fn a_join_config_that_lost_its_control_plane_field_is_still_a_join_config() {
    let spec =
        json!({"joinConfiguration": {"nodeRegistration": {"name": "x"}}, "initConfiguration": {"skipPhases": ["a"]}});
    let mut world = edited(&spec, &spec);
    patch(
        &mut world.config("b1").spec,
        &json!({"joinConfiguration": {"controlPlane": null, "discovery": {"tlsBootstrapToken": "t"}}}),
    );
    assert!(differences(&world, "b1").is_empty());
}

#[test]
fn a_template_differs_by_name_and_a_missing_infra_machine_does_not_differ() {
    let world =
        World::settled("a1").edit(json!({"machineTemplate": {"spec": {"infrastructureRef": {"name": "large"}}}}));
    assert_eq!(differences(&world, "a1"), ["spec.machineTemplate.spec.infrastructureRef.name: small -> large"]);
    assert!(
        differences(&world.clone().change(|world| world.objects.infra_machines[0].metadata.annotations.clear()), "a1")
            .is_empty()
    );
    assert!(differences(&world.change(|world| world.objects.infra_machines.clear()), "a1").is_empty());
}

#[test]
fn rollout_after_takes_effect_when_it_has_passed_and_spares_the_replacement() {
    let world = World::settled("a1");
    let after = world.clone().later(5).now + jiff::SignedDuration::from_millis(1500);
    let world = world.edit(json!({"rollout": {"after": after}}));
    assert!(differences(&world, "a1").is_empty());
    assert_eq!(world.decision().next_deadline(), Some(after));
    let world = world.later(5).with("a2").later(1);
    assert_eq!(
        differences(&world, "a1"),
        ["spec.rollout.after: created 2027-01-15T08:00:01Z, before 2027-01-15T09:05:02Z"]
    );
    assert!(differences(&world, "a2").is_empty());
}

#[test]
fn an_infra_machine_of_another_kind_or_group_is_not_the_machines() {
    let world =
        World::settled("a1").edit(json!({"machineTemplate": {"spec": {"infrastructureRef": {"name": "large"}}}}));
    let other_kind = world.clone().change(|world| world.objects.infra_machines[0].kind.kind.push('x'));
    let other_group = world.change(|world| world.objects.infra_machines[0].kind.group.push('x'));
    assert_eq!([other_kind, other_group].map(|world| differences(&world, "a1").len()), [0, 0]);
}

#[test]
fn a_value_is_shown_unless_it_is_a_whole_list_or_a_url_with_a_login() {
    for text in ["https://proxy.example", "ops@example.org"] {
        let found = differences(&edited(&json!({}), &flags(&[("a", text)])), "b1");
        assert!(found[0].ends_with(&format!("-> {text:?}")), "{found:?}");
    }
    assert_eq!(differences(&edited(&json!({"ntp": 1}), &json!({"ntp": [1]})), "b1"), ["ntp: 1 -> (changed)"]);
}

#[test]
fn a_list_that_the_server_adds_is_no_difference_when_its_items_gain_a_field() {
    let mut world = edited(&json!({"future": [{"path": "/a"}]}), &json!({}));
    let DryRun::Accepted { join, .. } = &mut world.objects.dry_run else { panic!() };
    patch(Arc::make_mut(join), &json!({"future": [{"path": "/a", "mode": "auto"}]}));
    assert_eq!(differences(&world, "b1"), [""; 0]);
}
