{{- if .Values.dashboard.enabled }}
{{- $job := include "berth.job" . }}
{{- $dashboard := .Files.Get "files/dashboard.json" | replace "kube-system/berth" $job | fromJson }}
{{- /* One Grafana may load the dashboards of several releases. */}}
{{- $_ := set $dashboard "uid" (printf "berth-%s" (sha256sum $job | trunc 12)) }}
{{- $_ = set $dashboard "title" (printf "Berth (%s)" $job) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "berth.clusterName" . }}-dashboard
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "berth.labelsWith" (list . .Values.dashboard.labels) | nindent 4 }}
  {{- with .Values.dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ include "berth.clusterName" . }}.json: {{ toJson $dashboard | quote }}
{{- end }}
