# For the Prometheus Operator, in place of prometheus.yml. Apply it in the workers' Kubernetes namespace.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nextpage
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: nextpage}
  podMetricsEndpoints:
    - port: operator
      authorization:
        credentials: {name: nextpage, key: NEXTPAGE_TOKEN}
