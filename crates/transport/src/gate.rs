//! A switch between a process's sockets and the network.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Asked before each write to a socket. While it is shut nothing leaves, whichever task queued it, and that
/// includes what is tunnelled to etcd.
#[derive(Clone)]
pub struct Gate(Arc<dyn Fn() -> bool + Send + Sync>);

impl Gate {
    pub fn open() -> Gate {
        Gate::open_while(|| true)
    }

    pub fn open_while(is_open: impl Fn() -> bool + Send + Sync + 'static) -> Gate {
        Gate(Arc::new(is_open))
    }

    pub fn is_open(&self) -> bool {
        (self.0)()
    }

    pub(crate) fn pass(&self) -> io::Result<()> {
        if self.is_open() { Ok(()) } else { Err(io::Error::other("this process may no longer send")) }
    }
}

pub(crate) struct GatedStream {
    pub(crate) stream: TcpStream,
    pub(crate) gate: Gate,
}

impl AsyncRead for GatedStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for GatedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.gate.pass()?;
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl Connection for GatedStream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
