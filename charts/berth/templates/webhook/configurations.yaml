{{- if (.Values.webhook).enabled }}
{{- $names := include "berth.schedulerNames" . | splitList "," }}
{{- $caBundle := .Values.webhook.certificate.caBundle | default "" | b64enc }}

{{- /* In this file, because a second one would generate a second certificate. */}}
{{- if not (or .Values.webhook.certificate.secretName .Values.webhook.certManager.enabled) }}
{{- $data := include "berth.webhookCertificate" . | fromYaml }}
{{- $caBundle = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "berth.webhookMetadata" . | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
---
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "berth.webhookConfigurationMetadata" . | nindent 2 }}
webhooks:
  - name: warn.scheduler.berth
    {{- include "berth.webhook" (dict "root" . "path" "/warn" "caBundle" $caBundle) | nindent 4 }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, replicationcontrollers]
        operations: [CREATE, UPDATE]
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [daemonsets, deployments, replicasets, statefulsets]
        operations: [CREATE, UPDATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [cronjobs, jobs]
        operations: [CREATE, UPDATE]
    # Berth checks the same. These spare most of a cluster's writes the call.
    matchConditions:
      - name: no-controller
        expression: >-
          !has(object.metadata.ownerReferences) ||
          !object.metadata.ownerReferences.exists(o, has(o.controller) && o.controller)
      - name: workload-or-waiting-for-berth
        expression: >-
          request.kind.kind != "Pod" ||
          (!has(object.spec.nodeName) && object.spec.schedulerName in {{ toJson $names }})

{{- $targets := without $names "default-scheduler" }}
{{- if and $targets (not .Values.dryRun) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "berth.webhookConfigurationMetadata" . | nindent 2 }}
webhooks:
  {{- range $targets }}
  - name: {{ . }}.route.scheduler.berth
    {{- include "berth.webhook" (dict "root" $ "path" (print "/route/" .) "caBundle" $caBundle "labels" (dict "berth/route-to" .)) | nindent 4 }}
    objectSelector:
      matchExpressions:
        - {key: berth/route, operator: NotIn, values: ["false"]}
        - {key: app.kubernetes.io/name, operator: NotIn, values: [berth]}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
    matchConditions:
      - name: waiting-for-the-default-scheduler
        expression: >-
          !has(object.spec.nodeName) && object.spec.schedulerName == "default-scheduler"
  {{- end }}
{{- end }}
{{- end }}
