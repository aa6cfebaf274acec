//! A bad edit, a Machine that dies behind it, and `quorate rollout undo`. The same steps run on every kind of node.

use std::time::Duration;

use anyhow::{Context, Result};
use quorate_lab::{Fault, Kind, Lab, Management, Object};
use serde_json::{Value, json};

use crate::{Subject, quorate};

const NAME: &str = "demo";
const ALLOW_FIELDS: &str = "controlplane.cluster.x-k8s.io/quorate-allow-fields";

#[derive(Clone, Copy, Debug)]
pub enum BadEdit {
    MissingTemplate,
    StoredTypo,
    PausedUpgrade,
}

impl BadEdit {
    pub const ALL: [BadEdit; 3] = [BadEdit::MissingTemplate, BadEdit::StoredTypo, BadEdit::PausedUpgrade];

    /// Makes the edit to the settled v1.33.4 cluster `demo`, and returns once the controller has seen it.
    pub async fn make(self, lab: &Lab) -> Result<()> {
        let demo = Subject { management: lab, name: NAME };
        match self {
            BadEdit::MissingTemplate => lab.objects(Kind::LAB_MACHINE_TEMPLATE).delete(NAME).await?,
            BadEdit::StoredTypo => {
                allow_fields(lab, NAME, "preKubeadmComands").await?;
                demo.edit(json!({"kubeadmConfigSpec": {"preKubeadmComands": ["true"]}})).await?;
                allow_fields(lab, NAME, "").await?;
            }
            BadEdit::PausedUpgrade => {
                quorate(lab, "rollout pause demo").await?.with(0)?;
                demo.edit(json!({"version": "v1.34.3"})).await?;
            }
        }
        demo.reaches("Settled", self.wait()).await.map(drop)
    }

    /// The reason of `Settled` while the edit stands and every Machine is healthy.
    pub fn wait(self) -> &'static str {
        if matches!(self, BadEdit::PausedUpgrade) { "RolloutPaused" } else { "SpecNotValid" }
    }
}

/// Tells the admission policy to let these fields into a control plane's `kubeadmConfigSpec`.
pub async fn allow_fields(management: &Management, name: &str, fields: &str) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {ALLOW_FIELDS: fields}}});
    management.objects(Kind::CONTROL_PLANE).patch(name, patch).await.map(drop)
}

/// Powers a Machine off and has it remediated. Asserts that its replacement is like its peers, and returns its name.
pub async fn replace_a_dead_machine(lab: &Lab, deadline: Duration) -> Result<String> {
    let (demo, machines) = (Subject { management: lab, name: NAME }, lab.objects(Kind::MACHINE));
    let old = demo.names(Kind::MACHINE).await?;
    // The first Machine's config is for `kubeadm init`, so it is no peer to compare with.
    let configs = demo.owned(Kind::KUBEADM_CONFIG).await?;
    let joins = |config: &&Value| config["spec"]["joinConfiguration"]["controlPlane"].is_object();
    let peer = configs.iter().rfind(joins).context("no Machine has joined")?.name();
    let dead = old.iter().find(|name| *name != peer).context("no other Machine")?;
    lab.inject(dead, Fault::PowerOff).await?;
    machines.patch(dead, json!({"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}})).await?;
    let is_healthy = |it: &Value| it.name() != dead && it.is_true("EtcdMemberHealthy") && it.is_true("Ready");
    let all = machines
        .wait_for("a healthy replacement", deadline, |all| all.len() == 3 && all.iter().all(is_healthy))
        .await?;
    let new = all.iter().map(Object::name).find(|name| old.iter().all(|old| old != name)).context("no new Machine")?;

    let build_of = async |name: &str| {
        let mut config = lab.objects(Kind::KUBEADM_CONFIG).get(name).await?["spec"].take();
        config["joinConfiguration"]["discovery"].take();
        let mut host = lab.objects(Kind::LAB_MACHINE).get(name).await?;
        host["spec"]["providerID"].take();
        let template = host["metadata"]["annotations"]["cluster.x-k8s.io/cloned-from-name"].take();
        anyhow::Ok([machines.get(name).await?["spec"]["version"].take(), config, host["spec"].take(), template])
    };
    assert_eq!(build_of(new).await?, build_of(peer).await?);
    Ok(new.to_owned())
}

/// Undoes the edit, and asserts that the control plane settles with the Machines that it has.
pub async fn undo_leaves_nothing_to_roll(lab: &Lab) -> Result<()> {
    let demo = Subject { management: lab, name: NAME };
    let machines = demo.names(Kind::MACHINE).await?;
    let foreseen = quorate(lab, "rollout undo demo --dry-run -o json").await?.json(0)?;
    assert_eq!(
        (&foreseen["revision"], &foreseen["plan"]["changesMachines"]),
        (&json!(1), &json!(false)),
        "{foreseen:#}"
    );
    assert!(!lab.objects(Kind::CONTROL_PLANE).get(NAME).await?.is_settled(), "the dry run has changed something");

    quorate(lab, "rollout undo demo").await?.with(0)?;
    quorate(lab, "rollout resume demo").await?.with(0)?;
    lab.wait_settled(NAME).await?;
    quorate(lab, "plan demo").await?.with(0)?;
    assert_eq!(demo.names(Kind::MACHINE).await?, machines);
    Ok(())
}
