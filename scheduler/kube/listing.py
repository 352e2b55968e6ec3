"""Reading a whole cluster once, with nothing but GETs."""

import asyncio
from http import HTTPStatus

import msgspec

from scheduler.advice.snapshot import Manifest, Snapshot
from scheduler.advice.view import Progress, quietly
from scheduler.kube.client import ApiClient
from scheduler.kube.credentials import Credentials
from scheduler.kube.errors import ApiError
from scheduler.model.errors import UserError
from scheduler.model.kinds import KINDS, Kind

_MORE = [
    Kind(n, v, p, None)
    for n, v, p in (
        ("Deployment", "apps/v1", "deployments"),
        ("DaemonSet", "apps/v1", "daemonsets"),
        ("Job", "batch/v1", "jobs"),
        ("CronJob", "batch/v1", "cronjobs"),
        ("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses"),
        ("RuntimeClass", "node.k8s.io/v1", "runtimeclasses"),
        ("LimitRange", "v1", "limitranges"),
    )
]


def list_cluster(credentials: Credentials, progress: Progress = quietly) -> Snapshot:
    return asyncio.run(_list(credentials))


async def _list(credentials: Credentials) -> Snapshot:
    snapshot = Snapshot()
    async with ApiClient(credentials) as client:
        for kind in (*KINDS.values(), *_MORE):
            try:
                reply = await client.get(kind.path, {"fieldSelector": kind.field_selector})
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    continue
                raise UserError(f"cannot list {kind.plural}: {error}") from None
            for item in msgspec.json.decode(reply)["items"] or ():
                item["metadata"].pop("managedFields", None)
                snapshot.add(
                    Manifest.of({"apiVersion": kind.api_version, "kind": kind.name} | item)
                )
    return snapshot
