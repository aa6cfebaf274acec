//! Compares KubeadmControlPlane with Quorate: runs the same measurement on each, one after the other, in separate labs.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use quorate_lab::{ClusterManifest, Controller, ControllerOptions, Kind, Lab, Nodes, Options, network};
use serde_json::{Value, json};

use super::median_of_numbers;
use super::meter::Meter;

pub const OLD: &str = "v1.33.4";
pub const NEW: &str = "v1.34.3";
const REPLICAS: u32 = 3;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The folder of Cluster API's programs. If it holds `etcd`, that is used too
    #[arg(long, value_name = "BIN_DIR")]
    cluster_api: PathBuf,
    /// How often to measure each provider
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Measure this provider alone
    #[arg(long, value_name = "PROVIDER")]
    only: Option<Provider>,
    /// Keep each provider's last logs in this folder
    #[arg(long)]
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Provider {
    Kcp,
    Quorate,
}

impl Provider {
    fn name(self) -> &'static str {
        if self == Self::Kcp { "KCP" } else { "Quorate" }
    }
}

/// One run's figures, each with its label. Less is better.
pub type Figures = Vec<(&'static str, f64)>;

/// A lab with one provider at work.
pub struct ProviderLab {
    /// `None` for KubeadmControlPlane.
    pub controller: Option<Controller>,
    pub lab: Lab,
    nodes: Nodes,
}

impl ProviderLab {
    pub fn kind(&self) -> Kind {
        if self.controller.is_some() { Kind::CONTROL_PLANE } else { Kind::KCP }
    }

    pub fn meter(&self) -> Result<Meter> {
        let pid = self.controller.as_ref().map(Controller::pid).or_else(|| self.lab.kcp_pid());
        Ok(Meter { pid: pid.context("no provider runs")? })
    }

    /// Three Machines at [`OLD`].
    pub fn manifest(&self, name: &str) -> Result<ClusterManifest> {
        let manifest = ClusterManifest::new(name, REPLICAS, OLD)?.with_nodes(self.nodes);
        if self.controller.is_some() { Ok(manifest) } else { manifest.with_kcp() }
    }

    pub async fn upgrade(&self, name: &str) -> Result<()> {
        self.lab.objects(self.kind()).patch(name, json!({"spec": {"version": NEW}})).await.map(drop)
    }
}

/// Whether all three replicas are ready at `version`, judged by the status fields that both providers write.
pub fn has_reached(control_plane: &Value, version: &str) -> bool {
    let status = &control_plane["status"];
    status["versions"] == json!([{"version": version, "replicas": REPLICAS}])
        && ["replicas", "readyReplicas", "upToDateReplicas"].iter().all(|count| status[count] == REPLICAS)
}

impl Args {
    /// Checks the arguments, and re-executes this program in a private network. Returns `Ok` only in that network.
    pub fn enter(&self, nodes: Nodes) -> Result<()> {
        self.providers().try_for_each(|provider| self.options(provider, nodes).check())?;
        if self.providers().any(|provider| provider == Provider::Quorate) {
            ControllerOptions::default().find_program()?;
        }
        if network::is_private() {
            return Ok(());
        }
        if nodes == Nodes::Kubeadm {
            quorate_lab::prepare_kubeadm_nodes()?;
        }
        let mut command = network::private_command(std::env::current_exe()?)?;
        Err(command.args(std::env::args_os().skip(1)).exec()).context("starting unshare")
    }

    /// Prints each run's figures, and then a table. If one run fails, the others are still made.
    pub async fn compare(
        &self,
        nodes: Nodes,
        measure: impl AsyncFn(&mut ProviderLab) -> Result<Figures>,
    ) -> Result<()> {
        let (mut results, mut failures) = (BTreeMap::<Provider, Vec<Figures>>::new(), 0);
        for (run, provider) in (1..=self.runs).flat_map(|run| self.providers().map(move |provider| (run, provider))) {
            writeln!(stdout(), "{}, run {run} of {}", provider.name(), self.runs)?;
            let lab = Lab::start(self.options(provider, nodes)).await?;
            let controller = match provider {
                Provider::Kcp => None,
                Provider::Quorate => Some(lab.start_controller(ControllerOptions::default()).await?),
            };
            match measure(&mut ProviderLab { controller, lab, nodes }).await {
                Ok(figures) => {
                    figures.iter().try_for_each(|(label, value)| writeln!(stdout(), "  {label}: {}", shown(*value)))?;
                    results.entry(provider).or_default().push(figures);
                }
                Err(error) => {
                    writeln!(stdout(), "  It did not finish: {error:#}")?;
                    failures += 1;
                }
            }
        }
        if !results.is_empty() {
            writeln!(stdout(), "\n{}", table(&results))?;
        }
        ensure!(failures == 0, "{failures} of the runs did not finish");
        Ok(())
    }

    fn providers(&self) -> impl Iterator<Item = Provider> {
        Provider::value_variants().iter().copied().filter(|provider| self.only.is_none_or(|only| only == *provider))
    }

    fn options(&self, provider: Provider, nodes: Nodes) -> Options {
        Options {
            dir: self.dir.as_ref().map(|dir| dir.join(provider.name().to_lowercase())),
            etcd: Some(self.cluster_api.join("etcd")).filter(|etcd| etcd.is_file()),
            cluster_api: Some(self.cluster_api.clone()),
            kcp: provider == Provider::Kcp,
            nodes,
            ..Options::default()
        }
    }
}

/// Rounds to about three significant digits, but never rounds the integer part.
fn shown(value: f64) -> String {
    let decimals = [1.0, 10.0, 100.0].iter().filter(|bound| value.abs() < **bound).count();
    let text = format!("{value:.decimals$}");
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

/// Markdown: each figure's median, its range if the runs differ, and Quorate's median as a share of the other's.
fn table(results: &BTreeMap<Provider, Vec<Figures>>) -> String {
    let longest = results.values().flatten().max_by_key(|figures| figures.len());
    let row = |(label, _): &(&str, f64)| {
        let [(theirs, of_theirs), (ours, of_ours)] = [Provider::Kcp, Provider::Quorate].map(|provider| {
            let all = results.get(&provider).into_iter().flatten().flatten();
            summary(all.filter(|(own, _)| own == label).map(|(_, value)| *value).collect())
        });
        let share = ours.zip(theirs.filter(|theirs| *theirs > 0.0)).map(|(ours, theirs)| 100.0 * ours / theirs);
        let share = share.map(|percent| format!("{percent:.1}%")).unwrap_or_default();
        format!("| {label} | {of_theirs} | {of_ours} | {share} |\n")
    };
    "| | KCP | Quorate | Share |\n|---|---|---|---|\n".to_owned()
        + &longest.into_iter().flatten().map(row).collect::<String>()
}

fn summary(values: Vec<f64>) -> (Option<f64>, String) {
    let [least, most] = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).map(shown));
    let median = median_of_numbers(values);
    let range = least.zip(most).filter(|(least, most)| least != most).map(|(least, most)| format!(" ({least}–{most})"));
    (median, median.map(shown).unwrap_or_default() + &range.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_medians_ranges_and_only_the_shares_that_exist() {
        let theirs = [120.0, 100.4, 131.0].map(|time| vec![("Time", time), ("Writes", 0.0)]);
        let ours = [0.5, 0.7004].map(|time| vec![("Time", time), ("Writes", 0.0), ("Restart", 2.5)]);
        let table = table(&[(Provider::Kcp, theirs.into()), (Provider::Quorate, ours.into())].into());
        let rows =
            ["| Time | 120 (100–131) | 0.6 (0.5–0.7) | 0.5% |", "| Writes | 0 | 0 |  |", "| Restart |  | 2.5 |  |"];
        assert_eq!(table.lines().skip(2).collect::<Vec<_>>(), rows);
    }
}
