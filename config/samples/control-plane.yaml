# A Cluster names this object in its spec.controlPlaneRef. `kubectl explain qcp.spec` describes every field.
apiVersion: controlplane.cluster.x-k8s.io/v1alpha1
kind: QuorateControlPlane
metadata:
  name: demo
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef: # your infrastructure provider's machine template
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LabMachineTemplate
        name: demo
  rollout:
    strategy:
      rollingUpdate:
        maxSurge: 1 # 0 removes a Machine before it adds one
  kubeadmConfigSpec:
    clusterConfiguration:
      apiServer:
        extraArgs:
          - {name: profiling, value: "false"}
