"""The order of the active queue once the cluster is divided between teams."""

from collections import Counter
from collections.abc import Hashable
from itertools import islice
from typing import Generic, Protocol, TypeVar

from scheduler.engine.queue.fairness import FairHeap, TimeShares
from scheduler.engine.queue.heap import Heap, Rank
from scheduler.framework.teams import TeamPolicy
from scheduler.model.pod import Pod
from scheduler.state.cleanup import count_down

#: Arbitrary: so many shapes of a team's pods are looked at, for one that is entitled.
_MOST_SHAPES = 64


class _Queued(Hashable, Protocol):
    """An entry of the queue."""

    pod: Pod


_T = TypeVar("_T", bound=_Queued)


class _TeamPods(Generic[_T]):
    """One team's active pods, in order."""

    def __init__(self, shares: TimeShares, policy: TeamPolicy) -> None:
        self.pods: FairHeap[_T] = FairHeap(shares)
        self._policy = policy
        #: Those that may be entitled, by shape. It is kept only once it has been asked for.
        self._by_shape: dict[Hashable, Heap[_T]] | None = None
        self._shapes: dict[_T, Hashable] = {}

    def push(self, item: _T, namespace: str, rank: Rank) -> None:
        self.pods.push(item, namespace, rank)
        if self._by_shape is not None:
            self._file(self._by_shape, item)

    def discard(self, item: _T) -> None:
        self.pods.discard(item)
        if self._by_shape and (shape := self._shapes.pop(item, None)) is not None:
            self._by_shape[shape].discard(item)
            if not self._by_shape[shape]:
                del self._by_shape[shape]

    def first_of_each_shape(self) -> list[_T]:
        """Return the first pod of each shape, in order."""
        if self._by_shape is None:
            self._by_shape = {}
            for item in self.pods:
                self._file(self._by_shape, item)
        firsts = (heap.first() for heap in islice(self._by_shape.values(), _MOST_SHAPES))
        return sorted(filter(None, firsts), key=self.pods.rank_of)

    def _file(self, by_shape: dict[Hashable, Heap[_T]], item: _T) -> None:
        if (shape := self._policy.shape(item.pod)) is not None:
            if shape not in by_shape:
                by_shape[shape] = Heap()
            by_shape[shape].push(item, self.pods.rank_of(item))
            self._shapes[item] = shape


class TeamHeap(Generic[_T]):
    """A `FairHeap` in which entitled jobs go first, and then the team with the least excess.

    Within a team pods keep their rank. Those in no team meet the first team's pod by rank too.
    """

    def __init__(self, shares: TimeShares, policy: TeamPolicy) -> None:
        self._shares, self._policy = shares, policy
        #: Each member's team.
        self._members: dict[_T, str] = {}
        self._namespaces: Counter[str] = Counter()
        self._in_no_team: FairHeap[_T] = FairHeap(shares)
        self._teams: dict[str, _TeamPods[_T]] = {}
        #: The teams in order, and the pod that each would try. Those in `_changed` are outdated.
        self._order: Heap[str] = Heap()
        self._heads: dict[str, _T] = {}
        self._changed: set[str] = set()
        #: The team of each namespace in `_namespaces`, and those of the ones that were behind.
        self._team_of: dict[str, str] = {}
        self._behind: set[str] = set()

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, item: _T) -> bool:
        return item in self._members

    @property
    def ready(self) -> bool:
        """Whether `first` has an answer."""
        return not self._shares.held_back.issuperset(self._namespaces)

    def has_rivals(self, pod: Pod) -> bool:
        """Return whether a pod is in a team, and some other team has a member."""
        own = self._policy.cluster.team_of(pod)
        return bool(own) and len(self._teams) > (own in self._teams)

    def push(self, item: _T, namespace: str, rank: Rank) -> None:
        """Add an item, or give it a new rank."""
        self.discard(item)
        self._members[item] = self._team_of[namespace] = name = self._policy.cluster.team_of(
            item.pod
        )
        self._namespaces[namespace] += 1
        if not name:
            self._in_no_team.push(item, namespace, rank)
            return
        if name not in self._teams:
            self._teams[name] = _TeamPods(self._shares, self._policy)
        self._teams[name].push(item, namespace, rank)
        self._changed.add(name)

    def discard(self, item: _T) -> None:
        """Remove an item, if it is here."""
        if (name := self._members.pop(item, None)) is None:
            return
        namespace = item.pod.namespace
        count_down(self._namespaces, namespace)
        if namespace not in self._namespaces:
            del self._team_of[namespace]
        if not name:
            self._in_no_team.discard(item)
            return
        team = self._teams[name]
        team.discard(item)
        if not team.pods:
            del self._teams[name]
        self._changed.add(name)

    def first(self, now: float) -> _T | None:
        """Return the first item that is not held back, without removing it, or None."""
        shares = self._shares
        self._changed.update(self._policy.take_changed_teams())
        if shares.behind or self._behind:
            shares.drop_recovered(now)
            self._changed |= self._behind
            self._behind = {self._team_of[name] for name in shares.behind & self._team_of.keys()}
            self._changed |= self._behind
        for name in sorted(self._changed):
            self._place(name, now)
        self._changed.clear()
        team = self._order.first()
        other = self._in_no_team.first(now) if self._in_no_team else None
        if team is None or other is None:
            return other if team is None else self._heads[team]
        head = self._heads[team]
        ranks = {head: self._teams[team].pods.rank_of(head), other: self._in_no_team.rank_of(other)}
        return min(ranks, key=lambda item: shares.demoted(item.pod.namespace, ranks[item], now))

    def _place(self, name: str, now: float) -> None:
        team = self._teams.get(name)
        if team is None or (head := team.pods.first(now)) is None:
            self._order.discard(name)
            self._heads.pop(name, None)
            return
        hopeful = self._policy.has_guarantee_left(name)
        entitled = self._first_entitled(team, head, now) if hopeful else None
        self._heads[name] = head = entitled or head
        _, is_not_urgent, *age = team.pods.rank_of(head)
        wasteful = self._shares.wasteful(head.pod.namespace, now)
        self._order.push(
            name, (wasteful, not entitled, is_not_urgent, self._policy.excess(name), *age)
        )

    def _first_entitled(self, team: _TeamPods[_T], head: _T, now: float) -> _T | None:
        shares = self._shares
        if self._policy.goes_first(head.pod):
            return head
        for item in (each for each in team.first_of_each_shape() if each is not head):
            namespace = item.pod.namespace
            yields = namespace in shares.held_back or shares.wasteful(namespace, now)
            if not yields and self._policy.goes_first(item.pod):
                return item
        return None
