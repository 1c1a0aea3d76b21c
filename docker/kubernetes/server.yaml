# Servers hold no state, so any number may share one PostgreSQL database.
# The secret "tunewright" needs the keys database-url, admin-token and worker-token.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tunewright-server
spec:
  replicas: 2
  selector:
    matchLabels: { app: tunewright-server }
  template:
    metadata:
      labels: { app: tunewright-server }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: tunewright-server
          args: [serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
          env:
            - name: TUNEWRIGHT_DB
              valueFrom: { secretKeyRef: { name: tunewright, key: database-url } }
            - name: TUNEWRIGHT_ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: tunewright, key: admin-token } }
            - name: TUNEWRIGHT_WORKER_TOKEN
              valueFrom: { secretKeyRef: { name: tunewright, key: worker-token } }
          ports:
            - { name: http, containerPort: 8000 }
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          # /healthz fails while the database is away, and a restart would not mend that.
          livenessProbe:
            tcpSocket: { port: http }
            initialDelaySeconds: 60
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: tunewright
spec:
  selector: { app: tunewright-server }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tunewright-server
spec:
  minAvailable: 1
  selector:
    matchLabels: { app: tunewright-server }
