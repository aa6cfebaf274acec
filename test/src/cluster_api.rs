//! What a test needs to run on Cluster API's real programs.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use quorate_lab::{Options, network};

/// The options of a lab with the programs in `$QUORATE_CLUSTER_API`, and with the etcd there if it has one.
///
/// Those programs need a private network, so this runs the calling test again in a process that has one. It returns
/// `None` once that run has passed, or if the test is skipped; the caller must then return at once.
pub fn real_cluster_api() -> Result<Option<Options>> {
    static ONE_LAB_AT_A_TIME: Mutex<()> = Mutex::new(());
    let test = std::thread::current().name().context("the test has no name")?.to_owned();
    let Some(folder) = std::env::var_os("QUORATE_CLUSTER_API").filter(|it| !it.is_empty()).map(PathBuf::from) else {
        // The harness hides what a passing test prints with `eprintln!`, so this writes to stderr directly.
        writeln!(std::io::stderr(), "skipped: {test} needs QUORATE_CLUSTER_API")?;
        return Ok(None);
    };
    if network::is_private() {
        let etcd = Some(folder.join("etcd")).filter(|it| it.exists());
        return Ok(Some(Options { cluster_api: Some(folder), etcd, ..Options::default() }));
    }
    let _guard = ONE_LAB_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = network::private_command(std::env::current_exe()?)?;
    let output =
        command.args([&test, "--exact", "--include-ignored", "--nocapture"]).stderr(Stdio::inherit()).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success() && report.contains(" 1 passed;"), "in its private network:{report}");
    Ok(None)
}
