"""The pod that a workload's template would become."""

import asyncio
from functools import partial
from typing import Any, NamedTuple, cast

import msgspec

from scheduler.kube.client.api import ApiClient
from scheduler.kube.watch.reflector import Reflector
from scheduler.manifests.admission import Admission
from scheduler.manifests.controllers import first_pod
from scheduler.model.errors import UserError
from scheduler.model.kind import Kind
from scheduler.service.webhook.outcomes import NoOpinionError, Result
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot


class _Watched(NamedTuple):
    """As much of a record as a Reflector needs."""

    key: Ref
    manifest: Manifest


def _decode(kind: str, data: bytes | msgspec.Raw) -> Any:
    document = msgspec.json.decode(data)
    metadata = {key: document["metadata"].get(key, "") for key in ("namespace", "name")}
    manifest = Manifest.of(document | {"kind": kind, "metadata": metadata})
    return _Watched(manifest.ref, manifest)


#: What admission adds to a pod's placement. Its priority makes no difference on an empty node.
KINDS = (
    Kind("v1", "LimitRange", "limitranges", decode=partial(_decode, "LimitRange")),
    Kind(
        "node.k8s.io/v1", "RuntimeClass", "runtimeclasses", decode=partial(_decode, "RuntimeClass")
    ),
)


def template_pod(workload: Json) -> Json:
    """As its controller would send it."""
    return first_pod(Manifest.of(workload), Snapshot()).pods[0]


class Defaults:
    def __init__(self, client: ApiClient) -> None:
        self._by_namespace: dict[str, dict[str, Manifest]] = {}
        self._reflectors = [Reflector(client, kind, self._updated, self._deleted) for kind in KINDS]

    @property
    def synced(self) -> bool:
        return all(reflector.synced.is_set() for reflector in self._reflectors)

    async def run(self) -> None:
        """Run until cancelled."""
        await asyncio.gather(*(reflector.run() for reflector in self._reflectors))

    def admit(self, pod: Json) -> Json:
        if not all(reflector.current for reflector in self._reflectors):
            raise NoOpinionError(Result.NOT_READY)
        places = "", pod["metadata"]["namespace"]
        snapshot = Snapshot(m for at in places for m in self._by_namespace.get(at, {}).values())
        spec = {key: value for key, value in pod["spec"].items() if not key.startswith("priority")}
        spec.pop("preemptionPolicy", None)
        try:
            return Admission(snapshot).admit(pod | {"spec": spec})
        except UserError:
            # Such as for a RuntimeClass that is yet to come, and may bring any toleration.
            raise NoOpinionError(Result.EXEMPT) from None

    def _updated(self, record: object) -> None:
        ref, manifest = cast("_Watched", record)
        self._by_namespace.setdefault(ref.namespace, {})[ref.name] = manifest

    def _deleted(self, record: object) -> None:
        ref = cast("_Watched", record).key
        del self._by_namespace[ref.namespace][ref.name]
        if not self._by_namespace[ref.namespace]:
            del self._by_namespace[ref.namespace]
