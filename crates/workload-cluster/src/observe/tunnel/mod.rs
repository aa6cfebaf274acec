//! A byte stream to a port of a static pod, through the API server and the kubelet.

mod spdy;

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use k8s_openapi::api::core::v1::Pod;
use kube::api::Api;
use quorate_transport::CallError;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

use super::OnChange;

pub(super) struct Tunnel {
    stream: DuplexStream,
    /// Ends the task that moves the bytes, which would outlive the stream.
    close: Box<dyn Fn() + Send + Sync>,
    pub(super) on_close: OnClose,
}

/// Called, if it has been set, when the far end closes the tunnel.
pub(super) type OnClose = Arc<OnceLock<OnChange>>;

/// Opens the tunnels of one cluster, by WebSocket or else by SPDY, which is all that some proxies pass.
#[derive(Clone)]
pub(super) struct Tunnels {
    client: kube::Client,
    /// Which worked last, and is tried first.
    prefers_spdy: Arc<AtomicBool>,
}

impl Tunnels {
    pub(super) fn new(client: kube::Client) -> Tunnels {
        Tunnels { client, prefers_spdy: Arc::default() }
    }

    pub(super) async fn open(&self, pod: &str, port: u16) -> Result<Tunnel, CallError> {
        let by = async |spdy| if spdy { self.by_spdy(pod, port).await } else { self.by_websocket(pod, port).await };
        let preferred = self.prefers_spdy.load(Ordering::Relaxed);
        let refusal = match by(preferred).await {
            Err(refusal) if refusal.code() != Some(404) => refusal,
            outcome => return outcome,
        };
        let tunnel = by(!preferred).await.map_err(|_| refusal)?;
        self.prefers_spdy.store(!preferred, Ordering::Relaxed);
        Ok(tunnel)
    }

    async fn by_websocket(&self, pod: &str, port: u16) -> Result<Tunnel, CallError> {
        let mut forwarder =
            Api::<Pod>::namespaced(self.client.clone(), "kube-system").portforward(pod, &[port]).await?;
        // The kubelet reports a refused connection here. With nobody listening, the report ends the tunnel.
        drop(forwarder.take_error(port));
        let Some(stream) = forwarder.take_stream(port) else {
            forwarder.abort();
            return Err(CallError::Unreadable("the tunnel has no stream".to_owned()));
        };
        Ok(Tunnel { stream, close: Box::new(move || forwarder.abort()), on_close: OnClose::default() })
    }

    async fn by_spdy(&self, pod: &str, port: u16) -> Result<Tunnel, CallError> {
        let (stream, forwarder) = spdy::forward(&self.client, pod, port).await?;
        Ok(Tunnel { stream, close: Box::new(move || forwarder.abort()), on_close: OnClose::default() })
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        (self.close)();
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        if let Some(on_close) = self.on_close.get().filter(|_| room > 0 && buf.remaining() == room) {
            on_close();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
