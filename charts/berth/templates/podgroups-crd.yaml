{{- if (.Values.podGroups).installCRD }}
{{- /* Helm would refuse to take over a CRD that is not this release's, and there is no need to. */ -}}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "podgroups.scheduling.x-k8s.io" }}
{{- $notes := ($found.metadata).annotations | default dict }}
{{- $owner := list (get $notes "meta.helm.sh/release-namespace") (get $notes "meta.helm.sh/release-name") }}
{{- if or (not $found) (deepEqual $owner (list .Release.Namespace .Release.Name)) }}
{{ .Files.Get "files/podgroups-crd.yaml" }}
{{- end }}
{{- end }}
