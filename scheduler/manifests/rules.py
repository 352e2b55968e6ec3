"""The API server's rules for whole objects, as far as they concern scheduling."""

import re

import msgspec

from scheduler.manifests.classes import SYSTEM_PRIORITIES
from scheduler.manifests.names import (
    Problems,
    entries,
    key_problems,
    label_problems,
    name_problems,
    selector_problems,
    value_problems,
    within,
)
from scheduler.manifests.placement_rules import node_selector_problems, placement_problems
from scheduler.manifests.pod_rules import claim_problems, pod_problems, spec_problems
from scheduler.model import wire
from scheduler.model.field_path import quoted
from scheduler.model.quantity import parse_milli
from scheduler.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from scheduler.model.selectors import Selector
from scheduler.model.suggest import did_you_mean
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import dig

_HIGHEST_PRIORITY = 1_000_000_000
_FREELY_NAMED = ("CSIDriver", "PodDisruptionBudget")
_LIMIT_TYPES = ("Container", "Pod", "PersistentVolumeClaim")


def object_problems(document: Json) -> Problems:
    """`document` has passed `shaped`."""
    kind, metadata, spec = document["kind"], document["metadata"], document.get("spec", {})
    yield from _name(kind, metadata["name"])
    if "namespace" in metadata:
        yield from name_problems("metadata.namespace", metadata["namespace"], dots=False)
    yield from label_problems("metadata.labels", metadata.get("labels"))
    match kind:
        case "Pod":
            yield from within("spec", pod_problems(spec))
        case "CronJob":
            job = dig(spec, "jobTemplate", "spec") or {}
            yield from within("spec.jobTemplate.spec", _workload("Job", job))
        case _ if kind in TEMPLATE_PATHS:
            yield from within("spec", _workload(kind, spec))
        case "Node":
            yield from _node(document)
        case "PodDisruptionBudget":
            yield from within("spec", _budget(spec))
        case "PodGroup" if spec.get("minMember", 1) < 1:
            yield "spec.minMember", "must be at least 1"
        case "PersistentVolumeClaim":
            yield from within("spec", claim_problems(spec))
        case "PersistentVolume" if (required := dig(spec, "nodeAffinity", "required")) is not None:
            yield from within("spec.nodeAffinity.required", node_selector_problems(required))
        case "LimitRange":
            yield from within("spec", _limit_range(spec))
        case "RuntimeClass":
            yield from within("scheduling", placement_problems(document.get("scheduling", {})))
        case "PriorityClass" if metadata["name"] not in SYSTEM_PRIORITIES:
            if metadata["name"].startswith("system-"):
                yield "metadata.name", 'names that begin with "system-" are reserved'
            if document.get("value", 0) > _HIGHEST_PRIORITY:
                yield "value", f"must be at most {_HIGHEST_PRIORITY:,}"


def object_doubts(document: Json) -> Problems:
    """What the API server takes, though its author will not have meant it."""
    standard = (CPU, MEMORY, EPHEMERAL_STORAGE, PODS)
    for field in ("capacity", "allocatable") if document["kind"] == "Node" else ():
        for name in dig(document, "status", field) or ():
            if name not in standard and "/" not in name and (meant := did_you_mean(name, standard)):
                yield f"status.{field}.{name}", f"unknown resource.{meant}"


def _name(kind: str, name: str) -> Problems:
    if kind not in _FREELY_NAMED or not name:
        yield from name_problems("metadata.name", name, dots=kind != "Namespace")
    elif name in (".", "..") or "/" in name or "%" in name:
        yield "metadata.name", f"{quoted(name)} is not a valid name: it must fit in a URL's path"


def _limit_range(spec: Json) -> Problems:
    for at, item in entries(spec, "limits"):
        # One with a domain, such as openshift.io/Image, is for another admission plugin.
        if "/" not in (type_ := item["type"]) and type_ not in _LIMIT_TYPES:
            meant = did_you_mean(type_[:80], _LIMIT_TYPES)
            yield f"{at}.type", f"{quoted(type_)} is not one of {', '.join(_LIMIT_TYPES)}.{meant}"


def _workload(kind: str, spec: Json) -> Problems:
    for field in ("replicas", "parallelism", "completions"):
        if spec.get(field, 0) < 0:
            yield field, "must not be negative"
    if (dig(spec, "ordinals", "start") or 0) < 0:
        yield "ordinals.start", "must not be negative"
    pod = dig(spec, "template", "spec")
    if pod is None:
        yield "template.spec", "is required"
        return
    labels = dig(spec, "template", "metadata", "labels") or {}
    yield from label_problems("template.metadata.labels", labels)
    yield from within("template.spec", spec_problems(pod))
    allowed = ("Never", "OnFailure") if kind == "Job" else ("Always",)
    if pod.get("restartPolicy", "Always") not in allowed:
        yield "template.spec.restartPolicy", f"must be {' or '.join(allowed)} in a {kind}"
    if kind != "Job" or spec.get("manualSelector"):
        yield from _selector(kind, spec.get("selector"), labels)
    indexed = spec.get("completionMode") == "Indexed"
    if indexed and "parallelism" in spec and "completions" not in spec:
        yield "completions", "is required in an Indexed Job"
    for at, claim in entries(spec, "volumeClaimTemplates"):
        yield from name_problems(f"{at}.metadata.name", dig(claim, "metadata", "name") or "")
        yield from within(f"{at}.spec", claim_problems(claim.get("spec", {})))


def _selector(kind: str, selector: Json | None, labels: Json) -> Problems:
    if kind == "ReplicationController":
        selector = {"matchLabels": selector or labels}
    if not selector or not any(selector.values()):
        yield "selector", "is required"
        return
    yield from selector_problems("selector", selector)
    if not Selector.of(msgspec.convert(selector, wire.LabelSelector)).matches(labels):
        yield "selector", "does not match the labels of the template"


def _node(node: Json) -> Problems:
    seen: dict[object, str] = {}
    for at, taint in entries(node.get("spec", {}), "taints"):
        yield from key_problems(f"spec.{at}.key", taint["key"])
        yield from value_problems(f"spec.{at}.value", taint.get("value", ""))
        pair = taint["key"], taint["effect"]
        if seen.setdefault(pair, at) != at:
            yield f"spec.{at}", f"has the same key and effect as {seen[pair]}"
    for field in ("capacity", "allocatable"):
        for name, quantity in (dig(node, "status", field) or {}).items():
            if parse_milli(quantity) < 0:
                yield f"status.{field}.{name}", "must not be negative"


def _budget(spec: Json) -> Problems:
    yield from selector_problems("selector", spec.get("selector"))
    if "minAvailable" in spec and "maxUnavailable" in spec:
        yield "", "minAvailable and maxUnavailable cannot both be set"
    for field in ("minAvailable", "maxUnavailable"):
        value = spec.get(field, 0)
        if value < 0 if isinstance(value, int) else not re.fullmatch("0*(100|[0-9]{1,2})%", value):
            yield field, "must be a number of pods, without quotes, or a percentage up to 100%"
