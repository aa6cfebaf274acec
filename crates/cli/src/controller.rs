//! `quorate controller`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, bail};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use quorate_controller::endpoints;
use quorate_transport::Gate;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
pub struct Options {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the Pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where to serve /healthz and /readyz
    #[arg(long, value_name = "HOST:PORT", default_value = "0.0.0.0:9440")]
    health_addr: String,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,quorate=info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    logs.with_ansi(std::io::stderr().is_terminal()).init();
    let runtime = tokio::runtime::Runtime::new().context("the runtime cannot start")?;
    let outcome = runtime.block_on(serve(options));
    runtime.shutdown_background();
    outcome
}

async fn serve(options: Options) -> anyhow::Result<()> {
    let gate = Gate::open();
    let config = management_config(options.kubeconfig.as_deref()).await?;
    let client = quorate_transport::client(config, &gate).context("the kubeconfig cannot be used")?;
    let health = TcpListener::bind(&options.health_addr)
        .await
        .with_context(|| format!("--health-addr {}", options.health_addr))?;
    let mut terminate = signal(SignalKind::terminate())?;
    let ready = Arc::new(AtomicBool::new(false));
    let probes = endpoints::probes({
        let ready = ready.clone();
        move || ready.load(Ordering::Relaxed)
    });
    let on_ready = || {
        ready.store(true, Ordering::Relaxed);
        tracing::info!("Quorate {} is reconciling", env!("CARGO_PKG_VERSION"));
    };
    tokio::select! {
        never = endpoints::serve(health, probes) => match never {},
        () = quorate_controller::run(client, gate, on_ready) => bail!("the controller has stopped"),
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    }
}

async fn management_config(path: Option<&Path>) -> anyhow::Result<kube::Config> {
    let Some(path) = path else {
        return kube::Config::infer()
            .await
            .ok()
            .context("no kubeconfig was found, and this is no Pod: pass --kubeconfig FILE");
    };
    let config = async {
        kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await
    };
    config.await.map_err(|error| {
        let cause = match error {
            KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
            // The parser would quote the file, which holds a key.
            KubeconfigError::Parse(_) => "it is not a kubeconfig".to_owned(),
            other => other.to_string(),
        };
        anyhow::anyhow!("--kubeconfig {}: {cause}: name the management cluster's kubeconfig", path.display())
    })
}
