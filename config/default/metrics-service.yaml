# Selects every replica of every shard.
apiVersion: v1
kind: Service
metadata:
  name: quorate-metrics
  namespace: quorate-system
  labels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: metrics}
spec:
  clusterIP: None
  # Pods are not Ready until there is a leader, and must be scraped meanwhile to show that there is none.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: quorate}
  ports:
    - {name: metrics, port: 8443, targetPort: metrics}
