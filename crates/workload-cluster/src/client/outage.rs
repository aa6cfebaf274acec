//! Classifies the errors of requests to a workload cluster.

use quorate_api::health::Outage;
use quorate_transport::CallError;

/// Whether an error means that the cluster is down, cannot be reached, or refuses our credentials.
pub(crate) fn outage_of(error: &CallError) -> Outage {
    const SIGNS_OF_SILENCE: [&str; 8] =
        ["reset", "eof", "closed", "refused", "pipe", "timed out", "deadline", "no route"];
    match error {
        CallError::TimedOut => Outage::Silent,
        // A proxy that works answers with a 5xx for a server that is silent.
        CallError::Unreachable(cause) if cause.starts_with("proxy ") && cause.contains("it answered 5") => {
            Outage::Silent
        }
        CallError::Unreachable(cause) if cause.starts_with("proxy ") => Outage::NoWay,
        CallError::Unreachable(cause) if SIGNS_OF_SILENCE.iter().any(|sign| cause.to_lowercase().contains(sign)) => {
            Outage::Silent
        }
        CallError::Unreachable(_) => Outage::NoWay,
        CallError::Refused(status) if matches!(status.code, 401 | 403) => Outage::CredentialsRefused,
        CallError::Refused(status) if status.code >= 500 => Outage::Failing,
        CallError::Refused(_) | CallError::Unreadable(_) | CallError::TooLarge { .. } => Outage::Unreadable,
    }
}

/// The error as text that stays the same throughout one outage. A load balancer with no backend fails in several ways,
/// and each new message would cause a status write.
pub(crate) fn stable_cause(error: &CallError) -> String {
    let names_proxy = matches!(error, CallError::Unreachable(cause) if cause.starts_with("proxy "));
    if outage_of(error) == Outage::Silent && !names_proxy {
        "nothing answers at its endpoint in time".to_owned()
    } else {
        error.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_that_is_down_is_told_from_a_broken_way_and_from_refused_credentials() {
        let refused = |code| CallError::Refused(Box::new(kube::core::Status { code, ..Default::default() }));
        let unreachable = |text: &str| CallError::Unreachable(text.to_owned());
        for (error, outage) in [
            (unreachable("Connection refused"), Outage::Silent),
            (unreachable("No route to host (os error 113)"), Outage::Silent),
            (unreachable("proxy squid:3128: Connection refused"), Outage::NoWay),
            (unreachable("invalid peer certificate: UnknownIssuer"), Outage::NoWay),
            (unreachable("proxy squid:3128: it answered 503 Service Unavailable"), Outage::Silent),
            (refused(401), Outage::CredentialsRefused),
            (refused(403), Outage::CredentialsRefused),
            (refused(429), Outage::Unreadable),
            (refused(500), Outage::Failing),
        ] {
            assert_eq!(outage_of(&error), outage, "{error:?}");
        }
    }

    #[test]
    fn every_kind_of_silence_reads_the_same() {
        let cause = |text: &str| stable_cause(&CallError::Unreachable(text.to_owned()));
        for text in ["tls handshake eof", "Connection reset by peer (os error 104)", "Connection refused"] {
            assert_eq!(cause(text), stable_cause(&CallError::TimedOut));
        }
        assert!(cause("invalid peer certificate: Expired").contains("Expired"));
        assert!(cause("proxy squid:3128: Connection refused").contains("squid:3128"));
    }
}
