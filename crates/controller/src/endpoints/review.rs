//! Asks the management cluster whose a token is (`TokenReview`), and whether they may read the metrics
//! (`SubjectAccessReview`).
//!
//! Anyone who reaches the port can make us ask, with the account that reconciles too. So reviews go one at a time and
//! at a limited rate, and their outcomes are cached.

use std::collections::HashMap;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use k8s_openapi::api::authentication::v1::UserInfo;
use parking_lot::Mutex;
use quorate_transport::{Call, CallError};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::METRICS_PATH;

/// How long a reader keeps access after its token or its right is revoked.
const ALLOWED_TTL: Duration = Duration::from_mins(1);
/// How long a refusal is cached, and so how long a newly granted permission may take to work.
const REFUSED_TTL: Duration = Duration::from_secs(5);
const MAX_CACHED: usize = 256;
const REVIEW_INTERVAL: Duration = Duration::from_millis(50);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Allowed,
    Unauthenticated,
    Forbidden { user: String },
}

pub(super) struct Reviewer {
    client: kube::Client,
    cache: Mutex<Cache>,
    /// Held for the length of a review.
    last: tokio::sync::Mutex<LastReview>,
}

struct LastReview {
    began: Instant,
    /// Kept so that a failure is logged when it begins, and not at each scrape.
    failure: Option<String>,
}

impl Reviewer {
    pub(super) fn new(client: kube::Client) -> Reviewer {
        Reviewer { client, cache: Mutex::default(), last: LastReview { began: Instant::now(), failure: None }.into() }
    }

    /// `None` if the management cluster gave no answer, in which case the cause is in the log.
    pub(super) async fn decide(&self, token: &str) -> Option<Decision> {
        let cached = || self.cache.lock().get(token, Instant::now());
        if let Some(decision) = cached() {
            return Some(decision);
        }
        let mut last = self.last.lock().await;
        // The review that we waited for may have been of the same token.
        if let Some(decision) = cached() {
            return Some(decision);
        }
        tokio::time::sleep_until(last.began + REVIEW_INTERVAL).await;
        last.began = Instant::now();
        match self.review(token).await {
            Ok(decision) => {
                last.failure = None;
                self.cache.lock().insert(token, decision.clone(), Instant::now());
                Some(decision)
            }
            Err(error) => {
                let fix = if error.code() == Some(403) { ": apply config/rbac" } else { "" };
                let failure = Some(error.to_string());
                if last.failure != failure {
                    tracing::warn!("Metrics are withheld, since a reader's token cannot be reviewed: {error}{fix}");
                }
                last.failure = failure;
                None
            }
        }
    }

    async fn review(&self, token: &str) -> Result<Decision, CallError> {
        let identity: Identity =
            self.ask("/apis/authentication.k8s.io/v1/tokenreviews", json!({"token": token})).await?;
        if !identity.authenticated {
            return Ok(Decision::Unauthenticated);
        }
        let UserInfo { username, uid, groups, extra } = identity.user;
        let spec = json!({
            "user": username, "uid": uid, "groups": groups, "extra": extra,
            "nonResourceAttributes": {"verb": "get", "path": METRICS_PATH},
        });
        let access: Access = self.ask("/apis/authorization.k8s.io/v1/subjectaccessreviews", spec).await?;
        Ok(if access.allowed { Decision::Allowed } else { Decision::Forbidden { user: username.unwrap_or_default() } })
    }

    /// Creates a review, and returns its status.
    async fn ask<T: DeserializeOwned>(&self, path: &str, spec: Value) -> Result<T, CallError> {
        // A review stores nothing. It is sent as a dry run so that the audit log does not show it as a write.
        let call = Call::to(path).with("dryRun", "All").within(CALL_TIMEOUT).create(&json!({"spec": spec}));
        Ok(call.send::<Review<T>>(&self.client).await?.status)
    }
}

#[derive(Deserialize)]
struct Review<T> {
    status: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity {
    authenticated: bool,
    user: UserInfo,
}

#[derive(Deserialize)]
struct Access {
    allowed: bool,
}

/// Each decision and its expiry, by the token's hash, so that no token is kept.
#[derive(Default)]
struct Cache(HashMap<Vec<u8>, (Decision, Instant)>);

impl Cache {
    fn key(token: &str) -> Vec<u8> {
        digest(&SHA256, token.as_bytes()).as_ref().to_vec()
    }

    fn get(&self, token: &str, now: Instant) -> Option<Decision> {
        let (decision, expires) = self.0.get(&Cache::key(token))?;
        (now < *expires).then(|| decision.clone())
    }

    /// A full cache evicts a refusal if it has one, so that invalid tokens do not displace the real readers.
    fn insert(&mut self, token: &str, decision: Decision, now: Instant) {
        self.0.retain(|_, (_, expires)| now < *expires);
        if self.0.len() >= MAX_CACHED {
            let least = self.0.iter().min_by_key(|(_, (decision, expires))| (*decision == Decision::Allowed, *expires));
            if let Some(key) = least.map(|(key, _)| key.clone()) {
                self.0.remove(&key);
            }
        }
        let ttl = if decision == Decision::Allowed { ALLOWED_TTL } else { REFUSED_TTL };
        self.0.insert(Cache::key(token), (decision, now + ttl));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decision_holds_for_its_own_token_until_it_expires() {
        let (mut cache, start) = (Cache::default(), Instant::now());
        cache.insert("right", Decision::Allowed, start);
        cache.insert("wrong", Decision::Unauthenticated, start);
        let after = |seconds| ["right", "wrong", "new"].map(|it| cache.get(it, start + Duration::from_secs(seconds)));
        assert_eq!(after(4), [Some(Decision::Allowed), Some(Decision::Unauthenticated), None]);
        assert_eq!(after(5), [Some(Decision::Allowed), None, None]);
        assert_eq!(after(60), [None, None, None]);
    }

    #[test]
    fn wrong_tokens_neither_grow_the_cache_nor_displace_a_reader() {
        let (mut cache, start) = (Cache::default(), Instant::now());
        cache.insert("right", Decision::Allowed, start);
        let later = start + Duration::from_secs(59);
        for number in 0..2 * MAX_CACHED {
            cache.insert(&number.to_string(), Decision::Unauthenticated, later);
        }
        assert_eq!((cache.0.len(), cache.get("right", later)), (MAX_CACHED, Some(Decision::Allowed)));
    }
}
