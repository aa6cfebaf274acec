//! `hack/soak cuts`: creates, upgrades, remediates and deletes a cluster, first undisturbed and then with the
//! controller cut off at each of its writes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use quorate_lab::{Fault, Kind, Object, Proxy};
use serde_json::{Value, json};

use super::Files;
use super::cut_points::{CutPoints, Point};
use super::history::Entry;
use super::judge::uncut_writes;
use super::trial::{DELETE_CLUSTER, NAME, REMEDIATE, Spec, Trial};

const STAGE_DEADLINE: Duration = Duration::from_mins(30);
const WRITE_PAUSE: Duration = Duration::from_millis(200);

struct Cutter<'a> {
    trial: &'a Trial,
    proxy: &'a Proxy,
    points: Arc<Mutex<CutPoints>>,
}

pub async fn run(most_runs: usize, files: &Files) -> Result<()> {
    let (trial, proxy) = Trial::start("cuts".into(), files, async |lab, options| {
        let proxy = lab.proxy()?;
        *options = proxy.route(options.clone());
        // The metrics are read while the controller is cut off, when it could not have a token reviewed.
        options.args.push("--insecure-diagnostics".into());
        Ok(proxy)
    })
    .await?;
    let cutter = Cutter { trial: &trial, proxy: &proxy, points: Arc::default() };
    let work = async {
        tokio::select! {
            result = cutter.runs(most_runs) => result,
            Err(error) = cutter.kill_at_each_cut() => Err(error),
        }
    };
    trial.supervise(Box::pin(work)).await
}

impl Cutter<'_> {
    /// Repeats the cluster's lifecycle until every write has been cut in both ways, at most `most` times. A step's
    /// Event is never retried, and is not sent at all after a cut at the step's last write, so Events need three runs.
    async fn runs(&self, most: usize) -> Result<()> {
        self.lifecycle(0).await?;
        let points = self.points.clone();
        self.proxy.cut_when(move |request| points.lock().choose(request));
        for run in 1..=most {
            self.lifecycle(run).await?;
            if self.trial.lines(uncut_writes).is_empty() {
                break;
            }
        }
        // Waits for any restart of the controller to finish.
        drop(self.trial.controller.lock().await);
        Ok(())
    }

    async fn lifecycle(&self, run: usize) -> Result<()> {
        let (trial, lab) = (self.trial, &self.trial.lab);
        let spec = Spec { version: "v1.33.4", replicas: 3, max_surge: 1, revision: 0 };
        self.points.lock().begin_run();

        self.begin(run, "creation", 3)?;
        trial.create(spec).await?;
        self.end(|| trial.is_settled()).await?;
        let writer = lab.start_writer_pausing(NAME, WRITE_PAUSE).await?;

        self.begin(run, "upgrade", 3)?;
        trial.edit(Spec { version: "v1.34.3", revision: 1, ..spec }).await?;
        self.end(|| trial.is_settled()).await?;

        self.begin(run, "remediation", 1)?;
        let victim = trial.hosts().swap_remove(0);
        lab.inject(&victim, Fault::PowerOff).await?;
        trial.record(Entry::Fault { machine: victim.clone(), fault: Fault::PowerOff })?;
        trial.record_fault("remediate", Some(&victim))?;
        lab.objects(Kind::MACHINE).patch(&victim, json!({"metadata": {"annotations": {REMEDIATE: ""}}})).await?;
        let is_replaced = || {
            let machines = trial.watcher.machines();
            machines.len() == 3 && machines.iter().all(|it| it.name() != victim && it.is_true("Ready"))
        };
        self.end(|| is_replaced() && trial.is_settled()).await?;
        trial.read_back(run, writer).await?;

        self.begin(run, "deletion", 0)?;
        trial.record_fault(DELETE_CLUSTER, None)?;
        // The lab's hosts go so fast that a restarted controller would find no deletion to report on.
        let hosts = trial.hosts();
        for host in &hosts {
            lab.inject(host, Fault::StuckDeletion).await?;
        }
        lab.objects(Kind::CLUSTER).delete(NAME).await?;
        let is_reported = |it: &Value| it.is_true("Deleting") && it.condition("Settled")["reason"] == "MachineLeaving";
        lab.objects(Kind::CONTROL_PLANE).wait_for_one(NAME, "a status", STAGE_DEADLINE, is_reported).await?;
        for host in &hosts {
            lab.clear(host, Fault::StuckDeletion).await?;
        }
        self.end(|| trial.watcher.control_plane().is_none()).await?;
        lab.objects(Kind::CLUSTER).wait_until_gone(NAME, STAGE_DEADLINE).await?;
        lab.objects(Kind::LAB_MACHINE_TEMPLATE).wait_until_gone(NAME, STAGE_DEADLINE).await?;
        self.note_writes()
    }

    fn begin(&self, run: usize, stage: &'static str, creates: usize) -> Result<()> {
        self.note_writes()?;
        self.points.lock().stage = stage;
        self.trial.record(Entry::Stage { run, stage: stage.into(), creates })?;
        self.trial.say(&format!("{} {stage}", if run == 0 { "uncut".into() } else { format!("run {run}:") }))
    }

    async fn end(&self, is_done: impl Fn() -> bool) -> Result<()> {
        // A Machine's expiry may be recorded after the control plane has settled. That write must not drift into the
        // next stage, where no other run would find it.
        let has_expiries =
            || self.trial.watcher.machines().iter().all(|it| it["status"]["certificatesExpiryDate"].is_string());
        let settled =
            self.trial.settle(STAGE_DEADLINE, || self.note_writes().is_ok() && is_done() && has_expiries()).await?;
        ensure!(settled, "the cluster did not converge: {}", self.trial.state());
        Ok(())
    }

    fn note_writes(&self) -> Result<()> {
        for passage in self.proxy.take_passages().iter().filter(|it| it.request.is_write()) {
            let Point { write, variant } = self.points.lock().note(passage);
            self.trial.record(Entry::Write { write, variant, committed: passage.is_committed, cut: passage.cut })?;
        }
        Ok(())
    }

    async fn kill_at_each_cut(&self) -> Result<Infallible> {
        loop {
            self.proxy.cut_off().await;
            let mut controller = self.trial.controller.lock().await;
            self.trial.collect_metrics(&controller).await?;
            controller.kill().await;
            self.note_writes()?;
            self.proxy.restore();
            self.trial.restart(&mut controller).await?;
        }
    }
}
