"""What the API server's admission would add to the pod of a workload's template."""

import asyncio
from dataclasses import replace
from functools import partial

import msgspec

from scheduler.kube.client.api import ApiClient
from scheduler.kube.watch.reflector import Reflector
from scheduler.manifests.admission import Admission
from scheduler.model.errors import UserError
from scheduler.service.webhook.outcomes import NoOpinionError, Result
from scheduler.snapshot.kinds import LISTED
from scheduler.snapshot.objects import Json, Manifest, Snapshot


def _decode(kind: str, data: bytes | msgspec.Raw) -> Manifest:
    document = msgspec.json.decode(data)
    metadata = {key: document["metadata"].get(key, "") for key in ("namespace", "name")}
    return Manifest.of(document | {"kind": kind, "metadata": metadata})


#: What admission adds to a pod's placement. Its priority makes no difference on an empty node.
KINDS = [replace(LISTED[k], decode=partial(_decode, k)) for k in ("LimitRange", "RuntimeClass")]


class AdmissionDefaults:
    """Watches LimitRanges and RuntimeClasses, and applies them to pods."""

    def __init__(self, client: ApiClient) -> None:
        self._by_namespace: dict[str, dict[str, Manifest]] = {}
        self._reflectors = [Reflector(client, kind, self._updated, self._deleted) for kind in KINDS]

    @property
    def synced(self) -> bool:
        """Whether both kinds have been listed."""
        return all(reflector.synced.is_set() for reflector in self._reflectors)

    async def run(self) -> None:
        """Watch until cancelled."""
        await asyncio.gather(*(reflector.run() for reflector in self._reflectors))

    def admit(self, pod: Json) -> Json:
        """Return the pod as the API server would store it. Raises `NoOpinionError`."""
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

    def _updated(self, manifest: Manifest) -> None:
        self._by_namespace.setdefault(manifest.namespace, {})[manifest.name] = manifest

    def _deleted(self, manifest: Manifest) -> None:
        del self._by_namespace[manifest.namespace][manifest.name]
        if not self._by_namespace[manifest.namespace]:
            del self._by_namespace[manifest.namespace]
