//! The small HTTP server behind `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::Metrics;

/// Answers each request with what `route` makes of its path. Never returns.
pub async fn serve(
    listener: TcpListener,
    route: impl Fn(&str) -> Option<Response<String>> + Send + Sync + 'static,
) -> Infallible {
    let route = Arc::new(route);
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of file descriptors, most likely: trying again at once would spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let route = route.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let response = route(request.uri().path()).unwrap_or_else(|| text(StatusCode::NOT_FOUND, "not found"));
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        tokio::spawn(tokio::time::timeout(Duration::from_secs(30), connection));
    }
}

/// The routes of the probes.
pub fn probes(is_ready: impl Fn() -> bool) -> impl Fn(&str) -> Option<Response<String>> {
    move |path| match path {
        "/readyz" if !is_ready() => Some(text(StatusCode::SERVICE_UNAVAILABLE, "starting")),
        "/healthz" | "/readyz" => Some(text(StatusCode::OK, "ok")),
        _ => None,
    }
}

/// The route of the metrics.
pub fn metrics(metrics: Arc<Metrics>) -> impl Fn(&str) -> Option<Response<String>> {
    move |path| {
        let mut response = Response::new((path == "/metrics").then(|| metrics.render().ok())??);
        let format = HeaderValue::from_static("application/openmetrics-text; version=1.0.0; charset=utf-8");
        response.headers_mut().insert(header::CONTENT_TYPE, format);
        Some(response)
    }
}

fn text(status: StatusCode, line: &str) -> Response<String> {
    let mut response = Response::new(format!("{line}\n"));
    *response.status_mut() = status;
    response
}
