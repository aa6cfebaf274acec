//! Other projects' KubeadmControlPlane manifests, against Cluster API's real CRDs.

use anyhow::Result;
use quorate_lab::{ControllerOptions, Kind, Management, Object};
use quorate_test::{read_yaml, reference_input, strictest_crds};

use crate::{create_cluster, create_template, dead_endpoint, template_ref};

#[tokio::test]
async fn providers_manifests_apply_and_give_machines_after_a_change_of_kind_alone() -> Result<()> {
    let Some(folder) = reference_input("manifests") else { return Ok(()) };
    let management = Management::start(strictest_crds()).await?;
    let _controller = management.start_controller(ControllerOptions::default()).await?;
    create_template(&management, "small").await?;
    let port = dead_endpoint().await?;

    let mut tried = 0;
    for file in std::fs::read_dir(folder)? {
        let path = file?.path();
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        if !text.contains("apiVersion: controlplane.cluster.x-k8s.io/v1beta2") {
            continue;
        }
        let ours = text
            .replace("kind: KubeadmControlPlane", "kind: QuorateControlPlane")
            .replace("controlplane.cluster.x-k8s.io/v1beta2", "controlplane.cluster.x-k8s.io/v1alpha1");
        let stored = management
            .kubectl(&["apply", "--validate=strict", "--dry-run=server", "-o", "json", "-f", "-"], &ours)
            .await?
            .ok()?;
        let mut spec = serde_json::from_str::<serde_json::Value>(&stored)?["spec"].take();
        assert_eq!(spec["kubeadmConfigSpec"], read_yaml(&path)?["spec"]["kubeadmConfigSpec"], "{}", path.display());

        // Their infrastructure providers are not installed. Machines and configs are created under strict validation.
        spec["machineTemplate"]["spec"]["infrastructureRef"] = template_ref("small");
        let name = path.file_stem().unwrap().to_str().unwrap();
        let subject = create_cluster(&management, name, spec, port).await?;
        subject.reaches("Settled", "Initializing").await?;
        assert!(subject.owned(Kind::MACHINE).await?[0].is_true("UpToDate"), "{name} was born outdated");
        tried += 1;
    }
    assert_eq!(tried, 9);
    Ok(())
}

#[tokio::test]
async fn the_recorded_machines_of_kubeadm_control_plane_are_what_we_would_write() -> Result<()> {
    let Some(folder) = reference_input("recorded") else { return Ok(()) };
    let management = Management::start(strictest_crds()).await?;
    let recorded: Vec<serde_json::Value> =
        serde_saphyr::from_multiple(&std::fs::read_to_string(folder.join("settled.yaml"))?)?;
    assert_eq!(quorate_test::parity::check(&management, &recorded).await?, 3);
    Ok(())
}
