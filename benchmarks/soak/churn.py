"""Both schedulers' workloads, and the nodes that they share, coming and going.

No name is used twice, so whatever is kept shows.
"""

import math
import time
from collections import deque
from itertools import count

from benchmarks import workloads
from scheduler.sandbox.kubelet_status import RUN_SECONDS_ANNOTATION
from testkit import manifests as m

NODES = 200
#: They ask for a little more than the nodes have, so some pods always wait.
APPS = 150
OTHER = "default-scheduler"
SCAVENGER = "scavenger"
PRIORITIES = {SCAVENGER: -10, "low": 0, "high": 100}
_STEP = 1.0
_POOL = {"pool": "gpu"}


class Churn:
    def __init__(self, cluster, random, scale):
        self._cluster, self._random, self._scale = cluster, random, scale
        self._serial = count()
        self._nodes, self._apps = [], deque()
        #: Every node that there ever was, and the replicas of every app.
        self.known_nodes, self.replicas = {}, {}
        #: Since when each node has been cordoned or gone.
        self.closed = {}

    def add_nodes(self):
        self._cluster.add(*(m.priority_class(*each) for each in PRIORITIES.items()))
        for _ in range(math.ceil(NODES * self._scale)):
            self._add_node()

    def add_apps(self):
        for _ in range(math.ceil(APPS * self._scale)):
            self._add_app()

    def run(self, stop):
        while True:
            started = time.monotonic()
            self._step()
            if stop.wait(started + _STEP / self._scale - time.monotonic()):
                break
        for kind, name in self._apps:
            if kind == "Job":  # One after another, they would keep the cluster busy for minutes.
                self._cluster.delete(kind, name)

    def _step(self):
        self._cluster.delete(*self._apps.popleft())
        self._add_app()
        node = self._random.choice(self._nodes)
        match self._random.randrange(10):
            case 0:
                self._nodes.remove(node)
                self._cluster.delete("Node", node)
                self.closed.setdefault(node, time.monotonic())
                self._add_node()
            case 1 | 2:
                cordon = self._random.random() < 0.1
                self.closed.pop(node, None)
                self._cluster.patch("Node", node, {"spec": {"unschedulable": cordon}})
                if cordon:
                    self.closed[node] = time.monotonic()

    def has_lost(self, nodes):
        return not nodes <= set(self._nodes)

    def _add_node(self):
        index = next(self._serial)
        gpus = {"gpu": 8, "labels": _POOL, "taints": [m.taint("pool", "gpu")]}
        node = workloads.node(index, **(gpus if self._random.random() < 0.2 else {}))
        self.known_nodes[node["metadata"]["name"]] = node
        self._nodes.append(self._cluster.create(node)["metadata"]["name"])

    def _add_app(self):
        random, name = self._random, f"app-{next(self._serial)}"
        port = {"containerPort": 80, "hostPort": random.randrange(8000, 8003)}
        size = {
            "cpu": f"{random.randrange(500, 10_000)}m",
            "memory": f"{random.randrange(1, 20)}Gi",
        }
        gpus = {"nodeSelector": _POOL, "tolerations": [m.toleration("pool")], **size}
        few, some, many = random.randrange(1, 3), random.randrange(2, 7), random.randrange(2, 21)
        gang = {"labels": {"app": name} | m.member_of(name, some)}
        kinds = [
            (4, m.deployment, many, size),
            (6, m.deployment, many, workloads.ha({"app": name}, 0) | size),
            (3, m.deployment, many, {"containers": [m.container(ports=[port], **size)]}),
            (2, m.deployment, many, {"gpu": random.choice([1, 1, 2]), **gpus}),
            (1, m.deployment, few, {"gpu": 8, **gpus}),
            (1, m.deployment, some, gang | size),
            (2, self._job, some, gang | {"gpu": random.choice([1, 2, 4]), **gpus}),
        ]
        ((_, build, self.replicas[name], fields),) = random.choices(kinds, [k[0] for k in kinds])
        scheduler = "berth" if "labels" in fields else random.choice(["berth", "berth", OTHER])
        priority = random.choice(["low", "low", "high"])
        manifest = build(
            name, self.replicas[name], scheduler=scheduler, priorityClassName=priority, **fields
        )
        self._cluster.add(manifest)
        self._apps.append((manifest["kind"], name))

    def _job(self, name, size, *, labels, **fields):
        runs = {RUN_SECONDS_ANNOTATION: str(self._random.randrange(20, 70))}
        job = m.job(name, size, annotations=runs, **fields)
        job["spec"]["template"]["metadata"]["labels"] = labels
        job["spec"]["backoffLimit"] = 1000  # A victim counts as a failure.
        return job
