"""The pods that Kubernetes' controllers would make for a workload."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import NamedTuple

import msgspec

from scheduler.manifests.admission import as_created, stored
from scheduler.manifests.label_keys import REQUIRED
from scheduler.manifests.operators import leader_worker_set
from scheduler.manifests.pod_groups import pod_group_of_job
from scheduler.manifests.workloads import pods_wanted
from scheduler.model import wire
from scheduler.model.affinity import NodeAffinity
from scheduler.model.errors import UserError
from scheduler.model.node import Node
from scheduler.model.selectors import Selector
from scheduler.model.taints import repels
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import (
    copied,
    dig,
    generated_name,
    reference_to,
    stable_letters,
    stable_uid,
    was_stored,
)
from scheduler.snapshot.view import record_of

#: Arbitrary, and above the 150,000 pods that Kubernetes supports in a cluster.
MAX_REPLICAS = 200_000
_LONGEST_LABEL = 63
_DAEMONS_TOLERATE = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


class Expansion(NamedTuple):
    """The pods that a workload's controller makes, and the objects that come with them."""

    #: As their controller would send them, but with names, which are the same on every run.
    pods: list[Json]
    #: What else scheduling reads, as stored: the pods' controller and PodGroup, and claims.
    related: list[Manifest]


def expand(workload: Manifest, snapshot: Snapshot) -> Expansion:
    """Return all the pods that would exist at once. A Pod gives itself, and other kinds none."""
    return _PodMaker(workload, snapshot, sample=False).run()


def first_pod(workload: Manifest, snapshot: Snapshot) -> Expansion:
    """Return one of a workload's pods, even if it wants none. A DaemonSet's is tied to no node."""
    return _PodMaker(workload, snapshot, sample=True).run()


def check_pod_count(workloads: Iterable[Manifest], snapshot: Snapshot) -> None:
    """Raise `UserError` for too many pods. Reading a file cannot count those of a DaemonSet."""
    total = 0
    for workload in workloads:
        if workload.kind == "DaemonSet":
            spec = first_pod(workload, snapshot).pods[0]["spec"]
            total += sum(1 for _ in _daemon_nodes(spec, snapshot))
        elif workload.kind in TEMPLATE_PATHS:
            total += pods_wanted(workload.load())
        if total > MAX_REPLICAS:
            raise UserError(
                f"{workload}: brings the pods to {total:,}; the limit is {MAX_REPLICAS:,}"
            )


