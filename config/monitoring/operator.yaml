# For the Prometheus Operator. The last object takes alerts.yaml as its spec, so that the rules are not duplicated:
#   sed 's/^/  /' alerts.yaml | cat operator.yaml - | kubectl apply -f -
apiVersion: v1
kind: ServiceAccount
metadata:
  name: quorate-metrics-reader
  namespace: quorate-system
  labels: {app.kubernetes.io/name: quorate}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: quorate-metrics-reader
  namespace: quorate-system
  labels: {app.kubernetes.io/name: quorate}
  annotations: {kubernetes.io/service-account.name: quorate-metrics-reader}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quorate-metrics-reader
  labels: {app.kubernetes.io/name: quorate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: quorate-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: quorate-metrics-reader, namespace: quorate-system}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: quorate
  namespace: quorate-system
  labels: {app.kubernetes.io/name: quorate}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: metrics}
  endpoints:
    - port: metrics
      scheme: https
      # Each Pod signs its own certificate, so Prometheus cannot verify it. Prometheus therefore does not send
      # its own token, but one that can only read metrics.
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: quorate-metrics-reader, key: token}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: quorate
  namespace: quorate-system
  labels: {app.kubernetes.io/name: quorate}
spec:
