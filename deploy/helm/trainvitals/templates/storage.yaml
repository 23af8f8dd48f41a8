{{- if not (or .Values.storage.s3Url .Values.storage.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "trainvitals.name" . }}
  labels: {{- include "trainvitals.labels" (list . "storage") | nindent 4 }}
  annotations:
    # The archive holds what Prometheus has forgotten, so it outlives the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.storage.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.storage.size }}}
{{- end }}
