"""Which devices a request matches, worked out once for all parts of pools that are alike."""

from collections.abc import Callable, Hashable, Iterable
from enum import Enum
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler.model.record import HashedRecord
from scheduler.model.taints import Tolerations, repels
from scheduler.plugins.dynamic_resources.cel.selector import Read, selector_for, value_read
from scheduler.plugins.dynamic_resources.claims import Request
from scheduler.plugins.dynamic_resources.devices import Amounts, Device, DeviceClass, qualified
from scheduler.plugins.dynamic_resources.inventory import Keys, Topology
from scheduler.plugins.dynamic_resources.pools import Offer, PoolPart, digest
from scheduler.state.lru import Lru, RuleLru
from scheduler.state.vectors import Mask

#: Called between pieces of work. It raises an exception once the attempt has had its time.
Checkpoint = Callable[[], None]

# More than one pod can need. At 5,000 nodes an entry takes 40 to 80 KB.
_KEPT_COLUMNS = 256
# Past this many, looking at everything is cheaper than looking at each.
_MOST_READS = 16
_EVERYTHING = tuple(
    Read(section, "")
    for section in ("driver", "allowMultipleAllocations", "attributes", "capacity")
)
# An odd number with no pattern in its bits, as a signed integer.
_MULTIPLIER = np.int64(-0x61C8864680B583EB)


class Mismatch(Enum):
    """Why a request cannot have a device, even if that is free."""

    CLASS = "class"
    SELECTOR = "selector"
    CAPACITY = "capacity"
    TAINT = "taint"


class Failure(NamedTuple):
    """A selector that cannot be evaluated on a device."""

    #: Whether it is the class's, and not the request's.
    of_class: bool
    position: int
    why: str


#: For a device that matches, what a share of it would consume. That is empty if it has no shares.
Verdict = Amounts | Mismatch | Failure


class Criteria(HashedRecord, frozen=True):
    """All that decides which devices a request matches."""

    class_selectors: tuple[str, ...]
    selectors: tuple[str, ...] = ()
    capacity: Amounts = ()
    tolerations: Tolerations = ()

    @classmethod
    def of(cls, request: Request, device_class: DeviceClass) -> "Criteria":
        """Return those of a request for this class."""
        return cls(device_class.selectors, request.selectors, request.capacity, request.tolerations)

    def verdict(self, offer: Offer, checkpoint: Checkpoint = lambda: None) -> Verdict:
        """Judge a device. The request's selectors never see one that its class rejects."""
        for of_class, expressions in ((True, self.class_selectors), (False, self.selectors)):
            for position, expression in enumerate(expressions):
                selector = selector_for(expression)
                evaluations = selector.evaluations
                matches = selector.verdict(offer.device)
                if evaluations != selector.evaluations:
                    checkpoint()
                if isinstance(matches, str):
                    return Failure(of_class, position, matches)
                if not matches:
                    return Mismatch.CLASS if of_class else Mismatch.SELECTOR
        if (share := self._share_of(offer.device)) is None:
            return Mismatch.CAPACITY
        return Mismatch.TAINT if repels(offer.taints, self.tolerations) else share

    def _share_of(self, device: Device) -> Amounts | None:
        asked = {qualified(name, device.driver): amount for name, amount in self.capacity}
        for name, amount in asked.items():
            if name not in device.capacities or amount > device.capacities[name].value:
                return None
        share: list[tuple[str, int]] = []
        for name, capacity in (
            device.capacities.items() if device.allow_multiple_allocations else ()
        ):
            if (consumed := capacity.share_for(asked.get(name))) is None:
                return None
            share.append((name, consumed))
        return tuple(sorted(share))


def mixed(columns: Iterable[Keys]) -> Keys:
    """Return one digest for each element of several columns of digests. It needs at least one."""
    total: Keys | int = 0
    for column in columns:
        total = (total ^ column) * _MULTIPLIER
        total ^= total >> 29
    assert not isinstance(total, int)
    return total


class _Column:
    """A number for each part of a pool, which is kept for as long as the part lasts."""

    def __init__(self) -> None:
        self._serials: Keys = np.zeros(0, np.int64)
        self._values: Keys = np.zeros(0, np.int64)

    def on(self, topology: Topology) -> Keys:
        """Return the numbers, for the caller to fill in those that are 0, which is unknown."""
        if self._serials is not topology.serials:
            values = np.zeros(len(topology.parts), np.int64)
            kept = np.isin(self._serials, topology.serials, assume_unique=True)
            values[np.searchsorted(topology.serials, self._serials[kept])] = self._values[kept]
            self._serials, self._values = topology.serials, values
        return self._values


