"""One pod on the API server."""

from scheduler.kube.client import ApiClient
from scheduler.kube.errors import ApiError, RejectedError
from scheduler.kube.nesting import decode_any_depth
from scheduler.model.pod import Pod, decode_pod


def pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


async def reread_pod(client: ApiClient, pod: Pod) -> Pod | None:
    """Return the pod as it is stored now, or None if it is gone or another has its name."""
    try:
        stored = decode_any_depth(decode_pod, await client.get(pod_path(pod)))
    except RejectedError as error:
        if error.reason == "NotFound":
            return None
        raise
    except ValueError as error:
        raise ApiError(f"unreadable reply ({error})") from None
    return stored if stored.uid == pod.uid else None
