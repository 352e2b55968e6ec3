"""The barrier for storage objects and disruption budgets.

The arrival of a claim or a volume shows in the log. Every other kind has a sentinel that is either
on or off: it is switched, and probe pods are sent until one is judged by its new state.
"""

import itertools
from typing import NamedTuple

from testkit import volumes as build
from testkit.reference.barrier import poll

_NAME = "sentinel"
_LABELS = {"example.com/sentinel": "yes"}
_ABOVE_ALL = 2**31 - 2
_LOGGED = ("PersistentVolume", "PersistentVolumeClaim")

_FILTERS = ("NodeAffinity", "NodeVolumeLimits", "VolumeBinding", "NodeResourcesFit")
PROFILE = {
    "schedulerName": _NAME,
    "plugins": {
        "filter": {"disabled": [{"name": "*"}], "enabled": [{"name": name} for name in _FILTERS]}
    },
}


class _Switch(NamedTuple):
    sentinel: dict
    #: What a probe's verdict has while the sentinel exists, or else while it does not.
    sign: str
    while_present: bool = True


def _driver(kind):
    return f"{kind.lower()}.{_NAME}"


def _csi_node(*kinds):
    """Room for one volume of the attachments' driver, and for none of the others."""
    limits = {_driver("VolumeAttachment"): 1} | dict.fromkeys(map(_driver, kinds), 0)
    drivers = [{"name": d, "nodeID": _NAME, "allocatable": {"count": n}} for d, n in limits.items()]
    return build.csi_node(_NAME) | {"spec": {"drivers": drivers}}


def _class(kind):
    return build.storage_class(_driver(kind), _driver(kind))


def _pod(name, labels=None, **spec):
    metadata = {"name": name, "namespace": _NAME, "labels": labels}
    spec["containers"] = [{"name": "main", "image": "none"}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


_BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": _NAME, "namespace": _NAME},
    "spec": {"selector": {"matchLabels": _LABELS}},
}
_CAPACITY = build.capacity(_NAME, _driver("CSIStorageCapacity"), "1Ti", {})
_SWITCHES = {
    "StorageClass": _Switch(_class("StorageClass"), "unbound immediate", while_present=False),
    "CSIDriver": _Switch(build.csi_driver(_driver("CSIDriver")), "enough free storage"),
    "CSIStorageCapacity": _Switch(_CAPACITY, "enough free storage", while_present=False),
    "CSINode": _Switch(_csi_node("CSINode"), "max volume count"),
    "VolumeAttachment": _Switch(
        build.attachment(_NAME, _NAME, _driver("VolumeAttachment")), "max volume count"
    ),
    # It protects the lesser of the node's two pods, so that the greater is the victim.
    "PodDisruptionBudget": _Switch(_BUDGET, f"{_NAME}/greater"),
}
KINDS = {*_LOGGED, *_SWITCHES}


def furnish(client):
    """Create what probes rely on. Return the objects that bear on other pods' verdicts too."""
    for kind in _SWITCHES.keys() - {"PodDisruptionBudget", "StorageClass"}:
        client.create(_class(kind))
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": _NAME, "labels": _LABELS}}
    visible = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _NAME}},
        node | {"status": {"allocatable": {"pods": "2"}}},
        _pod("lesser", _LABELS, nodeName=_NAME, priority=_ABOVE_ALL - 1),
        _pod("greater", nodeName=_NAME, priority=_ABOVE_ALL),
    ]
    stored = [client.create(manifest) for manifest in visible]
    for manifest in (
        _csi_node(),
        build.csi_driver(_driver("CSIStorageCapacity")),
        build.volume(_NAME, _NAME),
        *(build.claim(name, name, namespace=_NAME) for name in (_NAME, *map(_driver, _SWITCHES))),
    ):
        client.create(manifest)
    return stored


class Sentinels:
    def __init__(self, client, log, judge):
        """`furnish` must have run before kube-scheduler started. `judge` is as for `Barrier`."""
        self._client = client
        self._log = log
        self._judge = judge
        self._serial = itertools.count()
        self._present = set()

    def wait(self, kinds):
        """Return once all changes so far to objects of these kinds have reached the scheduler."""
        for kind in sorted(kinds):
            if kind in _LOGGED:
                self._wait_for_assume_cache(kind)
            else:
                self._switch(kind)
                poll(lambda kind=kind: self._is_seen(kind), f"the sentinel {kind}")

    def _wait_for_assume_cache(self, kind):
        """That cache is fed by the informer, so it is the later of the two."""
        mark = f"mark-{next(self._serial)}-set"
        self._client.patch(kind, _NAME, {"metadata": {"labels": {_NAME: mark}}}, _NAME)
        self._log.wait_for_text("Adding object to assume cache", mark)

    def _switch(self, kind):
        self._present ^= {kind}
        sentinel, present = _SWITCHES[kind].sentinel, kind in self._present
        metadata = sentinel["metadata"]
        if kind == "CSINode":
            # The attachments' probes need it to stay.
            spec = (sentinel if present else _csi_node())["spec"]
            self._client.patch(kind, _NAME, {"spec": spec})
        elif present:
            self._client.create(sentinel)
        else:
            self._client.delete(kind, metadata["name"], metadata.get("namespace"))

    def _is_seen(self, kind):
        probe = _pod(f"probe-{next(self._serial)}", schedulerName=_NAME, nodeSelector=_LABELS)
        if kind == "PodDisruptionBudget":
            probe["spec"]["priority"] = _ABOVE_ALL + 1
        else:
            probe["spec"]["volumes"] = build.mounts(_driver(kind))
        verdict = self._judge(self._client.create(probe))
        _, sign, while_present = _SWITCHES[kind]
        shown = sign in verdict.failure or sign in verdict.victims
        return (shown == while_present) == (kind in self._present)
