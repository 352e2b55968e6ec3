"""What a namespace demands of a new pod, besides its LimitRanges and ResourceQuotas."""

from collections.abc import Iterable

from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig

_ENFORCE = "pod-security.kubernetes.io/enforce"


class NamespaceRules:
    """The admission checks for a terminating namespace and a missing service account."""

    def __init__(self, cluster: Snapshot, applied: Iterable[Manifest] = ()) -> None:
        """`applied` are the objects of `-f`, which `cluster` does not hold yet."""
        self._cluster, self._applied = cluster, Snapshot(applied)
        self._with_accounts = {each.namespace for each in cluster.of_kind("ServiceAccount")}

    def refusal(self, pod: Json) -> str:
        """Return the API server's reason if it would not create the pod, or ""."""
        namespace, spec = pod["metadata"].get("namespace") or "default", pod["spec"]
        if _metadata(self._cluster, namespace).get("deletionTimestamp"):
            return (
                f"unable to create new content in namespace {namespace} "
                "because it is being terminated"
            )
        name = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
        if self._is_missing(Ref("ServiceAccount", namespace, name)):
            return (
                f"error looking up service account {namespace}/{name}: "
                f'serviceaccount "{name}" not found'
            )
        return ""

    def unchecked(self, namespace: str) -> list[str]:
        """Return a note if the namespace enforces a Pod Security level that may refuse a pod."""
        sources = self._applied, self._cluster
        levels = (dig(_metadata(each, namespace), "labels", _ENFORCE) for each in sources)
        level = next(filter(None, levels), "privileged")
        note = (
            f'Namespace {namespace} enforces the Pod Security level "{level}", '
            "which Berth does not check."
        )
        return [] if level == "privileged" else [note]

    def _is_missing(self, account: Ref) -> bool:
        """Return whether the service account is known not to exist."""
        # Every real namespace has `default`, so a cluster with no accounts has left them out.
        all_listed = bool(self._with_accounts) and account.kind not in self._cluster.unreadable
        known = all_listed or account.namespace in self._with_accounts
        found = self._cluster.get(account) or self._applied.get(account)
        return known and not found and account.name != "default"


def _metadata(snapshot: Snapshot, namespace: str) -> Json:
    found = snapshot.get(Ref("Namespace", "", namespace))
    return found.load()["metadata"] if found else {}
