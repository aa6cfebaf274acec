#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a test may panic")]

use proptest::prelude::*;
use quorate_manifest::{Converted, Manifest, Remark};
use serde_json::{Value, json};

const KCP: &str = "\
# Ours.
apiVersion: 'controlplane.cluster.x-k8s.io/v1beta2' # pinned
kind: KubeadmControlPlane
metadata: {name: ${NAME}-é, labels: {a: \"${B:=x, y}\"}}
spec:
  replicas: ${COUNT:=3} # odd
  kubeadmConfigSpec:
    files:
    - content: |
        kind: KubeadmControlPlane
        ---
";
const OTHER: &str = "kind:   ConfigMap\ndata: {a: 1,   a: 2}  # twice\n";
const OLD_HEAD: &str = "apiVersion: controlplane.cluster.x-k8s.io/v1beta1\nkind: KubeadmControlPlane\n";

fn try_convert(text: &[u8]) -> Result<Converted, Vec<Remark>> {
    quorate_manifest::convert(&[&Manifest::read(text).map_err(|fault| vec![fault])?]).remove(0)
}

fn convert(text: impl AsRef<[u8]>) -> Converted {
    try_convert(text.as_ref()).unwrap()
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    try_convert(text.as_ref()).err().unwrap()[0].to_string()
}

fn values(text: &str) -> Vec<Value> {
    Manifest::read(text.as_bytes()).unwrap().objects().iter().map(|it| it.value().unwrap()).collect()
}

fn ours(text: &str) -> String {
    text.replacen("v1beta2", "v1alpha1", 1).replacen("\nkind: Kubeadm", "\nkind: Quorate", 1)
}

fn old_spec(spec: &Value) -> Value {
    let object =
        json!({"apiVersion": "controlplane.cluster.x-k8s.io/v1beta1", "kind": "KubeadmControlPlane", "spec": spec});
    let from_yaml = convert(quorate_api::text::yaml(&object).unwrap());
    assert!(from_yaml.warnings.iter().all(|it| !it.text.contains("afresh")), "{}", from_yaml.text);
    let from_json: Value = serde_json::from_str(&convert(format!("{object:#}")).text).unwrap();
    assert_eq!(values(&from_yaml.text)[0], from_json);
    assert_eq!(serde_json::from_str::<Value>(&convert(object.to_string()).text).unwrap(), from_json);
    from_json["spec"].clone()
}

#[test]
fn a_v1beta2_document_changes_in_two_words_and_the_others_in_none() {
    let around = |kcp: &str| format!("---\n{OTHER}---\n---\n# empty\n--- # here\n{kcp}...\n---\n{OTHER}");
    let converted = convert(around(KCP));
    assert_eq!((converted.text, converted.count), (around(&ours(KCP)), 1));
    assert_eq!(convert(ours(KCP)).count, 0);
}

#[test]
fn line_ends_and_encodings_are_read_and_kept() {
    let old =
        format!("{OLD_HEAD}spec:\n  rolloutBefore:\n    certificatesExpiryDays: 21\n  replicas: 3\nstatus: {{}}\n");
    for clean in [KCP, &old] {
        let (windows, expected) = (clean.replace('\n', "\r\n"), convert(clean).text.replace('\n', "\r\n"));
        let forms: [fn(&str) -> Vec<u8>; 4] = [
            |text| text.into(),
            |text| format!("\u{feff}{text}").into(),
            |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for saved in forms {
            assert_eq!(convert(saved(&windows)).text, expected);
            assert_eq!(Manifest::read(&saved(&windows)).unwrap().encode(&expected), saved(&expected));
        }
    }
}

#[test]
fn lists_streams_and_a_servers_fields_give_the_clean_object() {
    let clean = json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1alpha1", "kind": "QuorateControlPlane",
        "metadata": {"name": "a"}, "spec": {"version": "v1.34.3"},
    });
    let stored = json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2", "kind": "KubeadmControlPlane",
        "metadata": {
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}\n"},
            "name": "a", "uid": "u", "resourceVersion": "7", "finalizers": ["f"], "ownerReferences": [{"name": "c"}],
        },
        "spec": {"version": "v1.34.3"}, "status": {"replicas": 3},
    });
    let list = json!({"apiVersion": "v1", "items": [stored, stored], "kind": "List"});
    for text in [format!("{list:#}"), quorate_api::text::yaml(&list).unwrap(), format!("{stored:#}\n{stored}{stored}")]
    {
        let converted = convert(&text);
        assert_eq!(values(&converted.text), vec![clean.clone(); converted.count], "{text}");
        assert!(converted.count >= 2 && converted.warnings.iter().all(|it| it.text.contains("adopt")), "{text}");
    }
}

