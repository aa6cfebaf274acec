//! The HTTP servers behind `/healthz`, `/readyz` and `/metrics`.
//!
//! The probes are open to anyone, since the kubelet brings no credentials. The metrics name every cluster and its
//! health, so by default they are served over TLS, and only to readers whom the management cluster allows.

mod certificate;
mod review;
mod server;

use std::convert::Infallible;
use std::sync::Arc;

use http::{HeaderValue, Request, Response, StatusCode, header};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

pub use self::certificate::CertificateError;
use self::review::{Decision, Reviewer};
use self::server::text;
use crate::Metrics;

const METRICS_PATH: &str = "/metrics";

/// Serves `/healthz` and `/readyz` over plain HTTP.
pub async fn serve_probes(listener: TcpListener, is_ready: impl Fn() -> bool + Send + Sync + 'static) -> Infallible {
    let answer = move |request: Request<()>| {
        std::future::ready(match request.uri().path() {
            "/readyz" if !is_ready() => text(StatusCode::SERVICE_UNAVAILABLE, "starting"),
            "/healthz" | "/readyz" => text(StatusCode::OK, "ok"),
            _ => text(StatusCode::NOT_FOUND, "not found"),
        })
    };
    server::serve(listener, None, answer).await
}

/// What stands between the network and the metrics: TLS, and a review of each reader's token.
pub struct Protection {
    tls: TlsAcceptor,
    reviewer: Reviewer,
}

impl Protection {
    /// Makes a new self-signed certificate. `client` reaches the management cluster, and must not be behind the
    /// election's gate, since a standby serves metrics too.
    pub fn new(client: kube::Client) -> Result<Protection, CertificateError> {
        Ok(Protection { tls: certificate::self_signed()?, reviewer: Reviewer::new(client) })
    }
}

/// Serves `/metrics`. Without `protection`, that is over plain HTTP and to anyone.
pub async fn serve_metrics(listener: TcpListener, metrics: Arc<Metrics>, protection: Option<Protection>) -> Infallible {
    let (tls, reviewer) = protection.map(|it| (it.tls, Arc::new(it.reviewer))).unzip();
    let answer = move |request: Request<()>| {
        let (metrics, reviewer) = (metrics.clone(), reviewer.clone());
        async move {
            if request.uri().path() != METRICS_PATH {
                return text(StatusCode::NOT_FOUND, "not found");
            }
            if let Some(reviewer) = reviewer
                && let Some(refusal) = refusal(&reviewer, &request).await
            {
                return refusal;
            }
            page(&metrics)
        }
    };
    server::serve(listener, tls, answer).await
}

/// The answer to a request that may not have the metrics, or `None` if it may.
async fn refusal(reviewer: &Reviewer, request: &Request<()>) -> Option<Response<String>> {
    let Some(token) = bearer_token(request) else {
        return Some(unauthorized("send a token of the management cluster, as Authorization: Bearer TOKEN"));
    };
    Some(match reviewer.decide(token).await {
        Some(Decision::Allowed) => return None,
        Some(Decision::Unauthenticated) => unauthorized("the management cluster does not accept this token"),
        Some(Decision::Forbidden { user }) => text(
            StatusCode::FORBIDDEN,
            &format!("{user} may not get {METRICS_PATH}: bind it to the ClusterRole quorate-metrics-reader"),
        ),
        None => text(StatusCode::INTERNAL_SERVER_ERROR, "the token could not be reviewed: see Quorate's log"),
    })
}

fn bearer_token(request: &Request<()>) -> Option<&str> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim_start())
}

fn unauthorized(line: &str) -> Response<String> {
    let mut response = text(StatusCode::UNAUTHORIZED, line);
    response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    response
}

fn page(metrics: &Metrics) -> Response<String> {
    let Ok(page) = metrics.render() else {
        return text(StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be encoded");
    };
    let mut response = Response::new(page);
    let format = HeaderValue::from_static("application/openmetrics-text; version=1.0.0; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, format);
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bearer_token_is_taken() {
        for (value, token) in [
            (&b"Bearer a.b"[..], Some("a.b")),
            (b"bearer   a.b ", Some("a.b")),
            (b"Bearer ", None),
            (b"Basic a.b", None),
            (b"a.b", None),
            (b"Bearer \xff", None),
        ] {
            let request = Request::builder().header(header::AUTHORIZATION, value).body(()).unwrap();
            assert_eq!(bearer_token(&request), token, "{value:?}");
        }
    }
}
