"""What a pod's PriorityClass and RuntimeClass add to it."""

from functools import cache

from scheduler.manifests.requirements import parse_amounts
from scheduler.model.field_path import FieldPath, quoted
from scheduler.model.suggest import did_you_mean
from scheduler.snapshot.objects import Json, Snapshot
from scheduler.snapshot.values import copied, dig

SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}
_DEFAULT_POLICY = "PreemptLowerPriority"


class Classes:
    """A cluster's PriorityClasses and RuntimeClasses. If a file has none, its pods tell them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._inferred = snapshot, cache(self._read_off_a_pod)
        self._known = {
            kind: {manifest.name: manifest.load() for manifest in snapshot.of_kind(kind)}
            for kind in ("PriorityClass", "RuntimeClass")
        }
        priorities = self._known["PriorityClass"]
        defaults = [(c.get("value", 0), n) for n, c in priorities.items() if c.get("globalDefault")]
        self._default = min(defaults)[1] if defaults else ""
        for name, value in SYSTEM_PRIORITIES.items():
            priorities.setdefault(name, {"value": value})

    def set_priority(self, spec: Json, place: FieldPath, *, trusted: bool) -> None:
        """Give a pod its class's priority. `trusted` keeps a priority that no class gives."""
        if trusted and "priority" in spec:
            return
        found: Json = {}
        if name := spec.get("priorityClassName") or self._default:
            spec["priorityClassName"] = name
            found = self._find("PriorityClass", name, place / "priorityClassName")
        for field, value in (
            ("priority", found.get("value", 0)),
            ("preemptionPolicy", found.get("preemptionPolicy") or _DEFAULT_POLICY),
        ):
            if spec.setdefault(field, value) != value and not trusted:
                (place / field).refuse(
                    f"comes from the PriorityClass, which gives {value}; "
                    "remove it and set priorityClassName"
                )

    def set_runtime(self, spec: Json, place: FieldPath, *, trusted: bool) -> None:
        """Give a pod its RuntimeClass's overhead, node selector and tolerations."""
        found: Json = {}
        if name := spec.get("runtimeClassName"):
            if trusted and "overhead" in spec and name not in self._known["RuntimeClass"]:
                return
            found = copied(self._find("RuntimeClass", name, place / "runtimeClassName"))
        overhead = dig(found, "overhead", "podFixed") or {}
        if not spec.get("overhead"):
            spec |= {"overhead": overhead} if overhead else {}
        elif parse_amounts(spec["overhead"]) != parse_amounts(overhead) and not trusted:
            (place / "overhead").refuse(
                "comes from the RuntimeClass; remove it and set runtimeClassName"
            )
        for key, value in (dig(found, "scheduling", "nodeSelector") or {}).items():
            if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
                (place / "nodeSelector" / key).refuse(f"RuntimeClass {name} needs {quoted(value)}")
        if found.get("scheduling") is not None:
            added = found["scheduling"].get("tolerations") or ()
            spec["tolerations"] = _without_redundant([*spec.get("tolerations", ()), *added])

    def _find(self, kind: str, name: str, place: FieldPath) -> Json:
        known = self._known[kind]
        if name in known:
            return known[name]
        if not self._snapshot.of_kind(kind) and (inferred := self._inferred(kind, name)):
            return inferred
        if kind not in self._snapshot.unreadable:
            place.refuse(f"there is no {kind} {quoted(name)}.{did_you_mean(name, known)}")
        return {}

    def _read_off_a_pod(self, kind: str, name: str) -> Json:
        """Return the class as the last pod that names it shows it, or {} if none does."""
        named = (each for each in self._snapshot.of_kind("Pod") if name.encode() in each.data)
        for spec in (each.load()["spec"] for each in reversed(list(named))):
            if kind == "RuntimeClass" and spec.get("runtimeClassName") == name:
                return {"overhead": {"podFixed": spec.get("overhead")}}
            has_it = spec.get("priorityClassName") == name and spec.get("priority") is not None
            if kind == "PriorityClass" and has_it:
                return {"value": spec["priority"], "preemptionPolicy": spec.get("preemptionPolicy")}
        return {}


def _without_redundant(tolerations: list[Json]) -> list[Json]:
    kept: list[Json] = []
    for index, own in enumerate(tolerations):
        later = (other for other in tolerations[index + 1 :] if other != own)
        if not any(_covers(other, own) for other in (*kept, *later)):
            kept.append(own)
    return kept


def _covers(wide: Json, narrow: Json) -> bool:
    if wide == narrow:
        return True
    exists, effect = wide.get("operator") == "Exists", wide.get("effect", "")
    if wide.get("key", "") != narrow.get("key", "") and (wide.get("key") or not exists):
        return False
    if effect not in ("", narrow.get("effect", "")):
        return False
    seconds = wide.get("tolerationSeconds")
    if seconds is not None and narrow.get("tolerationSeconds", seconds + 1) > seconds:
        return False
    same_value = wide.get("value", "") == narrow.get("value", "")
    return exists or (narrow.get("operator") == "Equal" and same_value)
