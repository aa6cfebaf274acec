//! `hack/bench backup`.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use quorate_lab::{Bucket, ClusterManifest, ControllerOptions, Etcdctl, Kind, Lab, Object, Options, Watcher};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::meter::Meter;
use super::rollout::measure;
use super::timeline::Timeline;
use super::{median, millis};

const LARGE: &str = "large";
const OTHER: &str = "other";
const VERSION: &str = "v1.34.3";

#[derive(clap::Args)]
pub struct Args {
    /// The sizes of the database, in MiB and in rising order
    #[arg(long, default_value = "100,400,1024", value_delimiter = ',')]
    sizes: Vec<u32>,
    /// How many rollouts of another cluster to time alone, and how many beside backups of the largest size
    #[arg(long, default_value_t = 2)]
    rollouts: u8,
    /// Keep the logs in this folder
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub async fn run(Args { sizes, rollouts, dir }: Args) -> Result<()> {
    let (lab, mut out) = (Lab::start(Options { dir, ..Options::default() }).await?, stdout());
    let (mut controller, bucket) =
        (lab.start_controller(ControllerOptions::default()).await?, lab.start_bucket(&[]).await?);
    lab.apply(&ClusterManifest::new(LARGE, 1, VERSION)?.to_string()).await?;
    lab.wait_settled(LARGE).await?;
    bucket.apply_policy(&lab).await?;
    let selector = json!({"matchLabels": {"size": LARGE}});
    lab.objects(Kind::BACKUP_POLICY).patch("lab", json!({"spec": {"clusterSelector": selector}})).await?;
    lab.objects(Kind::CLUSTER).patch(LARGE, json!({"metadata": {"labels": {"size": LARGE}}})).await?;
    back_up(&lab).await?;
    let etcdctl = lab.etcdctl(lab.objects(Kind::MACHINE).list().await?.first().context("no Machine")?.name())?;

    writeln!(out, "     MiB    Quorate  added memory    etcdctl  gzip | age  Quorate / both")?;
    let mut filled = 0;
    for size in sizes {
        for number in filled..size {
            put_a_mebibyte(&etcdctl, number).await?;
        }
        filled = size;
        // The kernel's peak is that of the process's whole life.
        controller.restart().await?;
        let (meter, started) = (Meter { pid: controller.pid() }, Instant::now());
        let idle = meter.resident_mib()?;
        back_up(&lab).await?;
        let (took, added) = (started.elapsed().as_secs_f64(), meter.peak_mib()? - idle);
        let [saving, packing] = by_hand(&lab, &etcdctl, &bucket).await?.map(|time| time.as_secs_f64());
        writeln!(
            out,
            "{size:8} {took:8.1} s {added:9.1} MiB {saving:8.1} s {packing:9.1} s {:15.2}",
            took / (saving + packing)
        )?;
    }
    if rollouts > 0 { compare_steps(&lab, rollouts).await } else { Ok(()) }
}

/// Random hexadecimal digits, which gzip shrinks to a little over half.
async fn put_a_mebibyte(etcdctl: &Etcdctl, number: u32) -> Result<()> {
    let (random, mut value) = (RandomState::new(), Vec::new());
    for index in 0..1 << 16 {
        write!(value, "{:016x}", random.hash_one(index))?;
    }
    let mut command = Command::from(etcdctl.command());
    let mut child =
        command.args(["put", &format!("/ballast/{number}")]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    child.stdin.take().context("no pipe to etcdctl")?.write_all(&value).await?;
    ensure!(child.wait().await?.success(), "etcd has refused a value");
    Ok(())
}

async fn time(command: &mut Command) -> Result<Duration> {
    let (started, output) = (Instant::now(), command.kill_on_drop(true).output().await?);
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(started.elapsed())
}

async fn back_up(lab: &Lab) -> Result<Duration> {
    let mut command = Command::new(ControllerOptions::default().find_program()?);
    time(command.args(["backup", "create", LARGE]).env("KUBECONFIG", lab.kubeconfig())).await
}

/// etcdctl writes only to a file, so saving and packing are timed one after the other. Nothing is uploaded.
async fn by_hand(lab: &Lab, etcdctl: &Etcdctl, bucket: &Bucket) -> Result<[Duration; 2]> {
    let file = lab.dir().join("state/by-hand.db");
    let saving = time(Command::from(etcdctl.command()).args(["snapshot", "save"]).arg(&file)).await?;
    let script = r#"gzip -1 <"$0" | age -r "$1" >/dev/null"#;
    let packing =
        time(Command::new("bash").args(["-o", "pipefail", "-c", script]).arg(&file).arg(bucket.recipient())).await?;
    std::fs::remove_file(file)?;
    Ok([saving, packing])
}

async fn compare_steps(lab: &Lab, rollouts: u8) -> Result<()> {
    let watcher = lab.watch(OTHER).await?;
    lab.apply(&ClusterManifest::new(OTHER, 3, VERSION)?.to_string()).await?;
    lab.wait_settled(OTHER).await?;
    let (timeline, mut alone, mut beside) = (Timeline::start(lab, OTHER).await?, Vec::new(), Vec::new());
    for index in 0..u32::from(rollouts) * 2 {
        // The order is alone, beside, beside, alone, so that a drift in the host's speed affects both equally.
        if !matches!(index % 4, 1 | 2) {
            alone.extend(steps_of_a_rollout(lab, &watcher, &timeline, index).await?);
            continue;
        }
        tokio::select! {
            steps = steps_of_a_rollout(lab, &watcher, &timeline, index) => beside.extend(steps?),
            Err(error) = back_up_without_end(lab) => return Err(error),
        }
        // This returns once the backup that is under way has ended too.
        back_up(lab).await?;
    }
    let (alone, beside) = median(&alone).zip(median(&beside)).context("no step was timed")?;
    let change = (beside.div_duration_f64(alone) - 1.0) * 100.0;
    Ok(writeln!(
        stdout(),
        "\nAnother cluster's median step: {} alone, {} beside backups, {change:+.0}%",
        millis(alone),
        millis(beside)
    )?)
}

async fn back_up_without_end(lab: &Lab) -> Result<Infallible> {
    loop {
        back_up(lab).await?;
    }
}

/// Of the steps that do not wait for etcd.
async fn steps_of_a_rollout(lab: &Lab, watcher: &Watcher, timeline: &Timeline, index: u32) -> Result<Vec<Duration>> {
    let flags = json!([{"name": "audit-log-maxage", "value": index.to_string()}]);
    let edit = json!({"spec": {"kubeadmConfigSpec": {"clusterConfiguration": {"apiServer": {"extraArgs": flags}}}}});
    lab.objects(Kind::CONTROL_PLANE).patch(OTHER, edit).await?;
    let edited = Instant::now();
    lab.wait_settled(OTHER).await?;
    let steps = measure(timeline, &watcher.history(), edited)?;
    Ok(steps.into_iter().filter(|(step, ..)| !step.waits_for_etcd()).map(|(.., time)| time).collect())
}
