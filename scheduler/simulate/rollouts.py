"""When the workload controllers create and delete pods. What the pods look like is not here."""

from collections import ChainMap, deque
from collections.abc import Collection, Iterator, Mapping, Sequence

from scheduler.simulate.outcome import AWAITS_PEERS
from scheduler.simulate.simulated_cluster import SimulatedCluster, TrackedPod
from scheduler.snapshot.objects import Ref

#: New pods, by the name of the pod that each replaces, in the order of update.
_Successors = Mapping[str, TrackedPod]


def ordinal(name: str) -> int:
    """Return the number at the end of the name of a StatefulSet's pod."""
    digits = name.rpartition("-")[2]
    return int(digits) if digits.isdecimal() else 0


class Controller:
    """Creates every missing pod at once, as the controllers of ReplicaSets and Jobs do."""

    def __init__(self, sim: SimulatedCluster, owner: Ref) -> None:
        self.sim, self.owned = sim, sim.pods_of(owner)
        sim.needs_sync[owner] = None
        #: The names of the pods that an update has yet to replace.
        self.outdated: Collection[str] = ()

    def sync(self) -> None:
        """Create and delete pods, as far as the state of the present ones allows."""
        for tracked in [t for t in self.owned.missing.values() if not (t.blocked or t.over_quota)]:
            self.sim.create(tracked)

    def never_created(self) -> Iterator[TrackedPod]:
        """Yield the pods that it never gets to create, each with the reason as its message."""
        yield from self.owned.missing.values()

    def _remove(self, name: str) -> None:
        if tracked := self.owned.pods.get(name) or self.owned.missing.get(name):
            self.sim.remove(tracked)


class AfterPeers(Controller):
    """An operator that creates some pods only once all those of other workloads run."""

    def __init__(self, sim: SimulatedCluster, owner: Ref, peers: Sequence[Ref]) -> None:
        super().__init__(sim, owner)
        self._peers = [sim.pods_of(peer) for peer in peers]
        for peer in peers:
            sim.awaited_by[peer] = owner

    def sync(self) -> None:
        if not any(peer.unready or peer.missing for peer in self._peers):
            super().sync()

    def never_created(self) -> Iterator[TrackedPod]:
        for tracked in super().never_created():
            tracked.message = tracked.message or AWAITS_PEERS
            yield tracked


class OneForOne(Controller):
    """Updates by deleting a pod and then creating its successor: StatefulSets and DaemonSets."""

    def __init__(
        self, sim: SimulatedCluster, owner: Ref, successors: _Successors, max_unavailable: int = 1
    ) -> None:
        super().__init__(sim, owner)
        self.outdated = self._successors = dict(successors)
        self._max_unavailable = max_unavailable

    def sync(self) -> None:
        self._create_missing()
        while (name := self._next_to_update()) is not None:
            self._remove(name)
            self.sim.want(self._successors.pop(name))
            self._create_missing()

    def _create_missing(self) -> None:
        super().sync()

    def _next_to_update(self) -> str | None:
        # One that does not run can go at no cost.
        not_running = next((name for name in self.owned.unready if name in self._successors), None)
        return not_running or self._next_in_turn()

    def _next_in_turn(self) -> str | None:
        room = self._max_unavailable - len(self.owned.unready) - len(self.owned.missing)
        return next(iter(self._successors), None) if room > 0 else None


class OrderedReady(OneForOne):
    """A StatefulSet that creates a pod only when all those before it run."""

    def never_created(self) -> Iterator[TrackedPod]:
        first = min([*self.owned.unready, *self.owned.missing], key=ordinal, default="")
        for tracked in self.owned.missing.values():
            if not (tracked.blocked or tracked.over_quota):
                tracked.message = f"Not created: the StatefulSet waits until {first} runs."
        yield from super().never_created()

    def _create_missing(self) -> None:
        if missing := self.owned.missing:
            first = missing[min(missing, key=ordinal)]
            waits = any(ordinal(name) < ordinal(first.pod.name) for name in self.owned.unready)
            if not (waits or first.blocked or first.over_quota):
                self.sim.create(first)

    def _next_to_update(self) -> str | None:
        """Return the next in turn. A pod that does not run stops even an update that mends it."""
        return self._next_in_turn()


class Surge(Controller):
    """Updates a DaemonSet by starting each pod's successor beside it, on so many nodes at once."""

    def __init__(
        self, sim: SimulatedCluster, owner: Ref, successors: _Successors, max_surge: int
    ) -> None:
        super().__init__(sim, owner)
        self._waiting, self._max_surge = dict(successors), max_surge
        self._started: dict[str, TrackedPod] = {}
        self.outdated = ChainMap(self._waiting, self._started)

    def sync(self) -> None:
        owned = self.owned
        for name, new in list(self._started.items()):
            if new.pod.name not in owned.unready and new.pod.name not in owned.missing:
                del self._started[name]
                self._remove(name)
        # One that is not Ready is replaced at once.
        for name in [name for name in owned.unready if name in self._waiting]:
            self._remove(name)
            self.sim.want(self._waiting.pop(name))
        while self._waiting and len(self._started) < self._max_surge:
            name = next(iter(self._waiting))
            self._started[name] = self._waiting.pop(name)
            self.sim.want(self._started[name])
        super().sync()


class RollingUpdate(Controller):
    """A Deployment on its way from its present pods to `fresh` ones."""

    def __init__(
        self,
        sim: SimulatedCluster,
        owner: Ref,
        *,
        old: Sequence[TrackedPod],
        fresh: Sequence[TrackedPod],
        max_surge: int,
        max_unavailable: int,
    ) -> None:
        """`old` are in the order in which they are to go."""
        super().__init__(sim, owner)
        self.outdated = self._old = dict.fromkeys(tracked.pod.name for tracked in old)
        self._fresh = deque(fresh)
        self._most = len(fresh) + max_surge
        self._fewest_running = len(fresh) - max_unavailable

    def sync(self) -> None:
        super().sync()
        self._scale_up()
        while (name := self._next_to_go()) is not None:
            del self._old[name]
            self._remove(name)
        self._scale_up()

    def _scale_up(self) -> None:
        while self._fresh and len(self.owned.pods) + len(self.owned.missing) < self._most:
            self.sim.want(self._fresh[0])
            self.sim.create(self._fresh.popleft())

    def _next_to_go(self) -> str | None:
        pods, unready = self.owned.pods, self.owned.unready
        if not self._old:
            return None
        not_running = [name for name in (*self.owned.missing, *unready) if name in self._old]
        # New pods that are not Ready use up the allowance, and old ones that are not go first.
        if len(pods) - len(unready) + len(not_running) <= self._fewest_running:
            return None
        return next(iter(not_running or self._old))
