//! Builds kube's client on our own sockets. The stock one leaves Nagle's algorithm on, which stalls each exchange
//! in a tunnel, repeats creates that time out, and has no place for a [`Gate`].

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Request, Response, Uri, header};
use hyper::body::Incoming;
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use quorate_api::text;
use rustls::client::Resumption;
use tokio::sync::Semaphore;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::gate::{Gate, GatedStream};
use crate::renewing::Renewing;

const USER_AGENT: &str = concat!("quorate/", env!("CARGO_PKG_VERSION"));
/// rustls keeps 8 for each server, and sets room aside for all. There is one server here.
const TLS_SESSIONS: usize = 24;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("its certificates or credentials cannot be used: {}", text::root_cause(.0))]
    Credentials(Box<kube::Error>),
    #[error("its proxy is not an http:// address, the only kind supported")]
    Proxy,
    #[error("its tls-server-name is no host name")]
    ServerName,
}

impl From<kube::Error> for ClientError {
    fn from(error: kube::Error) -> ClientError {
        ClientError::Credentials(Box::new(error))
    }
}

/// A client with a connection for each request that is under way.
pub fn client(config: kube::Config, gate: &Gate) -> Result<kube::Client, ClientError> {
    Server::new(config, gate)?.client()
}

type Sockets = BoxCloneSyncService<Uri, TokioIo<GatedStream>, std::io::Error>;
type Pool = hyper_util::client::legacy::Client<HttpsConnector<Sockets>, Body>;

/// One API server, and the credentials for it. Its clients share their keys and TLS sessions.
pub struct Server {
    config: kube::Config,
    sockets: Sockets,
    tls: rustls::ClientConfig,
    name: Arc<dyn ResolveServerName + Send + Sync>,
}

impl Server {
    pub fn new(mut config: kube::Config, gate: &Gate) -> Result<Server, ClientError> {
        config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
        let mut tls = config.rustls_client_config()?;
        tls.resumption = Resumption::in_memory_sessions(TLS_SESSIONS);
        // These are in `tls` now.
        let auth = &mut config.auth_info;
        (auth.client_certificate_data, auth.client_key_data, config.root_cert) = (None, None, None);
        let name: Arc<dyn ResolveServerName + Send + Sync> = match config.tls_server_name.clone() {
            Some(name) => Arc::new(FixedServerNameResolver::new(name.try_into().map_err(|_| ClientError::ServerName)?)),
            None => Arc::new(DefaultServerNameResolver::default()),
        };
        let proxy = config.proxy_url.as_ref().map(through_proxy).transpose()?;
        Ok(Server { sockets: sockets(proxy, gate.clone()), config, tls, name })
    }

    /// A client with a connection for each request that is under way. Only such a one can open a tunnel.
    pub fn client(&self) -> Result<kube::Client, ClientError> {
        let pool = pool(self.connector(&[b"http/1.1"]));
        self.with_credentials(pool.map_err(BoxError::from))
    }

    /// A client whose requests and watches share one connection, if the server speaks HTTP/2. It goes on with another
    /// when a request has had no answer for `patience`, or the server calls itself unwell.
    pub fn multiplexed_client(&self, patience: Duration) -> Result<kube::Client, ClientError> {
        let connector = self.connector(&[b"h2", b"http/1.1"]);
        let open = move || (pool(connector.clone()), Arc::new(Semaphore::new(1)));
        let renewing = Arc::new(Renewing::new(patience, open));
        self.with_credentials(tower::service_fn(move |request| {
            let ((pool, first_turn), ticket) = renewing.pool();
            async move {
                // Until one answer has shown the protocol, the pool would open a connection for each request.
                let scout = first_turn.acquire().await;
                let response = pool.request(request).await?;
                first_turn.close();
                drop(scout);
                ticket.answered(!response.status().is_server_error());
                Ok(response)
            }
        }))
    }

    fn connector(&self, protocols: &[&[u8]]) -> HttpsConnector<Sockets> {
        let mut tls = self.tls.clone();
        tls.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        HttpsConnector::new(self.sockets.clone(), tls, false, self.name.clone())
    }

    fn with_credentials<S>(&self, service: S) -> Result<kube::Client, ClientError>
    where
        S: tower::Service<Request<Body>, Response = Response<Incoming>, Error = BoxError> + Clone + Send + 'static,
        S::Future: Send,
    {
        let service = ServiceBuilder::new()
            .layer(self.config.base_uri_layer())
            .option_layer(self.config.auth_layer()?)
            .layer(self.config.extra_headers_layer()?)
            .service(service);
        Ok(kube::Client::new(service, self.config.default_namespace.clone()))
    }
}

fn pool(connector: HttpsConnector<Sockets>) -> Pool {
    hyper_util::client::legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector)
}

fn sockets(proxy: Option<Tunnel<HttpConnector>>, gate: Gate) -> Sockets {
    let sockets = tower::service_fn(move |server: Uri| {
        let (proxy, gate) = (proxy.clone(), gate.clone());
        async move {
            gate.pass()?;
            let socket = match proxy {
                Some(proxy) => proxy.oneshot(server).await?,
                None => tcp().oneshot(server).await?,
            };
            Ok::<_, BoxError>(TokioIo::new(GatedStream { stream: socket.into_inner(), gate }))
        }
    });
    BoxCloneSyncService::new(sockets.map_err(std::io::Error::other))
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
