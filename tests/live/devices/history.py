"""Every write to pods and claims, in the order in which etcd took them, held to the oracle."""

import json

import urllib3

from scheduler.sandbox.control_plane import ADMIN
from testkit import devices as d
from testkit import manifests as m
from testkit.device_oracle import DeviceOracle, allocation_faults, leaks, overuse, pod_faults

_END = "end-of-history"


class History:
    """Begins on a cluster with no pods or claims. Slices and classes must not change meanwhile."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._start = cluster.request("GET", "/api/v1/nodes")["metadata"]["resourceVersion"]

    def check(self):
        """Assert that no device was ever overused, no pod ran without its own, and none leaks."""
        cluster, faults, bound, consumers = self._cluster, [], set(), {}
        kinds = "Node", "DeviceClass", "ResourceSlice"
        oracle = DeviceOracle(*(each for kind in kinds for each in cluster.list(kind)))
        events = [{"type": "ADDED", "object": each} for each in cluster.list("DeviceTaintRule")]
        events += (*self._until(m.pod(_END, scheduler="none")), *self._until(d.claim(_END)))
        for event in sorted(events, key=lambda e: int(e["object"]["metadata"]["resourceVersion"])):
            changed = event["object"]
            (oracle.delete if event["type"] == "DELETED" else oracle.update)(changed)
            if changed["kind"] == "ResourceClaim":
                faults += overuse(oracle)
                users = consumers.setdefault(d.uid_of(changed), set())
                users |= {each["uid"] for each in changed["status"].get("reservedFor", ())}
                running = (pod for pod in oracle.objects["Pod"].values() if _runs(pod))
                faults += (f for p in running if d.uid_of(p) in users for f in _faults(oracle, p))
            elif _runs(changed) and d.uid_of(changed) not in bound:
                bound.add(d.uid_of(changed))
                faults += _faults(oracle, changed)
                for claim in filter(_is_allocated, oracle.claims(changed) or ()):
                    faults += allocation_faults(oracle, claim, changed["spec"]["nodeName"])
        faults += leaks(oracle)
        assert not faults, "\n".join(dict.fromkeys(faults))

    def _until(self, marker):
        """Return the events of the marker's kind, up to a marker that is created now."""
        cluster, plane, events = self._cluster, self._cluster.plane, []
        uid = d.uid_of(cluster.create(marker))
        cluster.delete(marker["kind"], _END)
        path = cluster.path(marker["kind"], namespace=None)
        with urllib3.PoolManager(ca_certs=str(plane.ca_file), timeout=60) as pool:
            stream = pool.request(
                "GET",
                f"{plane.url}{path}?watch=true&resourceVersion={self._start}",
                headers={"Authorization": f"Bearer {plane.tokens[ADMIN]}"},
                preload_content=False,
            )
            for event in map(json.loads, stream):
                assert event["type"] != "ERROR", event
                if d.uid_of(event["object"]) == uid:
                    stream.close()
                    return events
                events.append(event)
        raise AssertionError("the watch ended early")


def _runs(pod):
    ended = "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] == "Succeeded"
    return pod["spec"].get("nodeName") and not ended


def _is_allocated(claim):
    return "allocation" in claim["status"]


def _faults(oracle, pod):
    name = "{namespace}/{name}".format_map(pod["metadata"])
    return [f"{name}: {fault}" for fault in pod_faults(oracle, pod, pod["spec"]["nodeName"])]
