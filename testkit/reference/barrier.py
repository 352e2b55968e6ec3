"""Waiting until kube-scheduler has seen every change.

It has one watch for each kind, and they are not ordered with each other. Each is ordered in
itself, so once a sentinel of some kind has arrived, all earlier changes of that kind have too.
The arrival of a node or a placed pod shows in the log. That of any other kind shows only in a
decision, so probe pods are sent until one is judged by the sentinel.
"""

import itertools
import time

from testkit.generate.workloads import CONTROLLERS

_NAME = "barrier"
_KEY = "example.com/barrier"
_PATIENCE = 120
# The API server's admission reads these, and the scheduler does not.
_UNWATCHED = {"RuntimeClass"}

#: For probes. One that a Service or a controller selects is rejected for a missing label.
PROFILE = {
    "schedulerName": _NAME,
    "plugins": {
        "filter": {
            "disabled": [{"name": "*"}],
            "enabled": [
                {"name": name}
                for name in ("PodTopologySpread", "InterPodAffinity", "NodeResourcesFit")
            ],
        }
    },
    "pluginConfig": [
        {
            "name": "PodTopologySpread",
            "args": {
                "defaultingType": "List",
                "defaultConstraints": [
                    {"topologyKey": "nowhere", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
                ],
            },
        }
    ],
}


def poll(read, what):
    """Return the first true value that `read` gives."""
    deadline = time.monotonic() + _PATIENCE
    while not (value := read()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
    return value


class Barrier:
    def __init__(self, client, log, judge):
        """`judge` takes a new pod, returns kube-scheduler's verdict on it, and deletes it."""
        self._client = client
        self._log = log
        self._judge = judge
        self._serial = itertools.count()
        self._probed_kinds = {
            "Namespace": self._wait_for_namespaces,
            "Service": self._wait_for_services,
            **dict.fromkeys(CONTROLLERS, self._wait_for_controllers),
        }
        client.create(_object("v1", "Namespace", _NAME))
        # Until it has listed everything, a sentinel that comes and goes would escape it.
        self._probe(lambda failure: True)
        # The sentinel for pods stays. It counts for nothing, being on no node.
        client.create(_pod(_NAME, nodeName="not-a-node"))
        log.wait_for("Add event for scheduled pod", pod=f"{_NAME}/{_NAME}")

    def wait(self, kinds):
        """Return once all changes so far to objects of these kinds have reached the scheduler."""
        probed = sorted(kinds - _UNWATCHED - {"Node", "Pod"})
        if probed or "Node" in kinds:
            # It is also the one node that probes can count on.
            node = self._unique_name()
            self._client.create(_object("v1", "Node", node, {_KEY: node}))
            for kind in probed:
                self._probed_kinds[kind](kind, self._unique_name())
            self._client.delete("Node", node)
            # Logged under the cache's lock, so that no later decision can still see the node.
            self._log.wait_for("Removed node from NodeTree", node=node)
        if "Pod" in kinds:
            mark = {"metadata": {"labels": {_KEY: self._unique_name()}}}
            self._client.patch("Pod", _NAME, mark, _NAME)
            self._log.wait_for("Update event for scheduled pod", pod=f"{_NAME}/{_NAME}")

    def _unique_name(self):
        return f"{_NAME}-{next(self._serial)}"

    def _wait_for_namespaces(self, kind, mark):
        # The first pod of a group passes its own affinity, if the term covers its namespace.
        self._client.patch(kind, _NAME, {"metadata": {"labels": {_KEY: mark}}})
        marked = {"matchLabels": {_KEY: mark}}
        term = {"topologyKey": _KEY, "labelSelector": marked, "namespaceSelector": marked}
        affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        self._probe(lambda failure: "Insufficient" in failure, {_KEY: mark}, affinity=affinity)

    def _wait_for_services(self, kind, mark):
        spec = {"clusterIP": "None", "selector": {_KEY: mark}}
        self._client.create(_object("v1", kind, mark) | {"spec": spec})
        self._probe(_is_selected, {_KEY: mark})
        self._client.delete(kind, mark, _NAME)

    def _wait_for_controllers(self, kind, mark):
        labels = {_KEY: mark}
        spec = {
            "selector": labels if kind == "ReplicationController" else {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": _pod(mark)["spec"]},
        }
        self._client.create(_object(CONTROLLERS[kind], kind, mark) | {"spec": spec})
        owner = {"apiVersion": CONTROLLERS[kind], "kind": kind, "name": mark, "uid": mark}
        self._probe(_is_selected, labels, [owner | {"controller": True}])
        self._client.delete(kind, mark, _NAME)

    def _probe(self, shows_sentinel, labels=None, owners=(), **spec):
        def attempt():
            pod = _pod(self._unique_name(), labels, schedulerName=_NAME, **spec)
            pod["metadata"]["ownerReferences"] = owners
            return shows_sentinel(self._judge(self._client.create(pod)).failure)

        poll(attempt, "a sentinel to reach kube-scheduler")


def _is_selected(failure):
    return "missing required label" in failure


def _object(api_version, kind, name, labels=None):
    metadata = {"name": name, "namespace": _NAME, "labels": labels}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _pod(name, labels=None, **spec):
    # It fits on no node, so that a probe leaves no trace.
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": "1M"}}}
    return _object("v1", "Pod", name, labels) | {"spec": {"containers": [container], **spec}}