class _PodMaker:
    """Does for one workload what its controller would. With `sample`, it makes a single pod."""

    def __init__(self, workload: Manifest, snapshot: Snapshot, *, sample: bool) -> None:
        self._workload = workload
        self._snapshot = snapshot
        self._sample = sample
        self._related: list[Manifest] = []

    def run(self) -> Expansion:
        pods = list(self._pods())
        for pod in pods:
            self._ephemeral_claims(pod)
        return Expansion(pods, self._related)

    def _pods(self) -> Iterator[Json]:
        kind = self._workload.kind
        if kind == "Pod":
            pod = self._workload.load()
            return iter([as_created(pod) if was_stored(pod["metadata"]) else pod])
        if kind not in TEMPLATE_PATHS:
            return iter(())
        owner = stored(self._workload).load()
        if not dig(owner, *TEMPLATE_PATHS[kind], "spec"):
            raise UserError(f"{self._workload}: has no pod template")
        return {
            "Deployment": self._deployment,
            "ReplicaSet": self._replica_set,
            "ReplicationController": self._replica_set,
            "StatefulSet": self._stateful_set,
            "DaemonSet": self._daemon_set,
            "Job": self._job,
            "CronJob": self._cron_job,
        }[kind](owner)

    def _deployment(self, deployment: Json) -> Iterator[Json]:
        spec = deployment["spec"]
        revision = {"pod-template-hash": stable_letters(spec["template"], 10)}
        labels = _label(spec["template"], revision)
        selector = spec.get("selector") or {}
        selector["matchLabels"] = (selector.get("matchLabels") or {}) | revision
        name = f"{deployment['metadata']['name']}-{revision['pod-template-hash']}"
        replicas = 0 if spec.get("paused") and not self._exists() else spec["replicas"]
        own = {"replicas": replicas, "selector": selector, "template": spec["template"]}
        return self._replica_set(_child(deployment, "ReplicaSet", name, labels, own))

    def _replica_set(self, owner: Json) -> Iterator[Json]:
        self._keep(owner)
        names = self._names(owner["metadata"]["name"])
        for name in islice(names, self._wanted(owner["spec"]["replicas"])):
            yield _pod(owner, name)

    def _stateful_set(self, owner: Json) -> Iterator[Json]:
        self._keep(owner)
        spec, own_name = owner["spec"], owner["metadata"]["name"]
        revision = f"{own_name}-{stable_letters(spec['template'], 10)}"
        if len(revision) > _LONGEST_LABEL and not self._exists():
            raise UserError(
                f"{self._workload}: metadata.name: is over 52 characters, so the API server would "
                "refuse its pods for their label controller-revision-hash"
            )
        start = dig(spec, "ordinals", "start") or 0
        for ordinal in range(start, start + self._wanted(spec["replicas"])):
            name = f"{own_name}-{ordinal}"
            pod = _pod(owner, name)
            identity = {
                "controller-revision-hash": revision,
                "statefulset.kubernetes.io/pod-name": name,
                "apps.kubernetes.io/pod-index": str(ordinal),
            }
            _label(pod, identity)
            leader_worker_set.admit(pod, ordinal)
            self._mount_claims(spec, pod)
            yield pod

    def _mount_claims(self, spec: Json, pod: Json) -> None:
        volumes = {}
        for template in spec.get("volumeClaimTemplates") or ():
            volume = dig(template, "metadata", "name")
            name = f"{volume}-{pod['metadata']['name']}"
            volumes[volume] = {"name": volume, "persistentVolumeClaim": {"claimName": name}}
            _label(template, dig(spec, "selector", "matchLabels") or {})
            self._claim(template, name)
        if volumes:
            others = [v for v in pod["spec"].get("volumes") or () if v.get("name") not in volumes]
            pod["spec"]["volumes"] = [*volumes.values(), *others]

    def _daemon_set(self, owner: Json) -> Iterator[Json]:
        template = owner["spec"]["template"]
        revision = stable_letters(template, 10)
        _label(template, {"controller-revision-hash": revision, "pod-template-generation": "1"})
        _add_daemon_tolerations(template["spec"])
        names = self._names(owner["metadata"]["name"])
        if self._sample:
            yield _pod(owner, next(names))
            return
        for node in _daemon_nodes(template["spec"], self._snapshot):
            pod = _pod(owner, next(names))
            pin_to_node(pod["spec"], node)
            yield pod

    def _job(self, job: Json) -> Iterator[Json]:
        spec, metadata = job["spec"], job["metadata"]
        if not spec.get("manualSelector"):
            identity = {"job-name": metadata["name"], "controller-uid": metadata["uid"]}
            prefixed = {f"batch.kubernetes.io/{key}": value for key, value in identity.items()}
            _label(spec["template"], identity | prefixed)
        if spec.get("scheduling") and "schedulingGroup" not in spec["template"]["spec"]:
            self._related.append(group := pod_group_of_job(job, self._snapshot))
            spec["template"]["spec"]["schedulingGroup"] = {"podGroupName": group.name}
        names = self._names(metadata["name"])
        for index in range(self._wanted(pods_wanted(job))):
            if spec.get("completionMode") == "Indexed":
                pod = _pod(job, next(self._names(metadata["name"], f"-{index}-")))
                _label(pod, {"batch.kubernetes.io/job-completion-index": str(index)})
                yield pod
            else:
                yield _pod(job, next(names))

    def _cron_job(self, owner: Json) -> Iterator[Json]:
        """Return the pods of one run."""
        template = owner["spec"]["jobTemplate"]
        if owner["spec"].get("suspend"):
            template["spec"]["suspend"] = True
        name = f"{owner['metadata']['name']}-next"
        job = _child(owner, "Job", name, _label(template, {}), template["spec"])
        self._keep(job)
        return self._job(job)

    def _ephemeral_claims(self, pod: Json) -> None:
        metadata = pod["metadata"]
        for volume in dig(pod, "spec", "volumes") or ():
            if template := dig(volume, "ephemeral", "volumeClaimTemplate"):
                uid = stable_uid("Pod", self._workload.namespace, metadata["name"])
                owner = pod | {"metadata": {"uid": uid} | metadata}
                self._claim(template, f"{metadata['name']}-{volume.get('name')}", owner)

    def _claim(self, template: Json, name: str, owner: Json | None = None) -> None:
        """Add a claim. A StatefulSet reuses one that exists; an ephemeral one is made anew."""
        ref = Ref("PersistentVolumeClaim", self._workload.namespace, name)
        if owner is None and self._snapshot.get(ref):
            return
        metadata = _inherited(template) | {"name": name, "namespace": ref.namespace}
        if owner:
            metadata["ownerReferences"] = [reference_to(owner)]
        spec = template.get("spec") or {}
        claim = {"apiVersion": "v1", "kind": ref.kind, "metadata": metadata, "spec": spec}
        self._related.append(stored(Manifest.of(claim, self._workload.source), self._snapshot))

    def _names(self, owner: str, joint: str = "-") -> Iterator[str]:
        """Yield unused pod names. Five letters collide among a few thousand replicas."""
        taken = set()
        prefix = owner[: 58 - len(joint)] + joint if joint != "-" else owner + joint
        for attempt in count():
            name = generated_name(prefix, [self._workload.kind, owner, attempt])
            ref = Ref("Pod", self._workload.namespace, name)
            if name not in taken and not self._snapshot.get(ref):
                taken.add(name)
                yield name

    def _wanted(self, replicas: int) -> int:
        if self._sample:
            return 1
        if replicas > MAX_REPLICAS:
            raise UserError(f"{self._workload}: {replicas:,} pods; the limit is {MAX_REPLICAS:,}")
        return max(replicas, 0)

    def _exists(self) -> bool:
        return self._snapshot.get(self._workload.ref) is not None

    def _keep(self, document: Json) -> None:
        self._related.append(Manifest.of(document, self._workload.source))


