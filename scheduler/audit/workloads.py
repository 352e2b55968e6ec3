"""Pods gathered under their topmost owners, each with one pod that stands for the next."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from scheduler.audit.conventions import is_system_namespace
from scheduler.audit.findings import IGNORE, Finding, Id, Note
from scheduler.manifests.admission import Admission
from scheduler.manifests.classes import SYSTEM_PRIORITIES
from scheduler.manifests.controllers import expand, first_pod
from scheduler.manifests.workloads import SCALABLE, keeping_scale, pods_wanted, starts_in_order
from scheduler.model.conventions.volcano import MIN_MEMBER_ANNOTATION
from scheduler.model.errors import UserError
from scheduler.model.pod import Pod
from scheduler.model.selectors import Requirement
from scheduler.snapshot.kinds import GROUP_KINDS, PODS_AND_WORKLOADS, TEMPLATE_PATHS
from scheduler.snapshot.objects import REVISION_LABELS, TEMPLATE_HASH, Json, Manifest, Ref
from scheduler.snapshot.values import annotation, dig
from scheduler.snapshot.view import ClusterView, pod_of, record_of

_MAKING_WORKLOADS = ("Deployment", "CronJob")
_CLASS_FIELDS = {"PriorityClass": "priorityClassName", "RuntimeClass": "runtimeClassName"}


@dataclass(eq=False)
class WorkloadInfo:
    """A topmost owner, or a bare pod, with its pods and one that stands for the next."""

    ref: Ref
    #: The newest pod, which shows what webhooks add, or else the template's. It has a node only
    #: if the template names one.
    pod: Pod
    #: Whether `pod` came from a template, and so has been through no API server.
    predicted: bool
    replicas: int
    #: The values of the annotation that silences findings, on it and on its pods.
    ignores: str
    running: Sequence[Pod] = ()
    pending: Sequence[Pod] = ()
    #: For a predicted member of a gang, every pod that it would have before any of them runs.
    members: Sequence[Pod] = ()
    #: Whether it is one of those under `-f`.
    given: bool = False
    #: The custom resource that it stands for, if it is under `-f`.
    operator: Ref | None = None
    #: `pod` as the API server would store it, if that is predicted.
    admitted: Json | None = None
    #: Its own annotation, from which Volcano's controller would make a PodGroup.
    volcano_minimum: str = ""

    @property
    def is_service(self) -> bool:
        """Whether it keeps a number of replicas running for good."""
        return self.ref.kind in SCALABLE

    @property
    def is_daemon(self) -> bool:
        """Whether it is a DaemonSet."""
        return self.ref.kind == "DaemonSet"

    @property
    def is_system(self) -> bool:
        """Whether it is one of the cluster's own components, as Berth is in any namespace."""
        labels = (self.pod.labels.get(f"app.kubernetes.io/{key}") for key in ("name", "component"))
        return is_system_namespace(self.ref.namespace) or tuple(labels) == ("berth", "scheduler")

    @property
    def requirements(self) -> frozenset[Requirement]:
        """The requirements of its `nodeSelector`, and of each term of its required affinity."""
        spec = self.pod.spec
        terms = spec.node_affinity.required or ()
        return spec.node_selector.requirements.union(*(term.labels.requirements for term in terms))

    @property
    def wants_nodes(self) -> bool:
        """Whether a pod of its waits for a node, or would if one of its pods were lost."""
        if self.is_service:
            return self.replicas > 0
        return not self.is_daemon and (self.replicas > 0 if self.predicted else bool(self.pending))

    @property
    def is_steady(self) -> bool:
        """Whether no rollout or scaling is under way, so that where its pods are will last."""
        revisions = {tuple(map(p.labels.get, REVISION_LABELS)) for p in self.running}
        return len(revisions) == 1 and len(self.running) == self.replicas and not self.pending


