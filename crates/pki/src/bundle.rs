//! Reads PEM text that holds one certificate or several: a chain, or the old and the new CA of a rotation.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use aws_lc_rs::signature::{ECDSA_P521_SHA512_ASN1, UnparsedPublicKey};
use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use x509_parser::oid_registry::OID_SIG_ECDSA_WITH_SHA512;
use x509_parser::prelude::{FromDer, X509Certificate};
use x509_parser::time::ASN1Time;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Validity {
    /// The validity period of the first certificate in `pem`.
    pub fn of(pem: &str) -> Result<Validity, Error> {
        Validity::of_der(Bundle::read(pem)?.0.first().ok_or(Error::Certificate)?.contents())
    }

    pub fn of_der(der: &[u8]) -> Result<Validity, Error> {
        Ok(Validity::of_certificate(&parse(der)?))
    }

    pub(crate) fn of_certificate(certificate: &X509Certificate) -> Validity {
        // A certificate that never expires ends in the year 9999, just beyond a Timestamp.
        let at = |time: ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
        Validity { not_before: at(certificate.validity().not_before), not_after: at(certificate.validity().not_after) }
    }
}

/// The certificate blocks of a PEM text, in their order. There is at least one.
pub(crate) struct Bundle(Vec<Pem>);

impl Bundle {
    pub(crate) fn read(text: &str) -> Result<Bundle, Error> {
        // Our parser finds such a block, and Go's does not. `cat` makes one of a file without a final newline.
        let is_marker = |line: &&str| line.contains("-----BEGIN ") || line.contains("-----END ");
        for line in text.lines().filter(is_marker) {
            match line.matches("-----").count() {
                2 if line.starts_with("-----") => {}
                // The text was cut short inside a marker.
                1 => return Err(Error::Certificate),
                _ => return Err(Error::LineBreaks),
            }
        }
        let mut blocks = pem::parse_many(text).map_err(|_| Error::Certificate)?;
        blocks.retain(|block| block.tag().ends_with("CERTIFICATE"));
        if blocks.is_empty() { Err(Error::Certificate) } else { Ok(Bundle(blocks)) }
    }

    /// Fails if any of them is damaged, as the API server does when it loads the file.
    pub(crate) fn certificates(&self) -> Result<Vec<X509Certificate<'_>>, Error> {
        self.0.iter().map(|block| parse(block.contents())).collect()
    }

    /// The certificates alone, without any key or text that stood between them.
    pub(crate) fn to_pem(&self) -> String {
        self.0.iter().map(|block| to_pem(block.contents())).collect()
    }

    /// Equal for two bundles of the same certificates, whatever their order and layout. It only detects change: it
    /// is no cryptographic hash, and must not be stored.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.0.iter().map(Pem::contents).collect::<BTreeSet<_>>().hash(&mut hasher);
        hasher.finish()
    }
}

pub(crate) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Error> {
    X509Certificate::from_der(der).map(|(_, certificate)| certificate).map_err(|_| Error::Certificate)
}

pub(crate) fn to_pem(der: &[u8]) -> String {
    pem::encode_config(&Pem::new("CERTIFICATE", der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

pub(crate) fn public_key<'a>(certificate: &'a X509Certificate) -> &'a [u8] {
    &certificate.public_key().subject_public_key.data
}

/// Go, and so the API server and etcd, finds an issuer by the exact bytes of its name.
pub(crate) fn names_as_issuer(certificate: &X509Certificate, issuer: &X509Certificate) -> bool {
    certificate.issuer().as_raw() == issuer.subject().as_raw()
}

/// Whether `certificate` names `issuer` and bears its signature.
pub(crate) fn is_issued_by(certificate: &X509Certificate, issuer: &X509Certificate) -> bool {
    if !names_as_issuer(certificate, issuer) {
        return false;
    }
    // x509-parser does not know the curve P-521.
    if certificate.signature_algorithm.algorithm == OID_SIG_ECDSA_WITH_SHA512 {
        let key = UnparsedPublicKey::new(&ECDSA_P521_SHA512_ASN1, public_key(issuer));
        return key.verify(certificate.tbs_certificate.as_ref(), &certificate.signature_value.data).is_ok();
    }
    certificate.verify_signature(Some(issuer.public_key())).is_ok()
}
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_is_read_only_if_go_would_find_each_of_its_blocks() {
        let block = to_pem(b"any");
        for good in
            [block.repeat(2), block.replace('\n', "\r\n").repeat(2), format!("{block}# old\n{}", block.trim_end())]
        {
            assert_eq!(Bundle::read(&good).unwrap().0.len(), 2);
        }
        for bad in [block.trim_end().repeat(2), format!("{block}  {block}"), block.replace('\n', " ")] {
            assert_eq!(Bundle::read(&bad).err(), Some(Error::LineBreaks), "{bad}");
        }
    }
}
