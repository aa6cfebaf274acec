//! A lab with one cluster, whose history is recorded.

use std::hash::{BuildHasher, RandomState};
use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use quorate_lab::{ClusterManifest, Controller, ControllerOptions, Kind, Lab, Object, Options, Watcher, Writer};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Files;
use super::history::{Entry, Line, Recorder};
use super::inventory::Inventory;
use super::leak_scanner::LeakScanner;

pub const NAME: &str = "soak";
/// Names the deletion of the whole cluster in a history. After it, voters may be switched off.
pub const DELETE_CLUSTER: &str = "delete-cluster";
pub const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";
/// The watcher and the history are in this process, so polling them is cheap.
const POLL_PERIOD: Duration = Duration::from_millis(20);
const USAGE_PERIOD: Duration = Duration::from_secs(5);
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const COLLECTION_DEADLINE: Duration = Duration::from_mins(1);

/// The fields of the control plane's spec that the soak edits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spec {
    pub version: &'static str,
    pub replicas: u32,
    pub max_surge: u32,
    /// Selects the content of a file in the kubeadm config. The leak scanner treats that content as a secret.
    pub revision: u32,
}

pub struct Trial {
    pub controller: tokio::sync::Mutex<Controller>,
    pub watcher: Watcher,
    leak_scanner: LeakScanner,
    recorder: Mutex<Recorder>,
    /// How many of the watcher's violations are in the history.
    violations: Mutex<usize>,
    canary: RandomState,
    pub lab: Lab,
}

impl Trial {
    /// Starts the lab and the controller. `route` may change the controller's options first, to put a proxy in its
    /// path.
    pub async fn start<T>(
        command: String,
        files: &Files,
        route: impl AsyncFnOnce(&Lab, &mut ControllerOptions) -> Result<T>,
    ) -> Result<(Self, T)> {
        let program = Some(ControllerOptions::default().find_program()?);
        let recorder = Recorder::create(&files.history)?.into();
        let lab = Lab::start(Options { dir: files.dir.clone(), ..Options::default() }).await?;
        let (leak_scanner, watcher) = (LeakScanner::start(&lab).await?, lab.watch(NAME).await?);
        // Debug logging gives the leak scanner more text in which a secret could show.
        let env = vec![("RUST_LOG".to_owned(), "info,quorate=debug".to_owned())];
        let mut options = ControllerOptions { program, env, ..ControllerOptions::default() };
        let routed = route(&lab, &mut options).await?;
        let controller = lab.start_controller(options).await?.into();
        let trial =
            Self { controller, watcher, leak_scanner, recorder, violations: 0.into(), canary: RandomState::new(), lab };
        trial.record(Entry::Started { command })?;
        trial.record(Entry::ControllerStarted)?;
        Ok((trial, routed))
    }

    pub fn record(&self, entry: Entry) -> Result<()> {
        self.catch_up()?;
        self.recorder.lock().record(Instant::now(), entry)
    }

    /// Moves the watcher's new events into the history.
    fn catch_up(&self) -> Result<()> {
        let mut recorder = self.recorder.lock();
        self.watcher.take_history().events.into_iter().try_for_each(|(at, event)| recorder.record(at, event.into()))
    }

    pub fn lines<T>(&self, read: impl FnOnce(&[Line]) -> T) -> T {
        read(&self.recorder.lock().lines)
    }

    /// Prints a line of progress, with the time since the start.
    pub fn say(&self, text: &str) -> Result<()> {
        let seconds = self.lines(|lines| Duration::from_secs_f64(lines.last().map_or(0.0, |it| it.at))).as_secs();
        Ok(writeln!(stdout(), "{:3}:{:02}  {text}", seconds / 60, seconds % 60)?)
    }

    /// Runs `work`, which a fault or a busy host may make fail. A failure or a timeout is recorded, and gives `None`.
    pub async fn attempt<T>(&self, what: &str, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        match timeout(REQUEST_DEADLINE, work).await.context("it took too long").flatten() {
            Ok(value) => Ok(Some(value)),
            Err(error) => self.record(Entry::Mishap { text: format!("{what}: {error:#}") }).map(|()| None),
        }
    }

    /// Waits until `holds` is true, and returns whether that happened within `deadline`.
    pub async fn until(&self, deadline: Duration, mut holds: impl FnMut() -> bool) -> Result<bool> {
        let end = Instant::now() + deadline;
        loop {
            self.catch_up()?;
            let held = holds();
            if held || Instant::now() >= end {
                return Ok(held);
            }
            sleep(POLL_PERIOD).await;
        }
    }

