//! `quorate adopt` and `quorate release`, whole and cut short.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use quorate_lab::{Cut, Kind, Management, Object, Proxy};
use serde_json::{Value, json};

use crate::{DEADLINE, command, quorate, read_yaml, until};

/// What no hand-over may change: the UID of each Machine and of its config, and the content of each CA.
pub async fn identity(management: &Management) -> Result<BTreeMap<String, Value>> {
    let mut all = BTreeMap::new();
    for kind in [Kind::MACHINE, Kind::KUBEADM_CONFIG, Kind::SECRET] {
        for object in management.objects(kind).list().await? {
            let is_bootstrap_data = object["data"]["format"].is_string();
            let content = json!([
                object.uid(),
                object.is_deleting(),
                if is_bootstrap_data { &Value::Null } else { &object["data"] }
            ]);
            all.insert(format!("{} {}", kind.name, object.name()), content);
        }
    }
    Ok(all)
}

/// Checks that a control plane of this kind has all of the cluster, and returns it without what differs each time.
pub async fn result(management: &Management, name: &str, kind: Kind) -> Result<Value> {
    let other = if kind == Kind::KCP { Kind::CONTROL_PLANE } else { Kind::KCP };
    management.objects(other).wait_until_gone(name, DEADLINE).await?;
    let (own, mut owned) = (management.objects(kind).get(name).await?, Vec::new());
    let named = management.objects(Kind::CLUSTER).get(name).await?["spec"].take();
    ensure!(named["controlPlaneRef"]["kind"] == kind.name && named["paused"] != true, "the Cluster has {named}");
    for child_kind in [Kind::MACHINE, Kind::KUBEADM_CONFIG, Kind::SECRET] {
        for object in management.objects(child_kind).list().await? {
            let owners = object["metadata"]["ownerReferences"].items();
            ensure!(
                !owners.is_empty() && owners.iter().all(|it| it["kind"] != other.name),
                "{} has {owners:?}",
                object.name()
            );
            let is_controlled = owners.iter().any(|it| it["uid"] == own.uid() && it["controller"] == true);
            owned.extend(is_controlled.then(|| object.name().to_owned()));
        }
    }
    let metadata = &own["metadata"];
    Ok(
        json!({"spec": own["spec"], "labels": metadata["labels"], "annotations": metadata["annotations"], "owned": owned}),
    )
}

/// An administrator's kubeconfig with a token, since a client certificate does not get through the proxy.
async fn token_kubeconfig(management: &Management) -> Result<PathBuf> {
    let path = management.dir().join("operator.kubeconfig");
    if !path.exists() {
        let kubectl = async |line: &str| management.kubectl(&line.split(' ').collect::<Vec<_>>(), "").await;
        kubectl("create serviceaccount operator").await?.ok()?;
        let binding =
            "create clusterrolebinding operator --clusterrole=cluster-admin --serviceaccount=default:operator";
        kubectl(binding).await?.ok()?;
        let question = "auth can-i * * --as=system:serviceaccount:default:operator";
        until("its rights", async || Ok(kubectl(question).await?.ok().ok())).await?;
        let mut kubeconfig = read_yaml(management.kubeconfig())?;
        kubeconfig["users"][0]["user"] = json!({"token": kubectl("create token operator").await?.ok()?.trim()});
        std::fs::write(&path, kubeconfig.to_string())?;
    }
    Ok(path)
}

/// Kills a command once its `nth` write has been made, counting from 1. False if it ended before that.
pub async fn kill_after_write(management: &Management, proxy: &Proxy, line: &str, nth: usize) -> Result<bool> {
    let mut count = 0;
    // A write that is refused cuts nothing, so the next is cut instead.
    proxy.cut_when(move |_| {
        count += 1;
        (count >= nth).then_some(Cut::ReplyDropped)
    });
    let mut command = command(management, line)?;
    let direct = token_kubeconfig(management).await?;
    let mut child = command
        .env("KUBECONFIG", management.reroute_file(&direct, "proxied.kubeconfig", &proxy.as_route())?)
        .spawn()?;
    let was_cut = tokio::select! {
        () = proxy.cut_off() => true,
        _ = child.wait() => false,
    };
    if was_cut {
        child.kill().await?;
    } else {
        let output = child.wait_with_output().await?;
        ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }
    proxy.restore();
    Ok(was_cut)
}

/// Adopts and releases once undisturbed, and then once for each write: both commands are killed after that write, and
/// run again. `between` is awaited after each hand-over. Returns how often each command was killed.
pub async fn cut_at_every_write(
    management: &Management,
    name: &str,
    order: [(&str, Kind); 2],
    between: impl AsyncFn(Kind) -> Result<()>,
) -> Result<[usize; 2]> {
    let (proxy, before) = (management.proxy()?, identity(management).await?);
    let (mut expected, mut kills) = (BTreeMap::new(), [0; 2]);
    for nth in [usize::MAX].into_iter().chain(1..) {
        for ((line, kind), kills) in order.into_iter().zip(&mut kills) {
            *kills += usize::from(kill_after_write(management, &proxy, line, nth).await?);
            quorate(management, line).await?.with(0)?;
            between(kind).await?;
            let found = result(management, name, kind).await?;
            assert_eq!(
                &found,
                expected.entry(kind).or_insert_with(|| found.clone()),
                "{line}, killed after write {nth}"
            );
            assert!(
                identity(management).await? == before,
                "{line}, killed after write {nth}, changed a Machine or a CA"
            );
        }
        if nth != usize::MAX && kills.iter().all(|kills| *kills < nth) {
            break;
        }
    }
    Ok(kills)
}
