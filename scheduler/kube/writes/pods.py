"""Requests about one pod: reading it again, patching its status, and its Binding."""

from datetime import UTC, datetime

from scheduler.kube.client.api import STRATEGIC_MERGE_PATCH, ApiClient
from scheduler.kube.client.errors import ApiError, RejectedError
from scheduler.kube.writes.dispatch import Dispatcher, WriteKind
from scheduler.model.pod import Pod, decode_pod

#: The query that makes a write a dry run.
DRY_RUN = "?dryRun=All"


def pod_path(pod: Pod) -> str:
    """Return the pod's path on the API server."""
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def timestamp() -> str:
    """Return the time now, as a condition has it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def pod_in(reply: bytes) -> Pod:
    """Return the pod that a read or a patch was answered with. Raises ApiError."""
    try:
        return decode_pod(reply)
    except ValueError as error:
        raise ApiError(f"unreadable reply ({error})") from None


async def reread_pod(client: ApiClient, pod: Pod) -> Pod | None:
    """Return the pod as it is stored now, or None if it is gone or another has its name."""
    try:
        stored = pod_in(await client.get(pod_path(pod)))
    except RejectedError as error:
        if error.reason == "NotFound":
            return None
        raise
    return stored if stored.uid == pod.uid else None


async def patch_status(
    dispatcher: Dispatcher, kind: WriteKind, pod: Pod, status: object, *, if_unchanged: bool
) -> bytes:
    """Merge `status` into the pod's, and return the reply. A new pod of its name gives 422."""
    metadata = {"uid": pod.uid}
    if if_unchanged:
        metadata["resourceVersion"] = pod.resource_version
    patch = {"metadata": metadata, "status": status}
    return await dispatcher.send(
        kind, "PATCH", f"{pod_path(pod)}/status", patch, content_type=STRATEGIC_MERGE_PATCH
    )


def binding_of(pod: Pod, node_name: str, version: str = "") -> dict[str, object]:
    """Return a Binding's manifest. With a `version`, it is refused once the pod has changed."""
    metadata = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    if version:
        metadata["resourceVersion"] = version
    target = {"kind": "Node", "name": node_name}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
