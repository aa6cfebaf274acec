//! Why a client cannot be built, and why a request failed.

use http::StatusCode;
use kube::core::Status;
use quorate_api::text;

use crate::identity::IdentityError;

/// How much of a refusal is kept, since redacting it takes time and memory. The message must have room for a whole
/// object: Kubernetes quotes a patched one before it says what is wrong.
const LONGEST_MESSAGE: usize = 256 << 10;
const MOST_CAUSES: usize = 20;
const LONGEST_CAUSE: usize = 16 << 10;

/// Why a client cannot be built. In the messages, "it" is the kubeconfig. None quotes its content.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("its certificates or credentials cannot be used: {}", text::root_cause(.0))]
    Credentials(Box<kube::Error>),
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error("its token holds a line break or another control character, which no request can carry: remove it")]
    Token,
    #[error("its server is not a URL such as https://host:6443")]
    ServerUrl,
    #[error("its tls-server-name is no host name")]
    ServerName,
    #[error("{0} is not an http:// or socks5:// address, the only kinds of proxy supported")]
    Proxy(&'static str),
}

impl From<kube::Error> for ClientError {
    fn from(error: kube::Error) -> ClientError {
        ClientError::Credentials(Box::new(error))
    }
}

/// Why a request failed. Except after `Refused` with a 4xx code, assume that a write may have been applied.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("{}", text::printable(&.0.message, 500))]
    Refused(Box<Status>),
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    /// A write that timed out may still have been made.
    #[error("the API server did not answer in time")]
    TimedOut,
    #[error("the API server's reply cannot be read: {0}")]
    Unreadable(String),
    #[error("the API server's reply is larger than the {} of memory that it may take", text::bytes(*.limit as u64))]
    TooLarge { limit: usize },
}

impl CallError {
    /// The HTTP status of a refusal.
    pub fn code(&self) -> Option<u16> {
        match self {
            CallError::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    /// Builds the error for an unsuccessful response. The code is taken from the HTTP status, because proxies and some
    /// servers send a body that is not a Kubernetes `Status`.
    pub(crate) fn refusal(code: StatusCode, body: &[u8]) -> CallError {
        let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
        status.code = code.as_u16();
        status.message.truncate(status.message.floor_char_boundary(LONGEST_MESSAGE));
        if let Some(details) = &mut status.details {
            details.causes.truncate(MOST_CAUSES);
            for cause in &mut details.causes {
                cause.message.truncate(cause.message.floor_char_boundary(LONGEST_CAUSE));
            }
        }
        if status.message.is_empty() {
            status.message = format!("the API server answered {code}");
        }
        CallError::Refused(Box::new(status))
    }
}

impl From<kube::Error> for CallError {
    fn from(error: kube::Error) -> CallError {
        match error {
            kube::Error::Api(status) => CallError::Refused(status),
            other => CallError::Unreachable(text::root_cause(&other)),
        }
    }
}

impl From<serde_json::Error> for CallError {
    fn from(error: serde_json::Error) -> CallError {
        CallError::Unreadable(text::printable(&error.to_string(), 200))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_refusal_is_cut() {
        let causes = vec![serde_json::json!({"message": format!("a{}", "é".repeat(LONGEST_CAUSE))}); 30];
        let body = serde_json::json!({"message": "m".repeat(1 << 20), "details": {"causes": causes}}).to_string();
        let CallError::Refused(status) = CallError::refusal(StatusCode::FORBIDDEN, body.as_bytes()) else { panic!() };
        let causes = status.details.unwrap().causes;
        assert_eq!(
            (status.message.len(), causes.len(), causes[0].message.len()),
            (LONGEST_MESSAGE, MOST_CAUSES, LONGEST_CAUSE - 1)
        );
    }

    #[test]
    fn a_refusal_has_its_http_status_whatever_its_body() {
        for body in [r#"{"ErrStatus": {"code": 404}}"#, "<html>", ""] {
            let error = CallError::refusal(StatusCode::NOT_FOUND, body.as_bytes());
            assert_eq!(
                (error.code(), error.to_string().as_str()),
                (Some(404), "the API server answered 404 Not Found")
            );
        }
        assert_eq!(CallError::refusal(StatusCode::CONFLICT, br#"{"message": "it exists"}"#).to_string(), "it exists");
    }
}
