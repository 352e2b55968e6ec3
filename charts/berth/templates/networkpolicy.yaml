{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: metrics
      from:
        # The pod of `helm test`. It also keeps the list from being empty, which would admit all.
        - podSelector:
            matchLabels:
              {{- include "berth.releaseLabels" . | nindent 14 }}
        {{- with .Values.networkPolicy.metricsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- if (.Values.webhook).enabled }}
    - ports:
        - port: webhook
      {{- with .Values.networkPolicy.webhookFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  egress:
    # AKS gives pods the API server's name, not its address. The resolver may be a pod, a cache on
    # the node or outside the cluster, so no peer is named.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - ports:
        {{- range .Values.networkPolicy.apiServer.ports }}
        - port: {{ . }}
        {{- end }}
      {{- with .Values.networkPolicy.apiServer.cidrs }}
      to:
        {{- range . }}
        - ipBlock:
            cidr: {{ . | quote }}
        {{- end }}
      {{- end }}
{{- end }}
