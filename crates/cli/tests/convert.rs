//! `quorate convert` on several files.

#![allow(clippy::unwrap_used, reason = "a test may panic")]

use std::fs;
use std::process::Command;

const KCP: &str = "apiVersion: controlplane.cluster.x-k8s.io/v1beta2\nkind: KubeadmControlPlane\n";

/// Runs `quorate convert --in-place` on these files, after the shell commands in `setup`. Returns the exit status,
/// standard error, and the content of every file in the folder.
fn in_place(setup: &str, files: &[&str]) -> (Option<i32>, String, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    for (index, content) in files.iter().enumerate() {
        fs::write(folder.path().join(format!("{index}.yaml")), content).unwrap();
    }
    let script = format!("{setup}\nexec \"$0\" convert --in-place -f *.yaml");
    let output = Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_quorate")]).current_dir(&folder).output();
    let output = output.unwrap();
    let mut paths: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let contents = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    (output.status.code(), String::from_utf8(output.stderr).unwrap(), contents)
}

#[test]
fn a_second_write_that_fails_leaves_the_first_file_alone() {
    let large = format!("{KCP}# {}\n", "a".repeat(10_000));
    let (status, stderr, contents) = in_place("trap '' XFSZ; ulimit -f 4", &[KCP, &large]);
    assert!(status == Some(1) && stderr.starts_with("error: no file was changed, since 1.yaml"), "{stderr}");
    assert_eq!(contents, [KCP, &large]);
}

#[test]
fn the_faults_of_all_files_come_at_once() {
    let files = [&KCP.replace("v1beta2", "v1alpha3"), KCP, "name: {{ .Release.Name }}\n"];
    let (status, stderr, contents) = in_place("", &files);
    assert_eq!((status, stderr.lines().count()), (Some(1), 2), "{stderr}");
    assert!(
        stderr.contains("error: 0.yaml:1: apiVersion") && stderr.contains("error: 2.yaml:1: this looks like a Helm")
    );
    assert_eq!(contents, files);
}

#[test]
fn a_file_named_twice_is_converted_once_and_one_with_nothing_to_convert_may_be_read_only() {
    let (status, stderr, contents) = in_place("chmod a-w 1.yaml; ln -s 0.yaml 2.yaml", &[KCP, "a: b\n"]);
    assert_eq!((status, stderr.matches("1 object converted").count()), (Some(0), 1), "{stderr}");
    let converted = KCP.replace("v1beta2", "v1alpha1").replace("Kubeadm", "Quorate");
    assert_eq!(contents, [&converted, "a: b\n", &converted]);
}
