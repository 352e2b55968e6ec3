"""Changes to what a pod requests: a resource's name, its unit, or its amount."""

from bisect import bisect_right
from collections.abc import Callable, Container, Iterator, Mapping
from copy import deepcopy
from functools import partial

import numpy as np

from scheduler.diagnosis.devices.supply import offered, served_on
from scheduler.diagnosis.typos import typos_for
from scheduler.explain.fixes.change import Change, Cost, Edit, in_turn, put
from scheduler.explain.fixes.context import Candidate
from scheduler.framework.filter import PLENTY
from scheduler.manifests.limit_ranges import apply_defaults
from scheduler.model.amounts import in_bytes, spell_amount
from scheduler.model.quantity import parse_milli
from scheduler.model.resources import CPU, MEMORY, PODS, default_requests_to_limits, is_extended
from scheduler.plugins.dynamic_resources.facts import CannotAllocate
from scheduler.plugins.node_affinity import Unselected
from scheduler.plugins.node_resources_fit import Shortage
from scheduler.plugins.quota.facts import PastLimit
from scheduler.plugins.taint_toleration import UntoleratedTaint
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import containers_of, dig
from scheduler.snapshot.view import pod_of
from scheduler.state.vectors import Mask, Vector

_MIB, _GIB = 2**20, 2**30
#: No program that uses a hundred cores has less memory than this for each.
_LEAST_PER_CORE = 256 * _MIB
#: Arbitrary: how many times as much as a corrected request the running replicas may have.
_MOST_GROWTH = 4


def propose(candidate: Candidate) -> Iterator[Change]:
    """Yield changes that correct a request's name or unit, or lower it."""
    yield from _fewer_devices(candidate)
    yield from _under_limits(candidate)
    short = candidate.rejected_for(Shortage)
    if not short.any():
        return
    for name, _ in candidate.pod.spec.requests.actual:
        for meant in typos_for(name, candidate.context.resources):
            summary = f"correct the resource {name} to {meant}"
            yield Change(summary, Cost.TYPO, _renaming(name, meant))
        yield from _wrong_unit(candidate, name)
    yield from _lower(candidate, candidate.nearest(short) & candidate.with_devices)


def _fewer_devices(candidate: Candidate) -> Iterator[Change]:
    """Yield a change that lowers a resource which a class serves to the most that a node has."""
    cluster, lacking = candidate.cluster, candidate.rejected_for(CannotAllocate)
    for name, asked in candidate.pod.spec.requests.actual if lacking.any() else ():
        if (served := lacking & served_on(cluster, name)).any():
            has = offered(cluster, name)
            if has.max() < asked:
                yield from _lower(candidate, candidate.nearest(served & (has > 0)), {name: has})


def _under_limits(candidate: Candidate) -> Iterator[Change]:
    """Yield a change that lowers requests to what its Queue's limits, and a node, have left."""
    if not (barred := candidate.rejected_for(PastLimit)).any():
        return
    left: dict[str, Vector] = {}
    for fact, mask in candidate.facts(PastLimit):
        room = left.get(fact.resource, _free(candidate, fact.resource))
        left[fact.resource] = np.where(mask, np.minimum(room, fact.limit - fact.used), room)
    yield from _lower(candidate, candidate.nearest(barred), left)