    pub async fn create(&self, spec: Spec) -> Result<()> {
        let mut objects = ClusterManifest::new(NAME, spec.replicas, spec.version)?.objects();
        for object in objects.iter_mut().filter(|it| it["kind"] == Kind::CONTROL_PLANE.name) {
            object["spec"]["kubeadmConfigSpec"]["files"] = self.files(spec);
            // By default Cluster API gives up on a Node after 10 s, which a fault can outlast.
            object["spec"]["machineTemplate"]["spec"]["deletion"] = json!({"nodeDeletionTimeoutSeconds": 0});
        }
        self.record_edit(spec)?;
        self.lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).await
    }

    /// Returns once the watcher has seen the edit.
    pub async fn edit(&self, spec: Spec) -> Result<()> {
        let patch = json!({"spec": {
            "version": spec.version,
            "replicas": spec.replicas,
            "rollout": {"strategy": {"rollingUpdate": {"maxSurge": spec.max_surge}}},
            "kubeadmConfigSpec": {"files": self.files(spec)},
        }});
        self.record_edit(spec)?;
        let edited = self.lab.objects(Kind::CONTROL_PLANE).patch(NAME, patch).await?;
        let generation = |it: &Value| it["metadata"]["generation"].as_u64();
        let is_seen = || self.watcher.control_plane().is_some_and(|it| generation(&it) >= generation(&edited));
        self.until(REQUEST_DEADLINE, is_seen).await.map(drop)
    }

    fn record_edit(&self, Spec { version, replicas, max_surge, revision }: Spec) -> Result<()> {
        self.record(Entry::Edit { version: version.into(), replicas, max_surge, revision })
    }

    fn files(&self, spec: Spec) -> Value {
        json!([{"path": "/etc/canary", "content": format!("canary-{:016x}", self.canary.hash_one(spec.revision))}])
    }

    /// The Machines that have a host, oldest first.
    pub fn hosts(&self) -> Vec<String> {
        self.lines(|lines| {
            let mut hosts = Vec::new();
            for line in lines {
                match &line.entry {
                    Entry::HostOn { machine } => hosts.push(machine.clone()),
                    Entry::HostOff { machine } => hosts.retain(|it| it != machine),
                    _ => {}
                }
            }
            hosts
        })
    }

    /// Records and prints a fault that hits the objects or the controller, and not a host.
    pub fn record_fault(&self, upset: &str, machine: Option<&str>) -> Result<()> {
        self.record(Entry::Upset { upset: upset.into(), machine: machine.map(String::from) })?;
        self.say(format!("  {upset} {}", machine.unwrap_or_default()).trim_end())
    }

    pub async fn read_back(&self, client: usize, writer: Writer) -> Result<()> {
        let (writes, found) = writer.stop().await?;
        self.record(Entry::Writes { client, writes })?;
        self.record(found.map_or_else(
            |error| Entry::Mishap { text: format!("{error:#}") },
            |found| Entry::ReadBack { client, found },
        ))
    }

    pub fn is_settled(&self) -> bool {
        self.watcher.control_plane().is_some_and(|it| it.is_settled())
    }

    /// The reason and message of the control plane's condition `Settled`.
    pub fn state(&self) -> String {
        let control_plane = self.watcher.control_plane().unwrap_or_default();
        ["reason", "message"].map(|key| control_plane.condition("Settled")[key].text()).join(": ")
    }

    /// Waits until `is_done` holds, and records an inventory of the cluster. If that takes longer than `deadline`,
    /// records that the cluster is stuck and returns false.
    pub async fn settle(&self, deadline: Duration, is_done: impl Fn() -> bool) -> Result<bool> {
        if !self.until(deadline, &is_done).await? {
            self.say(&format!("stuck: {}", self.state()))?;
            return self.record(Entry::Stuck { state: self.state() }).map(|()| false);
        }
        // The garbage collector takes a moment, and a late effect of a fault may have unsettled the cluster again.
        let (end, mut cleanup_deadline) = (Instant::now() + deadline, Instant::now() + COLLECTION_DEADLINE);
        loop {
            if !is_done() && self.until(end.saturating_duration_since(Instant::now()), &is_done).await? {
                cleanup_deadline = Instant::now() + COLLECTION_DEADLINE;
            }
            let inventory =
                self.attempt("taking an inventory", Inventory::take(&self.lab, &self.watcher, NAME)).await?;
            // The time allowed for deleting an orphaned Node starts when the Node goes Unknown.
            if inventory.as_ref().is_some_and(Inventory::awaits_node_timeout) {
                cleanup_deadline = Instant::now() + COLLECTION_DEADLINE;
            }
            let is_late = Instant::now() > cleanup_deadline.min(end);
            match inventory {
                Some(inventory) if is_late || inventory.discrepancies().is_empty() => {
                    return self.record(Entry::Inventory(inventory)).map(|()| true);
                }
                None if is_late => return self.record(Entry::Stuck { state: self.state() }).map(|()| false),
                _ => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    pub async fn restart(&self, controller: &mut Controller) -> Result<()> {
        controller.restart().await?;
        self.record(Entry::ControllerStarted)
    }

    /// Runs `work` while recording the controller's usage and the watcher's violations, and then ends the history.
    /// A controller found dead counts as crashed, so code that kills it must hold its lock until it runs again.
    pub async fn supervise(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            result = work => result?,
            result = async { loop { self.inspect().await?; sleep(USAGE_PERIOD).await; } } => return result,
        }
        self.inspect().await?;
        self.leak_scanner
            .collect("log", &String::from_utf8_lossy(&std::fs::read(self.lab.dir().join("controller.log"))?));
        self.leak_scanner.scan().into_iter().chain([Entry::Finished]).try_for_each(|entry| self.record(entry))
    }

    async fn inspect(&self) -> Result<()> {
        let violations = self.attempt("asking the watcher", self.watcher.violations()).await?.unwrap_or_default();
        let known = *self.violations.lock();
        for violation in violations.iter().skip(known) {
            *self.violations.lock() += 1;
            self.record(Entry::Violation { text: violation.to_string() })?;
            self.say(&format!("violation: {violation}"))?;
        }
        let Ok(mut controller) = self.controller.try_lock() else { return Ok(()) };
        if !controller.is_running() {
            self.record(Entry::ControllerCrashed { status: controller.exited().await.to_string() })?;
            return self.restart(&mut controller).await;
        }
        self.collect_metrics(&controller).await?;
        let Some(usage) = self.attempt("reading the usage", controller.usage()).await? else { return Ok(()) };
        self.record(Entry::Usage { machines: self.watcher.machines().len(), usage })
    }

    pub async fn collect_metrics(&self, controller: &Controller) -> Result<()> {
        let page = self.attempt("reading the metrics", controller.metrics_page()).await?;
        self.leak_scanner.collect("metrics", &page.unwrap_or_default());
        Ok(())
    }
}
