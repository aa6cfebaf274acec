//! Reads the kubeconfig in a cluster's Secret, which a tenant may have written.

use kube::config::Kubeconfig;
use quorate_transport::kubeconfig::{describe, settings};
use quorate_transport::{ClientError, Gate, Server};

use super::limits;

/// Why a kubeconfig cannot be used. In the messages, "it" is the kubeconfig. None quotes its content.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Kubeconfig(String),
    #[error("it names a program or a file; only credentials held in the kubeconfig itself are used")]
    NotSelfContained,
    #[error(transparent)]
    Client(#[from] ClientError),
}

/// Builds the server of the kubeconfig's current context, with the limits for a workload cluster. Sends nothing.
pub(crate) fn server_of(kubeconfig: &str, gate: &Gate) -> Result<Server, ConnectError> {
    Ok(Server::new(self_contained(kubeconfig)?, gate, limits::TRANSPORT)?)
}

/// Parses a kubeconfig, and refuses one that names a program or a file. Otherwise anyone who can write the Secret could
/// run programs or read files as the controller.
fn self_contained(text: &str) -> Result<kube::Config, ConnectError> {
    if text.trim().is_empty() {
        return Err(ConnectError::Kubeconfig("its key `value` is missing or empty".to_owned()));
    }
    let faulty = |error| ConnectError::Kubeconfig(describe(&error));
    let kubeconfig = Kubeconfig::from_yaml(text).map_err(faulty)?;
    let mut users = kubeconfig.auth_infos.iter().filter_map(|user| user.auth_info.as_ref());
    let mut clusters = kubeconfig.clusters.iter().filter_map(|cluster| cluster.cluster.as_ref());
    let reaches_out = users.any(|user| {
        let files = [&user.token_file, &user.client_certificate, &user.client_key];
        user.exec.is_some() || user.auth_provider.is_some() || files.iter().any(|file| file.is_some())
    }) || clusters.any(|cluster| cluster.certificate_authority.is_some());
    if reaches_out {
        return Err(ConnectError::NotSelfContained);
    }
    settings(kubeconfig).map_err(faulty)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    use quorate_transport::Call;
    use serde::de::IgnoredAny;
    use serde_json::{Map, Value, json};

    use super::*;

    /// Builds a client and takes a request as far as the socket, where the shut gate stops it.
    async fn fault(cluster: Value, user: Value) -> Option<String> {
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        });
        let server = server_of(&kubeconfig.to_string(), &Gate::open_while(|| false));
        match server.and_then(|server| Ok(server.multiplexed_client()?)) {
            Ok(client) => {
                Call::to("/version").send::<IgnoredAny>(&client).await.unwrap_err();
                None
            }
            Err(error) => Some(error.to_string()),
        }
    }

    /// The empty CA keeps the machine's trust store from being loaded for each case.
    fn cluster(server: &str) -> Value {
        json!({"server": server, "certificate-authority-data": ""})
    }

    #[tokio::test]
    async fn a_faulty_kubeconfig_is_refused_by_field_and_is_not_quoted() {
        let server = "https://127.0.0.1:1";
        for (server, user, expected) in [
            (server, json!({"token": "hunter2"}), ""),
            ("127.0.0.1:1", json!({}), ""),
            (server, json!({"token": "hunter2\n"}), "its token holds a line break"),
            ("ftp://127.0.0.1", json!({}), "its server is not a URL"),
            ("", json!({}), "its server is not a URL"),
            (server, json!({"client-key-data": "hunter2!"}), "its client-key-data is not base64"),
            (server, json!({"client-key-data": "aHVu\ndGVyMg=="}), "its client certificate is missing"),
            (server, json!({"exec": {"command": "true"}}), "it names a program or a file"),
            (server, json!({"tokenFile": "token"}), "it names a program or a file"),
            (server, json!({"client-key": "key"}), "it names a program or a file"),
            (server, json!(["hunter2"]), "it is not a kubeconfig"),
        ] {
            let fault = fault(cluster(server), user.clone()).await.unwrap_or_default();
            assert!(fault.starts_with(expected) && fault.is_empty() == expected.is_empty(), "{server} {user}: {fault}");
            assert!(!fault.contains("hunter2"), "{fault}");
        }
    }

    #[test]
    fn base64_may_be_wrapped_and_an_empty_secret_is_named() {
        let kubeconfig = "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n\
                          clusters: [{name: c, cluster: {server: 'https://a', certificate-authority-data: \"IyBu\\r\\nb25l\\n\"}}]";
        assert_eq!(self_contained(kubeconfig).unwrap().root_cert, Some(Vec::new()));
        assert!(self_contained("").unwrap_err().to_string().contains("`value` is missing"));
    }

    #[test]
    fn no_kubeconfig_panics() {
        let text = || {
            prop_oneof![
                r"(https?://|socks5://)?([a-z%:]{0,4}@)?(localhost|\[::1\]|\[|\*|)(:[0-9]{0,6})?([/?#*][a-z%?/ ]{0,3})?",
                r"[a-zA-Z0-9+/=]{0,12}[\n\r\t\x00é ]?",
                any::<String>(),
                Just(format!("https://localhost/{}", "a".repeat(65_510))),
            ]
        };
        let fields = |names: &'static [&'static str]| {
            prop::collection::vec((prop::sample::select(names), text()), 0..3).prop_map(|fields| {
                fields.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect::<Map<_, _>>()
            })
        };
        let clusters = fields(&["server", "proxy-url", "tls-server-name", "certificate-authority-data"]);
        let users = fields(&["token", "username", "password", "client-certificate-data", "client-key-data", "as"]);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let config =
            Config { rng_seed: RngSeed::Fixed(15), cases: 512, failure_persistence: None, ..Config::default() };
        let usable = std::cell::Cell::new(0);
        TestRunner::new(config)
            .run(&(clusters, users), |(changes, user)| {
                let mut cluster = cluster("https://127.0.0.1:1");
                cluster.as_object_mut().unwrap().extend(changes);
                usable.set(usable.get() + usize::from(runtime.block_on(fault(cluster, user.into())).is_none()));
                Ok(())
            })
            .unwrap();
        assert!((50..450).contains(&usable.get()), "{} of the cases were usable", usable.get());
    }
}
