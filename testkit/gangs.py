"""Shorthands for gangs on a `Rig`."""

import math

from scheduler.engine.instructions import Bind, Evict, MarkUnschedulable
from scheduler.model.groups import GroupKey
from testkit import manifests as m


def key_of(name, api="scheduling.x-k8s.io"):
    return GroupKey("default", name, api)


def nodes(count, **fields):
    return [m.node(f"n{index}", **fields) for index in range(count)]


def gang(name, count, min_member=None, **spec):
    """Without `min_member`, its members need a PodGroup."""
    return [
        m.pod(f"{name}-{i}", labels=m.member_of(name, min_member), **spec) for i in range(count)
    ]


def job(name, **spec):
    """A pod that can end, which is what a reservation waits for."""
    return m.pod(name, restartPolicy="Never", **spec)


def holder(rig, after=0.0):
    """The name of the gang or pod that reserves, once all that is ready is decided."""
    rig.step(after)
    return next((each.request.name for each in rig.engine.gangs.reservations.current), None)


def placed(rig, after=0.0):
    return {bind.pod.name: bind.node_name for bind in _step(rig, after, Bind)}


def reasons(rig, after=0.0):
    return {mark.pod.name: mark.reason for mark in _step(rig, after, MarkUnschedulable)}


def victims(rig, after=0.0):
    return {victim.name for order in _step(rig, after, Evict) for victim in order.victims}


def _step(rig, after, kind):
    rig.now += after
    return [each for each in rig.engine.step(math.inf) if isinstance(each, kind)]
