//! Certificates for the lab's servers and clients. New keys are ECDSA, which is cheap to make and to use.
//!
//! openssl signs them. The product signs with rcgen, and a fault that the two shared would go unnoticed.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rcgen::KeyPair;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::folder::write_private;

const LIFETIME_DAYS: u64 = 365;
pub(crate) const CA_EXTENSIONS: [&str; 3] = [
    "basicConstraints=critical,CA:TRUE",
    "keyUsage=critical,keyCertSign,digitalSignature",
    "subjectKeyIdentifier=hash",
];
const CLIENT_EXTENSIONS: [&str; 2] = ["keyUsage=critical,digitalSignature", "extendedKeyUsage=clientAuth"];

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub(crate) struct Identity {
    pub cert: String,
    pub key: String,
}

/// Where an [`Identity`] was written.
pub(crate) struct IdentityFiles {
    pub cert: String,
    pub key: String,
}

impl Identity {
    /// A key that signs ServiceAccount tokens, with its public half in place of a certificate.
    pub fn signing_key() -> Result<Self> {
        let key = new_key()?;
        Ok(Self { cert: key.public_key_pem(), key: key.serialize_pem() })
    }

    pub fn write(&self, folder: &Path, name: &str) -> Result<IdentityFiles> {
        Ok(IdentityFiles {
            cert: write_private(folder, &format!("{name}.crt"), &self.cert)?,
            key: write_private(folder, &format!("{name}.key"), &self.key)?,
        })
    }

    pub fn cert_der(&self) -> Result<CertificateDer<'static>> {
        Ok(CertificateDer::from_pem_slice(self.cert.as_bytes())?)
    }

    fn key_der(&self) -> Result<PrivateKeyDer<'static>> {
        Ok(PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)
    }
}

pub(crate) struct Authority {
    /// `cert` may be a bundle. As with kubeadm, its first certificate signs and all are trusted.
    pub identity: Identity,
}

impl Authority {
    pub fn generate() -> Result<Self> {
        let key = new_key()?.serialize_pem();
        Self::load(Identity { cert: certify(&key, "/CN=quorate-lab", LIFETIME_DAYS, &CA_EXTENSIONS, None)?, key })
    }

    pub fn load(identity: Identity) -> Result<Self> {
        identity.key_der().context("tls.key")?;
        identity.cert_der().context("tls.crt")?;
        Ok(Self { identity })
    }

    /// A client that Kubernetes allows everything.
    pub fn administrator(&self, name: &str) -> Result<Identity> {
        self.administrator_for(name, LIFETIME_DAYS)
    }

    /// A client that Kubernetes allows everything, with a certificate that lasts for `days`.
    pub fn administrator_for(&self, name: &str, days: u64) -> Result<Identity> {
        // openssl refuses a common name of more than 64 characters, and a Node's name may be longer.
        self.sign(&format!("/CN={name:.64}/O=system:masters"), days, &CLIENT_EXTENSIONS)
    }

    pub fn client(&self, name: &str) -> Result<Identity> {
        self.sign(&format!("/CN={name}"), LIFETIME_DAYS, &CLIENT_EXTENSIONS)
    }

    /// A server at `hosts` and, as with kubeadm, at localhost.
    pub fn server(&self, name: &str, hosts: &[String]) -> Result<Identity> {
        self.server_for(name, hosts, Duration::from_hours(24 * LIFETIME_DAYS))
    }

    /// A server at `hosts` and localhost, with a certificate that lasts for `lifetime`, rounded up to whole days.
    pub fn server_for(&self, name: &str, hosts: &[String], lifetime: Duration) -> Result<Identity> {
        let local = ["localhost".to_owned(), Ipv4Addr::LOCALHOST.to_string()];
        let entry = |host: &String| format!("{}:{host}", if host.parse::<IpAddr>().is_ok() { "IP" } else { "DNS" });
        let names = format!("subjectAltName={}", hosts.iter().chain(&local).map(entry).collect::<Vec<_>>().join(","));
        let extensions = ["keyUsage=critical,digitalSignature", "extendedKeyUsage=serverAuth,clientAuth", &names];
        self.sign(&format!("/CN={name:.64}"), lifetime.as_secs().div_ceil(86_400), &extensions)
    }

