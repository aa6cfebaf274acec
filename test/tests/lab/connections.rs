//! One replica, behind a proxy that breaks the controller's connections.

use anyhow::Result;
use quorate_lab::{ControllerOptions, Lab, Options, Server};
use quorate_test::until;
use serde_json::json;

use crate::{Bench, manifest};

const HANG_UPS: usize = 20;
/// Seconds. Common load balancers forget a connection that has been quiet for this long.
const IDLE_LIMIT: u32 = 240;

#[tokio::test]
async fn broken_connections_are_reopened_and_leak_no_socket_task_or_key() -> Result<()> {
    let lab = Lab::start(Options::default()).await?;
    let proxy = lab.proxy()?;
    let bench = Bench::create_with(lab, proxy.route(ControllerOptions::default()), &manifest(1)?, |_, _| {}).await?;
    bench.settles().await?;
    let (before, (mut logins, _)) = (bench.controller.usage().await?, proxy.etcd_logins());

    // A tunnel ends by an error after a hang-up, and by a deadline after silence.
    for round in 0..HANG_UPS + 2 {
        let server = if round % 2 == 0 { Server::Etcd } else { Server::Workload };
        if round < HANG_UPS {
            proxy.hang_up(server)
        } else {
            proxy.silence(server)
        }
        bench.demo().edit(json!({"remediation": {"maxRetry": round}})).await?;
        logins = until("a new tunnel", async || Ok(Some(proxy.etcd_logins().0).filter(|now| *now > logins))).await?;
        bench.lab.wait_settled("demo").await?;
    }

    until("the tasks and sockets to be as few as before", async || {
        let after = bench.controller.usage().await?;
        Ok((after.tasks <= before.tasks + 8 && after.sockets <= before.sockets + 4).then_some(()))
    })
    .await?;
    let passages = proxy.take_passages();
    let secrets = passages.iter().filter(|it| it.is_committed && it.request.path.contains("/secrets"));
    // Four keys, the kubeconfig, a revision and the history are created. Only the history is updated, as the Machine comes up.
    let secrets_written = secrets.filter(|it| !it.request.path.ends_with("-history")).count();
    assert_eq!((proxy.etcd_logins().1, secrets_written), (1, 7), "etcd client certificates, and Secrets");

    for server in [Server::Management, Server::Workload] {
        let watches = passages.iter().map(|it| &it.request).filter(|it| it.server == server && it.is_watch());
        let seconds = watches.map(|it| it.parameter("timeoutSeconds").map_or(u32::MAX, |text| text.parse().unwrap()));
        assert!(seconds.max().is_some_and(|longest| longest < IDLE_LIMIT), "{server:?}");
    }
    bench.finish().await
}
