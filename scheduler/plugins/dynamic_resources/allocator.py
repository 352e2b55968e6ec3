"""What some claims would get on every node, and the devices that they get on one.

Nodes that are alike to the claims, and are used alike, have one digest. The search runs once for
each digest that it has not seen, so from one pod to the next it mostly runs for one node or none.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from scheduler.framework.filter import PLENTY
from scheduler.plugins.dynamic_resources.claims import ClaimSpec, Request, Result
from scheduler.plugins.dynamic_resources.devices import DeviceClass, DeviceId
from scheduler.plugins.dynamic_resources.inventory import Keys, Topology
from scheduler.plugins.dynamic_resources.matching import (
    Checkpoint,
    Criteria,
    Failure,
    Matcher,
    Verdict,
    mixed,
)
from scheduler.plugins.dynamic_resources.pools import UNUSED, Offer, PoolPart, Usage
from scheduler.plugins.dynamic_resources.search import (
    NodeDevices,
    Option,
    Pick,
    Search,
    SearchTooLongError,
)
from scheduler.state.vectors import Indexes, Mask, Vector

#: Usage that stands in for some parts' own, as where devices are held for nominated pods.
Overlay = Mapping[PoolPart, Usage]

# A request has at most so many alternatives.
_ALTERNATIVES = 8
# Arbitrary, and more than the nodes that Kubernetes supports. They take about 1 MB.
_KEPT_DIGESTS = 8192


class Outcome(NamedTuple):
    """What a search found on one node."""

    fits: bool = False
    #: Higher for earlier alternatives.
    preference: int = 0
    #: By driver, how many devices it would be the first to use, counting partitions as their whole.
    opened: tuple[tuple[str, int], ...] = ()
    #: At most how many pods with such claims of their own the node has devices for.
    replicas: float = 0
    #: At least how many devices must come free.
    lacking: int = 0
    too_long: bool = False
    #: The place of a claim, the name of a class, and a selector that could not be evaluated.
    failure: tuple[int, str, Failure] | None = None


class Outcomes(NamedTuple):
    """Every node's outcome. They hold until their `Allocator` is asked again."""

    #: Each distinct one once, and each node's place among them.
    distinct: Sequence[Outcome]
    places: Indexes

    def where(self, test: Callable[[Outcome], object]) -> Mask:
        """Return a mask of the nodes whose outcome passes a test."""
        return np.array([bool(test(each)) for each in self.distinct])[self.places]

    def values(self, read: Callable[[Outcome], float]) -> Vector:
        """Return one figure of each node's outcome."""
        return np.array([read(each) for each in self.distinct], np.float64)[self.places]


class _Rows:
    """Each node's last digest, with the place of its outcome."""

    def __init__(self, size: int) -> None:
        self.digests: Keys = np.full(size, -1, np.int64)
        self.places: Indexes = np.zeros(size, np.intp)


