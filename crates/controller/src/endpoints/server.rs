//! A small HTTP/1.1 server that any Pod can reach, so its connections are bounded in number, size and time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

/// One more connection closes the oldest. If it had to wait instead, idle connections could block the liveness probe.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Leaves room for a token that lists many groups.
const MAX_HEADER_BYTES: usize = 64 << 10;
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// Answers one request on each connection. Dropping the future closes them all.
pub(super) async fn serve<F>(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    answer: impl Fn(Request<()>) -> F + Send + Sync + 'static,
) -> Infallible
where
    F: Future<Output = Response<String>> + Send + 'static,
{
    let (answer, mut connections) = (Arc::new(answer), VecDeque::<AbortOnDropHandle<()>>::new());
    loop {
        let (socket, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("A connection for the probes or the metrics cannot be accepted: {error}");
                // Out of file descriptors, most likely: trying again at once would spin.
                tokio::time::sleep(Duration::from_millis(500)).await;
                continue;
            }
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front();
        }
        let (tls, answer) = (tls.clone(), answer.clone());
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
            let outcome = tokio::time::timeout(CONNECTION_TIMEOUT, connection(socket, tls, &*answer)).await;
            if let Err(error) = outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                tracing::debug!("The connection from {peer} failed: {error}");
            }
        })));
    }
}

async fn connection<F: Future<Output = Response<String>>>(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    answer: impl Fn(Request<()>) -> F,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let Some(tls) = tls else { return exchange(socket, answer).await };
    let mut first = [0];
    socket.peek(&mut first).await?;
    if first == [TLS_HANDSHAKE] {
        return exchange(tls.accept(socket).await?, answer).await;
    }
    let hint = "this port serves HTTPS: use https:// with a token, or run Quorate with --insecure-diagnostics";
    exchange(socket, |_| std::future::ready(text(StatusCode::BAD_REQUEST, hint))).await
}

async fn exchange<F: Future<Output = Response<String>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<()>) -> F,
) -> io::Result<()> {
    let service = service_fn(|request: Request<Incoming>| answer(request.map(drop)).map(Ok::<_, Infallible>));
    let mut http = http1::Builder::new();
    http.keep_alive(false).max_buf_size(MAX_HEADER_BYTES);
    http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

pub(super) fn text(status: StatusCode, line: &str) -> Response<String> {
    let mut response = Response::new(format!("{line}\n"));
    *response.status_mut() = status;
    response
}
