{{- $class := .Values.priorityClassName | default "" }}
{{- if and (hasPrefix "system-" $class) (ne .Release.Namespace "kube-system") }}
# GKE admits a pod of a system class only in a namespace where a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  hard:
    # No limit in effect: it counts every pod of the class in the namespace, not only this release's.
    pods: 1G
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [{{ $class | quote }}]
{{- end }}
