//! Revisions, the history, and the defaults that keep a bad edit from spreading.

use anyhow::Result;
use quorate_lab::{Fault, Kind, Lab, Object, Options};
use quorate_test::bad_edit::{BadEdit, replace_a_dead_machine, undo_leaves_nothing_to_roll};
use quorate_test::{DEADLINE, quorate, until};
use serde_json::{Value, json};

use crate::{Bench, NEW, manifest};

#[tokio::test]
async fn a_dead_machine_is_replaced_behind_each_bad_edit_and_undo_leaves_nothing_to_roll() -> Result<()> {
    let bench = Bench::start(3, Options::default()).await?;
    for edit in BadEdit::ALL {
        edit.make(&bench.lab).await?;
        replace_a_dead_machine(&bench.lab, DEADLINE).await?;
        bench.demo().reaches("Settled", edit.wait()).await?;
        undo_leaves_nothing_to_roll(&bench.lab).await?;
        let history = bench.settles().await?;
        assert_eq!((history.created().len(), history.deleted().len()), (1, 1), "{edit:?}: {history}");
    }
    the_history_outlives_events_and_names_the_failed_health_check(&bench).await?;
    bench.finish().await
}

async fn the_history_outlives_events_and_names_the_failed_health_check(bench: &Bench) -> Result<()> {
    let known = bench.machines().await?;
    bench.replace_silent_nodes().await?;
    bench.lab.inject(&known[0], Fault::PowerOff).await?;
    let new = bench.machine_beyond(&known).await?;
    bench.settles().await?;

    let described = bench.lab.kubectl(&["describe", "qcp", "demo"], "").await?.ok()?;
    let events = bench.events("Normal").await?;
    let creations = events.iter().filter(|it| it["reason"] == "CreateMachine");
    let positions: Vec<_> = creations.map(|it| described.rfind(it["message"].text()).unwrap()).collect();
    assert!(positions.len() == 7 && positions.is_sorted(), "{described}");

    bench.lab.kubectl(&["delete", "events", "--all"], "").await?.ok()?;
    let history = bench.run("rollout history demo", 0).await?;
    for line in [
        "Revision 1, the present spec: v1.33.4".to_owned(),
        format!("deleted {} (revision 1): it failed its MachineHealthCheck (", known[0]),
        format!("created {new} (revision 1): it replaces unhealthy Machine {}", known[0]),
        "It is not built from the spec, whose rollout was held".to_owned(),
        "which was not valid: spec.kubeadmConfigSpec.preKubeadmComands".to_owned(),
    ] {
        assert!(history.contains(&line), "wanted {line:?} in {history}");
    }
    let viewer = ["auth", "can-i", "get", "secret/demo-quorate-history", "--as", "viewer"];
    bench
        .lab
        .kubectl(&["create", "clusterrolebinding", "viewer", "--clusterrole=view", "--user=viewer"], "")
        .await?
        .ok()?;
    assert_eq!(bench.lab.kubectl(&viewer, "").await?.stdout.trim(), "no");
    Ok(())
}

#[tokio::test]
async fn the_last_machine_with_a_static_pod_is_spared_and_a_finished_upgrade_cannot_be_undone() -> Result<()> {
    let bench = Bench::start(1, Options::default()).await?;
    let old = bench.machines().await?;
    bench.report_kube_vip(&old[0], "True").await?;
    bench.demo().edit(json!({"version": NEW})).await?;
    let new = bench.machine_beyond(&old).await?;
    let message = bench.demo().reaches("Settled", "LastStaticPod").await?;
    assert!(message.contains(&old[0]) && message.contains("kube-vip"), "{message}");
    assert!(bench.run("status demo", 0).await?.contains("kubectl delete machine"));
    assert!(bench.run("rollout history demo", 0).await?.contains("spec.version: v1.33.4 -> v1.34.3"));

    bench.report_kube_vip(&new, "True").await?;
    assert_eq!(bench.settles().await?.deleted(), [&*old[0]]);
    quorate(&bench.lab, "rollout undo demo").await?.assert_fails_with("goes back a minor");
    bench.finish().await
}

/// The API server's own mutating policy stands in for a webhook. It gives each KubeadmConfig a command with its own name.
#[tokio::test]
async fn a_machine_whose_config_is_altered_at_birth_is_kept() -> Result<()> {
    let flags =
        ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];
    let lab = Lab::start(Options { api_server_flags: flags.map(String::from).into(), ..Options::default() }).await?;
    let rule = json!({"apiGroups": [Kind::KUBEADM_CONFIG.group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["kubeadmconfigs"]});
    let patch = "[JSONPatch{op: 'add', path: '/spec/postKubeadmCommands', value: ['echo ' + object.metadata.name]}]";
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]}, "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    });
    for (kind, spec) in
        [("MutatingAdmissionPolicy", policy), ("MutatingAdmissionPolicyBinding", json!({"policyName": "stamp"}))]
    {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": kind, "metadata": {"name": "stamp"}, "spec": spec});
        lab.apply(&object.to_string()).await?;
    }
    let trial = json!({"apiVersion": Kind::KUBEADM_CONFIG.api_version(), "kind": "KubeadmConfig", "metadata": {"name": "t"}, "spec": {"verbosity": 1}});
    let create = ["create", "--dry-run=server", "-o", "json", "-f", "-"];
    until("the policy", async || {
        Ok(lab.kubectl(&create, &trial.to_string()).await?.stdout.contains("echo t").then_some(()))
    })
    .await?;

    let bench = Bench::create(lab, &manifest(1)?, |_, _| {}).await?;
    assert_eq!(bench.settles().await?.created().len(), 1);
    assert_eq!(bench.edit(json!({"kubeadmConfigSpec": {"verbosity": 2}})).await?, (1, 1));
    let is_about_it = |it: &&Value| it["reason"] == "AcceptAlteredMachine";
    assert_eq!(bench.events("Warning").await?.iter().filter(is_about_it).count(), 2, "once for each revision");
    bench.run("plan demo", 0).await?;
    bench.finish().await
}

#[tokio::test]
async fn undo_resets_a_machine_template_that_was_edited() -> Result<()> {
    let bench = Bench::start(1, Options::default()).await?;
    let templates = bench.lab.objects(Kind::LAB_MACHINE_TEMPLATE);
    let before = templates.get("demo").await?["spec"].take();
    templates.patch("demo", json!({"spec": {"template": {"spec": {"nodeNamePrefix": "edited-"}}}})).await?;
    assert!(bench.run("rollout undo demo", 0).await?.contains("was edited, and is reset"));
    assert_eq!(templates.get("demo").await?["spec"], before);
    assert!(bench.run("rollout undo demo --to-revision 1", 0).await?.contains("is already at revision 1"));
    bench.finish().await
}
