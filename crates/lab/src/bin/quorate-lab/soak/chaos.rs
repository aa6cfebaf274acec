//! The chaos run: applies a schedule's edits and faults to a cluster while clients write to it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quorate_lab::{Controller, Fault, Kind, Object};
use serde_json::{Value, json};
use tokio::sync::MutexGuard;

use super::history::{Entry, Line};
use super::schedule::{Edit, FaultKind, Injection, Round, Schedule, Victim};
use super::trial::{NAME, REMEDIATE, Spec, Trial};
use super::{Files, policy};

const VERSIONS: [&str; 3] = ["v1.32.3", "v1.33.4", "v1.34.3"];
/// Nothing deletes the clients' ConfigMaps, and each new API server must load them all, so the clients write slowly.
const WRITE_PAUSE: Duration = Duration::from_millis(500);
const TRIGGER_DEADLINE: Duration = Duration::from_secs(20);
/// If the cluster has not settled for this long, the faults stop until it has.
const LONGEST_UNSETTLED: Duration = Duration::from_mins(6);
const SETTLE_DEADLINE: Duration = Duration::from_mins(8);

struct ChaosRun<'a> {
    trial: &'a Trial,
    spec: Spec,
    before_edit: Spec,
    /// A memory or socket leak shows only in a long-lived controller, so it is not killed after this time.
    kills_until: Instant,
}

/// How to lift a fault.
enum Reversal {
    Clear(String, Fault),
    Unmark(String),
    Unpause,
    Redo(Spec),
}

pub async fn run(minutes: u32, seed: u64, files: &Files) -> Result<()> {
    let (trial, ()) = Trial::start(format!("--minutes {minutes} --seed {seed}"), files, async |_, _| Ok(())).await?;
    trial.supervise(Box::pin(run_rounds(&trial, Duration::from_mins(minutes.into()), Schedule(seed)))).await
}

async fn run_rounds(trial: &Trial, length: Duration, mut schedule: Schedule) -> Result<()> {
    let spec = Spec { version: VERSIONS[0], replicas: 3, max_surge: 1, revision: 0 };
    trial.say(&format!("creating three machines at {}", spec.version))?;
    policy::create_cluster(trial, spec).await?;
    ensure!(
        trial.settle(SETTLE_DEADLINE, || trial.is_settled()).await?,
        "the cluster did not start: {}",
        trial.state()
    );
    trial.lab.objects(Kind::MACHINE_HEALTH_CHECK).create(health_check()).await?;
    let writer = || trial.lab.start_writer_pausing(NAME, WRITE_PAUSE);
    let writers = [writer().await?, writer().await?];
    policy::refuse_edits(trial, spec).await?;

    let (started, mut settled) = (Instant::now(), Instant::now());
    let mut chaos = ChaosRun { trial, spec, before_edit: spec, kills_until: started + length / 3 };
    while started.elapsed() < length {
        if trial.is_settled() || settled.elapsed() > LONGEST_UNSETTLED {
            trial.settle(SETTLE_DEADLINE, || trial.is_settled()).await?;
            settled = Instant::now();
        }
        chaos.play(schedule.round()).await?;
    }

    trial.say("no more faults")?;
    // `Settled` may date from before the last fault. After an edit, only a newly computed one counts.
    chaos.apply(Spec { replicas: 3, max_surge: u32::from(chaos.spec.max_surge == 0), ..chaos.spec }).await?;
    trial.settle(SETTLE_DEADLINE, || trial.is_settled()).await?;
    for (client, writer) in writers.into_iter().enumerate() {
        trial.read_back(client, writer).await?;
    }
    Ok(())
}

fn health_check() -> Value {
    let silent = json!({"type": "Ready", "status": "Unknown", "timeoutSeconds": 15});
    let spec = json!({
        "clusterName": NAME,
        "selector": {"matchLabels": {"cluster.x-k8s.io/control-plane": ""}},
        "checks": {"nodeStartupTimeoutSeconds": 180, "unhealthyNodeConditions": [silent]},
    });
    json!({"metadata": {"name": NAME}, "spec": spec})
}

