apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crd
  - ../rbac
  - ../manager
  - metrics-service.yaml
labels:
  - pairs: {cluster.x-k8s.io/provider: control-plane-quorate}
patches:
  # clusterctl move sees only CRDs with this label, and adds it only to those that it installs itself.
  - target: {kind: CustomResourceDefinition}
    patch: |
      - {op: add, path: /metadata/labels/clusterctl.cluster.x-k8s.io, value: ""}
