"""The API server's rules for a pod's spec, as far as they concern scheduling."""

from scheduler.manifests.names import Problems, entries, key_problems, name_problems, within
from scheduler.manifests.placement_rules import placement_problems
from scheduler.manifests.requirements import (
    amounts_of,
    containers_peak,
    is_exact,
    is_huge_pages,
    may_be_pod_level,
    spell_milli,
)
from scheduler.model.field_path import quoted
from scheduler.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, is_extended
from scheduler.model.suggest import did_you_mean
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import dig

_STANDARD = (CPU, MEMORY, EPHEMERAL_STORAGE)


def spec_problems(spec: Json) -> Problems:
    """Those of a pod's spec that are problems in a template too."""
    if not spec.get("containers"):
        yield "containers", "needs at least one container"
    names: dict[str, str] = {}
    for at, container in (*entries(spec, "containers"), *entries(spec, "initContainers")):
        name = container.get("name", "")
        yield from name_problems(f"{at}.name", name, dots=False)
        if names.setdefault(name, at) != at:
            yield f"{at}.name", f"{quoted(name)} is also the name of {names[name]}"
        yield from within(f"{at}.resources", _resources(container))
    if spec.get("resources"):
        yield from within("resources", _resources(spec))
        yield from _pod_level(spec)
    yield from _ports(spec)
    yield from _gates(spec)
    yield from _volumes(spec)
    yield from placement_problems(spec)


def pod_problems(spec: Json) -> Problems:
    yield from spec_problems(spec)
    if spec.get("schedulingGates") and spec.get("nodeName"):
        yield "nodeName", "cannot be set while there are schedulingGates"


def admitted_problems(spec: Json) -> Problems:
    """With the rule that a LimitRange's defaults may have satisfied meanwhile."""
    yield from pod_problems(spec)
    for at, holder in (("", spec), *entries(spec, "containers"), *entries(spec, "initContainers")):
        named = amounts_of(holder, "requests").keys() | amounts_of(holder, "limits").keys()
        if any(map(is_huge_pages, named)) and not named & {CPU, MEMORY}:
            yield f"{at}.resources".lstrip("."), "huge pages need cpu or memory beside them"


def claim_problems(spec: Json) -> Problems:
    if not spec.get("accessModes"):
        yield "accessModes", "needs at least one mode"
    if amounts_of(spec, "requests").get("storage", 0) <= 0:
        yield "resources.requests.storage", "is required, and must be above zero"


def _resources(holder: Json) -> Problems:
    requests, limits = amounts_of(holder, "requests"), amounts_of(holder, "limits")
    for side, amounts in (("limits", limits), ("requests", requests)):
        for name, amount in amounts.items():
            yield from _amount(f"{side}.{name[:80]}", name, amount)
    for name, request in requests.items():
        exact = is_exact(name)
        if name not in limits:
            if exact:
                yield f"limits.{name}", "is required, and must equal the request"
        elif request > limits[name] or (exact and request != limits[name]):
            relation = "must equal" if exact else "is above"
            limit = spell_milli(limits[name])
            yield f"requests.{name}", f"{spell_milli(request)} {relation} the limit of {limit}"


def _amount(path: str, name: str, amount: int) -> Problems:
    if "/" in name:
        yield from key_problems(path, name)
    elif name not in _STANDARD and not is_huge_pages(name):
        rule = " Others have a domain, as nvidia.com/gpu does."
        advice = did_you_mean(name[:80], _STANDARD) or rule
        yield path, f"is not {', '.join(_STANDARD)} or hugepages-SIZE.{advice}"
    if amount < 0:
        yield path, "must not be negative"
    if amount % 1000 and is_extended(name):
        yield path, "must be a whole number"


def _pod_level(spec: Json) -> Problems:
    requests, limits = amounts_of(spec, "requests"), amounts_of(spec, "limits")
    for side, amounts in (("limits", limits), ("requests", requests)):
        for name in amounts:
            if not may_be_pod_level(name):
                yield f"resources.{side}.{name}", "can be set on a container, but not on the pod"
    for name, needed in containers_peak(spec, "requests").items():
        if requests.get(name, needed) < needed:
            yield f"resources.requests.{name}", f"is below the containers' {spell_milli(needed)}"
    for at, container in entries(spec, "containers"):
        for name, limit in amounts_of(container, "limits").items():
            if limit > limits.get(name, limit):
                yield f"{at}.resources.limits.{name}", "is above the pod's limit"


def _ports(spec: Json) -> Problems:
    taken: dict[object, str] = {}
    for field in ("containers", "initContainers"):
        for holder, container in entries(spec, field):
            # Init containers run in turn, so each has the ports to itself.
            taken = taken if field == "containers" else {}
            for at, port in entries(container, "ports"):
                own, host = port.get("containerPort") or 0, port.get("hostPort") or 0
                if not 0 < own < 65536:
                    yield f"{holder}.{at}.containerPort", "must be from 1 to 65535"
                path = f"{holder}.{at}.hostPort"
                if not 0 <= host < 65536:
                    yield path, "must be from 1 to 65535"
                if spec.get("hostNetwork") and field == "containers" and host not in (0, own):
                    yield path, "must equal containerPort under hostNetwork"
                key = host, port.get("protocol") or "TCP", port.get("hostIP") or ""
                if host and taken.setdefault(key, path) != path:
                    yield path, f"{host} is taken by {taken[key]}"


def _gates(spec: Json) -> Problems:
    seen: dict[str, str] = {}
    for at, gate in entries(spec, "schedulingGates"):
        name = gate.get("name", "")
        yield from key_problems(f"{at}.name", name)
        if seen.setdefault(name, at) != at:
            yield f"{at}.name", f"repeats {seen[name]}"


def _volumes(spec: Json) -> Problems:
    for at, volume in entries(spec, "volumes"):
        # The API server drops an image volume unseen while that feature is off.
        if "image" not in volume:
            yield from name_problems(f"{at}.name", volume.get("name", ""), dots=False)
        if claim := dig(volume, "ephemeral", "volumeClaimTemplate", "spec"):
            yield from within(f"{at}.ephemeral.volumeClaimTemplate.spec", claim_problems(claim))
