"""Getting an assumed pod its devices, one write at a time, and giving them back if it fails.

Each step is chosen from what the watch shows, never from a reply. So a step that was overtaken is
made again, and a new leader goes on from wherever the last one stopped.
"""

from collections.abc import Container, Iterator, Sequence

from scheduler.framework.reserve import Notice, Patch, Release, Reservation, Reserve
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.model.record import ObjectKey, key_of
from scheduler.model.wire import ExtendedClaimStatus
from scheduler.plugins.dynamic_resources import writes
from scheduler.plugins.dynamic_resources.choices import Choice
from scheduler.plugins.dynamic_resources.claims import (
    FINALIZER,
    MOST_CONSUMERS,
    Allocation,
    AssumedClaim,
    ClaimKey,
    ResourceClaim,
)
from scheduler.plugins.dynamic_resources.conflicts import overbooked
from scheduler.plugins.dynamic_resources.kinds import CLAIMS
from scheduler.plugins.dynamic_resources.table import DeviceTable, claim_keys

#: A claim's next write; or a clause that says what it waits for; or None once it is ready.
_Step = Patch | str | None


class DeviceReservation(Reservation):
    """The devices that one pod's claims are to have. With a `problem` it only holds them."""

    def __init__(
        self,
        plugin: Reserve,
        pod: Pod,
        choices: Sequence[Choice],
        timeout: float,
        problem: str = "",
    ) -> None:
        self.plugin, self._uid, self._choices, self._problem = plugin, pod.uid, choices, problem
        self._table = table = plugin.cluster.table(DeviceTable)
        own = {each.hold.claim for each in choices}
        #: Extended claims of earlier attempts.
        self._leftovers = [c.key for c in table.extended_claims(pod.uid) if c.key not in own]
        #: Victims' claims that still list hardware which these are to get.
        self._vacated = table.vacated_beside(r for c in choices for r in c.hold.allocation.results)
        claims = *own, *self._leftovers, *self._vacated
        self.keys = {key_of(pod), *((ResourceClaim, key) for key in claims)}
        now = plugin.cluster.clock()
        # The time for binding conditions runs from the allocation, under whichever leader.
        waiting = (c for c in map(table.claims.get, own) if c and c.awaited_conditions())
        made = [each.allocation.made or now for each in waiting if each.allocation]
        self.timeout = max(1, round(timeout - (now - min(made, default=now))))
        self._pod_is_unconfirmed = False

    def edited_records(self) -> Iterator[AssumedClaim]:
        return self.held_records()

    def held_records(self) -> Iterator[AssumedClaim]:
        return (each.hold for each in self._choices)

    def observe(self, unconfirmed: Container[ObjectKey]) -> None:
        self._pod_is_unconfirmed = (Pod, self._uid) in unconfirmed

    def pre_bind(self) -> list[Patch] | None:
        if self._problem:
            raise PluginError(self._problem)
        steps = [step for step in self._steps() if step]
        return [step for step in steps if isinstance(step, Patch)] if steps else None

    def notice(self) -> Notice | None:
        claims = (self._table.claims.get(each.hold.claim) for each in self._choices)
        names = {n for c in claims if c and not c.unconfirmed for n in c.awaited_conditions()}
        if names:
            waiting = f"waiting for binding conditions of its devices: {', '.join(sorted(names))}"
            return Notice("BindingConditionsPending", waiting)
        return None

    def why_late(self, unconfirmed: Container[ObjectKey]) -> str:
        return next((step for step in self._steps() if isinstance(step, str)), "it is not ready")

    def _steps(self) -> Iterator[_Step]:
        # Midway through a list, a claim that conflicts with these may be yet to come.
        if why := self.plugin.cluster.unlisted.get(CLAIMS):
            yield f"resourceclaims are not listed ({why})"
            return
        for claim in filter(None, map(self._table.claims.get, self._leftovers)):
            yield _deletion(claim)
        for choice in self._choices:
            yield self._step(choice)
        if not any(each.extended for each in self._choices):
            yield self._status(None)  # An earlier attempt, on another node, may have left one.

    def _status(self, wanted: ExtendedClaimStatus | None) -> _Step:
        if self._pod_is_unconfirmed:
            return "the API server has not confirmed the write for the pod's status"
        return None if self._pod.extended_claim == wanted else writes.set_status(self._pod, wanted)

    def _step(self, choice: Choice) -> _Step:
        hold, pod = choice.hold, self._pod
        claim = self._table.claims.get(hold.claim)
        if claim and claim.unconfirmed:
            return f"the API server has not confirmed the write for {claim}"
        if choice.extended and claim is None:
            return writes.create(pod, choice.extended)
        if choice.extended and claim:
            if not (claim.extended and claim.controller_uid == pod.uid):
                raise PluginError(f"{claim} exists, and was not created for this pod")
            whole = FINALIZER in claim.finalizers and not claim.terminating
            if not whole or claim.spec != choice.extended.spec:
                return _deletion(claim)
        elif claim is None or claim.uid != hold.claim_uid or claim.terminating:
            raise PluginError(f'resourceclaim "{hold.claim[1]}" was deleted')
        if claim.allocation is None or claim.key in self._table.vacated:
            return self._allocation(claim, choice)
        if not hold.allocation.has_devices_of(claim.allocation):
            raise PluginError(f"{claim} was given other devices meanwhile")
        if not claim.is_reserved_for(pod.uid):
            if len(claim.reserved_for) >= MOST_CONSUMERS:
                raise PluginError(f"{claim} is reserved for {MOST_CONSUMERS} pods already")
            return writes.set_reservation(claim, pod, present=True)
        return self._after_allocation(claim, choice)

    def _allocation(self, claim: ResourceClaim, choice: Choice) -> _Step:
        if choice.hold.unwritten is None:
            raise PluginError(f"{claim} lost its allocation")
        self._check_devices(choice.hold.allocation)
        for device in (each.device for each in choice.hold.allocation.results):
            if self._table.inventory.offer(device) is None:
                raise PluginError(f"device {device} is no longer in a usable pool")
        if claim.allocation or any(key in self._table.vacated for key in self._vacated):
            return "the claim controller has not freed the devices of the pods that were evicted"
        if FINALIZER not in claim.finalizers:
            return writes.set_finalizer(claim, present=True)
        return writes.allocate(claim, choice.hold.unwritten, self._pod)

    def _after_allocation(self, claim: ResourceClaim, choice: Choice) -> _Step:
        # The watch has brought this write, and so every allocation that came before it.
        assumed = self._table.assumed_consumers(claim.key)
        if all(each.uid in assumed for each in claim.reserved_for):
            self._check_devices(choice.hold.allocation)
        if condition := claim.failed_condition():
            raise PluginError(f"a device of {claim} has the condition {condition}")
        status = choice.extended and ExtendedClaimStatus(claim.name, choice.extended.mappings)
        if status and (step := self._status(status)):
            return step
        if names := claim.awaited_conditions():
            return f"the devices of {claim} still lack the condition {', '.join(names)}"
        return None

    def _check_devices(self, allocation: Allocation) -> None:
        for result in allocation.results:
            if overbooked(self._table.inventory, result):
                raise PluginError(f"another allocator has given out device {result.device}")

    @property
    def _pod(self) -> Pod:
        """The pod's latest record."""
        pod = self.plugin.cluster.pods.get(self._uid)
        assert pod is not None
        return pod


