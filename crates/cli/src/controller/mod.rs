//! `quorate controller`

mod essential;
mod options;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, anyhow, bail};
use quorate_controller::election::{Candidate, Rules};
use quorate_controller::{Metrics, Settings, endpoints, startup};
use quorate_transport::Gate;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use self::essential::Essential;
use self::options::LogFormat;
pub use self::options::Options;

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let election = options.election()?;
    start_logs(options.log_format);
    // A panic in one cluster's reconcile must not stop the others. `Essential` decides which panics end the process.
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    // A pass mostly waits. Handing its small pieces of work between threads costs more than the work itself.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("the runtime cannot start")?;
    let outcome = runtime.block_on(serve(options, election));
    runtime.shutdown_background();
    match (outcome, options.log_format) {
        (Err(error), LogFormat::Json) => {
            tracing::error!("{error:#}");
            Ok(ExitCode::FAILURE)
        }
        (outcome, _) => outcome.map(|()| ExitCode::SUCCESS),
    }
}

fn start_logs(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new("warn,quorate=info,kube_runtime=error,kube_client=error"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    match format {
        LogFormat::Text => logs.with_ansi(colour).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

async fn serve(options: &Options, election: Option<Rules>) -> anyhow::Result<()> {
    let tasks = Essential::default();
    let stop = stop_on_signal(&tasks)?;
    let config = crate::kubeconfig::load(options.kubeconfig.as_deref(), None).await?;
    let metrics = Arc::new(Metrics::new(election.as_ref().map_or("", |rules| &rules.name)));
    let ready = Arc::new(AtomicBool::new(false));
    let is_ready = ready.clone();
    let probes = endpoints::probes(move || is_ready.load(Ordering::Relaxed));
    tasks.spawn("the probe server", endpoints::serve(listen("--health-addr", &options.health_addr).await?, probes));
    if let Some(address) = &options.metrics_addr {
        let listener = listen("--metrics-addr", address).await?;
        tasks.spawn("the metrics server", endpoints::serve(listener, endpoints::metrics(metrics.clone())));
    }
    tasks.run(Box::pin(reconcile(options, election, config, metrics, &ready, stop))).await
}

/// Checks the installation, and then reconciles, as the leader if there is an election, until `stop` is cancelled.
async fn reconcile(
    options: &Options,
    election: Option<Rules>,
    config: kube::Config,
    metrics: Arc<Metrics>,
    ready: &AtomicBool,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let unusable = |error| anyhow!("the kubeconfig cannot be used: {error}");
    let connect = |gate: &Gate| quorate_transport::client(config.clone(), gate).map_err(unusable);
    let (shard, ungated) = (options.shard(), connect(&Gate::open())?);
    let checked = stop
        .run_until_cancelled(startup::check(&ungated, &config.cluster_url, &shard, election.as_ref()))
        .await
        .transpose()?;
    drop(ungated);
    let candidate = election.map(|rules| Candidate::new(config.clone(), rules)).transpose().map_err(unusable)?;
    if checked.is_none() {
        if let Some(candidate) = candidate {
            candidate.withdraw().await;
        }
        return Ok(());
    }

    let gate = candidate.as_ref().map_or_else(Gate::open, Candidate::gate);
    let client = connect(&gate)?;
    let work = async {
        let settings = Settings {
            shard: shard.clone(),
            concurrency: options.concurrency,
            max_concurrent_rollouts: options.max_concurrent_rollouts,
            metrics: metrics.clone(),
        };
        let on_ready = || {
            ready.store(true, Ordering::Relaxed);
            metrics.now_leading();
            tracing::info!("Quorate {} is reconciling {shard}", env!("CARGO_PKG_VERSION"));
        };
        Box::pin(quorate_controller::run(client, gate, settings, on_ready)).await;
    };
    if let Some(candidate) = candidate {
        ready.store(true, Ordering::Relaxed);
        Box::pin(candidate.lead(&stop, work)).await?;
    } else if stop.run_until_cancelled(work).await.is_some() {
        bail!("the controller has stopped");
    }
    Ok(())
}

async fn listen(flag: &str, address: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| anyhow!("{flag} {address}: {error}: choose a free port on an address of this host"))
}

/// The first signal asks for an orderly end; the second does not wait for it.
fn stop_on_signal(tasks: &Essential) -> anyhow::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let asked = stop.clone();
    tasks.spawn("the signal handler", async move {
        for _ in 0..2 {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            asked.cancel();
        }
        std::process::exit(1);
    });
    Ok(stop)
}
