# Kubernetes injects variables such as NAME_PORT into pods for each Service. So neither is named `nextpage`
# or `nextpage-public`, which would set NEXTPAGE_PORT and NEXTPAGE_PUBLIC_PORT there.

# The dashboard, the API and metrics. Keep it inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: nextpage-operator
spec:
  selector: {app.kubernetes.io/component: predict}
  ports:
    - {name: http, port: 6066, targetPort: operator}
---
# The public Service, to expose through an Ingress. It responds once NEXTPAGE_SITE is set.
apiVersion: v1
kind: Service
metadata:
  name: nextpage-browsers
spec:
  selector: {app.kubernetes.io/component: predict}
  ports:
    - {name: http, port: 6067, targetPort: public}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nextpage-predict
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: predict}
