//! A byte stream to a port of a static pod, through the API server and the kubelet.

mod spdy;
mod websocket;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use quorate_transport::{Call, CallError, Server};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The initial buffer size, which fits a probe's messages. A buffer grows for larger ones.
const BUFFER: usize = 1 << 10;
/// The most that goes into one frame.
const CHUNK: usize = 16 << 10;

/// A forwarded port, in the frames of some protocol. It has no task of its own: whoever reads it drives it.
trait Port: Send {
    /// `None` once nothing more can come, for whatever reason.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>>;
    /// Queues all of `data`, or none.
    fn poll_send(&mut self, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<()>>;
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;
}

pub(crate) struct Tunnel {
    /// `None` once the far end has closed it.
    port: Option<Box<dyn Port>>,
    unread: Bytes,
}

/// Opens port-forwards to one cluster's static pods. Falls back from WebSocket to SPDY, because some proxies support
/// only that.
#[derive(Clone)]
pub(crate) struct Tunnels {
    pub(crate) server: Arc<Server>,
    /// Whether SPDY was the last protocol to work. That protocol is tried first.
    prefers_spdy: Arc<AtomicBool>,
}

impl Tunnels {
    pub(crate) fn new(server: Arc<Server>) -> Tunnels {
        Tunnels { server, prefers_spdy: Arc::default() }
    }

    pub(crate) async fn open(&self, pod: &str, port: u16) -> Result<Tunnel, CallError> {
        // The upgrade to a tunnel consumes the HTTP connection, so there is nothing to gain from reusing a client.
        let client = self.server.client().map_err(|error| CallError::Unreachable(error.to_string()))?;
        let call = || Call::to("/api/v1/namespaces/kube-system/pods").at(pod).at("portforward").of_any_type();
        let by = async |spdy| {
            if spdy {
                spdy::forward(&client, call(), port).await.map(Tunnel::new)
            } else {
                websocket::forward(&client, call(), port).await.map(Tunnel::new)
            }
        };
        let preferred = self.prefers_spdy.load(Ordering::Relaxed);
        let refusal = match by(preferred).await {
            Err(refusal) if refusal.code() != Some(404) => refusal,
            outcome => return outcome,
        };
        let tunnel = by(!preferred).await.map_err(|_| refusal)?;
        self.prefers_spdy.store(!preferred, Ordering::Relaxed);
        Ok(tunnel)
    }
}

impl Tunnel {
    fn new(port: impl Port + 'static) -> Tunnel {
        Tunnel { port: Some(Box::new(port)), unread: Bytes::new() }
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(port) = &mut self.port else { return Poll::Ready(Ok(())) };
            match ready!(port.poll_receive(cx)) {
                Some(data) => self.unread = data,
                None => self.port = None,
            }
        }
        let length = self.unread.len().min(buf.remaining());
        // Letting go of the last piece frees the port's buffer for the next frame.
        let data =
            if length < self.unread.len() { self.unread.split_to(length) } else { std::mem::take(&mut self.unread) };
        buf.put_slice(&data);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let Some(port) = &mut self.port else { return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())) };
        let chunk = buf.get(..CHUNK).unwrap_or(buf);
        port.poll_send(cx, chunk).map_ok(|()| chunk.len())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.port.as_mut().map_or(Poll::Ready(Ok(())), |port| port.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
