//! As much of SPDY/3.1 as one forwarded port needs: two streams, and no flow control, which Kubernetes ignores too.

use std::io;

use http::{HeaderValue, Method, StatusCode, header};
use hyper_util::rt::TokioIo;
use quorate_api::text;
use quorate_transport::{Call, CallError};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

const ERROR_STREAM: u32 = 1;
const DATA_STREAM: u32 = 3;
const CHUNK: usize = 16 << 10;

/// The first word of each control frame: its mark, the version and the type.
mod control {
    pub(super) const SYN_STREAM: u32 = 0x8003_0001;
    pub(super) const SYN_REPLY: u32 = 0x8003_0002;
    pub(super) const RST_STREAM: u32 = 0x8003_0003;
    pub(super) const PING: u32 = 0x8003_0006;
    pub(super) const GOAWAY: u32 = 0x8003_0007;
}

/// The stream to the port, and the task that serves it until either end closes.
pub(super) async fn forward(
    client: &kube::Client,
    pod: &str,
    port: u16,
) -> Result<(DuplexStream, JoinHandle<()>), CallError> {
    let mut request = Call::to("/api/v1/namespaces/kube-system/pods").at(pod).at("portforward").into_request()?;
    *request.method_mut() = Method::POST;
    let headers = request.headers_mut();
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("SPDY/3.1"));
    headers.insert("x-stream-protocol-version", HeaderValue::from_static("portforward.k8s.io"));
    let response = client.send(request.map(Into::into)).await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(CallError::Unreachable(format!("a port-forward got {}", response.status())));
    }
    let broken = |error: &(dyn std::error::Error + 'static)| CallError::Unreachable(text::root_cause(error));
    let mut wire = BufReader::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(|error| broken(&error))?));
    let early = open_streams(&mut wire, port).await.map_err(|error| broken(&error))?;
    let (near, far) = tokio::io::duplex(4 * CHUNK);
    Ok((near, tokio::spawn(async move { drop(pump(wire, far, early).await) })))
}

struct Frame {
    /// One of [`control`], or a data frame's stream.
    head: u32,
    is_last: bool,
    body: Vec<u8>,
}

impl Frame {
    async fn read(wire: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
        let (head, flags_and_length) = (wire.read_u32().await?, wire.read_u32().await?);
        let mut body = vec![0; (flags_and_length & 0x00ff_ffff) as usize];
        wire.read_exact(&mut body).await?;
        Ok(Frame { head, is_last: flags_and_length & 0x0100_0000 != 0, body })
    }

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

async fn send(wire: &mut (impl AsyncWrite + Unpin), head: u32, body: &[u8]) -> io::Result<()> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    wire.write_all(&[&head.to_be_bytes(), &length.to_be_bytes(), body].concat()).await?;
    wire.flush().await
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

/// The server drops data that it gets before its reply. Returns what it sent on the streams before both replies.
async fn open_streams(wire: &mut (impl AsyncRead + AsyncWrite + Unpin), port: u16) -> io::Result<Vec<Frame>> {
    let mut early = Vec::new();
    for (id, kind) in [(ERROR_STREAM, "error"), (DATA_STREAM, "data")] {
        send(wire, control::SYN_STREAM, &syn_stream(id, kind, port)?).await?;
        loop {
            match Frame::read(wire).await? {
                Frame { head: control::SYN_REPLY, .. } => break,
                Frame { head: control::RST_STREAM | control::GOAWAY, .. } => {
                    return Err(io::Error::other("the port-forward was refused"));
                }
                _ if early.len() > 8 => return Err(io::Error::other("the port-forward got no reply")),
                other => early.push(other),
            }
        }
    }
    Ok(early)
}

async fn pump(wire: impl AsyncRead + AsyncWrite, stream: DuplexStream, early: Vec<Frame>) -> io::Result<()> {
    let ((mut from_wire, to_wire), (mut from_stream, mut to_stream)) =
        (tokio::io::split(wire), tokio::io::split(stream));
    let to_wire = Mutex::new(to_wire);
    let inward = async {
        let mut early = early.into_iter();
        loop {
            let frame = match early.next() {
                Some(frame) => frame,
                None => Frame::read(&mut from_wire).await?,
            };
            match frame.head {
                DATA_STREAM => to_stream.write_all(&frame.body).await?,
                control::PING => send(&mut *to_wire.lock().await, control::PING, &frame.body).await?,
                _ => {}
            }
            if frame.ends_tunnel() {
                return Ok(());
            }
        }
    };
    let outward = async {
        let mut chunk = Vec::with_capacity(CHUNK);
        while from_stream.read_buf(&mut chunk).await? > 0 {
            send(&mut *to_wire.lock().await, DATA_STREAM, &chunk).await?;
            chunk.clear();
        }
        Ok(())
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn data_passes_pings_are_answered_and_a_report_on_the_error_stream_ends_the_tunnel() {
        let ((wire, mut server), (mut near, far)) = (tokio::io::duplex(CHUNK), tokio::io::duplex(CHUNK));
        let serving = async {
            near.write_all(b"out").await.unwrap();
            let frame = Frame::read(&mut server).await.unwrap();
            assert_eq!((frame.head, &frame.body[..]), (DATA_STREAM, &b"out"[..]));
            send(&mut server, control::PING, &[0, 0, 0, 2]).await.unwrap();
            assert_eq!(Frame::read(&mut server).await.unwrap().body, [0, 0, 0, 2]);
            for (head, body) in
                [(ERROR_STREAM, ""), (DATA_STREAM, "in"), (ERROR_STREAM, "refused"), (DATA_STREAM, "late")]
            {
                send(&mut server, head, body.as_bytes()).await.unwrap();
            }
            let mut received = String::new();
            near.read_to_string(&mut received).await.unwrap();
            received
        };
        assert_eq!(tokio::join!(pump(wire, far, Vec::new()), serving).1, "in");
    }
}
