"""A Queue: one team's namespaces, and its quotas."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from scheduler.model import wire
from scheduler.model.kind import Kind
from scheduler.model.quantity import parse_milli
from scheduler.model.record import Record
from scheduler.model.resources import CPU, Amounts
from scheduler.model.selectors import EVERYTHING, Selector

#: Among a Queue's namespaces, all that no Queue names, except `SYSTEM_NAMESPACE`.
ALL_OTHERS, SYSTEM_NAMESPACE = "*", "kube-system"
MOST_QUOTAS = 16


class _Quota(wire.Wire, frozen=True):
    """An entry of `spec.quotas`."""

    node_selector: dict[str, str] | None = None
    guaranteed: dict[str, str | int | float] | None = None
    limit: dict[str, str | int | float] | None = None


class _Spec(wire.Wire, frozen=True):
    """A Queue's `spec`."""

    namespaces: tuple[str, ...] = ()
    weight: int = 1
    min_run_seconds: int = 0
    quotas: tuple[_Quota, ...] | None = None


class _Queue(wire.Wire, frozen=True):
    """A Queue, with its spec yet to be read."""

    metadata: wire.ObjectMeta
    spec: msgspec.Raw = msgspec.Raw(b"{}")


class Quota(Record, frozen=True):
    """What a team is guaranteed, and may hold at most, on some nodes. Zeros are kept."""

    selector: Selector = EVERYTHING
    guaranteed: Amounts = ()
    limit: Amounts = ()


class Queue(Record, frozen=True):
    """A Queue. Its status is never read back."""

    name: str
    namespaces: frozenset[str] = frozenset()
    weight: int = 1
    min_run_seconds: int = 0
    quotas: tuple[Quota, ...] = ()
    uid: str = ""
    generation: int = 0
    #: Seconds since the epoch. One that is yet to be created is the youngest.
    created: float = float("inf")
    #: Why its spec cannot be read, or "". It then has no namespaces.
    problem: str = ""

    @property
    def key(self) -> str:
        """Its name."""
        return self.name


class QueueChange(NamedTuple):
    """A Queue was added, changed or deleted."""

    old: Queue | None
    new: Queue | None


def decode_queue(data: bytes | msgspec.Raw) -> Queue:
    """Read a Queue. One whose spec cannot be read comes back with a `problem`."""
    written = msgspec.json.decode(data, type=_Queue)
    metadata = written.metadata
    made = metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else float("inf")
    queue = Queue(metadata.name, uid=metadata.uid, generation=metadata.generation, created=made)
    try:
        spec = msgspec.json.decode(written.spec, type=_Spec)
        if len(spec.quotas or ()) > MOST_QUOTAS:
            raise ValueError(f"it has more than {MOST_QUOTAS} quotas")
        return msgspec.structs.replace(
            queue,
            namespaces=frozenset(spec.namespaces),
            weight=max(1, spec.weight),
            min_run_seconds=max(0, spec.min_run_seconds),
            quotas=tuple(map(_quota, spec.quotas or ())),
        )
    except ValueError as error:
        return msgspec.structs.replace(queue, problem=str(error))


def _quota(quota: _Quota) -> Quota:
    selector = Selector.of_labels(quota.node_selector or {})
    return Quota(selector, _amounts(quota.guaranteed or {}), _amounts(quota.limit or {}))


def _amounts(quantities: Mapping[str, str | int | float]) -> Amounts:
    """Parse quantities, rounding down: half a device admits no pod."""
    milli = {name: max(0, parse_milli(quantity)) for name, quantity in quantities.items()}
    return tuple((name, n if name == CPU else n // 1000) for name, n in sorted(milli.items()))


#: Other schedulers have a kind of this name too.
QUEUES = Kind(
    "scheduler.berth/v1alpha1",
    "Queue",
    "queues",
    decode=decode_queue,
    optional=True,
    qualified=True,
)


class Owners(NamedTuple):
    """Which Queue each namespace is in. The oldest wins one that several name."""

    #: By namespace, and by `ALL_OTHERS`.
    named: Mapping[str, str]

    @classmethod
    def of(cls, queues: Mapping[str, Queue]) -> "Owners":
        """Build it from all Queues."""
        youngest_first = sorted(queues.values(), key=lambda q: (q.created, q.name), reverse=True)
        return cls({name: queue.name for queue in youngest_first for name in queue.namespaces})

    def queue_of(self, namespace: str) -> str:
        """Return the name of a namespace's Queue, or ""."""
        if namespace in self.named or namespace == SYSTEM_NAMESPACE:
            return self.named.get(namespace, "")
        return self.named.get(ALL_OTHERS, "")
