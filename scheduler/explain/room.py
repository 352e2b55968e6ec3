"""The particulars of resources and host ports."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from scheduler.diagnosis.quantities import spell_amount
from scheduler.diagnosis.typos import typos_for
from scheduler.explain.blocker import (
    Blocker,
    Distance,
    Rows,
    has,
    holders,
    naming_those_near,
    prefixed,
)
from scheduler.framework.filter import Filter
from scheduler.model.pod import ANY_ADDRESS, Pod
from scheduler.model.resources import PODS, Requests
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask, Vector


def node_resources_fit(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    cluster = plugin.cluster
    full = next(iter(plugin.filter(pod))).mask
    limit = partial(_pod_limit, cluster.resources[PODS].allocatable)
    yield Blocker("too many pods", "too many pods", full, found=limit)
    for name, need in pod.spec.requests.actual:
        alone = replace(pod, spec=replace(pod.spec, requests=Requests(((name, need),))))
        # After the count of pods comes the resource, unless the profile ignores it.
        for rejection in list(plugin.filter(alone))[1:]:
            if rejection.mask is not None:
                yield from _shortfall(cluster, pod, name, need, rejection.mask)


def _pod_limit(allocatable: Vector, rows: Rows) -> str:
    return f"{has(rows)} a limit of {_span(PODS, allocatable[list(rows)])}"


def _shortfall(cluster: Cluster, pod: Pod, name: str, need: int, short: Mask) -> Iterator[Blocker]:
    allocatable = cluster.resources[name].allocatable
    held = sum(cluster.nominations.held_against(pod.spec.priority, name), np.zeros(len(short)))
    free = cluster.resources[name].free - held
    rule = f"insufficient {name} (needs {spell_amount(name, need)})"

    def for_now(rows: Rows) -> str:
        most = free[list(rows)].max()
        kept = ", with room kept for nominated pods" if held[list(rows)].any() else ""
        best = "" if free[list(rows)].min() == most else "at best "
        amounts = (
            f"{spell_amount(name, max(most, 0))} free, {spell_amount(name, need - most)} short"
        )
        return f"{best}{amounts}{kept}"

    def for_good(rows: Rows) -> str:
        return f"too small even if empty, {has(rows)} {_span(name, allocatable[list(rows)])}"

    def none(rows: Rows) -> str:
        offered = dict(cluster.nodes.by_row[rows[0]].allocatable)
        alike = [] if cluster.resources[name].nodes else typos_for(name, offered)
        return f"{has(rows)} none" + (f", but {alike[0]}" if alike else "")

    # Among nodes that are blocked alike, the one that lacks least is the nearest.
    lacking = np.clip(1 - free / need, 0, 1)
    could = allocatable >= need
    yield Blocker(f"insufficient {name}", rule, short & could, Distance.PASSING + lacking, for_now)
    cause, far = f"needs more {name} than the node has", Distance.UNSUITED + 1 - allocatable / need
    yield Blocker(cause, rule, short & ~could & (allocatable > 0), far, for_good)
    yield Blocker(f"no {name}", rule, short & (allocatable <= 0), far, none)


def _span(name: str, amounts: Vector) -> str:
    least, most = (spell_amount(name, amount) for amount in (amounts.min(), amounts.max()))
    return least if least == most else f"{least} to {most}"


def node_ports(plugin: Filter, pod: Pod) -> Iterator[Blocker]:
    cluster = plugin.cluster
    for port in pod.spec.host_ports:
        rejections = list(plugin.filter(replace(pod, spec=replace(pod.spec, host_ports=(port,)))))
        taken = np.logical_or.reduce([r.mask for r in rejections if r.mask is not None])
        users = naming_those_near(cluster, (p for r in rejections for p in holders(cluster, r)))
        address = "" if port.address == ANY_ADDRESS else f"{port.address}:"
        rule = f"host port {address}{port.port}/{port.protocol} is taken"
        yield Blocker(rule, rule, taken, found=prefixed("held by ", users))
