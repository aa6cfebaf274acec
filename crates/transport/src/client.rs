//! Builds kube's client on our own sockets. The stock one leaves Nagle's algorithm on, which stalls each exchange
//! in a tunnel, repeats creates that time out, and has no place for a [`Gate`].

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Uri, header};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use quorate_api::text;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::gate::{Gate, GatedStream};

const USER_AGENT: &str = concat!("quorate/", env!("CARGO_PKG_VERSION"));

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("its certificates or credentials cannot be used: {}", text::root_cause(.0))]
    Credentials(Box<kube::Error>),
    #[error("its proxy is not an http:// address, the only kind supported")]
    Proxy,
}

pub fn client(mut config: kube::Config, gate: &Gate) -> Result<kube::Client, ClientError> {
    let credentials = |error| ClientError::Credentials(Box::new(error));
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
    let proxy = config.proxy_url.as_ref().map(through_proxy).transpose()?;
    let gate = gate.clone();
    let sockets = tower::service_fn(move |server: Uri| {
        let (proxy, gate) = (proxy.clone(), gate.clone());
        Box::pin(async move {
            gate.pass()?;
            let socket = match proxy {
                Some(proxy) => proxy.oneshot(server).await?,
                None => tcp().oneshot(server).await?,
            };
            Ok::<_, BoxError>(TokioIo::new(GatedStream { stream: socket.into_inner(), gate }))
        })
    });
    let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(
            config
                .rustls_https_connector_with_connector(sockets.map_err(std::io::Error::other))
                .map_err(credentials)?,
        );
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(credentials)?)
        .layer(config.extra_headers_layer().map_err(credentials)?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, config.default_namespace))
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

fn through_proxy(proxy: &Uri) -> Result<Tunnel<HttpConnector>, ClientError> {
    if proxy.scheme_str() != Some("http") {
        return Err(ClientError::Proxy);
    }
    let tunnel = Tunnel::new(proxy.clone(), tcp());
    let Some((login, _)) = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')) else {
        return Ok(tunnel);
    };
    let login: Vec<u8> = percent_encoding::percent_decode_str(login).collect();
    let basic = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login)));
    Ok(tunnel.with_auth(basic.map_err(|_| ClientError::Proxy)?))
}
