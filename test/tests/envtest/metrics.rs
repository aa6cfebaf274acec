//! Who may read the metrics. OpenSSL is the client.

use std::net::SocketAddr;
use std::process::Stdio;

use anyhow::{Context, Result};
use quorate_lab::{Controller, ControllerOptions, Management, Options};
use quorate_test::{DEADLINE, project, until};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

const A_METRIC: &str = "quorate_build_info{";

fn request(path: &str, token: Option<&str>) -> String {
    let authorization = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
    format!("GET {path} HTTP/1.1\r\nHost: quorate\r\n{authorization}\r\n")
}

/// The status of a reply, and the whole of it.
fn parse(reply: Vec<u8>) -> Result<(u16, String)> {
    let reply = String::from_utf8(reply)?;
    let status = reply.split(' ').nth(1).with_context(|| format!("not a reply: {reply:?}"))?.parse()?;
    assert!(status == 200 || !reply.contains(A_METRIC), "{reply}");
    Ok((status, reply))
}

/// `protocol` is a flag of `openssl s_client`.
pub async fn scrape_with(protocol: &str, address: SocketAddr, token: Option<&str>) -> Result<(u16, String)> {
    let mut openssl = Command::new(std::env::var_os("OPENSSL").unwrap_or_else(|| "openssl".into()));
    openssl.args(["s_client", "-quiet", protocol, "-connect", &address.to_string()]).kill_on_drop(true);
    let mut child = openssl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().unwrap().write_all(request("/metrics", token).as_bytes()).await?;
    let output = child.wait_with_output().await?;
    parse(output.stdout).with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

async fn scrape(controller: &Controller, token: Option<&str>) -> Result<(u16, String)> {
    scrape_with("-tls1_3", controller.metrics_addr(), token).await
}

pub async fn plain_get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let (mut stream, mut reply) = (TcpStream::connect(address).await?, Vec::new());
    stream.write_all(request(path, None).as_bytes()).await?;
    stream.read_to_end(&mut reply).await?;
    parse(reply)
}

async fn kubectl(management: &Management, line: &str) -> Result<()> {
    management.kubectl(&line.split(' ').collect::<Vec<_>>(), "").await?.ok().map(drop)
}

/// The token of the account that the shipped `ServiceMonitor` scrapes as.
pub async fn shipped_readers_token(management: &Management) -> Result<String> {
    let monitoring = std::fs::read_to_string(project().join("config/monitoring/operator.yaml"))?;
    let builtin: Vec<_> = monitoring.split("\n---\n").filter(|it| !it.contains("monitoring.coreos.com")).collect();
    management.apply(&builtin.join("\n---\n")).await?;
    let may_read = "auth can-i get /metrics --as=system:serviceaccount:quorate-system:quorate-metrics-reader";
    until("the binding", async || Ok(kubectl(management, may_read).await.ok())).await?;
    management.token_of("quorate-system", "quorate-metrics-reader").await
}

#[tokio::test]
async fn metrics_need_tls_a_token_and_the_right_unless_the_flag_says_otherwise() -> Result<()> {
    let management = Management::start(Options::default()).await?;
    let controller = management.start_controller(ControllerOptions::default()).await?;
    strangers_are_refused(&management, &controller).await?;
    a_reader_is_served_and_reviewed_once(&management, &controller).await?;
    a_groups_right_counts(&management, &controller).await?;
    idle_connections_are_bounded_and_block_no_probe(&controller).await?;
    without_the_right_to_review_nobody_is_served(&management, &controller).await?;

    let open = management.start_controller(ControllerOptions::with_args(&["--insecure-diagnostics"])).await?;
    assert!(plain_get(open.metrics_addr(), "/metrics").await?.1.contains(A_METRIC));
    Ok(())
}

