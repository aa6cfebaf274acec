//! Certificates for the lab's servers and clients. New keys are ECDSA, which is cheap to make and to use.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use time::{Duration, OffsetDateTime};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::folder::write_private;

const LIFETIME: Duration = Duration::days(365);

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
    pub identity: Identity,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate() -> Result<Self> {
        let key = new_key()?;
        Self::load(Identity { cert: Self::certify(&key)?, key: key.serialize_pem() })
    }

    /// The self-signed certificate of an authority with this key.
    pub fn certify(key: &KeyPair) -> Result<String> {
        let mut params = parameters("quorate-lab", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(params.self_signed(key)?.pem())
    }

    pub fn load(identity: Identity) -> Result<Self> {
        let key = KeyPair::from_pem(&identity.key).context("tls.key")?;
        Ok(Self { issuer: Issuer::from_ca_cert_pem(&identity.cert, key).context("tls.crt")?, identity })
    }

    /// A client that Kubernetes allows everything.
    pub fn administrator(&self, name: &str) -> Result<Identity> {
        self.administrator_until(name, OffsetDateTime::now_utc() + LIFETIME)
    }

    /// Likewise, for the year before `end`.
    pub fn administrator_until(&self, name: &str, end: OffsetDateTime) -> Result<Identity> {
        let mut params = parameters(name, Vec::new())?;
        (params.not_before, params.not_after) = (params.not_before.min(end - LIFETIME), end);
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        self.sign(params)
    }

    pub fn client(&self, name: &str) -> Result<Identity> {
        self.sign(parameters(name, Vec::new())?)
    }

    /// A server at `hosts` and, as with kubeadm, at localhost.
    pub fn server(&self, name: &str, hosts: &[String]) -> Result<Identity> {
        self.server_for(name, hosts, LIFETIME.unsigned_abs())
    }

    /// Likewise, with a certificate that lasts as long as `lifetime`.
    pub fn server_for(&self, name: &str, hosts: &[String], lifetime: std::time::Duration) -> Result<Identity> {
        let local = ["localhost".to_owned(), Ipv4Addr::LOCALHOST.to_string()];
        let mut params = parameters(name, [hosts, &local].concat())?;
        params.not_after =
            OffsetDateTime::now_utc().checked_add(lifetime.try_into()?).context("too long a lifetime")?;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        self.sign(params)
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
        roots.add(self.identity.cert_der()?)?;
        Ok(Arc::new(roots))
    }

    fn sign(&self, mut params: CertificateParams) -> Result<Identity> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        let key = new_key()?;
        Ok(Identity { cert: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }
}

/// P-256 by name: etcd 3.4 has no fast code for other curves, and an API server opens dozens of connections to it.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// X25519 alone: given the choice, etcd 3.4 and its relay settle on a curve that etcd has no fast code for.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider { kx_groups: vec![aws_lc_rs::kx_group::X25519], ..aws_lc_rs::default_provider() })
}

fn parameters(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::now_utc() - Duration::minutes(5);
    params.not_after = OffsetDateTime::now_utc() + LIFETIME;
    Ok(params)
}