#[test]
fn each_v1beta1_field_takes_its_v1beta2_shape() {
    let old = json!({
        "machineTemplate": {
            "metadata": {"labels": {"empty": ""}},
            "infrastructureRef": {"apiVersion": "infra.example/v1", "kind": "T", "name": "t", "namespace": "n"},
            "nodeDrainTimeout": "1h30m", "nodeVolumeDetachTimeout": "1.5s", "nodeDeletionTimeout": "0s",
            "readinessGates": [{"conditionType": "A"}],
        },
        "machineNamingStrategy": {"template": "{{ .random }}"},
        "remediationStrategy": {"maxRetry": 0, "retryPeriod": "0s", "minHealthyPeriod": "2h"},
        "rolloutAfter": "2027-01-01T00:00:00Z", "rolloutBefore": {}, "rolloutStrategy": {"rollingUpdate": {"maxSurge": 0}},
        "kubeadmConfigSpec": {
            "useExperimentalRetryJoin": true,
            "files": [{"path": "/a", "append": false, "content": " indented\n\n"}],
            "mounts": [["a", ""]],
            "clusterConfiguration": {
                "clusterName": "c", "networking": {}, "dns": {}, "featureGates": {"A": false},
                "apiServer": {"timeoutForControlPlane": "20m", "extraArgs": {"v": "2", "on": "", "a": "no"}},
                "scheduler": {"extraArgs": {}, "extraVolumes": [{"name": "v", "readOnly": false}]},
            },
            "initConfiguration": {"bootstrapTokens": [{"ttl": "24h"}], "localAPIEndpoint": {"bindPort": 0}},
            "joinConfiguration": {"controlPlane": {}, "discovery": {"timeout": "5m"}, "nodeRegistration": {"taints": []}},
        },
    });
    let flags = [("a", "no"), ("on", ""), ("v", "2")].map(|(name, value)| json!({"name": name, "value": value}));
    let new = json!({
        "machineTemplate": {"metadata": {"labels": {"empty": ""}}, "spec": {
            "infrastructureRef": {"apiGroup": "infra.example", "kind": "T", "name": "t"},
            "deletion": {"nodeDrainTimeoutSeconds": 5400, "nodeVolumeDetachTimeoutSeconds": 1, "nodeDeletionTimeoutSeconds": 0},
            "readinessGates": [{"conditionType": "A"}],
        }},
        "machineNaming": {"template": "{{ .random }}"},
        "remediation": {"maxRetry": 0, "minHealthyPeriodSeconds": 7200},
        "rollout": {"after": "2027-01-01T00:00:00Z", "strategy": {"rollingUpdate": {"maxSurge": 0}}},
        "kubeadmConfigSpec": {
            "files": [{"path": "/a", "content": " indented\n\n"}],
            "mounts": [["a", ""]],
            "clusterConfiguration": {
                "featureGates": {"A": false}, "apiServer": {"extraArgs": flags}, "scheduler": {"extraVolumes": [{"name": "v"}]},
            },
            "initConfiguration": {"bootstrapTokens": [{"ttlSeconds": 86400}], "timeouts": {"controlPlaneComponentHealthCheckSeconds": 1200}},
            "joinConfiguration": {
                "controlPlane": {}, "nodeRegistration": {"taints": []},
                "timeouts": {"controlPlaneComponentHealthCheckSeconds": 1200, "tlsBootstrapSeconds": 300},
            },
        },
    });
    assert_eq!(old_spec(&old), new);
}

