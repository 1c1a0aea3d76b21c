# One Deployment for each node type and thread count that you deploy models on.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tunewright-worker
spec:
  replicas: 4
  selector:
    matchLabels: { app: tunewright-worker }
  template:
    metadata:
      labels: { app: tunewright-worker }
    spec:
      nodeSelector:
        node.kubernetes.io/instance-type: c7a.4xlarge
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: tunewright-worker
          args: [worker, --server, "http://tunewright:8000", --threads, "4"]
          env:
            - name: TUNEWRIGHT_TOKEN
              valueFrom: { secretKeyRef: { name: tunewright, key: worker-token } }
          # Whole CPUs, with requests equal to limits, give a pod cores of its own. That needs a kubelet
          # with cpuManagerPolicy: static, and with full-pcpus-only where a core has two hardware threads.
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { cpu: "4", memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
