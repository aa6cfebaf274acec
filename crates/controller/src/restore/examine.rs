//! Reads what a restore's planner decides from, and finds out what it asks for. `quorate restore` uses it too, and it changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use quorate_api::cluster_api::{Cluster, InfraMachine, Machine};
use quorate_api::meta::MetaOnly;
use quorate_api::names::label;
use quorate_api::restore::{ApiState, MemberState, Restore, Source as SourceKind};
use quorate_api::text;
use quorate_backup::staging::Source;
use quorate_backup::{Archive, Contents, SavedSecret};
use quorate_pki::KeyMaterial;
use quorate_reconciler::maintenance::Maintenance;
use quorate_reconciler::restore::{
    self, Decision, Findings, Hashes, Input, Need, Refusal, Staged, Stop, Verified, Worker,
};
use quorate_reconciler::{Objects, SecretKind, Situation};
use quorate_transport::List;

use super::Failure;
use super::execute::create;
use crate::backups::open_archive;
use crate::inspect::Inspector;
use crate::management::{Key, Resource, Source as Freshness, Stored};

/// A member that has just lost its peers reports a leader for up to two election timeouts. So one that does, while the API is down,
/// is asked again after this time.
const LEADER_LINGERS: Duration = Duration::from_secs(5);

pub struct Examiner {
    pub objects: Objects,
    pub cluster: Arc<Cluster>,
    pub findings: Findings,
    pub staged: Option<Staged>,
    /// The Secrets of the backup, other than the CAs', that now have other content.
    pub changed_secrets: Vec<String>,
    pub(super) source: Option<Source>,
}

pub(super) fn material(secret: &SavedSecret) -> KeyMaterial {
    let text =
        |key| secret.data.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned()).unwrap_or_default();
    KeyMaterial { public: text("tls.crt"), private: text("tls.key") }
}

impl Examiner {
    /// `None` if the Cluster or its control plane does not exist.
    pub async fn of_cluster(inspector: &mut Inspector, key: &Key) -> Result<Option<Examiner>, Failure> {
        let Some(cluster) = inspector.management().clusters.get(key, Freshness::Live).await? else { return Ok(None) };
        let Some(mut objects) = Box::pin(inspector.read_cluster(&cluster)).await? else { return Ok(None) };
        add_unlabelled_hosts(inspector, &mut objects).await?;
        Ok(Some(Examiner {
            objects,
            cluster,
            findings: Findings::default(),
            staged: None,
            changed_secrets: Vec::new(),
            source: None,
        }))
    }

    /// As [`Self::of_cluster`], with what `quorate restore` has stored for this restore.
    pub(super) async fn read(inspector: &mut Inspector, restore: &Restore) -> Result<Option<Examiner>, Failure> {
        let Some(mut examiner) = Examiner::of_cluster(inspector, &super::cluster_of(restore)).await? else {
            return Ok(None);
        };
        let key = Key::new(&restore.metadata.namespace, &restore.source_secret_name());
        if restore.spec.source != SourceKind::Survivor
            && let Some(secret) = inspector.secret(&key).await?
            // One that cannot be read counts as missing, which the planner reports. The parser's own message could quote a key.
            && let Some(Ok(source)) = secret.data.get(Source::KEY).map(|bytes| serde_json::from_slice::<Source>(&bytes.0))
        {
            examiner.compare_with(inspector, &source.contents).await?;
            examiner.source = Some(source);
        }
        Ok(Some(examiner))
    }

    /// Sets `staged`, by comparing what came with a snapshot with the Secrets that exist.
    pub async fn compare_with(&mut self, inspector: &Inspector, contents: &Contents) -> Result<(), Failure> {
        let (own, manifest) = (&self.cluster.metadata, contents.manifest.as_ref());
        let (mut missing, mut other_keys) = (Vec::new(), Vec::new());
        for (name, saved) in &contents.secrets {
            let holds_a_key = SecretKind::ALL.iter().any(|kind| kind.name(&own.name) == *name);
            match inspector.secret(&Key::new(&own.namespace, name)).await? {
                None => missing.push(name.clone()),
                Some(present) if present.data == saved.data => {}
                Some(_) if !holds_a_key => self.changed_secrets.push(name.clone()),
                Some(present) if material(&present).has_same_key_as(&material(saved)) => {}
                Some(_) => other_keys.push(format!("Secret {name}")),
            }
        }
        self.staged = Some(Staged {
            description: manifest
                .map_or("a snapshot file".to_owned(), |it| format!("backup {}", text::printable(&it.id, 64))),
            revision: manifest.map(|manifest| manifest.revision),
            build: contents.build.clone(),
            cluster_configuration: contents.cluster_configuration.clone(),
            secrets: contents.secrets.keys().cloned().collect(),
            missing,
            other_keys,
        });
        Ok(())
    }

