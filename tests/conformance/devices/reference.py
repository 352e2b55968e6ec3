"""A kube-scheduler with every gate of Dynamic Resource Allocation on, that may write nothing."""

import itertools
from contextlib import contextmanager

from scheduler.sandbox.control_plane import DRA_GATES, ControlPlane
from testkit import devices as d
from testkit import manifests as m
from testkit.generate.hardware import TAINT_KEYS
from testkit.reference import barrier
from testkit.reference.kube_scheduler import Reference, kube_scheduler
from testkit.reference.verdict import Verdict, first_sentence

_USER = "alice"
_NAME = "sentinel"
_KINDS = {"DeviceClass", "DeviceTaintRule", "ResourceClaim", "ResourceSlice"}
_RACING = {"DeviceClass", "DeviceTaintRule", "ResourceSlice"}
_NO_PREEMPTION = {"postFilter": {"disabled": [{"name": "*"}]}}
_FILTERS = [{"name": "NodeAffinity"}, {"name": "DynamicResources"}]
_DEVICES_ONLY = {"filter": {"disabled": [{"name": "*"}], "enabled": _FILTERS}}


@contextmanager
def running_device_reference(configuration):
    probes = {"schedulerName": _NAME, "plugins": _DEVICES_ONLY}
    profiles = [
        profile | {"plugins": profile.get("plugins", {}) | _NO_PREEMPTION}
        for profile in (*configuration["profiles"], barrier.PROFILE, probes)
    ]
    with ControlPlane() as plane:
        plane.client.create(m.cluster_role("reader", ("*", "*", "get list watch")))
        plane.client.create(m.cluster_role_binding("reader", _USER))
        # It has room for no pod, but the probes' profile does not look.
        node = plane.client.create(m.node(_NAME, pods=0))
        with kube_scheduler(
            plane,
            configuration | {"profiles": profiles},
            user=_USER,
            logging=["default_binder=3"],
            gates_on=DRA_GATES,
        ) as log:
            yield DeviceReference(plane.client, log, [node])


class DeviceReference(Reference):
    def __init__(self, client, log, furniture):
        super().__init__(client, log)
        self.furniture = furniture
        self._serial = itertools.count()

    def apply(self, change):
        # kube-scheduler works out a slice's taints whenever one of three watches has news, and
        # nothing keeps the result of an earlier change from being stored last.
        racing = _RACING - {change.kind}
        if change.kind in _RACING and self._unsettled_kinds & racing:
            self._wait_for_devices()
            self._unsettled_kinds -= _KINDS
        # A pod waits for its own claims, and other unallocated ones count for nothing.
        is_own_claim = (
            change.kind == "ResourceClaim" and "finalizers" not in change.manifest["metadata"]
        )
        return self._send(change) if is_own_claim else super().apply(change)

    def _settle(self, kinds):
        super()._settle(kinds - _KINDS)
        if kinds & _KINDS:
            self._wait_for_devices()

    def _wait_for_devices(self):
        """A probe fits once a new class, slice and claim have come, and then until a rule has."""
        mark = f"{_NAME}-{next(self._serial)}"
        own = f"{mark}.example.com"
        # Generated rules may select the device too.
        tolerations = [m.toleration(key) for key in TAINT_KEYS]
        sentinels = [
            d.device_class(mark, f"device.driver == '{own}'"),
            d.resource_slice(_NAME, d.device(mark), driver=own),
            d.claim(mark, d.request(device_class=mark, tolerations=tolerations)),
        ]
        rule = d.taint_rule(mark, m.taint(_NAME), driver=own)
        for new, fits in ((sentinels, True), ([rule], False)):
            for manifest in new:
                self._client.create(manifest)
            barrier.poll(lambda fits=fits: self._fits(mark) == fits, "a sentinel device")
        for manifest in (*sentinels, rule):
            self._client.delete(manifest["kind"], manifest["metadata"]["name"])

    def _fits(self, claim):
        name = f"probe-{next(self._serial)}"
        probe = d.pod(name, claim, scheduler=_NAME, nodeSelector={m.HOSTNAME: _NAME})
        return bool(self._judge(self._client.create(probe)).feasible)

    def _read_verdict(self, pod):
        nodes, entries = set(), self._log.entries()
        while True:
            message, fields = next(entries)
            if fields.get("pod") != pod:
                continue
            match message:
                case (
                    "Calculated node's final score for pod"
                    | "Attempting to bind pod to node"
                    | "Plugin failed"
                ) if "node" in fields:
                    nodes.add(fields["node"])
                case "Unable to schedule pod; no fit; waiting":
                    return Verdict(failure=first_sentence(fields["err"]))
                case "Error scheduling pod; retrying" if nodes:
                    return Verdict(frozenset(nodes))
                case "Error scheduling pod; retrying":
                    return Verdict(error=True, failure=fields.get("err", ""))