impl ChaosRun<'_> {
    async fn play(&mut self, round: Round) -> Result<()> {
        let trial = self.trial;
        if trial.is_settled() || round.edits_while_unsettled {
            self.before_edit = self.spec;
            self.apply(self.edited(round.edit)).await?;
        }
        let known = trial.lines(<[Line]>::len);
        let is_triggered = || trial.lines(|lines| lines[known..].iter().any(|it| round.trigger.matches(&it.entry)));
        trial.until(TRIGGER_DEADLINE, || is_triggered() || trial.is_settled()).await?;

        let (mut reversals, mut killed) = (Vec::new(), None::<MutexGuard<Controller>>);
        for injection in round.injections {
            trial.until(injection.delay, || false).await?;
            reversals.extend(trial.attempt(&format!("{:?}", injection.kind), self.inject(injection)).await?.flatten());
            if injection.kills && killed.is_none() && Instant::now() < self.kills_until {
                killed.insert(trial.controller.lock().await).kill().await;
                self.trial.record_fault("kill-controller", None)?;
            }
        }
        // The new controller starts amid the faults.
        trial.until(round.hold / 3, || false).await?;
        if let Some(mut controller) = killed {
            trial.restart(&mut controller).await?;
        }
        trial.until(round.hold * 2 / 3, || false).await?;
        for reversal in reversals.into_iter().rev() {
            trial.attempt("lifting a fault", self.lift(reversal)).await?;
        }
        Ok(())
    }

    fn edited(&self, edit: Edit) -> Spec {
        let spec = self.spec;
        match edit {
            Edit::Scale(replicas) if spec.replicas == 3 => Spec { replicas, max_surge: 1, ..spec },
            Edit::Scale(_) => Spec { replicas: 3, ..spec },
            // Five machines cost a small host too much to keep.
            Edit::Upgrade { .. } if spec.replicas == 5 => Spec { replicas: 3, revision: spec.revision + 1, ..spec },
            Edit::Upgrade { max_surge } => {
                let max_surge = if spec.replicas == 1 { 1 } else { max_surge };
                let is_reached = self.trial.watcher.machines().iter().all(|it| it["spec"]["version"] == spec.version);
                match VERSIONS.into_iter().skip_while(|it| *it != spec.version).nth(1) {
                    Some(version) if is_reached => Spec { version, max_surge, ..spec },
                    _ => Spec { revision: spec.revision + 1, max_surge, ..spec },
                }
            }
        }
    }

    async fn apply(&mut self, spec: Spec) -> Result<()> {
        let Spec { version, replicas, max_surge, revision } = spec;
        self.trial.say(&format!("edit: {replicas} at {version}, maxSurge {max_surge}, revision {revision}"))?;
        self.spec = spec;
        self.trial.attempt("an edit", self.trial.edit(spec)).await.map(drop)
    }

    async fn inject(&mut self, injection: Injection) -> Result<Option<Reversal>> {
        let (lab, Some(machine)) = (&self.trial.lab, self.choose(injection.victim)) else { return Ok(None) };
        match injection.kind {
            FaultKind::Host(fault) => {
                lab.inject(&machine, fault).await?;
                self.trial.record(Entry::Fault { machine: machine.clone(), fault })?;
                self.trial.say(&format!("  {} {machine}", json!(fault).text()))?;
                Ok(Some(Reversal::Clear(machine, fault)))
            }
            FaultKind::DeleteMachine => {
                self.trial.record_fault("delete-machine", Some(&machine))?;
                lab.objects(Kind::MACHINE).delete(&machine).await.map(|()| None)
            }
            FaultKind::Remediate => {
                self.trial.record_fault("remediate", Some(&machine))?;
                self.mark(&machine, Some("")).await.map(|()| Some(Reversal::Unmark(machine)))
            }
            FaultKind::Pause => {
                self.trial.record_fault("pause", None)?;
                self.pause(true).await.map(|()| Some(Reversal::Unpause))
            }
            FaultKind::Undo => {
                let undone = self.spec;
                self.trial.record_fault("undo", None)?;
                self.apply(self.before_edit).await?;
                // Once an API server of the new version has served, Quorate rightly refuses to go back.
                Ok((undone.version != self.spec.version).then_some(Reversal::Redo(undone)))
            }
            FaultKind::LoseStatus => {
                self.trial.record_fault("lose-status", None)?;
                for objects in [Kind::CONTROL_PLANE, Kind::MACHINE, Kind::CLUSTER].map(|kind| lab.objects(kind)) {
                    for object in objects.list().await? {
                        objects.patch_status(object.name(), json!({"status": null})).await?;
                    }
                }
                Ok(None)
            }
        }
    }

    async fn lift(&mut self, reversal: Reversal) -> Result<()> {
        match reversal {
            Reversal::Clear(machine, _) | Reversal::Unmark(machine) if !self.trial.hosts().contains(&machine) => Ok(()),
            Reversal::Clear(machine, fault) => {
                self.trial.record(Entry::FaultCleared { machine: machine.clone(), fault })?;
                self.trial.lab.clear(&machine, fault).await
            }
            Reversal::Unmark(machine) => self.mark(&machine, None).await,
            Reversal::Unpause => {
                self.trial.record(Entry::UpsetEnded { upset: "pause".into() })?;
                self.pause(false).await
            }
            Reversal::Redo(spec) => self.apply(spec).await,
        }
    }

    fn choose(&self, victim: Victim) -> Option<String> {
        let mut hosts = self.trial.hosts();
        let leader = self.trial.watcher.members().into_iter().find(|it| it.is_leader).and_then(|it| it.machine);
        match victim {
            Victim::Leader => leader.or(hosts.into_iter().next()),
            Victim::Newest => hosts.pop(),
            Victim::Nth(index) => hosts.into_iter().cycle().nth(index),
        }
    }

    async fn mark(&self, machine: &str, mark: Option<&str>) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {REMEDIATE: mark}}});
        self.trial.lab.objects(Kind::MACHINE).patch(machine, patch).await.map(drop)
    }

    async fn pause(&self, paused: bool) -> Result<()> {
        self.trial.lab.objects(Kind::CLUSTER).patch(NAME, json!({"spec": {"paused": paused}})).await.map(drop)
    }
}
