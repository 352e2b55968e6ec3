apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.clusterName" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
  {{- if not .Values.dryRun }}
  annotations:
    berth/scheduler-names: {{ include "berth.schedulerNames" . | quote }}
  {{- end }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  # Default topology spread takes its selector from a pod's Services and controller.
  - apiGroups: [""]
    resources: [replicationcontrollers, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  # A Job says how many of a gang's members to expect, and how many have finished.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # Granted even without these APIs, so that Berth notices when one is installed.
  - apiGroups: [scheduling.k8s.io, scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduler.berth]
    resources: [queues]
    verbs: [list, watch]
  {{- if (.Values.webhook).enabled }}
  # To give a workload's template the requests and tolerations that its pods will get.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  {{- end }}
  {{- if not .Values.dryRun }}
  # To give a WaitForFirstConsumer claim its node, or a volume its claim.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  # To protect a claim by a finalizer, and to make one for a pod's extended resources.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete, patch]
  # The API server refuses every patch of a claim whose opaque parameters it would spell otherwise.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, update]
  # To allocate devices.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [patch, update]
  # From Kubernetes 1.36, a write of a claim's allocation or reservations takes this too.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding]
    verbs: [patch, update]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # To learn where a pod went when its Binding met a conflict.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Preemption deletes its victims. With strict disruption budgets it evicts them instead.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- if contains "\"podDisruptionBudgets\":\"Strict\"" (toJson .Values.config) }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  # Volcano's PodGroups have no status subresource. Berth changes nothing but their status.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch]
  - apiGroups: [scheduler.berth]
    resources: [queues/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  {{- end }}
  {{- with (.Values.rbac).extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "berth.clusterName" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "berth.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "berth.fullname" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- if not .Values.dryRun }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "berth.fullname" . }}]
    verbs: [get, update]
  # RBAC cannot limit a create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "berth.fullname" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "berth.fullname" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
