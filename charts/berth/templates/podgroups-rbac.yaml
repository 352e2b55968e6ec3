{{- /*
Rights on PodGroups for the built-in ClusterRoles. Each release has its own pair, so that the rights
last until the last release goes. The value is on where it is absent, as under --reuse-values.
*/ -}}
{{- if and (dig "aggregateRoles" true (.Values.podGroups | default dict)) (not .Values.dryRun) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.clusterName" . }}:podgroups-view
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups, podgroups/status]
    verbs: [get, list, watch]
  {{- if (.Values.podGroups).installVolcanoCRD }}
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.clusterName" . }}:podgroups-edit
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # Not the status, which is the scheduler's to write, as a Job's is its controller's.
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, update, patch, delete, deletecollection]
  {{- if (.Values.podGroups).installVolcanoCRD }}
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, update, patch, delete, deletecollection]
  {{- end }}
{{- end }}