    pub(super) fn input<'a>(&'a self, restore: &'a Restore, is_superseded: bool) -> Input<'a> {
        let Examiner { objects, cluster, findings, staged, .. } = self;
        Input { restore, objects, cluster, staged: staged.as_ref(), findings, is_superseded, now: Timestamp::now() }
    }

    pub(super) async fn decide(
        &mut self,
        inspector: &mut Inspector,
        restore: &Restore,
        is_superseded: bool,
    ) -> Result<Decision, Failure> {
        loop {
            match restore::decide(&self.input(restore, is_superseded)) {
                Ok(decision) => return Ok(decision),
                Err(need) => Box::pin(self.meet(inspector, restore, need)).await?,
            }
        }
    }

    /// Makes the checks that the controller would make of a restore that does not exist yet.
    pub async fn preview(
        &mut self,
        inspector: &mut Inspector,
        restore: &Restore,
    ) -> Result<Result<Verified, Refusal>, Failure> {
        // The caller verifies the snapshot itself, and stages it only afterwards.
        self.findings.staged_snapshot = Some(Ok(()));
        loop {
            let input = self.input(restore, false);
            match restore::admit(&input).map_err(Stop::from).and_then(|()| restore::verify(&input)) {
                Ok(verified) => return Ok(Ok(verified)),
                Err(Stop::Refused(refusal)) => return Ok(Err(refusal)),
                Err(Stop::Need(need)) => Box::pin(self.meet(inspector, restore, need)).await?,
            }
        }
    }

    /// `None` if the restore names no policy that covers the cluster.
    pub(super) async fn archive(&self, inspector: &Inspector, restore: &Restore) -> Result<Option<Archive>, String> {
        let Some(policy) = self.input(restore, false).policy() else { return Ok(None) };
        open_archive(inspector, policy, &Key::of(&self.cluster.metadata)).await.map(Some)
    }

    async fn meet(&mut self, inspector: &mut Inspector, restore: &Restore, need: Need) -> Result<(), Failure> {
        match need {
            Need::Probe => self.probe(inspector).await?,
            Need::Build { machine } => {
                let machine = self.objects.machines.iter().find(|it| it.name() == machine).map(AsRef::as_ref);
                self.findings.build = Some(Box::pin(inspector.build_of(&self.objects, machine)).await?);
            }
            Need::StagedSnapshot => self.findings.staged_snapshot = Some(self.check_staged(inspector, restore).await),
            Need::Trial(objects) => {
                self.findings.trial = Some(Ok(()));
                for (kind, object) in objects {
                    match create(inspector, &restore.metadata.namespace, &kind, object, true).await {
                        Err(refusal) if matches!(refusal.code(), Some(400 | 403 | 404 | 422)) => {
                            self.findings.trial = Some(Err(format!("{kind}: {refusal}")))
                        }
                        outcome => outcome?,
                    }
                }
            }
            Need::SeedReport => self.findings.seed_report = Some(self.seed_report(inspector, restore).await),
            Need::Nodes => {
                let connection = inspector.connection().ok_or("the cluster has no usable kubeconfig")?;
                self.findings.nodes = Some(connection.nodes().await.map_err(|error| error.to_string()));
            }
            Need::Workers => self.findings.workers = Some(self.workers(inspector).await?),
            Need::Hashes => {
                let hashes = Box::pin(self.hashes(inspector)).await;
                self.findings.hashes = Some(hashes.unwrap_or_else(|cause| Hashes::NotYet(cause.to_string())));
            }
        }
        Ok(())
    }

    async fn probe(&mut self, inspector: &Inspector) -> Result<(), Failure> {
        let machines = &self.objects.machines;
        let Some(connection) = inspector.connection() else {
            // In a new management cluster, the controller issues a kubeconfig before it probes.
            let has_kubeconfig = self.objects.secrets.contains_key(&SecretKind::Kubeconfig);
            let state = if has_kubeconfig { ApiState::Unclear } else { ApiState::Down };
            (self.findings.api, self.findings.members) =
                (Some(state("there is no usable kubeconfig".to_owned())), Some([].into()));
            return Ok(());
        };
        let addresses: Vec<_> = machines.iter().map(|machine| machine.ip_addresses()).collect();
        let mut probes = Vec::new();
        for own in &addresses {
            probes.push(connection.member_state(own));
        }
        let (api, mut states): (_, Vec<MemberState>) = tokio::join!(connection.api_state(), join_all(probes));
        if let ApiState::Serving { identity } = &api {
            let call = Resource::namespaces().across(None).at("kube-system");
            let own: MetaOnly = call.send(&inspector.management().client).await?;
            self.findings.is_self_hosted = own.metadata.uid == *identity;
        } else if states.iter().any(MemberState::has_leader) {
            tokio::time::sleep(LEADER_LINGERS).await;
            for (state, own) in states.iter_mut().zip(&addresses).filter(|(state, _)| state.has_leader()) {
                *state = connection.member_state(own).await;
            }
        }
        self.findings.members = Some(machines.iter().map(|machine| machine.name().to_owned()).zip(states).collect());
        self.findings.api = Some(api);
        Ok(())
    }

