"""Turns for the controllers and the engine, until neither has more to do."""

from collections import Counter
from collections.abc import Sequence

from scheduler.engine.queue.queue import SAFETY_NET_SECONDS
from scheduler.manifests.workloads import template_of
from scheduler.model.groups import Job
from scheduler.model.taints import repels
from scheduler.simulate.applying import controller_for
from scheduler.simulate.controllers import Controller
from scheduler.simulate.outcome import Cause, Eviction
from scheduler.simulate.world import STAYS_TERMINATING, Tracked, World
from scheduler.snapshot.objects import Manifest, Ref
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import Progress, record_of

#: Preemption only goes down the priorities, so it ends by itself. This holds whatever it learns.
_MOST_REPLACEMENTS = 100
_DELAYED = (
    "It comes minutes late: a ResourceQuota refuses it until the grace period of the pods on lost "
    "nodes is over, and the quota has been counted again."
)


class Stage:
    def __init__(self, world: World, progress: Progress) -> None:
        self.world, self._progress = world, progress
        self.controllers: dict[Ref, Controller] = {}
        self.evictions: list[Eviction] = []
        #: By Job, how many of its pods have been evicted, which it counts as failures.
        self._failures: Counter[Ref] = Counter()
        self._decided = 0

    def settle(self) -> None:
        """Place pods in waves: what waits for a pod to be Ready comes after all that does not."""
        world = self.world
        self.place()
        while world.starting:
            world.stirred |= world.starting
            world.starting.clear()
            self.place()

    def place(self) -> None:
        """Create and decide the pods that wait for no other to be Ready."""
        world = self.world
        while True:
            while world.stirred:
                for owner in list(world.stirred):
                    if owner not in self.controllers:
                        self.controllers[owner] = controller_for(world, owner)
                    del world.stirred[owner]
                    self.controllers[owner].sync()
            if world.engine.seconds_until_due() != 0:
                return
            for victim, preemptor, violated in world.step():
                if preemptor:
                    self.evict(victim, "preemption", preemptor=preemptor.owner, violated=violated)
                else:
                    self.evict(victim, "partlyBound", violated=violated)
            self._decided += 1
            if not self._decided % 100:
                left = world.engine.queue.lengths()["active"]
                self._progress("Placing pods", self._decided, self._decided + left)

    def finish(self) -> None:
        """Let time pass until it changes nothing, so that each message is about the final state."""
        world, moves = self.world, None
        self.settle()
        # A pod that stays Terminating holds its quota only until its grace period is over.
        delayed = [tracked for refused in world.refused.values() for tracked in refused]
        world.quota.end_grace_periods()
        for namespace in list(world.refused):
            world.retry_refused(namespace)
        while moves != (world.bindings, len(self.evictions)):
            moves = world.bindings, len(self.evictions)
            world.now += max(SAFETY_NET_SECONDS, world.engine.seconds_until_due() or 0)
            self.settle()
        for tracked in delayed:
            if tracked in world and tracked.pod.node_name:
                tracked.message = tracked.message or _DELAYED

    def evict(
        self,
        tracked: Tracked,
        cause: Cause,
        *,
        after: int = 0,
        preemptor: Ref | None = None,
        violated: Sequence[str] = (),
    ) -> None:
        world, pod = self.world, tracked.pod
        lingers = world.is_unreachable(pod.node_name)
        # Whether a Job outlives a preemption is for the scheduler to weigh.
        fails_its_job = cause != "preemption" and self._fails_its_job(tracked)
        replaced = self._is_replaced(tracked) and not fails_its_job
        eviction = Eviction(pod, tracked.owner, cause, replaced, after, preemptor, violated)
        self.evictions.append(eviction)
        world.remove(tracked, lingers=lingers)
        if fails_its_job:
            self._end_job_of(tracked)
        elif replaced:
            successor = self._successor(tracked)
            if lingers and self._waits_for_the_end(tracked):
                successor.blocked = True
                successor.message = STAYS_TERMINATING.format(pod.node_name)
            elif successor.predecessors > _MOST_REPLACEMENTS:
                successor.blocked, successor.message = True, "It is evicted again and again."
            world.want(successor)

    def _is_replaced(self, tracked: Tracked) -> bool:
        node = self.world.cluster.nodes.get(tracked.pod.node_name)
        if tracked.owner.kind == "DaemonSet":
            return bool(node and not repels(node.taints, tracked.pod.spec.tolerations))
        return tracked.owner.kind not in ("Pod", "Node")

    def _job_of(self, tracked: Tracked) -> Manifest | None:
        controller = tracked.manifest.controller
        return (
            self.world.snapshot.get(controller) if controller and controller.kind == "Job" else None
        )

    def _fails_its_job(self, tracked: Tracked) -> bool:
        """Count an eviction against a Job's `backoffLimit`, and return whether that is passed."""
        if not (job := self._job_of(tracked)):
            return False
        self._failures[job.ref] += 1
        record = record_of(job)
        return isinstance(record, Job) and self._failures[job.ref] > record.disruptions_left

    def _end_job_of(self, failed: Tracked) -> None:
        """A Job that has failed deletes its other pods, and wants no replacement."""
        world, group, names = self.world, self.world.group(failed.owner), set()
        for tracked in [*group.pods.values(), *group.missing.values()]:
            if tracked.manifest.controller == failed.manifest.controller:
                world.remove(tracked, lingers=world.is_unreachable(tracked.pod.node_name))
                names.add((failed.owner, tracked.pod.name))
        self.evictions[:] = (
            each._replace(replaced=False) if (each.owner, each.pod.name) in names else each
            for each in self.evictions
        )

    def _waits_for_the_end(self, tracked: Tracked) -> bool:
        """Whether its controller replaces a pod only once it is gone."""
        if job := self._job_of(tracked):
            spec = job.load()["spec"]
            return spec.get("podReplacementPolicy") == "Failed" or "podFailurePolicy" in spec
        controller = tracked.manifest.controller
        return controller is not None and controller.kind == "StatefulSet"

    def _successor(self, tracked: Tracked) -> Tracked:
        """A copy of the pod, which unlike its template has what webhooks added."""
        pod, owner = tracked.manifest.load(), self.world.snapshot.get(tracked.owner)
        if not (owner and dig(template_of(owner), "spec", "nodeName")):
            pod["spec"].pop("nodeName", None)
        successor = self.world.draft(pod, tracked.owner)
        successor.predecessors = tracked.predecessors + 1
        return successor
