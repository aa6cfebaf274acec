//! A gRPC channel over one byte stream. tonic's own channel would cost three tasks and two queues for each member.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use etcd_client::Channel;
use h2::RecvStream;
use h2::client::SendRequest;
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::Frame;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tower::BoxError;
use tower::util::BoxCloneSyncService;

use crate::client::cache::ObservationCache;
use crate::client::limits;

/// The HTTP/2 flow-control window, which bounds how much of a snapshot is in flight.
const WINDOW: u32 = 2 << 20;

/// The cache to invalidate when the member closes the stream. Unset until the member has answered a probe.
pub(crate) type OnClose = Arc<OnceLock<Arc<ObservationCache>>>;

/// The HTTP/2 connection. It is closed when the last channel or reply that uses it is dropped.
struct Shared {
    requests: SendRequest<Bytes>,
    authority: Authority,
    _connection: AbortOnDropHandle<()>,
}

pub(crate) async fn over(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    authority: Authority,
    on_close: OnClose,
) -> Result<Channel, h2::Error> {
    let mut settings = h2::client::Builder::new();
    settings.initial_window_size(WINDOW).initial_connection_window_size(WINDOW).enable_push(false);
    let (requests, connection) = settings.handshake(Box::new(stream)).await?;
    let connection = AbortOnDropHandle::new(tokio::spawn(futures::FutureExt::map(connection, move |_| {
        if let Some(cache) = on_close.get() {
            cache.invalidate();
        }
    })));
    let shared = Arc::new(Shared { requests, authority, _connection: connection });
    Ok(Channel::Custom(BoxCloneSyncService::new(tower::service_fn(move |request| call(shared.clone(), request)))))
}

/// Sends one gRPC call. Assumes that the request is a single message, as all of ours are.
async fn call(shared: Arc<Shared>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let (mut head, body) = request.into_parts();
    let is_snapshot = head.uri.path().ends_with("/Snapshot");
    let bytes_left = if is_snapshot { usize::MAX } else { limits::ETCD_REPLY_BYTES };
    let mut uri = head.uri.into_parts();
    (uri.scheme, uri.authority) = (Some(Scheme::HTTPS), Some(shared.authority.clone()));
    head.uri = Uri::from_parts(uri)?;
    let message = body.collect().await?.to_bytes();
    let (response, mut sending) =
        shared.requests.clone().ready().await?.send_request(Request::from_parts(head, ()), false)?;
    sending.send_data(message, true)?;
    Ok(response.await?.map(|stream| Body::new(Reply { stream, bytes_left, _shared: shared })))
}

struct Reply {
    stream: RecvStream,
    bytes_left: usize,
    _shared: Arc<Shared>,
}

impl hyper::body::Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(data) = ready!(self.stream.poll_data(cx)).transpose()? {
            self.bytes_left = self.bytes_left.checked_sub(data.len()).ok_or("the reply is too large")?;
            self.stream.flow_control().release_capacity(data.len())?;
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        Poll::Ready(ready!(self.stream.poll_trailers(cx))?.map(|trailers| Ok(Frame::trailers(trailers))))
    }
}
