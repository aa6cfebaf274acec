//! The shipped controller on clusters of real etcd members and API servers, judged by an independent watcher.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a test may panic")]

mod faults;
mod handoff;
mod lifecycle;
mod single_replica;

use anyhow::Result;
use quorate_lab::{ClusterManifest, Controller, ControllerOptions, History, Kind, Lab, Object, Options, Watcher};
use quorate_test::{DEADLINE, Subject};
use serde_json::{Value, json};

const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";

/// A lab with one settled cluster, `demo`, whose Nodes are not named as its Machines are.
struct Bench {
    controller: Controller,
    watcher: Watcher,
    lab: Lab,
}

impl Bench {
    async fn start(replicas: u32, options: Options) -> Result<Bench> {
        let lab = Lab::start(options).await?;
        let controller = lab.start_controller(ControllerOptions::default()).await?;
        let watcher = lab.watch("demo").await?;
        lab.apply(&ClusterManifest::new("demo", replicas, OLD)?.with_node_name_prefix("ip-").to_string()).await?;
        let bench = Bench { controller, watcher, lab };
        bench.settles().await?;
        Ok(bench)
    }

    fn demo(&self) -> Subject<'_> {
        Subject { management: &self.lab, name: "demo" }
    }

    async fn machines(&self) -> Result<Vec<String>> {
        self.demo().names(Kind::MACHINE).await
    }

    /// Waits for `Settled`, checks that it is true, and returns what happened since it last was.
    async fn settles(&self) -> Result<History> {
        let control_plane = self.lab.wait_settled("demo").await?;
        self.watcher.check().await?;
        let (replicas, status) = (&control_plane["spec"]["replicas"], &control_plane["status"]);
        for counter in ["replicas", "readyReplicas", "availableReplicas", "upToDateReplicas"] {
            assert_eq!(&status[counter], replicas, "{counter}");
        }
        assert_eq!(status["versions"], json!([{"version": control_plane["spec"]["version"], "replicas": replicas}]));
        assert!(
            ["Available", "EtcdClusterHealthy", "ControlPlaneComponentsHealthy"]
                .iter()
                .all(|kind| control_plane.is_true(kind))
        );

        let sorted = |mut names: Vec<String>| {
            names.sort();
            names
        };
        let machines = sorted(self.machines().await?);
        assert_eq!(
            sorted(self.watcher.members().into_iter().map(|member| member.machine.unwrap_or_default()).collect()),
            machines
        );
        for kind in [Kind::KUBEADM_CONFIG, Kind::LAB_MACHINE] {
            assert_eq!(sorted(self.demo().names(kind).await?), machines, "{}", kind.name);
        }
        Ok(self.watcher.take_history())
    }

    /// Makes an edit, and returns how many Machines it created and deleted.
    async fn edit(&self, spec: Value) -> Result<(usize, usize)> {
        self.demo().edit(spec).await?;
        let history = self.settles().await?;
        Ok((history.created().len(), history.deleted().len()))
    }

    fn zones(&self) -> Vec<usize> {
        self.watcher.zones().into_values().collect()
    }

    /// Waits until a Machine's condition has this status, and returns the condition.
    async fn machine_has(&self, machine: &str, kind: &str, status: &str) -> Result<Value> {
        let (what, holds) = (format!("{kind} to be {status}"), |it: &Value| it.condition(kind)["status"] == status);
        Ok(self.lab.objects(Kind::MACHINE).wait_for_one(machine, &what, DEADLINE, holds).await?.condition(kind).clone())
    }

    /// Waits for a Machine that is none of these, and returns its name.
    async fn machine_beyond(&self, known: &[String]) -> Result<String> {
        let is_new = |it: &Value| known.iter().all(|name| name != it.name());
        let all =
            self.lab.objects(Kind::MACHINE).wait_for("a new Machine", DEADLINE, |all| all.iter().any(is_new)).await?;
        Ok(all.iter().find(|it| is_new(it)).unwrap().name().to_owned())
    }
}
