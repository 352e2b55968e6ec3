"""Finds the gangs that stay in part, from the pods' events alone."""

import time
from dataclasses import dataclass, field

from testkit import manifests as m
from testkit.cluster import condition
from testkit.oracle import labels

#: Seconds without a member's coming or going. A failover in mid-Binding takes half as long.
_STAYS = 45


@dataclass
class _Gang:
    min_member: int
    running: set = field(default_factory=set)
    succeeded: set = field(default_factory=set)
    changed: float = 0.0
    #: Whether a scheduler has bound a member. One that was created on its node does not count.
    started: bool = False
    #: Whether it is in part through none of Berth's doing.
    excused: bool = False


class Gangs:
    def __init__(self, node_is_gone, clock=time.monotonic):
        #: A sentence for each, by namespace and name.
        self.in_part = {}
        self.started = 0
        self._gangs = {}
        self._node_is_gone, self._clock = node_is_gone, clock

    def see(self, event, pod):
        """For a pod that has a node."""
        if m.GROUP not in labels(pod):
            return
        metadata, phase = pod["metadata"], pod["status"].get("phase")
        key, uid = f"{metadata['namespace']}/{labels(pod)[m.GROUP]}", metadata["uid"]
        gang = self._gangs.setdefault(key, _Gang(int(labels(pod)["berth/min-member"])))
        going = event == "DELETED" or "deletionTimestamp" in metadata
        runs = not going and phase not in ("Succeeded", "Failed")
        if runs == (uid in gang.running):
            return
        self._check(key, gang)
        gang.changed = self._clock()
        if runs:
            gang.running.add(uid)
            if event != "ADDED" and not gang.started:
                gang.started = True
                self.started += 1
        else:
            gang.running.remove(uid)
            if phase == "Succeeded" and not going:
                gang.succeeded.add(uid)
            gang.excused |= self._lost_to_another(pod)
        if not gang.running or len(gang.running) >= gang.min_member:
            gang.excused = False

    def check(self):
        for key, gang in list(self._gangs.items()):
            self._check(key, gang)

    def _check(self, key, gang):
        short = len(gang.running) + len(gang.succeeded) < gang.min_member
        stays = gang.running and self._clock() - gang.changed > _STAYS
        if short and stays and gang.started and not gang.excused:
            self.in_part[key] = f"gang {key} ran with {len(gang.running)} of {gang.min_member}"

    def _lost_to_another(self, pod):
        """A node's deletion, and kube-scheduler's preemption, know nothing of gangs."""
        message = condition(pod, "DisruptionTarget").get("message", "")
        return message.startswith("default-scheduler") or self._node_is_gone(
            pod["spec"]["nodeName"]
        )
