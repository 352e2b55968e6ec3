"""A kube-scheduler that preempts and binds volumes, but is allowed to write nothing.

It makes each decision in full and logs it. The first write is then refused, and it undoes what it
had assumed before it logs the failure. So no question leaves a trace for the next.
"""

from collections import defaultdict
from contextlib import contextmanager

from scheduler.sandbox.control_plane import ControlPlane
from testkit import manifests as m
from testkit.reference import barrier
from testkit.reference.kube_scheduler import Reference, kube_scheduler
from testkit.reference.verdict import Verdict, first_sentence
from tests.conformance import sentinels

_USER = "alice"
# Pods then state their priorities, and no finalizer waits for a controller.
_ADMISSION = "--disable-admission-plugins=Priority,StorageObjectInUseProtection"
_LOGGING = (
    "binder=4",
    "default_binder=3",
    "assume_cache=10",
    "preemption=2",
    "default_preemption=5",
)


@contextmanager
def running_read_only_reference(configuration):
    with ControlPlane(api_server_flags=[_ADMISSION]) as plane:
        plane.client.create(m.cluster_role("reader", ("*", "*", "get list watch")))
        plane.client.create(m.cluster_role_binding("reader", _USER))
        furniture = sentinels.furnish(plane.client)
        profiles = [*configuration["profiles"], barrier.PROFILE, sentinels.PROFILE]
        with kube_scheduler(
            plane,
            configuration | {"profiles": profiles},
            user=_USER,
            logging=_LOGGING,
            # Otherwise a refused eviction has the preemptor tried again at once.
            gates_off=["SchedulerAsyncPreemption"],
        ) as log:
            yield ReadOnlyReference(plane.client, log, furniture)


class ReadOnlyReference(Reference):
    def __init__(self, client, log, furniture):
        super().__init__(client, log)
        self.furniture = furniture
        self._sentinels = sentinels.Sentinels(client, log, self._judge)

    def _settle(self, kinds):
        super()._settle(kinds - sentinels.KINDS)
        self._sentinels.wait(kinds & sentinels.KINDS)

    def _read_verdict(self, pod):
        scores, candidates, node = defaultdict(dict), defaultdict(set), ""
        entries = self._log.entries()
        while True:
            message, fields = next(entries)
            if message == "Pod is a potential preemption victim on node":
                candidates[fields["node"]].add(fields["pod"])
            if fields.get("pod") != pod:
                continue
            match message:
                case "Plugin scored node for pod":
                    scores[fields["node"]][fields["plugin"]] = int(fields["score"])
                case (
                    "AssumePodVolumes"
                    | "Attempting to bind pod to node"
                    | "the target node for the preemption is determined"
                ):
                    node = fields["node"]
                case "Unable to schedule pod; no fit; waiting":
                    assert bool(node) == bool(candidates), f"misread the log: {pod}"
                    return Verdict(
                        failure=first_sentence(fields["err"]),
                        nominated=node,
                        candidates={name: frozenset(pods) for name, pods in candidates.items()},
                    )
                case "Error scheduling pod; retrying" if node:
                    assert "forbidden" in fields["err"], fields["err"]
                    return Verdict(frozenset(scores or [node]), dict(scores))
                case "Error scheduling pod; retrying":
                    return Verdict(error=True)