#[test]
fn a_v1beta1_document_keeps_what_does_not_move_and_its_variables_quotes() {
    let spec = |registration: &str| {
        format!(
            "spec:\n  replicas: ${{N}} # odd\n  kubeadmConfigSpec:\n    initConfiguration:\n      nodeRegistration: &node\n\
             {registration}\n    # The same.\n    joinConfiguration:\n      nodeRegistration: *node\n"
        )
    };
    let old = spec("        kubeletExtraArgs:\n          b: '${B}'\n          a: ${A}");
    let new = spec(
        "        kubeletExtraArgs:\n        - name: a\n          value: ${A}\n        - name: b\n          value: '${B}'",
    );
    assert_eq!(convert(format!("{OLD_HEAD}{old}")).text.split_once("Plane\n").unwrap().1, new);
}

#[test]
fn comments_stay_when_a_section_loses_its_last_field_and_its_parent_gains_one() {
    let spec = |rest: &str| {
        format!(
            "spec: # ours\n  rolloutAfter: a\n  rolloutBefore: {{}}\n  kubeadmConfigSpec:\n    joinConfiguration:\n      discovery:\n        file: b\n{rest}"
        )
    };
    for line_end in ["\n", "\r\n"] {
        let converted = convert(format!("{OLD_HEAD}{}", spec("        timeout: 1s\n")).replace('\n', line_end)).text;
        let end = "        file: b\n      timeouts:\n        tlsBootstrapSeconds: 1\n".replace('\n', line_end);
        assert!(converted.contains("# ours") && converted.ends_with(&end), "{converted}");
    }
}

#[test]
fn a_null_is_not_a_name() {
    let manifest = Manifest::read(b"metadata:\n  name: ~\n  namespace:\nkind: 'null'\n").unwrap();
    let objects = manifest.objects();
    assert_eq!(
        ["metadata.name", "metadata.namespace", "kind"].map(|it| objects[0].text(it)),
        [None, None, Some("null")]
    );
}

#[test]
fn an_anchor_that_ties_the_kind_to_something_else_is_spelt_out() {
    let text = "--- &all\napiVersion: controlplane.cluster.x-k8s.io/v1beta2\nkind: &kind KubeadmControlPlane\n\
                metadata:\n  <<: {name: a}\n  labels: {was: *kind}\n---\nb: 1\n";
    let converted = convert(text);
    let [object, other] = &values(&converted.text)[..] else { panic!("{}", converted.text) };
    assert_eq!(object["kind"], "QuorateControlPlane");
    assert_eq!(
        (&object["metadata"], other),
        (&json!({"name": "a", "labels": {"was": "KubeadmControlPlane"}}), &json!({"b": 1}))
    );
    assert!(converted.warnings.iter().any(|it| it.text.contains("afresh")));
}

fn class(api: &str, operation: &Value) -> String {
    let target =
        json!({"apiVersion": format!("controlplane.cluster.x-k8s.io/{api}"), "kind": "KubeadmControlPlaneTemplate"});
    let definitions = json!([{"selector": target, "jsonPatches": [operation]}, {"selector": {"kind": "Other"}}]);
    let spec = json!({"controlPlane": {"ref": target}, "patches": [{"definitions": definitions}]});
    quorate_api::text::yaml(&json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "ClusterClass", "spec": spec}))
        .unwrap()
}

#[test]
fn references_and_selectors_follow() {
    let cluster = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nspec:\n  controlPlaneRef: {kind: KubeadmControlPlane, name: a}\n";
    assert_eq!(convert(cluster).text, cluster.replace("Kubeadm", "Quorate"));
    let text = class("v1beta2", &json!({"path": "/spec/template/spec/rollout"}));
    let converted = convert(&text);
    assert_eq!(converted.text, text.replace("Kubeadm", "Quorate").replace("v1beta2", "v1alpha1"));
    assert!(converted.warnings[0].text.contains("cannot change"));
}