async fn strangers_are_refused(management: &Management, controller: &Controller) -> Result<()> {
    let (status, reply) = plain_get(controller.metrics_addr(), "/metrics").await?;
    assert!(status == 400 && reply.contains("--insecure-diagnostics"), "{reply}");
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/metrics", 404)] {
        assert_eq!(plain_get(controller.health_addr(), path).await?.0, status, "{path}");
    }
    assert_eq!(scrape(controller, None).await?.0, 401);
    assert_eq!(scrape(controller, Some("not-a-token")).await?.0, 401);
    kubectl(management, "create serviceaccount stranger").await?;
    let (status, reply) = scrape(controller, Some(&management.token_of("default", "stranger").await?)).await?;
    assert!(status == 403 && reply.contains("default:stranger") && reply.contains("quorate-metrics-reader"), "{reply}");
    Ok(())
}

async fn a_reader_is_served_and_reviewed_once(management: &Management, controller: &Controller) -> Result<()> {
    let token = shipped_readers_token(management).await?;
    let with = |protocol| scrape_with(protocol, controller.metrics_addr(), Some(&token));
    let (first, second) = tokio::try_join!(with("-tls1_2"), with("-tls1_3"))?;
    for (status, reply) in [first, second, with("-tls1_3").await?] {
        assert!(status == 200 && reply.contains(A_METRIC) && reply.ends_with("# EOF\n"), "{reply}");
    }
    // Before this reader came the wrong token, which is nobody's, and the stranger.
    let requests = management.controller_requests()?;
    let count = |resource: &str| requests.iter().filter(|it| it.resource == resource).count();
    assert_eq!((count("tokenreviews"), count("subjectaccessreviews")), (3, 2));
    Ok(())
}

async fn a_groups_right_counts(management: &Management, controller: &Controller) -> Result<()> {
    let token = management.token_of("default", "stranger").await?;
    assert_eq!(scrape(controller, Some(&token)).await?.0, 403);
    let bind =
        "create clusterrolebinding all --clusterrole=quorate-metrics-reader --group=system:serviceaccounts:default";
    kubectl(management, bind).await?;
    until("the new right", async || Ok((scrape(controller, Some(&token)).await?.0 == 200).then_some(()))).await
}

async fn idle_connections_are_bounded_and_block_no_probe(controller: &Controller) -> Result<()> {
    let (before, mut idle) = (controller.usage().await?.sockets, Vec::new());
    for address in [controller.health_addr(), controller.metrics_addr()] {
        for _ in 0..150 {
            idle.push(TcpStream::connect(address).await?);
        }
    }
    // Each of these is accepted after the idle connections to its port.
    assert_eq!(plain_get(controller.health_addr(), "/healthz").await?.0, 200);
    assert!(controller.metrics_page().await?.contains(A_METRIC));
    let sockets = controller.usage().await?.sockets;
    assert!(sockets <= before + 2 * 64 + 8, "{before} sockets became {sockets}");
    assert_eq!(tokio::time::timeout(DEADLINE, idle[0].read(&mut [0])).await??, 0);
    Ok(())
}

async fn without_the_right_to_review_nobody_is_served(management: &Management, controller: &Controller) -> Result<()> {
    let mut role = serde_json::from_str::<serde_json::Value>(
        &management.kubectl(&["get", "clusterrole/quorate-manager", "--output=json"], "").await?.ok()?,
    )?;
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["subjectaccessreviews"]));
    management.kubectl(&["replace", "--filename=-"], &role.to_string()).await?.ok()?;
    let token = until("a review to fail", async || {
        let unseen = management.token_of("quorate-system", "quorate-metrics-reader").await?;
        Ok((scrape(controller, Some(&unseen)).await?.0 == 500).then_some(unseen))
    })
    .await?;
    assert_eq!(scrape(controller, Some(&token)).await?.0, 500);
    let log = std::fs::read_to_string(management.dir().join("controller.log"))?;
    assert!(log.matches("apply config/rbac").count() == 1 && !log.contains(&token), "{log}");
    Ok(())
}
