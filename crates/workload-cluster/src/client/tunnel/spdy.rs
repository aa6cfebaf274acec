//! As much of SPDY/3.1 as one forwarded port needs: two streams, and no flow control, which Kubernetes ignores too.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use http::{HeaderValue, Method, header};
use hyper_util::rt::TokioIo;
use quorate_api::text;
use quorate_transport::{Call, CallError, Reply};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Decoder, Encoder, Framed};

use super::{BUFFER, CHUNK, Port};
use crate::client::limits::TUNNEL_FRAME_BYTES;

const ERROR_STREAM: u32 = 1;
const DATA_STREAM: u32 = 3;
const HEADER: usize = 8;

/// The first word of each control frame: its mark, the version and the type.
mod control {
    pub(super) const SYN_STREAM: u32 = 0x8003_0001;
    pub(super) const SYN_REPLY: u32 = 0x8003_0002;
    pub(super) const RST_STREAM: u32 = 0x8003_0003;
    pub(super) const PING: u32 = 0x8003_0006;
    pub(super) const GOAWAY: u32 = 0x8003_0007;
}

pub(super) async fn forward(client: &kube::Client, call: Call, port: u16) -> Result<impl Port + use<>, CallError> {
    let mut request = call.to_request()?;
    *request.method_mut() = Method::POST;
    let headers = request.headers_mut();
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("SPDY/3.1"));
    headers.insert("x-stream-protocol-version", HeaderValue::from_static("portforward.k8s.io"));
    let mut spdy = Spdy::new(TokioIo::new(Reply::upgrade(request, client).await?));
    spdy.open_streams(port).await.map_err(|error| CallError::Unreachable(text::root_cause(&error)))?;
    Ok(spdy)
}

struct Frame {
    /// One of [`control`], or a data frame's stream.
    head: u32,
    is_last: bool,
    body: Bytes,
}

impl Frame {
    /// Nothing can follow on the data stream. The error stream speaks only to say that the port cannot be reached.
    fn ends_tunnel(&self) -> bool {
        match self.head {
            control::GOAWAY => true,
            control::RST_STREAM => self.body.starts_with(&DATA_STREAM.to_be_bytes()),
            ERROR_STREAM => !self.body.is_empty(),
            DATA_STREAM => self.is_last,
            _ => false,
        }
    }
}

struct Codec;

impl Decoder for Codec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, received: &mut BytesMut) -> io::Result<Option<Frame>> {
        let Some(mut header) = received.get(..HEADER) else { return Ok(None) };
        let (head, flags_and_length) = (header.get_u32(), header.get_u32());
        let length = HEADER + (flags_and_length & 0x00ff_ffff) as usize;
        if length > TUNNEL_FRAME_BYTES {
            return Err(io::Error::other("a frame of the port-forward is too large"));
        }
        let is_last = flags_and_length & 0x0100_0000 != 0;
        Ok((received.len() >= length).then(|| Frame {
            head,
            is_last,
            body: received.split_to(length).freeze().slice(HEADER..),
        }))
    }
}

impl Encoder<(u32, &[u8])> for Codec {
    type Error = io::Error;

    fn encode(&mut self, (head, body): (u32, &[u8]), out: &mut BytesMut) -> io::Result<()> {
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        out.put_u32(head);
        out.put_u32(length);
        out.put_slice(body);
        Ok(())
    }
}

/// Headers must be a zlib stream, but it need not compress: each block is stored as it is, and then flushed.
fn syn_stream(id: u32, kind: &str, port: u16) -> io::Result<Vec<u8>> {
    let port = port.to_string();
    let mut headers = 3_u32.to_be_bytes().to_vec();
    for text in ["streamtype", kind, "port", &port, "requestid", "0"] {
        headers.extend(u32::try_from(text.len()).map_err(io::Error::other)?.to_be_bytes());
        headers.extend(text.as_bytes());
    }
    let length = u16::try_from(headers.len()).map_err(io::Error::other)?;
    let zlib_start: &[u8] = if id == ERROR_STREAM { &[0x78, 0x01] } else { &[] };
    let (no_parent_or_priority, stored, flush) = ([0; 6], [0], [0, 0, 0, 0xff, 0xff]);
    Ok([
        &id.to_be_bytes()[..],
        &no_parent_or_priority,
        zlib_start,
        &stored,
        &length.to_le_bytes(),
        &(!length).to_le_bytes(),
        &headers,
        &flush,
    ]
    .concat())
}

