# Bind whoever scrapes Quorate to this role. It is bound to nobody as shipped.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quorate-metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
