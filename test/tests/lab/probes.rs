//! Whose fault it is when an etcd member gives no report.

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use quorate_lab::{Kind, Object, Options, UserAuthority};
use quorate_test::DEADLINE;
use serde_json::{Value, json};

use crate::Bench;

/// The etcd process of one of this lab's Machines, known by its data directory.
fn etcd_of(bench: &Bench, machine: &str) -> Result<Pid> {
    let data_dir = format!("--data-dir={}/state/{machine}-", bench.lab.dir().display());
    let pids = std::fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut matching = pids.filter(|pid: &i32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|command| command.contains(&data_dir))
    });
    matching.next().map(Pid::from_raw).context("its etcd does not run")
}

async fn member_is(bench: &Bench, machine: &str, status: &str, words: &str) -> Result<()> {
    let holds = |it: &Value| {
        let condition = it.condition("EtcdMemberHealthy");
        condition["status"] == status && condition["message"].text().contains(words)
    };
    bench
        .lab
        .objects(Kind::MACHINE)
        .wait_for_one(machine, &format!("{status}: {words}"), DEADLINE, holds)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_frozen_member_is_false_and_one_that_we_cannot_log_in_to_is_unknown() -> Result<()> {
    let bench = Bench::start(3, Options::default()).await?;
    let machine = &bench.machines().await?[2];
    let etcd = etcd_of(&bench, machine)?;
    kill(etcd, Signal::SIGSTOP)?;
    bench.demo().edit(json!({"remediation": {"maxRetry": 1}})).await?;
    member_is(&bench, machine, "False", "although its host answers").await?;
    kill(etcd, Signal::SIGCONT)?;
    member_is(&bench, machine, "True", "").await?;

    // Without the CA's key, the controller needs a client certificate from the user.
    let secrets = bench.lab.objects(Kind::SECRET);
    let ca = secrets.get("demo-etcd").await?["data"].take();
    secrets.patch("demo-etcd", json!({"data": {"tls.key": null}})).await?;
    member_is(&bench, machine, "Unknown", "Secret demo-apiserver-etcd-client does not exist").await?;
    let foreign = UserAuthority::generate()?.v1_client_secret_data()?;
    bench.lab.create_cluster_secret("demo", "apiserver-etcd-client", foreign).await?;
    member_is(&bench, machine, "Unknown", "the member refuses our client certificate").await?;

    secrets.patch("demo-etcd", json!({"data": ca})).await?;
    member_is(&bench, machine, "True", "").await?;
    bench.finish().await
}
