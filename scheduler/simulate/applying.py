"""What `kubectl apply` of a workload sets going: a first rollout, a scaling or an update."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from scheduler.diagnosis.gangs.membership import job_of
from scheduler.diagnosis.hints import hint, with_hint
from scheduler.manifests.controllers import expand, first_pod, pinned_node
from scheduler.manifests.hooks import events_of
from scheduler.manifests.operators.expansion import only_stands_in
from scheduler.manifests.workloads import (
    daemon_set_limits,
    deployment_limits,
    is_suspended,
    keeping_scale,
    reported_failure,
    selector_of,
    starts_in_order,
)
from scheduler.model.field_path import FieldPath
from scheduler.model.pod import Pod
from scheduler.simulate.rollouts import (
    Controller,
    OneForOne,
    OrderedReady,
    RollingUpdate,
    Surge,
    ordinal,
)
from scheduler.simulate.simulated_cluster import SimulatedCluster, TrackedPod
from scheduler.simulate.templates import (
    TAKEN_AS_CHANGED,
    differs,
    how_replaced,
    is_whole,
    may_hide_a_change,
)
from scheduler.snapshot.objects import REVISION_LABELS, TEMPLATE_HASH, Json, Manifest, Ref
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import pod_of

_SELECTING = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
_IMMUTABLE = ("Pod", "Job")


def target_node(pod: Pod) -> str:
    """Return the node that a DaemonSet's pod is for."""
    terms = pod.spec.node_affinity.required or ()
    return pod.node_name or min((name for t in terms for name in t.only_names or ()), default="")


def controller_for(sim: SimulatedCluster, owner: Ref) -> Controller:
    """Return the controller of an owner that the files leave as it is."""
    manifest = sim.snapshot.get(owner) if owner.kind == "StatefulSet" else None
    in_order = starts_in_order(manifest) if manifest else owner.kind == "StatefulSet"
    return OrderedReady(sim, owner, {}) if in_order else Controller(sim, owner)


