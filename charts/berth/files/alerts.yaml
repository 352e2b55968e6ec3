# The chart replaces $job. `critical` means that pods are not being scheduled, or that nobody can
# tell: page. `warning` can wait for the morning. Each alert has an entry in docs/runbook.md.
rules:
  - alert: BerthMetricsAbsent
    expr: absent(berth_build_info{job="$job"})
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: No Berth replica is being scraped.
      description: Berth is down, or Prometheus cannot reach it. Its other alerts are blind.

  - alert: BerthNoLeader
    expr: max by (job) (berth_leader{job="$job"}) == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No Berth replica holds the Lease.
      description: Berth runs, but no replica leads, so its pods stay Pending.

  # The leader's watch or, if none leads, the best replica's. A stale standby is only a ticket.
  - alert: BerthWatchStale
    expr: |
      (
        max by (job, resource) (
          berth_watch_staleness_seconds{job="$job"} and on (instance) berth_leader{job="$job"} == 1
        )
        or
        min by (job, resource) (berth_watch_staleness_seconds{job="$job"})
      ) > 60
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Berth's view of the cluster is out of date.
      description: Berth has heard nothing of {{ $labels.resource }} for over a minute.

  # A conflict or a missing pod is routine, and a throttled Binding is tried again.
  - alert: BerthBindsFailing
    expr: |
      sum by (job) (rate(berth_api_writes_total{job="$job", kind="binding", result=~"refused|unclear|unreachable"}[5m]))
      /
      sum by (job) (rate(berth_api_writes_total{job="$job", kind="binding"}[5m]))
      > 0.5
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: Most of Berth's Bindings fail.
      description: "{{ $value | humanizePercentage }} of Bindings are refused or get no clear answer."

  # Either pods have a node and none gets bound, or pods await a decision and none is made.
  - alert: BerthPodsNotBinding
    expr: |
      (
        sum by (job) (berth_unsettled_bindings{job="$job"}) > 0
        unless
        sum by (job) (rate(scheduler_schedule_attempts_total{job="$job", result="scheduled"}[5m])) > 0
      )
      or
      (
        sum by (job) (scheduler_pending_pods{job="$job", queue="active"}) > 0
        unless
        sum by (job) (rate(scheduler_schedule_attempts_total{job="$job"}[5m])) > 0
      )
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: Pods wait for Berth, not for room.
      description: "{{ $value }} pods await a decision or a Binding, and none has been bound in 5 minutes."

  # Not the time since creation, which includes waiting for room.
  - alert: BerthSchedulingSlow
    expr: |
      histogram_quantile(0.99, sum by (job, le) (
        rate(scheduler_scheduling_attempt_duration_seconds_bucket{job="$job", result="scheduled"}[5m])
      )) > 2
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Berth is slow to bind pods.
      description: Over 1% of pods take more than 2 s from the start of their decision to their binding.

  - alert: BerthPodsPending
    expr: max by (job, namespace) (berth_oldest_pending_pod_age_seconds{job="$job"}) > 300
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: Pods have been Pending for over five minutes.
      description: A pod in {{ $labels.namespace }} has had no node for {{ $value | humanizeDuration }}.

  - alert: BerthGangPartlyBound
    expr: sum by (job, namespace) (berth_partly_bound_gangs{job="$job"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A gang holds room that it cannot use.
      description: A gang in {{ $labels.namespace }} has had only some of its members bound for 10 minutes.

  # One alert for each node, which Alertmanager can group by namespace.
  - alert: BerthReservationIdle
    expr: max by (job, namespace, node) (berth_reserved_idle_accelerators{job="$job"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A reservation keeps accelerators idle.
      description: >-
        {{ $value }} accelerators on {{ $labels.node }} are kept for a gang or pod in {{ $labels.namespace }}
        {{- with printf `max(berth_reservation_end_timestamp_seconds{job=%q,namespace=%q})` $labels.job $labels.namespace | query }},
        until {{ . | first | value | humanizeTimestamp }} unless more room comes free for it{{ end }}.

  - alert: BerthReplicaUnhealthy
    expr: |
      max by (job, instance, pod) (up{job="$job"} == 0 or berth_watch_staleness_seconds{job="$job"} > 60)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A Berth replica could not take over.
      description: The replica at {{ $labels.instance }} is down or out of date. A rollout may be stuck.

  - alert: BerthKubeletRejections
    expr: sum by (job) (increase(berth_kubelet_rejections_total{job="$job"}[30m])) > 10
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Kubelets reject pods that Berth has bound.
      description: Over 10 pods failed on arrival in 30 minutes. A node is faulty, or two schedulers share it.

  - alert: BerthPreemptionRateHigh
    expr: sum by (job) (rate(scheduler_preemption_victims_sum{job="$job"}[10m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Berth keeps preempting pods.
      description: Over 6 pods a minute have been evicted for other pods for 15 minutes.

  - alert: BerthDeviceConflict
    expr: max by (job) (berth_device_conflicts{job="$job"}) > 0
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: A device is allocated to more claims than it can serve.
      description: Claims overbook {{ $value }} devices. Two schedulers may be allocating from one pool.

  # A job's age may be from before it came within the guarantee, so `for` carries the weight.
  - alert: BerthQueueWaitsWithinGuarantee
    expr: max by (job, queue) (berth_queue_longest_wait_within_guarantee_seconds{job="$job"}) > 300
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A team does not get what it is guaranteed.
      description: >-
        A job within the guarantee of the Queue {{ $labels.queue }} has had no node for
        {{ $value | humanizeDuration }}.

  - alert: BerthQueueInvalid
    expr: max by (job, queue) (berth_queue_invalid{job="$job"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A Queue does not do what it seems to.
      description: The Queue {{ $labels.queue }} has a mistake, so a guarantee or a limit may not apply.
