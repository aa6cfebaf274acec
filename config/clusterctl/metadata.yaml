# Each minor release needs an entry. Keep the old entries: clusterctl needs them to upgrade from those releases.
apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3
kind: Metadata
releaseSeries:
  - {major: 0, minor: 1, contract: v1beta2}
