//! One forwarded port over a WebSocket. Each message begins with its channel, and the first of each is the port.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::{HeaderValue, header};
use hyper_util::rt::TokioIo;
use quorate_transport::{Call, CallError, Reply};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::{BUFFER, CHUNK, Port};
use crate::client::limits::TUNNEL_FRAME_BYTES;

const DATA_CHANNEL: u8 = 0;

struct WebSocket<W> {
    messages: WebSocketStream<W>,
    /// Whether the data channel and the error channel have named their port.
    has_greeted: [bool; 2],
}

pub(super) async fn forward(client: &kube::Client, call: Call, port: u16) -> Result<impl Port + use<>, CallError> {
    let mut request = call.with("ports", &port.to_string()).to_request()?;
    let key = HeaderValue::try_from(generate_key()).map_err(|error| CallError::Unreachable(error.to_string()))?;
    request.headers_mut().extend([
        (header::CONNECTION, HeaderValue::from_static("Upgrade")),
        (header::UPGRADE, HeaderValue::from_static("websocket")),
        (header::SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13")),
        (header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("v4.channel.k8s.io")),
        (header::SEC_WEBSOCKET_KEY, key),
    ]);
    // kube's own handshake reads a refusal of any size, and its stream keeps 128 KiB for each tunnel.
    Ok(WebSocket::new(TokioIo::new(Reply::upgrade(request, client).await?)).await)
}

impl<W: AsyncRead + AsyncWrite + Unpin> WebSocket<W> {
    async fn new(wire: W) -> WebSocket<W> {
        let config = WebSocketConfig::default()
            .read_buffer_size(4 * BUFFER)
            .write_buffer_size(CHUNK)
            .max_frame_size(Some(TUNNEL_FRAME_BYTES))
            .max_message_size(Some(TUNNEL_FRAME_BYTES));
        let messages = WebSocketStream::from_raw_socket(wire, Role::Client, Some(config)).await;
        WebSocket { messages, has_greeted: [false; 2] }
    }
}

impl<W: AsyncRead + AsyncWrite + Unpin + Send> Port for WebSocket<W> {
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        loop {
            let message = match ready!(self.messages.poll_next_unpin(cx)) {
                Some(Ok(Message::Binary(message))) => message,
                None | Some(Ok(Message::Close(_))) => return Poll::Ready(None),
                Some(Err(error)) => {
                    tracing::debug!("A port-forward broke off: {error}");
                    return Poll::Ready(None);
                }
                Some(Ok(_)) => continue,
            };
            let Some((&channel, [_, ..])) = message.split_first() else { continue };
            let is_greeting =
                self.has_greeted.get_mut(usize::from(channel)).is_some_and(|it| !std::mem::replace(it, true));
            if !is_greeting {
                // The error channel speaks only to say that the port cannot be reached.
                return Poll::Ready((channel == DATA_CHANNEL).then(|| message.slice(1..)));
            }
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<()>> {
        ready!(self.messages.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        let message = Message::binary([&[DATA_CHANNEL], data].concat());
        Poll::Ready(self.messages.start_send_unpin(message).map_err(io::Error::other))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_flush_unpin(cx).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::client::tunnel::Tunnel;

    #[tokio::test]
    async fn data_passes_without_the_greetings_and_a_report_on_the_error_channel_ends_the_tunnel() {
        let (wire, far) = tokio::io::duplex(4 * CHUNK);
        let mut server = WebSocketStream::from_raw_socket(far, Role::Server, None).await;
        let mut tunnel = Tunnel::new(WebSocket::new(wire).await);
        tunnel.write_all(b"out").await.unwrap();
        tunnel.flush().await.unwrap();
        assert_eq!(server.next().await.unwrap().unwrap(), Message::binary(&b"\0out"[..]));
        let long = "long".repeat(2 * BUFFER);
        for message in ["\0K\t", "\u{1}K\t", "\0", "\0in", &format!("\0{long}"), "\u{1}refused", "\0late"] {
            server.send(Message::binary(message.to_owned())).await.unwrap();
        }
        let mut received = String::new();
        tunnel.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, format!("in{long}"));
    }
}
