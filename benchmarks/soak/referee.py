"""Holds every Binding to the tests' oracle, in the order in which the API server stored them."""

import math
import time
from collections import Counter, defaultdict
from contextlib import aclosing, suppress

import msgspec
import uvloop

from benchmarks.side_by_side.api import PODS, connect
from benchmarks.soak.churn import PRIORITIES
from scheduler.kube.errors import ApiError
from tests.support import manifests as m
from tests.support.cluster import condition
from tests.support.oracle import Oracle, labels

#: Seconds that a decision may take to reach the referee.
_IN_FLIGHT = 15


class Referee:
    def __init__(self, churn):
        self.bindings = 0
        self.victims = set()
        self.faults = []
        self.last_change = time.monotonic()
        self.spreads_checked = 0
        self._churn = churn
        self._on_node = defaultdict(dict)
        self._zones = defaultdict(Counter)
        #: Apps that lost a pod, whose spread may since be anything.
        self._disturbed = set()

    def watch(self, kubeconfig):
        """Run until the API server is gone."""
        with suppress(ApiError):
            uvloop.run(self._watch(kubeconfig))

    async def _watch(self, kubeconfig):
        query = {"watch": "true", "resourceVersion": "0"}
        async with connect(kubeconfig) as client:
            while True:
                async with aclosing(client.stream(PODS, query, silence=3600)) as batches:
                    async for lines in batches:
                        for event in map(msgspec.json.decode, filter(None, lines)):
                            pod = event["object"]
                            query["resourceVersion"] = pod["metadata"]["resourceVersion"]
                            self._see(pod, gone=event["type"] == "DELETED")

    def _see(self, pod, gone):
        self.last_change = time.monotonic()
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        if not node:
            return
        if condition(pod, "DisruptionTarget").get("reason") == "PreemptionByScheduler":
            self.victims.add(uid)
            if pod["spec"]["priority"] == max(PRIORITIES.values()):
                self._fault(pod, "preempted at the highest priority")
        if gone or "deletionTimestamp" in pod["metadata"]:
            self._disturbed.add(labels(pod)["app"])
        if gone or pod["status"].get("phase") == "Failed":
            self._on_node[node].pop(uid, None)
        elif uid not in self._on_node[node]:
            self._judge(pod, node)
            self._on_node[node][uid] = pod

    def _judge(self, pod, node):
        self.bindings += 1
        nodes, app = self._churn.known_nodes, labels(pod)["app"]
        for rule in Oracle({node: nodes[node]}, self._on_node[node]).broken_rules(pod, node):
            self._fault(pod, rule)
        if time.monotonic() - self._churn.closed.get(node, math.inf) > _IN_FLIGHT:
            self._fault(pod, "the node is cordoned or gone")
        # Bindings are sent side by side, so a spread need hold only once the last has landed.
        zones = self._zones[app]
        zones[labels(nodes[node])[m.ZONE]] += 1
        whole = zones.total() == self._churn.replicas[app] and app not in self._disturbed
        if whole and "topologySpreadConstraints" in pod["spec"]:
            self.spreads_checked += 1
            counts = [zones[zone] for zone in {labels(n)[m.ZONE] for n in list(nodes.values())}]
            if max(counts) - min(counts) > 1 and not self._churn.has_lost(self._homes(app)):
                self._fault(pod, f"spread over zones as {counts}")

    def _homes(self, app):
        pods = (pod for on_node in self._on_node.values() for pod in on_node.values())
        return {pod["spec"]["nodeName"] for pod in pods if labels(pod)["app"] == app}

    def _fault(self, pod, what):
        self.faults.append(f"{pod['metadata']['name']} on {pod['spec']['nodeName']}: {what}")


def left_waiting(cluster):
    """The pods that have no node, and those of them that would fit on one, if need be by force."""
    nodes = {node["metadata"]["name"]: node for node in cluster.list("Node")}
    pods = cluster.list("Pod")
    placed = {pod["metadata"]["uid"]: pod for pod in pods if pod["spec"].get("nodeName")}
    waiting = [pod for pod in pods if pod["metadata"]["uid"] not in placed]
    one_an_app = {labels(pod)["app"]: pod for pod in waiting}
    fits = {app for app, pod in one_an_app.items() if _fits(pod, nodes, placed)}
    return waiting, [pod for pod in waiting if labels(pod)["app"] in fits]


def _fits(pod, nodes, placed):
    def without_victims(node):
        return {
            uid: other
            for uid, other in placed.items()
            if other["spec"]["nodeName"] != node
            or other["spec"]["priority"] >= pod["spec"]["priority"]
        }

    return any(not any(Oracle(nodes, without_victims(n)).broken_rules(pod, n)) for n in nodes)
