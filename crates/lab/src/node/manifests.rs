//! How each of a node's programs is started and probed: what kubeadm puts in static pod manifests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::SignedDuration;
use serde_json::Value;

use super::{Component, Node};
use crate::address::port;
use crate::folder::write_private;
use crate::probe::Probe;
use crate::process::Launch;
use crate::{Object, etcd, kubeconfig};

pub(super) struct Manifest {
    pub component: Component,
    pub launch: Launch,
    pub readiness: Probe,
}

/// `peers` is empty for the first member.
pub(super) fn etcd(node: &Node, configuration: &Value, peers: &[String]) -> Manifest {
    let Node { address, credentials, spec, .. } = node;
    let own = format!("{}={}", spec.name, node.peer_url());
    let mut client_urls = vec![address.https(port::ETCD_CLIENT)];
    // A restore asks a survivor on etcd's own port. A real cluster on this machine may hold that on every address.
    if std::net::TcpListener::bind(address.socket(2379)).is_ok() {
        client_urls.push(address.https(2379));
    }
    let mut flags = vec![
        format!("--name={}", spec.name),
        format!("--data-dir={}", node.disk.join("etcd").display()),
        format!("--listen-client-urls={}", client_urls.join(",")),
        format!("--advertise-client-urls={}", address.https(port::ETCD_CLIENT)),
        format!("--listen-peer-urls={}", address.https(port::ETCD_BEHIND_RELAY)),
        format!("--initial-advertise-peer-urls={}", node.peer_url()),
        format!("--listen-metrics-urls={}", address.http(port::ETCD_METRICS)),
        format!("--initial-cluster={}", [peers, &[own]].concat().join(",")),
        format!("--initial-cluster-state={}", if peers.is_empty() { "new" } else { "existing" }),
        // Slow enough that a leader keeps its leadership while every core is busy.
        "--heartbeat-interval=100".into(),
        "--election-timeout=2000".into(),
        "--pre-vote=true".into(),
    ];
    flags.extend(etcd::tls_flags(&credentials.etcd_ca, &credentials.etcd_files));
    flags.extend_from_slice(&node.host.programs.etcd_shortcuts);
    let readiness = Probe::Http(address.socket(port::ETCD_METRICS), "/health?exclude=NOSPACE");
    manifest(node, Component::Etcd, etcd_program(node, configuration), configuration, flags, readiness)
}

pub(super) fn etcd_program(node: &Node, configuration: &Value) -> PathBuf {
    let (programs, image) =
        (&node.host.programs, configuration["etcd"]["local"]["imageTag"].as_str().unwrap_or(&node.spec.version));
    programs.etcd_images.get(image).unwrap_or(&programs.etcd).clone()
}

