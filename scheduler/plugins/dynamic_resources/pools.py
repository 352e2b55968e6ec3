"""A pool of devices as its slices describe it, and what claims have taken of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

from scheduler.model.record import shared
from scheduler.model.taints import Taints
from scheduler.plugins.dynamic_resources.claims import Result
from scheduler.plugins.dynamic_resources.devices import (
    Amounts,
    Device,
    DeviceId,
    NodeAccess,
    PoolId,
    ResourceSlice,
)

#: Returns the results that hold a device. Those with admin access hold nothing.
Holders = Callable[[DeviceId], Sequence[Result]]

_serials = count()


def digest(value: object) -> int:
    """Return a number other than 0 that stands for a value, within this process."""
    return hash(repr(value)) | 1  # The hashes of small tuples of numbers would collide.


class SharedCounter(NamedTuple):
    """One counter of a pool."""

    counter_set: str
    name: str
    value: int


@dataclass(slots=True, eq=False)
class Offer:
    """A device in its pool."""

    id: DeviceId
    device: Device
    part: "PoolPart"
    #: Its own, and those of DeviceTaintRules.
    taints: Taints
    #: Amounts, each by a position in the pool's `counters`.
    consumes: tuple[tuple[int, int], ...]
    #: The number of the first counter set that it draws on, which is the hardware that it is a
    #: partition of. None for a device that is whole.
    parent: int | None


class Usage(NamedTuple):
    """What claims have taken of one part of a pool."""

    #: Equal for like parts that are used alike, and 0 where nothing is taken.
    key: int = 0
    #: How many claims hold each device whole. More than one is a conflict, or a nomination.
    taken: Mapping[Offer, int] = {}
    #: For each device that has shares, what they consume of each capacity.
    shares: Mapping[Offer, Mapping[str, int]] = {}
    #: What is consumed of the pool's counters, by position.
    counted: Mapping[int, int] = {}
    #: The `parent` of each device of the pool that is in use.
    opened: Collection[int] = ()

    def is_untouched(self, offer: Offer) -> bool:
        """Return whether nothing is taken of the device, or of the hardware that it is part of."""
        return not (offer in self.taken or offer in self.shares or offer.parent in self.opened)


UNUSED = Usage()


@dataclass(slots=True, eq=False)
class PoolPart:
    """The devices of a pool that the same nodes reach. Most pools have one part."""

    pool: "Pool"
    access: NodeAccess
    offers: list[Offer] = field(default_factory=list)
    #: Higher for a part that was built later. A part is built anew whenever its pool changes.
    serial: int = field(default_factory=_serials.__next__)
    #: Equal for parts that differ only in their devices' names and attributes.
    shape: int = 0
    #: Kept up to date by the inventory, as is its `position` there.
    usage: Usage = UNUSED
    position: int = 0

    def whole_devices(self, usage: Usage) -> int:
        """Return how many devices are untouched, counting all partitions of one as that one."""
        free = [offer for offer in self.offers if usage.is_untouched(offer) and not offer.taints]
        return len({offer if offer.parent is None else offer.parent for offer in free})

    def is_overbooked(self, offer: Offer) -> bool:
        """Return whether more is taken of one of its devices, or of its counters, than there is."""
        usage, capacities, counters = self.usage, offer.device.capacities, self.pool.counters
        if usage.taken.get(offer, 0) > 1:
            return True
        consumed = usage.shares.get(offer, {}).items()
        return any(
            name in capacities and n > capacities[name].value for name, n in consumed
        ) or any(usage.counted.get(place, 0) > counters[place].value for place, _ in offer.consumes)

    def usage_with(self, holders: Holders) -> Usage:
        """Return its usage if these results hold its pool's devices."""
        taken: dict[Offer, int] = {}
        shares: dict[Offer, Counter[str]] = {}
        state: list[object] = []
        for position, offer in enumerate(self.offers):
            if results := holders(offer.id):
                if offer.device.allow_multiple_allocations and all(r.share_id for r in results):
                    shares[offer] = sum((Counter(dict(r.consumed)) for r in results), Counter())
                    state.append((position, sorted(shares[offer].items())))
                else:
                    taken[offer] = len(results)
                    state.append((position, len(results)))
        counted: defaultdict[int, int] = defaultdict(int)
        opened: set[int] = set()
        for offer in (each for each in self.pool.partitions if holders(each.id)):
            opened.add(offer.parent or 0)
            for counter, amount in offer.consumes:
                counted[counter] += amount
        if not (state or counted):
            return UNUSED
        return Usage(digest((state, sorted(counted.items()))), taken, shares, dict(counted), opened)


