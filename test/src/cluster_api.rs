//! What a test needs to run on Cluster API's real programs.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use quorate_lab::{Options, network};

/// The options of a lab with the programs in `$QUORATE_CLUSTER_API`, and with the etcd there if it has one.
///
/// A test that gets none returns at once. Either it is skipped, or it has just passed in a process of its own, which
/// has the private network that those programs need.
pub fn real_cluster_api() -> Result<Option<Options>> {
    static ONE_LAB_AT_A_TIME: Mutex<()> = Mutex::new(());
    let test = std::thread::current().name().context("the test has no name")?.to_owned();
    let Some(folder) = std::env::var_os("QUORATE_CLUSTER_API").filter(|it| !it.is_empty()).map(PathBuf::from) else {
        // Past the test harness, which hides the output of a test that passes.
        writeln!(std::io::stderr(), "skipped: {test} needs QUORATE_CLUSTER_API")?;
        return Ok(None);
    };
    if network::is_private() {
        let etcd = Some(folder.join("etcd")).filter(|it| it.exists());
        return Ok(Some(Options { cluster_api: Some(folder), etcd, ..Options::default() }));
    }
    let _turn = ONE_LAB_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = network::private_command(std::env::current_exe()?)?;
    let output =
        command.args([&test, "--exact", "--include-ignored", "--nocapture"]).stderr(Stdio::inherit()).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success() && report.contains(" 1 passed;"), "in its private network:{report}");
    Ok(None)
}
