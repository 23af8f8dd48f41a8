{{- $name := include "trainvitals.name" . }}
{{- range $component := list "web" "worker" "beat" }}
{{- $own := index $.Values $component }}
{{- $storage := and (ne $component "beat") (not $.Values.storage.s3Url) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{- include "trainvitals.labels" (list $ $component) | nindent 4 }}
spec:
  {{- if eq $component "beat" }}
  replicas: 1
  strategy: {type: Recreate}
  {{- else }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "trainvitals.selector" (list $ $component) | nindent 6 }}
  template:
    metadata:
      labels: {{- include "trainvitals.labels" (list $ $component) | nindent 8 }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      {{- include "trainvitals.pod" $ | nindent 6 }}
      serviceAccountName: {{ $name }}-console
      automountServiceAccountToken: {{ and $.Values.kubernetes.enabled (ne $component "beat") }}
      terminationGracePeriodSeconds: 45
      containers:
        - name: {{ $component }}
          {{- include "trainvitals.container" $ | nindent 10 }}
          resources: {{ toJson $own.resources }}
          {{- if eq $component "web" }}
          args: [web, --host, 0.0.0.0]
          ports:
            - {name: http, containerPort: 8000}
          # A new pod must reach the database and Redis. A serving one stays in the Service when
          # they fail, since without Redis it is still right, and without the database it says so.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          {{- else }}
          args: [{{ $component }}]
          {{- end }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            {{- if $storage }}
            - {name: storage, mountPath: /storage}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        {{- if $storage }}
        - name: storage
          persistentVolumeClaim:
            claimName: {{ $.Values.storage.existingClaim | default $name | quote }}
        {{- end }}
{{- end }}
