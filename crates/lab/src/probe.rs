//! HTTP health checks.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::process::Process;

const TIMEOUT: Duration = Duration::from_secs(3);
const STARTUP_DEADLINE: Duration = Duration::from_mins(2);
/// A starting process has no way to announce that it is ready, so it is asked this often.
pub(crate) const STARTUP_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) enum Probe {
    Http(SocketAddr, &'static str),
    Https(kube::Client, &'static str),
}

impl Probe {
    pub async fn passes(&self) -> bool {
        matches!(timeout(TIMEOUT, self.ask()).await, Ok(Ok(true)))
    }

    /// Waits until the probe passes. If `process` ends first, the error quotes its log.
    pub async fn wait_for_start(&self, name: &str, process: &Process) -> Result<()> {
        let passing = async {
            while !self.passes().await {
                sleep(STARTUP_PERIOD).await;
            }
        };
        tokio::select! {
            () = passing => Ok(()),
            status = process.exited() => bail!("{name} ended ({status}); {}", process.last_words()),
            () = sleep(STARTUP_DEADLINE) => bail!("{name} is not ready after {STARTUP_DEADLINE:?}; {}", process.last_words()),
        }
    }

    async fn ask(&self) -> Result<bool> {
        match self {
            Self::Http(address, path) => Ok(get(*address, path).await?.is_some()),
            Self::Https(client, path) => {
                Ok(client.request_text(http::Request::get(*path).body(Vec::new())?).await.is_ok())
            }
        }
    }
}

/// The body of the answer, if its status is 200.
pub(crate) async fn get(address: SocketAddr, path: &str) -> Result<Option<String>> {
    let mut stream = TcpStream::connect(address).await?;
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    let head_and_body = reply.split_once("\r\n\r\n").filter(|(head, _)| head.starts_with("HTTP/1.1 200"));
    Ok(head_and_body.map(|(_, body)| body.to_owned()))
}
