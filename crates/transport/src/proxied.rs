//! Opens a connection through a proxy, by HTTP's CONNECT or by SOCKS5.

use std::time::Duration;

use http::{Request, StatusCode, Uri, header};
use http_body_util::Empty;
use hyper_util::client::legacy::connect::proxy::SocksV5;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use quorate_api::text;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tower::{BoxError, ServiceExt};

use crate::sockets::tcp;

const SOCKS_PORT: u16 = 1080;
/// An unreachable cluster is retried many times a second. With a wrong password, that could lock the proxy account.
const PAUSE_AFTER_REFUSED_LOGIN: Duration = Duration::from_mins(1);

type Socket = TokioIo<TcpStream>;

pub(crate) struct Proxy {
    settings: Intercept,
    /// When it last refused our login, and how.
    refusal: Mutex<Option<(Instant, String)>>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}: check the user and password in the proxy's URL")]
    Login(String),
    #[error("{}", text::root_cause(.0.as_ref()))]
    Other(#[from] BoxError),
}

impl Proxy {
    pub(crate) fn new(settings: Intercept) -> Proxy {
        Proxy { settings, refusal: Mutex::default() }
    }

    /// The error starts with the word `proxy` and its address, without the login.
    pub(crate) async fn connect(&self, server: Uri) -> Result<Socket, String> {
        if let Some((_, refusal)) =
            self.refusal.lock().as_ref().filter(|(at, _)| at.elapsed() < PAUSE_AFTER_REFUSED_LOGIN)
        {
            return Err(refusal.clone());
        }
        let is_http = self.settings.uri().scheme_str() == Some("http");
        let outcome = if is_http { self.by_connect(&server).await } else { self.by_socks(server).await };
        outcome.map_err(|failure| {
            let address = self.settings.uri().authority().map_or("", http::uri::Authority::as_str);
            let message = format!("proxy {address}: {failure}");
            if matches!(failure, Failure::Login(_)) {
                *self.refusal.lock() = Some((Instant::now(), message.clone()));
            }
            message
        })
    }

    /// hyper-util's own tunnel does not tell the status with which the proxy refused.
    async fn by_connect(&self, server: &Uri) -> Result<Socket, Failure> {
        let target = format!("{}:{}", server.host().unwrap_or_default(), server.port_u16().unwrap_or(443));
        let mut request = Request::connect(&target).header(header::HOST, &target);
        if let Some(login) = self.settings.basic_auth() {
            request = request.header(header::PROXY_AUTHORIZATION, login);
        }
        let request = request.body(Empty::<bytes::Bytes>::new()).map_err(BoxError::from)?;
        let socket = tcp().oneshot(self.settings.uri().clone()).await.map_err(BoxError::from)?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.map_err(BoxError::from)?;
        let exchange = async {
            let response = sender.send_request(request).await.map_err(BoxError::from)?;
            match response.status() {
                status @ (StatusCode::UNAUTHORIZED | StatusCode::PROXY_AUTHENTICATION_REQUIRED) => {
                    Err(Failure::Login(format!("it answered {status}")))
                }
                status if !status.is_success() => Err(Failure::Other(format!("it answered {status}").into())),
                _ => Ok(hyper::upgrade::on(response).await.map_err(BoxError::from)?),
            }
        };
        // The connection must be driven meanwhile. If it fails, so does the exchange, with the same cause.
        let driving = async { Ok(connection.with_upgrades().await) };
        let (upgraded, _) = tokio::try_join!(exchange, driving)?;
        // The client speaks first in TLS and in HTTP, so nothing has been read ahead.
        let parts = upgraded.downcast::<Socket>().map_err(|_| BoxError::from("its connection cannot be taken over"))?;
        Ok(parts.io)
    }

    async fn by_socks(&self, server: Uri) -> Result<Socket, Failure> {
        let proxy = self.settings.uri();
        let address =
            format!("socks5://{}:{}", proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(SOCKS_PORT));
        let mut socks = SocksV5::new(address.parse().map_err(BoxError::from)?, tcp());
        if let Some((user, password)) = self.settings.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        // hyper-util does not export the type of this error, so only its text tells the cases apart.
        socks.oneshot(server).await.map_err(|error| match error.to_string() {
            text if text.contains("authentication") || text.contains("credentials") => {
                Failure::Login("it does not accept the login, or the lack of one".to_owned())
            }
            text if text.contains("underlying connection") => Failure::Other("it cannot be connected to".into()),
            text => Failure::Other(text.into()),
        })
    }
}
