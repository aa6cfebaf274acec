//! Opens TCP connections to one API server, directly or through its proxy.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use crate::gate::{Gate, GatedStream};

const SOCKS_PORT: u16 = 1080;

pub(crate) type Sockets = BoxCloneSyncService<Uri, TokioIo<GatedStream>, std::io::Error>;

/// At most `limit` of them are open at once.
pub(crate) fn sockets(proxy: Option<Intercept>, gate: Gate, limit: usize) -> Sockets {
    let (proxy, free) = (proxy.map(Arc::new), Arc::new(Semaphore::new(limit)));
    let sockets = tower::service_fn(move |server: Uri| {
        let (proxy, gate, free) = (proxy.clone(), gate.clone(), free.clone());
        async move {
            let permit = free.acquire_owned().await?;
            gate.pass()?;
            let socket = match proxy {
                Some(proxy) => Box::pin(through(&proxy, server)).await.map_err(|cause| {
                    format!("proxy {}: {}", address(&proxy), quorate_api::text::root_cause(cause.as_ref()))
                })?,
                None => tcp().oneshot(server).await?,
            };
            Ok::<_, BoxError>(TokioIo::new(GatedStream { stream: socket.into_inner(), gate, _permit: permit }))
        }
    });
    BoxCloneSyncService::new(sockets.map_err(std::io::Error::other))
}

/// Without the login, which the matcher has taken out of the URL.
fn address(proxy: &Intercept) -> &str {
    proxy.uri().authority().map_or("", http::uri::Authority::as_str)
}

async fn through(proxy: &Intercept, server: Uri) -> Result<TokioIo<TcpStream>, BoxError> {
    if proxy.uri().scheme_str() == Some("http") {
        let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp());
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        return Ok(tunnel.oneshot(server).await?);
    }
    let (host, port) = (proxy.uri().host().unwrap_or_default(), proxy.uri().port_u16().unwrap_or(SOCKS_PORT));
    let mut socks = SocksV5::new(format!("socks5://{host}:{port}").parse()?, tcp());
    if let Some((user, password)) = proxy.raw_auth() {
        socks = socks.with_auth(user.to_owned(), password.to_owned());
    }
    Ok(socks.oneshot(server).await?)
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    // A watch on a host that lost power would otherwise look like a quiet one.
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(3));
    tcp
}
