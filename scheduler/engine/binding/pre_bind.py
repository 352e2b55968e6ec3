"""Assumed pods whose claims are not bound yet. Their Binding is held back until they are."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.engine.binding.patches import Key, Reservation, Reservations
from scheduler.engine.instructions import Bind, BindVolumes
from scheduler.engine.queue.heap import Heap
from scheduler.model.kinds import ClusterObject
from scheduler.model.node import Node
from scheduler.plugins.volumes.binding import Choice
from scheduler.plugins.volumes.records import Claim, Volume
from scheduler.state.changes import Change
from scheduler.state.cluster import Cluster


class GaveUp(NamedTuple):
    bind: Bind
    why: str


class _HopelessError(Exception):
    """The claims will not be bound as planned."""


@dataclass(slots=True, eq=False)
class _Wait:
    bind: Bind
    choices: Sequence[Choice]
    timeout: float
    deadline: float
    #: The choices that the watch has shown in effect. If one is missing later, it was undone.
    confirmed: set[Choice] = field(default_factory=set)
    refusal: str = ""
    announced: bool = False

    @property
    def keys(self) -> set[Key]:
        return {key for c in self.choices for key in (c.claim.key, c.volume_name) if key}


class VolumeWaits:
    """Facts only mark a wait as due. It moves on in `review`, so a replica that has stopped
    deciding starts no Binding.
    """

    def __init__(self, cluster: Cluster, on_change: Callable[[Change | None], None]) -> None:
        self._cluster = cluster
        self._reservations = Reservations(cluster, on_change)
        self._waits: dict[str, _Wait] = {}
        self._concerned: dict[Key, dict[str, _Wait]] = {}
        self._due: dict[str, _Wait] = {}
        self._deadlines: Heap[_Wait] = Heap()

    def __len__(self) -> int:
        return len(self._waits)

    def __iter__(self) -> Iterator[str]:
        return iter(self._waits)

    def __contains__(self, uid: str) -> bool:
        return uid in self._waits

    def start(self, bind: Bind, choices: Sequence[Choice], timeout: float) -> None:
        """Call `review` before the next decision, to reserve what was chosen."""
        wait = _Wait(bind, choices, timeout, self._cluster.clock() + timeout)
        self._waits[bind.pod.uid] = wait
        for key in wait.keys:
            self._concerned.setdefault(key, {})[bind.pod.uid] = wait
        self._deadlines.push(wait, (wait.deadline,))
        self._mark(wait)

    def stop(self, uid: str) -> None:
        if (wait := self._waits.pop(uid, None)) is None:
            return
        for key in wait.keys:
            del self._concerned[key][uid]
            if not self._concerned[key]:
                del self._concerned[key]
        self._due.pop(uid, None)
        self._deadlines.discard(wait)

    def notice(self, record: ClusterObject) -> None:
        """The watch brought or deleted an object, and the cluster already shows that."""
        if isinstance(record, Node) and record.name not in self._cluster.nodes.rows:
            self._due |= {u: w for u, w in self._waits.items() if w.bind.node_name == record.name}
        elif isinstance(record, Claim | Volume):
            self._reservations.overtaken(record.key)
            # A provisioned volume is known only by the claim that it names.
            claim_key = record.claim_key if isinstance(record, Volume) else None
            for key in filter(None, (record.key, claim_key)):
                for wait in self._concerned.get(key, {}).values():
                    self._mark(wait)

    def refused(self, reservation: Reservation, message: str) -> None:
        if self._reservations.release(reservation):
            for wait in self._concerned.get(reservation.key, {}).values():
                wait.refusal = f"cannot update {reservation}: {message}"
                self._mark(wait)

    def release_reservations(self) -> None:
        self._reservations.release_all()

    def seconds_until_due(self, now: float) -> float | None:
        first = self._deadlines.first()
        return None if first is None else 0.0 if self._due else max(0.0, first.deadline - now)

    def review(self, now: float) -> Iterator[BindVolumes | Bind | GaveUp]:
        while self._due:
            uid, wait = next(iter(self._due.items()))
            del self._due[uid]
            try:
                yield from self._advance(wait)
            except _HopelessError as error:
                self.stop(uid)
                yield GaveUp(wait.bind, str(error))
        while (late := self._deadlines.first()) and late.deadline <= now:
            self.stop(late.bind.pod.uid)
            yield GaveUp(late.bind, f"timed out after {late.timeout:g} s: {self._holdup(late)}")

    def _mark(self, wait: _Wait) -> None:
        self._due[wait.bind.pod.uid] = wait
        # At once, since the next event may undo what this one shows.
        for choice in wait.choices:
            written = choice.volume_name or choice.claim.key
            if written not in self._reservations and self._in_effect(wait, choice):
                wait.confirmed.add(choice)

    def _in_effect(self, wait: _Wait, choice: Choice) -> bool:
        volumes = self._cluster.volumes
        if choice.volume_name:
            volume = volumes.volumes.get(choice.volume_name)
            return volume is not None and volume.claim_ref == choice.claim.ref
        claim = volumes.claims.get(choice.claim.key)
        return claim is not None and claim.selected_node == wait.bind.node_name

    def _advance(self, wait: _Wait) -> Iterator[BindVolumes | Bind]:
        if wait.refusal:
            raise _HopelessError(wait.refusal)
        unbound = self._unbound(wait)
        if not unbound:
            self.stop(wait.bind.pod.uid)
            yield wait.bind
            return
        # An edit that an unrelated update overtook is simply made again, at the new version.
        edits = [
            self._edit(wait, choice, claim)
            for choice, claim in unbound
            if not (claim.volume_name or self._in_effect(wait, choice))
        ]
        for stored, edited in edits:
            self._reservations.make(stored, edited)
        if edits or not wait.announced:
            wait.announced = True
            yield BindVolumes(wait.bind, tuple(edited for _, edited in edits))

    def _unbound(self, wait: _Wait) -> list[tuple[Choice, Claim]]:
        """Each choice that is not fulfilled, with its claim as it is now."""
        volumes, node_name = self._cluster.volumes, wait.bind.node_name
        row = self._cluster.nodes.rows.get(node_name)
        if row is None:
            raise _HopelessError(f"node {node_name} was deleted")
        unbound = []
        for choice in wait.choices:
            claim = volumes.claims.get(choice.claim.key)
            if claim is None or claim.uid != choice.claim.uid or claim.terminating:
                raise _HopelessError(f"{choice.claim} was deleted")
            if claim.lost:
                raise _HopelessError(f"{claim} lost its volume")
            volume = volumes.volumes.get(claim.volume_name) if claim.bound else None
            if volume is None:
                unbound.append((choice, claim))
            elif not volumes.reaching(volume)[row]:
                raise _HopelessError(f"node {node_name} cannot reach {volume} of {claim}")
        return unbound

    def _edit(self, wait: _Wait, choice: Choice, claim: Claim) -> tuple[Reservation, Reservation]:
        """The record to write to, before and after."""
        node_name, undone = wait.bind.node_name, choice in wait.confirmed
        if not choice.volume_name:
            if claim.selected_node is not None:
                raise _HopelessError(f"{claim} was given to another node")
            if undone:  # Taking the annotation away is how a provisioner says so.
                raise _HopelessError(f"provisioning failed for {claim} on node {node_name}")
            return claim, replace(claim, selected_node=node_name)
        volume = self._cluster.volumes.volumes.get(choice.volume_name)
        if volume is None or undone or not (volume.suits(claim) or volume.is_set_aside_for(claim)):
            raise _HopelessError(
                f'persistentvolume "{choice.volume_name}" is no longer available for {claim}'
            )
        # The controller takes back only what a controller bound, and never a user's own choice.
        ours = volume.bound_by_controller or volume.claim_ref is None
        return volume, replace(volume, claim_ref=claim.ref, bound_by_controller=ours)

    def _holdup(self, wait: _Wait) -> str:
        claims = self._cluster.volumes.claims
        for choice in wait.choices:
            if (choice.volume_name or choice.claim.key) in self._reservations:
                return f"the API server has not confirmed the write for {choice.claim}"
            if not claims[choice.claim.key].bound:
                return f"{choice.claim} is still not bound"
        return "a claim is bound to a volume that does not exist"
