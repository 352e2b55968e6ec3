{{- $crds := dict }}
{{- /* On where the value is absent, as under --reuse-values. */ -}}
{{- if and (dig "installCRD" true (.Values.queues | default dict)) (not .Values.dryRun) }}
{{- $_ := set $crds "queues.scheduler.berth" "files/queues-crd.yaml" }}
{{- end }}
{{- if (.Values.podGroups).installCRD }}
{{- $_ := set $crds "podgroups.scheduling.x-k8s.io" "files/podgroups-crd.yaml" }}
{{- end }}
{{- if (.Values.podGroups).installVolcanoCRD }}
{{- $_ := set $crds "podgroups.scheduling.volcano.sh" "files/volcano-podgroups-crd.yaml" }}
{{- end }}
{{- range $name, $file := $crds }}
{{- /* Helm would refuse to take over a CRD that is not this release's, and there is no need to. */ -}}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- $notes := ($found.metadata).annotations | default dict }}
{{- $owner := list (get $notes "meta.helm.sh/release-namespace") (get $notes "meta.helm.sh/release-name") }}
{{- if or (not $found) (deepEqual $owner (list $.Release.Namespace $.Release.Name)) }}
---
{{ $.Files.Get $file }}
{{- end }}
{{- end }}
