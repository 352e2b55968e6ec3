# The defaults of chart 0.1.0, which `helm upgrade --reuse-values` puts in place of today's.
schedulerName: berth
config: {}
dryRun: false
takeOverDefaultScheduler: false
log:
  format: text
  level: info
image:
  repository: berth
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
replicaCount: 2
resources:
  requests:
    cpu: 250m
    memory: 256Mi
  limits:
    memory: 1Gi
placedBy: default-scheduler
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
    effect: NoSchedule
  - key: CriticalAddonsOnly
    operator: Exists
affinity: {}
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
webhook:
  enabled: false
  port: 9443
  timeoutSeconds: 2
  certificate:
    secretName: ""
    caBundle: ""
  certManager:
    enabled: false
    issuerRef: {}
podGroups:
  installCRD: false
podDisruptionBudget:
  enabled: true
networkPolicy:
  enabled: false
  metricsFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  webhookFrom: []
  apiServer:
    ports: [443, 6443]
    cidrs: []
prometheusJob: ""
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  alertLabels: {}
  disabled: []
  runbookUrl: docs/runbook.md
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
  namespace: ""
test:
  tolerations: []
