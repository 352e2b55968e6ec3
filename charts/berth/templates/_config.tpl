{{/*
The KubeSchedulerConfiguration. No value changes the Lease: the pods of two revisions must contend
for the same one, and the old leader must keep its permission while a rollout is stuck.
*/}}
{{- define "berth.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $profiles := list -}}
{{- range $config.profiles | default (list dict) -}}
  {{- $profiles = append $profiles (set . "schedulerName" (.schedulerName | default $.Values.schedulerName)) -}}
{{- end -}}
{{- $lease := dict "resourceName" (include "berth.fullname" .) "resourceNamespace" .Release.Namespace -}}
{{- $_ := set $config "profiles" $profiles -}}
{{- $_ = set $config "leaderElection" (merge $lease ($config.leaderElection | default dict)) -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
{{ toYaml $config }}
{{- end }}

{{/* The scheduler names that the release serves, with commas between. */}}
{{- define "berth.schedulerNames" -}}
{{- range $index, $profile := (include "berth.config" . | fromYaml).profiles -}}
{{ if $index }},{{ end }}{{ $profile.schedulerName }}
{{- end -}}
{{- end }}
