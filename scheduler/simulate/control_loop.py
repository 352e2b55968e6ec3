"""Turns for the controllers and the engine, until neither has more to do."""

import math
from collections import Counter
from collections.abc import Sequence

from scheduler.engine.queue.queue import SAFETY_NET_SECONDS
from scheduler.manifests.workloads import template_of
from scheduler.model.groups import Job
from scheduler.model.taints import repels
from scheduler.plugins.quota.table import QueueTable
from scheduler.simulate.applying import controller_for
from scheduler.simulate.outcome import FOR_ROOM, Cause, EvictedPod
from scheduler.simulate.rollouts import Controller
from scheduler.simulate.simulated_cluster import STAYS_TERMINATING, SimulatedCluster, TrackedPod
from scheduler.snapshot.objects import Manifest, Ref
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import record_of

#: Preemption only goes down the priorities, so it ends by itself. This holds whatever it learns.
_MOST_REPLACEMENTS = 100
_DELAYED = (
    "It comes minutes late: a ResourceQuota refuses it until the grace period of the pods on lost "
    "nodes is over, and the quota has been counted again."
)


class ControlLoop:
    """Runs the workload controllers and the engine by turns, and carries out evictions."""

    def __init__(self, sim: SimulatedCluster) -> None:
        self.sim = sim
        self.controllers: dict[Ref, Controller] = {}
        self.evictions: list[EvictedPod] = []
        #: By Job, how many of its pods have been evicted, which it counts as failures.
        self._failures: Counter[Ref] = Counter()
        self._decided = 0

    def run_until_idle(self) -> None:
        """Place pods in waves: what waits for a pod to be Ready comes after all that does not."""
        sim = self.sim
        self.place()
        while sim.awaiting_ready:
            sim.needs_sync |= sim.awaiting_ready
            sim.awaiting_ready.clear()
            self.place()

    def place(self) -> None:
        """Create and decide the pods that wait for no other to be Ready."""
        sim = self.sim
        while True:
            while sim.needs_sync:
                for owner in list(sim.needs_sync):
                    if owner not in self.controllers:
                        self.controllers[owner] = controller_for(sim, owner)
                    del sim.needs_sync[owner]
                    self.controllers[owner].sync()
            if sim.engine.seconds_until_due() != 0:
                return
            for victim, preemptor, violated in sim.step():
                if preemptor:
                    self._preempt(victim, preemptor, violated)
                else:
                    self.evict(victim, "partlyBound", violated=violated)
            self._decided += 1
            if not self._decided % 100:
                left = sim.engine.queue.lengths()["active"]
                sim.progress("Placing pods", self._decided, self._decided + left)

    def _preempt(self, victim: TrackedPod, preemptor: TrackedPod, violated: Sequence[str]) -> None:
        """Evict a pod for another: by priority, or as a borrower if their Queues differ."""
        cluster, index = self.sim.cluster, len(self.evictions)
        theirs, own = cluster.team_of(victim.pod), cluster.team_of(preemptor.pod)
        if not (theirs and own and theirs != own):
            self.evict(victim, "preemption", preemptor=preemptor.owner, violated=violated)
            return
        after = 0
        if shield := cluster.table(QueueTable).queues[theirs].min_run_seconds:
            since = min(victim.pod.started or math.inf, preemptor.pod.created or self.sim.began)
            after = max(0, round(since + shield - self.sim.began))
        self.evict(victim, "reclaim", after=after, preemptor=preemptor.owner, violated=violated)
        self.evictions[index] = self.evictions[index]._replace(queues=(theirs, own))

    def finish(self) -> None:
        """Let time pass until it changes nothing, so that each message is about the final state."""
        sim, moves = self.sim, None
        self.run_until_idle()
        # A pod that stays Terminating holds its quota only until its grace period is over.
        delayed = [tracked for refused in sim.over_quota.values() for tracked in refused]
        sim.quota.end_grace_periods()
        for namespace in list(sim.over_quota):
            sim.retry_refused(namespace)
        while moves != (sim.bindings, len(self.evictions)):
            moves, unshielded = (sim.bindings, len(self.evictions)), sim.now + sim.longest_shield
            sim.now += max(SAFETY_NET_SECONDS, sim.engine.seconds_until_due() or 0)
            self.run_until_idle()
            if sim.now < unshielded:
                sim.now = unshielded + SAFETY_NET_SECONDS
                self.run_until_idle()
        for tracked in delayed:
            if tracked in sim and tracked.pod.node_name:
                tracked.message = tracked.message or _DELAYED

    def evict(
        self,
        tracked: TrackedPod,
        cause: Cause,
        *,
        after: int = 0,
        preemptor: Ref | None = None,
        violated: Sequence[str] = (),
    ) -> None:
        """Evict a pod, record that, and let its controller replace it if it would."""
        sim, pod = self.sim, tracked.pod
        stays_terminating = sim.is_unreachable(pod.node_name)
        # Whether a Job outlives a preemption is for the scheduler to weigh.
        fails_its_job = cause not in FOR_ROOM and self._fails_its_job(tracked)
        replaced = self._is_replaced(tracked) and not fails_its_job
        eviction = EvictedPod(pod, tracked.owner, cause, replaced, after, preemptor, violated)
        self.evictions.append(eviction)
        sim.remove(tracked, stays_terminating=stays_terminating)
        if fails_its_job:
            self._end_job_of(tracked)
        elif replaced:
            successor = self._successor(tracked)
            if stays_terminating and self._is_replaced_only_when_gone(tracked):
                successor.blocked = True
                successor.message = STAYS_TERMINATING.format(pod.node_name)
            elif successor.predecessors > _MOST_REPLACEMENTS:
                successor.blocked, successor.message = True, "It is evicted again and again."
            sim.want(successor)

    def _is_replaced(self, tracked: TrackedPod) -> bool:
        node = self.sim.cluster.nodes.get(tracked.pod.node_name)
        if tracked.owner.kind == "DaemonSet":
            return bool(node and not repels(node.taints, tracked.pod.spec.tolerations))
        return tracked.owner.kind not in ("Pod", "Node")

    def _job_of(self, tracked: TrackedPod) -> Manifest | None:
        above = tracked.manifest.controller
        return self.sim.snapshot.get(above) if above and above.kind == "Job" else None

    def _fails_its_job(self, tracked: TrackedPod) -> bool:
        """Count an eviction against a Job's `backoffLimit`, and return whether that is passed."""
        if not (job := self._job_of(tracked)):
            return False
        self._failures[job.ref] += 1
        record = record_of(job)
        return isinstance(record, Job) and self._failures[job.ref] > record.disruptions_left

    def _end_job_of(self, failed: TrackedPod) -> None:
        """Delete the other pods of a Job that has failed, and mark them as not replaced."""
        sim, owned, names = self.sim, self.sim.pods_of(failed.owner), set()
        for tracked in [*owned.pods.values(), *owned.missing.values()]:
            if tracked.manifest.controller == failed.manifest.controller:
                sim.remove(tracked, stays_terminating=sim.is_unreachable(tracked.pod.node_name))
                names.add((failed.owner, tracked.pod.name))
        self.evictions[:] = (
            each._replace(replaced=False) if (each.owner, each.pod.name) in names else each
            for each in self.evictions
        )

    def _is_replaced_only_when_gone(self, tracked: TrackedPod) -> bool:
        """Return whether its controller replaces a pod only once it is gone."""
        if job := self._job_of(tracked):
            spec = job.load()["spec"]
            return spec.get("podReplacementPolicy") == "Failed" or "podFailurePolicy" in spec
        controller = tracked.manifest.controller
        return controller is not None and controller.kind == "StatefulSet"

    def _successor(self, tracked: TrackedPod) -> TrackedPod:
        """Return a copy of the pod, which unlike its template has what webhooks added."""
        pod, owner = tracked.manifest.load(), self.sim.snapshot.get(tracked.owner)
        if not (owner and dig(template_of(owner), "spec", "nodeName")):
            pod["spec"].pop("nodeName", None)
        successor = self.sim.new_pod(pod, tracked.owner)
        successor.predecessors = tracked.predecessors + 1
        return successor
