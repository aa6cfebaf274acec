# Infrastructure providers outside the standard API group grant access to their kinds by one of these labels.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate-aggregated
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {kubeadm.controlplane.cluster.x-k8s.io/aggregate-to-manager: "true"}
    - matchLabels: {quorate.controlplane.cluster.x-k8s.io/aggregate-to-manager: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quorate-aggregated
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: quorate-aggregated}
subjects:
  - {kind: ServiceAccount, name: quorate, namespace: quorate-system}
---
# The kubeadm bootstrap provider reads a Cluster's control plane whenever it renders bootstrap data.
# Metal3 reads it to reuse hosts, and silently stops reusing them if it lacks this permission.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate-control-plane-reader
rules:
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [quoratecontrolplanes, quoratecontrolplanetemplates]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quorate-control-plane-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: quorate-control-plane-reader}
# clusterctl rewrites the namespace of every ServiceAccount subject to Quorate's own, so these are given as Users.
subjects:
  # Where clusterctl installs the two providers.
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:serviceaccount:capi-kubeadm-bootstrap-system:capi-kubeadm-bootstrap-manager
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:serviceaccount:capm3-system:capm3-manager
  # Where cluster-api-operator's Helm chart installs them.
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:serviceaccount:kubeadm-bootstrap-system:capi-kubeadm-bootstrap-manager
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:serviceaccount:metal3-infrastructure-system:capm3-manager
  # Where cluster-api-operator's clusterctl plugin installs them.
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:serviceaccount:capi-operator-system:capi-kubeadm-bootstrap-manager
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: system:serviceaccount:capi-operator-system:capm3-manager
