# One shard: its replicas and the Service of their leader.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - leader-service.yaml
