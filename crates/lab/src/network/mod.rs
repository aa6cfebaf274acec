//! A private network for a lab that runs Cluster API's programs, which listen on every interface.
//!
//! The whole lab runs in a network namespace that has only loopback. [`private_command`] starts a program in one, and
//! [`relay`] lets the programs outside reach its API servers.

pub mod relay;

use std::ffi::OsStr;
use std::fs::read_link;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

/// Names the namespace that [`private_command`] has left.
const OUTER: &str = "QUORATE_LAB_OUTER_NETWORK";
/// `ip` is in sbin, which only root has on its path.
const ENTER: &str = r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@""#;

/// Whether this process descends from a [`private_command`].
pub fn is_private() -> bool {
    std::env::var_os(OUTER).is_some_and(|outer| namespace("self", "net").is_ok_and(|own| own != outer))
}

/// A command that runs `program` in a new network namespace; without root, in a new user namespace too.
pub fn private_command(program: impl AsRef<OsStr>) -> Result<Command> {
    const NEEDS: &str = "--cluster-api needs a network namespace: install util-linux and iproute2, and be root or \
                         allow user namespaces";
    let trial = unshared("true")?.output().context(NEEDS)?;
    ensure!(trial.status.success(), "{NEEDS} ({})", String::from_utf8_lossy(&trial.stderr).trim());
    unshared(program)
}

/// `command`, changed to run in the network of the process `pid`.
pub fn beside(pid: u32, command: Command) -> Result<Command> {
    let differs = |kind| Ok::<_, anyhow::Error>(namespace(&pid.to_string(), kind)? != namespace("self", kind)?);
    if !differs("net")? {
        return Ok(command);
    }
    let mut entering = Command::new("nsenter");
    entering.arg(format!("--target={pid}")).arg("--net");
    if differs("user")? {
        entering.args(["--user", "--preserve-credentials"]);
    }
    entering.arg("--").arg(command.get_program()).args(command.get_args());
    entering.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ok(entering)
}

fn unshared(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new("unshare");
    command.args((!geteuid().is_root()).then_some("--map-root-user"));
    command.args(["--net", "/bin/sh", "-c", ENTER, "sh"]).arg(program).env(OUTER, namespace("self", "net")?);
    Ok(command)
}

fn namespace(process: &str, kind: &str) -> Result<PathBuf> {
    let path = format!("/proc/{process}/ns/{kind}");
    read_link(&path).with_context(|| format!("reading {path}"))
}
