//! A CA that a user brings.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::KeyPair;
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

use crate::kubeconfig;
use crate::pki::{Authority, Identity};

/// How much of a 2048-bit key in PKCS#8 comes before the PKCS#1 key that it wraps.
const PKCS8_HEADER: usize = 26;

/// An RSA CA whose key is in PKCS#1, as kubeadm writes it.
pub struct UserAuthority(Authority);

impl UserAuthority {
    pub fn generate() -> Result<Self> {
        let key = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)?;
        let encoded = BASE64_STANDARD.encode(key.serialized_der().get(PKCS8_HEADER..).context("a short key")?);
        let lines: Vec<_> = encoded.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        let pem = format!("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----\n", lines.join("\n"));
        Ok(Self(Authority::load(Identity { cert: Authority::certify(&key)?, key: pem })?))
    }

    /// What its Secret holds.
    pub fn secret_data(&self) -> Value {
        json!({"tls.crt": self.0.identity.cert, "tls.key": self.0.identity.key})
    }

    /// An administrator's kubeconfig for a Cluster, with this many days left of its year.
    pub fn kubeconfig(&self, cluster: &Value, days_left: i64) -> Result<String> {
        let endpoint = &cluster["spec"]["controlPlaneEndpoint"];
        let server = format!("https://{}:{}", endpoint["host"].as_str().context("no endpoint")?, endpoint["port"]);
        let end = OffsetDateTime::now_utc() + Duration::days(days_left);
        kubeconfig::with_certificate(&server, &self.0, &self.0.administrator_until("kubernetes-admin", end)?)
    }
}
