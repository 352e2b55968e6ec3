"""What keeps some claims from being met on one node."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.model.taints import repels
from scheduler.model.wire import Taint
from scheduler.plugins.dynamic_resources.cel.selector import selector_for
from scheduler.plugins.dynamic_resources.claims import MOST_DEVICES, ClaimSpec, Constraint, Request
from scheduler.plugins.dynamic_resources.devices import Device, DeviceClass, NodeAccess
from scheduler.plugins.dynamic_resources.matching import Mismatch
from scheduler.plugins.dynamic_resources.pools import Offer, Pool
from scheduler.plugins.dynamic_resources.search import (
    Candidate,
    NodeDevices,
    Option,
    Search,
    SearchTooLongError,
)
from scheduler.plugins.dynamic_resources.table import DeviceTable


class Cause(Enum):
    """The kinds of obstacle. They are listed from the nearest miss to the farthest."""

    #: The devices that match are held by claims, or for nominated pods.
    IN_USE = auto()
    #: Shared devices have too little capacity left.
    SHARES = auto()
    COUNTER = auto()
    CONSTRAINT = auto()
    #: Each request could be met alone.
    TOGETHER = auto()
    POOL = auto()
    TAINT = auto()
    TOO_FEW = auto()
    CAPACITY = auto()
    SELECTOR = auto()
    CLASS = auto()
    #: The node was not looked into.
    UNKNOWN = auto()


class Obstacle(NamedTuple):
    """Why claims cannot be met, in terms that hold for many nodes."""

    cause: Cause
    #: The claim's place among the pod's open claims.
    claim: int = 0
    request: Request | None = None
    #: A selector's position, a constraint, a taint, or a counter's name.
    what: int | Constraint | Taint | str | None = None


class Tally(NamedTuple):
    """How near one node comes."""

    #: The devices that could be had, and those that it takes.
    usable: int = 0
    needed: int = 1
    #: The further devices that the obstacle alone keeps from the request.
    barred: int = 0


Found = tuple[Obstacle, Tally]


class Inspector:
    """Finds obstacles for one list of claims. Each look or search costs one `effort`."""

    def __init__(self, table: DeviceTable, claims: Sequence[ClaimSpec], effort: int) -> None:
        self._classes, self._claims, self.effort = table.classes, claims, effort

    def inspect(self, node: NodeDevices) -> Found | None:
        """Return what is in the way on a node, or None if the claims can be met there."""
        self.effort -= 1
        search = Search(self._claims, node)
        for options in search.requests:
            if all(each.is_short for each in options):
                return min((self._of_option(each, node) for each in options), key=_nearness)
        try:
            if search.run():
                return None
        except SearchTooLongError:
            self.effort -= 8
            return Obstacle(Cause.UNKNOWN), Tally()
        options = [each for options in search.requests for each in options if not each.is_short]
        if found := self._of_constraints(options, node):
            return found
        first = options[0]
        if len(search.requests) == 1 and (counter := _exhausted(first.free, node)):
            tally = Tally(counter[1], first.count, len(first.free) - counter[1])
            return Obstacle(Cause.COUNTER, first.claim, first.request, counter[0]), tally
        needed = sum(min(each.count for each in options) for options in search.requests)
        usable = len({each.offer for option in options for each in option.free})
        return Obstacle(Cause.TOGETHER), Tally(usable, needed)

    def _of_option(self, option: Option, node: NodeDevices) -> Found:
        request, usable = option.request, len(option.free)
        rejected: dict[object, list[Offer]] = {each: [] for each in Mismatch}
        for part in node.usage:
            for offer, verdict in zip(part.offers, node.verdicts(request, part), strict=True):
                if isinstance(verdict, Mismatch):
                    rejected[verdict].append(offer)
        tainted, small = rejected[Mismatch.TAINT], rejected[Mismatch.CAPACITY]
        unselected, matching = rejected[Mismatch.SELECTOR], usable + len(option.busy)
        needed = option.count if request.count else max(1, matching + len(tainted))

        def found(cause: Cause, barred: int = 0, what: int | Taint | str | None = None) -> Found:
            return Obstacle(cause, option.claim, request, what), Tally(usable, needed, barred)

        if option.busy and matching >= needed and not option.hopeless:
            cause, counter = _why_busy(option, node)
            return found(cause, len(option.busy), counter)
        if tainted and (matching + len(tainted) >= needed or not matching):
            taints = (t for t in tainted[0].taints if repels((t,), request.tolerations))
            return found(Cause.TAINT, len(tainted), next(taints))
        pools = (part.pool for part in node.usage)
        if option.hopeless or any(unusable_for(self._classes[request.device_class], pools)):
            return found(Cause.POOL)
        if small and (matching + len(small) >= needed or not matching):
            return found(Cause.CAPACITY, len(small))
        if unselected and (matching + len(unselected) >= needed or not matching):
            return found(Cause.SELECTOR, len(unselected), self._selector(request, unselected))
        return found(Cause.TOO_FEW if matching else Cause.CLASS)

    def _selector(self, request: Request, rejected: Sequence[Offer]) -> int:
        """Return the position of the last selector that is the first to reject some device."""
        selectors = [selector_for(each) for each in request.selectors[:-1]]
        return max(
            next(
                (i for i, s in enumerate(selectors) if s.verdict(o.device) is False), len(selectors)
            )
            for o in islice(rejected, max(4, self.effort))
        )

    def _of_constraints(self, options: Sequence[Option], node: NodeDevices) -> Found | None:
        """Return the first constraint with which, and those before it, the claims cannot be met."""
        every = [(i, each) for i, spec in enumerate(self._claims) for each in spec.constraints]
        if not every or not self._fits_with([], node):
            return None
        number = 0
        while number + 1 < len(every) and self._fits_with(every[: number + 1], node):
            if self.effort <= 0:
                return Obstacle(Cause.UNKNOWN), Tally()
            number += 1
        claim, constraint = every[number]
        # Of each request, the first alternative that is not ruled out.
        covered = {
            each.request.name.partition("/")[0]: each
            for each in reversed(options)
            if each.claim == claim and each.request.is_among(constraint.requests)
        }.values()
        offers = {each.offer for option in covered for each in option.free}
        values = Counter(each.device.attributes.get(constraint.attribute) for each in offers)
        del values[None]
        usable = len(values) if constraint.distinct else max(values.values(), default=0)
        tally = Tally(usable, sum(each.count for each in covered), len(offers) - usable)
        return Obstacle(Cause.CONSTRAINT, claim, None, constraint), tally

    def _fits_with(self, constraints: Sequence[tuple[int, Constraint]], node: NodeDevices) -> bool:
        self.effort -= 1
        claims = [
            replace(spec, constraints=tuple(each for i, each in constraints if i == place))
            for place, spec in enumerate(self._claims)
        ]
        try:
            return Search(claims, node).run()
        except SearchTooLongError:
            return False


def unusable_for(device_class: DeviceClass, pools: Iterable[Pool]) -> Iterator[Pool]:
    """Yield the unusable pools, but for those whose driver alone rules them out of a class."""
    for pool in (each for each in pools if each.problem):
        bare = Device(pool.id[0], "", NodeAccess(), {}, {}, (), False, (), False, (), ())
        if all(selector_for(each).verdict(bare) is not False for each in device_class.selectors):
            yield pool


def _nearness(found: Found) -> tuple[int, int]:
    obstacle, tally = found
    return obstacle.cause.value, min(tally.needed, MOST_DEVICES) - tally.usable


def _why_busy(option: Option, node: NodeDevices) -> tuple[Cause, str | None]:
    """Return why an option's busy devices cannot be had, with the name of a counter if that is."""
    untaken = [each for each in option.busy if each.offer not in node.usage[each.offer.part].taken]
    if len(option.free) + len(untaken) < option.count:
        return Cause.IN_USE, None
    unshared = (each for each in untaken if each.offer not in node.usage[each.offer.part].shares)
    counter = _exhausted(unshared, node)
    return (Cause.COUNTER, counter[0]) if counter else (Cause.SHARES, None)


def _exhausted(candidates: Iterable[Candidate], node: NodeDevices) -> tuple[str, int] | None:
    """Take devices in order. Return the first counter that runs out, and how many could be had."""
    drawn: Counter[tuple[Pool, int]] = Counter()
    names, taken = [], 0
    for offer, _ in candidates:
        pool, counted = offer.part.pool, node.usage[offer.part].counted
        short = [
            pool.counters[place].name
            for place, amount in offer.consumes
            if counted.get(place, 0) + drawn[pool, place] + amount > pool.counters[place].value
        ]
        names += short
        if not short:
            taken += 1
            drawn.update({(pool, place): amount for place, amount in offer.consumes})
    return (names[0], taken) if names else None
