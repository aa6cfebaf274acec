//! The shipped binary's commands, run as a lab's administrator.

use std::process::Stdio;

use anyhow::{Result, ensure};
use quorate_lab::{ControllerOptions, Management};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Its output, if it ended with this status.
    pub fn with(self, code: i32) -> Result<String> {
        ensure!(self.code == Some(code), "wanted status {code}: {self:#?}");
        Ok(self.stdout)
    }

    pub fn json(self, code: i32) -> Result<Value> {
        Ok(serde_json::from_str(&self.with(code)?)?)
    }

    #[track_caller]
    pub fn assert_fails_with(&self, words: &str) {
        assert!(self.code == Some(1) && self.stderr.contains(words), "wanted an error with {words:?}: {self:#?}");
    }
}

/// `line` is split at its spaces.
pub fn command(management: &Management, line: &str) -> Result<Command> {
    let mut command = Command::new(ControllerOptions::default().find_program()?);
    command.args(line.split(' ')).env_clear().env("KUBECONFIG", management.kubeconfig()).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

pub async fn quorate(management: &Management, line: &str) -> Result<Ran> {
    quorate_reading(management, line, "").await
}

pub async fn quorate_reading(management: &Management, line: &str, input: &str) -> Result<Ran> {
    let mut child = command(management, line)?.spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        stdin.write_all(input.as_bytes()).await?;
    }
    let output = child.wait_with_output().await?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    Ok(Ran { code: output.status.code(), stdout, stderr })
}
