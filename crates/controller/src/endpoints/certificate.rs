//! The metrics server's certificate. Like KubeadmControlPlane's, it is self-signed and new at each start.

use std::sync::Arc;

use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{self, ServerConfig};

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("a certificate for the metrics could not be made")]
    Generate(#[from] rcgen::Error),
    #[error("TLS for the metrics could not be set up")]
    Configure(#[from] rustls::Error),
}

/// Accepts TLS 1.2 and 1.3. The key never leaves memory. Nothing renews the certificate, so it keeps rcgen's validity,
/// which outlasts any process.
pub(super) fn self_signed() -> Result<TlsAcceptor, CertificateError> {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let mut params = CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(String::from))?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, "quorate-metrics");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let certificate = params.self_signed(&key)?;
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    Ok(Arc::new(config).into())
}