def _wrong_unit(candidate: Candidate, name: str) -> Iterator[Change]:
    """Yield corrections such as `cpu: 500` to `500m`, and `512Gi` to `512Mi`."""
    selected = candidate.cluster.nodes.selected_by(candidate.pod.spec)
    sizes = candidate.cluster.resources[name].allocatable
    largest = sizes[selected].max() if selected.any() else sizes.max()
    devices = any(is_extended(each) for each, _ in candidate.pod.spec.requests.actual)
    holders = _holders(candidate.spec)
    for amount in sorted({_asked(holder, name) for holder in holders}):
        own = [holder for holder in holders if _asked(holder, name) == amount]
        if not all(_has_the_wrong_unit(holder, name, devices=devices) for holder in own):
            continue
        meant = amount // (1000 if name == CPU else 1024)
        # A replica that runs with much more shows that the amount was raised on purpose.
        running = (pod.spec.requests.of_resource(name) for pod in candidate.context.replicas)
        if amount > largest > 0 and max(running, default=0) <= _MOST_GROWTH * meant:
            was, now = spell_amount(name, amount), spell_amount(name, meant)
            limited = any(name in (dig(holder, "resources", "limits") or {}) for holder in own)
            summary = f"correct the {name} request{' and limit' * limited} from {was} to {now}"
            yield Change(summary, Cost.TYPO, _resizing(name, {amount: meant}.get))


def _has_the_wrong_unit(holder: Json, name: str, *, devices: bool) -> bool:
    """Whether the rest of a container shows that it was meant to ask for a thousandth as much.

    Large pods exist, and to cut one so is the worst of fixes. So memory is a typo only beside a
    quarter of a core, cores only beside far too little memory, and neither under a higher limit.
    """
    amount, limits = _asked(holder, name), dig(holder, "resources", "limits") or {}
    if name in limits and _amount(name, limits[name]) != amount:
        return False
    cpu, memory = _asked(holder, CPU), _asked(holder, MEMORY)
    if name == CPU:
        # The largest machines have a few hundred cores, and accelerators come with many of them.
        fewest = 250_000 if devices and not memory else 100_000
        return cpu >= fewest and not cpu % 50_000 and memory < cpu / 1000 * _LEAST_PER_CORE
    small = 0 < cpu <= 250 and _amount(CPU, limits.get(CPU, 0)) <= 1000 and not devices
    return name == MEMORY and small and memory >= 100 * _GIB and not memory % _GIB


def _lower(
    candidate: Candidate, targets: Mask, most: Mapping[str, Vector] = {}
) -> Iterator[Change]:
    """Yield a change that lowers the requests to what is free on the target that lacks least.

    `most` stands in for what is free of some resources.
    """
    asked = dict(candidate.pod.spec.requests.actual)
    free = {name: _free(candidate, name) for name in asked} | dict(most)
    targets = targets & (_free(candidate, PODS) >= 1)
    if not (asked and targets.any()):
        return
    kept = np.prod([(free[name] / asked[name]).clip(0, 1) for name in asked], axis=0)
    row = int(np.argmax(np.where(targets, kept, -1)))
    words, edits, cost, spec = [], [], 0.0, _with_defaults(candidate)
    for name in (name for name in asked if free[name][row] < asked[name]):
        cap = _largest_cap(candidate, spec, name, int(free[name][row]))
        if not cap:
            return
        over = [h for h in _holders(spec) if _asked(h, name) > cap]
        edits.append(partial(_cap, name, cap, [holder.get("name") for holder in over]))
        whose = " and ".join(holder.get("name", "the pod") for holder in over)
        was = spell_amount(name, max((_asked(holder, name) for holder in over), default=0))
        words.append(f"the {name} request of {whose} from {was} to {exact_quantity(name, cap)}")
        cost += _cost_of_lowering(candidate, name, free[name][row] / asked[name])
    if edits:
        yield Change(f"lower {' and '.join(words)}", cost, in_turn(*edits))


def _with_defaults(candidate: Candidate) -> Json:
    spec = deepcopy(candidate.spec)
    for limit_range in candidate.context.view.snapshot.of_kind("LimitRange"):
        if limit_range.namespace == candidate.pod.namespace:
            for holder in _holders(spec):
                default_requests_to_limits(holder)
            apply_defaults(limit_range.load(), spec)
    return spec


