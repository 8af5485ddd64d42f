# Decodes and normalizes events. Replicas share the partitions of the events topic.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nextpage-intake
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: intake}
  template:
    metadata:
      labels: {app.kubernetes.io/component: intake}
    spec:
      containers:
        - name: worker
          args: [worker, --role, intake]
          resources:
            requests: {cpu: 250m, memory: 256M}
---
# One replica is the active learner, and the other is a standby.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nextpage-learn
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: learn}
  template:
    metadata:
      labels: {app.kubernetes.io/component: learn}
    spec:
      containers:
        - name: worker
          args: [worker, --role, learn]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
# Answers queries over HTTP, Kafka and Redis, and writes the precomputed `NS:next:` keys.
# Add replicas for more throughput.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nextpage-predict
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: predict}
  template:
    metadata:
      labels: {app.kubernetes.io/component: predict}
    spec:
      containers:
        - name: worker
          args: [worker, --role, predict]
          resources:
            requests: {cpu: 250m, memory: 512M}
