"""The API server and the kubelets around the engine. All that they do takes no time."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.diagnosis.holds import HoldFinder
from scheduler.diagnosis.taints import blocking, spell_taint
from scheduler.engine.engine import Engine
from scheduler.engine.instructions import (
    WAITING_FOR_QUOTA,
    Bind,
    Evict,
    EvictGang,
    MarkUnschedulable,
    PreBind,
    Unreserve,
)
from scheduler.framework.faults import PluginFaultError
from scheduler.framework.filter import Filter
from scheduler.framework.plugin import Profile
from scheduler.framework.runner import Framework
from scheduler.manifests.admission import Admission
from scheduler.manifests.budgets import DisruptionController
from scheduler.manifests.namespace_rules import NamespaceRules
from scheduler.manifests.quotas import Quotas
from scheduler.model.pod import Pod
from scheduler.model.taints import Taints, tolerates
from scheduler.plugins.dynamic_resources.claims import ResourceClaim
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_ports import NodePorts
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.volumes.binding import VolumeBinding
from scheduler.plugins.volumes.limits import NodeVolumeLimits
from scheduler.plugins.volumes.records import Claim
from scheduler.plugins.volumes.restrictions import VolumeRestrictions
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.plugins.volumes.zone import VolumeZone
from scheduler.simulate.devices import ClaimController
from scheduler.simulate.outcome import SIMULATED
from scheduler.simulate.quota_admission import QuotaAdmission
from scheduler.simulate.storage import VolumeController
from scheduler.snapshot.entitlement import longest_shield
from scheduler.snapshot.followers import StandingFollowerRoom
from scheduler.snapshot.leases import time_of
from scheduler.snapshot.objects import TEMPLATE_HASH, Json, Manifest, Ref, Snapshot
from scheduler.snapshot.preemptions import history_of
from scheduler.snapshot.reservations import ReservedRoom, reservations_of
from scheduler.snapshot.view import Policy, Progress, record_of, records_as_judged

UNREACHABLE = "node.kubernetes.io/unreachable"

#: The filters that a kubelet runs itself, on a pod that was given a `nodeName`.
_KUBELET_CHECKS = (NodeResourcesFit, NodeAffinity, NodePorts)
#: Those that say whether its volumes can be mounted there.
_MOUNT_CHECKS = (VolumeBinding, VolumeRestrictions, VolumeZone, NodeVolumeLimits)

STAYS_TERMINATING = (
    "Not created: the old pod stays Terminating on {} until it, or the node, is deleted by force."
)


@dataclass(slots=True, eq=False)
class TrackedPod:
    """A pod that exists, or that its controller wants to."""

    pod: Pod
    manifest: Manifest
    #: Its topmost controller, or else the pod itself.
    owner: Ref
    #: Whether it is part of the answer even if it does not move.
    reported: bool = False
    message: str = ""
    #: Whether it cannot be created, as when its predecessor never finishes terminating.
    blocked: bool = False
    #: How many pods of its name have been evicted before it.
    predecessors: int = 0
    #: Whether a quota refused it or its claim. It is tried again when a pod of its namespace goes.
    over_quota: bool = False
    #: Whether admission refused it for another reason. It is then `blocked` too.
    refused: bool = False
    #: Fields that it is placed without, since its own scheduler may know them.
    left_out: tuple[str, ...] = ()
    #: Whether the engine last said that it waits for its Queue's limit.
    past_limit: bool = False

    def seconds_tolerated(self, taints: Taints) -> int | None:
        """Return how long it may stay under the taints, by each one's first toleration, or None."""
        tolerations = self.pod.spec.tolerations
        matches = [
            next((i for i, each in enumerate(tolerations) if tolerates(each, taint)), None)
            for taint in taints
            if taint.effect == "NoExecute"
        ]
        if not matches:
            return None
        if None in matches:
            return 0
        # The engine's record has no `tolerationSeconds`, which scheduling never reads.
        written = self.manifest.load()["spec"]["tolerations"]
        limits = [written[index].get("tolerationSeconds") for index in matches]
        return min((max(0, int(limit)) for limit in limits if limit is not None), default=None)


class VictimPod(NamedTuple):
    """A pod that the engine evicts."""

    tracked: TrackedPod
    #: None for what is left of a gang.
    preemptor: TrackedPod | None
    #: The names of the PodDisruptionBudgets that its eviction violates.
    violated: Sequence[str]


