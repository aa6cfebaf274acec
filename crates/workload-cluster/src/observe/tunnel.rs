//! A byte stream to a port of a static pod, through the API server and the kubelet.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, Portforwarder};
use quorate_transport::CallError;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

use super::OnChange;

pub(super) struct Tunnel {
    stream: DuplexStream,
    forwarder: Portforwarder,
    pub(super) on_close: OnClose,
}

/// Called, if it has been set, when the far end closes the tunnel.
pub(super) type OnClose = Arc<OnceLock<OnChange>>;

impl Tunnel {
    pub(super) async fn open(client: &kube::Client, pod: &str, port: u16) -> Result<Tunnel, CallError> {
        let mut forwarder = Api::<Pod>::namespaced(client.clone(), "kube-system").portforward(pod, &[port]).await?;
        // The kubelet reports a refused connection here. With nobody listening, the report ends the tunnel.
        drop(forwarder.take_error(port));
        let Some(stream) = forwarder.take_stream(port) else {
            forwarder.abort();
            return Err(CallError::Unreadable("the tunnel has no stream".to_owned()));
        };
        Ok(Tunnel { stream, forwarder, on_close: OnClose::default() })
    }
}

/// kube's forwarding task would outlive the stream.
impl Drop for Tunnel {
    fn drop(&mut self) {
        self.forwarder.abort();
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
