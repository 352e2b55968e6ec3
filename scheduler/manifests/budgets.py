"""The status that the disruption controller would give a PodDisruptionBudget."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import msgspec

from scheduler.model import wire
from scheduler.model.errors import UserError
from scheduler.model.record import Labels
from scheduler.model.selectors import Selector
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig

_SCALABLE = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")


class _Seen(wire.Object, frozen=True):
    status: wire.PodStatus = wire.PodStatus()


class _Member(NamedTuple):
    labels: Labels
    healthy: bool
    controller: Ref | None


class _Namespace:
    """One namespace's pods, filed by label so that a selector tries only likely ones."""

    def __init__(self, pods: Iterable[Manifest]) -> None:
        self._all = list(map(_member, pods))
        self._by_label: dict[str, dict[str, list[_Member]]] = {}
        for member in self._all:
            for key, value in member.labels.items():
                self._by_label.setdefault(key, {}).setdefault(value, []).append(member)

    def selected(self, selector: Selector) -> list[_Member]:
        choices = [[self._all]]
        for requirement in selector.requirements:
            by_value = self._by_label.get(requirement.key, {})
            if requirement.operator == "In":
                choices.append([by_value.get(value, []) for value in requirement.values])
            elif requirement.operator == "Exists":
                choices.append(list(by_value.values()))
        fewest = min(choices, key=lambda lists: sum(map(len, lists)))
        return [member for member in chain(*fewest) if selector.matches(member.labels)]


class Census:
    """A snapshot's pods, as budgets count them. A namespace is read when first asked for."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._namespaces: dict[str, _Namespace] = {}

    def selected(self, namespace: str, selector: Selector) -> list[_Member]:
        if namespace not in self._namespaces:
            self._namespaces[namespace] = _Namespace(self._pods.get(namespace, ()))
        return self._namespaces[namespace].selected(selector)

    def scale(self, members: list[_Member]) -> int:
        """How many pods their controllers want. 0 if one has no scale, as a DaemonSet has not."""
        wanted: dict[Ref, int] = {}
        for ref, present in Counter(m.controller for m in members if m.controller).items():
            if ref.kind not in _SCALABLE:
                return 0
            if (owner := self._snapshot.get(ref)) is None:
                # The file leaves the controller out, so it is taken to have all its pods.
                wanted[ref] = present
                continue
            if (top := self._snapshot.owner_of(owner)).kind == "Deployment":
                owner = top
            replicas = dig(owner.load(), "spec", "replicas")
            wanted[owner.ref] = 1 if replicas is None else replicas
        return sum(wanted.values())

    @cached_property
    def _pods(self) -> dict[str, list[Manifest]]:
        pods: dict[str, list[Manifest]] = {}
        for pod in self._snapshot.of_kind("Pod"):
            pods.setdefault(pod.namespace, []).append(pod)
        return pods


def with_status(manifest: Manifest, census: Census) -> Manifest:
    """A status that the budget has already is believed."""
    budget = manifest.load()
    if _has_status(budget):
        return manifest
    spec = budget.get("spec") or {}
    selector = Selector.of(msgspec.convert(spec.get("selector"), wire.LabelSelector | None))
    members = census.selected(manifest.namespace, selector)
    least, most_down = spec.get("minAvailable"), spec.get("maxUnavailable")
    expected = desired = 0
    if isinstance(least, int):
        expected, desired = len(members), least
    elif least is not None:
        expected = census.scale(members)
        desired = share(least, expected, f"{manifest}: spec.minAvailable")
    elif most_down is not None:
        expected = census.scale(members)
        spare = share(most_down, expected, f"{manifest}: spec.maxUnavailable")
        desired = max(expected - spare, 0)
    healthy = sum(member.healthy for member in members)
    budget["status"] = {
        "observedGeneration": budget["metadata"].get("generation", 0),
        "expectedPods": expected,
        "desiredHealthy": desired,
        "currentHealthy": healthy,
        "disruptionsAllowed": max(healthy - desired, 0) if expected else 0,
    }
    return Manifest.of(budget, manifest.source)


def _has_status(budget: Json) -> bool:
    status = budget.get("status") or {}
    # `kubectl create pdb --dry-run` writes a status of zeros.
    return bool(status) and (any(status.values()) or "expectedPods" not in status)


def share(amount: object, total: int, where: str, round_up: bool = True) -> int:
    """A count, or a percentage of `total`."""
    if isinstance(amount, int) and amount >= 0:
        return amount
    if not (isinstance(amount, str) and re.fullmatch(r"[0-9]{1,9}%", amount)):
        raise UserError(f"{where}: {amount!r} is neither a count nor a percentage")
    return (int(amount[:-1]) * total + (99 if round_up else 0)) // 100


def _member(manifest: Manifest) -> _Member:
    pod = msgspec.json.decode(manifest.data, type=_Seen)
    # Few who write a pod by hand give it conditions.
    ready = next(
        (c.status == "True" for c in pod.status.conditions if c.type == "Ready"),
        pod.status.phase == "Running",
    )
    healthy = ready and pod.metadata.deletion_timestamp is None
    return _Member(pod.metadata.labels, healthy, manifest.controller)
