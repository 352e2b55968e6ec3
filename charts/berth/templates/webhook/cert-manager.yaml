{{- if and (.Values.webhook).enabled ((.Values.webhook).certManager).enabled }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "berth.webhookMetadata" . | nindent 2 }}
spec:
  secretName: {{ include "berth.webhookSecret" . }}
  dnsNames: [{{ include "berth.webhookHost" . }}]
  issuerRef:
    {{- $issuer | default (dict "name" (include "berth.webhookName" .)) | toYaml | nindent 4 }}
{{- if not $issuer }}
  # It is its own CA, so a renewal is not trusted by both sides at the same moment. Make those rare.
  duration: 87600h
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "berth.webhookMetadata" . | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
