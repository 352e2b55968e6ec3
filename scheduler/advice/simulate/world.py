"""The API server and the kubelets around the engine. All that they do takes no time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from random import Random

from msgspec.structs import replace

from scheduler.advice.owners import TEMPLATE_HASH, topmost
from scheduler.advice.preemptions import history_of
from scheduler.advice.simulate.budgets import Budgets
from scheduler.advice.simulate.storage import Storage
from scheduler.advice.snapshot import Json, Manifest, Ref, Snapshot
from scheduler.advice.taints import blocking, spell_taint
from scheduler.advice.view import Policy, Progress, record_of, records_of
from scheduler.engine.engine import Engine
from scheduler.engine.framework import Framework
from scheduler.engine.instructions import Bind, BindVolumes, Evict, EvictGang, MarkUnschedulable
from scheduler.model.config.settings import Profile
from scheduler.model.pod import Pod
from scheduler.model.volumes import Claim

UNREACHABLE = "node.kubernetes.io/unreachable"

#: The filters that a kubelet runs itself, on a pod that was given a `nodeName`.
_KUBELET_CHECKS = ("NodeResourcesFit", "NodeAffinity", "NodePorts")


@dataclass(slots=True, eq=False)
class Tracked:
    """A pod that exists, or that its controller wants to."""

    pod: Pod
    manifest: Manifest
    #: Its topmost controller, or else the pod itself.
    owner: Ref
    #: Whether it is part of the answer even if it does not move.
    asked: bool = False
    message: str = ""
    #: Whether it cannot be created, since its predecessor never finishes terminating.
    blocked: bool = False
    #: How many pods of its name have been evicted before it.
    predecessors: int = 0


@dataclass(slots=True)
class Group:
    """One owner's pods, by name."""

    pods: dict[str, Tracked] = field(default_factory=dict)
    #: Those of `pods` that do not run.
    unready: dict[str, Tracked] = field(default_factory=dict)
    #: Wanted, and not created yet.
    missing: dict[str, Tracked] = field(default_factory=dict)