def _pod(owner: Json, name: str) -> Json:
    template = copied(owner["spec"]["template"])
    metadata = _inherited(template) | {
        "name": name,
        "namespace": owner["metadata"]["namespace"],
        "ownerReferences": [reference_to(owner)],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _child(owner: Json, kind: str, name: str, labels: Json, spec: Json) -> Json:
    namespace = owner["metadata"]["namespace"]
    metadata = {
        "name": name,
        "namespace": namespace,
        "uid": stable_uid(kind, namespace, name),
        "labels": labels,
        "ownerReferences": [reference_to(owner)],
    }
    return {"apiVersion": owner["apiVersion"], "kind": kind, "metadata": metadata, "spec": spec}


def _inherited(template: Json) -> Json:
    metadata = template.get("metadata") or {}
    return {field: metadata[field] for field in ("labels", "annotations") if metadata.get(field)}


def _label(holder: Json, added: Json) -> Json:
    metadata = holder["metadata"] = holder.get("metadata") or {}
    labels: Json = (metadata.get("labels") or {}) | added
    metadata["labels"] = labels
    return labels


def _add_daemon_tolerations(spec: Json) -> None:
    """Add the controller's tolerations. One that the template has loses its `tolerationSeconds`."""
    tolerations = spec["tolerations"] = spec.get("tolerations") or []
    on_host = {"network-unavailable": "NoSchedule"} if spec.get("hostNetwork") else {}
    for name, effect in (_DAEMONS_TOLERATE | on_host).items():
        added = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        same = [own for own in tolerations if added.items() <= own.items()]
        for own in same:
            own.pop("tolerationSeconds", None)
        if not same:
            tolerations.append(added)


def _daemon_nodes(spec: Json, snapshot: Snapshot) -> Iterator[str]:
    """Yield the nodes on which a DaemonSet wants a pod. One that is full gets a Pending pod."""
    rules = msgspec.convert(spec, wire.PodSpec)
    selector = Selector.of_labels(rules.node_selector)
    terms = NodeAffinity.of(rules.affinity.node_affinity).required
    for manifest in snapshot.of_kind("Node"):
        node = record_of(manifest)
        if (
            isinstance(node, Node)
            and rules.node_name in ("", node.name)
            and selector.matches(node.labels)
            and (terms is None or any(term.matches(node.name, node.labels) for term in terms))
            and not repels(node.taints, rules.tolerations)
        ):
            yield node.name


def pin_to_node(spec: Json, node: str) -> None:
    """Tie a DaemonSet's pod to a node, whose name replaces the required node affinity."""
    field = {"key": "metadata.name", "operator": "In", "values": [node]}
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    affinity[REQUIRED] = {"nodeSelectorTerms": [{"matchFields": [field]}]}


def pinned_node(daemon: Json) -> str:
    """Return the node that `pin_to_node` gave a pod."""
    terms = daemon["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return str(terms[0]["matchFields"][0]["values"][0])
