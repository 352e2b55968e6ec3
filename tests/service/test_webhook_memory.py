"""A review by the webhook leaves nothing behind in the cluster's tables."""

import gc

from scheduler.service.webhook.emptiness import why_never
from testkit import manifests as m
from testkit.queues import Shared, gpu_nodes, queue


def test_a_pod_past_its_teams_limit_gets_no_warning_and_its_reviews_keep_no_memory():
    shared = Shared(*gpu_nodes(), queue("a", limit=1))
    shared.submit("a")
    pod = m.record(m.pod("p", namespace="a", gpu=1))
    profile, cluster = shared.engine.framework_for(pod).profile, shared.engine.cluster

    def sets_after(reviews):
        assert {why_never(profile, cluster, pod) for _ in range(reviews)} == {None}
        gc.collect()
        return sum(type(each) is set for each in gc.get_objects())

    assert sets_after(1) + 50 > sets_after(50)
