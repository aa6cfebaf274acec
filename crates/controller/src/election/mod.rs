//! Leader election on a Lease. A process leads for one term at most: when that ends, so does the process.

mod follow;
mod lease;
mod pod;
mod sighting;
mod tenure;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use kube_runtime::watcher;
use quorate_api::meta::Unread;
use quorate_api::names;
use quorate_transport::{CallError, ClientError, Gate};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use self::lease::PARTING_DEADLINE;
pub use self::pod::OwnPod;
use self::pod::{PodKeeper, Role};
use self::sighting::{Lease, LeaseSpec, Sighting};
use self::tenure::Tenure;
use crate::management::Resource;

#[derive(Clone, Debug)]
pub struct Rules {
    /// The Lease's.
    pub namespace: String,
    pub name: String,
    /// How long standbys wait for a leader that has fallen silent.
    pub lease_duration: Duration,
    /// How long a leader goes on after sending its last successful renewal. It must be the shorter.
    pub renew_deadline: Duration,
    pub pod: Option<OwnPod>,
}

impl Rules {
    fn renew_period(&self) -> Duration {
        self.renew_deadline / 4
    }

    fn retry_period(&self) -> Duration {
        (self.renew_period() / 4).min(Duration::from_secs(1))
    }

    /// A Pod's name outlasts its container, which lets a restarted one take its Lease back.
    fn identity(&self) -> String {
        match &self.pod {
            Some(pod) if pod.namespace == self.namespace => pod.name.clone(),
            Some(pod) => format!("{}/{}", pod.namespace, pod.name),
            None => format!("quorate-{}-{:016x}", std::process::id(), RandomState::new().hash_one(())),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Ended {
    #[error("the Lease was not renewed within --leader-elect-renew-deadline, so another replica may lead now")]
    MissedDeadline,
    #[error("the Lease was taken or deleted while this replica held it")]
    Deposed,
    #[error("the Lease's namespace {0} does not exist: create it, or pass another --leader-elect-namespace")]
    NoNamespace(String),
    #[error("the {0} has stopped")]
    Died(&'static str),
}

pub struct Candidate {
    rules: Rules,
    identity: String,
    client: kube::Client,
    tenure: Tenure,
    /// `None` until the Lease has been looked for.
    seen: watch::Sender<Option<Sighting>>,
    role: watch::Sender<Role>,
}

impl Candidate {
    pub fn new(config: kube::Config, rules: Rules) -> Result<Candidate, ClientError> {
        let tenure = Tenure::default();
        let client = quorate_transport::client(config, &tenure.election_gate())?;
        let (seen, role) = (watch::Sender::new(None), watch::Sender::new(Role::Undecided));
        Ok(Candidate { identity: rules.identity(), rules, client, tenure, seen, role })
    }

    /// Open only while this process leads. All that `work` sends must pass it.
    pub fn gate(&self) -> Gate {
        self.tenure.work_gate()
    }

    /// Stands by until elected, and only then polls `work`. On `stop` the gate is shut, `work` is dropped, the Lease
    /// is released and the result is `Ok`, in that order. After an error nothing more can be sent.
    pub async fn lead(&self, stop: &CancellationToken, work: impl Future<Output = ()>) -> Result<(), Ended> {
        let Rules { namespace, name, pod, .. } = &self.rules;
        let ours = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let watching = follow::follow(&self.client, Resource::leases(), namespace, ours, |object| {
            // A Lease that cannot be read is not a free one.
            match object.map(|object| object.view::<LeaseSpec, Unread>("Lease")).transpose() {
                Ok(lease) => self.note(lease.map(Lease::from)),
                Err(malformed) => tracing::warn!("{malformed}"),
            }
        });
        let labelling = async {
            let Some(own) = pod else { return std::future::pending().await };
            let lease = if own.namespace == *namespace { name.clone() } else { format!("{namespace}.{name}") };
            let keeper = PodKeeper { client: &self.client, own, lease: names::label_value(&lease) };
            // A leader on its way out must not take the label back from its successor.
            tokio::select! {
                biased;
                () = stop.cancelled() => std::future::pending().await,
                () = keeper.keep(self.role.subscribe()) => {}
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = self.serve_one_term(stop, work) => outcome,
            () = watching => Err(Ended::Died("watch of the Lease")),
            () = labelling => Err(Ended::Died("watch of Pods")),
        };
        self.tenure.depose();
        outcome
    }

    fn note(&self, lease: Option<Lease>) {
        let sighting = Sighting::after(self.seen.borrow().as_ref(), lease, Instant::now());
        if let Some(holder) = sighting.holder().filter(|holder| *holder != self.identity)
            && *self.role.borrow() == Role::Undecided
        {
            tracing::info!("Standing by: {} leads", quorate_api::text::printable(holder, 300));
            self.role.send_replace(Role::Standby);
        }
        self.seen.send_replace(Some(sighting));
    }

    async fn serve_one_term(&self, stop: &CancellationToken, work: impl Future<Output = ()>) -> Result<(), Ended> {
        let Some(lease) = self.campaign(stop).await? else {
            self.withdraw().await;
            return Ok(());
        };
        if !stop.is_cancelled() {
            tracing::info!("Elected as {} on the Lease {}/{}", self.identity, self.rules.namespace, self.rules.name);
            self.role.send_replace(Role::Leader);
        }
        let mut work = Box::pin(work);
        let outcome = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            ended = self.hold(&lease) => {
                self.tenure.depose();
                return Err(ended);
            }
            () = &mut work => Err(Ended::Died("controller")),
        };
        self.tenure.resign();
        drop(work);
        self.release(&lease.spec).await;
        outcome
    }

    /// For a process that ends without having led. The Lease may bear its name all the same: from before a restart,
    /// or from an attempt whose answer was lost.
    pub async fn withdraw(&self) {
        match timeout(PARTING_DEADLINE, self.read()).await.unwrap_or(Err(CallError::TimedOut)) {
            Ok(Some(lease)) if lease.spec.holder_identity == self.identity => self.release(&lease.spec).await,
            Ok(_) => {}
            Err(error) => tracing::warn!("The Lease cannot be read; if it is ours, it will run out: {error}"),
        }
    }

    /// `None` if told to stop first.
    async fn campaign(&self, stop: &CancellationToken) -> Result<Option<Lease>, Ended> {
        while let Some(seen) = stop.run_until_cancelled(self.vacancy()).await.filter(|_| !stop.is_cancelled()) {
            let sent = Instant::now();
            // An attempt under way gets time to end: it might commit unseen, after we have looked and left.
            let patience = async {
                stop.cancelled().await;
                sleep(PARTING_DEADLINE).await;
            };
            let outcome = tokio::select! {
                outcome = self.acquire(seen.as_ref()) => outcome,
                () = patience => break,
            };
            match outcome {
                Ok(lease) => {
                    self.tenure.extend(sent + self.rules.renew_deadline);
                    return Ok(Some(lease));
                }
                Err(error) if seen.is_none() && error.code() == Some(404) => {
                    return Err(Ended::NoNamespace(self.rules.namespace.clone()));
                }
                Err(error) => drop(stop.run_until_cancelled(self.look_again(seen, &error)).await),
            }
        }
        Ok(None)
    }

    /// After a failed attempt, since the watch may have gone deaf. It pauses unless there is news.
    async fn look_again(&self, before: Option<Lease>, error: &CallError) {
        match self.read().await {
            Ok(lease) if lease != before => self.note(lease),
            _ => {
                tracing::warn!("The Lease {}/{} cannot be taken: {error}", self.rules.namespace, self.rules.name);
                sleep(self.rules.retry_period()).await;
            }
        }
    }

    /// Waits until the Lease may be taken, and returns it as it was last seen.
    async fn vacancy(&self) -> Option<Lease> {
        let mut seen = self.seen.subscribe();
        loop {
            let sighting = seen.borrow_and_update().clone();
            let barred_until = match sighting.map(|it| (it.barred_until(&self.identity, Instant::now()), it.lease)) {
                Some((None, lease)) => return lease,
                Some((until, _)) => until,
                None => None,
            };
            tokio::select! {
                _ = seen.changed() => {}
                () = sleep_until(barred_until.unwrap_or_else(Instant::now)), if barred_until.is_some() => {}
            }
        }
    }

    async fn hold(&self, lease: &Lease) -> Ended {
        let expiry = async {
            while let Some(deadline) = self.tenure.deadline() {
                sleep_until(deadline).await;
            }
        };
        tokio::select! {
            biased;
            () = expiry => Ended::MissedDeadline,
            () = self.renew_until_refused(&lease.spec) => Ended::Deposed,
        }
    }

    async fn renew_until_refused(&self, term: &LeaseSpec) {
        let (mut seen, mut pause) = (self.seen.subscribe(), self.rules.renew_period());
        // The watch may only be behind, so what it shows is put to the test of a renewal.
        let in_doubt = |seen: &Option<Sighting>| {
            seen.as_ref().and_then(|seen| seen.lease.as_ref()).is_none_or(|lease| !lease.spec.is_same_term(term))
        };
        loop {
            let doubt = async { while seen.changed().await.is_ok() && !in_doubt(&seen.borrow_and_update()) {} };
            let _ = timeout(pause, doubt).await;
            let sent = Instant::now();
            pause = match self.renew(term).await {
                Ok(()) => {
                    self.tenure.extend(sent + self.rules.renew_deadline);
                    self.rules.renew_period()
                }
                Err(error) if matches!(error.code(), Some(404 | 422)) => return,
                Err(error) => {
                    tracing::warn!("The Lease cannot be renewed: {error}");
                    self.rules.retry_period()
                }
            };
        }
    }
}
