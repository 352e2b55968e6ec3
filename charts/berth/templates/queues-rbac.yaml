{{- /*
The right to read Queues. They are cluster-scoped, so a tenant's RoleBinding to `view` does not give
it: only a ClusterRoleBinding does. Each release has its own, so that it lasts until the last goes.
*/ -}}
{{- if not .Values.dryRun }}
{{- $groups := dig "readerGroups" (list "system:authenticated") (.Values.queues | default dict) }}
{{- /* On GKE that group has everyone with a Google account. */ -}}
{{- if contains "-gke" .Capabilities.KubeVersion.Version }}
{{- $groups = without $groups "system:authenticated" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.clusterName" . }}:queues-view
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [scheduler.berth]
    resources: [queues]
    verbs: [get, list, watch]
{{- if $groups }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "berth.clusterName" . }}:queues-view
  labels:
    {{- include "berth.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "berth.clusterName" . }}:queues-view
subjects:
  {{- range $groups }}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}
