"""What a namespace's LimitRanges add to a pod, and the pods and claims that they refuse."""

from collections.abc import Iterator

from scheduler.manifests.requirements import amounts_of, containers_peak, spell_milli
from scheduler.model.field_path import FieldPath
from scheduler.model.quantity import parse_milli
from scheduler.model.resources import CPU, MEMORY
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import containers_of, dig


def apply_defaults(limit_range: Json, spec: Json) -> None:
    """Give each container the LimitRange's default requests and limits where it has none."""
    defaults: dict[str, Json] = {"limits": {}, "requests": {}}
    for item in _items(limit_range, "Container"):
        limits = (item.get("max") or {}) | (item.get("default") or {})
        defaults["limits"] |= limits
        defaults["requests"] |= (
            (item.get("min") or {}) | limits | (item.get("defaultRequest") or {})
        )
    for container in containers_of(spec):
        for side, amounts in defaults.items():
            if amounts:
                resources = container["resources"] = container.get("resources") or {}
                resources[side] = amounts | (resources.get(side) or {})


def enforce(limit_range: Json, spec: Json, place: FieldPath) -> None:
    """Raise `UserError` if the LimitRange refuses the pod."""
    name = f"LimitRange {limit_range['metadata']['name']}"
    for item in _items(limit_range, "Container"):
        for field in ("containers", "initContainers"):
            for index, container in enumerate(spec.get(field) or ()):
                sides = amounts_of(container, "requests"), amounts_of(container, "limits")
                for problem in _problems(item, *sides):
                    (place / field / index / "resources").refuse(f"{name} {problem}")
    for item in _items(limit_range, "Pod"):
        for problem in _problems(item, _of_pod(spec, "requests"), _of_pod(spec, "limits")):
            place.refuse(f"for the pod as a whole, {name} {problem}")


def enforce_on_claim(limit_range: Json, claim: Json, place: FieldPath) -> None:
    """Raise `UserError` if the LimitRange refuses the claim. Its `max` bounds the request too."""
    name, requests = limit_range["metadata"]["name"], amounts_of(claim["spec"], "requests")
    for item in _items(limit_range, "PersistentVolumeClaim"):
        for problem in _problems(item | {"maxLimitRequestRatio": {}}, requests, requests):
            place.refuse(f"LimitRange {name} {problem}")


def _items(limit_range: Json, type_: str) -> list[Json]:
    return [item for item in dig(limit_range, "spec", "limits") or () if item.get("type") == type_]


def _of_pod(spec: Json, side: str) -> dict[str, int]:
    own = amounts_of(spec, side)
    return containers_peak(spec, side) | {name: own[name] for name in (CPU, MEMORY) if name in own}


def _problems(item: Json, requests: dict[str, int], limits: dict[str, int]) -> Iterator[str]:
    def given(name: str) -> Iterator[tuple[str, int]]:
        sides = ("request", requests), ("limit", limits)
        return ((side, amounts[name]) for side, amounts in sides if name in amounts)

    for name, least in (item.get("min") or {}).items():
        if name not in requests:
            yield f"demands at least {least} {name}, and there is no request"
        for side, amount in given(name):
            if amount < parse_milli(least):
                yield f"demands at least {least} {name}, and the {side} is {spell_milli(amount)}"
    for name, most in (item.get("max") or {}).items():
        if name not in limits:
            yield f"allows at most {most} {name}, and there is no limit"
        for side, amount in given(name):
            if amount > parse_milli(most):
                yield f"allows at most {most} {name}, and the {side} is {spell_milli(amount)}"
    for name, ratio in (item.get("maxLimitRequestRatio") or {}).items():
        request, limit = requests.get(name), limits.get(name)
        if not request or not limit or limit * 1000 > request * parse_milli(ratio):
            yield f"demands a request for {name}, and a limit of at most {ratio} times as much"
