{{- define "trainvitals.name" -}}
{{- $name := ternary .Release.Name (printf "%s-trainvitals" .Release.Name) (contains "trainvitals" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "trainvitals.publicUrl" -}}
{{- required "Set publicUrl to the address at which people reach the console." .Values.publicUrl | trimSuffix "/" -}}
{{- end }}

{{- define "trainvitals.image" -}}
{{- required "Set image.repository to an image built from deploy/Dockerfile." .Values.image.repository -}}
:{{- .Values.image.tag | default .Chart.AppVersion -}}
{{- end }}

{{/* These take (list $ component). */}}
{{- define "trainvitals.selector" -}}
app.kubernetes.io/name: trainvitals
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "trainvitals.labels" -}}
{{ include "trainvitals.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* What the console's pods share. */}}
{{- define "trainvitals.pod" -}}
# Service links would add TRAINVITALS_* variables that are not settings.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "trainvitals.container" -}}
{{- $own := dict "PUBLIC_URL" (include "trainvitals.publicUrl" .) "DATA_DIR" "/tmp/trainvitals" }}
{{- /* Prometheus may scrape /metrics through the Service. */}}
{{- $_ := set $own "ALLOWED_HOSTS" (printf "%s.%s.svc" (include "trainvitals.name" .) .Release.Namespace) }}
{{- if .Values.storage.s3Url }}
{{- $_ := set $own "S3_URL" .Values.storage.s3Url }}
{{- else }}
{{- $_ := set $own "STORAGE_DIR" "/storage" }}
{{- end }}
{{- if .Values.kubernetes.enabled }}
{{- $_ := set $own "IN_CLUSTER" .Values.kubernetes.cluster }}
{{- end -}}
image: {{ include "trainvitals.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
envFrom:
  - secretRef: {name: {{ .Values.existingSecret | quote }}}
env:
  {{- range $name, $value := mergeOverwrite $own .Values.settings }}
  - name: TRAINVITALS_{{ $name }}
    {{- /* As JSON, a large number is not written with an exponent. */}}
    value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
  {{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
