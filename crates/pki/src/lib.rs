//! Certificate authorities, client certificates and kubeconfigs.
//!
//! Making an RSA key takes 100 ms or more, so callers keep that off their async threads.
//! No type here shows a key through `Debug` or an error.

mod authority;
pub mod kubeconfig;
#[cfg(test)]
mod properties;

pub use authority::{Authority, KeyMaterial, Subject, Validity};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("tls.crt is not a PEM certificate")]
    Certificate,
    #[error("tls.key is not a PEM private key in PKCS#1, PKCS#8 or SEC 1 form")]
    Key,
    #[error("tls.key is not the key of tls.crt")]
    Mismatch,
    #[error("a key or certificate could not be made: {0}")]
    Generation(String),
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Error {
        Error::Generation(error.to_string())
    }
}
