//! `kubeadm-config` and kubeconfigs pass between our YAML library and Kubernetes' own, which `kubectl` shares with
//! kubeadm. Each must read what the other writes.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a test")]

use std::io::Write;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use quorate_api::{text, yaml};
use serde_json::{Value, json};

/// Mostly text that YAML could take for something else.
fn string() -> impl Strategy<Value = String> {
    prop_oneof![
        "(?i-u)y|n|yes|no|on|off|true|false|null|~|<<|=|[-+]?\\.(inf|nan)|inf|infinity|nan|---|\\.\\.\\.",
        "[-+]?(0[xXoObB]?)?[01789aeE_.:+-]{1,5}",
        "-?[0-9]{1,3}e[0-9]{1,5}",
        "2027-0?1-0?2([Tt ]0?3:04:05(\\.6)?(Z|\\+01:00)?)?",
        r#"[-a :#,?!&*|>%@`'"\\\[\]{}\n\r\t]{0,5}"#,
        "[a \u{0}\u{1b}\u{7f}\u{85}\u{a0}\u{2028}\u{2029}\u{feff}\u{fffe}é😀]{1,3}",
        "([a-z]{1,30}[ \n]{1,2}){3,8}",
    ]
}

fn content() -> impl Strategy<Value = Value> {
    let other = prop_oneof![any::<bool>().prop_map(Value::from), any::<i64>().prop_map(Value::from), Just(Value::Null)];
    prop_oneof![9 => string().prop_map(Value::from), 1 => other].prop_recursive(3, 8, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((string(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

/// Has `kubectl` read an object and print it, with no server.
fn kubectl(input: &str, output: &str) -> String {
    let arguments = ["label", "--local", "--filename=-", "absent-", "--kubeconfig=/dev/null", "--output", output];
    let mut command = Command::new("kubectl");
    let mut child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let printed = child.wait_with_output().unwrap();
    assert!(printed.status.success());
    String::from_utf8(printed.stdout).unwrap()
}

/// One object holds all the cases, since `kubectl` is slow to start.
fn sample() -> Value {
    let cases = prop::collection::vec(content(), 1500).new_tree(&mut TestRunner::deterministic()).unwrap().current();
    json!({"apiVersion": "example.org/v1", "kind": "Sample", "metadata": {"name": "a"}, "cases": cases})
}

#[track_caller]
fn assert_same(read: &Value, expected: &Value) {
    let [read, expected] = [read, expected].map(|object| object["cases"].as_array().unwrap());
    let wrong: Vec<_> = read.iter().zip(expected).filter(|(read, expected)| read != expected).collect();
    assert_eq!((wrong, read.len()), (Vec::new(), expected.len()));
}

#[test]
fn both_read_what_we_write() {
    let sample = sample();
    let written = text::yaml(&sample).unwrap();
    assert_same(&yaml::read(&written).unwrap(), &sample);
    assert_same(&serde_json::from_str(&kubectl(&written, "json")).unwrap(), &sample);
}

#[test]
fn we_read_what_kubernetes_writes_as_it_does() {
    // It refuses to write the first three, takes the others for line breaks, and cannot read back a key `<<`.
    let input = sample()
        .to_string()
        .replace(['\u{7f}', '\u{85}', '\u{fffe}', '\u{2028}', '\u{2029}'], "?")
        .replace("\"<<\":", "\"<\":");
    let written = kubectl(&input, "yaml");
    assert_same(&yaml::read(&written).unwrap(), &serde_json::from_str(&kubectl(&written, "json")).unwrap());
}

#[test]
fn what_a_person_writes_is_read_as_kubernetes_reads_it() {
    let written = "apiVersion: example.org/v1\nkind: Sample\nmetadata: {name: a}\nshared: &shared {tag: 12e45678, v: oFF}\n\
                   cases: [yes, No, ON, y, !!bool true, 1.5, ~, *shared, {<<: *shared, v: 2}, [], {}] # a comment\n";
    assert_same(&yaml::read(written).unwrap(), &serde_json::from_str(&kubectl(written, "json")).unwrap());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_refused_or_survives_being_written_and_read_again(
        text in r#"(a: |- |\? |\n| |&a |\*a|!!str |\||---|[\[\]{},"'#]|on|1e999|0\.5|é){0,8}"#,
    ) {
        if let Ok(value) = yaml::read(&text) {
            prop_assert_eq!(yaml::read(&text::yaml(&value).unwrap()).unwrap(), value);
        } else {
            prop_assert!(serde_saphyr::from_str::<Value>(&text).is_err(), "only the second pass refuses it");
        }
    }
}
