apiVersion: v1
kind: Service
metadata:
  name: quorate-leader
  namespace: quorate-system
  labels: {app.kubernetes.io/name: quorate, app.kubernetes.io/instance: quorate}
spec:
  # The leader puts both labels on its own Pod.
  selector:
    controlplane.cluster.x-k8s.io/quorate-leader: "true"
    controlplane.cluster.x-k8s.io/quorate-lease: quorate
  ports:
    - {name: metrics, port: 8443, targetPort: metrics}
