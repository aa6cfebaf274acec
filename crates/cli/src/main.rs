//! The `quorate` command.

mod controller;
mod kubeconfig;
mod validate;
mod values;

use std::io::Write;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use quorate_api::text;

const EXAMPLES: &str = "\
Examples:
  quorate crds | kubectl apply --server-side -f -
  quorate controller --kubeconfig management.kubeconfig
  quorate validate demo --wait 10m
  source <(quorate completion bash)";

/// A Cluster API control-plane provider that never loses etcd quorum.
#[derive(Parser)]
#[command(name = "quorate", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Reconcile the QuorateControlPlanes of a management cluster
    Controller(Box<controller::Options>),
    /// Check a whole cluster as a roll would, and exit with 0 if it passes or 2 if it does not
    Validate(validate::Options),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let outcome = match Cli::try_parse().map(|cli| cli.command) {
        Ok(Command::Controller(options)) => controller::run(&options),
        Ok(Command::Validate(options)) => validate::run(options),
        Ok(Command::Crds) => print_crds(),
        Ok(Command::Completion { shell }) => print_completion(shell),
        Err(help) if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            help.exit()
        }
        Err(mistake) => Err(anyhow::Error::msg(in_one_line(&mistake))),
    };
    match outcome {
        Ok(status) => status,
        Err(error) => {
            eprintln!("error: {}", text::printable(&format!("{error:#}"), 2000));
            ExitCode::FAILURE
        }
    }
}

/// A Pod's last log line is often all that its operator sees.
fn in_one_line(mistake: &clap::Error) -> String {
    let rendered = mistake.to_string();
    let parts = rendered.split("\n\n").take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let parts: Vec<String> = parts.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    format!("{}; see --help", parts.join("; ").trim_start_matches("error: "))
}

fn print_crds() -> anyhow::Result<ExitCode> {
    let documents: Result<Vec<_>, _> = quorate_api::crds().iter().map(text::yaml).collect();
    print(documents.map_err(anyhow::Error::msg)?.join("---\n").as_bytes())
}

fn print_completion(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "quorate", &mut script);
    print(&script)
}

/// A reader that has seen enough is no error.
fn print(output: &[u8]) -> anyhow::Result<ExitCode> {
    match std::io::stdout().write_all(output) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
