# Pods ask for Berth with this `spec.schedulerName`. No two releases may have the same one.
schedulerName: berth

# A KubeSchedulerConfiguration, without apiVersion and kind. A profile with no name gets
# `schedulerName`. The Lease is named after the release, and is not set here.
# On a cluster with one tenant, `hints: full` lets pods' events name nodes' labels and taints.
config: {}

# Decide and log, but write nothing. The release gets read-only permissions and takes no Lease.
dryRun: false

# Allow the name `default-scheduler`. It also needs another `placedBy`.
takeOverDefaultScheduler: false

log:
  format: text # or json
  level: info # debug, info, warning or error

image:
  # Required: where you pushed the image, since none is published.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  # `sha256:...`, which is used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads. The others keep a warm cache, and add no throughput.
replicaCount: 2

# Memory grows with all the cluster's pods, not only Berth's: the request suits 60,000, and the limit
# 150,000. A CPU limit would stall decisions and renewals of the Lease in a burst.
resources:
  requests:
    cpu: 250m
    memory: 256Mi
  limits:
    memory: 1Gi

# The scheduler of Berth's own pods. It cannot be this release, which nothing could then start.
placedBy: default-scheduler
# Outside kube-system, a system class comes with a ResourceQuota, without which GKE admits no pod.
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
  # The IMAGE_ARCH that `make image` built for.
  kubernetes.io/arch: amd64
tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
    effect: NoSchedule
  - key: CriticalAddonsOnly
    operator: Exists
# Replicas prefer separate nodes and zones, unless this has a `podAntiAffinity` of its own.
affinity: {}
podLabels: {}
podAnnotations: {}

# Set the two ids to null where the platform assigns them, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

# Warns at `kubectl apply` of workloads that fit no node, and routes the pods of namespaces labelled
# `berth/route-to: SCHEDULER_NAME` to Berth. It never rejects anything.
webhook:
  enabled: false
  # On the pods. The API server must be able to reach it.
  port: 9443
  # How long the API server waits before it goes on without the webhook.
  timeoutSeconds: 2
  # By default the chart makes a certificate, and keeps it across `helm upgrade`. `helm template`,
  # and so Argo CD, would make a new one each time: there, use one of these two.
  certificate:
    # A Secret of your own, with tls.crt and tls.key for NAME-webhook.NAMESPACE.svc.
    secretName: ""
    # Its CA, as PEM.
    caBundle: ""
  certManager:
    enabled: false
    # By default a self-signed Issuer.
    issuerRef: {}

queues:
  # Install the CRD of Queues, unless the cluster has it from elsewhere. It stays when the release
  # goes, since deleting it would delete every Queue.
  installCRD: true
  # Who may read all Queues: each team's namespaces, quotas and totals. On GKE system:authenticated
  # is left out, since it has everyone with a Google account: name your tenants' groups there.
  readerGroups: ["system:authenticated"]

podGroups:
  # Install the CRD of scheduling.x-k8s.io PodGroups, unless the cluster has it from elsewhere.
  # It stays when the release goes, since deleting it would delete every PodGroup.
  installCRD: false
  # The same for scheduling.volcano.sh PodGroups, in a cluster without Volcano. To serve the pods
  # that name it, also add `schedulerName: volcano` to config.profiles: see docs/operators.md.
  installVolcanoCRD: false
  # Let the ClusterRole `view` read PodGroups, and `edit` and `admin` write them. It covers
  # Volcano's only with installVolcanoCRD.
  aggregateRoles: true

rbac:
  # More rules for Berth's ClusterRole: `list` and `watch` on each kind that a plugin watches.
  extraRules: []

podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may read the metrics.
  metricsFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  # Peers that may call the webhook. By default any: a managed API server's address may change.
  webhookFrom: []
  # The only egress but DNS. Most network plugins see the API server's own port, not its Service's.
  apiServer:
    ports: [443, 6443]
    # By default any address.
    cidrs: []

# The `job` label by which alerts and dashboard tell this release's series from kube-scheduler's.
# By default NAMESPACE/NAME. The ServiceMonitor sets it; a scrape config of your own must.
prometheusJob: ""

serviceMonitor:
  enabled: false
  # What your Prometheus' serviceMonitorSelector asks for.
  labels: {}
  interval: 30s

prometheusRule:
  enabled: false
  # What your Prometheus' ruleSelector asks for.
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # Names of alerts to leave out.
  disabled: []
  # Where you publish docs/runbook.md. Each alert links to its entry there.
  runbookUrl: docs/runbook.md

dashboard:
  enabled: false
  # What Grafana's sidecar looks for on a ConfigMap.
  labels:
    grafana_dashboard: "1"
  annotations: {}
  # Where it looks. By default the release's namespace.
  namespace: ""

test:
  # For the pod of `helm test`, which Berth places. Needed if all of Berth's nodes are tainted.
  tolerations: []
