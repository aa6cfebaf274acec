//! One request to an API server.

use std::fmt::Write;
use std::pin::pin;
use std::time::Duration;

use http::{HeaderValue, Method, Request, header};
use kube::core::Status;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::client::STALL;
use crate::redact::{self, Secrets};
use crate::{CallError, Reply, until_admitted};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const JSON: &str = "application/json";
/// Names and continue tokens come from clusters, and kube panics on a URL of 64 KiB.
const LONGEST_TARGET: usize = 16 << 10;
/// A little after the client has given up on its pooled connections, so that the second request gets a new one.
const REPEAT_AFTER: Duration = STALL.saturating_add(Duration::from_millis(100));

/// A request. Names and parameters are escaped, so that text from a cluster cannot change what is asked.
#[derive(Clone)]
#[must_use]
pub struct Call {
    method: Method,
    path: String,
    query: String,
    accept: &'static str,
    body: Option<(&'static str, Value)>,
    deadline: Duration,
    largest_reply: usize,
    is_dry_run: bool,
}

impl Call {
    /// A GET of `target`, a path with or without a query, which is taken as it is.
    pub fn to(target: impl Into<String>) -> Call {
        let mut path = target.into();
        let query = path.split_off(path.find('?').unwrap_or(path.len()));
        Call {
            method: Method::GET,
            path,
            query,
            accept: JSON,
            body: None,
            deadline: Duration::from_secs(30),
            largest_reply: usize::MAX,
            is_dry_run: false,
        }
    }

    /// Adds one segment to the path.
    pub fn at(mut self, segment: &str) -> Call {
        let _ = write!(self.path, "/{}", utf8_percent_encode(segment, RESERVED));
        self
    }

    /// Adds a query parameter, and escapes its value.
    pub fn with(mut self, parameter: &str, value: &str) -> Call {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        let _ = write!(self.query, "{separator}{parameter}={}", utf8_percent_encode(value, RESERVED));
        self.is_dry_run |= parameter == "dryRun";
        self
    }

    /// Sets the deadline for [`Call::send`], which is 30 s by default.
    pub fn within(self, deadline: Duration) -> Call {
        Call { deadline, ..self }
    }

    /// Allows the reply less memory than the client's [`Limits`](crate::Limits) do.
    pub fn reply_at_most(self, bytes: usize) -> Call {
        Call { largest_reply: bytes, ..self }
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

    /// A JSON merge patch.
    pub fn merge(self, patch: &Value) -> Call {
        self.sending(Method::PATCH, "application/merge-patch+json", patch)
    }

    /// A JSON Patch. If one of its tests fails, the answer is 422.
    pub fn json_patch(self, operations: &Value) -> Call {
        self.sending(Method::PATCH, "application/json-patch+json", operations)
    }

    /// A strategic merge patch. Custom resources do not support it.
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
        Call { method, body: Some((content_type, body.clone())), ..self }
    }

    pub fn to_request(&self) -> Result<Request<Vec<u8>>, CallError> {
        let target = format!("{}{}", self.path, self.query);
        if target.len() > LONGEST_TARGET {
            return Err(CallError::Unreadable("it holds a name that is too long for a URL".to_owned()));
        }
        let request = Request::builder().method(&self.method).uri(target).header(header::ACCEPT, self.accept);
        let request = match &self.body {
            Some((content_type, body)) => {
                request.header(header::CONTENT_TYPE, *content_type).body(body.to_string().into_bytes())
            }
            None => request.body(Vec::new()),
        };
        request.map_err(|error| CallError::Unreachable(error.to_string()))
    }

    /// Sends the request and reads the reply, both within the deadline.
    ///
    /// A write is sent once. A read or a dry run changes nothing, so it is sent again after a 429, when the server
    /// says, and also if it gets no answer on a connection that may be dead.
    pub async fn send<T: DeserializeOwned>(self, client: &kube::Client) -> Result<T, CallError> {
        let exchange = async {
            let reply = if self.method == Method::GET || self.is_dry_run {
                until_admitted(self.deadline, || self.start_again_if_unanswered(client)).await?
            } else {
                self.start(client).await?
            };
            reply.json().await
        };
        match timeout(self.deadline, Box::pin(exchange)).await.map_err(|_| CallError::TimedOut)? {
            Err(CallError::Refused(mut status)) => {
                Box::pin(self.redact(&mut status, client)).await;
                Err(CallError::Refused(status))
            }
            outcome => outcome,
        }
    }

    /// Removes secret values from the API server's refusal of a write. `send` calls this for every refusal.
    async fn redact(&self, status: &mut Status, client: &kube::Client) {
        let Some((_, sent)) = &self.body else { return };
        let mut secrets = Secrets::default();
        secrets.add_object(&self.path, sent);
        // A policy sees the whole object, with the values of earlier writes, even if this one only sets a label.
        if self.method != Method::POST && redact::may_quote_stored_object(status) {
            let object = Call::to(self.path.strip_suffix("/status").unwrap_or(&self.path));
            let reading = async { until_admitted(STALL, || object.start(client)).await?.json().await };
            match timeout(STALL, reading).await {
                Ok(Ok(stored)) => secrets.add_object(&self.path, &stored),
                // An apply can create an object.
                Ok(Err(error)) if error.code() == Some(404) => {}
                Ok(Err(_)) | Err(_) => redact::hide_what_a_policy_said(status),
            }
        }
        secrets.hide_in(status);
    }

    /// Sends the request once and returns when the headers have arrived, whatever their status. It has no deadline.
    /// It is for callers that hedge their reads, and does not redact.
    pub async fn start(&self, client: &kube::Client) -> Result<Reply, CallError> {
        let mut request = self.to_request()?;
        // A watch is read as it arrives, by `Reply::chunk`, which does not decompress.
        if !self.is_watch() {
            request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Reply::to(request, client, self.largest_reply).await
    }

    pub fn is_watch(&self) -> bool {
        self.query.split(['?', '&']).any(|parameter| parameter == "watch=true")
    }

    async fn start_again_if_unanswered(&self, client: &kube::Client) -> Result<Reply, CallError> {
        let mut first = pin!(self.start(client));
        tokio::select! {
            reply = &mut first => return reply,
            () = sleep(REPEAT_AFTER) => {}
        }
        tokio::select! {
            reply = first => reply,
            reply = Box::pin(self.start(client)) => reply,
        }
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
    fn a_target_may_bring_its_own_query_and_has_a_greatest_length() {
        let call = Call::to("/api/v1/pods?watch=true").with("limit", "2");
        assert!(call.is_watch());
        assert_eq!(call.to_request().unwrap().uri(), "/api/v1/pods?watch=true&limit=2");
        assert!(Call::to("/api/v1/nodes").at(&"n".repeat(65_500)).to_request().is_err());
    }

    #[test]
    fn names_and_selectors_stay_text() {
        let call = Call::to("/api/v1/nodes").at("../secrets?x=1").with("labelSelector", "a=b&watch=true");
        assert_eq!(
            call.to_request().unwrap().uri(),
            "/api/v1/nodes/..%2Fsecrets%3Fx%3D1?labelSelector=a%3Db%26watch%3Dtrue"
        );
    }
}
