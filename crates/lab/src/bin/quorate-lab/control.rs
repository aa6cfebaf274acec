//! How `fault`, `link` and `etcdctl` reach a running lab: one line of JSON each way, over a socket in its folder.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use quorate_lab::{Fault, Lab, Nodes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::link::{Links, Settings};

#[derive(Serialize, Deserialize)]
pub enum Request {
    Fault { machine: String, kind: Fault, clear: bool },
    Link(Settings),
    Etcdctl { machine: String },
}

pub fn listen(dir: &Path) -> Result<UnixListener> {
    Ok(UnixListener::bind(socket_path(&File::open(dir)?))?)
}

pub async fn serve(lab: &Lab, nodes: Nodes, links: &Links, listener: UnixListener) -> Result<()> {
    let mut callers = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => callers.push(answer(lab, nodes, links, accepted?.0)),
            // A caller that hangs up early is no concern of the lab's.
            Some(_) = callers.next() => {}
        }
    }
}

pub async fn ask<T: DeserializeOwned>(dir: &Path, request: &Request) -> Result<T> {
    let connecting = async {
        let folder = File::open(dir)?;
        UnixStream::connect(socket_path(&folder)).await
    };
    let mut stream = connecting.await.map_err(|_| {
        anyhow!("--dir: no lab is running in {0}; start one with: hack/lab up --dir {0}", dir.display())
    })?;
    send(&mut stream, request).await?;
    receive::<Result<T, String>>(&mut stream).await.context("the lab did not answer")?.map_err(|cause| anyhow!(cause))
}

async fn answer(lab: &Lab, nodes: Nodes, links: &Links, mut stream: UnixStream) -> Result<()> {
    let outcome = match receive(&mut stream).await? {
        Request::Link(settings) => links.apply(lab, &settings).await.map(Value::from),
        _ if nodes == Nodes::InMemory => {
            Err(anyhow!("in-memory nodes have no faults and no real etcd; start the lab with --nodes process"))
        }
        Request::Fault { machine, kind, clear: false } => lab.inject(&machine, kind).await.map(|()| Value::Null),
        Request::Fault { machine, kind, clear: true } => lab.clear(&machine, kind).await.map(|()| Value::Null),
        Request::Etcdctl { machine } => lab.etcdctl(&machine).map(|it| json!([std::process::id(), it])),
    };
    send(&mut stream, &outcome.map_err(|error| format!("{error:#}"))).await
}

/// A socket's path has room for about 100 bytes, so it goes through the folder's descriptor.
fn socket_path(folder: &File) -> String {
    format!("/proc/self/fd/{}/state/control.sock", folder.as_raw_fd())
}

async fn send(stream: &mut UnixStream, message: &impl Serialize) -> Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    Ok(stream.write_all(line.as_bytes()).await?)
}

async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> Result<T> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}
