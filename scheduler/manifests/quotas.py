"""ResourceQuotas: which objects the API server refuses to create, and in what words.

Amounts are thousandths, by the names that a quota's `hard` uses.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from scheduler.manifests.label_keys import affinity_terms
from scheduler.manifests.requirements import (
    amounts_of,
    containers_peak,
    is_huge_pages,
    may_be_pod_level,
    parse_amounts,
    spell_milli,
)
from scheduler.model.pod import Pod
from scheduler.model.resources import BASIC, CPU, MEMORY, is_extended
from scheduler.plugins.dynamic_resources.claims import MOST_DEVICES
from scheduler.snapshot.claim_controller import CLAIM, claim_spec_of, claims_to_create
from scheduler.snapshot.kinds import LISTED
from scheduler.snapshot.objects import Json, Manifest, Snapshot, kind_of
from scheduler.snapshot.values import containers_of, dig
from scheduler.snapshot.view import ClusterView

#: How the refusal of a pod's ResourceClaim begins. The pod itself is created, and waits.
NO_CLAIM = "its claim cannot be created"
_ONE = 1000
_CLAIM = "PersistentVolumeClaim"
_POD_OBJECTS = "count/pods"
#: The kinds that are also counted under their bare plural.
_PLAINLY_COUNTED = ("Pod", _CLAIM, "Service", "ReplicationController")
#: A quota on one of these makes every container state that request or limit.
_MUST_BE_STATED = {
    f"{prefix}{name}": (side, name)
    for prefix, side in (("", "requests"), ("requests.", "requests"), ("limits.", "limits"))
    for name in (CPU, MEMORY)
}


class Quotas:
    """A cluster's quotas, with what is used of each.

    The methods take a pod as `Admission` returns it, or a stored object of another kind.
    """

    def __init__(self, snapshot: Snapshot, applied: Iterable[Manifest] = ()) -> None:
        """`applied` are quotas from `-f`. Each takes the place of the cluster's of that name."""
        quotas = {each.ref: _Quota(each.load()) for each in snapshot.of_kind("ResourceQuota")}
        for manifest in applied:
            quota, old = _Quota(manifest.load() | {"status": {}}), quotas.get(manifest.ref)
            if old and old.scopes == quota.scopes:
                quota.reported = old.reported
            quotas[manifest.ref] = quota
        self._by_namespace: dict[str, list[_Quota]] = {}
        for ref, quota in sorted(quotas.items()):
            self._by_namespace.setdefault(ref.namespace, []).append(quota)
        #: A namespace's objects are counted when it is first asked about.
        self._uncounted: dict[str, list[Manifest]] = {name: [] for name in self._by_namespace}
        for manifest in (*snapshot, *snapshot.finished_members.values()) if quotas else ():
            if manifest.namespace in self._uncounted:
                self._uncounted[manifest.namespace].append(manifest)

    def exist_in(self, namespace: str) -> bool:
        """Return whether the namespace has any quota."""
        return namespace in self._by_namespace

    def refusal(self, new: Json) -> str:
        """Return the API server's sentence if it would not create the object now, or ""."""
        name, reason = new["metadata"]["name"], self.reason(new)
        return reason and f'{_resource(kind_of(new))} "{name}" is forbidden: {reason}'

    def reason(self, new: Json) -> str:
        """Return the part of `refusal` that follows the object's name."""
        quotas = self._covering(new)
        usage = _usage(new) if quotas else {}
        reasons = [
            *(quota.unstated(new["spec"]) for quota in quotas if new["kind"] == "Pod"),
            *(quota.excess(usage) for quota in quotas),
        ]
        return next(filter(None, reasons), "")

    def create(self, new: Json) -> str:
        """Charge for the object and return "", or return its `refusal`."""
        if not (why := self.refusal(new)):
            self.charge(new)
        return why

    def create_claims(self, snapshot: Snapshot, pod: Pod) -> tuple[list[Json], str]:
        """Charge for all of a pod's `claims_to_create` and return them, or for none and say why."""
        charged: list[Json] = []
        for template, claim in claims_to_create(snapshot, pod):
            if why := self.reason(claim):
                for each in charged:
                    self.release(each)
                return [], f"{NO_CLAIM} from template {template}: {why}"
            self.charge(claim)
            charged.append(claim)
        return charged, ""

    def claims_refusal(self, snapshot: Snapshot, pod: Pod) -> str:
        """Return why `create_claims` would fail, or ""."""
        charged, why = self.create_claims(snapshot, pod)
        for each in charged:
            self.release(each)
        return why

    def charge(self, created: Json) -> None:
        """Add what an object uses to the quotas that cover it."""
        for quota in self._covering(created):
            quota.used.update(_usage(created))

    def release(self, deleted: Json, *, stays_terminating: bool = False) -> None:
        """Undo `charge`. A pod that stays Terminating still counts for `count/pods`."""
        for quota in self._covering(deleted):
            quota.used.subtract(_usage(deleted))
            quota.used[_POD_OBJECTS] += _ONE * stays_terminating

    def _covering(self, document: Json) -> list["_Quota"]:
        namespace = document["metadata"].get("namespace", "")
        quotas = self._by_namespace.get(namespace, [])
        if (manifests := self._uncounted.pop(namespace, None)) is not None:
            _count(quotas, manifests)
        return [quota for quota in quotas if quota.covers(document)]


