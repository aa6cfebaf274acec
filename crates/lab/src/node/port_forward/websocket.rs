//! Port-forward over the WebSocket protocol `v4.channel.k8s.io`, for one port.

use anyhow::Result;
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{Node, Request, Wire, connect, refuse, report, switch_to};

const PROTOCOL: &str = "v4.channel.k8s.io";
const DATA_CHANNEL: u8 = 0;
const ERROR_CHANNEL: u8 = 1;

pub(super) async fn serve(node: &Node, mut wire: Wire, request: &Request) -> Result<()> {
    let port = request.query.strip_prefix("port=").and_then(|port| port.parse::<u16>().ok());
    let offers_protocol = request.header("sec-websocket-protocol").contains(PROTOCOL);
    let (Some(port), true) = (port, offers_protocol) else {
        return refuse(wire, "400 Bad Request", "ask for one port by v4.channel.k8s.io, or use SPDY/3.1").await;
    };
    let key = derive_accept_key(request.header("sec-websocket-key").as_bytes());
    let headers = format!("Sec-WebSocket-Accept: {key}\r\nSec-WebSocket-Protocol: {PROTOCOL}");
    switch_to(&mut wire, "websocket", &headers).await?;

    let mut socket = WebSocketStream::from_raw_socket(wire, Role::Server, None).await;
    for channel in [DATA_CHANNEL, ERROR_CHANNEL] {
        socket.send(frame(channel, &port.to_le_bytes())).await?;
    }
    if let Err(error) = forward(node, port, &mut socket).await {
        socket.send(frame(ERROR_CHANNEL, report(node, port, &error).as_bytes())).await?;
    }
    Ok(socket.close(None).await?)
}

async fn forward(node: &Node, port: u16, socket: &mut WebSocketStream<Wire>) -> Result<()> {
    let mut pod = connect(node, port).await?;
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