def release(table: DeviceTable, pod: Pod, *, rejected: bool) -> Release | None:
    """Return what a pod without a node has yet to give back, or None.

    A claim is deallocated if nobody else uses it, and the pod reserves it or was `rejected` for its
    sake. An allocation that is left with no reservation would hold its devices for good.
    """
    named = dict.fromkeys(claim_keys(pod))
    steps: dict[ClaimKey, _Step] = {c.key: _deletion(c) for c in table.extended_claims(pod.uid)}
    frees = any(claim.allocation for claim in table.extended_claims(pod.uid))
    for claim in filter(None, map(table.claims.get, named)):
        reserved, alone = claim.is_reserved_for(pod.uid), table.consumers_of(claim.key) <= {pod.uid}
        ours = reserved and (FINALIZER in claim.finalizers or bool(claim.failed_condition()))
        confines = rejected and claim.allocation is not None and claim.allocation.nodes is not None
        if claim.unconfirmed:
            steps[claim.key] = "a write is under way"
            frees |= claim.allocation is not None and alone
        elif alone and (ours or confines):
            steps[claim.key], frees = writes.deallocate(claim), True
        elif reserved and len(claim.reserved_for) == 1 and not alone:
            steps[claim.key] = "another pod has yet to reserve it, and may never"
        elif reserved:
            steps[claim.key] = writes.set_reservation(claim, pod, present=False)
    if not steps:
        return None
    keys = [(ResourceClaim, key) for key in steps]
    patches = [step for step in steps.values() if isinstance(step, Patch)]
    return Release(keys, patches, "deallocation of ResourceClaim started" if frees else "")


def _deletion(claim: ResourceClaim) -> _Step:
    if claim.unconfirmed or (claim.terminating and FINALIZER not in claim.finalizers):
        return f"{claim} of an earlier attempt is not gone yet"
    return writes.delete(claim)