@lru_cache(maxsize=1)
def quotas_of(view: ClusterView) -> Quotas:
    """Return the view's quotas, which are counted once for all the questions about it."""
    return Quotas(view.snapshot)


class _Quota:
    """One ResourceQuota, with its limits and what is used of them."""

    def __init__(self, document: Json) -> None:
        spec = document.get("spec") or {}
        self._name = document["metadata"]["name"]
        self._hard = parse_amounts(spec.get("hard"))
        self.scopes: list[Json] = [
            *({"scopeName": name, "operator": "Exists"} for name in spec.get("scopes") or ()),
            *(dig(spec, "scopeSelector", "matchExpressions") or ()),
        ]
        #: What the quota controller last found to be used.
        self.reported = parse_amounts(dig(document, "status", "used"))
        self.used: Counter[str] = Counter()

    def covers(self, document: Json) -> bool:
        return all(_is_in_scope(document, scope) for scope in self.scopes)

    def unstated(self, spec: Json) -> str:
        """Return the refusal of a pod whose containers omit an amount that this quota limits."""
        if _pod_level(spec, "requests") or _pod_level(spec, "limits"):
            return ""
        lacking = []
        for key in sorted(self._hard.keys() & _MUST_BE_STATED):
            side, name = _MUST_BE_STATED[key]
            if names := [c["name"] for c in containers_of(spec) if name not in amounts_of(c, side)]:
                lacking.append(f"{key} for: {','.join(sorted(names))}")
        return f"failed quota: {self._name}: must specify {'; '.join(lacking)}" if lacking else ""

    def excess(self, usage: dict[str, int]) -> str:
        """Return the refusal of an object that would take this quota past a limit."""
        over = sorted(
            key for key, most in self._hard.items() if 0 < usage.get(key, 0) > most - self.used[key]
        )
        if not over:
            return ""
        requested, used, limited = (
            ",".join(f"{key}={spell_milli(amounts[key])}" for key in over)
            for amounts in (usage, self.used, self._hard)
        )
        return (
            f"exceeded quota: {self._name}, requested: {requested}, used: {used}, "
            f"limited: {limited}"
        )


def _count(quotas: list[_Quota], manifests: Iterable[Manifest]) -> None:
    """Set each quota's use to what the objects add up to, or to its status if that is more.

    A status may lag, or be missing. But it knows what a snapshot lacks, such as finished pods.
    A pod that is terminating is taken to be gone, as it soon stops counting.
    """
    leaving: dict[_Quota, Counter[str]] = {quota: Counter() for quota in quotas}
    for manifest in manifests:
        document = manifest.load()
        usage, going = _usage(document), {}
        if manifest.kind == "Pod":
            ended = dig(document, "status", "phase") in ("Succeeded", "Failed")
            if ended or dig(document, "metadata", "deletionTimestamp"):
                going = {} if ended else usage | {_POD_OBJECTS: 0}
                usage = {_POD_OBJECTS: _ONE}
        for quota in quotas:
            if quota.covers(document):
                quota.used.update(usage)
                leaving[quota].update(going)
    for quota in quotas:
        quota.used |= Counter(quota.reported) - leaving[quota]


