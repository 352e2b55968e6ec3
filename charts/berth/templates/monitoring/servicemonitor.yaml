{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "berth.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # On Berth's gauges, `namespace` is that of the pending pods, and must not become Berth's.
      honorLabels: true
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ include "berth.job" . | quote }}
{{- end }}
