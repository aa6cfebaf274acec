//! Requests to an S3 bucket. Each is signed with the policy's own credentials, and no others are ever looked for.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, stream};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use kube::client::Body;
use quorate_api::backup::S3;
use quorate_api::cluster_api::is_link_local;
use quorate_api::text;
use quorate_transport::Gate;
use rusty_s3::actions::{CompleteMultipartUploadResponse, CreateMultipartUpload, ListObjectsV2};
use rusty_s3::{Credentials, S3Action, UrlStyle};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::pipe::Part;

const SIGNATURE_LIFETIME: Duration = Duration::from_mins(30);
/// For a request without a large body, and for each piece of a download.
const TIMEOUT: Duration = Duration::from_secs(20);
/// For one part of an upload, on a slow link.
const PART_TIMEOUT: Duration = Duration::from_mins(5);
const ATTEMPTS: u32 = 3;
const LARGEST_REPLY: usize = 8 << 20;
const MOST_PAGES: usize = 50;
/// Where clouds serve a host's own credentials, besides link-local addresses.
const METADATA_HOSTS: [&str; 3] = ["metadata.google.internal", "fd00:ec2::254", "100.100.100.200"];

/// One bucket, below a policy's prefix. Keys are relative to that prefix.
pub struct Bucket {
    signer: rusty_s3::Bucket,
    credentials: Credentials,
    client: kube::Client,
    /// Empty, or ends with a slash.
    prefix: String,
    pub(crate) has_private_ca: bool,
}

pub(crate) struct Listed {
    pub(crate) key: String,
    pub(crate) size: u64,
    pub(crate) modified: Option<Timestamp>,
}