struct Spdy<W> {
    frames: Framed<W, Codec>,
    /// What the server sent on the streams before it had replied to both.
    early: VecDeque<Frame>,
    has_ended: bool,
}

impl<W: AsyncRead + AsyncWrite + Unpin> Spdy<W> {
    fn new(wire: W) -> Spdy<W> {
        let mut frames = Framed::with_capacity(wire, Codec, BUFFER);
        frames.set_backpressure_boundary(CHUNK);
        Spdy { frames, early: VecDeque::new(), has_ended: false }
    }

    /// The server drops data that it gets before its reply.
    async fn open_streams(&mut self, port: u16) -> io::Result<()> {
        for (id, kind) in [(ERROR_STREAM, "error"), (DATA_STREAM, "data")] {
            self.frames.send((control::SYN_STREAM, &syn_stream(id, kind, port)?[..])).await?;
            loop {
                match self.frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)?? {
                    Frame { head: control::SYN_REPLY, .. } => break,
                    Frame { head: control::RST_STREAM | control::GOAWAY, .. } => {
                        return Err(io::Error::other("the port-forward was refused"));
                    }
                    _ if self.early.len() > 8 => return Err(io::Error::other("the port-forward got no reply")),
                    other => self.early.push_back(other),
                }
            }
        }
        Ok(())
    }

    fn poll_queue(&mut self, cx: &mut Context<'_>, head: u32, body: &[u8]) -> Poll<io::Result<()>> {
        ready!(SinkExt::<(u32, &[u8])>::poll_ready_unpin(&mut self.frames, cx))?;
        Poll::Ready(self.frames.start_send_unpin((head, body)))
    }
}

impl<W: AsyncRead + AsyncWrite + Unpin + Send> Port for Spdy<W> {
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        while !self.has_ended {
            let frame = match self.early.pop_front() {
                Some(frame) => frame,
                None => match ready!(self.frames.poll_next_unpin(cx)) {
                    Some(Ok(frame)) => frame,
                    Some(Err(error)) => {
                        tracing::debug!("A port-forward broke off: {error}");
                        break;
                    }
                    None => break,
                },
            };
            self.has_ended = frame.ends_tunnel();
            match frame.head {
                DATA_STREAM => return Poll::Ready(Some(frame.body)),
                // If the send buffer is full, the server is not reading, so the reply to its ping can be dropped.
                control::PING => drop((self.poll_queue(cx, control::PING, &frame.body), self.poll_flush(cx))),
                _ => {}
            }
        }
        Poll::Ready(None)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<()>> {
        self.poll_queue(cx, DATA_STREAM, data)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        SinkExt::<(u32, &[u8])>::poll_flush_unpin(&mut self.frames, cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::client::tunnel::Tunnel;

    #[tokio::test]
    async fn data_passes_pings_are_answered_and_a_report_on_the_error_stream_ends_the_tunnel() {
        let (wire, far) = tokio::io::duplex(CHUNK);
        let (mut server, mut tunnel) = (Framed::new(far, Codec), Tunnel::new(Spdy::new(wire)));
        let long = "long".repeat(CHUNK);
        let serving = async {
            let frame = server.next().await.unwrap().unwrap();
            assert_eq!((frame.head, &frame.body[..]), (DATA_STREAM, &b"out"[..]));
            server.send((control::PING, &[0, 0, 0, 2][..])).await.unwrap();
            assert_eq!(server.next().await.unwrap().unwrap().body[..], [0, 0, 0, 2]);
            let frames = [(ERROR_STREAM, ""), (DATA_STREAM, "in"), (DATA_STREAM, ""), (DATA_STREAM, &long)];
            for (head, body) in frames.into_iter().chain([(ERROR_STREAM, "refused"), (DATA_STREAM, "late")]) {
                server.feed((head, body.as_bytes())).await.unwrap();
            }
            SinkExt::<(u32, &[u8])>::flush(&mut server).await.unwrap();
        };
        let using = async {
            tunnel.write_all(b"out").await.unwrap();
            tunnel.flush().await.unwrap();
            let mut received = String::new();
            tunnel.read_to_string(&mut received).await.unwrap();
            received
        };
        assert_eq!(tokio::join!(serving, using).1, format!("in{long}"));
    }
}
