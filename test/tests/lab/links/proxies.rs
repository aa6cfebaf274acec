//! Upgrades through tinyproxy. Only the proxy can resolve the servers' names, so a port-forward that bypassed it would
//! fail, and the upgrade with it.

use anyhow::Result;
use quorate_lab::{ControllerOptions, Options, Tinyproxy};
use serde_json::{Value, json};

use crate::{Bench, NEW};

/// `configure` gives a `proxy-url` for both kubeconfigs, or null, and the controller's `HTTPS_PROXY` and `NO_PROXY`.
async fn upgrade_through_tinyproxy(configure: impl Fn(&Tinyproxy) -> (Value, String, &'static str)) -> Result<()> {
    let mut bench = Bench::start(1, Options::default()).await?;
    bench.controller.kill().await;
    let (lab, proxy) = (&bench.lab, bench.lab.start_tinyproxy("demo").await?);
    let (proxy_url, https_proxy, no_proxy) = configure(&proxy);
    let [mut management, mut workload] = [proxy.management.as_route(), proxy.workload.as_route()];
    (management["proxy-url"], workload["proxy-url"]) = (proxy_url.clone(), proxy_url);

    lab.reroute_cluster("demo", &workload).await?;
    let kubeconfig = lab.reroute_file(&lab.dir().join("controller.kubeconfig"), "proxied.kubeconfig", &management)?;
    let mut env = proxy.client_env.clone();
    env.extend([("HTTPS_PROXY".into(), https_proxy), ("NO_PROXY".into(), no_proxy.into())]);
    let options = ControllerOptions { kubeconfig: Some(kubeconfig), env, ..ControllerOptions::default() };
    bench.controller = lab.start_controller(options).await?;

    assert_eq!(bench.edit(json!({"version": NEW})).await?, (1, 1));
    let (to_management, to_workload) = (proxy.connects_to(&proxy.management)?, proxy.connects_to(&proxy.workload)?);
    eprintln!(
        "tinyproxy logged {to_management} CONNECTs to the management cluster, and {to_workload} to the workload cluster"
    );
    // A port-forward takes over its connection, so the old member and the new one each need one beside the API calls'.
    assert!(to_management >= 1 && to_workload >= 3);

    workload["proxy-url"] = proxy.url().replace(":right@", ":wrong@").into();
    let before = proxy.connects_to(&proxy.workload)?;
    lab.reroute_cluster("demo", &workload).await?;
    bench.demo().says("Settled", "ClusterUnreachable", "check the user and password").await?;
    for max_retry in 1..=3 {
        bench.demo().edit(json!({"remediation": {"maxRetry": max_retry}})).await?;
        bench.demo().reaches("Settled", "ClusterUnreachable").await?;
    }
    let logins = proxy.connects_to(&proxy.workload)? - before;
    assert!((1..=4).contains(&logins), "{logins} logins with a wrong password");
    bench.finish().await
}

#[tokio::test]
async fn an_upgrade_goes_through_the_proxy_url_whatever_the_environment_says() -> Result<()> {
    // Nothing listens on that port of the proxy's own address.
    let dead_proxy = |proxy: &Tinyproxy| format!("{}:21001", proxy.url().rsplit_once(':').unwrap().0);
    upgrade_through_tinyproxy(|proxy| (proxy.url().into(), dead_proxy(proxy), "management.lab.test")).await
}

#[tokio::test]
async fn an_upgrade_goes_through_https_proxy_despite_stray_commas_in_no_proxy() -> Result<()> {
    upgrade_through_tinyproxy(|proxy| (Value::Null, proxy.url(), ",.svc,,10.96.0.0/12, fd00::/8,b.test,")).await
}
