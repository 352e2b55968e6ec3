"""Deployments and nodes that come and go. No name is used twice, so whatever is kept shows."""

import time
from collections import deque
from itertools import count

from benchmarks import workloads
from tests.support import manifests as m

NODES = 200
#: They ask for a little more than the nodes have, so some pods always wait.
APPS = 150
PRIORITIES = {"low": 0, "high": 100}
_POOL = {"pool": "gpu"}


class Churn:
    def __init__(self, cluster, random):
        self._cluster, self._random = cluster, random
        self._serial = count()
        self._nodes, self._apps = [], deque()
        #: Every node that there ever was, and the replicas of every app.
        self.known_nodes, self.replicas = {}, {}
        #: Since when each node has been cordoned or gone.
        self.closed = {}

    def populate(self):
        self._cluster.add(*(m.priority_class(*each) for each in PRIORITIES.items()))
        for _ in range(NODES):
            self._add_node()
        for _ in range(APPS):
            self._add_app()

    def step(self):
        self._cluster.delete("Deployment", self._apps.popleft())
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
        size = {"cpu": f"{random.randrange(500, 8000)}m", "memory": f"{random.randrange(1, 20)}Gi"}
        gpus = {"nodeSelector": _POOL, "tolerations": [m.toleration("pool")]}
        fields = random.choice(
            [
                size,
                workloads.ha({"app": name}, 0) | size,
                workloads.ha({"app": name}, 0) | size,
                {"containers": [m.container(ports=[port], **size)]},
                {"gpu": random.choice([1, 1, 2]), **gpus, **size},
            ]
        )
        priority = random.choice(["low", "low", "high"])
        self.replicas[name] = random.randrange(2, 21)
        self._cluster.add(
            m.deployment(name, self.replicas[name], priorityClassName=priority, **fields)
        )
        self._apps.append(name)
