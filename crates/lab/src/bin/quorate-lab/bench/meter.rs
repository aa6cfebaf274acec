//! What a process uses, by the kernel's count.

use std::fs::read_to_string;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub struct Meter {
    pub pid: u32,
}

impl Meter {
    /// User and system time since it started.
    pub fn cpu_seconds(self) -> Result<f64> {
        let clock = clock_getcpuclockid(Pid::from_raw(self.pid.cast_signed()))?;
        Ok(Duration::from(clock.now()?).as_secs_f64())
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
