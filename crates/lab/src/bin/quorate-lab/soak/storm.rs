//! The soak itself: plays a schedule's rounds on a cluster while clients write.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quorate_lab::{Controller, Fault, Kind, Object};
use serde_json::{Value, json};
use tokio::sync::MutexGuard;

use super::history::{Entry, Line};
use super::schedule::{Blow, Edit, Harm, Round, Schedule, Victim};
use super::trial::{NAME, REMEDIATE, Spec, Trial};
use super::{Files, policy};

const VERSIONS: [&str; 3] = ["v1.32.3", "v1.33.4", "v1.34.3"];
/// Each write stays, and each new API server must load them all.
const WRITE_PAUSE: Duration = Duration::from_millis(500);
const CUE_DEADLINE: Duration = Duration::from_secs(20);
/// After this long without settling, the cluster is left in peace to show that it can.
const LONGEST_UNREST: Duration = Duration::from_mins(6);
const REST_DEADLINE: Duration = Duration::from_mins(8);

struct Storm<'a> {
    trial: &'a Trial,
    spec: Spec,
    before_edit: Spec,
    /// Leaks show only in a controller that lives long.
    kills_until: Instant,
}

/// How to lift a fault.
enum Remedy {
    Clear(String, Fault),
    Unmark(String),
    Unpause,
    Redo(Spec),
}

pub async fn run(minutes: u32, seed: u64, files: &Files) -> Result<()> {
    let (trial, ()) = Trial::start(format!("--minutes {minutes} --seed {seed}"), files, async |_, _| Ok(())).await?;
    trial.conduct(Box::pin(rage(&trial, Duration::from_mins(minutes.into()), Schedule(seed)))).await
}

async fn rage(trial: &Trial, length: Duration, mut schedule: Schedule) -> Result<()> {
    let spec = Spec { version: VERSIONS[0], replicas: 3, max_surge: 1, revision: 0 };
    trial.say(&format!("creating three machines at {}", spec.version))?;
    policy::create_cluster(trial, spec).await?;
    ensure!(trial.rest(REST_DEADLINE, || trial.is_settled()).await?, "the cluster did not start: {}", trial.state());
    trial.lab.objects(Kind::MACHINE_HEALTH_CHECK).create(health_check()).await?;
    let writer = || trial.lab.start_writer_pausing(NAME, WRITE_PAUSE);
    let writers = [writer().await?, writer().await?];
    policy::refuse_edits(trial, spec).await?;

    let (started, mut settled) = (Instant::now(), Instant::now());
    let mut storm = Storm { trial, spec, before_edit: spec, kills_until: started + length / 3 };
    while started.elapsed() < length {
        if trial.is_settled() || settled.elapsed() > LONGEST_UNREST {
            trial.rest(REST_DEADLINE, || trial.is_settled()).await?;
            settled = Instant::now();
        }
        storm.play(schedule.round()).await?;
    }

    trial.say("no more faults")?;
    // An edit, so that only a verdict that is newer than the last fault counts.
    storm.apply(Spec { replicas: 3, max_surge: u32::from(storm.spec.max_surge == 0), ..storm.spec }).await?;
    trial.rest(REST_DEADLINE, || trial.is_settled()).await?;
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

impl Storm<'_> {
    async fn play(&mut self, round: Round) -> Result<()> {
        let trial = self.trial;
        if trial.is_settled() || round.is_impatient {
            self.before_edit = self.spec;
            self.apply(self.edited(round.edit)).await?;
        }
        let known = trial.lines(<[Line]>::len);
        let is_cued = || trial.lines(|lines| lines[known..].iter().any(|it| round.cue.is_given_by(&it.entry)));
        trial.until(CUE_DEADLINE, || is_cued() || trial.is_settled()).await?;

        let (mut remedies, mut killed) = (Vec::new(), None::<MutexGuard<Controller>>);
        for blow in round.blows {
            trial.until(blow.delay, || false).await?;
            remedies.extend(trial.attempt(&format!("{:?}", blow.harm), self.strike(blow)).await?.flatten());
            if blow.kills && killed.is_none() && Instant::now() < self.kills_until {
                killed.insert(trial.controller.lock().await).kill().await;
                self.trial.upset("kill-controller", None)?;
            }
        }
        // The new controller starts amid the faults.
        trial.until(round.hold / 3, || false).await?;
        if let Some(mut controller) = killed {
            trial.restart(&mut controller).await?;
        }
        trial.until(round.hold * 2 / 3, || false).await?;
        for remedy in remedies.into_iter().rev() {
            trial.attempt("lifting a fault", self.lift(remedy)).await?;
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
                match VERSIONS.into_iter().skip_while(|it| *it != spec.version).nth(1).filter(|_| is_reached) {
                    Some(version) => Spec { version, max_surge, ..spec },
                    None => Spec { revision: spec.revision + 1, max_surge, ..spec },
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

    async fn strike(&mut self, blow: Blow) -> Result<Option<Remedy>> {
        let (lab, Some(machine)) = (&self.trial.lab, self.choose(blow.victim)) else { return Ok(None) };
        match blow.harm {
            Harm::Host(fault) => {
                lab.inject(&machine, fault).await?;
                self.trial.record(Entry::Fault { machine: machine.clone(), fault })?;
                self.trial.say(&format!("  {} {machine}", json!(fault).text()))?;
                Ok(Some(Remedy::Clear(machine, fault)))
            }
            Harm::DeleteMachine => {
                self.trial.upset("delete-machine", Some(&machine))?;
                lab.objects(Kind::MACHINE).delete(&machine).await.map(|()| None)
            }
            Harm::Remediate => {
                self.trial.upset("remediate", Some(&machine))?;
                self.mark(&machine, Some("")).await.map(|()| Some(Remedy::Unmark(machine)))
            }
            Harm::Pause => {
                self.trial.upset("pause", None)?;
                self.pause(true).await.map(|()| Some(Remedy::Unpause))
            }
            Harm::Undo => {
                let undone = self.spec;
                self.trial.upset("undo", None)?;
                self.apply(self.before_edit).await?;
                // Once an API server of the new version has served, Quorate rightly refuses to go back.
                Ok((undone.version != self.spec.version).then_some(Remedy::Redo(undone)))
            }
            Harm::LoseStatus => {
                self.trial.upset("lose-status", None)?;
                for objects in [Kind::CONTROL_PLANE, Kind::MACHINE, Kind::CLUSTER].map(|kind| lab.objects(kind)) {
                    for object in objects.list().await? {
                        objects.patch_status(object.name(), json!({"status": null})).await?;
                    }
                }
                Ok(None)
            }
        }
    }

    async fn lift(&mut self, remedy: Remedy) -> Result<()> {
        match remedy {
            Remedy::Clear(machine, _) | Remedy::Unmark(machine) if !self.trial.hosts().contains(&machine) => Ok(()),
            Remedy::Clear(machine, fault) => {
                self.trial.record(Entry::FaultCleared { machine: machine.clone(), fault })?;
                self.trial.lab.clear(&machine, fault).await
            }
            Remedy::Unmark(machine) => self.mark(&machine, None).await,
            Remedy::Unpause => {
                self.trial.record(Entry::UpsetEnded { upset: "pause".into() })?;
                self.pause(false).await
            }
            Remedy::Redo(spec) => self.apply(spec).await,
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
