"""The API server's defaults for a pod's requests and limits."""

from scheduler.model.quantity import parse_milli
from scheduler.model.resources import CPU, MEMORY, is_extended
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import containers_of, dig


def is_huge_pages(resource: str) -> bool:
    """Return whether the resource is huge pages of some size."""
    return resource.startswith("hugepages-")


def is_exact(resource: str) -> bool:
    """Return whether it cannot be overcommitted, so that a request needs an equal limit."""
    return is_extended(resource) or is_huge_pages(resource)


def may_be_pod_level(resource: str) -> bool:
    """Return whether a pod's own `resources` may name the resource."""
    return resource in (CPU, MEMORY) or is_huge_pages(resource)


def parse_amounts(quantities: Json | None) -> dict[str, int]:
    """Return a mapping of quantities in thousandths."""
    return {name: parse_milli(quantity) for name, quantity in (quantities or {}).items()}


def amounts_of(holder: Json, side: str) -> dict[str, int]:
    """Return the "requests" or "limits" of a container or a pod's spec, in thousandths."""
    return parse_amounts(dig(holder, "resources", side))


def containers_peak(spec: Json, side: str) -> dict[str, int]:
    """Return the most that the containers come to at any one time, in thousandths."""
    starting = [(c, c.get("restartPolicy") == "Always") for c in spec.get("initContainers") or ()]
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container, keeps_running in (*starting, *((c, True) for c in spec.get("containers") or ())):
        for name, amount in amounts_of(container, side).items():
            together = running.get(name, 0) + amount
            peak[name] = max(peak.get(name, 0), together)
            if keeps_running:
                running[name] = together
    return peak


def spell_milli(milli: int) -> str:
    """Return an amount in thousandths as an exact quantity."""
    if milli % 1000:
        return f"{milli}m"
    whole = milli // 1000
    for suffix, size in (("Gi", 2**30), ("Mi", 2**20)):
        if whole and not whole % size:
            return f"{whole // size}{suffix}"
    return str(whole)


def default_requests(spec: Json) -> None:
    """Make each limit that has no request a request too."""
    for container in containers_of(spec):
        if limits := dig(container, "resources", "limits"):
            resources = container["resources"]
            resources["requests"] = limits | (resources.get("requests") or {})
    if dig(spec, "resources", "limits") or dig(spec, "resources", "requests"):
        _default_pod_level(spec)


def default_exact_limits(spec: Json) -> None:
    """Add the limits that a pod must have had to exist: those of huge pages and devices."""
    for container in containers_of(spec):
        for name, request in (dig(container, "resources", "requests") or {}).items():
            if is_exact(name):
                container["resources"].setdefault("limits", {}).setdefault(name, request)


def _default_pod_level(spec: Json) -> None:
    resources = spec["resources"]
    requests = resources.get("requests") or {}
    limits = {
        name: spell_milli(amount)
        for name, amount in containers_peak(spec, "limits").items()
        if is_huge_pages(name) and name not in requests
    } | (resources.get("limits") or {})
    if limits:
        summed = containers_peak(spec, "requests")
        resources["limits"] = limits
        resources["requests"] = (
            {name: limit for name, limit in limits.items() if may_be_pod_level(name)}
            | {name: spell_milli(summed[name]) for name in (CPU, MEMORY) if name in summed}
            | requests
        )
