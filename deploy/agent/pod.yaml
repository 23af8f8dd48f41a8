# A training pod in which `curl localhost:9501/profmetric/...` and `trainvitals-agent profile`
# work, without host networking or privileges. Copy the marked parts into your own pod template.
#
# The node's agent must run with `--pod-dir /run/trainvitals`, as install.sh sets it up.
# Needs Kubernetes 1.29 or later, and a namespace that admits a read-only hostPath volume.
apiVersion: v1
kind: Pod
metadata:
  name: profiled
spec:
  restartPolicy: Never
  # Copy: both init containers.
  initContainers:
    # /run is often mounted noexec, so the program is copied to where it can run.
    - name: trainvitals-copy
      image: python:3.13-slim
      command: [cp, /run/trainvitals/trainvitals-agent, /trainvitals/trainvitals-agent]
      volumeMounts:
        - {name: trainvitals-node, mountPath: /run/trainvitals, readOnly: true}
        - {name: trainvitals-program, mountPath: /trainvitals}
      securityContext: &unprivileged
        runAsUser: 65534
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
    # A sidecar: it starts before the training and ends with it.
    - name: trainvitals-relay
      image: python:3.13-slim
      restartPolicy: Always
      command: [python3, /run/trainvitals/trainvitals-agent, relay, --pod-dir, /run/trainvitals]
      startupProbe:
        exec:
          command: [python3, -c, "import socket; socket.create_connection(('127.0.0.1', 9501))"]
        periodSeconds: 1
        failureThreshold: 30
      volumeMounts:
        - {name: trainvitals-node, mountPath: /run/trainvitals, readOnly: true}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 64Mi}
      securityContext: *unprivileged
  containers:
    - name: main
      image: your-training-image
      command: [trainvitals-agent, profile, --, nsys, profile, python, train.py]
      resources:
        limits: {nvidia.com/gpu: 1}
      # Copy: this mount. The curl lines work without it.
      volumeMounts:
        - name: trainvitals-program
          mountPath: /usr/local/bin/trainvitals-agent
          subPath: trainvitals-agent
  # Copy: both volumes.
  volumes:
    - name: trainvitals-node
      hostPath: {path: /run/trainvitals, type: Directory}
    - name: trainvitals-program
      emptyDir: {}
