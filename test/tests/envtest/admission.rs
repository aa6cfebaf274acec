//! What the API server itself refuses.

use anyhow::Result;
use quorate_lab::{Kind, Management, Options};
use serde_json::{Value, json};

use crate::spec;

fn settings(settings: &Value) -> Value {
    json!({"kubeadmConfigSpec": {"clusterConfiguration": settings}})
}

fn surge(replicas: u32, surge: &Value) -> Value {
    json!({"replicas": replicas, "rollout": {"strategy": {"rollingUpdate": {"maxSurge": surge}}}})
}

fn window(fields: &Value) -> Value {
    let mut window = json!({"start": "22:00", "end": "04:00", "timeZone": "UTC"});
    fields.as_object().unwrap().iter().for_each(|(key, value)| window[key] = value.clone());
    json!({"rollout": {"windows": [window]}})
}

#[track_caller]
fn assert_verdict(case: &Value, outcome: Result<Value>, refusal: &str) {
    match outcome {
        Ok(_) => assert_eq!(refusal, "", "{case} was accepted"),
        Err(error) => assert!(!refusal.is_empty() && error.to_string().contains(refusal), "{case}: {error}"),
    }
}

#[tokio::test]
async fn bad_specs_and_edits_are_refused_by_field() -> Result<()> {
    let management = Management::start(Options::default()).await?;
    new_specs(&management).await;
    edits(&management).await?;
    templates(&management).await?;
    scaling(&management).await
}

async fn templates(management: &Management) -> Result<()> {
    let templates = management.objects(Kind { name: "QuorateControlPlaneTemplate", ..Kind::CONTROL_PLANE });
    let body = |template: Value| json!({"metadata": {"name": "class"}, "spec": {"template": template}});
    let files = |content: &str| json!({"spec": {"kubeadmConfigSpec": {"files": [{"path": "/a", "content": content}]}}});
    templates.create(body(files("one"))).await?;
    let immutable = "spec.template.spec: Invalid value";
    for (edit, refusal) in [
        (files("two"), immutable),
        (json!({"spec": {"remediation": {"maxRetry": 1}}}), immutable),
        (json!({"spec": null}), immutable),
        (json!({"metadata": {"labels": {"team": "blue"}}}), ""),
    ] {
        assert_verdict(&edit, templates.patch("class", body(edit.clone())).await, refusal);
    }
    Ok(())
}

async fn new_specs(management: &Management) {
    let external = json!({"etcd": {"external": {"endpoints": ["https://etcd.example"]}}});
    let max_surge = "spec.rollout.strategy.rollingUpdate.maxSurge: Invalid value";
    let cases = [
        (json!({}), ""),
        (json!({"replicas": 0}), "spec.replicas: Invalid value"),
        (json!({"replicas": -1}), "spec.replicas: Invalid value"),
        (json!({"replicas": 2}), "must be odd"),
        (json!({"replicas": 2, "kubeadmConfigSpec": {"clusterConfiguration": external}}), ""),
        (json!({"version": "1.34.3"}), ""),
        (json!({"version": "v1.34.3-rc.1+vendor.2"}), ""),
        (json!({"version": "v1.34"}), "spec.version: Invalid value"),
        (json!({"version": "latest"}), "spec.version: Invalid value"),
        (json!({"version": "v1.034.3"}), "spec.version: Invalid value"),
        (json!({"version": "v1.34.3\n"}), "spec.version: Invalid value"),
        (surge(3, &json!(0)), ""),
        (surge(3, &json!("0")), ""),
        (surge(1, &json!(0)), max_surge),
        (surge(1, &json!("0")), max_surge),
        (surge(3, &json!(2)), max_surge),
        (surge(3, &json!("50%")), max_surge),
        (settings(&json!({"etcd": {"local": {"dataDir": "/d"}, "external": {}}})), "not both"),
        (
            settings(&json!({"certificateValidityPeriodDays": 90, "caCertificateValidityPeriodDays": 30})),
            "certificateValidityPeriodDays",
        ),
        (json!({"rollout": {"before": {"certificatesExpiryDays": 365}}}), "spec.rollout.before.certificatesExpiryDays"),
        (json!({"rollout": {"after": "tomorrow"}}), "spec.rollout.after"),
        (json!({"machineNaming": {"template": "fixed"}}), "spec.machineNaming.template"),
        (window(&json!({"days": ["Sat"], "end": "24:00"})), ""),
        (window(&json!({"end": "22:00"})), "the window is empty"),
        (window(&json!({"days": []})), "spec.rollout.windows[0].days"),
        (window(&json!({"days": ["Saturday"]})), "supported values: \"Mon\""),
        (window(&json!({"start": "9:00"})), "as HH:MM"),
        (window(&json!({"timeZone": null})), "spec.rollout.windows[0].timeZone"),
        (json!({"rollout": {"windows": []}}), "spec.rollout.windows"),
        (json!({"rollout": {"soakSeconds": 59, "progressDeadlineSeconds": 60}}), ""),
        (json!({"rollout": {"soakSeconds": 61, "progressDeadlineSeconds": 60}}), "spec.rollout.soakSeconds"),
        (json!({"rollout": {"requiredStaticPods": ["../nodes"]}}), "spec.rollout.requiredStaticPods[0]"),
    ];
    for (number, (fields, refusal)) in cases.into_iter().enumerate() {
        let object = json!({"metadata": {"name": format!("new-{number}")}, "spec": spec(&fields)});
        assert_verdict(&fields, management.objects(Kind::CONTROL_PLANE).create(object).await, refusal);
    }
}