class AppliedWorkload:
    """One workload of `-f`: how it differs from the cluster's, and what applying it starts."""

    def __init__(self, workload: Manifest, sim: SimulatedCluster) -> None:
        self._sim, self._admission = sim, sim.admission
        self.ref, self._previous = workload.ref, sim.snapshot.get(workload.ref)
        self._workload = keeping_scale(workload, sim.snapshot)
        self._spec: Json = self._workload.load().get("spec") or {}
        owned = sim.pods_of(self.ref)
        self._present = owned.pods | owned.missing
        if self.ref.kind == "Pod" and self._previous and self._previous.controller:
            self._present = {t.pod.name: t for t in sim if t.manifest.ref == self.ref}
        self._is_whole = self._previous is not None and is_whole(self._previous, sim.snapshot)
        updates = bool(self._present) and not self._spec.get("paused")
        self._changed = updates and (self._differs or self._is_rolling_out())
        #: What is assumed about it, a sentence each.
        self.caveats: list[str] = []
        if updates and not (self._changed or self._is_whole) and may_hide_a_change(self._workload):
            self._changed = True
            self.caveats.append(f"{self.ref} {TAKEN_AS_CHANGED}.")
        #: The API server's sentence, if a ResourceQuota refuses it or its ReplicaSet or Job.
        self.refusal = ""
        self._children: list[Manifest] = []
        #: How many pods it wants at once. Known after `start`.
        self.wanted = 0
        #: What was done to a workload that had pods already, to follow its name.
        self.summary = ""
        #: Whether it is a Pod or Job that is judged as if the present one were deleted first.
        self.is_recreated = bool(self._previous) and self.ref.kind in _IMMUTABLE and self._differs

    def _lasting_failure(self) -> str:
        """Return why its controller cannot create pods, if applying it changes nothing of that."""
        if self._previous is None or self._spec.get("replicas", 1) <= len(self._present):
            return ""
        why = reported_failure(self._previous, self._sim.snapshot)
        # The simulation asks about these two itself, and the files may mend either.
        modelled = "quota: " in why or "service account" in why
        return "" if not why or modelled or self._differs else f"{why}."

    def start(self) -> Controller:
        """Apply the workload, and return the controller that then creates and deletes its pods."""
        self._check_selector()
        for tracked in self._present.values():
            tracked.reported = True
        left = self._completions_left()
        if left == 0 or self._is_inactive():
            self.wanted = len(self._present)
            if why := self._charge_for_controllers():
                return self._refuse((), why)
            self.summary = "is not run again" if left == 0 else ""
            return Controller(self._sim, self.ref)
        fresh = self.new_pods()[:left]
        self.wanted = len(fresh)
        if why := self._charge_for_controllers():
            return self._refuse(fresh, why)
        if why := self._lasting_failure():
            for tracked in fresh:
                tracked.blocked = tracked.refused = True
                tracked.message = f"Not created: {why}"
        if left is None and (job := job_of([tracked.pod for tracked in fresh], self._sim.now)):
            self._sim.engine.update(job)
        if self._present or self.is_recreated:
            self.summary = self._change()
        match self.ref.kind:
            case "StatefulSet":
                return self._stateful_set(fresh)
            case "DaemonSet":
                return self._daemon_set(fresh)
            case "Deployment" if self._changed and self._strategy("strategy") != "Recreate":
                surge, unavailable = deployment_limits(self._spec, len(fresh), str(self._workload))
                return RollingUpdate(
                    self._sim,
                    self.ref,
                    old=_in_order_of_removal(self._present.values()),
                    fresh=fresh,
                    max_surge=surge,
                    max_unavailable=unavailable,
                )
            # For a CronJob that is its next run, once the present one is over.
            case "Deployment" | "Pod" | "Job" | "CronJob" if self._changed:
                self._swap_pods(self._present.values(), fresh)
            case "CronJob":
                self._swap_pods((), fresh[len(self._present) :])
            case _:
                surplus = max(0, len(self._present) - len(fresh))
                going = _in_order_of_removal(self._present.values())[:surplus]
                self._swap_pods(going, fresh[len(self._present) :])
        return Controller(self._sim, self.ref)

    @property
    def note(self) -> str:
        """A sentence on what was done to a workload that exists, or ""."""
        return f"{self.ref} exists already, and {self.summary}." if self.summary else ""

    def _check_selector(self) -> None:
        if self._previous and self.ref.kind in _SELECTING:
            old, new = (dig(m.load(), "spec", "selector") for m in (self._previous, self._workload))
            if old and new and selector_of(old) != selector_of(new):
                problem = "differs from that in the cluster, and is immutable"
                FieldPath(str(self._workload), "spec.selector").refuse(problem)

    def _change(self) -> str:
        if self._previous and self.is_recreated:
            if self._workload.controller or events_of(self._workload):
                return "is deleted and created again"
            return how_replaced(
                self._previous, self._workload, self._admission, whole=self._is_whole
            )
        if self._changed and self._strategy("strategy") == "Recreate":
            return "is deleted and created again"
        if self.caveats:
            return TAKEN_AS_CHANGED
        if self._changed:
            return "has a new template" if self._differs else "is in the midst of an update"
        if self.wanted != len(self._present):
            return f"goes from {len(self._present):,} to {self.wanted:,} pods"
        if self._is_whole or self.ref.kind == "Pod":
            return "is unchanged"
        return "is unchanged, as far as the snapshot shows"

    def store(self) -> None:
        """Put the workload in the cluster, where its controller and the budgets read it."""
        if self.ref.kind != "Pod":
            self._sim.snapshot.add(self._workload)
            self._sim.budgets.rescale(self.ref)

    def why_no_pod(self) -> str:
        """Return why no pod is made from the template, or "" if one is."""
        if self._spec.get("paused") and (not self.wanted or self._differs):
            return "It is paused, so no pod is made from this template."
        if self._changed and self._keeps_old_pods():
            return "Its updateStrategy leaves its pods as they are, on the old template."
        if self.wanted:
            return ""
        if self._completions_left() == 0:
            return "It has already finished."
        if is_suspended(self._spec):
            return "It is suspended."
        if self.ref.kind != "DaemonSet":
            return "It wants 0 pods."
        sample = first_pod(self._workload, self._sim.snapshot).pods[0]
        pod = pod_of(self._admission.admit(sample, str(self._workload)))
        selects = any(map(pod.spec.selects, self._sim.cluster.nodes.by_row.values()))
        nodes = "no node whose taints it tolerates" if selects else "no node"
        pod = self._sim.claims.with_claims(pod)
        advice = hint(self._sim.frameworks[pod.spec.scheduler_name], pod, redact=False)
        return with_hint(f"It selects {nodes}, so its controller makes no pod.", advice)

    def new_pods(self, only_for: Collection[str] | None = None) -> list[TrackedPod]:
        """Return the pods that it would have if it were new: a DaemonSet's, `only_for` nodes."""
        sim, new_pods = self._sim, []
        pods, related = expand(self._workload, sim.snapshot)
        if only_for is not None:
            pods = [pod for pod in pods if pinned_node(pod) in only_for]
        for other in related:
            if other.kind != "PersistentVolumeClaim":
                self._children += [other] * (other.ref != self.ref)
                sim.put(other)
            elif not sim.snapshot.get(other.ref):
                self._admission.check_claim(other, f"{self._workload}: {other.ref}")
                sim.quota.uncharged.add(other.ref)
                sim.put(other)
        sibling = None if self._changed else next(iter(self._present.values()), None)
        sibling_metadata = sibling.manifest.load()["metadata"] if sibling else {}
        for done, pod in enumerate(pods):
            if not done % 500:
                sim.progress(f"Creating the pods of {self.ref}", done, len(pods))
            _copy_revision(pod["metadata"], sibling_metadata)
            if sibling_metadata and self.ref.kind in (
                "Job",
                "CronJob",
            ):  # Or they would be another gang's.
                pod["metadata"]["ownerReferences"] = sibling_metadata.get("ownerReferences", [])
            admitted = self._admission.admit(pod, str(self._workload))
            new_pods.append(sim.new_pod(admitted, self.ref))
        return new_pods

    def _charge_for_controllers(self) -> str:
        """Count the workload, and its new ReplicaSet or Job, as objects. Return any refusal."""
        uncounted = self._previous or self.ref.kind == "Pod" or only_stands_in(self._workload)
        new = [] if uncounted else [self._workload]
        if self._differs or (self.ref.kind == "CronJob" and not self._present):
            new += self._children
        create = self._sim.quota.quotas.create
        return next(filter(None, (create(each.load()) for each in new)), "")

    def _refuse(self, fresh: Sequence[TrackedPod], why: str) -> Controller:
        """Leave the present pods as they are, and make none of the new ones."""
        self.refusal = f"Not created: {why}."
        for tracked in self._present.values():
            tracked.reported = False
        for tracked in fresh:
            tracked.blocked, tracked.over_quota, tracked.message = True, True, self.refusal
            self._sim.want(tracked)
        return Controller(self._sim, self.ref)

    def _stateful_set(self, fresh: Sequence[TrackedPod]) -> Controller:
        wanted = {tracked.pod.name: tracked for tracked in fresh}
        self._swap_pods(
            (tracked for name, tracked in self._present.items() if name not in wanted),
            (tracked for name, tracked in wanted.items() if name not in self._present),
        )
        partition = self._first_to_update
        successors = {
            name: tracked
            for name, tracked in reversed(wanted.items())
            if self._rolls and ordinal(name) >= partition and self._is_replaceable(name)
        }
        kind = OrderedReady if starts_in_order(self._workload) else OneForOne
        return kind(self._sim, self.ref, successors)

    def _daemon_set(self, fresh: Sequence[TrackedPod]) -> Controller:
        wanted = {target_node(tracked.pod): tracked for tracked in fresh}
        present = {target_node(tracked.pod): tracked for tracked in self._present.values()}
        self._swap_pods(
            (tracked for node, tracked in present.items() if self._changed and node not in wanted),
            (tracked for node, tracked in wanted.items() if node not in present),
        )
        both = [node for node in wanted if node in present and self._rolls]
        surge, unavailable = daemon_set_limits(self._spec, len(fresh), str(self._workload))
        successors = {present[node].pod.name: wanted[node] for node in both}
        if surge:
            return Surge(self._sim, self.ref, successors, surge)
        return OneForOne(self._sim, self.ref, successors, unavailable)

    def _completions_left(self) -> int | None:
        """Return how many more pods a Job needs, if some have succeeded or it has ended.

        Its pods do not tell, as those that have finished are not in the snapshot.
        """
        if self._previous is None or self.ref.kind != "Job" or self._differs:
            return None
        status = self._previous.load().get("status", {})
        conditions = {c["type"] for c in status.get("conditions", ()) if c.get("status") == "True"}
        if conditions & {"Complete", "Failed"}:
            return 0
        succeeded: int = status.get("succeeded", 0)
        return max(0, int(self._spec.get("completions", 0)) - succeeded) if succeeded else None

    @property
    def _first_to_update(self) -> int:
        """The lowest ordinal that gets a new template. A partition counts from the first one."""
        partition = dig(self._spec, "updateStrategy", "rollingUpdate", "partition") or 0
        return int(partition + (dig(self._spec, "ordinals", "start") or 0))

    def _keeps_old_pods(self) -> bool:
        partition = self._first_to_update
        below = all(ordinal(name) < partition for name in self._present)
        return (below or not self._rolls) and self.wanted <= len(self._present)

    def _is_inactive(self) -> bool:
        """Return whether its controller neither makes nor deletes a pod.

        A paused Deployment still scales its ReplicaSets, but it makes none.
        """
        if self._spec.get("paused") and not self._present:
            return not self._replica_sets()
        return self.ref.kind == "CronJob" and is_suspended(self._spec)

    def _is_replaceable(self, name: str) -> bool:
        return name in self._present and not self._present[name].blocked

    @property
    def _rolls(self) -> bool:
        return self._changed and self._strategy("updateStrategy") != "OnDelete"

    def _strategy(self, field: str) -> object:
        return dig(self._spec, field, "type")

    def _swap_pods(self, going: Iterable[TrackedPod], coming: Iterable[TrackedPod]) -> None:
        for tracked in going:
            self._sim.remove(tracked)
        for tracked in coming:
            self._sim.want(tracked)

    @cached_property
    def _differs(self) -> bool:
        # Helm deletes a hook before it creates it.
        if self._previous is None or (self.ref.kind in _IMMUTABLE and events_of(self._workload)):
            return True
        return differs(self._previous, self._workload, self._admission, whole=self._is_whole)

    def _is_rolling_out(self) -> bool:
        """Return whether a Deployment is between two revisions, as when its update stalls."""
        if self.ref.kind != "Deployment":
            return False
        sets = self._replica_sets()
        revisions = {tracked.pod.labels.get(TEMPLATE_HASH) for tracked in self._present.values()}
        return len(revisions) > 1 or sum(bool(dig(s.load(), "spec", "replicas")) for s in sets) > 1

    def _replica_sets(self) -> list[Manifest]:
        every, name = self._sim.snapshot.of_kind("ReplicaSet"), self.ref.name
        return [
            each for each in every if each.name.startswith(name) and each.controller == self.ref
        ]


def _copy_revision(metadata: Json, sibling_metadata: Json) -> None:
    """Make a new pod one of the same revision as a present one, for those that spread by it."""
    labels = sibling_metadata.get("labels", {})
    if revision := {key: labels[key] for key in REVISION_LABELS if key in labels}:
        metadata["labels"] = metadata.get("labels", {}) | revision
        metadata["ownerReferences"] = sibling_metadata.get("ownerReferences", [])


def _in_order_of_removal(pods: Iterable[TrackedPod]) -> list[TrackedPod]:
    """Sort pods as a ReplicaSet deletes them: unbound, then from crowded nodes, then the newest."""
    on_node: Counter[str] = Counter()
    ranks = {}
    for tracked in sorted(pods, key=lambda each: each.pod.created):
        pod = tracked.pod
        on_node[pod.node_name] += 1
        ranks[tracked] = not pod.node_name, pod.starting, on_node[pod.node_name], pod.created
    return sorted(ranks, key=ranks.__getitem__, reverse=True)
