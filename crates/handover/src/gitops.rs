//! Detects Flux, Argo CD and Helm, which would revert a hand-over or prune the objects that it creates.

use std::fmt;

use crate::migration::{MigrationState, Stored};

pub(crate) const ARGO_TRACKING: &str = "argocd.argoproj.io/tracking-id";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tool {
    FluxKustomization,
    FluxHelmRelease,
    Argo,
    Helm,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Syncer {
    tool: Tool,
    name: String,
    namespace: String,
}

impl Syncer {
    /// The tool that manages `object`, judged by its labels, annotations and field managers.
    pub fn of(object: &Stored) -> Option<Syncer> {
        let get = |key: &str| object.metadata.labels.get(key).or_else(|| object.metadata.annotations.get(key));
        let managers = || object.items("/metadata/managedFields").iter().filter_map(|it| it.get("manager")?.as_str());
        let found = |tool, is_seen: bool, name: &str, namespace: &str| {
            let name = get(name).and_then(|name| name.split(':').next()).or(is_seen.then_some("NAME"))?.to_owned();
            Some(Syncer { tool, name, namespace: get(namespace).map_or("NAMESPACE", String::as_str).to_owned() })
        };
        let flux = |tool, kind: &str| {
            let [name, namespace] = ["name", "namespace"].map(|key| format!("{kind}.toolkit.fluxcd.io/{key}"));
            found(tool, managers().any(|manager| manager == format!("{kind}-controller")), &name, &namespace)
        };
        // Argo CD before 3.0 tracks by a label that many others set too.
        let mut argo = vec![ARGO_TRACKING, "argocd.argoproj.io/instance"];
        if managers().any(|it| it.starts_with("argocd")) {
            argo.push("app.kubernetes.io/instance");
        }
        let is_helms = get("app.kubernetes.io/managed-by").is_some_and(|tool| tool == "Helm");
        flux(Tool::FluxKustomization, "kustomize")
            .or_else(|| flux(Tool::FluxHelmRelease, "helm"))
            .or_else(|| argo.iter().find_map(|key| found(Tool::Argo, *key == "app.kubernetes.io/instance", key, "")))
            .or_else(|| found(Tool::Helm, is_helms, "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"))
    }

    pub fn how_to_suspend(&self) -> String {
        let Syncer { tool, name, namespace } = self;
        match tool {
            Tool::FluxKustomization => format!("run `flux suspend kustomization {name} -n {namespace}`"),
            Tool::FluxHelmRelease => format!("run `flux suspend helmrelease {name} -n {namespace}`"),
            Tool::Argo => format!("run `argocd app set {name} --sync-policy none`"),
            Tool::Helm => "see that nobody runs `helm upgrade` or `helm rollback` with the old chart".to_owned(),
        }
    }
}

impl fmt::Display for Syncer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tool = match self.tool {
            Tool::FluxKustomization => "Flux's Kustomization",
            Tool::FluxHelmRelease => "Flux's HelmRelease",
            Tool::Argo => "Argo CD's Application",
            Tool::Helm => "Helm's release",
        };
        write!(f, "{tool} {}", self.name)
    }
}

impl MigrationState {
    pub fn syncers(&self) -> Vec<Syncer> {
        let mut all = Vec::new();
        for syncer in self.source.iter().chain(&self.successor).chain([&self.cluster]).filter_map(Syncer::of) {
            if !all.contains(&syncer) {
                all.push(syncer);
            }
        }
        all
    }

    /// The change that the user must commit to Git after the hand-over, as the lines of a diff.
    pub fn change_to_commit(&self) -> Vec<String> {
        let (from, to) = (self.from(), self.to);
        let mut lines = vec![
            format!("@@ {from} {}", self.successor_name()),
            format!("-apiVersion: {}", from.api_version()),
            format!("-kind: {from}"),
            format!("+apiVersion: {}", to.api_version()),
            format!("+kind: {to}"),
        ];
        lines.extend(self.dropped_fields().iter().map(|field| format!("-{field}: …")));
        lines.extend([
            format!("@@ Cluster {}", self.cluster.metadata.name),
            "   controlPlaneRef:".to_owned(),
            format!("-    kind: {from}"),
            format!("+    kind: {to}"),
        ]);
        lines
    }
}
