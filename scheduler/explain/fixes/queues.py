"""Fixes for a job that its Queue's limit, or another Queue's `minRunSeconds`, keeps waiting."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.diagnosis.teams import TeamStatus, jobs_ahead
from scheduler.engine.cycle import Fits
from scheduler.engine.preemption.search import Plan
from scheduler.explain.fixes.fix import Fix
from scheduler.explain.fixes.patches import patch_command
from scheduler.explain.fixes.requests import exact_quantity
from scheduler.explain.fixes.rollout import place_replicas
from scheduler.model.amounts import spell_amount
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.model.words import counted, some_of
from scheduler.plugins.quota.jobs import Shortfall
from scheduler.plugins.quota.queues import QUEUES
from scheduler.plugins.quota.table import QueueTable
from scheduler.snapshot.gang_decisions import GangDecider
from scheduler.snapshot.managers import doubt_about, source_of
from scheduler.snapshot.objects import Manifest, Ref
from scheduler.snapshot.view import ClusterView, record_of
from scheduler.state.trial import Trial


class QueueFixes(NamedTuple):
    """Works out the fixes for one lone pod, or for the waiting members of one gang."""

    view: ClusterView
    kubectl: Sequence[str]
    status: TeamStatus
    pods: Sequence[Pod]
    #: None for a lone pod.
    decider: GangDecider | None = None
    #: Whether something else, such as a gate, would still keep it waiting.
    held: bool = False
    #: How many replicas of a lone pod, which are on no node yet, come before it and after it.
    earlier: int = 0
    later: int = 0

    def find(self) -> list[Fix]:
        """Return the fixes that change nothing in the pods, the mildest first."""
        return list(self._for_limit() if self.status.past_limit else self._for_shield())

    @property
    def _who(self) -> str:
        return "gang" if self.decider else "last replica" if self.later else "pod"

    def _victims(self, pods: Sequence[Pod]) -> Sequence[Pod] | None:
        """Return the victims with which the job would start, or None if it would not."""
        if self.decider:
            decision = self.decider.decide(pods)
            return decision.victims if decision.starts else None
        others = self.earlier + self.later
        with Trial(self.view.cluster) as trial:
            if place_replicas(self.view, trial, pods[0], others) < others:
                return None
            try:
                verdict = self.view.decide(pods[0])
            except PluginError:
                return None
        if isinstance(verdict, Fits):
            return ()
        return verdict.plan.victims if isinstance(verdict.plan, Plan) else None

    def _for_limit(self) -> Iterator[Fix]:
        queue, shortfalls = self.status.queue, self.status.shortfalls
        if not shortfalls:
            ahead = some_of(jobs_ahead(self.view.cluster, self.pods))
            named = ahead and f": {ahead}. One that can never run keeps its place until deleted"
            yield Fix(
                f"Wait for other jobs of Queue {queue} to end, or have an administrator raise its "
                f"limit. Those that wait ahead of this one take what is left of it{named}."
            )
            return
        pools = {each.pool for each in shortfalls}
        replicas = self.earlier + 1 + self.later
        if pools - {each.pool for each in shortfalls if each.asked * replicas > each.figure}:
            yield Fix(f"Wait until Queue {queue}'s other pods leave room under its limit.")
        elif self.earlier:
            yield Fix(
                f"Run no more than {counted(self.earlier, 'replica')} at once.", compromise=True
            )
        shortfalls = [each._replace(asked=each.asked * (1 + self.later)) for each in shortfalls]
        # Raising one quota's limits is milder than raising several.
        choices = [[each for each in shortfalls if each.pool == pool] for pool in sorted(pools)]
        for choice in [*choices, *[list(shortfalls)] * (len(pools) > 1)]:
            with Trial(self.view.cluster) as trial:
                trial.update(record_of(self._raised(choice)))
                victims = self._victims(self.pods)
            if victims is not None:
                yield self._raising(choice, victims)
                return
        yield self._raising(choices[0], None)

    def _stored(self) -> Manifest:
        queue = self.view.snapshot.get(Ref(QUEUES.key, "", self.status.queue))
        assert queue
        return queue

    def _raised(self, shortfalls: Sequence[Shortfall]) -> Manifest:
        """Return the Queue with these limits just high enough."""
        queue = self._stored().load()
        name_of = self.view.cluster.table(QueueTable).charges.name_of
        for pool, resource, used, asked, _ in shortfalls:
            limit = queue["spec"]["quotas"][pool]["limit"]
            for name in [name for name in limit if name_of(name) == resource]:
                limit[name] = exact_quantity(resource, used + asked)
        return Manifest.of(queue)

    def _raising(self, shortfalls: Sequence[Shortfall], victims: Sequence[Pod] | None) -> Fix:
        """Return the fix that raises limits. It has a command only if the job then starts."""
        pools = self.view.cluster.table(QueueTable).teams[self.status.queue].pools
        limits = " and ".join(
            f"on {name}{pools.describe(pool)} from {spell_amount(name, figure)} to "
            f"{spell_amount(name, used + asked)}"
            for pool, name, used, asked, figure in shortfalls
        )
        summary = f"Have an administrator raise Queue {self.status.queue}'s limit {limits}."
        if victims is None:
            return Fix(f"{summary} That alone is not enough: something else is in the way too.")
        if self.held:
            return Fix(f"{summary} It then has room, once nothing else holds it.")
        outcome = f"preempts {counted(len(victims), 'pod')}" if victims else "fits"
        summary, stored = f"{summary} The {self._who} then {outcome}.", self._stored()
        if source := source_of(stored.load()):
            return Fix(f"{summary} Make the change in {source}.", source=source)
        command = patch_command(self.kubectl, stored, self._raised(shortfalls).load())
        return Fix(
            f"{summary} {doubt_about(stored.load()) * bool(command)}".strip(), command=command
        )

    def _for_shield(self) -> Iterator[Fix]:
        """Yield a fix if the job would evict once `minRunSeconds` shields nobody from it."""
        cluster, clock = self.view.cluster, self.view.cluster.clock
        if self.status.shielded_for == math.inf:
            return
        now, queues = clock(), cluster.table(QueueTable).queues.values()
        pods = [replace(pod, created=pod.created or now) for pod in self.pods]
        last = max(pod.created for pod in pods) + max(each.min_run_seconds for each in queues) - now
        for wait in sorted({self.status.shielded_for, max(last, self.status.shielded_for)}):
            cluster.clock = partial(float, now + wait)
            try:
                victims = self._victims(pods)
            finally:
                cluster.clock = clock
            if victims:
                yield Fix(
                    f"Wait at most {math.ceil(wait):,} s, until minRunSeconds no longer shields "
                    f"the borrowers. The {self._who} then evicts {counted(len(victims), 'pod')}."
                )
                return
