//! Keeps one static pod's process running, and probes it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Node;
use super::manifests::Manifest;
use crate::probe::STARTUP_PERIOD;
use crate::process::exit_code;

const PROBE_PERIOD: Duration = Duration::from_secs(1);
const FAILURE_THRESHOLD: u32 = 3;
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(16);

pub(super) fn declare(node: &Arc<Node>, manifest: Manifest) {
    node.state.send_modify(|state| state.pod_mut(manifest.component).declared = true);
    node.spawn(supervise(node.clone(), manifest));
}

async fn supervise(node: Arc<Node>, manifest: Manifest) {
    let (component, mut back_off) = (manifest.component, FIRST_BACK_OFF);
    loop {
        node.until(|state| state.may_start(component)).await;
        // Checked again under the lock, so that no process starts after a fault was found to be in effect.
        let claimed = node.state.send_if_modified(|state| {
            let may_start = state.may_start(component);
            state.pod_mut(component).running = may_start;
            state.pod_mut(component).starts += u32::from(may_start);
            may_start
        });
        if !claimed {
            continue;
        }
        let started = Instant::now();
        let code = run(&node, &manifest).await;
        let mut crashed = false;
        node.state.send_modify(|state| {
            crashed = state.may_run(component);
            let pod = state.pod_mut(component);
            (pod.running, pod.ready, pod.last_exit_code) = (false, false, Some(code));
        });
        if started.elapsed() > LONGEST_BACK_OFF {
            back_off = FIRST_BACK_OFF;
        }
        if crashed {
            sleep(back_off).await;
            back_off = LONGEST_BACK_OFF.min(back_off * 2);
        }
    }
}

/// Runs the process until it ends or a fault ends it, and returns its exit code.
async fn run(node: &Node, manifest: &Manifest) -> i32 {
    let process = match node.host.processes.spawn(&manifest.launch) {
        Ok(process) => process,
        Err(error) => {
            tracing::warn!("{}: {error:#}", node.spec.machine);
            return 127;
        }
    };
    tokio::select! {
        _ = process.exited() => {}
        () = node.until(|state| !state.may_run(manifest.component)) => {}
        () = probe(node, manifest) => {}
    }
    exit_code(process.kill().await)
}

async fn probe(node: &Node, manifest: &Manifest) {
    let mut failures = FAILURE_THRESHOLD;
    loop {
        failures = if manifest.readiness.passes().await { 0 } else { failures.saturating_add(1) };
        let ready = failures < FAILURE_THRESHOLD;
        node.state.send_if_modified(|it| std::mem::replace(&mut it.pod_mut(manifest.component).ready, ready) != ready);
        sleep(if ready { PROBE_PERIOD } else { STARTUP_PERIOD }).await;
    }
}
