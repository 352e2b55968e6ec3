{{- if (.Values.webhook).enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.webhookMetadata" . | nindent 2 }}
spec:
  # Every ready replica answers, whether or not it leads.
  selector:
    {{- include "berth.selectorLabels" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
{{- end }}
