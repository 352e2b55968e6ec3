"""What each race starts from: the nodes, what is already there, and the backlog that is timed."""

from collections.abc import Iterable
from typing import NamedTuple

from benchmarks import workloads
from testkit import devices as d
from testkit import manifests as m

NODES, BACKLOG = workloads.NODES, 3000
#: The label of the pods whose Bindings are timed.
TIMED = "timed"
_POOLS = 10


class Scenario(NamedTuple):
    nodes: list
    #: Created first, in this order.
    setting: Iterable
    backlog: list
    #: Whether the clock starts with the scheduler, so that work before the first Binding counts.
    from_start: bool = False
    #: How many pods of the setting must in the end run, and how many be marked unschedulable.
    running: int = 0
    stuck: int = 0
    #: The classes and slices, which are created before the setting.
    devices: Iterable = ()
    #: The Queues, which are too. With None not even their CRD is installed.
    queues: list | None = None


def timed(pod):
    pod["metadata"]["labels"][TIMED] = "yes"
    return pod


def _backlog(workload, count, fields=lambda app: {}):
    return [
        timed(workloads.pod(workload, "app", index, **fields(index // workloads.APP_SIZE)))
        for index in range(count)
    ]


def _nodes(count, fields=lambda index: {}):
    return [workloads.node(index, **fields(index)) for index in range(count)]


def _simple(workload):
    return lambda nodes, backlog: Scenario(_nodes(nodes), (), _backlog(workload, backlog))


def pools(nodes, backlog):
    """Node affinity with taints: each app selects and tolerates one of ten pools."""

    def node(index):
        pool = f"pool-{index % _POOLS}"
        return {"labels": {"pool": pool}, "taints": [m.taint("pool", pool)]}

    def pod(app):
        pool = f"pool-{app % _POOLS}"
        affinity = m.node_affinity(m.expression("pool", "In", pool))
        return {"affinity": affinity, "tolerations": [m.toleration("pool", pool, "NoSchedule")]}

    return Scenario(_nodes(nodes, node), (), _backlog("plain", backlog, pod))


def affinity(nodes, backlog):
    """Each app must run in the zone of its own cache."""
    caches = [
        m.pod(f"cache-{app}", labels={"cache": str(app)}, node=f"node-{app % nodes}")
        for app in range(backlog // workloads.APP_SIZE + 1)
    ]
    near = _backlog(
        "plain", backlog, lambda app: {"affinity": m.pod_affinity({"cache": str(app)}, m.ZONE)}
    )
    return Scenario(_nodes(nodes), caches, near, running=len(caches))


def gpu(nodes, backlog):
    """Every other node has eight GPUs, and apps ask for one, two or four a pod."""
    pods = [timed(workloads.gpu_pod("app", index)) for index in range(backlog)]
    return Scenario(list(map(workloads.gpu_node, range(nodes))), (), pods)


def teams(nodes, backlog):
    """Return `gpu` with its pods in the teams' namespaces: without Queues, and with them."""
    scenario = gpu(nodes, backlog)
    for index, pod in enumerate(scenario.backlog):
        pod["metadata"]["namespace"] = workloads.team(index)
    namespaces = [m.namespace(name) for name in workloads.gpus_by_team(scenario.backlog)]
    both = [], workloads.queues_for(scenario.backlog)
    return [scenario._replace(setting=namespaces, queues=queues) for queues in both]


def preemption(nodes, backlog):
    """Two pods fill each node, and each of a sixth as many urgent pods must evict one."""
    # With no grace period they go at once, though there is no kubelet.
    fields = {"cpu": "16", "terminationGracePeriodSeconds": 0}
    low = (
        workloads.pod("plain", "low", i, node=f"node-{i % nodes}", **fields)
        for i in range(2 * nodes)
    )
    urgent = _backlog(
        "plain", backlog // 6, lambda app: {"cpu": "16", "priorityClassName": "urgent"}
    )
    setting = [m.priority_class("urgent", 100), *low]
    return Scenario(
        _nodes(nodes), setting, urgent, from_start=True, running=2 * nodes - len(urgent)
    )


def blocked(nodes, backlog):
    """Plain pods behind as many older pods as there are nodes, which no node can hold."""
    stuck = (workloads.pod("plain", "aged", index, cpu="64") for index in range(nodes))
    return Scenario(_nodes(nodes), stuck, _backlog("plain", backlog), from_start=True, stuck=nodes)


def dra(nodes, backlog):
    """A tenth of the nodes, of eight GPUs each, and pods that claim from one to eight.

    There are no more pods than nodes, so that each fits wherever the others were put. With so few,
    much is decided before the first Binding shows, so the clock starts with the scheduler.
    """
    equipped = _nodes(max(1, nodes // 10))
    pairs = [workloads.claimant("app", index) for index in range(min(backlog, len(equipped)))]
    slices = [d.gpu_slice(node["metadata"]["name"]) for node in equipped]
    claims, pods = [claim for claim, _ in pairs], [timed(pod) for _, pod in pairs]
    return Scenario(equipped, claims, pods, from_start=True, devices=[*d.nvidia_classes(), *slices])


def steady(nodes, running):
    """A working cluster, with one pod waiting. The others arrive while the scheduler runs."""
    old = (workloads.pod("ha", "old", i, node=f"node-{i % nodes}") for i in range(running))
    return Scenario(_nodes(nodes), old, _backlog("ha", 1), running=running)


SCENARIOS = {name: _simple(name) for name in workloads.WORKLOADS} | {
    each.__name__: each for each in (pools, affinity, gpu, preemption, blocked, dra)
}
