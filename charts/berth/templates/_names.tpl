{{/* The name of the release's namespaced objects, its Lease among them. */}}
{{- define "berth.fullname" -}}
{{- if contains "berth" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-berth
{{- end -}}
{{- end }}

{{/* The name of its cluster-scoped objects. Releases in two namespaces may have one name. */}}
{{- define "berth.clusterName" -}}
{{ include "berth.fullname" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "berth.job" -}}
{{ .Values.prometheusJob | default (printf "%s/%s" .Release.Namespace (include "berth.fullname" .)) }}
{{- end }}

{{- define "berth.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{- define "berth.releaseLabels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.selectorLabels" -}}
{{ include "berth.releaseLabels" . }}
app.kubernetes.io/component: scheduler
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes a list of the root context and a map of further labels. */}}
{{- define "berth.labelsWith" -}}
{{ merge (include "berth.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{- define "berth.metadata" -}}
name: {{ include "berth.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{- define "berth.containerSecurityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}
