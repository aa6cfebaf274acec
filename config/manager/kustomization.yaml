# One shard: its Deployment, and a Service that selects its leader.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - leader-service.yaml
