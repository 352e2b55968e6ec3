"""The shapes of the running and waiting pods that ask for devices, and how common each is."""

import hashlib
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from scheduler.model import limits
from scheduler.model.pod import Pod, PodSpec
from scheduler.model.record import HashedRecord, shared
from scheduler.model.resources import Amounts
from scheduler.model.selectors import NodeTerm, Selector
from scheduler.model.taints import Tolerations
from scheduler.plugins.accelerator_packing.supply import Supply
from scheduler.plugins.dynamic_resources.matching import Criteria
from scheduler.state.numbering import Numbering
from scheduler.state.table import Table
from scheduler.state.vectors import Vector, padded

# Counts are rounded down by at most an eighth, so that most pods come and go without changing
# a sample, and what was worked out from it stays valid.
_COUNT_BITS = 4


class Shape(HashedRecord, frozen=True):
    """What a pod asks for, and where it may run."""

    requests: Amounts
    node_selector: Selector
    node_terms: tuple[NodeTerm, ...] | None
    tolerations: Tolerations


class SelectiveShape(Shape, frozen=True):
    """The shape of a pod whose claims select among devices."""

    criteria: tuple[Criteria, ...]


#: Shapes, each with the number of devices that it stands for.
Sample = tuple[tuple[Shape, float], ...]


class DemandTable(Table):
    """The shapes that ask for each device. An assumed pod, pending and placed, counts once."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        #: It grows whenever some sample may have changed.
        self.version = 0
        #: The pods that may ask for devices, and the shape as which each is counted.
        self._pending: dict[str, Pod] = {}
        self._placed: dict[str, Pod] = {}
        self._shapes: dict[str, Shape] = {}
        #: Those whose claims are yet to be read, and the kinds by which the others' were.
        self._unread: set[str] = set()
        self._kinds: tuple[tuple[str, str], ...] = ()
        self._by_resource: dict[str, _ShapeCounts] = {}

    def set_pending(self, uid: str, pod: Pod | None) -> None:
        self._set(self._pending, uid, pod)

    def count_pod(self, pod: Pod, slot: int, row: int, sign: int) -> None:
        self._set(self._placed, pod.uid, pod if sign > 0 else None)

    def sample(self, resource: str, size: int, at_most: float) -> Sample:
        """Return up to `size` shapes that stand for all that ask for up to `at_most` devices."""
        counts = self._by_resource.get(resource)
        return counts.sample(size, at_most) if counts else ()

    def read_claims(self, supply: Supply) -> None:
        """Count the pods that have come or changed with what their claims ask for.

        Pods, claims, classes and slices come in any order, so this waits until a sample is needed.
        """
        if (items := tuple(supply.kind_of_class.items())) != self._kinds:
            self._kinds, self._unread = items, {*self._pending, *self._placed}
        while self._unread:
            pod = self._placed.get(uid := self._unread.pop()) or self._pending[uid]
            shape = _shape_of(pod.spec, supply.requests(pod))
            if shape and (criteria := supply.criteria(pod)):
                shape = shared(SelectiveShape(**msgspec.structs.asdict(shape), criteria=criteria))
            self._reshape(uid, shape)

    def _set(self, pods: dict[str, Pod], uid: str, pod: Pod | None) -> None:
        if pod and pod.spec.size <= limits.SHAPE and _may_ask(pod.spec):
            pods[uid] = pod
        elif pods.pop(uid, None) is None:
            return
        if (pod := self._placed.get(uid) or self._pending.get(uid)) is None:
            self._unread.discard(uid)
            self._reshape(uid, None)
        elif self._kinds:
            self._unread.add(uid)
        else:
            self._reshape(uid, _shape_of(pod.spec, pod.spec.requests.actual))

    def _reshape(self, uid: str, new: Shape | None) -> None:
        old = self._shapes.pop(uid, None)
        if new:
            self._shapes[uid] = new
        if old is not new and old != new:
            self._count(old, -1)
            self._count(new, +1)

    def _count(self, shape: Shape | None, sign: int) -> None:
        if shape is None:
            return
        for name, amount in shape.requests:
            if "/" in name:
                counts = self._by_resource.get(name) or self._by_resource.setdefault(
                    name, _ShapeCounts()
                )
                self.version += counts.count(shape, amount, sign)
                if not counts.shapes.numbers:
                    del self._by_resource[name]


class _ShapeCounts:
    """The shapes that ask for one resource, as columns."""

    def __init__(self) -> None:
        self.shapes: Numbering[Shape] = Numbering()
        self._counts: Vector = np.zeros(0)
        self._amounts: Vector = np.zeros(0)
        self._weights: Vector = np.zeros(0)
        self._random_factor: Vector = np.zeros(0)

    def count(self, shape: Shape, amount: int, sign: int) -> bool:
        """Count one pod more or less of a shape, and return whether its weight changed."""
        if sign > 0:
            number = self.shapes.acquire(shape)
            if number == len(self._counts):
                self._grow(2 * number + 8)
            if not self._counts[number]:
                self._amounts[number], self._random_factor[number] = amount, _random_factor(shape)
        else:
            number = self.shapes.numbers[shape]
            self.shapes.release(number)
        count = self._counts[number] = int(self._counts[number]) + sign
        dropped = max(0, count.bit_length() - _COUNT_BITS)
        before, self._weights[number] = (
            self._weights[number],
            (count >> dropped << dropped) * amount,
        )
        return bool(before != self._weights[number])

    def sample(self, size: int, at_most: float) -> Sample:
        """Return a priority sample: heavy shapes stand for themselves, a few light for the rest.

        Keeping only the heaviest would miss the many small pods that each differ a little.
        """
        priorities = self._weights * self._random_factor * (self._amounts <= at_most)
        threshold = np.partition(priorities, -size - 1)[-size - 1] if len(priorities) > size else 0
        chosen = np.flatnonzero(priorities > threshold)
        chosen = chosen[np.argsort(self._random_factor[chosen])]
        weights = np.maximum(self._weights[chosen], np.floor(threshold)).tolist()
        return tuple(zip((self.shapes.values[n] for n in chosen.tolist()), weights, strict=True))

    def _grow(self, size: int) -> None:
        self._counts, self._amounts, self._weights, self._random_factor = (
            padded(column, size)
            for column in (self._counts, self._amounts, self._weights, self._random_factor)
        )


def _may_ask(spec: PodSpec) -> bool:
    # A pod that is tied to one node, as a DaemonSet's is, says nothing about pods to come.
    return bool(spec.extended_requests or spec.resource_claims) and not spec.pinned


@lru_cache(maxsize=128)
def _shape_of(spec: PodSpec, requests: Amounts) -> Shape | None:
    if not any("/" in name for name, _ in requests):
        return None
    return shared(
        Shape(requests, spec.node_selector, spec.node_affinity.required, spec.tolerations)
    )


@lru_cache(maxsize=1)  # A shape is counted under each of its resources in a row.
def _random_factor(shape: Shape) -> float:
    """Return one over a uniform draw. The shape decides it, so every process samples alike."""
    digest = hashlib.blake2b(_spelt(msgspec.to_builtins(shape)).encode(), digest_size=6)
    return (1 << 48) / (1 + int.from_bytes(digest.digest()))


def _spelt(value: object) -> str:
    """Return a `repr` that is sorted, since the order of a set differs from process to process."""
    if isinstance(value, dict):
        value = [f"{key}={_spelt(item)}" for key, item in value.items()]
    return (
        f"[{','.join(sorted(map(_spelt, value)))}]"
        if isinstance(value, list | tuple)
        else str(value)
    )
