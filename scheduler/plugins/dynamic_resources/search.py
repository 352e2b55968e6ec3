"""Choosing devices for a pod's claims on one node.

The search tries combinations, never permutations, counts before it tries, and passes over a device
that could stand in for one that has failed. That settles nearly every claim in a few steps. What
is left is bounded.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.plugins.dynamic_resources.claims import (
    MOST_DEVICES,
    ClaimSpec,
    Constraint,
    Request,
)
from scheduler.plugins.dynamic_resources.devices import Amounts
from scheduler.plugins.dynamic_resources.matching import Failure, Mismatch, Verdict
from scheduler.plugins.dynamic_resources.pools import Offer, Pool, PoolPart, Usage

#: Looks at a device that one search may take, besides those of a search that never turns back.
#: They take about 15 ms.
MOST_STEPS = 20_000
#: And the most of those.
_MOST_STRAIGHT = 80_000
# A GPU has some 25 partitions. Comparing each with each is too slow for many more.
_MOST_SIBLINGS = 64
_KNOWN_TYPES = "int", "bool", "string", "version"


class SearchTooLongError(Exception):
    """The search has taken all its steps, and found neither devices nor that there are none."""


class NodeDevices(NamedTuple):
    """The devices that one node reaches, as a search is to see them."""

    #: In the order in which they are tried.
    usage: Mapping[PoolPart, Usage]
    verdicts: Callable[[Request, PoolPart], Sequence[Verdict]]


class Candidate(NamedTuple):
    """A device that a request matches."""

    offer: Offer
    #: What a share of it would consume.
    share: Amounts


@dataclass(slots=True, eq=False)
class Option:
    """One alternative of a request, with what the node has for it."""

    claim: int
    request: Request
    #: Its place in `firstAvailable`.
    rank: int
    #: Each with its place among all the pod's constraints.
    constraints: list[tuple[int, Constraint]]
    #: The devices that it could have if it were alone, and those that claims keep from it.
    free: list[Candidate] = field(default_factory=list)
    busy: list[Candidate] = field(default_factory=list)
    #: Whether it cannot be met whatever is free: it is for all devices, and some are unusable.
    hopeless: bool = False
    #: The first failure on a device that is not in use, with how many free ones come before that.
    failure: tuple[int, Failure] | None = None

    @property
    def count(self) -> int:
        """How many devices it needs."""
        return self.request.count or max(1, len(self.free) + len(self.busy))

    @property
    def is_short(self) -> bool:
        """Whether counting is enough to rule it out."""
        return self.hopeless or self.count > min(len(self.free), MOST_DEVICES)


class Pick(NamedTuple):
    """A device, or a share of one, that is given to a request."""

    option: Option
    offer: Offer
    share: Amounts


class Search:
    """One search for the devices of some claims. `thorough` spends more to leave larger gaps."""

    def __init__(
        self, claims: Sequence[ClaimSpec], node: NodeDevices, *, thorough: bool = False
    ) -> None:
        self._usage, self._thorough = node.usage, thorough
        self.picks: list[Pick] = []
        #: What the picks take, besides what claims have.
        self._whole: set[Offer] = set()
        self._shares: defaultdict[Offer, Counter[str]] = defaultdict(Counter)
        self._users: Counter[Offer] = Counter()
        self._in_claim: defaultdict[int, list[Offer]] = defaultdict(list)
        self._counted: Counter[tuple[Pool, int]] = Counter()
        self._values: defaultdict[int, list[Hashable]] = defaultdict(list)
        self._dead_ends: set[Hashable] = set()
        self._likeness: dict[Offer, Hashable] = {}
        #: Each request of each claim, as its alternatives.
        self.requests: list[list[Option]] = []
        #: The steps of a search that never turns back.
        self._straight = first = 0
        for claim, spec in enumerate(claims):
            constraints = list(enumerate(spec.constraints, first))
            first += len(constraints)
            for alternatives in spec.requests:
                self.requests.append(options := [])
                for rank, request in enumerate(alternatives):
                    own = [each for each in constraints if request.is_among(each[1].requests)]
                    options.append(self._survey(Option(claim, request, rank, own), node))
        self._options = [option for options in self.requests for option in options]
        self._steps_left = MOST_STEPS + min(self._straight, _MOST_STRAIGHT)

    def run(self) -> bool:
        """Return whether all claims can be met, and if so leave the devices in `picks`."""
        if any(all(each.is_short for each in options) for options in self.requests):
            return False
        if len(self.requests) > 1 and self.shortfall() > 0:
            return False
        # One generator a request, and not recursion, since a pod may have a thousand.
        stack: list[Iterator[bool]] = []
        while len(stack) < len(self.requests):
            stack.append(self._ways(len(stack)))
            while not next(stack[-1], False):
                stack.pop()
                if not stack:
                    return False
        return True

    def shortfall(self) -> int:
        """Return how many more devices the requests take whole than are free for any of them."""
        needed, free = 0, set[Offer]()
        for options in self.requests:
            offers = {each.offer for option in options for each in option.free}
            divisible = any(offer.device.allow_multiple_allocations for offer in offers)
            if not (divisible or options[0].request.admin_access):
                needed += min(option.count for option in options)
                free |= offers
        return needed - len(free)

    def reached_failure(self, *, found: bool) -> tuple[Option, Failure] | None:
        """After `run`, return a selector's failure that going through the devices in order meets.

        That is where kube-scheduler would stop. A device after those that suffice is no matter.
        """
        chosen = {pick.option for pick in self.picks} if found else set()
        for options in self.requests:
            for option in options:
                suffices = option in chosen and option.request.count is not None
                if option.failure and not (suffices and option.failure[0] >= option.count):
                    return option, option.failure[1]
                if option in chosen:
                    break
            if all(each.is_short for each in options):
                break
        return None

    def _survey(self, option: Option, node: NodeDevices) -> Option:
        request = option.request
        for part, usage in self._usage.items():
            option.hopeless |= request.count is None and bool(part.pool.problem)
            for offer, verdict in zip(part.offers, node.verdicts(request, part), strict=True):
                if isinstance(verdict, Mismatch):
                    option.hopeless |= request.count is None and verdict is Mismatch.TAINT
                elif isinstance(verdict, Failure):
                    if request.admin_access or not request.count or offer not in usage.taken:
                        option.failure = option.failure or (len(option.free), verdict)
                elif request.admin_access or self._has_room(offer, verdict):
                    option.free.append(Candidate(offer, verdict))
                else:
                    option.busy.append(Candidate(offer, verdict))
        self._straight += (
            len(option.free) * min(option.count, MOST_DEVICES) * (1 + len(option.constraints))
        )
        if not option.is_short and self._straight <= _MOST_STRAIGHT:
            option.free.sort(key=self._packing_order(option))
        return option

    def _packing_order(self, option: Option) -> Callable[[Candidate], tuple[object, ...]]:
        """Return a key that puts first the devices whose loss leaves the most for other claims."""
        matched = [each.attribute for _, each in option.constraints if not each.distinct]

        def group(offer: Offer) -> tuple[Hashable, ...]:
            return tuple([offer.device.attributes.get(name) for name in matched])

        sizes = Counter(group(each.offer) for each in option.free) if matched else None

        def key(candidate: Candidate) -> tuple[object, ...]:
            offer = candidate.offer
            whole = offer.parent is None and not offer.device.allow_multiple_allocations
            return (
                bool(offer.device.binding_conditions),
                1.0 if whole else self._room_left(offer),
                sizes[group(offer)] if sizes else 0,
                self._blocked_by(offer) if self._thorough and offer.consumes else 0,
            )

        return key

    def _room_left(self, offer: Offer) -> float:
        """Return how much is left, from 0 to 1, of a shared device or of a partition's hardware."""
        usage, counters = self._usage[offer.part], offer.part.pool.counters
        if shares := usage.shares.get(offer):
            values = offer.device.capacities
            return min(
                (1 - shares.get(n, 0) / (c.value or 1) for n, c in values.items()), default=0
            )
        if offer.parent not in usage.opened:
            return 1.0
        name = counters[offer.consumes[0][0]].counter_set
        used = [
            n / (counters[i].value or 1) for i, n in usage.counted.items() if counters[i][0] == name
        ]
        return 1 / (1 + sum(used))

    def _blocked_by(self, offer: Offer) -> int:
        """Return how many other partitions could be had now, and not beside this one."""
        pool, counted, own = offer.part.pool, self._usage[offer.part].counted, dict(offer.consumes)
        blocked = 0
        siblings = pool.partitions_of[offer.parent]
        for other in siblings if len(siblings) <= _MOST_SIBLINGS else ():
            left = [(i, pool.counters[i].value - counted.get(i, 0) - n) for i, n in other.consumes]
            blocked += all(n >= 0 for _, n in left) and any(n < own.get(i, 0) for i, n in left)
        return blocked

    def _ways(self, position: int) -> Iterator[bool]:
        """Yield with each way to meet one request applied to `picks`."""
        state = None
        if position > 1:  # Like requests reach one state in every order.
            self._steps_left -= len(self.picks)
            picks = ((p.option.claim, p.offer, p.share, *_marks(p.option)) for p in self.picks)
            if (state := (position, frozenset(Counter(picks).items()))) in self._dead_ends:
                return
        for option in self.requests[position]:
            if (
                not option.is_short
                and len(self._in_claim[option.claim]) + option.count <= MOST_DEVICES
            ):
                yield from self._combinations(option, option.free, option.count)
        self._dead_ends.add(state)

    def _combinations(self, option: Option, among: list[Candidate], count: int) -> Iterator[bool]:
        if not count:
            yield True
            return
        last = self.picks[-1] if self.picks else None
        # A request's last pick rules out other devices only by a constraint or a counter.
        if option.constraints or (last and (last.option is not option or last.offer.consumes)):
            self._steps_left -= len(among) * (1 + len(option.constraints))
            among = [each for each in among if self._allows(option, each)]
        self._steps_left -= 1
        if self._steps_left < 0:
            raise SearchTooLongError
        for name in (each.attribute for _, each in option.constraints if each.distinct):
            if len({each.offer.device.attributes[name] for each in among}) < count:
                return
        tried: set[Hashable] = set()
        for index in range(len(among) - count + 1):
            pick = Pick(option, *among[index])
            if not (tried and self._likeness_of(pick.offer) in tried):
                self._apply(pick, +1)
                yield from self._combinations(option, among[index + 1 :], count - 1)
                self._apply(pick, -1)
                tried.add(self._likeness_of(pick.offer))

    def _allows(self, option: Option, candidate: Candidate) -> bool:
        offer = candidate.offer
        for number, constraint in option.constraints:
            value, others = offer.device.attributes.get(constraint.attribute), self._values[number]
            if value is None or value[0] not in _KNOWN_TYPES:
                return False
            if others and (value in others) == constraint.distinct:
                return False
        if not offer.device.allow_multiple_allocations and offer in self._in_claim[option.claim]:
            return False
        return option.request.admin_access or self._has_room(offer, candidate.share)

    def _has_room(self, offer: Offer, share: Amounts) -> bool:
        usage = self._usage[offer.part]
        if offer in usage.taken or offer in self._whole:
            return False
        for name, amount in share:
            consumed = usage.shares.get(offer, {}).get(name, 0) + self._shares[offer][name]
            if consumed + amount > offer.device.capacities[name].value:
                return False
        if offer.consumes and not self._is_open(offer):
            pool = offer.part.pool
            for counter, amount in offer.consumes:
                counted = usage.counted.get(counter, 0) + self._counted[pool, counter]
                if counted + amount > pool.counters[counter].value:
                    return False
        return True

    def _is_open(self, offer: Offer) -> bool:
        """Return whether a device has shares, and so has consumed its counters already."""
        return bool(self._users[offer]) or offer in self._usage[offer.part].shares

    def _apply(self, pick: Pick, sign: int) -> None:
        """Add a pick, or with a sign of -1 take back the last."""
        option, offer, share = pick
        _stack(self.picks, pick, sign)
        _stack(self._in_claim[option.claim], offer, sign)
        for number, constraint in option.constraints:
            _stack(self._values[number], offer.device.attributes[constraint.attribute], sign)
        if option.request.admin_access:
            return
        if not offer.device.allow_multiple_allocations:
            self._whole ^= {offer}
        for name, amount in share:
            self._shares[offer][name] += sign * amount
        self._users[offer] += min(sign, 0)
        for counter, amount in () if self._is_open(offer) else offer.consumes:
            self._counted[offer.part.pool, counter] += sign * amount
        self._users[offer] += max(sign, 0)

    def _likeness_of(self, offer: Offer) -> Hashable:
        """Return a value that is equal for free devices which can stand in for each other."""
        if not self._likeness:
            wanted_by: defaultdict[Offer, list[Hashable]] = defaultdict(list)
            for option in self._options:
                for each, _ in option.free:
                    values = [
                        each.device.attributes.get(c.attribute) for _, c in option.constraints
                    ]
                    wanted_by[each].append((option, *values))
            # With shares or admin access, what an earlier request took can be taken again.
            again = any(option.request.admin_access for option in self._options)
            again &= len(self.requests) > 1
            for each, options in wanted_by.items():
                unique = again or each.device.allow_multiple_allocations
                counters = each.consumes and (each.part.pool, each.consumes)
                self._likeness[each] = each if unique else (counters, *options)
        return self._likeness[offer]


def _marks(option: Option) -> tuple[Hashable, ...]:
    """Return what a pick's request means for the later ones."""
    return option.request.admin_access, *(number for number, _ in option.constraints)


def _stack(items: list, item: object, sign: int) -> None:  # type: ignore[type-arg]
    if sign > 0:
        items.append(item)
    else:
        items.pop()