impl Bucket {
    /// Checks the settings, and sends nothing. `secret` is the data of the Secret that they name.
    pub fn open(settings: &S3, secret: &BTreeMap<String, ByteString>, gate: &Gate) -> Result<Bucket, Error> {
        let name = &settings.credentials_secret_ref.name;
        // A value that was read from a file usually ends with a line break.
        let value = |key: &str| {
            secret.get(key).map(|it| String::from_utf8_lossy(&it.0).trim().to_owned()).filter(|it| !it.is_empty())
        };
        let required =
            |key: &str| value(key).ok_or_else(|| Error::Settings(format!("Secret {name} lacks the key {key}")));
        let (key, secret) = (required("AWS_ACCESS_KEY_ID")?, required("AWS_SECRET_ACCESS_KEY")?);
        let credentials = match value("AWS_SESSION_TOKEN") {
            Some(token) => Credentials::new_with_token(key, secret, token),
            None => Credentials::new(key, secret),
        };

        let bad_endpoint = |cause: &dyn std::fmt::Display| Error::Settings(format!("spec.s3.endpoint: {cause}"));
        let style = if settings.virtual_hosted_style { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let endpoint = settings.endpoint.parse().map_err(|cause| bad_endpoint(&cause))?;
        let signer = rusty_s3::Bucket::new(endpoint, style, settings.bucket.clone(), settings.region.clone())
            .map_err(|cause| bad_endpoint(&cause))?;
        let host = signer.base_url().host_str().unwrap_or_default().trim_matches(['[', ']', '.']);
        if METADATA_HOSTS.contains(&host) || host.parse::<IpAddr>().is_ok_and(is_link_local) {
            return Err(bad_endpoint(&"it is a link-local or metadata address: name an S3 server"));
        }
        let origin: Uri =
            signer.base_url().origin().ascii_serialization().parse().map_err(|cause| bad_endpoint(&cause))?;
        let mut config = kube::Config::new(origin);
        if let Some(bundle) = value("ca.crt") {
            let blocks = pem::parse_many(bundle).ok().filter(|blocks| !blocks.is_empty());
            let blocks = blocks
                .ok_or_else(|| Error::Settings(format!("ca.crt in Secret {name} holds no certificate in PEM")))?;
            config.root_cert = Some(blocks.into_iter().map(pem::Pem::into_contents).collect());
        } else if signer.base_url().scheme() == "http" {
            // Otherwise the system's CAs would be loaded, and a host without any would fail for no reason.
            config.root_cert = Some(Vec::new());
        }
        let client = quorate_transport::client(config, gate).map_err(|cause| bad_endpoint(&cause))?;
        let prefix = settings
            .prefix
            .split('/')
            .filter(|segment| !segment.is_empty())
            .flat_map(|segment| [segment, "/"])
            .collect();
        Ok(Bucket { signer, credentials, client, prefix, has_private_ca: value("ca.crt").is_some() })
    }

    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// A URL with which anyone can read this one object for a while.
    pub(crate) fn url_to_read(&self, key: &str, lifetime: Duration) -> String {
        self.signer.get_object(Some(&self.credentials), &self.full(key)).sign(lifetime).into()
    }

    /// A URL with which anyone can write this one object for a while.
    pub(crate) fn url_to_write(&self, key: &str, lifetime: Duration) -> String {
        self.signer.put_object(Some(&self.credentials), &self.full(key)).sign(lifetime).into()
    }

    /// Every object whose key starts with `folder`.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<Listed>, Error> {
        const ACTION: &str = "list its objects";
        let (mut found, mut token) = (Vec::new(), None::<String>);
        for _ in 0..MOST_PAGES {
            let mut action = self.signer.list_objects_v2(Some(&self.credentials));
            action.with_prefix(self.full(folder));
            if let Some(token) = token.take() {
                action.with_continuation_token(token);
            }
            let reply = self.call(ACTION, Method::GET, action.sign(SIGNATURE_LIFETIME).as_str(), Bytes::new()).await?;
            let page = ListObjectsV2::parse_response(&self.text(reply).await?).map_err(|_| self.not_s3(ACTION))?;
            found.extend(page.contents.into_iter().filter_map(|object| {
                let modified = object.last_modified.as_deref().and_then(quorate_api::time::parse);
                Some(Listed {
                    key: object.key.strip_prefix(&self.prefix)?.to_owned(),
                    size: object.size.unwrap_or_default(),
                    modified,
                })
            }));
            token = page.next_continuation_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(found);
            }
        }
        Err(self.refused(ACTION, format!("{folder} has more than {MOST_PAGES} pages of them")))
    }

    /// A small object. `None` if it does not exist.
    pub(crate) async fn read(&self, key: &str) -> Result<Option<Bytes>, Error> {
        match self.get(key).await? {
            Some(reply) => self.bytes(reply).await.map(Some),
            None => Ok(None),
        }
    }

    /// An object of any size, in pieces. `None` if it does not exist.
    pub(crate) async fn download(
        &self,
        key: &str,
    ) -> Result<Option<impl Stream<Item = Result<Vec<u8>, Error>>>, Error> {
        let Some(reply) = self.get(key).await? else { return Ok(None) };
        Ok(Some(stream::try_unfold(reply.into_body(), move |mut body| async move {
            let frame = timeout(TIMEOUT, body.frame()).await.map_err(|_| self.silent())?;
            let frame = frame.transpose().map_err(|error| self.unreachable(&error))?;
            Ok(frame.map(|frame| (frame.into_data().map(Vec::from).unwrap_or_default(), body)))
        })))
    }

    async fn get(&self, key: &str) -> Result<Option<Response<Body>>, Error> {
        match self.call("read an object", Method::GET, &self.url_to_read(key, SIGNATURE_LIFETIME), Bytes::new()).await {
            Err(Error::Refused { answer, .. }) if answer.ends_with("NoSuchKey") => Ok(None),
            reply => reply.map(Some),
        }
    }

    pub(crate) async fn put(&self, key: &str, content: Vec<u8>) -> Result<(), Error> {
        self.call("store an object", Method::PUT, &self.url_to_write(key, SIGNATURE_LIFETIME), content.into())
            .await
            .map(drop)
    }

    /// An object that does not exist counts as deleted.
    pub(crate) async fn delete(&self, key: &str) -> Result<(), Error> {
        let url = self.signer.delete_object(Some(&self.credentials), &self.full(key)).sign(SIGNATURE_LIFETIME);
        self.call("delete an object", Method::DELETE, url.as_str(), Bytes::new()).await.map(drop)
    }

    /// Stores the parts as one object. If they end before the last one, nothing is stored, and that is no error of the bucket's.
    pub(crate) async fn upload(&self, key: &str, mut parts: mpsc::Receiver<Part>) -> Result<(), Error> {
        const ACTION: &str = "store an object";
        let Some(first) = parts.recv().await else { return Ok(()) };
        if first.is_last {
            return self.put(key, first.bytes).await;
        }
        let (key, credentials) = (self.full(key), Some(&self.credentials));
        let url = self.signer.create_multipart_upload(credentials, &key).sign(SIGNATURE_LIFETIME);
        let reply = self.text(self.call(ACTION, Method::POST, url.as_str(), Bytes::new()).await?).await?;
        let begun = CreateMultipartUpload::parse_response(&reply).map_err(|_| self.not_s3(ACTION))?;
        let outcome = self.upload_parts(&key, begun.upload_id(), first, parts).await;
        if !matches!(outcome, Ok(true)) {
            let url = self.signer.abort_multipart_upload(credentials, &key, begun.upload_id()).sign(SIGNATURE_LIFETIME);
            if let Err(error) = self.call("abort an upload", Method::DELETE, url.as_str(), Bytes::new()).await {
                tracing::warn!("The parts of an unfinished upload stay behind: {error}");
            }
        }
        outcome.map(drop)
    }

    /// Returns whether the object is complete.
    async fn upload_parts(
        &self,
        key: &str,
        id: &str,
        first: Part,
        mut parts: mpsc::Receiver<Part>,
    ) -> Result<bool, Error> {
        const ACTION: &str = "store an object";
        let (credentials, mut tags, mut part) = (Some(&self.credentials), Vec::new(), first);
        for number in 1..=10_000 {
            let url = self.signer.upload_part(credentials, key, number, id).sign(SIGNATURE_LIFETIME);
            let reply = self.call(ACTION, Method::PUT, url.as_str(), part.bytes.into()).await?;
            let tag = reply.headers().get(http::header::ETAG).and_then(|tag| tag.to_str().ok());
            tags.push(text::printable(tag.ok_or_else(|| self.not_s3(ACTION))?, 200));
            if part.is_last {
                let action =
                    self.signer.complete_multipart_upload(credentials, key, id, tags.iter().map(String::as_str));
                let (url, body) = (action.sign(SIGNATURE_LIFETIME), action.body());
                // S3 answers 200 before it has begun, and reports a failure in the body.
                let reply = self.text(self.call(ACTION, Method::POST, url.as_str(), body.into()).await?).await?;
                return CompleteMultipartUploadResponse::parse(&reply)
                    .map(|_| true)
                    .map_err(|_| self.refused(ACTION, error_code(&reply)));
            }
            let Some(next) = parts.recv().await else { return Ok(false) };
            part = next;
        }
        Err(self.refused(ACTION, "it would be larger than 48 GiB".to_owned()))
    }

    /// Returns a successful reply with its body unread. A request is repeated after a failure that S3 calls transient.
    async fn call(
        &self,
        action: &'static str,
        method: Method,
        url: &str,
        body: Bytes,
    ) -> Result<Response<Body>, Error> {
        let target = url.parse::<Uri>().ok().and_then(|uri| uri.path_and_query().cloned());
        let target = target.ok_or_else(|| Error::Settings("spec.s3 does not give a valid URL".to_owned()))?;
        let limit = if body.is_empty() { TIMEOUT } else { PART_TIMEOUT };
        let mut attempt = 1;
        loop {
            let request =
                Request::builder().method(&method).uri(target.clone()).header(http::header::CONTENT_LENGTH, body.len());
            let request = request.body(Body::from(body.clone())).map_err(|error| self.unreachable(&error))?;
            let (error, is_transient) = match timeout(limit, Box::pin(self.client.send(request))).await {
                Ok(Ok(reply)) if reply.status().is_success() => return Ok(reply),
                Ok(Ok(reply)) => {
                    let status = reply.status();
                    let answer = format!("{} {}", status.as_u16(), error_code(&self.text(reply).await?));
                    (self.refused(action, answer), status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS)
                }
                Ok(Err(error)) => (self.unreachable(&error), true),
                Err(_) => (self.silent(), false),
            };
            if !is_transient || attempt == ATTEMPTS {
                return Err(error);
            }
            sleep(Duration::from_millis(300) * attempt).await;
            attempt += 1;
        }
    }

    async fn bytes(&self, reply: Response<Body>) -> Result<Bytes, Error> {
        let collected = timeout(TIMEOUT, Limited::new(reply.into_body(), LARGEST_REPLY).collect())
            .await
            .map_err(|_| self.silent())?;
        Ok(collected.map_err(|error| self.unreachable(error.as_ref()))?.to_bytes())
    }

    async fn text(&self, reply: Response<Body>) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.bytes(reply).await?).into_owned())
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::Unreachable { bucket: self.signer.name().to_owned(), cause: text::root_cause(error) }
    }

    fn silent(&self) -> Error {
        Error::Unreachable { bucket: self.signer.name().to_owned(), cause: "it did not answer in time".to_owned() }
    }

    fn refused(&self, action: &'static str, answer: String) -> Error {
        Error::Refused { bucket: self.signer.name().to_owned(), action, answer }
    }

    fn not_s3(&self, action: &'static str) -> Error {
        self.refused(action, "its answer is not that of an S3 server".to_owned())
    }
}