@dataclass
class WorkloadCollector:
    """Builds a `WorkloadInfo` for each workload of the cluster or of the files."""

    view: ClusterView
    #: Whether a class that the snapshot lacks is one that the cluster lacks.
    whole_cluster: bool
    notes: list[Note] = field(default_factory=list)
    #: About the cluster's workloads that get no pods.
    refusals: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._snapshot = self.view.snapshot
        self._admission = Admission(self._snapshot)

    def of_cluster(self) -> Iterator[WorkloadInfo]:
        """Yield the cluster's workloads. One that can get no pod goes to `refusals`."""
        groups = self._pods_by_owner()
        # A Job with no pods is over, and a ReplicaSet with an owner is an old revision.
        for kind in TEMPLATE_PATHS.keys() - {"Job"}:
            for manifest in self._snapshot.of_kind(kind):
                owner = manifest.controller
                if not (owner and (kind == "ReplicaSet" or self._snapshot.get(owner))):
                    groups.setdefault(manifest.ref, [])
        for done, (ref, pods) in enumerate(sorted(groups.items())):
            if not done % 100:
                self.view.progress("Gathering workloads", done, len(groups))
            try:
                if workload := self._stored(ref, pods):
                    yield workload
            except UserError as error:
                self._refused(ref, str(error).partition(f"{ref}: ")[2] or str(error))

    def of_files(self, manifests: Sequence[Manifest]) -> list[WorkloadInfo]:
        """Return the workloads of `-f`, with the pods that they would make."""
        by_ref = {m.ref: m for m in manifests if m.kind in PODS_AND_WORKLOADS}
        workloads = []
        for manifest in by_ref.values():
            above, scaled = manifest.controller, keeping_scale(manifest, self._snapshot)
            workloads.append(workload := self._predicted(scaled, alone=above not in by_ref))
            workload.given = True
            if above and manifest.kind != "Pod" and above.kind not in _MAKING_WORKLOADS:
                workload.operator = above
        return workloads

    def _refused(self, ref: Ref, problem: str) -> None:
        message = f"can get no new pod, since the API server refuses it: {problem}"
        advice = "Correct the pod template, or what it conflicts with."
        self.refusals.append(Finding(Id.PODS_REFUSED, ref, message, advice))

    def _pods_by_owner(self) -> dict[Ref, list[Pod]]:
        by_controller: defaultdict[Ref, list[Pod]] = defaultdict(list)
        for pod in chain(self.view.cluster.pods, self.view.pending):
            ref = Ref("Pod", pod.namespace, pod.name)
            if not pod.terminating and (manifest := self._snapshot.get(ref)):
                by_controller[manifest.controller or ref].append(pod)
        groups: dict[Ref, list[Pod]] = {}
        for ref, pods in by_controller.items():
            # A Node owns the mirror of a static pod, which no scheduler places.
            if ref.kind != "Node":
                # An operator's StatefulSet has the template and the scale, so it stands for it.
                held, revision = self._snapshot.get(ref), pods[0].labels.get(TEMPLATE_HASH)
                owner = (
                    self._snapshot.owner_of(held).ref
                    if held
                    else self._snapshot.workload_above(ref, revision)
                )
                groups.setdefault(owner, []).extend(pods)
        return groups

    def _stored(self, ref: Ref, pods: list[Pod]) -> WorkloadInfo | None:
        manifest = self._snapshot.get(ref)
        running = [pod for pod in pods if pod.node_name]
        pending = [pod for pod in pods if not pod.node_name]
        # The controller replaces a daemon's node affinity, so only the template tells it.
        if not pods or ref.kind == "DaemonSet":
            if manifest is None:
                return None
            workload = self._predicted(manifest)
            workload.running, workload.pending = running, pending
            return workload
        newest = max(pods, key=lambda pod: (pod.created, not pod.node_name))
        if manifest is None and pending:
            # An operator's pods may be of several templates, and the newest would hide a stuck one.
            newest = min(pending, key=lambda pod: (pod.created, pod.name))
        document, path = manifest.load() if manifest else {}, TEMPLATE_PATHS.get(ref.kind)
        template = (path and dig(document, *path, "spec")) or {}
        replicas = dig(document, "spec", "replicas")
        if ref.kind != "Job" and replicas != 0:
            for kind, name in self._unknown_classes(template):
                if self._snapshot.of_kind(kind):  # Or else the kind was left out of the files.
                    self._refused(ref, f'there is no {kind} "{name}"')
        own = self._snapshot.get(Ref("Pod", newest.namespace, newest.name))
        return WorkloadInfo(
            ref,
            replace(newest, node_name=template.get("nodeName") or ""),
            predicted=False,
            replicas=len(pods) if replicas is None else int(replicas),
            ignores=f"{annotation(manifest, IGNORE)} {annotation(own, IGNORE)}",
            running=running,
            pending=pending,
            volcano_minimum=annotation(manifest, MIN_MEMBER_ANNOTATION),
        )

    def _predicted(self, manifest: Manifest, *, alone: bool = True) -> WorkloadInfo:
        """Return a workload from its template. Unless `alone`, its controller has its pods."""
        sent = first_pod(manifest, self._snapshot).pods[0]
        # Where the cluster is only some nodes or nothing, the classes that pods name may exist.
        unknown = [] if self.whole_cluster else self._unknown_classes(sent["spec"])
        for kind, name in unknown:
            text = f"was audited without its {kind} {name}, which was not given."
            self.notes.append(Note(manifest.ref, text))

        def admit(pod: Json) -> Json:
            for kind, _ in unknown:
                pod["spec"].pop(_CLASS_FIELDS[kind], None)
            return self._admission.admit(pod, str(manifest))

        admitted, resumed = admit(sent), _resumed(manifest)
        sample = pod_of(admitted)
        in_gang = alone and sample.spec.group and not sample.spec.group.foreign
        on_pods = (sent["metadata"].get("annotations") or {}).get(IGNORE) or ""
        return WorkloadInfo(
            manifest.ref,
            sample,
            predicted=True,
            replicas=1 if manifest.kind == "Pod" else pods_wanted(resumed.load()),
            ignores=f"{annotation(manifest, IGNORE)} {on_pods}",
            members=[pod_of(admit(pod)) for pod in self._first_pods(resumed)] if in_gang else (),
            admitted=admitted,
            volcano_minimum=annotation(manifest, MIN_MEMBER_ANNOTATION),
        )

    def _first_pods(self, manifest: Manifest) -> list[Json]:
        """Return the pods that would exist before any of them runs, and add a Job's PodGroup."""
        pods, related = expand(manifest, self._snapshot)
        for group in (each for each in related if each.kind in GROUP_KINDS):
            self.view.cluster.update(record_of(group))
        return pods[:1] if starts_in_order(manifest) else pods

    def _unknown_classes(self, spec: Json) -> list[tuple[str, str]]:
        """Return the kind and name of each class that a pod names and the snapshot lacks."""
        return [
            (kind, name)
            for kind, key in _CLASS_FIELDS.items()
            if (name := spec.get(key))
            and not (kind == "PriorityClass" and name in SYSTEM_PRIORITIES)
            and not self._snapshot.get(Ref(kind, "", name))
            and not (self.whole_cluster and kind in self._snapshot.unreadable)
        ]


def _resumed(workload: Manifest) -> Manifest:
    document = workload.load()
    for spec in (document["spec"], dig(document, "spec", "jobTemplate", "spec") or {}):
        spec.pop("suspend", None)
        spec.pop("paused", None)
    return Manifest.of(document, workload.source)
