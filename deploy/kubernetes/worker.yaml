# Settings shared by the three roles. kustomize applies this patch to each Deployment in roles.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-role
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      # Otherwise a Service named `nextpage` would inject NEXTPAGE_PORT=tcp://…, which is also a setting.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: jit-cache, emptyDir: {sizeLimit: 256Mi}}
        - {name: tmp, emptyDir: {}}
      initContainers:
        # An emptyDir hides the image's precompiled kernels, so they are copied into it.
        - name: copy-jit-cache
          image: nextpage
          command: [cp, -R, /var/cache/nextpage/., /jit-cache]
          volumeMounts:
            - {name: jit-cache, mountPath: /jit-cache}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: worker
          image: nextpage
          envFrom:
            - configMapRef: {name: nextpage}
            # Create this Secret with NEXTPAGE_REDIS, NEXTPAGE_TOKEN, and any other secret setting.
            - secretRef: {name: nextpage}
          env:
            # Any pod can reach the operator port, so the container does not start without this key.
            - name: NEXTPAGE_TOKEN
              valueFrom:
                secretKeyRef: {name: nextpage, key: NEXTPAGE_TOKEN}
          volumeMounts:
            - {name: jit-cache, mountPath: /var/cache/nextpage}
            - {name: tmp, mountPath: /tmp}
          ports:
            - {name: operator, containerPort: 6066}
            - {name: public, containerPort: 6067}
          resources:
            limits: {memory: 1536Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /healthz, port: operator}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: operator}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: operator}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Lets the Services stop sending requests before the worker stops accepting them.
            preStop:
              exec: {command: [sleep, "5"]}
