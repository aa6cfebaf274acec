# For the Prometheus Operator. The last object takes alerts.yaml as its spec, so that the rules exist once:
#   sed 's/^/  /' alerts.yaml | cat operator.yaml - | kubectl apply -f -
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
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: quorate
  namespace: quorate-system
  labels: {app.kubernetes.io/name: quorate}
spec:
