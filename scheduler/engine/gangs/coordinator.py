"""Gangs in the engine: which facts concern them, and when one is decided."""

from itertools import islice, takewhile
from random import Random

from scheduler.engine.gangs.cycle import GangDoesNotFit, run_gang_cycle
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.layout import Placer, Work
from scheduler.engine.gangs.making_room import GangPlan
from scheduler.engine.gangs.outcomes import Outcome
from scheduler.engine.gangs.roster import Memory, Roster
from scheduler.engine.gangs.turns import Claim, Turns
from scheduler.engine.gangs.waking import MEMBER_EVENT
from scheduler.engine.ledger import Ledger
from scheduler.engine.queue import Waiting
from scheduler.model.groups import GroupKey, GroupRecord
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, GroupChange, PodChange
from scheduler.state.trial import Trial

#: Seconds for which a member is put off while pods of its gang's name change gangs.
_WHILE_MEMBERS_MOVE = 0.1


class Gangs:
    """Members wait in the ordinary queue. Whichever comes up first brings all the others."""

    def __init__(self, ledger: Ledger, random: Random) -> None:
        self._ledger, self._cluster, self._queue = ledger, ledger.cluster, ledger.queue
        self._placer = Placer(ledger.cluster, ledger.framework_for, random)
        self._rosters: dict[GroupKey, Roster] = {}
        self._roster_of: dict[str, Roster] = {}
        self._turns = Turns(ledger, self._wake)
        self._latest: Roster | None = None

    @property
    def reserving(self) -> GroupKey | None:
        return self._turns.holder

    def reservation_notice(self, pod: Pod) -> str:
        """A sentence for a pod that fits only where room is reserved. Otherwise empty."""
        return self._turns.notice_for(pod)

    def is_deciding_on(self, uid: str) -> bool:
        """Whether the pod is in the gang of the latest decision."""
        return self._latest is not None and uid in self._latest.members

    def join(self, waiting: Waiting) -> None:
        """A pod of Berth's arrived or changed. Its label may have come, gone or moved it."""
        pod = waiting.pod
        group = pod.spec.group if self._ledger.framework_for(pod).profile.gangs else None
        if (old := self._roster_of.get(pod.uid)) and not (group and group.key == old.key):
            self.leave(pod.uid)
            self._ledger.nominate(pod, "")
            self._ledger.withdraw_from_batch(pod.uid)
        if group:
            if group.key not in self._rosters:
                self._rosters[group.key] = Roster(group.key, self._ledger)
            self._roster_of[pod.uid] = self._rosters[group.key]
            self._rosters[group.key].add(waiting, group)

    def leave(self, uid: str) -> None:
        if (roster := self._roster_of.pop(uid, None)) is None:
            return
        roster.remove(uid)
        if not roster.members:
            del self._rosters[roster.key]
            self._turns.forget(roster.key)
        elif uid in self._ledger.reserved:
            self._turns.end(roster.key)
        elif uid not in self._ledger.assumed:
            self._wake(roster.key)

    def notice(self, change: Change | None) -> None:
        """A fact changed the cluster. It may bear on a gang's terms, or on how many are settled."""
        if change is None:
            return
        if isinstance(change, PodChange | GroupChange):
            self.recount(change.old)
            self.recount(change.new)
        self._turns.wake_those_held_back(change)

    def recount(self, record: Pod | GroupRecord | None) -> None:
        """The record has begun or ceased to count for its gang, if it has one."""
        for key in self._cluster.groups.concerned_by(record):
            self._wake(key)

    def reconsider(self, key: GroupKey) -> None:
        """Have all its members told again why they wait, even if the engine knows nothing new."""
        if roster := self._rosters.get(key):
            roster.memory.awaited = ""
            self._wake(key)

    def resume(self) -> None:
        """Gangs that the last leader left partly bound go ahead of other pods of their priority."""
        for roster in self._rosters.values():
            if roster.spokesman() and (gang := roster.gang()).settled and gang.missing:
                for pod in gang.waiting:
                    self._queue.set_urgent(roster.members[pod.uid], urgent=True)

    def start_afresh(self) -> None:
        self._turns = Turns(self._ledger, self._wake)
        for roster in self._rosters.values():
            roster.memory = Memory()

    def setback(self, uid: str, node_name: str = "") -> None:
        """A member met an error, and is backing off. `node_name` is where it was to be bound."""
        if (roster := self._roster_of.get(uid)) is None:
            return
        memory, waiting, glance = roster.memory, roster.members[uid], roster.glance()
        memory.told.pop(uid, None)
        if not glance.missing:
            return
        memory.rest_until = max(memory.rest_until, waiting.backoff_ends)
        if node_name and glance.settled and self._cluster.clock() < memory.keep_until:
            memory.kept.add(uid)
            self._ledger.nominate(waiting.pod, node_name)
        elif node_name:
            while memory.kept:
                self._ledger.nominate(roster.members[memory.kept.pop()].pod, "")

    def attempt(self, waiting: Waiting, now: float) -> Work[None] | None:
        """The decision on the pod's gang. None if it has none, or one that is whole."""
        if (roster := self._roster_of.get(waiting.pod.uid)) is None:
            return None
        if roster.key[:2] in self._cluster.groups.keys.moving:
            self._queue.put_back(waiting)
            return self._put_off(waiting, now + _WHILE_MEMBERS_MOVE)
        if (glance := roster.glance()).whole:
            self._disband(roster, now)
            return None
        self._latest = roster
        # So that it comes up again if the decision is interrupted.
        self._queue.put_back(waiting)
        return self._consider(roster, glance, waiting, now)

    def _put_off(self, waiting: Waiting, until: float) -> Work[None]:
        self._queue.set_aside(waiting, until)
        yield from ()

    def _wake(self, key: GroupKey) -> None:
        """One member is enough to find out how the gang stands now."""
        if (roster := self._rosters.get(key)) and (pod := roster.spokesman()):
            self._queue.wake([pod.uid], MEMBER_EVENT, self._cluster.clock())

    def _disband(self, roster: Roster, now: float) -> None:
        """The gang is whole, so the members that waited with it go one by one."""
        self._turns.forget(roster.key)
        self._queue.wake(roster.memory.told, MEMBER_EVENT, now)
        roster.memory.told, roster.memory.awaited = {}, ""

    def _consider(self, roster: Roster, glance: Gang, first: Waiting, now: float) -> Work[None]:
        """Each member that arrives comes by here, so only a decision may look at them all."""
        awaited = roster.surely_awaits(glance)
        if not awaited and now < roster.memory.rest_until:
            self._queue.set_aside(first, roster.memory.rest_until)
        elif awaited := awaited or (gang := roster.gang()).what_it_awaits():
            self._turns.end(roster.key)
            Outcome(self._ledger, roster, now).wait(first.pod, awaited)
        else:
            yield from self._decide(roster, gang, first.pod, now)

    def _decide(self, roster: Roster, gang: Gang, first: Pod, started: float) -> Work[None]:
        claim = self._turns.claim(gang, roster, started)
        yielded, reserve = self._turns.yielded_to(claim), self._turns.may_reserve(claim)
        try:
            with Trial(self._cluster) as trial:
                for uid in yielded:
                    trial.withdraw_nomination(uid)
                verdict = yield from run_gang_cycle(
                    self._placer, gang, history=roster.history, reserve=reserve
                )
        except Exception as error:  # Whatever is wrong with this gang must not stop the others.
            self._turns.end(gang.key)
            Outcome(self._ledger, roster, started).fail(gang, error)
            return
        outcome = Outcome(self._ledger, roster, started)
        if isinstance(verdict, GangDoesNotFit):
            verdict.retry_in = min(verdict.retry_in, self._take_turn(claim, gang, verdict))
            outcome.park(gang, verdict, "" if yielded else self._notice_for(gang, verdict))
            return
        # Members past `minMember` have no right to another gang's reserved room.
        nodes = dict(islice(verdict.nodes.items(), gang.missing if yielded else None))
        self._start(outcome, gang, nodes, first.spec.priority)

    def _start(self, outcome: Outcome, gang: Gang, nodes: dict[str, str], priority: int) -> None:
        """The gang came up at `priority`. Its lesser members must not jump the queue with that."""
        priorities = {pod.uid: pod.spec.priority for pod in gang.waiting}
        needed = list(islice(nodes, gang.missing))
        if (lowest := min(priorities[uid] for uid in needed)) < priority:
            outcome.defer(gang, lowest)
            return
        self._turns.forget(gang.key)
        in_turn = takewhile(lambda uid: priorities[uid] >= priority, nodes)
        outcome.place(gang, {uid: nodes[uid] for uid in in_turn})

    def _take_turn(self, claim: Claim, gang: Gang, verdict: GangDoesNotFit) -> float:
        """Return the seconds after which the gang's turn ends, or could begin."""
        if verdict.reservation:
            return self._turns.grant(claim, gang, verdict.reservation)
        return self._turns.go_without(claim)

    def _notice_for(self, gang: Gang, verdict: GangDoesNotFit) -> str:
        stuck = next((pod for pod in gang.waiting if pod.uid in verdict.layout.failures), None)
        if stuck is None or isinstance(verdict.plan, GangPlan):
            return ""
        return self._turns.notice_for(stuck)