async fn edits(management: &Management) -> Result<()> {
    let control_planes = management.objects(Kind::CONTROL_PLANE);
    let first = spec(&settings(&json!({"certificatesDir": "/pki"})));
    let created = control_planes.create(json!({"metadata": {"name": "edited"}, "spec": first})).await?;
    assert_eq!(created["spec"]["replicas"], 1);
    control_planes.patch_status("edited", json!({"status": {"version": "v1.33.4"}})).await?;
    let in_order = [
        (json!({"version": "v1.35.0"}), "spec.version: Invalid value"),
        (json!({"version": "1.35.0"}), "cannot skip a minor"),
        (json!({"version": "v2.33.0"}), "cannot skip a minor"),
        (json!({"version": "1.34.3"}), ""),
        (json!({"version": "v1.30.0"}), ""),
        (json!({"version": "v1.33.4"}), ""),
        (settings(&json!({"certificatesDir": "/other"})), "clusterConfiguration.certificatesDir: Invalid value"),
        (json!({"kubeadmConfigSpec": null}), "clusterConfiguration.certificatesDir: Invalid value"),
        (
            settings(&json!({"controlPlaneEndpoint": "api.example"})),
            "clusterConfiguration.controlPlaneEndpoint: Invalid value",
        ),
        (settings(&json!({"caCertificateValidityPeriodDays": 9})), "caCertificateValidityPeriodDays: Invalid value"),
        (settings(&json!({"etcd": {"external": {}}})), "between local and external"),
        (settings(&json!({"etcd": {"local": {"imageTag": "3.6.5-0"}}})), ""),
    ];
    for (edit, refusal) in in_order {
        assert_verdict(&edit, control_planes.patch("edited", json!({"spec": edit})).await, refusal);
    }
    Ok(())
}

async fn scaling(management: &Management) -> Result<()> {
    let object = json!({"metadata": {"name": "scaled"}, "spec": spec(&surge(3, &json!(0)))});
    management.objects(Kind::CONTROL_PLANE).create(object).await?;
    for (replicas, refusal) in [("0", "spec.replicas"), ("4", "spec.replicas"), ("1", "maxSurge"), ("5", "")] {
        let output = management.kubectl(&["scale", "qcp/scaled", "--replicas", replicas], "").await?;
        assert!(output.success == refusal.is_empty() && output.stderr.contains(refusal), "{replicas}: {output:?}");
    }
    Ok(())
}
