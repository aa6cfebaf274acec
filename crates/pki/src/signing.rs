//! Makes keys, and encodes and signs certificates.

use jiff::Timestamp;
use quorate_api::kubeadm::KeyAlgorithm;
use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyIdMethod, KeyPair, RsaKeySize, SigningKey};
use time::{Duration, OffsetDateTime};
use x509_parser::prelude::{ParsedExtension, X509Certificate};

use crate::Error;

/// Where the issuer stands in an X.509 v3 certificate: after the version, the serial number and the algorithm.
const ISSUER_FIELD: usize = 3;

/// Who a client certificate is for.
#[derive(Clone, Copy)]
pub struct Subject {
    pub common_name: &'static str,
    pub organization: Option<&'static str>,
}

impl Subject {
    pub const ADMIN: Subject = Subject { common_name: "kubernetes-admin", organization: Some("system:masters") };
    pub const ETCD_CLIENT: Subject = Subject { common_name: "cluster-api.x-k8s.io", organization: None };
    pub(crate) const AUTHORITY: Subject = Subject { common_name: "kubernetes", organization: None };
}

pub(crate) fn new_key(algorithm: KeyAlgorithm) -> Result<KeyPair, rcgen::Error> {
    let rsa = |size| KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
    match algorithm {
        KeyAlgorithm::Rsa2048 => rsa(RsaKeySize::_2048),
        KeyAlgorithm::Rsa3072 => rsa(RsaKeySize::_3072),
        KeyAlgorithm::Rsa4096 => rsa(RsaKeySize::_4096),
        KeyAlgorithm::EcdsaP256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
        KeyAlgorithm::EcdsaP384 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
    }
}

pub(crate) fn params(subject: Subject, now: Timestamp, days: i64) -> Result<CertificateParams, Error> {
    let after = |offset: Duration| {
        let time = OffsetDateTime::from_unix_timestamp(now.as_second()).ok().and_then(|now| now.checked_add(offset));
        let time = time.filter(|time| time.year() >= 0);
        time.ok_or_else(|| Error::Generation("its validity is out of range".to_owned()))
    };
    let mut params = CertificateParams::default();
    // A new host's clock is often behind.
    params.not_before = after(Duration::hours(-1))?;
    params.not_after = after(Duration::seconds(days.saturating_mul(86_400)))?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = subject.organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params.distinguished_name.push(DnType::CommonName, subject.common_name);
    Ok(params)
}

/// Returns the DER of a certificate for `key`, whose issuer is the subject of `ca`, byte for byte.
///
/// rcgen holds a name as a map from attribute to value, which cannot express `DC=com,DC=example` or `OU=a+CN=b`. So
/// it only makes a draft here. The CA's name is then put into the draft, which is signed again.
pub(crate) fn sign(
    mut params: CertificateParams,
    key: &KeyPair,
    ca: &X509Certificate,
    ca_key: &KeyPair,
) -> Result<Vec<u8>, Error> {
    let mut draft_issuer = CertificateParams::default();
    // A verifier compares this with the CA's own identifier, so it is copied and never computed.
    if let Some(identifier) = subject_key_identifier(ca) {
        draft_issuer.key_identifier_method = KeyIdMethod::PreSpecified(identifier.to_vec());
        params.use_authority_key_identifier_extension = true;
    }
    let draft = params.signed_by(key, &Issuer::new(draft_issuer, ca_key))?;

    let malformed = || Error::Generation("its draft is not an X.509 certificate".to_owned());
    let [body, algorithm, _signature] = fields(draft.der())?.try_into().map_err(|_| malformed())?;
    let mut body = fields(&body)?;
    *body.get_mut(ISSUER_FIELD).ok_or_else(malformed)? = ca.subject().as_raw().to_vec();
    let body = sequence(&body);
    let signature = ca_key.sign(&body)?;
    let signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
    Ok(sequence(&[body, algorithm, signature]))
}

fn subject_key_identifier<'a>(certificate: &X509Certificate<'a>) -> Option<&'a [u8]> {
    certificate.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(identifier) => Some(identifier.0),
        _ => None,
    })
}

/// Splits a DER sequence into its encoded fields.
#[allow(clippy::redundant_closure_for_method_calls, reason = "the method is not general enough over lifetimes")]
fn fields(sequence: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|field| field.read_der()))
        .map_err(|error| Error::Generation(error.to_string()))
}

fn sequence(fields: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|sequence| {
            for field in fields {
                sequence.next().write_der(field);
            }
        })
    })
}