class _Verdicts(_Column):
    """For each part, the digest of one request's verdicts on its devices."""

    def __init__(self) -> None:
        super().__init__()
        self.by_digest: dict[int, tuple[Verdict, ...]] = {}

    def add(self, verdicts: tuple[Verdict, ...]) -> int:
        """Keep a part's verdicts, and return their digest, which is even if none is of interest."""
        rejected = Mismatch.CLASS, Mismatch.SELECTOR, Mismatch.CAPACITY
        number = digest(verdicts) - all(each in rejected for each in verdicts)
        self.by_digest[number] = verdicts
        return number


class Matcher:
    """A cache of what requests make of the devices, as columns of digests over a `Topology`."""

    def __init__(self) -> None:
        self._columns: Lru[Hashable, _Column] = Lru(_KEPT_COLUMNS)
        self._verdicts: Lru[Criteria, _Verdicts] = RuleLru(_KEPT_COLUMNS)

    def verdicts(
        self, criteria: Criteria, part: PoolPart, topology: Topology, checkpoint: Checkpoint
    ) -> tuple[Verdict, ...]:
        """Return a verdict for each device of one part."""
        column = self._verdicts.get(criteria, _Verdicts)
        digests = column.on(topology)
        if not digests[part.position]:
            found = tuple(criteria.verdict(offer, checkpoint) for offer in part.offers)
            digests[part.position] = column.add(found)
        return column.by_digest[int(digests[part.position])]

    def digests(self, criteria: Criteria, topology: Topology, checkpoint: Checkpoint) -> Keys:
        """Return the digest of each part's verdicts. It is odd where some device may match."""
        digests = self._verdicts.get(criteria, _Verdicts).on(topology)
        if len(unknown := np.flatnonzero(digests == 0)):
            reads: set[Read] = set()
            for expression in (*criteria.class_selectors, *criteria.selectors):
                reads.update(selector_for(expression).reads)
                checkpoint()
            columns = [
                self._column(read, partial(_values, read), topology, checkpoint)
                for read in (_EVERYTHING if len(reads) > _MOST_READS else reads)
            ]
            likeness = mixed([topology.shapes, *columns])[unknown]
            _, firsts, others = np.unique(likeness, return_index=True, return_inverse=True)
            for position in unknown[firsts].tolist():
                self.verdicts(criteria, topology.parts[position], topology, checkpoint)
                checkpoint()
            digests[unknown] = digests[unknown[firsts]][others]
        return digests

    def may_match(self, criteria: Criteria, topology: Topology) -> Mask:
        """Return the nodes that are not known to lack a matching device. It evaluates nothing."""
        column = self._verdicts.entries.get(criteria)
        digests = column.on(topology) if column else np.zeros_like(topology.serials)
        return topology.sum_by_node((digests == 0) | (digests & 1)) > 0

    def patterns(self, attribute: str, topology: Topology, checkpoint: Checkpoint) -> Keys:
        """Return for each part the digest of all that a constraint on an attribute can tell."""
        read = Read("attributes", attribute)
        values = self._column(read, partial(_values, read), topology, checkpoint)
        patterns = self._column(attribute, partial(_pattern, attribute), topology, checkpoint)
        # Where one part of a node has the attribute, only which of its devices agree matters. So
        # nodes are alike although each has values of its own, such as its GPUs' UUIDs.
        has_it = patterns & 1
        alone = topology.on_their_nodes(topology.sum_by_node(has_it) == 1)
        return np.where(alone, patterns, values)

    def _column(
        self,
        key: Hashable,
        compute: Callable[[PoolPart], int],
        topology: Topology,
        checkpoint: Checkpoint,
    ) -> Keys:
        values = self._columns.get(key, _Column).on(topology)
        for position in np.flatnonzero(values == 0).tolist():
            values[position] = compute(topology.parts[position])
            checkpoint()
        return values


def _values(read: Read, part: PoolPart) -> int:
    return digest([value_read(read, offer.device) for offer in part.offers])


def _pattern(attribute: str, part: PoolPart) -> int:
    """Return the digest of which devices agree in an attribute. It is even if none has that."""
    values = [offer.device.attributes.get(attribute) for offer in part.offers]
    firsts: dict[Hashable, int] = {}
    pattern = [value and (value[0], firsts.setdefault(value, len(firsts))) for value in values]
    return digest(pattern) - (not firsts)
