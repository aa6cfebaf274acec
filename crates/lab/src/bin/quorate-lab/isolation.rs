//! Runs `up` again in a private network, and ties the lives of the two processes together.
//!
//! The inner process's standard input is a pipe that closes when the outer one ends, however it does. Its standard
//! output is the socket on which the halves of the relay talk.

use std::io::{stdin, stdout};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail};
use quorate_lab::network::{self, relay};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

/// Dropping it stops the lab, and waits until that has cleaned up.
struct Inner(Child);

impl Drop for Inner {
    fn drop(&mut self) {
        // This closes the child's standard input first.
        self.0.wait().ok();
    }
}

pub async fn run_inside(dir: &Path) -> Result<()> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let mut command = network::private_command(std::env::current_exe()?)?;
    command.args(std::env::args_os().skip(1)).arg("--inside").stdin(Stdio::piped()).stdout(OwnedFd::from(theirs));
    let mut inner = Inner(command.spawn().context("starting unshare")?);
    // It holds a copy of the inner end, which would keep the socket open.
    drop(command);

    relay::outside(dir, stream(ours.into())?).await?;
    let status = inner.0.wait()?;
    match status.code() {
        Some(0) => Ok(()),
        // The lab has said what went wrong.
        Some(code) => std::process::exit(code),
        None => bail!("the lab has ended ({status})"),
    }
}

pub async fn outside_has_ended() -> Result<()> {
    let mut input = pipe::Receiver::from_owned_fd(stdin().as_fd().try_clone_to_owned()?)?;
    Ok(input.read_to_end(&mut Vec::new()).await.map(drop)?)
}

pub fn way_out() -> Result<UnixStream> {
    stream(stdout().as_fd().try_clone_to_owned()?)
}

fn stream(socket: OwnedFd) -> Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(socket);
    socket.set_nonblocking(true)?;
    Ok(UnixStream::from_std(socket)?)
}
