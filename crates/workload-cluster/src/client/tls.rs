//! TLS inside a tunnel.

use std::sync::Arc;

use quorate_transport::identity::{self, IdentityError};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WantsClientCert};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

/// The etcd CA to trust, and a client certificate that it signed.
#[derive(Clone)]
pub struct EtcdCredentials(pub(crate) TlsConnector);

#[derive(Debug, thiserror::Error)]
pub enum EtcdCredentialsError {
    #[error("it holds no CA certificate in PEM")]
    Ca,
    #[error(transparent)]
    Client(#[from] IdentityError),
    #[error(transparent)]
    Tls(#[from] Error),
}

impl EtcdCredentials {
    /// Builds credentials from the etcd CA bundle, a client certificate and its key, all in PEM.
    pub fn new(ca: &str, certificate: &str, key: &str) -> Result<EtcdCredentials, EtcdCredentialsError> {
        let mut roots = RootCertStore::empty();
        // Like Go's TLS library, ignore blocks of the bundle that cannot be parsed.
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
        if roots.is_empty() {
            return Err(EtcdCredentialsError::Ca);
        }
        let identity = identity::from_pem(certificate.as_bytes(), key.as_bytes())?;
        let mut config = trusting(Some(roots))?.with_client_cert_resolver(identity);
        config.alpn_protocols = vec![b"h2".to_vec()];
        // A tunnel normally lasts as long as its member, so cached TLS sessions would only use memory.
        config.resumption = Resumption::disabled();
        Ok(EtcdCredentials(Arc::new(config).into()))
    }
}

/// A connector that accepts any certificate, even an expired one. Use it only to read a server's certificate, and send
/// nothing over the connection.
pub(crate) fn inspector() -> Result<TlsConnector, Error> {
    Ok(Arc::new(trusting(None)?.with_no_client_auth()).into())
}

fn trusting(roots: Option<RootCertStore>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = SignedByCa { roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

/// Checks the chain and not the host name: a member is reached under its pod's name, which its certificate lacks.
/// Which member answered is checked by its id.
#[derive(Debug)]
struct SignedByCa {
    /// `None` for the inspector.
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for SignedByCa {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let certificate = ParsedCertificate::try_from(end_entity)?;
        rustls::client::verify_server_cert_signed_by_trust_anchor(
            &certificate,
            roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
