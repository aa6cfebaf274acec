//! A CA that a user brings. openssl makes it, and judges what is issued under it.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::pki::{Authority, CA_EXTENSIONS, Identity, certify, openssl};
use crate::{Object, kubeconfig};

const DAYS: u64 = 3650;

/// A CA with its key, and any other certificates that its Secret holds.
pub struct UserAuthority(Authority);

impl UserAuthority {
    /// A subject that repeats an attribute, as a directory-backed CA's does.
    pub const REPEATED: &str = "/DC=com/DC=example/OU=Platform/OU=Clusters/CN=Example Issuing CA";
    /// A subject with two attributes in one relative name.
    pub const MULTI_VALUED: &str = "/O=Example/OU=Platform+CN=Example Issuing CA";
    pub const NON_ASCII: &str = "/C=DE/O=Müller & Söhne/CN=認証局";
    /// A subject that is repeated, multi-valued and non-ASCII at once.
    pub const MIXED: &str = "/DC=com/DC=example/OU=Zürich+CN=認証局";

    /// An RSA root CA whose key is in PKCS#1, as kubeadm writes it.
    pub fn generate() -> Result<Self> {
        Self::root("/CN=kubernetes")
    }

    /// An RSA root CA with this subject, in openssl's notation.
    pub fn root(subject: &str) -> Result<Self> {
        let key = openssl(&["genrsa", "-traditional", "2048"], &[])?;
        Ok(Self(Authority::load(Identity { cert: certify(&key, subject, DAYS, &CA_EXTENSIONS, None)?, key })?))
    }

    /// An ECDSA CA under this one. Its Secret holds its own certificate, then its chain.
    pub fn intermediate(&self, subject: &str) -> Result<Self> {
        Ok(Self(Authority::load(self.0.sign(subject, DAYS, &CA_EXTENSIONS)?)?).followed_by(self))
    }

    /// This CA, with the certificates of `other` after its own.
    #[must_use]
    pub fn followed_by(&self, other: &Self) -> Self {
        let (cert, key) = (format!("{}{}", self.certificates(), other.certificates()), self.0.identity.key.clone());
        Self(Authority { identity: Identity { cert, key } })
    }

    /// The PEM in its Secret's `tls.crt`.
    pub fn certificates(&self) -> &str {
        &self.0.identity.cert
    }

    /// What its Secret holds.
    pub fn secret_data(&self) -> Value {
        secret_data(&self.0.identity)
    }

    /// An administrator's kubeconfig for a Cluster, whose certificate lasts for `days`.
    pub fn kubeconfig(&self, cluster: &Value, days: u64) -> Result<String> {
        kubeconfig::with_certificate(&server(cluster)?, &self.0, &self.0.administrator_for("kubernetes-admin", days)?)
    }

    /// An administrator's kubeconfig with an X.509 version 1 certificate, which Cluster API's book has users make.
    pub fn v1_kubeconfig(&self, cluster: &Value, days: u64) -> Result<String> {
        kubeconfig::with_certificate(&server(cluster)?, &self.0, &self.v1_client(days)?)
    }

    /// What a Secret with an X.509 version 1 client certificate holds.
    pub fn v1_client_secret_data(&self) -> Result<Value> {
        Ok(secret_data(&self.v1_client(365)?))
    }

    /// Fails unless a kubeconfig trusts just this CA's certificates, and openssl verifies its client certificate
    /// under them and finds that it lasts for 364 more days.
    pub fn verify_kubeconfig(&self, kubeconfig: &str) -> Result<()> {
        let config: Value = serde_saphyr::from_str(kubeconfig)?;
        let pem = |field: &Value| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(field.text())?)?);
        let trusted = pem(&config["clusters"][0]["cluster"]["certificate-authority-data"])?;
        ensure!(trusted == self.certificates(), "the kubeconfig trusts other certificates than its CA's");
        let client = pem(&config["users"][0]["user"]["client-certificate-data"])?;
        let files = [("ca.crt", self.certificates()), ("client.crt", &client)];
        openssl(&["verify", "-purpose", "sslclient", "-CAfile", "ca.crt", "client.crt"], &files)?;
        openssl(&["x509", "-in", "client.crt", "-noout", "-checkend", &(364 * 86_400).to_string()], &files).map(drop)
    }

    fn v1_client(&self, days: u64) -> Result<Identity> {
        let client = self.0.sign("/O=system:masters/CN=example", days, &[])?;
        let text = openssl(&["x509", "-in", "client.crt", "-noout", "-text"], &[("client.crt", &client.cert)])?;
        ensure!(text.contains("Version: 1 "), "openssl made no version 1 certificate: {text}");
        Ok(client)
    }
}

fn secret_data(identity: &Identity) -> Value {
    json!({"tls.crt": identity.cert, "tls.key": identity.key})
}

fn server(cluster: &Value) -> Result<String> {
    let endpoint = &cluster["spec"]["controlPlaneEndpoint"];
    Ok(format!("https://{}:{}", endpoint["host"].as_str().context("no endpoint")?, endpoint["port"]))
}
