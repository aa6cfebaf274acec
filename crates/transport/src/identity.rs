//! The client certificate that we present.
//!
//! kubectl presents any certificate and lets the server judge it. rustls first parses its own certificate as strictly
//! as a peer's, and so refuses X.509 v1, which `openssl x509 -req` has long made by default.

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::AuthInfo;
use rustls::client::ResolvesClientCert;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;

pub type Identity = Arc<dyn ResolvesClientCert>;

/// The parsers' own messages are left out, since they can quote a key.
#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("its client certificate is missing, or is not a PEM certificate")]
    Certificate,
    #[error("its client key is missing, or is not an unencrypted RSA, ECDSA or Ed25519 key in PEM")]
    Key,
    #[error("its client key does not belong to its client certificate")]
    Mismatch,
    #[error("its {0} is not base64")]
    Base64(&'static str),
    #[error("its {field} cannot be read: {cause}")]
    File { field: &'static str, cause: std::io::Error },
}

/// `chain` is the client certificate, followed by any intermediates.
pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Identity, IdentityError> {
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().map_err(|_| IdentityError::Certificate)?;
    let first = chain.first().ok_or(IdentityError::Certificate)?;
    let (_, certificate) = x509_parser::parse_x509_certificate(first).map_err(|_| IdentityError::Certificate)?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| IdentityError::Key)?;
    let key = any_supported_type(&key).map_err(|_| IdentityError::Key)?;
    if key.public_key().is_some_and(|public| public.as_ref() != certificate.public_key().raw) {
        return Err(IdentityError::Mismatch);
    }
    Ok(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))))
}

/// Takes the client certificate and its key out of a kubeconfig's user, if it has either.
pub(crate) fn take_from(user: &mut AuthInfo) -> Result<Option<Identity>, IdentityError> {
    let (chain_data, chain_file) = (user.client_certificate_data.take(), user.client_certificate.take());
    let (key_data, key_file) = (user.client_key_data.take(), user.client_key.take());
    let key_data = key_data.as_ref().map(ExposeSecret::expose_secret);
    let chain =
        load(("client-certificate-data", chain_data.as_deref()), ("client-certificate", chain_file.as_deref()))?;
    let key = load(("client-key-data", key_data), ("client-key", key_file.as_deref()))?;
    if chain.is_empty() && key.is_empty() { Ok(None) } else { from_pem(&chain, &key).map(Some) }
}

/// Each argument is a field's name and its value. The result is empty if neither field is set.
fn load(data: (&'static str, Option<&str>), file: (&'static str, Option<&str>)) -> Result<Vec<u8>, IdentityError> {
    match (data, file) {
        // kubectl accepts base64 that is wrapped, as `base64` writes it by default.
        ((field, Some(data)), _) if !data.is_empty() => {
            BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")).map_err(|_| IdentityError::Base64(field))
        }
        (_, (field, Some(path))) if !path.is_empty() => {
            std::fs::read(Path::new(path)).map_err(|cause| IdentityError::File { field, cause })
        }
        _ => Ok(Vec::new()),
    }
}
