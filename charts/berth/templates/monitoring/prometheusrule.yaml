{{- /* A dry run has no leader and binds nothing, which is no reason to wake anyone. */ -}}
{{- if and .Values.prometheusRule.enabled (not .Values.dryRun) }}
{{- $options := .Values.prometheusRule }}
{{- $rules := list }}
{{- range (.Files.Get "files/alerts.yaml" | replace "$job" (include "berth.job" .) | fromYaml).rules }}
  {{- if not (has .alert $options.disabled) }}
    {{- $_ := set . "labels" (merge dict ($options.alertLabels | default dict) .labels) }}
    {{- $_ = set .annotations "runbook_url" (printf "%s#%s" $options.runbookUrl (lower .alert)) }}
    {{- $rules = append $rules . }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "berth.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labelsWith" (list . $options.labels) | nindent 4 }}
spec:
  groups:
    - name: berth
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
