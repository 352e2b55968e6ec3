# Cases for `promtool test rules`, in short. Each series has a sample a minute, and the release's
# job unless it names another. `firing` lists all that fires at each minute, of every alert, with
# labels other than job and severity. A case's series replace the healthy ones of the same name.
# Unquoted, 0x60 would be a hexadecimal number.
healthy:
  up{instance="a"}: 1x60
  up{instance="b"}: 1x60
  berth_build_info{instance="a"}: 1x60
  berth_build_info{instance="b"}: 1x60
  berth_leader{instance="a"}: 1x60
  berth_leader{instance="b"}: "0x60"
  berth_watch_staleness_seconds{instance="a",resource="pods"}: 9x60
  berth_watch_staleness_seconds{instance="b",resource="pods"}: 9x60
  berth_unsettled_bindings{instance="a"}: "0x60"
  scheduler_pending_pods{instance="a",queue="active"}: "0x60"
  scheduler_schedule_attempts_total{instance="a",result="scheduled"}: "0x60"
  berth_api_writes_total{instance="a",kind="binding",result="ok"}: "0x60"
  berth_api_writes_total{instance="a",kind="binding",result="refused"}: "0x60"

cases:
  an idle cluster is quiet:
    series: {}
    firing: {1: [], 30: []}

  the troubles of another scheduler are not Berth's:
    series:
      up{job="other",instance="k"}: "0x60"
      berth_watch_staleness_seconds{job="other",instance="a",resource="nodes"}: 999x60
      berth_oldest_pending_pod_age_seconds{job="other",namespace="team"}: 999x60
      scheduler_pending_pods{job="other",queue="active"}: 9x60
    firing: {30: []}

  no replica is scraped, though another release is:
    series:
      berth_build_info{instance="a"}: 1x4 stale
      berth_build_info{instance="b"}: 1x4 stale
      berth_build_info{job="other"}: 1x60
    firing: {7: [], 8: [BerthMetricsAbsent]}

  a failover does not page:
    series:
      berth_leader{instance="a"}: 1x4 0x55
      berth_leader{instance="b"}: 0x5 1x54
    firing: {5: [], 7: [], 30: []}

  nobody leads, though another release does:
    series:
      berth_leader{instance="a"}: 1x4 0x55
      berth_leader{job="other"}: 1x60
    firing: {6: [], 7: [BerthNoLeader]}

  the leader's watch is stale:
    series:
      berth_watch_staleness_seconds{instance="a",resource="pods"}: 9+60x60
    firing: {2: [], 3: [BerthWatchStale resource=pods]}

  every watch is stale and nobody leads:
    series:
      berth_leader{instance="a"}: "0x60"
      berth_watch_staleness_seconds{instance="a",resource="pods"}: 9+60x60
      berth_watch_staleness_seconds{instance="b",resource="pods"}: 9+60x60
    firing: {3: [BerthNoLeader, BerthWatchStale resource=pods]}

  a stale standby is only a ticket:
    series:
      berth_watch_staleness_seconds{instance="b",resource="pods"}: 9+60x60
    firing: {15: [], 16: [BerthReplicaUnhealthy instance=b]}

  the crashing pod of a bad rollout is only a ticket:
    series:
      up{instance="c"}: "0x60"
    firing: {14: [], 15: [BerthReplicaUnhealthy instance=c]}

  Bindings are refused:
    series:
      berth_api_writes_total{instance="a",kind="binding",result="refused"}: 0+6x60
    firing: {10: [], 11: [BerthBindsFailing]}

  a short outage of the API server does not page:
    series:
      berth_api_writes_total{instance="a",kind="binding",result="unclear"}: 0+50x3 150x56
    firing: {7: [], 11: [], 14: []}

  conflicts, failed events and a few refusals are not failing binds:
    series:
      berth_api_writes_total{instance="a",kind="binding",result="ok"}: 0+10x60
      berth_api_writes_total{instance="a",kind="binding",result="refused"}: 0+6x60
      berth_api_writes_total{instance="a",kind="binding",result="conflict"}: 0+99x60
      berth_api_writes_total{instance="a",kind="event",result="refused"}: 0+999x60
    firing: {30: []}

  Bindings hang, while kube-scheduler binds its own pods:
    series:
      berth_unsettled_bindings{instance="a"}: 0x9 4x50
      scheduler_schedule_attempts_total{instance="a",result="unschedulable"}: 0+5x60
      scheduler_schedule_attempts_total{job="other",result="scheduled"}: 0+5x60
    firing: {12: [], 13: [BerthPodsNotBinding]}

  no decisions are made:
    series:
      scheduler_pending_pods{instance="a",queue="active"}: 0x9 4x50
    firing: {12: [], 13: [BerthPodsNotBinding]}

  a long queue that moves does not page:
    series:
      scheduler_pending_pods{instance="a",queue="active"}: 5000x60
      berth_unsettled_bindings{instance="a"}: 256x60
      scheduler_schedule_attempts_total{instance="a",result="scheduled"}: 0+9000x60
    firing: {30: []}

  pods that are retried in a full cluster do not page:
    series:
      scheduler_pending_pods{instance="a",queue="active"}: 50x60
      scheduler_pending_pods{instance="a",queue="unschedulable"}: 900x60
      scheduler_schedule_attempts_total{instance="a",result="unschedulable"}: 0+900x60
    firing: {30: []}

  one pod in ten is slow:
    series:
      scheduler_scheduling_attempt_duration_seconds_bucket{result="scheduled",le="2.048"}: 0+90x60
      scheduler_scheduling_attempt_duration_seconds_bucket{result="scheduled",le="4.096"}: 0+100x60
      scheduler_scheduling_attempt_duration_seconds_bucket{result="scheduled",le="+Inf"}: 0+100x60
    firing: {15: [], 16: [BerthSchedulingSlow]}

  one pod in a thousand is slow:
    series:
      scheduler_scheduling_attempt_duration_seconds_bucket{result="scheduled",le="0.064"}: 0+999x60
      scheduler_scheduling_attempt_duration_seconds_bucket{result="scheduled",le="4.096"}: 0+1000x60
      scheduler_scheduling_attempt_duration_seconds_bucket{result="scheduled",le="+Inf"}: 0+1000x60
    firing: {30: []}

  pods wait in one namespace, and come and go in another:
    series:
      berth_oldest_pending_pod_age_seconds{instance="a",namespace="stuck"}: 0+60x60
      berth_oldest_pending_pod_age_seconds{instance="a",namespace="busy"}: 280x60
    firing: {6: [], 7: [BerthPodsPending namespace=stuck]}

  a gang stays partly bound, while another soon completes and a third only waits:
    series:
      berth_partly_bound_gangs{instance="a",namespace="stuck"}: 1x60
      berth_partly_bound_gangs{instance="a",namespace="slow"}: 1x5 stale
      berth_waiting_gangs{instance="a",namespace="queued"}: 3x60
    firing: {9: [], 10: [BerthGangPartlyBound namespace=stuck]}

  a reservation idles accelerators on one of its nodes, and a short one passes:
    series:
      berth_reserved_idle_accelerators{instance="a",namespace="team",node="busy"}: "0x60"
      berth_reserved_idle_accelerators{instance="a",namespace="team",node="idle"}: 7x60
      berth_reserved_idle_accelerators{instance="a",namespace="quick",node="other"}: 7x3 stale
      berth_reservation_end_timestamp_seconds{instance="a",namespace="team"}: 1800x60
    firing: {4: [], 5: [BerthReservationIdle namespace=team node=idle]}

  members that wait for their peers are not pods that Berth fails to bind:
    series:
      scheduler_pending_pods{instance="a",queue="unschedulable"}: 7x60
      scheduler_schedule_attempts_total{instance="a",result="unschedulable"}: 7x60
      berth_waiting_gangs{instance="a",namespace="team"}: 1x60
    firing: {30: []}

  a node rejects pod after pod:
    series:
      berth_kubelet_rejections_total{instance="a",reason="UnexpectedAdmissionError"}: 0+4x60
    firing: {5: [], 10: [BerthKubeletRejections]}

  a few lost races are routine:
    series:
      berth_kubelet_rejections_total{instance="a",reason="OutOfcpu"}: 0+1x5 5x54
    firing: {30: []}

  pods are preempted without pause:
    series:
      scheduler_preemption_victims_sum{instance="a"}: 0+20x60
    firing: {15: [], 25: [BerthPreemptionRateHigh]}

  one large job pushes out hundreds of pods at once:
    series:
      scheduler_preemption_victims_sum{instance="a"}: 0x10 500x49
    firing: {20: [], 30: []}

  another scheduler gives out a device that is in use:
    series:
      berth_device_conflicts{instance="a"}: 0x9 1x50
    firing: {10: [], 13: [BerthDeviceConflict]}

  a team waits within its guarantee, while a borrower waits and an old job soon gets its turn:
    series:
      berth_queue_longest_wait_within_guarantee_seconds{instance="a",queue="stuck"}: 0+60x60
      berth_queue_longest_wait_within_guarantee_seconds{instance="a",queue="borrower"}: "0x60"
      berth_queue_longest_wait_seconds{instance="a",queue="borrower"}: 9000+60x60
      berth_queue_longest_wait_within_guarantee_seconds{instance="a",queue="turn"}: 0x10 9000x3 0x45
    firing: {15: [], 16: [BerthQueueWaitsWithinGuarantee queue=stuck]}

  a Queue keeps its mistake, and another's is soon mended:
    series:
      berth_queue_invalid{instance="a",queue="typo"}: 1x60
      berth_queue_invalid{instance="a",queue="mended"}: 1x10 0x49
    firing: {14: [], 15: [BerthQueueInvalid queue=typo]}