    async fn check_staged(&self, inspector: &Inspector, restore: &Restore) -> Result<(), String> {
        let both = self.archive(inspector, restore).await?.zip(self.source.as_ref());
        let (archive, source) = both.ok_or("its policy or its Secret is gone")?;
        archive.check_staged(&restore.metadata.name, &source.copy).await.map_err(|error| error.to_string())
    }

    /// A bucket that cannot be read says nothing against the seed.
    async fn seed_report(&self, inspector: &Inspector, restore: &Restore) -> Result<(), String> {
        let reading = async {
            let Some(archive) = self.archive(inspector, restore).await? else { return Ok(None) };
            archive.seed_report(&restore.metadata.name).await.map_err(|error| error.to_string())
        };
        match reading.await {
            Ok(Some(report)) => return Err(format!("could not {}", report.step)),
            Ok(None) => {}
            Err(cause) => tracing::debug!("The seed's report cannot be read: {cause}"),
        }
        Ok(())
    }

    async fn workers(&self, inspector: &Inspector) -> Result<Vec<Worker>, Failure> {
        let own = &self.cluster.metadata;
        let selector = format!("{}={},!{}", label::CLUSTER_NAME, own.name, label::CONTROL_PLANE);
        let call = Resource::machines().within(&own.namespace).with("labelSelector", &selector);
        let worker = |stored: Stored| {
            // Only the status is needed, and a worker's spec that cannot be read must not hold up a restore.
            let machine: Machine = stored.without_spec();
            Worker { machine: machine.name().to_owned(), node: machine.node_name().map(str::to_owned) }
        };
        Ok(call
            .send::<List<Stored>>(&inspector.management().client)
            .await?
            .into_items()
            .into_iter()
            .map(worker)
            .collect())
    }

    async fn hashes(&mut self, inspector: &mut Inspector) -> Result<Hashes, Failure> {
        let inspection = Box::pin(inspector.observe(&mut self.objects)).await?;
        let maintenance = Maintenance(Situation::new(&self.objects, &inspection.health, Timestamp::now()));
        let working = maintenance.etcd_members()?.voters().filter(|voter| voter.working);
        let nodes: Vec<String> = working.filter_map(|voter| voter.name.clone()).collect();
        if nodes.len() < 2 {
            return Ok(Hashes::NotYet("no other member has joined yet".to_owned()));
        }
        let (mut revision, mut hashes) = (None, Vec::new());
        for node in &nodes {
            let mut member = inspector.etcd_maintenance(node).await?;
            // The first member's revision is the one to compare at. The others have reached it once they have caught up.
            let own = member.catch_up().await?;
            hashes.push(member.hash(*revision.get_or_insert(own)).await?);
        }
        let revision = revision.unwrap_or_default();
        let (sums, compactions): (BTreeSet<u32>, BTreeSet<i64>) = hashes.into_iter().unzip();
        Ok(match (compactions.len(), sums.len()) {
            (1, 1) => Hashes::Equal { members: nodes.len(), revision },
            (1, _) => Hashes::Differ { members: nodes, revision },
            _ => Hashes::NotYet("they have compacted up to different revisions".to_owned()),
        })
    }
}

/// InfraMachines are listed by their labels. The planner takes a missing one for a host that is off, so each is asked for by name too.
async fn add_unlabelled_hosts(inspector: &Inspector, objects: &mut Objects) -> Result<(), Failure> {
    let unlisted: Vec<Arc<Machine>> =
        objects.machines.iter().filter(|it| objects.infra_of(it).is_none()).cloned().collect();
    for machine in unlisted {
        let (named, kind) = (&machine.spec.infrastructure_ref, machine.spec.infrastructure_ref.group_kind());
        let resource = inspector.resource(&kind).await?.ok_or_else(|| format!("the kind {kind} is not installed"))?;
        let call = resource.object(&Key::new(&machine.metadata.namespace, &named.name)).metadata_only();
        let found = call.find::<MetaOnly>(&inspector.management().client).await?;
        objects.infra_machines.extend(found.map(|infra| InfraMachine { kind, metadata: infra.metadata }));
    }
    Ok(())
}