class Pool:
    """The newest generation of one driver's pool. One with a `problem` offers no device."""

    def __init__(
        self,
        pool_id: PoolId,
        slices: Iterable[ResourceSlice],
        taints_of: Callable[[DeviceId, Device], Taints],
    ) -> None:
        slices = sorted(slices, key=lambda each: each.name)
        newest = max(each.generation for each in slices)
        slices = [each for each in slices if each.generation == newest]
        self.id = pool_id
        self.counters: list[SharedCounter] = []
        #: The devices that consume counters.
        self.partitions: list[Offer] = []
        #: Why it cannot be used, to follow its name, or "".
        self.problem = ""
        parts = {each.access: PoolPart(self, each.access) for each in slices if each.access}
        for device in (device for each in slices for device in each.devices):
            if device.access not in parts:
                parts[device.access] = PoolPart(self, device.access)
        self.parts = list(parts.values())
        try:
            _check(slices)
            offers = list(self._offers(slices, parts, taints_of))
        except ValueError as error:
            self.problem, offers = str(error), []
        for offer in offers:
            offer.part.offers.append(offer)
        self.partitions = [offer for offer in offers if offer.consumes]
        for part in self.parts:
            part.shape = self._shape_of(part)

    @cached_property
    def partitions_of(self) -> Mapping[int | None, Sequence[Offer]]:
        """The `partitions`, by their `parent`."""
        found: defaultdict[int | None, list[Offer]] = defaultdict(list)
        for offer in self.partitions:
            found[offer.parent].append(offer)
        return found

    def _offers(
        self,
        slices: Sequence[ResourceSlice],
        parts: Mapping[NodeAccess, PoolPart],
        taints_of: Callable[[DeviceId, Device], Taints],
    ) -> Iterator[Offer]:
        # By a set's name and then its slice's: its number, and each counter's position.
        sets: dict[str, dict[str, tuple[int, dict[str, int]]]] = defaultdict(dict)
        numbers = count()
        for each in slices:
            for name, amounts in each.counter_sets:
                positions = {key: len(self.counters) + i for i, (key, _) in enumerate(amounts)}
                sets[name][each.name] = next(numbers), positions
                self.counters += (SharedCounter(name, *amount) for amount in amounts)
        for each in slices:
            for device in each.devices:
                drawn = [_drawn(sets[n], each.name, n, amounts) for n, amounts in device.consumes]
                consumes = tuple(pair for _, pairs in drawn for pair in pairs)
                device_id, part = DeviceId(*self.id, device.name), parts[device.access]
                taints = (*device.taints, *taints_of(device_id, device))
                taints = tuple(t for t in taints if t.effect in ("NoSchedule", "NoExecute"))
                parent = drawn[0][0] if consumes else None
                yield Offer(device_id, device, part, taints, consumes and shared(consumes), parent)

    def _shape_of(self, part: PoolPart) -> int:
        devices = [
            (
                hash(tuple(offer.device.capacities.items())),
                offer.device.allow_multiple_allocations,
                bool(offer.device.binding_conditions),
                offer.taints,
                offer.consumes,
                offer.parent,
            )
            for offer in part.offers
        ]
        # Parts that share counters are like no others, since it matters which share with which.
        bond = part.serial if self.counters and len(self.parts) > 1 else None
        values = [each.value for each in self.counters]
        return digest((self.id[0], devices, values, bond, bool(self.problem)))

    def __str__(self) -> str:
        return "/".join(self.id)


def _check(slices: Sequence[ResourceSlice]) -> None:
    """Raise ValueError if a pool is incomplete, or if it is invalid for other than its counters."""
    if unreadable := next((each for each in slices if each.problem), None):
        raise ValueError(f"has a slice that Berth cannot read ({unreadable.problem})")
    for each in (each for each in slices if each.slice_count != len(slices)):
        raise ValueError(f"is incomplete: it has {len(slices)} of {each.slice_count} slices")
    names = Counter(device.name for each in slices for device in each.devices)
    for name in (name for name, times in names.items() if times > 1):
        raise ValueError(f"is invalid: it lists the device {name} twice")


def _drawn(
    by_slice: Mapping[str, tuple[int, dict[str, int]]], own_slice: str, name: str, amounts: Amounts
) -> tuple[int, list[tuple[int, int]]]:
    """Return the number of the counter set that a device names, and what it consumes of that."""
    if own_slice not in by_slice and len(by_slice) != 1:
        how = "is in several slices" if by_slice else "does not exist"
        raise ValueError(f"is invalid: the counter set {name} {how}")
    number, positions = by_slice.get(own_slice) or next(iter(by_slice.values()))
    for counter in (counter for counter, _ in amounts if counter not in positions):
        raise ValueError(f"is invalid: the counter set {name} has no counter {counter}")
    return number, [(positions[counter], amount) for counter, amount in amounts]
