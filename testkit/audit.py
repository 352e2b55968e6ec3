"""An independent record of every bind, replayed against the oracle."""

import json
import threading
import time

import urllib3

from scheduler.sandbox.control_plane import ADMIN
from testkit.cluster import eventually
from testkit.oracle import Oracle


class Audit:
    """Follows pods straight from the API server. The nodes must stay as they are meanwhile."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._nodes = {node["metadata"]["name"]: node for node in cluster.list("Node")}
        self._history = []

    def binds(self):
        return sum(1 for _ in self._replay(Oracle()))

    def __enter__(self):
        self._version = self._cluster.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
        self._done = False
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done = True
        self._thread.join()

    def _follow(self):
        plane = self._cluster.plane
        pool = urllib3.PoolManager(ca_certs=str(plane.ca_file), retries=False)
        headers = {"Authorization": f"Bearer {plane.tokens[ADMIN]}"}
        while not self._done:
            query = f"watch=true&timeoutSeconds=1&resourceVersion={self._version}"
            try:
                url = f"{plane.url}/api/v1/pods?{query}"
                for line in pool.request("GET", url, headers=headers, preload_content=False):
                    self._take(json.loads(line))
            except (urllib3.exceptions.HTTPError, OSError, ValueError):
                time.sleep(0.1)

    def _take(self, event):
        if event.get("type") in ("ADDED", "MODIFIED", "DELETED"):
            self._history.append(event)
            self._version = event["object"]["metadata"]["resourceVersion"]
        elif event.get("object", event).get("code") == 410:
            self._bridge_the_gap()

    def _bridge_the_gap(self):
        """A restarted API server has no history. A bound pod's version still tells the order."""
        listing = self._cluster.request("GET", "/api/v1/pods")
        pods = sorted(listing["items"], key=lambda pod: int(pod["metadata"]["resourceVersion"]))
        known = {event["object"]["metadata"]["uid"]: event["object"] for event in self._history}
        alive = {pod["metadata"]["uid"] for pod in pods}
        self._history += [{"type": "DELETED", "object": known[uid]} for uid in known.keys() - alive]
        self._history += [{"type": "MODIFIED", "object": pod} for pod in pods]
        self._version = listing["metadata"]["resourceVersion"]

    def _replay(self, oracle):
        """Yield each pod as it is bound, while `oracle` holds the cluster just before that."""
        for event in tuple(self._history):
            pod = event["object"]
            uid = pod["metadata"]["uid"]
            if event["type"] == "DELETED":
                oracle.pods.pop(uid, None)
            elif pod["spec"].get("nodeName"):
                if uid not in oracle.pods:
                    yield pod
                oracle.pods[uid] = pod

    def check(self):
        """Wait until no pod that fits is waiting, then hold every bind to the rules of its time."""

        def at_rest():
            pods = self._cluster.list("Pod", None)
            placed = {p["metadata"]["uid"]: p for p in pods if p["spec"].get("nodeName")}
            now = Oracle(self._nodes, placed)
            waiting = {json.dumps(p["spec"]): p for p in pods if not p["spec"].get("nodeName")}
            assert [p["metadata"]["name"] for p in waiting.values() if now.feasible(p)] == []
            assert placed.keys() <= {p["metadata"]["uid"] for p in self._replay(Oracle())}
            return True

        eventually(at_rest, timeout=120, interval=0.3)
        oracle = Oracle(self._nodes)
        broken = [
            (pod["metadata"]["name"], rule)
            for pod in self._replay(oracle)
            for rule in oracle.broken_rules(pod, pod["spec"]["nodeName"])
        ]
        assert broken == []
