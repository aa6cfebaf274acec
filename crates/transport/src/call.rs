//! One request to an API server.

use std::fmt::Write;
use std::time::Duration;

use http::{Method, Request, StatusCode, header};
use kube::core::Status;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quorate_api::text;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const JSON: &str = "application/json";

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("{}", text::printable(&.0.message, 500))]
    Refused(Box<Status>),
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    /// A write that timed out may still have been made.
    #[error("the API server did not answer in time")]
    TimedOut,
    #[error("the API server's reply cannot be read: {0}")]
    Unreadable(String),
}

impl CallError {
    /// The HTTP status of a refusal.
    pub fn code(&self) -> Option<u16> {
        match self {
            CallError::Refused(status) => Some(status.code),
            _ => None,
        }
    }
}

impl From<kube::Error> for CallError {
    fn from(error: kube::Error) -> CallError {
        match error {
            kube::Error::Api(status) => CallError::Refused(status),
            other => CallError::Unreachable(text::root_cause(&other)),
        }
    }
}

/// The HTTP status is believed over the body, which proxies and some servers fill with other things.
fn refusal(code: StatusCode, body: &[u8]) -> CallError {
    let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
    status.code = code.as_u16();
    if status.message.is_empty() {
        status.message = format!("the API server answered {code}");
    }
    CallError::Refused(Box::new(status))
}

#[derive(Deserialize)]
pub struct List<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    #[serde(rename = "continue")]
    next_page: String,
}

impl<T> List<T> {
    pub fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    /// The value of `continue` that asks for the rest.
    pub fn next_page(&self) -> Option<&str> {
        Some(self.metadata.next_page.as_str()).filter(|token| !token.is_empty())
    }

    pub fn into_items(self) -> Vec<T> {
        self.items.unwrap_or_default()
    }
}

/// A request. Names and parameters are escaped, so that text from a cluster cannot change what is asked.
#[derive(Clone)]
#[must_use]
pub struct Call {
    method: Method,
    path: String,
    query: String,
    accept: &'static str,
    body: Option<(&'static str, Vec<u8>)>,
    deadline: Duration,
}

impl Call {
    /// A GET of `path`, which is taken as it is.
    pub fn to(path: impl Into<String>) -> Call {
        let (query, deadline) = (String::new(), Duration::from_secs(30));
        Call { method: Method::GET, path: path.into(), query, accept: JSON, body: None, deadline }
    }

    /// Adds one segment to the path.
    pub fn at(mut self, segment: &str) -> Call {
        let _ = write!(self.path, "/{}", utf8_percent_encode(segment, RESERVED));
        self
    }

    pub fn with(mut self, parameter: &str, value: &str) -> Call {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        let _ = write!(self.query, "{separator}{parameter}={}", utf8_percent_encode(value, RESERVED));
        self
    }

    pub fn within(self, deadline: Duration) -> Call {
        Call { deadline, ..self }
    }

    /// For a request that goes on to a kubelet, which refuses one that asks for JSON.
    pub fn of_any_type(self) -> Call {
        Call { accept: "*/*", ..self }
    }

    pub fn metadata_only(self) -> Call {
        Call { accept: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1", ..self }
    }

    pub fn metadata_list(self) -> Call {
        Call { accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", ..self }
    }

    pub fn create(self, object: &Value) -> Call {
        self.sending(Method::POST, JSON, object)
    }

    pub fn replace(self, object: &Value) -> Call {
        self.sending(Method::PUT, JSON, object)
    }

    pub fn merge(self, patch: &Value) -> Call {
        self.sending(Method::PATCH, "application/merge-patch+json", patch)
    }

    /// A JSON Patch. If one of its tests fails, the answer is 422.
    pub fn json_patch(self, operations: &Value) -> Call {
        self.sending(Method::PATCH, "application/json-patch+json", operations)
    }

    /// Kubernetes' own kinds only.
    pub fn strategic_merge(self, patch: &Value) -> Call {
        self.sending(Method::PATCH, "application/strategic-merge-patch+json", patch)
    }

    /// A server-side apply that takes over the fields it names.
    pub fn apply(self, manager: &str, object: &Value) -> Call {
        let call = self.with("fieldManager", manager).with("force", "true");
        call.sending(Method::PATCH, "application/apply-patch+yaml", object)
    }

    pub fn delete(self, options: &Value) -> Call {
        self.sending(Method::DELETE, JSON, options)
    }

    fn sending(self, method: Method, content_type: &'static str, body: &Value) -> Call {
        Call { method, body: Some((content_type, body.to_string().into_bytes())), ..self }
    }

    pub fn into_request(self) -> Result<Request<Vec<u8>>, CallError> {
        let request = Request::builder().method(self.method).uri(self.path + &self.query);
        let request = request.header(header::ACCEPT, self.accept);
        let request = match self.body {
            Some((content_type, body)) => request.header(header::CONTENT_TYPE, content_type).body(body),
            None => request.body(Vec::new()),
        };
        request.map_err(|error| CallError::Unreachable(error.to_string()))
    }

    /// Sends it once.
    pub async fn send<T: DeserializeOwned>(self, client: &kube::Client) -> Result<T, CallError> {
        let deadline = self.deadline;
        let request = self.into_request()?;
        // kube's own calls log a reply that they cannot parse, and a reply can hold keys.
        let exchange = async {
            let reply = client.send(request.map(Into::into)).await?;
            Ok::<_, kube::Error>((reply.status(), reply.into_body().collect_bytes().await?))
        };
        let (status, reply) = tokio::time::timeout(deadline, exchange).await.map_err(|_| CallError::TimedOut)??;
        if !status.is_success() {
            return Err(refusal(status, &reply));
        }
        serde_json::from_slice(&reply).map_err(|error| CallError::Unreadable(text::printable(&error.to_string(), 200)))
    }

    /// As [`Call::send`], with "not found" as `None`.
    pub async fn find<T: DeserializeOwned>(self, client: &kube::Client) -> Result<Option<T>, CallError> {
        match self.send(client).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            found => found.map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_has_its_http_status_whatever_its_body() {
        for body in [r#"{"ErrStatus": {"code": 404}}"#, "<html>", ""] {
            let error = refusal(StatusCode::NOT_FOUND, body.as_bytes());
            assert_eq!(
                (error.code(), error.to_string().as_str()),
                (Some(404), "the API server answered 404 Not Found")
            );
        }
        assert_eq!(refusal(StatusCode::CONFLICT, br#"{"message": "it exists"}"#).to_string(), "it exists");
    }

    #[test]
    fn names_and_selectors_stay_text() {
        let call = Call::to("/api/v1/nodes").at("../secrets?x=1").with("labelSelector", "a=b&watch=true");
        assert_eq!(
            call.into_request().unwrap().uri(),
            "/api/v1/nodes/..%2Fsecrets%3Fx%3D1?labelSelector=a%3Db%26watch%3Dtrue"
        );
    }
}