@dataclass(slots=True)
class OwnedPods:
    """One owner's pods, by name."""

    pods: dict[str, TrackedPod] = field(default_factory=dict)
    #: Those of `pods` that are not Ready.
    unready: dict[str, TrackedPod] = field(default_factory=dict)
    #: Wanted, and not created yet.
    missing: dict[str, TrackedPod] = field(default_factory=dict)


class SimulatedCluster:
    """The engine with a stand-in API server and kubelets, which create, run and delete its pods."""

    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        schedulers: Iterable[str],
        progress: Progress,
        *,
        workloads: Collection[Ref],
        quotas: Quotas,
        namespace_rules: NamespaceRules,
        running: Mapping[str, bool] | None,
    ) -> None:
        """`schedulers` are the names that pods yet to be created may use.

        Each of `workloads` is the owner of its pods, even if it has a controller itself.
        `running` has the schedulers that are known to exist, and whether each runs.
        """
        self.snapshot, self.policy, self.progress = snapshot, policy, progress
        self.admission = Admission(snapshot)
        self.quota = QuotaAdmission(quotas, snapshot)
        self.namespace_rules = namespace_rules
        #: By namespace, the pods that a quota has refused.
        self.over_quota: dict[str, list[TrackedPod]] = {}
        self._by_owner: dict[Ref, OwnedPods] = {}
        #: The owners whose pods have changed since their controller last looked.
        self.needs_sync: dict[Ref, None] = {}
        #: The owners with a newly bound pod. Their controllers look only once it is Ready.
        self.awaiting_ready: dict[Ref, None] = {}
        #: By owner, another whose controller waits for its pods to be Ready.
        self.awaited_by: dict[Ref, Ref] = {}
        self.budgets = DisruptionController(snapshot.of_kind("PodDisruptionBudget"), snapshot)
        self.bindings = 0
        self.reservations: list[ReservedRoom] = []
        self._by_uid: dict[str, TrackedPod] = {}
        #: The nodes of the cluster's pods that stay Terminating. Their names stay taken.
        self._terminating_on: dict[Ref, str] = {}
        self._serials = count(1)
        self._owner_above = cache(partial(_owner_above, snapshot, workloads))
        records = list(records_as_judged(snapshot, policy, progress))
        pods = [record for record in records if isinstance(record, Pod)]
        #: Later than all that has happened, so that a run does not depend on the real time.
        self.now = max((max(pod.created, pod.started or 0) for pod in pods), default=0.0) + 1
        #: The most seconds for which `minRunSeconds` can put off a reclaim.
        self.longest_shield = longest_shield(snapshot)
        if self.longest_shield:  # How long its borrowers have run does depend on it.
            self.now = max(self.now, time_of(snapshot))
            # A pod that was written by hand begins to wait now.
            pods = [p if p.created or p.node_name else replace(p, created=self.now) for p in pods]
        self.began = self.now
        names = {pod.spec.scheduler_name for pod in pods}.union(schedulers)
        # Every profile is there, so that each plugin's objects have their place.
        names |= {profile.scheduler_name for profile in policy.configuration.profiles}
        profiles = tuple(_never_reserving(policy.profile_for(name)) for name in sorted(names))
        self.engine = Engine(
            replace(policy.configuration, profiles=profiles), lambda: self.now, Random(0)
        )
        self.cluster = self.engine.cluster
        # The other profiles only stand for other schedulers, whose pods no Queue limits.
        self.cluster.scheduler_names = policy.scheduler_names
        self.followers = StandingFollowerRoom(self.engine.cache, time_of(snapshot), policy.covers)
        self.engine.gangs.followers = self.followers
        self.frameworks = {p.scheduler_name: Framework(p, self.cluster) for p in profiles}
        self.storage = VolumeController(self.engine)
        self.claims = ClaimController(self.engine, snapshot)
        for record in records:
            if isinstance(record, ResourceClaim):
                self.claims.store(record)
            elif not isinstance(record, Pod):
                self.engine.update(record)
                self.storage.notice(record)
        self._load(pods)
        self.pending = [pod for pod in pods if not (pod.node_name or pod.terminating)]
        self._holds = dict(
            zip(names, map(HoldFinder(self, running).for_scheduler, names), strict=True)
        )
        self.budgets.calibrate()

    def __iter__(self) -> Iterator[TrackedPod]:
        """The pods that exist."""
        return iter(self._by_uid.values())

    def __contains__(self, tracked: TrackedPod) -> bool:
        return tracked.pod.uid in self._by_uid

    def pods_of(self, owner: Ref) -> OwnedPods:
        """Return the pods that an owner has or wants."""
        return self._by_owner.get(owner) or self._by_owner.setdefault(owner, OwnedPods())

    def is_unreachable(self, node_name: str) -> bool:
        """Return whether the node is lost, so that no kubelet starts or ends its pods."""
        node = self.cluster.nodes.get(node_name)
        return bool(node and any(t.key == UNREACHABLE for t in node.taints))

    def put(self, manifest: Manifest) -> None:
        """Store an object other than a pod."""
        self.snapshot.add(manifest)
        record = record_of(manifest)
        self.engine.update(record)
        if isinstance(record, Claim) and not record.controller_uid:  # Or else with its pod.
            self.storage.bind_at_once([record])

    def new_pod(self, admitted: Json, owner: Ref) -> TrackedPod:
        """Return a pod that is not created yet. Its place in the queue dates from now."""
        admitted["metadata"]["uid"] = f"{SIMULATED}{next(self._serials)}"
        admitted.pop("status", None)
        manifest = Manifest.of(admitted)
        pod = record_of(manifest)
        assert isinstance(pod, Pod)
        return self._track(replace(pod, created=self.now), manifest, owner, reported=True)

    def enqueue(self, tracked: TrackedPod, *, exists: bool = True) -> None:
        """Hand the engine a pod with no node, unless no scheduler would try it.

        A new pod may well be asked about before its scheduler is installed.
        """
        pod = tracked.pod
        if (hold := self._holds[pod.spec.scheduler_name]) and (exists or not hold.presumed):
            tracked.message = f"No scheduler tries it: {hold.reason}."
            return
        if why := self.quota.admit_device_claims(pod):
            tracked.over_quota, tracked.message = True, f"It stays Pending, since {why}."
            self.over_quota.setdefault(pod.namespace, []).append(tracked)
            return
        self.engine.update(pod)
        if (said := history_of([pod])).paused_until and (waiting := self.engine.queue.get(pod.uid)):
            history = waiting.preemptions
            history.paused_until, history.avoid_competitors_until = (
                said.paused_until,
                said.avoid_competitors_until,
            )

    def keep_reservations(self) -> None:
        """Hold the room that the running scheduler has reserved.

        Their holders leave the queue: no pod finishes here, and an attempt would give the room up.
        """
        engine = self.engine
        kept = list(reservations_of(self.cluster, engine.framework_for, engine.pending_pods()))
        for reservation in kept:
            for pod in reservation.pods:
                engine.delete(pod)
                if self.cluster.team_of(pod):  # It keeps its turn under its Queue's limit.
                    self.cluster.set_pending(pod.uid, pod.as_entitled(()))
                assert pod.scheduled_condition
                self._by_uid[pod.uid].message = pod.scheduled_condition.message
            reservation.nominate(self.cluster)
        self.reservations = kept

    def want(self, tracked: TrackedPod) -> None:
        """Add a pod to those that its owner's controller has to create."""
        if node_name := self._terminating_on.get(tracked.manifest.ref):
            tracked.blocked, tracked.message = True, STAYS_TERMINATING.format(node_name)
        self.pods_of(tracked.owner).missing[tracked.pod.name] = tracked
        self.budgets.count(tracked.pod, tracked.manifest.controller, tracked.owner, +1)
        self.needs_sync[tracked.owner] = None

    def create(self, tracked: TrackedPod) -> None:
        """Create a pod that is wanted, unless admission refuses it."""
        is_static = tracked.owner.kind == "Node"  # It runs even if its mirror is refused.
        if not is_static and (why := self.namespace_rules.refusal(tracked.manifest.load())):
            tracked.blocked, tracked.refused, tracked.message = True, True, f"Not created: {why}."
            return
        if why := self.quota.admit(tracked.pod, tracked.manifest, tracked.owner):
            tracked.over_quota, tracked.message = True, f"Not created: {why}."
            if tracked.owner.kind != "Pod":  # Only a controller tries again.
                self.over_quota.setdefault(tracked.pod.namespace, []).append(tracked)
            return
        del self.pods_of(tracked.owner).missing[tracked.pod.name]
        pod, tracked.pod = tracked.pod, replace(tracked.pod, node_name="")
        self._register(tracked)
        self.storage.renew_ephemeral(pod)
        if not pod.node_name:
            self.enqueue(tracked, exists=False)
        elif why := self._kubelet_rejection(pod):
            tracked.message = f"It names node {pod.node_name}, {why}."
        else:
            self._run(tracked, pod.node_name)

    def remove(self, tracked: TrackedPod, *, stays_terminating: bool = False) -> None:
        """Delete a pod, or stop wanting it. One with no kubelet to end it `stays_terminating`."""
        pod, owned = tracked.pod, self.pods_of(tracked.owner)
        self.needs_sync[tracked.owner] = None
        self.budgets.count(pod, tracked.manifest.controller, tracked.owner, -1)
        if tracked not in self:
            del owned.missing[pod.name]
            return
        del self._by_uid[pod.uid], owned.pods[pod.name]
        if owned.unready.pop(pod.name, None) is None:
            self.budgets.count_ready(pod, -1)
        if self.quota.release(pod, tracked.manifest, stays_terminating=stays_terminating):
            self.retry_refused(pod.namespace)
        if stays_terminating:
            self.engine.update(replace(pod, terminating=True))
        else:
            self.engine.delete(pod)
            self.storage.detach(pod)
            self.claims.release(pod)

    def retry_refused(self, namespace: str) -> None:
        """Let the controllers try again the namespace's pods that a quota refused."""
        for tracked in self.over_quota.pop(namespace, ()):
            tracked.over_quota, tracked.message = False, ""
            self.needs_sync[tracked.owner] = None
            if tracked in self:  # It was its claim that was refused.
                self.enqueue(tracked, exists=False)

    def stop_running(self, tracked: TrackedPod) -> None:
        """Mark a pod as not Ready, as when its node is lost."""
        unready = self.pods_of(tracked.owner).unready
        self.budgets.count_ready(tracked.pod, -(tracked.pod.name not in unready))
        unready[tracked.pod.name] = tracked
        tracked.pod = replace(tracked.pod, ready=False)
        self.engine.update(tracked.pod)

    def step(self) -> Iterator[VictimPod]:
        """Let the engine decide one pod. Yields each victim, for the caller to remove."""
        for budget in self.budgets.changed():
            self.engine.update(budget)
        for instruction in self.engine.step(0.0):
            match instruction:
                case Bind(pod, node_name):
                    self.engine.bound(pod.uid, node_name)
                    self._run(self._by_uid[pod.uid], node_name)
                case PreBind(Bind(pod), patches) | Unreserve(pod, patches):
                    if isinstance(instruction, PreBind):
                        self.storage.fulfil(instruction)
                    if tracked := self._by_uid.get(pod.uid):
                        tracked.pod = self.claims.apply(patches, tracked.pod)
                case MarkUnschedulable(pod, crash=PluginFaultError() as fault):
                    self._by_uid[pod.uid].message = fault.in_full()
                case MarkUnschedulable(crash=Exception() as crash):
                    raise crash  # Or a fault of Berth's would pass for a pod that does not fit.
                case MarkUnschedulable(pod, reason, message):
                    self._by_uid[pod.uid].past_limit = reason == WAITING_FOR_QUOTA
                    self._by_uid[pod.uid].message = message
                case Evict(preemptor, victims, strict, violated=violated):
                    for tracked in self._evicted(victims, strict=strict):
                        names = violated.get(tracked.pod.uid, ())
                        yield VictimPod(tracked, self._by_uid[preemptor.uid], names)
                case EvictGang(members, _, strict, violated=violated):
                    for tracked in self._evicted(members, strict=strict):
                        yield VictimPod(tracked, None, violated.get(tracked.pod.uid, ()))

    def _evicted(self, victims: Iterable[Pod], *, strict: bool) -> Iterator[TrackedPod]:
        for victim in victims:
            if strict and (why := self.budgets.refusal(victim)):
                self.engine.eviction_failed(victim.uid, f"cannot evict {victim}: {why}")
            elif tracked := self._by_uid.get(victim.uid):
                yield tracked

    def _load(self, pods: Sequence[Pod]) -> None:
        """Take in the cluster's pods. The caller hands the Pending ones to the engine."""
        manifests = self.snapshot.of_kind("Pod")
        for done, (pod, manifest) in enumerate(zip(pods, manifests, strict=True)):
            if not done % 1000:
                self.progress("Counting the cluster's pods", done, len(pods))
            if pod.terminating:
                if self.is_unreachable(pod.node_name):
                    self._terminating_on[manifest.ref] = pod.node_name
                    self.engine.update(pod)
                else:
                    self.claims.release(pod)
                    self.quota.release_device_claims(pod)
                continue  # It will be gone in a moment.
            if pod.ready and self.is_unreachable(pod.node_name):
                pod = replace(pod, ready=False)
            controller, revision = manifest.controller, pod.labels.get(TEMPLATE_HASH)
            owner = self._owner_above(controller, revision) if controller else None
            tracked = self._track(pod, manifest, owner or manifest.ref)
            self._register(tracked)
            self.budgets.count(pod, controller, tracked.owner, +1)
            if pod.node_name:
                self.budgets.count_ready(pod, pod.ready)
                self.engine.update(pod)

    def _track(
        self, pod: Pod, manifest: Manifest, owner: Ref, *, reported: bool = False
    ) -> TrackedPod:
        left_out = self.policy.left_out_of(pod)
        pod = self.claims.with_claims(pod) if reported or not pod.node_name else pod
        return TrackedPod(self.policy.as_judged(pod), manifest, owner, reported, left_out=left_out)

    def _register(self, tracked: TrackedPod) -> None:
        pod, owned = tracked.pod, self.pods_of(tracked.owner)
        self._by_uid[pod.uid] = owned.pods[pod.name] = tracked
        if not (pod.node_name and pod.ready):
            owned.unready[pod.name] = tracked

    def _run(self, tracked: TrackedPod, node_name: str) -> None:
        bound = replace(tracked.pod, node_name=node_name, nominated_node="")
        ready = not self.is_unreachable(node_name)
        tracked.pod = replace(bound, starting=False, started=self.now, ready=ready)
        tracked.reported, tracked.message, tracked.past_limit = True, "", False
        self.bindings += 1
        self.engine.update(tracked.pod)
        if not ready:
            tracked.message = "Its node is unreachable, so it does not start."
            return
        del self.pods_of(tracked.owner).unready[tracked.pod.name]
        self.budgets.count_ready(tracked.pod, +1)
        self.awaiting_ready[tracked.owner] = None
        if later := self.awaited_by.get(tracked.owner):
            self.awaiting_ready[later] = None

    def _kubelet_rejection(self, pod: Pod) -> str:
        node = self.cluster.nodes.get(pod.node_name)
        if node is None:
            return "which does not exist"
        row, framework = (
            self.cluster.nodes.rows[node.name],
            self.frameworks[pod.spec.scheduler_name],
        )

        def failed(checks: tuple[type[Filter], ...]) -> list[str]:
            rejections = framework.rejections_by(pod, *checks)
            return [each.reason for each in rejections if each.mask is None or each.mask[row]]

        reasons = failed(_KUBELET_CHECKS) + [
            f"untolerated taint {spell_taint(taint)}"
            for taint in blocking(node.taints, pod.spec.tolerations)
            if taint.effect == "NoExecute"
        ]
        if reasons:
            return f"whose kubelet would reject it: {', '.join(reasons)}"
        volumes = self.cluster.table(VolumeTable)
        lacking = (use.key[1] for use in pod.spec.mounts.claims if use.key not in volumes.claims)
        unbound = (claim for claim in volumes.claims_of(pod) if not claim.bound)
        reasons = (
            [f'persistentvolumeclaim "{name}" not found' for name in lacking]
            or failed(_MOUNT_CHECKS)
            or [f"{claim} waits for a scheduler to choose its node" for claim in unbound]
        )
        if reasons:
            return f"where its volumes cannot be mounted: {', '.join(reasons)}"
        return (why := self.claims.why_not_started(pod, row)) and f"but {why}"


def _owner_above(
    snapshot: Snapshot, workloads: Collection[Ref], controller: Ref, revision: str | None
) -> Ref:
    manifest = snapshot.get(controller)
    nearest = (controller, manifest and manifest.controller)
    given = (ref for ref in nearest if ref and ref in workloads)
    return next(given, None) or snapshot.workload_above(controller, revision)


def _never_reserving(profile: Profile) -> Profile:
    """Return the profile with no reservations: no pod finishes here, so one could only lapse."""
    return replace(profile, gang_args=replace(profile.gang_args, reserve_for=0))
