"""Dynamic Resource Allocation in files: its older API versions, and what an API server refuses."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from scheduler.manifests.validation import Problems
from scheduler.model.field_path import quoted
from scheduler.model.suggest import did_you_mean
from scheduler.plugins.dynamic_resources.kinds import CLAIMS, TAINT_RULES
from scheduler.snapshot.claim_controller import TEMPLATE, claim_spec_of
from scheduler.snapshot.kinds import DEVICE_KINDS, PODS_AND_WORKLOADS, TEMPLATE_PATHS
from scheduler.snapshot.objects import Json, Manifest, Snapshot
from scheduler.snapshot.values import dig

_V1BETA1, _V1BETA2 = "resource.k8s.io/v1beta1", "resource.k8s.io/v1beta2"
_SPEC_PATHS = {CLAIMS.name: ("spec",), TEMPLATE: ("spec", "spec")}
_NODE_FIELDS = ("nodeName", "nodeSelector", "allNodes")


def is_older_version(kind: str, version: str) -> bool:
    """Return whether it is one of these kinds, in a version that `convert` reads."""
    older = TAINT_RULES.older_versions if kind == TAINT_RULES.name else (_V1BETA1, _V1BETA2)
    return kind in DEVICE_KINDS and version in older


def convert(document: Json) -> str:
    """Rewrite an unchecked object of an older version as v1. Return a warning for its author."""
    kind, version = document["kind"], document["apiVersion"]
    if not is_older_version(kind, version):
        return ""
    document["apiVersion"], change = CLAIMS.api_version, ""
    if version == _V1BETA1 and kind in _SPEC_PATHS:
        change = ', with each request\'s fields but its name under "exactly"'
        for _, request in _entries(dig(document, *_SPEC_PATHS[kind], "devices"), "requests"):
            if not request.keys() & {"firstAvailable", "exactly"}:
                request["exactly"] = {k: request.pop(k) for k in list(request) if k != "name"}
    elif version == _V1BETA1:
        for _, device in _entries(document.get("spec"), "devices"):
            if type(device.get("basic")) is dict:
                device |= device.pop("basic")
                change = ', with the fields of "basic" directly in each device'
    if kind == TAINT_RULES.name:  # Each release serves it in another version.
        return ""
    return (
        f"is read as v1, but an API server serves {version} only if it is told to. "
        f"From Kubernetes 1.34, write {CLAIMS.api_version}{change}"
    )


def claim_as_applied(given: Manifest, cluster: Snapshot, warnings: list[str]) -> Manifest:
    """Return a claim or a template as `kubectl apply` leaves it, and any other object as it is."""
    if given.kind not in _SPEC_PATHS or not (present := cluster.get(given.ref)):
        return given
    # A snapshot does not have a config's parameters.
    old, new = (replace(claim_spec_of(each), config=()) for each in (present, given))
    if old == new:
        return present
    warnings.append(
        f"{given} differs from that in the cluster, and its spec is immutable, so kubectl apply "
        "fails. It is judged as if it were deleted and created again."
    )
    return given


def device_problems(document: Json) -> Problems:
    """Yield what an API server refuses in an object's claims or devices, after `check_fields`."""
    kind = document["kind"]
    if kind in PODS_AND_WORKLOADS:
        path, check = (*TEMPLATE_PATHS.get(kind, ()), "spec"), _pod
    elif kind in _SPEC_PATHS:
        path, check = (*_SPEC_PATHS[kind], "devices"), _claim
    elif kind == "ResourceSlice":
        path, check = ("spec",), _slice
    else:
        return
    for field, problem in check(dig(document, *path) or {}):
        yield ".".join(filter(None, (*path, field))), problem


def _pod(spec: Json, /) -> Problems:
    yield from _unique(spec, "resourceClaims")
    for at, entry in _entries(spec, "resourceClaims"):
        yield from _one_of(at, entry, "resourceClaimName", "resourceClaimTemplateName")
    names = [entry["name"] for _, entry in _entries(spec, "resourceClaims")]
    for at, container in (*_entries(spec, "initContainers"), *_entries(spec, "containers")):
        for place, use in _entries(container.get("resources"), "claims"):
            at_name = f"{at}.resources.{place}.name"
            yield from _among(at_name, use.get("name", ""), names, "the pod's resourceClaims")


def _claim(devices: Json, /) -> Problems:
    yield from _unique(devices, "requests")
    names = []
    for at, request in _entries(devices, "requests"):
        yield from _one_of(at, request, "exactly", "firstAvailable")
        others = list(_entries(request, "firstAvailable"))
        names += [request["name"], *(f"{request['name']}/{each['name']}" for _, each in others)]
        for place, each in others or [("exactly", request.get("exactly", {}))]:
            if each.get("count", 0) < 0:
                yield f"{at}.{place}.count", "must be greater than zero"
            if each.get("count") and each.get("allocationMode") == "All":
                yield f"{at}.{place}.count", "must not be set with the allocationMode All"
    for at, constraint in _entries(devices, "constraints"):
        yield from _one_of(at, constraint, "matchAttribute", "distinctAttribute")
        for field in ("matchAttribute", "distinctAttribute"):
            if "/" not in constraint.get(field, "/"):
                yield f"{at}.{field}", "needs its domain, as in gpu.nvidia.com/type"
    for at, each in (*_entries(devices, "constraints"), *_entries(devices, "config")):
        for index, name in enumerate(each.get("requests", ())):
            yield from _among(f"{at}.requests[{index}]", name, names, "the claim's requests")


def _slice(spec: Json, /) -> Problems:
    yield from _one_of("", spec, *_NODE_FIELDS, "perDeviceNodeSelection")
    yield from _unique(spec, "devices")
    for at, device in _entries(spec, "devices"):
        if spec.get("perDeviceNodeSelection"):
            yield from _one_of(at, device, *_NODE_FIELDS)
        for name, value in device.get("attributes", {}).items():
            if len(value) != 1:
                yield f"{at}.attributes.{name[:80]}", "needs exactly one value, as in {string: a}"


def _one_of(at: str, holder: Json, *fields: str) -> Problems:
    if sum(bool(holder.get(field)) for field in fields) != 1:
        yield at, f"needs exactly one of {', '.join(fields)}"


def _unique(holder: Json, field: str) -> Problems:
    for name, times in Counter(each["name"] for _, each in _entries(holder, field)).items():
        if times > 1:
            yield field, f"has the name {quoted(name)} twice"


def _among(at: str, name: str, names: list[str], where: str) -> Problems:
    if name not in names:
        yield at, f"{quoted(name)} is not among {where}.{did_you_mean(name[:80], names)}"


def _entries(holder: Any, field: str) -> Iterator[tuple[str, Json]]:
    items = dig(holder, field)
    for index, item in enumerate(items if type(items) is list else ()):
        if type(item) is dict:
            yield f"{field}[{index}]", item
