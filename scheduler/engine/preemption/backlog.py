"""The nodes on which another scheduler's waiting pods would fill any room that evictions made."""

import numpy as np

from scheduler.engine.other_schedulers import OtherSchedulers
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.vectors import Mask

#: Arbitrary: the most common shapes stand for the backlog.
_SHAPES_TRIED = 8


def refilled_nodes(framework: Framework, others: OtherSchedulers, pod: Pod) -> Mask:
    """Those where more of them wait than the node holds, and each fits in what the pod needs.

    Fewer would cost one eviction too many at most, and must not keep the pod from preempting.
    """
    cluster, asked = framework.cluster, dict(pod.spec.requests.actual)
    wanted = {name: np.zeros(cluster.nodes.size) for name in asked}
    for sample, count in others.short_of_room(_SHAPES_TRIED):
        nodes = framework.filter(sample, built_in=True).within_reach()
        requests = dict(sample.spec.requests.actual)
        for name, amount in requests.items():
            nodes &= np.maximum(cluster.resources[name].free, asked.get(name, 0)) >= amount
        for name in wanted.keys() & requests.keys():
            wanted[name] += nodes * (count * requests[name])
    refilled = np.zeros(cluster.nodes.size, np.bool_)
    for name, amounts in wanted.items():
        refilled |= amounts > cluster.resources[name].allocatable
    return refilled