class World:
    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        schedulers: Iterable[str],
        progress: Progress,
        workloads: Collection[Ref] = (),
    ) -> None:
        """`schedulers` are the names that pods yet to be created may use.

        Each of `workloads` is the owner of its pods, even if it has a controller itself.
        """
        self.snapshot = snapshot
        self.groups: dict[Ref, Group] = {}
        #: The owners whose pods have changed since their controller last looked.
        self.stirred: dict[Ref, None] = {}
        self.budgets = Budgets(snapshot.of_kind("PodDisruptionBudget"))
        self.bindings = 0
        self._by_uid: dict[str, Tracked] = {}
        self._serials = count(1)
        self._owner_above = cache(partial(_owner_above, snapshot, workloads))
        records = list(records_of(snapshot, progress))
        pods = [record for record in records if isinstance(record, Pod)]
        #: Later than all that has happened, so that a run does not depend on the real time.
        self.now = max((max(pod.created, pod.started or 0) for pod in pods), default=0.0) + 1
        names = {pod.spec.scheduler_name for pod in pods}.union(schedulers)
        profiles = tuple(_never_reserving(policy.profile_for(name)) for name in sorted(names))
        self.engine = Engine(
            replace(policy.configuration, profiles=profiles), lambda: self.now, Random(0)
        )
        self.cluster = self.engine.cluster
        self.frameworks = {p.scheduler_name: Framework(p, self.cluster) for p in profiles}
        self.storage = Storage(self.engine)
        for record in records:
            if not isinstance(record, Pod):
                self.engine.update(record)
                self.storage.notice(record)
        self._load(pods, progress)
        self.budgets.calibrate()
        self.storage.bind_at_once(list(self.cluster.volumes.claims.values()))

    def __iter__(self) -> Iterator[Tracked]:
        """The pods that exist."""
        return iter(self._by_uid.values())

    def __contains__(self, tracked: Tracked) -> bool:
        return tracked.pod.uid in self._by_uid

    def group(self, owner: Ref) -> Group:
        return self.groups.get(owner) or self.groups.setdefault(owner, Group())

    def is_unreachable(self, node_name: str) -> bool:
        node = self.cluster.nodes.get(node_name)
        return bool(node and any(t.key == UNREACHABLE for t in node.taints))

    def put(self, manifest: Manifest) -> None:
        """Store an object other than a pod."""
        self.snapshot.add(manifest)
        record = record_of(manifest)
        self.engine.update(record)
        if isinstance(record, Claim) and not record.controller_uid:  # Or else with its pod.
            self.storage.bind_at_once([record])

    def draft(self, admitted: Json, owner: Ref) -> Tracked:
        """A pod that is not created yet. Its place in the queue dates from now."""
        admitted["metadata"]["uid"] = f"simulated-{next(self._serials)}"
        admitted.pop("status", None)
        manifest = Manifest.of(admitted)
        pod = record_of(manifest)
        assert isinstance(pod, Pod)
        return Tracked(replace(pod, created=self.now), manifest, owner, asked=True)

    def enqueue(self, pod: Pod) -> None:
        """Hand the engine a pod that is Pending in the cluster."""
        self.engine.update(pod)
        if (said := history_of([pod])).paused_until and (waiting := self.engine.queue.get(pod.uid)):
            history = waiting.preemptions
            history.paused_until, history.truce_until = said.paused_until, said.truce_until

    def want(self, tracked: Tracked) -> None:
        self.group(tracked.owner).missing[tracked.pod.name] = tracked
        self.budgets.count(tracked.pod, expected=+1)
        self.stirred[tracked.owner] = None

    def create(self, tracked: Tracked) -> None:
        """Create a pod that is wanted."""
        del self.group(tracked.owner).missing[tracked.pod.name]
        pod, tracked.pod = tracked.pod, replace(tracked.pod, node_name="")
        self._register(tracked)
        self.storage.renew_ephemeral(pod)
        if not pod.node_name:
            self.engine.update(pod)
        elif why := self._kubelet_objection(pod):
            tracked.message = f"It names node {pod.node_name}, {why}."
        else:
            self._run(tracked, pod.node_name)

    def remove(self, tracked: Tracked, *, lingers: bool = False) -> None:
        """One that `lingers` has no kubelet to end it, and stays Terminating on its node."""
        pod, group = tracked.pod, self.group(tracked.owner)
        self.stirred[tracked.owner] = None
        if tracked not in self:
            del group.missing[pod.name]
            self.budgets.count(pod, expected=-1)
            return
        del self._by_uid[pod.uid], group.pods[pod.name]
        ran = group.unready.pop(pod.name, None) is None
        self.budgets.count(pod, expected=-1, running=-ran)
        if lingers:
            self.engine.update(replace(pod, terminating=True))
        else:
            self.engine.delete(pod)
            self.storage.detach(pod)

    def stop_running(self, tracked: Tracked) -> None:
        unready = self.group(tracked.owner).unready
        self.budgets.count(tracked.pod, running=-(tracked.pod.name not in unready))
        unready[tracked.pod.name] = tracked

    def step(self) -> Iterator[tuple[Tracked, Tracked | None]]:
        """Let the engine decide one pod. Yields each victim, for removal, with any preemptor."""
        for budget in self.budgets.news():
            self.engine.update(budget)
        for instruction in self.engine.step(0.0):
            match instruction:
                case Bind(pod, node_name):
                    self.engine.bound(pod.uid, node_name)
                    self._run(self._by_uid[pod.uid], node_name)
                case BindVolumes():
                    self.storage.fulfil(instruction)
                case MarkUnschedulable(crash=Exception() as crash):
                    raise crash  # Or a fault of Berth's would pass for a pod that does not fit.
                case MarkUnschedulable(pod, _, message):
                    self._by_uid[pod.uid].message = message
                case Evict(preemptor, victims, strict):
                    for tracked in self._evicted(victims, strict=strict):
                        yield tracked, self._by_uid[preemptor.uid]
                case EvictGang(members, _, strict):
                    yield from (
                        (tracked, None) for tracked in self._evicted(members, strict=strict)
                    )

    def _evicted(self, victims: Iterable[Pod], *, strict: bool) -> Iterator[Tracked]:
        for victim in victims:
            if strict and (why := self.budgets.refusal(victim)):
                self.engine.eviction_failed(victim.uid, f"cannot evict {victim}: {why}")
            elif tracked := self._by_uid.get(victim.uid):
                yield tracked

    def _load(self, pods: Sequence[Pod], progress: Progress) -> None:
        """Pending pods are known from now on, but the caller hands them to the engine."""
        manifests = self.snapshot.of_kind("Pod")
        for done, (pod, manifest) in enumerate(zip(pods, manifests, strict=True)):
            if not done % 1000:
                progress("Counting the cluster's pods", done, len(pods))
            if pod.terminating:
                if self.is_unreachable(pod.node_name):
                    self.engine.update(pod)
                continue  # It will be gone in a moment.
            if pod.node_name and pod.started is None:  # Written by hand, or only just bound.
                pod = replace(pod, ready=True)
            controller, revision = manifest.controller, pod.labels.get(TEMPLATE_HASH)
            owner = self._owner_above(controller, revision) if controller else None
            self._register(Tracked(pod, manifest, owner or manifest.ref))
            self.budgets.count(pod, expected=+1, running=bool(pod.node_name))
            if pod.node_name:
                self.engine.update(pod)

    def _register(self, tracked: Tracked) -> None:
        pod, group = tracked.pod, self.group(tracked.owner)
        self._by_uid[pod.uid] = group.pods[pod.name] = tracked
        if not pod.node_name:
            group.unready[pod.name] = tracked

    def _run(self, tracked: Tracked, node_name: str) -> None:
        bound = replace(tracked.pod, node_name=node_name, nominated_node="")
        ready = not self.is_unreachable(node_name)
        tracked.pod = replace(bound, starting=False, started=self.now, ready=ready)
        tracked.asked, tracked.message = True, ""
        self.bindings += 1
        self.engine.update(tracked.pod)
        if not ready:
            tracked.message = "Its node is unreachable, so it does not start."
            return
        del self.group(tracked.owner).unready[tracked.pod.name]
        self.budgets.count(tracked.pod, running=+1)
        self.stirred[tracked.owner] = None

    def _kubelet_objection(self, pod: Pod) -> str:
        node = self.cluster.nodes.get(pod.node_name)
        if node is None:
            return "which does not exist"
        row, framework = (
            self.cluster.nodes.rows[node.name],
            self.frameworks[pod.spec.scheduler_name],
        )
        reasons = [
            rejection.reason
            for plugin in framework.filters
            if plugin.name in _KUBELET_CHECKS
            for rejection in plugin.filter(pod)
            if rejection.nodes is None or rejection.nodes[row]
        ]
        reasons += [
            f"untolerated taint {spell_taint(taint)}"
            for taint in blocking(node.taints, pod.spec.tolerations)
            if taint.effect == "NoExecute"
        ]
        return f"whose kubelet would reject it: {', '.join(reasons)}" if reasons else ""


def _owner_above(
    snapshot: Snapshot, workloads: Collection[Ref], controller: Ref, revision: str | None
) -> Ref:
    manifest = snapshot.get(controller)
    nearest = (controller, manifest and manifest.controller)
    given = (ref for ref in nearest if ref and ref in workloads)
    return next(given, None) or topmost(snapshot, controller, revision)


def _never_reserving(profile: Profile) -> Profile:
    """No pod finishes here, so a reservation could only lapse, and delay the same end."""
    return replace(profile, gang_args=replace(profile.gang_args, reserve_for=0))
