//! The first Machine of a restore. It runs the script that Quorate has put into its KubeadmConfig, as a real host would, with the real
//! curl, openssl and etcd tools. Only kubeadm and ctr are stand-ins, from `hack/node/stand-ins`.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Node, manifests};
use crate::Object;
use crate::folder::write_private;
use crate::programs::repository;

const FOLDER: &str = "etc/qrs";

/// The two files that make a Machine a seed.
pub(crate) struct Seed {
    script: String,
    kubeadm: String,
}

impl Seed {
    /// `None` for any other KubeadmConfig. `secret` reads a Secret's key.
    pub fn of(config: &Value, secret: impl Fn(&str, &str) -> Option<String>) -> Result<Option<Seed>> {
        let source = |name: &str| {
            let file = config["files"].items().iter().find(|file| file["path"] == format!("/{FOLDER}/{name}"))?;
            Some(&file["contentFrom"]["secret"])
        };
        let (Some(script), Some(kubeadm)) = (source("script"), source("init")) else { return Ok(None) };
        let read = |source: &Value| {
            secret(source["name"].text(), source["key"].text()).context("the seed's Secret is missing")
        };
        Ok(Some(Seed { script: read(script)?, kubeadm: read(kubeadm)? }))
    }

    /// Fills the node's etcd data directory. Returns the `ClusterConfiguration` and the `InitConfiguration` to start with.
    pub(super) async fn restore(&self, node: &Node) -> Result<[Value; 2]> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(&self.kubeadm)?;
        let [cluster, init] = documents.try_into().ok().context("the seed's kubeadm config must be two documents")?;
        let Node { disk, credentials, .. } = node;
        write_private(&disk.join("run/kubeadm"), "kubeadm.yaml", &self.kubeadm)?;
        write_private(&disk.join(FOLDER), "script", &self.script)?;
        std::fs::create_dir_all(disk.join("var/log"))?;

        let mut command = Command::new("bash");
        command.args([
            "-c",
            &format!(r#"base64 -d {FOLDER}/script | gzip -d >{FOLDER}/sh && exec bash {FOLDER}/sh "$NODE_ROOT""#),
        ]);
        command.current_dir(disk).env_clear().env("NODE_ROOT", disk);
        command.env("ETCD_TOOLS", manifests::etcd_program(node, &cluster).with_file_name(""));
        command.envs([
            ("PATH", format!("{}:/usr/bin:/bin", repository().join("hack/node/stand-ins").display())),
            ("NODE_NAME", node.spec.name.clone()),
            ("PEER_URL", node.peer_url()),
            ("ETCD_CA_FILE", credentials.etcd_ca.clone()),
            ("ETCD_CERT_FILE", credentials.etcd_files.cert.clone()),
            ("ETCD_KEY_FILE", credentials.etcd_files.key.clone()),
        ]);
        let output = node.host.processes.output(command, "").await?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "the seed's script has failed: {}",
            complaint.lines().next().unwrap_or_default()
        );
        Ok([cluster, init])
    }
}