def _cost_of_lowering(candidate: Candidate, name: str, share: float) -> float:
    meant_for = ~candidate.rejected_for(Unselected, UntoleratedTaint)
    largest = candidate.cluster.resources[name].allocatable[meant_for].max(initial=0)
    if largest < candidate.pod.spec.requests.of_resource(name):
        return Cost.SUBSTITUTE
    # The request is sound and the cluster full. A program may get by with less CPU, not fewer GPUs.
    return Cost.RELAX if share >= 0.5 and (name == CPU or in_bytes(name)) else Cost.CUT_REQUESTS


def _free(candidate: Candidate, name: str) -> Vector:
    held = candidate.cluster.nominations.held_against(
        candidate.cluster.standing(candidate.pod), name
    )
    free = candidate.cluster.resources[name].free - sum(
        held, np.zeros(candidate.cluster.nodes.size)
    )
    return np.where(served_on(candidate.cluster, name), PLENTY, free)


def _largest_cap(candidate: Candidate, spec: Json, name: str, free: int) -> int:
    """Return the most that one container may ask for, allowing for sidecars and overhead."""
    overhead = candidate.pod.spec.requests.of_resource(name) - _total(spec, name)

    def total_under(cap: int) -> int:
        capped = deepcopy(spec)
        _cap(name, cap, (), capped)
        return _total(capped, name) + overhead

    # Round figures, in steps of a few percent.
    if name == CPU:
        step = 10 if free < 1000 else 50
    else:
        step = 1 if not in_bytes(name) else _MIB if free < 2 * _GIB else _GIB // 4
    caps = range(step, free + 1, step)
    return step * bisect_right(caps, free, key=total_under)


def _total(spec: Json, name: str) -> int:
    spec = deepcopy(spec)
    for holder in _holders(spec):
        default_requests_to_limits(holder)
    return pod_of({"metadata": {}, "spec": spec}).spec.requests.of_resource(name)


def _holders(spec: Json) -> list[Json]:
    """Return the containers that name resources, and the pod itself if it does."""
    everyone = (*(spec.get("initContainers") or ()), *spec["containers"], spec)
    return [holder for holder in everyone if holder.get("resources")]


def _asked(holder: Json, name: str) -> int:
    """Return a container's request. A limit with no request is the request."""
    parts = (dig(holder, "resources", part) or {} for part in ("requests", "limits"))
    return next((_amount(name, part[name]) for part in parts if name in part), 0)


def _amount(name: str, quantity: str | float) -> int:
    milli = parse_milli(quantity)
    return milli if name == CPU else -(-milli // 1000)


def exact_quantity(name: str, amount: int) -> str:
    """Return an amount as a quantity that is exact, unlike `spell_amount`."""
    if in_bytes(name) and amount % _MIB == 0:
        return f"{amount // _MIB}Mi" if amount % _GIB else f"{amount // _GIB}Gi"
    return str(amount) if in_bytes(name) else spell_amount(name, amount)


def _cap(name: str, cap: int, over: Container[str | None], spec: Json) -> None:
    """Lower requests to `cap`, and set it in those of `over` that have theirs from a LimitRange."""
    _resizing(name, lambda amount: cap if amount > cap else None)(spec)
    for container in containers_of(spec):
        if container.get("name") in over and not _asked(container, name):
            put(container, ["resources", "requests", name], exact_quantity(name, cap))


def _resizing(name: str, resize: Callable[[int], int | None]) -> Edit:
    """Return an edit of each request. An equal limit follows it, which keeps the QoS class."""

    def edit(spec: Json) -> None:
        for holder in _holders(spec):
            if new := resize(old := _asked(holder, name)):
                for part in (holder["resources"].get(p) or {} for p in ("requests", "limits")):
                    if name in part and _amount(name, part[name]) == old:
                        part[name] = exact_quantity(name, new)

    return edit


def _renaming(old: str, new: str) -> Edit:
    def edit(spec: Json) -> None:
        for holder in _holders(spec):
            for part in (holder["resources"].get(p) or {} for p in ("requests", "limits")):
                if old in part:
                    part[new] = part.pop(old)

    return edit