class Allocator:
    """The searches for one list of claims, with the classes that they name."""

    def __init__(
        self, claims: Sequence[ClaimSpec], classes: Mapping[str, DeviceClass], matcher: Matcher
    ) -> None:
        self.claims, self._matcher = claims, matcher
        requests = (each for spec in claims for request in spec.requests for each in request)
        self.criteria = {each: Criteria.of(each, classes[each.device_class]) for each in requests}
        self._outcomes: dict[Outcome, int] = {}
        self._places: dict[int, int] = {}
        #: As the nodes are, and as they would be with no device in use.
        self._rows = {False: _Rows(0), True: _Rows(0)}
        self._topology: Topology | None = None
        #: For each part of that topology: whether it matters to the claims, and its digest.
        self._relevant: Mask = np.zeros(0, np.bool_)
        self._static: Keys = np.zeros(0, np.int64)

    @cached_property
    def has_alternatives(self) -> bool:
        """Whether some request has `firstAvailable`."""
        return any("/" in each.name for each in self.criteria)

    def drivers(self, topology: Topology) -> list[str]:
        """After `outcomes`, return the drivers that have a device which the claims may match."""
        return [name for name, mask in topology.of_driver.items() if (mask & self._relevant).any()]

    def outcomes(
        self, topology: Topology, overlay: Overlay, checkpoint: Checkpoint, *, empty: bool = False
    ) -> Outcomes:
        """Return each node's outcome, or with `empty` what that would be with nothing in use."""
        self._follow(topology, checkpoint)
        usage = np.zeros_like(topology.usage) if empty else topology.usage
        if overlay:
            usage = usage.copy()
            usage[[part.position for part in overlay]] = [each.key for each in overlay.values()]
        digests = topology.sum_by_node(mixed([self._static, usage]) * self._relevant)
        if len(self._rows[empty].digests) != topology.size:
            self._rows[empty] = _Rows(topology.size)
        rows = self._rows[empty]
        if len(changed := np.flatnonzero(digests != rows.digests)):
            if len(self._places) > _KEPT_DIGESTS:
                self._places.clear()
            distinct, firsts, others = np.unique(digests[changed], True, True)
            for digest, row in zip(distinct.tolist(), changed[firsts].tolist(), strict=True):
                if digest not in self._places:
                    parts = (p for p in topology.parts_on(row) if self._relevant[p.position])
                    used = {p: UNUSED if empty else overlay.get(p, p.usage) for p in parts}
                    outcome = self._outcome(self._node(topology, used, checkpoint))
                    self._places[digest] = self._outcomes.setdefault(outcome, len(self._outcomes))
                    checkpoint()
            places = np.array([self._places[each] for each in distinct.tolist()])
            rows.digests, rows.places[changed] = digests, places[others]
        return Outcomes(list(self._outcomes) or [Outcome()], rows.places)

    def node(
        self, topology: Topology, row: int, overlay: Overlay, checkpoint: Checkpoint = lambda: None
    ) -> NodeDevices:
        """Return one node's devices, for a `Search`."""
        used = {part: overlay.get(part, part.usage) for part in topology.parts_on(row)}
        return self._node(topology, used, checkpoint)

    def may_fit(self, node: NodeDevices) -> bool:
        """Return whether a node is not known to lack devices."""
        return not self._outcome(node).lacking

    def allocate(self, node: NodeDevices) -> list[Pick] | None:
        """Return the devices that the claims get on a node, or None if none are found."""
        # The thorough order may run out of steps where the order of `outcomes` did not.
        for thorough in (True, False):
            search = Search(self.claims, node, thorough=thorough)
            try:
                return search.picks if search.run() else None
            except SearchTooLongError:
                continue
        return None

    def holds(self, node: NodeDevices) -> list[Result]:
        """Return what to keep for claims that are to be met on a node, now or once it has room.

        While they cannot be met, that is every free device that they match. Devices in use make up
        the count, so that whoever comes next lacks those too.
        """
        if (picks := self.allocate(node)) is not None:
            return [_held(pick) for pick in picks if not pick.option.request.admin_access]
        held: dict[Offer, None] = {}
        for options in Search(self.claims, node).requests:
            for option in (each for each in options if not each.request.admin_access):
                held |= dict.fromkeys(each.offer for each in option.free)
            least = min(options, key=lambda each: each.count - len(each.free))
            busy = [each.offer for each in least.busy if each.offer not in held]
            busy.sort(key=lambda offer: node.usage[offer.part].taken.get(offer, 0))
            held |= dict.fromkeys(busy[: max(0, least.count - len(least.free))])
        return [Result(offer.id) for offer in held]

    def _follow(self, topology: Topology, checkpoint: Checkpoint) -> None:
        if self._topology is topology:
            return
        matcher, criteria = self._matcher, dict.fromkeys(self.criteria.values())
        verdicts = [matcher.digests(each, topology, checkpoint) for each in criteria]
        attributes = sorted({each.attribute for spec in self.claims for each in spec.constraints})
        patterns = [matcher.patterns(each, topology, checkpoint) for each in attributes]
        self._relevant = np.zeros(len(topology.parts), np.bool_)
        for digests in verdicts:
            self._relevant |= (digests & 1) == 1
        if any(each.count is None for each in self.criteria):
            self._relevant |= topology.unusable
        self._static, self._topology = mixed([topology.shapes, *verdicts, *patterns]), topology

    def _node(
        self, topology: Topology, usage: Mapping[PoolPart, Usage], checkpoint: Checkpoint
    ) -> NodeDevices:
        return NodeDevices(usage, partial(self._verdicts, topology, checkpoint))

    def _verdicts(
        self, topology: Topology, checkpoint: Checkpoint, request: Request, part: PoolPart
    ) -> Sequence[Verdict]:
        return self._matcher.verdicts(self.criteria[request], part, topology, checkpoint)

    def _outcome(self, node: NodeDevices) -> Outcome:
        search = Search(self.claims, node)
        try:
            found = search.run()
        except SearchTooLongError:
            return Outcome(too_long=True)
        if reached := search.reached_failure(found=found):
            option, failure = reached
            return Outcome(failure=(option.claim, option.request.device_class, failure))
        if not found:
            return Outcome(lacking=_lacking(search, node))
        chosen = {pick.option for pick in search.picks if "/" in pick.option.request.name}
        opened: defaultdict[str, set[Hashable]] = defaultdict(set)
        for option, offer, _ in search.picks:
            if not option.request.admin_access and node.usage[offer.part].is_untouched(offer):
                opened[offer.id.driver].add((offer.part, offer.parent) if offer.consumes else offer)
        counts = tuple(sorted((driver, len(each)) for driver, each in opened.items()))
        return Outcome(
            True, sum(_ALTERNATIVES - each.rank for each in chosen), counts, _replicas(search)
        )


def overlay_of(
    results: Iterable[Result],
    offer_of: Callable[[DeviceId], Offer | None],
    holders: Callable[[DeviceId], Sequence[Result]],
) -> dict[PoolPart, Usage]:
    """Return the usage of the parts that these results touch, with them beside the `holders`."""
    more: defaultdict[DeviceId, list[Result]] = defaultdict(list)
    parts: dict[PoolPart, None] = {}
    for result in results:
        if offer := offer_of(result.device):
            more[result.device].append(result)
            parts |= dict.fromkeys(offer.part.pool.parts if offer.consumes else [offer.part])
    return {p: p.usage_with(lambda each: [*holders(each), *more.get(each, ())]) for p in parts}


def _held(pick: Pick) -> Result:
    shared = pick.offer.device.allow_multiple_allocations
    return Result(pick.offer.id, share_id="held" if shared else "", consumed=pick.share)


def _replicas(search: Search) -> float:
    def most(option: Option) -> float:
        shared = any(each.offer.device.allow_multiple_allocations for each in option.free)
        return PLENTY if shared or option.request.admin_access else len(option.free) // option.count

    return min((sum(map(most, options)) for options in search.requests), default=PLENTY)


def _lacking(search: Search, node: NodeDevices) -> int:
    """Return at least how many devices that are held now must come free, which is 1 or more."""
    options = [option for options in search.requests for option in options]
    offers = {each.offer for option in options for each in (*option.free, *option.busy)}
    # One that comes free may then free any number of others, or serve any number of requests.
    if any(offer.consumes or offer.device.allow_multiple_allocations for offer in offers):
        return 1
    each_alone = (min(o.count - len(o.free) for o in options) for options in search.requests)
    held_twice = sum(node.usage[offer.part].taken.get(offer, 1) - 1 for offer in offers)
    return max(1, search.shortfall(), *each_alone) + held_twice
