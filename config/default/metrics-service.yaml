# Every replica of every shard.
apiVersion: v1
kind: Service
metadata:
  name: quorate-metrics
  namespace: quorate-system
  labels: {app.kubernetes.io/name: quorate, app.kubernetes.io/component: metrics}
spec:
  clusterIP: None
  # Pods are unready until there is a leader, which is when their metrics matter most.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: quorate}
  ports:
    - {name: metrics, port: 8443, targetPort: metrics}
