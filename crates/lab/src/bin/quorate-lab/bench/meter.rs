//! What a process uses, by the kernel's count.

use std::fs::read_to_string;

use anyhow::{Context, Result};

/// `USER_HZ`, which is the same on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub struct Meter {
    pub pid: u32,
}

impl Meter {
    /// User and system time since it started.
    pub fn cpu_seconds(self) -> Result<f64> {
        let stat = read_to_string(format!("/proc/{}/stat", self.pid))?;
        // The program's name comes before, and may hold spaces.
        let (_, fields) = stat.rsplit_once(')').context("the process has no name")?;
        let ticks: Result<f64, _> = fields.split_whitespace().skip(11).take(2).map(str::parse::<f64>).sum();
        Ok(ticks? / TICKS_PER_SECOND)
    }

    pub fn resident_mib(self) -> Result<f64> {
        self.mib("VmRSS:")
    }

    pub fn peak_mib(self) -> Result<f64> {
        self.mib("VmHWM:")
    }

    fn mib(self, label: &str) -> Result<f64> {
        let status = read_to_string(format!("/proc/{}/status", self.pid))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
        Ok(kib.with_context(|| format!("the process has no {label}"))?.parse::<f64>()? / 1024.0)
    }
}
