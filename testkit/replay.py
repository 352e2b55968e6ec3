"""Plays operators and kubelets against a real API server, many side by side.

A script is a generator that creates what one operator would for a job of three pods with a GPU
each. Where the operator would wait, it yields a function that tells whether the wait is over.
"""

import itertools

from testkit import conventions as c
from testkit import manifests as m
from testkit.cluster import condition, eventually
from testkit.native_gangs import storable
from testkit.pod_groups import VOLCANO

SIZE = 3


class Run:
    """One script's namespace, and the nodes that only its pods select."""

    def __init__(self, cluster, name, script, route):
        """`route` gets a pod for the default scheduler, and returns it as admission would."""
        self.name, self.route, self._cluster = name, route, cluster
        #: Its own kind of GPU, since `minResources` is compared with what the whole cluster has.
        self.gpu = f"example.com/{name}"
        #: What the whole job asks for.
        self.total = {self.gpu: str(SIZE), "cpu": f"{100 * SIZE}m"}
        #: The stored pods, by name, as of the last `Replay.step`.
        self.pods = {}
        #: The manifests of the pods that should exist.
        self.wanted = {}
        self._serial = itertools.count()
        cluster.add(m.namespace(name))
        self._script, self._wait = script(self), lambda: True

    def advance(self):
        """Go on with the script until it has to wait, or ends."""
        while self._wait and self._wait():
            self._wait = next(self._script, None)

    def add_nodes(self, rack, count):
        for _ in range(count):
            labels = {"pool": self.name, c.RACK: f"{self.name}-{rack}"}
            name = f"{self.name}-{next(self._serial)}"
            self._cluster.add(m.node(name, allocatable={self.gpu: 1}, labels=labels))

    def add(self, manifest):
        manifest["metadata"]["namespace"] = self.name
        if manifest["kind"] == "Pod":
            self.wanted[manifest["metadata"]["name"]] = manifest
        return self._cluster.create(storable(manifest))

    def owner(self, api_version, kind, name="job"):
        """Return an operator's resource, for references to it. It is not stored."""
        metadata = {"name": name, "uid": f"{self.name}-{kind}-{name}"}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata}

    def pod(self, name, owner, *, annotations=None, within=None, gpu=1, **spec):
        """Return a pod for its nodes, with a GPU unless told otherwise."""
        spec = {"cpu": "100m", "restartPolicy": "Never", "namespace": self.name} | spec
        spec["requests"] = {self.gpu: gpu}
        selector = {"pool": self.name} | ({c.RACK: within} if within else {})
        pod = m.pod(name, metadata=m.owned_by(owner), nodeSelector=selector, **spec)
        return c.annotated(pod, annotations or {})

    def inqueue(self, group):
        def phase():
            return self._cluster.get(VOLCANO, group, self.name).get("status", {}).get("phase")

        return lambda: phase() not in (None, "", "Pending")

    def bound(self, name):
        return lambda: name in self.pods and self.pods[name]["spec"].get("nodeName")

    def running(self, *names):
        phases = (self.pods.get(name, {}).get("status", {}).get("phase") for name in names)
        return all(phase == "Running" for phase in phases)

    def rack_of(self, name):
        node = self._cluster.get("Node", self.pods[name]["spec"]["nodeName"])
        return node["metadata"]["labels"][c.RACK]

    @property
    def placements(self):
        return {name: pod["spec"].get("nodeName") for name, pod in self.pods.items()}

    @property
    def members(self):
        """The names of the pods that have a GPU, oldest first."""
        return [name for name, pod in self.wanted.items() if self.gpu in str(pod["spec"])]

    @property
    def lacks_room(self):
        """Whether Berth has tried the gang, and found no room."""
        reasons = [condition(pod, "PodScheduled").get("reason") for pod in self.pods.values()]
        return "Unschedulable" in reasons

    @property
    def started(self):
        """Whether the script has ended, and all its pods run."""
        return self._wait is None and self.running(*self.wanted)

    def replace_a_member(self):
        """Delete the newest member, and create its successor."""
        name = self.members[-1]
        old = self.wanted.pop(name)
        self._cluster.delete("Pod", name, self.name, grace=0)
        self.add(old | {"metadata": old["metadata"] | {"name": f"{name}x"}})

    def __str__(self):
        states = {
            name: pod["spec"].get("nodeName") or condition(pod, "PodScheduled").get("message")
            for name, pod in self.pods.items()
        }
        return f"{self.name}: {states}"


class Replay:
    """Several runs, and the kubelets that start their pods. Scripts begin at the first step."""

    def __init__(self, cluster, scripts, route):
        self._cluster = cluster
        self.runs = [Run(cluster, name, script, route) for name, script in scripts.items()]

    def step(self):
        pods = self._cluster.list("Pod", None)
        for run in self.runs:
            own = (pod for pod in pods if pod["metadata"]["namespace"] == run.name)
            run.pods = {pod["metadata"]["name"]: pod for pod in own}
            for name, pod in run.pods.items():
                if pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                    self._cluster.patch_status("Pod", name, {"phase": "Running"}, run.name)
            run.advance()

    def until(self, holds):
        """Step until `holds` is true of every run."""

        def of_all():
            self.step()
            behind = [str(run) for run in self.runs if not holds(run)]
            assert not behind, "\n".join(behind)
            return True

        eventually(of_all, interval=0.2)