    /// Serves as `identity` to clients that this authority has signed.
    pub fn acceptor(&self, identity: &Identity) -> Result<TlsAcceptor> {
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(self.roots()?, provider()).build()?)
            .with_single_cert(vec![identity.cert_der()?], identity.key_der()?)?;
        Ok(Arc::new(config).into())
    }

    /// Both ends of a relay for clients that bring a token, and no certificate.
    pub fn token_relay(&self, identity: &Identity) -> Result<(TlsAcceptor, TlsConnector)> {
        let server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert_der()?], identity.key_der()?)?;
        let client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?)
            .with_no_client_auth();
        Ok((Arc::new(server).into(), Arc::new(client).into()))
    }

    /// Connects as `identity` to servers that this authority has signed.
    pub fn connector(&self, identity: &Identity) -> Result<TlsConnector> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?)
            .with_client_auth_cert(vec![identity.cert_der()?], identity.key_der()?)?;
        Ok(Arc::new(config).into())
    }

    fn roots(&self) -> Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(self.identity.cert.as_bytes()) {
            roots.add(certificate?)?;
        }
        Ok(Arc::new(roots))
    }

    /// A new key and its certificate. The arguments are those of [`certify`].
    pub fn sign(&self, subject: &str, days: u64, extensions: &[&str]) -> Result<Identity> {
        let key = new_key()?.serialize_pem();
        Ok(Identity { cert: certify(&key, subject, days, extensions, Some(&self.identity))?, key })
    }
}

/// A certificate for `key`, which is self-signed if there is no `issuer`. The subject and the extensions are in
/// openssl's notation. With no extension it is X.509 version 1.
pub(crate) fn certify(
    key: &str,
    subject: &str,
    days: u64,
    extensions: &[&str],
    issuer: Option<&Identity>,
) -> Result<String> {
    let (version, days) = (if extensions.is_empty() { "-x509v1" } else { "-x509" }, days.to_string());
    let mut args = vec!["req", "-new", version, "-config", "/dev/null", "-utf8", "-subj", subject, "-days", &days];
    args.extend(extensions.iter().flat_map(|extension| ["-addext", extension]));
    args.extend(["-key", "key"]);
    let mut files = vec![("key", key)];
    if let Some(issuer) = issuer {
        args.extend(["-CA", "ca.crt", "-CAkey", "ca.key"]);
        files.extend([("ca.crt", issuer.cert.as_str()), ("ca.key", issuer.key.as_str())]);
    }
    openssl(&args, &files)
}

/// Runs `$OPENSSL`, or else the one on `PATH`, in a temporary folder with these files, and returns its output.
pub(crate) fn openssl(args: &[&str], files: &[(&str, &str)]) -> Result<String> {
    let folder = tempfile::tempdir()?;
    for (name, content) in files {
        write_private(folder.path(), name, content)?;
    }
    let mut command = Command::new(std::env::var_os("OPENSSL").unwrap_or_else(|| "openssl".into()));
    let output = command.args(args).current_dir(folder.path()).stdin(Stdio::null()).output();
    let output = output.context("cannot run openssl; run: source hack/tools.sh && install_tools")?;
    ensure!(output.status.success(), "openssl {}: {}", args.join(" "), String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// P-256 by name: etcd 3.4 has no fast code for other curves, and an API server opens dozens of connections to it.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// X25519 alone: given the choice, etcd 3.4 and its relay settle on a curve that etcd has no fast code for.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider { kx_groups: vec![aws_lc_rs::kx_group::X25519], ..aws_lc_rs::default_provider() })
}