/// The code of an S3 error, such as `AccessDenied`. The rest of the reply can quote the access key and the signed request.
fn error_code(reply: &str) -> String {
    let code = reply.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map(|(code, _)| code);
    let is_word = |code: &&str| code.len() <= 64 && code.chars().all(|letter| letter.is_ascii_alphanumeric());
    code.filter(is_word).unwrap_or("with no S3 error code").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(endpoint: &str, keys: &[&str]) -> Option<String> {
        let settings = S3 { endpoint: endpoint.to_owned(), bucket: "etcd".to_owned(), ..S3::default() };
        let secret = keys.iter().map(|key| ((*key).to_owned(), ByteString(b"x\n".to_vec()))).collect();
        Bucket::open(&settings, &secret, &Gate::open()).err().map(|error| error.to_string())
    }

    #[tokio::test]
    async fn credentials_must_be_given_and_a_metadata_address_is_refused_before_any_request() {
        let both = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
        assert_eq!(refusal("http://127.0.0.1:9000", &both), None);
        assert!(refusal("http://127.0.0.1:9000", &both[..1]).unwrap().ends_with("lacks the key AWS_SECRET_ACCESS_KEY"));
        for host in [
            "169.254.169.254",
            "2852039166",
            "[::ffff:169.254.169.254]",
            "[fd00:ec2::254]",
            "Metadata.Google.Internal.",
        ] {
            assert!(refusal(&format!("http://{host}"), &both).unwrap().contains("metadata address"), "{host}");
        }
    }

    #[test]
    fn only_an_errors_code_is_shown() {
        assert_eq!(
            error_code("<Error><Code>SignatureDoesNotMatch</Code><AWSAccessKeyId>AKIA</AWSAccessKeyId>"),
            "SignatureDoesNotMatch"
        );
        assert_eq!(error_code("<Code>https://s3/?X-Amz-Signature=1</Code>"), "with no S3 error code");
    }
}
