{{- define "berth.webhookName" -}}
{{ include "berth.fullname" . | trunc 55 | trimSuffix "-" }}-webhook
{{- end }}

{{- define "berth.webhookSecret" -}}
{{ .Values.webhook.certificate.secretName | default (include "berth.webhookName" .) }}
{{- end }}

{{/* The name by which the API server knows the Service. */}}
{{- define "berth.webhookHost" -}}
{{ include "berth.webhookName" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "berth.webhookMetadata" -}}
name: {{ include "berth.webhookName" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{/*
The data of the chart's own Secret: that of the installed one, or else new. A new CA joins those that
the API server already trusts, since replicas serve the old certificate until their volumes catch up.
*/}}
{{- define "berth.webhookCertificate" -}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "berth.webhookName" .)).data | default dict -}}
{{- if and (get $kept "ca.crt") (get $kept "tls.crt") (get $kept "tls.key") -}}
{{ pick $kept "ca.crt" "tls.crt" "tls.key" | toYaml }}
{{- else -}}
{{- $ca := genCA "berth-webhook-ca" 3650 -}}
{{- $own := genSignedCert "berth-webhook" nil (list (include "berth.webhookHost" .)) 3650 $ca -}}
{{- $trusted := $ca.Cert -}}
{{- range (lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" (include "berth.clusterName" .)).webhooks -}}
  {{- $trusted = print $trusted (.clientConfig.caBundle | default "" | b64dec) -}}
{{- end -}}
ca.crt: {{ $trusted | b64enc }}
tls.crt: {{ $own.Cert | b64enc }}
tls.key: {{ $own.Key | b64enc }}
{{- end -}}
{{- end }}

{{- define "berth.webhookConfigurationMetadata" -}}
name: {{ include "berth.clusterName" . }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
annotations:
  # AKS would add to each namespaceSelector, and the next server-side apply would conflict with that.
  admissions.enforcer/disabled: "true"
{{- if .Values.webhook.certManager.enabled }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "berth.webhookName" . }}
{{- end }}
{{- end }}

{{/* What all the webhooks share. Takes `root`, `path`, `caBundle` and the `labels` of namespaces. */}}
{{- define "berth.webhook" -}}
admissionReviewVersions: [v1]
failurePolicy: Ignore
sideEffects: None
timeoutSeconds: {{ .root.Values.webhook.timeoutSeconds }}
clientConfig:
  service:
    name: {{ include "berth.webhookName" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
    path: {{ .path }}
  {{- with .caBundle }}
  caBundle: {{ . }}
  {{- end }}
namespaceSelector:
  {{- with .labels }}
  matchLabels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ list "kube-system" .root.Release.Namespace | uniq | toJson }}
{{- end }}
