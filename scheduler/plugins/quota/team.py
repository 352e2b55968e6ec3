"""A team: its Queue's terms, and what it is charged."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.model.resources import Amounts
from scheduler.plugins.quota.charges import Charge, Usage, is_device, past, used
from scheduler.plugins.quota.pools import Pools
from scheduler.plugins.quota.queues import Queue, Quota
from scheduler.state.cleanup import count_down
from scheduler.state.nodes import NodeTable

#: Arbitrary: more than a trial on one node makes.
_MOST_CHANGES = 256


class Placed(NamedTuple):
    """A placed pod, as its team is charged for it. These sort as guarantees are handed out."""

    #: False for another scheduler's pod, which is charged first.
    ours: bool
    minus_priority: float
    #: Infinite until it has.
    started: float
    uid: str
    pool: int
    charge: Charge
    gang: GroupKey | None
    #: Whether it is terminating or preempted, and so is charged to the limit alone.
    leaving: bool


class Nominated(NamedTuple):
    """A nominated pod, as its team is charged for it."""

    priority: int
    #: False for a borrower's reservation, which must not cost the team its guarantee.
    takes_guarantee: bool
    pool: int
    charge: Charge
    #: Its node, if it is entitled and waits there for its victims, or else "".
    reclaims_on: str


class Team:
    """One Queue's pods and sums. A change to the Queue makes a new one."""

    def __init__(
        self, queue: Queue, number: int, nodes: NodeTable, name_of: Callable[[str], str]
    ) -> None:
        """`name_of` gives the name under which a resource is charged."""
        self.queue, self.name = queue, queue.name
        #: What stands for it in arrays. Zero is no team.
        self.number = number
        self.pools = Pools(tuple(quota.selector for quota in queue.quotas), nodes)
        quotas = (*queue.quotas, Quota())
        #: These two are by pool, and then by resource.
        self.limits = [_renamed(quota.limit, name_of) for quota in quotas]
        self.guarantees = [
            {
                name: min(amount, limits.get(name, amount))
                for name, amount in _renamed(quota.guaranteed, name_of).items()
            }
            for quota, limits in zip(quotas, self.limits, strict=True)
        ]
        #: The resources of which it is guaranteed some, in any pool.
        self.guaranteed = frozenset(
            name for pool in self.pools.possible for name, n in self.guarantees[pool].items() if n
        )
        # Or a guarantee of cpu on other nodes would cover any number of devices there.
        devices = dict.fromkeys(filter(is_device, sorted(self.guaranteed)), 0)
        self.guarantees = [devices | each for each in self.guarantees]
        self._guarantees = list(figures_of(self.guarantees))
        self.has_limits = any(self.limits)
        #: The resources for which it has a figure.
        self.named = frozenset(name for each in (*self.limits, *self.guarantees) for name in each)

        self.placed: dict[str, Placed] = {}
        self.staying, self.leaving = Usage(), Usage()
        self.priorities: Counter[float] = Counter()
        self.nominated: dict[str, Nominated] = {}
        #: By `Nominated.priority` and `takes_guarantee`.
        self._nominated: dict[tuple[int, bool], Usage] = {}
        #: How many entitled pods wait for their victims, by pool and node.
        self.reclaiming: Counter[tuple[int, str]] = Counter()
        #: Its pods that have no gate and are not bound, by their gang's key or their own UID.
        self.waiting: dict[Hashable, dict[str, Pod]] = {}
        #: It grows whenever those, or what they ask for, may have changed.
        self.waiting_version = 0

        #: The UIDs of the covered pods, and the gangs that are past the guarantee, when last found.
        self.covered: frozenset[str] = frozenset()
        self.gangs_past_guarantee: frozenset[GroupKey] = frozenset()
        #: The lone pods that borrowed then. Their going, and coming back, changes neither.
        self.lone_borrowers: frozenset[Placed] = frozenset()
        #: Whatever else has come or gone since, so that what a trial does and undoes cancels out.
        #: None once that is too much to follow.
        self.changes: set[Placed] | None = None

    def draws_on_guarantee(self, pool: int, resources: Mapping[str, int]) -> bool:
        """Return whether it is guaranteed some of any of these resources in a pool."""
        return any(n and name in resources for name, n in self.guarantees[pool].items())

    def is_surely_within(self, figures: list[dict[str, int]], charge: Charge) -> bool:
        """Return whether a pod passes none of its guarantees, or limits, in any pool.

        It is a short way for the usual case, and says no while anything is leaving or nominated.
        """
        if charge.claims or self.nominated or self.leaving.totals:
            return False
        totals = self.staying.totals
        for pool in self.pools.possible:
            own = figures[pool]
            for name, amount in charge.requests:
                if name in own and totals.get((pool, name), 0) + amount > own[name]:
                    return False
        return True

    def has_guarantee_left(self) -> bool:
        """Return whether its placed pods hold less of anything than it is guaranteed."""
        totals = self.staying.totals
        for key, amount in self._guarantees:  # noqa: SIM110 (a generator would double its time)
            if totals.get(key, 0) < amount:
                return True
        return False

    def covers_with_leaving(self, pod: Placed) -> bool:
        """Return whether its guarantee holds a pod even if all that are leaving are counted."""
        asked = dict.fromkeys(dict(pod.charge.amounts), 0)
        over = past(self.guarantees[pod.pool], asked, pod.pool, (self.staying, self.leaving))
        return not over and self.draws_on_guarantee(pod.pool, asked)

    def is_past_a_guarantee(self) -> bool:
        """Return whether its placed pods hold more of anything than it is guaranteed."""
        totals = self.staying.totals
        return any(totals[key] > amount for key, amount in self._guarantees)

    @property
    def lowest_priority(self) -> float:
        """The lowest priority of its placed pods. Infinite if it has none."""
        return min(self.priorities, default=math.inf)

    def toward_guarantee(self, priority: float) -> list[Usage]:
        """Return what counts against its guarantee, for a pod of this priority."""
        if not (held := self._nominated.items()):
            return [self.staying]
        return [self.staying, *(u for (level, takes), u in held if takes and level >= priority)]

    def toward_limit(self, priority: float) -> list[Usage]:
        """Return what counts against its limit, for a pod of this priority."""
        if not self._nominated:
            return [self.staying, self.leaving]
        held = (usage for (level, _), usage in self._nominated.items() if level >= priority)
        return [self.staying, self.leaving, *held]

    def beyond_guarantee(self, resource: str) -> int:
        """Return how much of a resource it is charged beyond its guarantees, over all pools."""
        usages, beyond = self.toward_guarantee(-math.inf), 0
        for pool, guarantee in enumerate(self.guarantees):
            beyond += max(0, used(usages, pool, resource) - guarantee.get(resource, 0))
        return beyond

    def count_placed(self, placed: Placed, sign: int) -> None:
        """Add a placed pod, or with a sign of -1 take it away."""
        if sign > 0:
            self.placed[placed.uid] = placed
        else:
            del self.placed[placed.uid]
        (self.leaving if placed.leaving else self.staying).count(placed.pool, placed.charge, sign)
        count_down(self.priorities, -placed.minus_priority, -sign)
        self._note(placed)

    def set_start(self, placed: Placed, started: float) -> None:
        """Take in when a placed pod started."""
        self._note(placed)
        self.placed[placed.uid] = placed = placed._replace(started=started)
        self._note(placed)

    def _note(self, placed: Placed) -> None:
        if self.changes is not None and not placed.leaving and placed not in self.lone_borrowers:
            self.changes ^= {placed}
            if len(self.changes) > _MOST_CHANGES:
                self.changes = None

    def set_nominated(self, uid: str, new: Nominated | None) -> None:
        """Replace a pod's nomination."""
        old = self.nominated.pop(uid, None)
        if new:
            self.nominated[uid] = new
        for each, sign in ((old, -1), (new, +1)):
            if each is None:
                continue
            usage = self._nominated.setdefault(key := each[:2], Usage())
            usage.count(each.pool, each.charge, sign)
            if not usage.totals:
                del self._nominated[key]
            if each.reclaims_on:
                count_down(self.reclaiming, (each.pool, each.reclaims_on), -sign)


def figures_of(by_pool: list[dict[str, int]]) -> Iterator[tuple[tuple[int, str], int]]:
    """Yield a team's guarantees or limits, each with its pool and resource."""
    for pool, figures in enumerate(by_pool):
        for name, amount in figures.items():
            yield (pool, name), amount


def _renamed(amounts: Amounts, name_of: Callable[[str], str]) -> dict[str, int]:
    """Return figures by the names that are charged. Of two for one resource the lower holds."""
    return {name_of(name): n for name, n in sorted(amounts, key=lambda pair: -pair[1])}
