//! The kubelet's port-forward endpoint, over the WebSocket protocol `v4.channel.k8s.io`.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{SinkExt, StreamExt};
use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{HeaderValue, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::Accept;
use tokio_rustls::server::TlsStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tokio_tungstenite::{WebSocketStream, accept_hdr_async};

use super::component::host_port;
use super::{Component, Node, accept, listen};
use crate::address::port;

const PROTOCOL: &str = "v4.channel.k8s.io";
const DATA_CHANNEL: u8 = 0;
const ERROR_CHANNEL: u8 = 1;

type Socket = WebSocketStream<TlsStream<TcpStream>>;

/// Serves until dropped, which also closes every tunnel.
pub(super) async fn serve(node: &Arc<Node>) -> Result<()> {
    let acceptor = node.spec.authorities.cluster.acceptor(&node.credentials.kubelet)?;
    let (listener, mut connections) = (listen(node.address.socket(port::KUBELET))?, JoinSet::new());
    loop {
        let handshake = acceptor.accept(accept(&listener, &mut connections).await);
        connections.spawn(tunnel(node.clone(), handshake));
    }
}

async fn tunnel(node: Arc<Node>, handshake: Accept<TcpStream>) -> Result<()> {
    let mut asked = None;
    #[allow(clippy::result_large_err, reason = "tungstenite chooses the type")]
    let answer = |request: &Request, mut response: Response| {
        asked = Some(requested_port(&node, request).map_err(|(status, reason)| {
            let mut refusal = ErrorResponse::new(Some(reason.into()));
            *refusal.status_mut() = status;
            refusal
        })?);
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(PROTOCOL));
        Ok(response)
    };
    let mut socket = accept_hdr_async(handshake.await?, answer).await?;
    let port = asked.context("no port")?;
    for channel in [DATA_CHANNEL, ERROR_CHANNEL] {
        socket.send(frame(channel, &port.to_le_bytes())).await?;
    }
    if let Err(error) = forward(&node, port, &mut socket).await {
        let report = format!("error forwarding port {port} to a pod of {}: {error}", node.spec.name);
        socket.send(frame(ERROR_CHANNEL, report.as_bytes())).await?;
    }
    Ok(socket.close(None).await?)
}

fn requested_port(node: &Node, request: &Request) -> Result<u16, (StatusCode, &'static str)> {
    let (state, pod) = (node.state(), request.uri().path().strip_prefix("/portForward/kube-system/"));
    if !Component::ALL.iter().any(|&it| state.pod(it).declared && pod == Some(&it.pod_name(&node.spec.name))) {
        return Err((StatusCode::NOT_FOUND, "pod does not exist"));
    }
    let protocols = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL);
    if !protocols.iter().any(|offer| offer.to_str().is_ok_and(|offer| offer.contains(PROTOCOL))) {
        return Err((StatusCode::BAD_REQUEST, "a lab kubelet speaks only v4.channel.k8s.io"));
    }
    let port = request.uri().query().and_then(|query| query.strip_prefix("port=")?.parse().ok());
    port.ok_or((StatusCode::BAD_REQUEST, "a lab kubelet forwards one port at a time"))
}

async fn forward(node: &Node, port: u16, socket: &mut Socket) -> Result<()> {
    let port = host_port(port, node.spec.bind_port()).context("connection refused")?;
    let mut pod = TcpStream::connect(node.address.socket(port)).await?;
    pod.set_nodelay(true)?;
    let ((mut from_pod, mut to_pod), (mut to_client, mut from_client)) = (pod.split(), socket.split());
    let inbound = async {
        while let Some(message) = from_client.next().await {
            if let Message::Binary(bytes) = message?
                && let Some((&DATA_CHANNEL, data)) = bytes.split_first()
            {
                to_pod.write_all(data).await?;
            }
        }
        Ok(())
    };
    let outbound = async {
        let mut buffer = vec![0; 32 * 1024];
        loop {
            match from_pod.read(&mut buffer).await? {
                0 => return Ok(()),
                length => to_client.send(frame(DATA_CHANNEL, &buffer[..length])).await?,
            }
        }
    };
    tokio::select! {
        result = inbound => result,
        result = outbound => result,
    }
}

fn frame(channel: u8, payload: &[u8]) -> Message {
    Message::binary([&[channel], payload].concat())
}
