//! Shows a rollout as it goes. It only ever adds lines, so a terminal and a pipe get the same.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::Result;
use quorate_lab::{Member, Object, Watcher};
use serde_json::Value;

const REFRESH: Duration = Duration::from_millis(250);
const STANDSTILL: Duration = Duration::from_secs(10);
const TEXT_WIDTH: usize = 72;

pub struct Progress {
    started: Instant,
    message: String,
    detail_due: Option<Instant>,
    /// The row last shown for each Machine.
    rows: BTreeMap<String, String>,
}

impl Progress {
    pub fn new() -> Self {
        Self { started: Instant::now(), message: String::new(), detail_due: None, rows: BTreeMap::new() }
    }

    /// Shows what changes until `work` is done, and then a table of the machines.
    pub async fn show_until<T>(&mut self, watcher: &Watcher, work: impl Future<Output = Result<T>>) -> Result<()> {
        let work = async {
            work.await?;
            // Lets the watcher's view of etcd catch up.
            watcher.violations().await
        };
        tokio::pin!(work);
        while tokio::time::timeout(REFRESH, &mut work).await.ok().transpose()?.is_none() {
            self.show_changes(watcher)?;
        }
        self.show_changes(watcher)?;
        let mut out = stdout();
        writeln!(out, "\n         {}", row(["MACHINE", "ZONE", "VERSION", "HEALTH", "ETCD"]))?;
        self.rows.values().try_for_each(|row| writeln!(out, "         {row}"))?;
        Ok(())
    }

    /// What to show of Quorate's message. The detail after the colon changes many times while a machine boots, so it
    /// is shown only once it has stopped changing.
    fn news<'a>(&mut self, message: &'a str) -> Option<&'a str> {
        let headline = |text: &str| text.find(": ").unwrap_or(text.len());
        if message == self.message {
            return self.detail_due.take_if(|due| *due <= Instant::now()).map(|_| message);
        }
        let (news, detail) = message.split_at(headline(message));
        let is_new = self.message.split_at(headline(&self.message)).0 != news;
        self.message = message.into();
        self.detail_due = (!detail.is_empty()).then(|| Instant::now() + STANDSTILL);
        is_new.then_some(news)
    }

    fn show_changes(&mut self, watcher: &Watcher) -> Result<()> {
        let (mut out, seconds) = (stdout(), self.started.elapsed().as_secs());
        let clock = format!("{:2}:{:02}", seconds / 60, seconds % 60);

        let members = watcher.members();
        let rows: BTreeMap<_, _> =
            watcher.machines().iter().map(|it| (it.name().to_owned(), machine_row(it, &members))).collect();
        for name in self.rows.keys().filter(|name| !rows.contains_key(*name)) {
            writeln!(out, "{clock}    {}", row([name, "", "", "gone", ""]))?;
        }
        let control_plane = watcher.control_plane().unwrap_or_default();
        if let Some(news) = self.news(control_plane.condition("Settled")["message"].text()) {
            for (index, line) in wrap(news).iter().enumerate() {
                writeln!(out, "{:5}  {line}", if index == 0 { &clock } else { "" })?;
            }
        }
        for (_, row) in rows.iter().filter(|(name, row)| self.rows.get(*name) != Some(row)) {
            writeln!(out, "{clock}    {row}")?;
        }
        self.rows = rows;
        Ok(())
    }
}

fn machine_row(machine: &Value, members: &[Member]) -> String {
    let health = match machine["status"]["phase"].text() {
        _ if machine.is_deleting() => "deleting",
        _ if machine.is_true("Ready") => "ready",
        "Running" => "not ready",
        _ => "booting",
    };
    let role = match members.iter().find(|it| it.machine.as_deref() == Some(machine.name())) {
        None => "-",
        Some(member) if member.is_learner => "learner",
        Some(member) if member.is_leader => "leader",
        Some(_) => "voter",
    };
    row([machine.name(), machine["spec"]["failureDomain"].text(), machine["spec"]["version"].text(), health, role])
}

fn row([machine, zone, version, health, role]: [&str; 5]) -> String {
    format!("{machine:12} {zone:8} {version:9} {health:11} {role}").trim_end().to_owned()
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + 1 + word.len() <= TEXT_WIDTH => line.extend([" ", word]),
            _ => lines.push(word.into()),
        }
    }
    lines
}