def _resource(kind: str) -> str:
    """Return the API's name for a kind, as in `deployments.apps`."""
    listed = LISTED[kind]
    return f"{listed.plural}.{listed.api_version.rpartition('/')[0]}".removesuffix(".")


def _usage(document: Json) -> dict[str, int]:
    kind = kind_of(document)
    usage = {f"count/{_resource(kind)}": _ONE}
    if kind in _PLAINLY_COUNTED:
        usage[_resource(kind)] = _ONE
    if kind == "Pod":
        usage.update(_pod_usage(document["spec"]))
    elif kind == _CLAIM:
        usage.update(_claim_usage(document))
    elif kind == CLAIM:
        usage.update(_device_usage(document))
    return usage


def _device_usage(claim: Json) -> Counter[str]:
    """Return the most devices of each class that a claim could get, whether it has any or not."""
    usage: Counter[str] = Counter()
    for alternatives in claim_spec_of(Manifest.of(claim)).requests:
        most: Counter[str] = Counter()
        for each in alternatives:
            key = f"{each.device_class}.deviceclass.resource.k8s.io/devices"
            most[key] = max(most[key], (each.count or MOST_DEVICES) * _ONE)
        usage += most
    return usage


def _pod_usage(spec: Json) -> Iterator[tuple[str, int]]:
    overhead = parse_amounts(spec.get("overhead"))
    requests, limits = (
        containers_peak(spec, side) | _pod_level(spec, side) for side in ("requests", "limits")
    )
    for name, amount in (Counter(requests) + Counter(overhead)).items():
        if name in BASIC or is_huge_pages(name):
            yield name, amount
        if name in BASIC or is_huge_pages(name) or is_extended(name):
            yield f"requests.{name}", amount
    for name in BASIC:
        if limits.get(name):  # Overhead is not added to what has no limit.
            yield f"limits.{name}", limits[name] + overhead.get(name, 0)


def _pod_level(spec: Json, side: str) -> dict[str, int]:
    return {name: n for name, n in amounts_of(spec, side).items() if may_be_pod_level(name)}


def _claim_usage(claim: Json) -> Iterator[tuple[str, int]]:
    size = amounts_of(claim["spec"], "requests").get("storage", 0)
    yield "requests.storage", size
    beta = dig(claim, "metadata", "annotations", "volume.beta.kubernetes.io/storage-class")
    if storage_class := beta or claim["spec"].get("storageClassName"):
        prefix = f"{storage_class}.storageclass.storage.k8s.io"
        yield f"{prefix}/requests.storage", size
        yield f"{prefix}/persistentvolumeclaims", _ONE


def _is_in_scope(document: Json, scope: Json) -> bool:
    spec, name = document.get("spec") or {}, str(scope.get("scopeName"))
    match document["kind"], name:
        case "Pod", "Terminating" | "NotTerminating":
            return ("activeDeadlineSeconds" in spec) == (name == "Terminating")
        case "Pod", "BestEffort" | "NotBestEffort":
            return _is_best_effort(spec) == (name == "BestEffort")
        case "Pod", "CrossNamespacePodAffinity":
            terms = affinity_terms(spec)
            return any(term.get("namespaces") or "namespaceSelector" in term for term in terms)
        case "Pod", "PriorityClass":
            return _selects(scope, spec.get("priorityClassName"))
        case "PersistentVolumeClaim", "VolumeAttributesClass":
            return _selects(scope, spec.get("volumeAttributesClassName"))
    return False


def _selects(scope: Json, name: str | None) -> bool:
    operator = scope.get("operator")
    found = name in (scope.get("values") or ()) if operator in ("In", "NotIn") else bool(name)
    return found == (operator in ("In", "Exists"))


def _is_best_effort(spec: Json) -> bool:
    sides = ("requests", "limits")
    holders = [spec] if any(_pod_level(spec, side) for side in sides) else containers_of(spec)
    stated = (amounts_of(holder, side) for holder in holders for side in sides)
    return not any(amounts.get(CPU) or amounts.get(MEMORY) for amounts in stated)
