# Leader election, and the label and readiness gate on Quorate's own Pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quorate-election
  namespace: quorate-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quorate-election
  namespace: quorate-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: quorate-election}
subjects:
  - {kind: ServiceAccount, name: quorate, namespace: quorate-system}