#[test]
fn only_a_reference_to_the_old_kinds_gets_a_warning() {
    let text = "patches:
- target: {kind: KubeadmControlPlane}
- name: kubeadmControlPlaneTemplate
  description: KubeadmControlPlaneTemplate
  labels: {app: kubeadmcontrolplane}
rules:
- resources:
  - kubeadmcontrolplanes/status
  resourceNames: [kubeadmcontrolplanes]
- kinds: [controlplane.cluster.x-k8s.io/v1beta2/KubeadmControlPlaneTemplate]
";
    assert_eq!(convert(text).warnings.iter().map(|it| it.line).collect::<Vec<_>>(), [2, 8, 10]);
}

#[test]
fn helm_source_is_told_from_other_templates() {
    for (text, line) in [
        (format!("{{{{- if .Values.enabled }}}}\n{OLD_HEAD}{{{{- end }}}}\n"), 1),
        (format!("{OLD_HEAD}metadata:\n  name: {{{{ .Release.Name }}}}\n"), 4),
        (format!("{OLD_HEAD}metadata:\n  name: {{{{ .Release.Name }}}}-a\n"), 4),
        (format!("{OLD_HEAD}metadata:\n  labels:\n    {{{{- include \"labels\" . | nindent 4 }}}}\n"), 5),
        ("kind: {{ .Values.kind }}\n".to_owned(), 1),
        ("{{ template \"plane\" . }}\n".to_owned(), 1),
    ] {
        let fault = refusal(&text);
        assert!(fault.starts_with(&format!("{line}: ")) && fault.contains("render it first"), "{text}: {fault}");
    }
    assert_eq!(convert(format!("{OLD_HEAD}spec:\n  version: '{{{{ .Values.version }}}}'\n")).count, 1);
    assert!(refusal("name: '{{ ds.meta_data.hostname }}'\n b: 2\n").contains("this is not YAML"));
}

#[test]
fn a_v1beta1_patch_is_converted_or_refused() {
    let add = |path: &str, key: &str, value: Value| json!({"op": "add", "path": format!("/spec/template/spec/kubeadmConfigSpec/{path}"), key: value});
    let (flags, flag) = ("clusterConfiguration/apiServer/extraArgs", json!({"name": "v", "value": "2"}));
    let (one, end) = (format!("{flags}/v"), format!("{flags}/-"));
    let etcd = add("clusterConfiguration/etcd", "valueFrom", json!({"template": "local:\n  imageTag: {{ .tag }}\n"}));
    for (old, new) in [
        (add("files/-", "valueFrom", json!({"variable": "a"})), add("files/-", "valueFrom", json!({"variable": "a"}))),
        (etcd.clone(), etcd),
        (
            add(&one, "valueFrom", json!({"template": "{{- if .a }}b{{ end }}"})),
            add(&end, "valueFrom", json!({"template": "name: \"v\"\nvalue: {{ if .a }}b{{ end }}\n"})),
        ),
        (
            add("initConfiguration/bootstrapTokens/-", "value", json!({"ttl": "1m"})),
            add("initConfiguration/bootstrapTokens/-", "value", json!({"ttlSeconds": 60})),
        ),
        (
            json!({"op": "replace", "path": "/spec/template/spec/rolloutBefore", "valueFrom": {"variable": "a"}}),
            json!({"op": "add", "path": "/spec/template/spec/rollout/before", "valueFrom": {"variable": "a"}}),
        ),
        (add(flags, "value", json!({"v": "2"})), add(flags, "value", json!([flag]))),
        (add(&one, "value", json!("2")), add(&end, "value", flag)),
        (
            add(&one, "valueFrom", json!({"variable": "log.level"})),
            add(&end, "valueFrom", json!({"template": "name: \"v\"\nvalue: {{ .log.level | quote }}\n"})),
        ),
    ] {
        let converted = &values(&convert(class("v1beta1", &old)).text)[0];
        assert_eq!(converted["spec"]["patches"][0]["definitions"][0]["jsonPatches"], json!([new]));
    }
    for old in [
        add(flags, "valueFrom", json!({"variable": "a"})),
        add("clusterConfiguration", "valueFrom", json!({"template": "apiServer: {extraArgs: {}}"})),
        add("clusterConfiguration/apiServer", "value", json!({"timeoutForControlPlane": "1m", "certSANs": ["a"]})),
        add("clusterConfiguration", "valueFrom", json!({"template": "apiServer: {{ toJson .server }}"})),
        add("clusterConfiguration/scheduler", "valueFrom", json!({"template": "{{ .scheduler | toJson }}"})),
        add("joinConfiguration/discovery/timeout", "valueFrom", json!({"variable": "a"})),
    ] {
        assert!(refusal(class("v1beta1", &old)).contains("another shape"), "{old}");
    }
}

