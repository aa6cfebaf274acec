use jiff::Timestamp;
use quorate_api::kubeadm::KeyAlgorithm;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, RsaKeySize,
};
use time::{Duration, OffsetDateTime};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo, X509Certificate};

use crate::Error;

/// The two PEM halves of a Secret: `tls.crt` and `tls.key`.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyMaterial {
    /// A certificate or, for service accounts, a public key.
    pub public: String,
    pub private: String,
}

/// Who a client certificate is for.
#[derive(Clone, Copy)]
pub struct Subject {
    pub common_name: &'static str,
    pub organization: Option<&'static str>,
}

impl Subject {
    pub const ADMIN: Subject = Subject { common_name: "kubernetes-admin", organization: Some("system:masters") };
    pub const ETCD_CLIENT: Subject = Subject { common_name: "cluster-api.x-k8s.io", organization: None };
    const AUTHORITY: Subject = Subject { common_name: "kubernetes", organization: None };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Validity {
    /// Of the first certificate in `pem`.
    pub fn of(pem: &str) -> Result<Validity, Error> {
        let der = first_block(pem, "CERTIFICATE").ok_or(Error::Certificate)?;
        Validity::of_der(der.contents())
    }

    pub fn of_der(der: &[u8]) -> Result<Validity, Error> {
        let (_, certificate) = X509Certificate::from_der(der).map_err(|_| Error::Certificate)?;
        // A certificate that never expires ends in the year 9999, just beyond a Timestamp.
        let at = |time: x509_parser::time::ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
        Ok(Validity {
            not_before: at(certificate.validity().not_before),
            not_after: at(certificate.validity().not_after),
        })
    }
}

impl KeyMaterial {
    pub fn new_authority(algorithm: KeyAlgorithm, now: Timestamp, days: i64) -> Result<KeyMaterial, Error> {
        let key = new_key(algorithm)?;
        let mut params = params(Subject::AUTHORITY, now, days)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages =
            vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment, KeyUsagePurpose::KeyCertSign];
        Ok(KeyMaterial { public: params.self_signed(&key)?.pem(), private: key.serialize_pem() })
    }

    /// The pair that signs service-account tokens.
    pub fn new_signing_pair(algorithm: KeyAlgorithm) -> Result<KeyMaterial, Error> {
        let key = new_key(algorithm)?;
        Ok(KeyMaterial { public: key.public_key_pem(), private: key.serialize_pem() })
    }

    /// Checks that both halves can be read and belong together. Without a key, the public half alone is checked.
    pub fn check(&self) -> Result<(), Error> {
        let public = public_key(&self.public)?;
        if self.private.is_empty() || private_key(&self.private)?.public_key_raw() == public {
            Ok(())
        } else {
            Err(Error::Mismatch)
        }
    }
}

/// A certificate authority that can sign.
pub struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    pub fn load(material: &KeyMaterial) -> Result<Authority, Error> {
        material.check()?;
        let certificate = first_block(&material.public, "CERTIFICATE").ok_or(Error::Certificate)?;
        let issuer = Issuer::from_ca_cert_der(&certificate.into_contents().into(), private_key(&material.private)?);
        issuer.map(Authority).map_err(|_| Error::Certificate)
    }

    pub fn issue(
        &self,
        subject: Subject,
        algorithm: KeyAlgorithm,
        now: Timestamp,
        days: i64,
    ) -> Result<KeyMaterial, Error> {
        let key = new_key(algorithm)?;
        let mut params = params(subject, now, days)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(KeyMaterial { public: params.signed_by(&key, &self.0)?.pem(), private: key.serialize_pem() })
    }
}

fn new_key(algorithm: KeyAlgorithm) -> Result<KeyPair, rcgen::Error> {
    let rsa = |size| KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
    match algorithm {
        KeyAlgorithm::Rsa2048 => rsa(RsaKeySize::_2048),
        KeyAlgorithm::Rsa3072 => rsa(RsaKeySize::_3072),
        KeyAlgorithm::Rsa4096 => rsa(RsaKeySize::_4096),
        KeyAlgorithm::EcdsaP256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
        KeyAlgorithm::EcdsaP384 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
    }
}

fn params(subject: Subject, now: Timestamp, days: i64) -> Result<CertificateParams, Error> {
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

/// Files from openssl often start with another block, such as `EC PARAMETERS`.
fn first_block(text: &str, tag_suffix: &str) -> Option<pem::Pem> {
    pem::parse_many(text).ok()?.into_iter().find(|block| block.tag().ends_with(tag_suffix))
}

fn private_key(text: &str) -> Result<KeyPair, Error> {
    let block = first_block(text, "PRIVATE KEY").ok_or(Error::Key)?;
    KeyPair::try_from(block.contents()).map_err(|_| Error::Key)
}

fn public_key(text: &str) -> Result<Vec<u8>, Error> {
    if let Some(block) = first_block(text, "CERTIFICATE") {
        let (_, certificate) = X509Certificate::from_der(block.contents()).map_err(|_| Error::Certificate)?;
        return Ok(certificate.public_key().subject_public_key.data.to_vec());
    }
    let block = first_block(text, "PUBLIC KEY").ok_or(Error::Certificate)?;
    // What is no SubjectPublicKeyInfo is a bare PKCS#1 key.
    let info = SubjectPublicKeyInfo::from_der(block.contents());
    Ok(info.map_or_else(|_| block.contents().to_vec(), |(_, info)| info.subject_public_key.data.to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    #[test]
    fn a_client_certificate_names_its_subject_and_issuer_and_lasts_as_asked() {
        for algorithm in [KeyAlgorithm::Rsa2048, KeyAlgorithm::EcdsaP256, KeyAlgorithm::EcdsaP384] {
            let authority = KeyMaterial::new_authority(algorithm, NOW, 3650).unwrap();
            let client = Authority::load(&authority).unwrap().issue(Subject::ADMIN, algorithm, NOW, 365).unwrap();
            assert_eq!(client.check(), Ok(()));
            let der = first_block(&client.public, "CERTIFICATE").unwrap();
            let (_, certificate) = X509Certificate::from_der(der.contents()).unwrap();
            assert_eq!(certificate.subject().to_string(), "O=system:masters, CN=kubernetes-admin");
            assert_eq!(certificate.issuer().to_string(), "CN=kubernetes");
            assert_eq!(Validity::of(&client.public).unwrap().not_after.as_second() - NOW.as_second(), 365 * 86_400);
        }
    }

    #[test]
    fn each_fault_of_a_secret_is_told_apart() {
        let new = || KeyMaterial::new_authority(KeyAlgorithm::EcdsaP256, NOW, 1).unwrap();
        let (good, other) = (new(), new());
        let check =
            |public: &str, private: &str| KeyMaterial { public: public.into(), private: private.into() }.check();
        assert_eq!(check(&good.public, ""), Ok(()));
        assert_eq!(check("junk", &good.private), Err(Error::Certificate));
        assert_eq!(check(&good.public, "junk"), Err(Error::Key));
        assert_eq!(check(&good.public, &other.private), Err(Error::Mismatch));
        assert_eq!(KeyMaterial::new_signing_pair(KeyAlgorithm::Rsa2048).unwrap().check(), Ok(()));
    }
}
