//! Stops all outgoing traffic once this process may no longer act, such as after it has lost the leader Lease.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

/// A check that runs before each write to a socket. While it returns false, no byte is sent, whichever task queued it.
/// That includes the traffic that is tunnelled to etcd.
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

    pub(crate) fn ensure_open(&self) -> io::Result<()> {
        if self.is_open() { Ok(()) } else { Err(io::Error::other("this process may no longer send")) }
    }
}

pub(crate) struct GatedStream {
    pub(crate) stream: TcpStream,
    pub(crate) gate: Gate,
    /// Counts the socket against its server's limit for as long as it is open.
    pub(crate) _permit: OwnedSemaphorePermit,
}

impl AsyncRead for GatedStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for GatedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.gate.ensure_open()?;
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::Call;

    /// An upgraded connection, such as a tunnel to etcd, is this same socket.
    #[tokio::test]
    async fn no_byte_leaves_a_connection_that_was_opened_before_the_gate_shut() {
        static IS_OPEN: AtomicBool = AtomicBool::new(true);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let client = crate::client(config, &Gate::open_while(|| IS_OPEN.load(Ordering::SeqCst))).unwrap();
        let sending = async move {
            assert!(Call::to("/before").send::<u8>(&client).await.is_ok());
            IS_OPEN.store(false, Ordering::SeqCst);
            assert!(Call::to("/after").send::<u8>(&client).await.is_err());
        };
        let receiving = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(socket.read_u8().await.unwrap());
            }
            socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n7").await.unwrap();
            socket.read(&mut [0; 1]).await.unwrap()
        };
        assert_eq!(tokio::join!(sending, receiving).1, 0);
    }
}