#[test]
fn what_is_broken_or_ambiguous_gets_its_line_and_cause() {
    let laughs: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect::<Vec<_>>().concat();
    let tower: String = (1..99).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect::<Vec<_>>().concat();
    for (text, start) in [
        ("a: 1\n b: 2\n".to_owned(), "2: this is not YAML"),
        ("a: 1\nb: *c\n".to_owned(), "2: this is not YAML"),
        ("a:\u{a0}1\nb: 2\n".to_owned(), "1: this is not YAML or JSON: it has no-break spaces"),
        (format!("{OLD_HEAD}spec:\n\u{a0}\u{a0}replicas: 3\n"), "4: this is indented with no-break spaces"),
        ("```yaml\na: 1\n```\n".to_owned(), "1: this is not YAML or JSON: remove the Markdown"),
        ("// saved\n{\n\"a\": 1}\n".to_owned(), "1: this is not YAML or JSON: neither has //"),
        ("a: &a [*a]\n".to_owned(), "1: an alias stands"),
        ("a: 1\nb\0".to_owned(), "2: this is not UTF-8"),
        (format!("{OLD_HEAD}spec: {{}}\nspec: {{}}\n"), "4: the key \"spec\" is given twice"),
        (format!("{OLD_HEAD}spec:\n  version: {{{{ .v }}}}\n"), "4: a key is not text"),
        (
            format!("{OLD_HEAD}spec:\n  machineTemplate:\n    nodeDrainTimeout: ${{T}}\n"),
            "5: machineTemplate.nodeDrainTimeout",
        ),
        (format!("{OLD_HEAD}spec:\n  rolloutAfter: a\n  rollout: {{after: b}}\n"), "4: rolloutAfter becomes"),
        (OLD_HEAD.replace("v1beta1", "v1alpha4"), "1: apiVersion must be"),
        (format!("a0: &a0 a\n{laughs}"), "19: with its aliases"),
        (format!("a0: &a0 a\n{tower}"), "65: it is nested"),
        ("- ".repeat(100_000), "1: it is nested"),
        ("#".repeat(quorate_manifest::MAX_BYTES + 1), "1: the file is over 16 MiB"),
    ] {
        assert!(refusal(&text).starts_with(start), "wanted {start}, got {}", refusal(&text));
    }
    assert!(refusal(b"a: 1\nb: caf\xe9\n").starts_with("2: this is not UTF-8"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_flag_comes_through_as_it_was(name in "[a-z0-9]{1,3}|y|null", value in r#"[a1é :#'"\\{}$\n\t-]{0,8}"#) {
        let spec = |flags| json!({"kubeadmConfigSpec": {"clusterConfiguration": {"scheduler": {"extraArgs": flags}}}});
        prop_assert_eq!(old_spec(&spec(json!({&name: value}))), spec(json!([{"name": name, "value": value}])));
    }

    #[test]
    fn damage_gives_an_error_or_a_manifest_that_can_be_read(at in 0..KCP.len(), damage in r"[ &*!|>:#\[\]{},'$\n\r\té-]{1,3}") {
        let mut text = KCP.replace("v1beta2", "v1beta1").replace("- content", "- append: false\n      content").into_bytes();
        text.splice(at..at, damage.bytes());
        if let Ok(converted) = try_convert(&text) {
            prop_assert!(Manifest::read(converted.text.as_bytes()).is_ok(), "{}", converted.text);
        }
    }
}
