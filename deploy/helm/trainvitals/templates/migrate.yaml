apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "trainvitals.name" . }}-migrate
  labels: {{- include "trainvitals.labels" (list . "migrate") | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "trainvitals.labels" (list . "migrate") | nindent 8 }}
    spec:
      {{- include "trainvitals.pod" . | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      # Bad settings stop an upgrade here, before any serving pod is replaced.
      initContainers:
        - name: check
          {{- include "trainvitals.container" . | nindent 10 }}
          args: [check, --deploy]
          volumeMounts: [{name: scratch, mountPath: /tmp}]
      containers:
        - name: migrate
          {{- include "trainvitals.container" . | nindent 10 }}
          args: [migrate]
          volumeMounts: [{name: scratch, mountPath: /tmp}]
      volumes:
        - {name: scratch, emptyDir: {}}