/// The API server, the controller manager and the scheduler.
pub(super) async fn kubernetes(node: &Node, programs: &Path, configuration: &Value) -> Result<[Manifest; 3]> {
    let Node { address, credentials, spec, disk, .. } = node;
    let authority = &spec.authorities.cluster;
    let mut hosts = vec![spec.name.clone(), address.to_string(), spec.endpoint.ip().to_string()];
    hosts.extend(configuration["apiServer"]["certSANs"].items().iter().map(|it| it.text().to_owned()));
    let period = configuration["certificateValidityPeriod"].as_str().unwrap_or("8760h");
    let period: SignedDuration = period.parse().context("kubeadm-config: certificateValidityPeriod")?;
    let serving = authority.server_for("kube-apiserver", &hosts, period.unsigned_abs())?.write(disk, "apiserver")?;
    let kubelet_client = authority.administrator("kube-apiserver-kubelet-client")?.write(disk, "kubelet-client")?;
    let external: Vec<_> = configuration["etcd"]["external"]["endpoints"].items().iter().map(Value::text).collect();
    let etcd_servers = if external.is_empty() { address.https(port::ETCD_CLIENT) } else { external.join(",") };
    let signing = spec.authorities.service_accounts.write(disk, "sa")?;

    let server = async |component: Component, port, path, mut flags: Vec<String>| {
        flags.extend([
            format!("--bind-address={address}"),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", serving.cert),
            format!("--tls-private-key-file={}", serving.key),
        ]);
        let kubeconfig = kubeconfig::with_certificate(&address.https(port), authority, &credentials.admin)?;
        let readiness = Probe::Https(kubeconfig::client_without_retries(&kubeconfig).await?, path);
        anyhow::Ok(manifest(node, component, programs.join(component.name()), configuration, flags, readiness))
    };
    let client_flags = |component: Component| {
        let identity = authority.administrator(&format!("system:{}", component.name()))?;
        let kubeconfig = kubeconfig::with_certificate(&address.https(port::API_SERVER), authority, &identity)?;
        let path = write_private(disk, &format!("{}.kubeconfig", component.name()), &kubeconfig)?;
        // There is next to nothing for them to do, and a lease would be renewed every two seconds.
        anyhow::Ok(vec![format!("--kubeconfig={path}"), "--leader-elect=false".into()])
    };

    let api_server = vec![
        format!("--advertise-address={address}"),
        format!("--etcd-servers={etcd_servers}"),
        format!("--etcd-cafile={}", credentials.etcd_ca),
        format!("--etcd-certfile={}", credentials.etcd_files.cert),
        format!("--etcd-keyfile={}", credentials.etcd_files.key),
        format!("--client-ca-file={}", credentials.cluster_ca),
        format!("--kubelet-client-certificate={}", kubelet_client.cert),
        format!("--kubelet-client-key={}", kubelet_client.key),
        format!("--service-account-key-file={}", signing.cert),
        format!("--service-account-signing-key-file={}", signing.key),
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local".into(),
        "--service-cluster-ip-range=10.96.0.0/16".into(),
        "--kubelet-preferred-address-types=InternalIP".into(),
        "--authorization-mode=Node,RBAC".into(),
        "--endpoint-reconciler-type=none".into(),
        "--enable-priority-and-fairness=false".into(),
    ];
    let mut controller_manager = client_flags(Component::ControllerManager)?;
    controller_manager.push("--controllers=podgc,serviceaccount".into());
    Ok([
        server(Component::ApiServer, port::API_SERVER, "/readyz", api_server).await?,
        server(Component::ControllerManager, port::CONTROLLER_MANAGER, "/healthz", controller_manager).await?,
        server(Component::Scheduler, port::SCHEDULER, "/healthz", client_flags(Component::Scheduler)?).await?,
    ])
}

fn manifest(
    node: &Node,
    component: Component,
    program: PathBuf,
    configuration: &Value,
    flags: Vec<String>,
    readiness: Probe,
) -> Manifest {
    let flags = with_extra_args(flags, &component.settings(configuration)["extraArgs"]);
    let log = node.host.log(&format!("{}-{}", node.spec.machine, component.name()));
    Manifest { component, launch: Launch::go(program, flags, log), readiness }
}

/// An extra argument replaces the flag of its name. Those that choose where to listen are left out, since the lab
/// listens on loopback only.
fn with_extra_args(mut flags: Vec<String>, extra: &Value) -> Vec<String> {
    let listed = extra.items().iter().map(|arg| (arg["name"].text(), arg["value"].text()));
    let mapped = extra.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value.text()));
    let moves_listener = |name: &str| name.starts_with("listen-") || matches!(name, "bind-address" | "secure-port");
    let extra: Vec<_> = listed.chain(mapped).filter(|(name, _)| !moves_listener(name)).collect();
    flags.retain(|flag| !extra.iter().any(|(name, _)| flag.starts_with(&format!("--{name}="))));
    flags.extend(extra.iter().map(|(name, value)| format!("--{name}={value}")));
    flags
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn extra_args_replace_flags_but_never_move_a_listener() {
        let flags = vec!["--v=1".to_owned(), "--bind-address=127.1.2.3".to_owned()];
        let extra = json!([{"name": "v", "value": "2"}, {"name": "bind-address", "value": "0.0.0.0"}]);
        assert_eq!(with_extra_args(flags, &extra), ["--bind-address=127.1.2.3", "--v=2"]);
    }
}
