"""A cluster's objects as they stood at one moment, whether listed live or read from files."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from scheduler.model import wire
from scheduler.model.errors import UserError
from scheduler.model.features import BASELINE
from scheduler.model.record import Record
from scheduler.model.suggest import did_you_mean
from scheduler.plugins.registry import kind_key

Json = dict[str, Any]
_T = TypeVar("_T")

TEMPLATE_HASH = "pod-template-hash"
REVISION_LABELS = (TEMPLATE_HASH, "controller-revision-hash")


class _Owners(wire.Wire, frozen=True):
    """The owners in an object's `metadata`."""

    owner_references: tuple[wire.OwnerReference, ...] = ()


class _Owned(msgspec.Struct):
    """Any object, of which only the owners are read."""

    metadata: _Owners


_JSON = msgspec.json.Decoder(Json)
_OWNED = msgspec.json.Decoder(_Owned)


def kind_of(document: Json) -> str:
    """Return the name under which a decoded object's kind is filed."""
    return kind_key(document.get("apiVersion", ""), document["kind"])


class Ref(NamedTuple):
    """The kind, namespace and name that identify an object."""

    #: The `Kind.key`, which has the API group where several kinds share a name.
    kind: str
    #: Empty for a cluster-scoped object.
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


class Manifest(Record, frozen=True):
    """One Kubernetes object, kept as JSON text, which takes a tenth of a dictionary's memory."""

    kind: str
    namespace: str
    name: str
    data: bytes
    #: The file that it came from, for errors. Empty for an object that an API server listed.
    source: str = ""

    @classmethod
    def of(cls, document: Json, source: str = "") -> Self:
        """Return the manifest of a decoded object."""
        metadata = document["metadata"]
        namespace, data = metadata.get("namespace", ""), msgspec.json.encode(document)
        return cls(kind_of(document), namespace, metadata["name"], data, source)

    @property
    def ref(self) -> Ref:
        """Its kind, namespace and name."""
        return Ref(self.kind, self.namespace, self.name)

    key = ref  # The name under which a `Reflector` asks for it.

    @property
    def controller(self) -> Ref | None:
        """The owner that controls it, if it has one."""
        owners = _OWNED.decode(self.data).metadata.owner_references
        return next((Ref(o.kind, self.namespace, o.name) for o in owners if o.controller), None)

    def load(self) -> Json:
        """Return the decoded object, as a copy that the caller may change."""
        return _JSON.decode(self.data)

    def decode(self, decoder: Callable[[bytes], _T]) -> _T:
        """Return what `decoder` makes of the JSON. A ValueError becomes a `UserError`."""
        try:
            return decoder(self.data)
        except ValueError as error:
            raise UserError(f"{self}: {error}") from None

    def __str__(self) -> str:
        return f"{self.source}: {self.ref}" if self.source else str(self.ref)


class Snapshot:
    """A cluster's objects as an API server stores them: defaults applied, and pods with a UID."""

    def __init__(
        self, manifests: Iterable[Manifest] = (), unreadable: Mapping[str, str] | None = None
    ) -> None:
        #: The kinds that could not be listed, each with the reason.
        self.unreadable = dict(unreadable or {})
        #: The minor version of Kubernetes that the cluster's API server emulates.
        self.minor = BASELINE
        #: Finished pods that are in a gang. They are kept apart, since no other pod has finished.
        self.finished_members: dict[Ref, Manifest] = {}
        #: The objects that a person wrote, which unlike a snapshot's have all their fields.
        self.by_hand: set[Ref] = set()
        #: Whether it is of the first format, which lacks some of what advice needs.
        self.outdated = False
        #: Why it has no ResourceClaims or devices although the cluster may, or "".
        self.without_devices = ""
        #: For a file that `berth snapshot` wrote, the third-party plugins whose input it kept.
        self.pruned_for: frozenset[str] | None = None
        self._by_kind: dict[str, dict[tuple[str, str], Manifest]] = {}
        for manifest in manifests:
            self.add(manifest)

    def __iter__(self) -> Iterator[Manifest]:
        return (manifest for kind in self._by_kind.values() for manifest in kind.values())

    def add(self, manifest: Manifest) -> None:
        """Add an object, in place of any with the same kind, namespace and name."""
        self._by_kind.setdefault(manifest.kind, {})[manifest.namespace, manifest.name] = manifest

    def remove(self, ref: Ref) -> None:
        """Remove an object, if it is there."""
        self._by_kind.get(ref.kind, {}).pop((ref.namespace, ref.name), None)

    def get(self, ref: Ref) -> Manifest | None:
        """Return an object, or None."""
        return self._by_kind.get(ref.kind, {}).get((ref.namespace, ref.name))

    def of_kind(self, kind: str) -> Collection[Manifest]:
        """Return all the objects of one kind."""
        return self._by_kind.get(kind, {}).values()

    def owner_of(self, manifest: Manifest) -> Manifest:
        """Return an object's topmost controller in the snapshot, or else the object itself."""
        seen = {manifest.ref}
        while (ref := manifest.controller) and ref not in seen and (owner := self.get(ref)):
            seen.add(ref)
            manifest = owner
        return manifest

    def workload_above(self, controller: Ref, template_hash: str | None) -> Ref:
        """Return the workload at the top of a pod's chain of controllers, even if some are missing.

        A ReplicaSet that is missing still tells its Deployment, by its name and the pod's hash.
        """
        if manifest := self.get(controller):
            top = self.owner_of(manifest)
            return top.controller or top.ref
        name, _, suffix = controller.name.rpartition("-")
        deployment = Ref("Deployment", controller.namespace, name)
        if controller.kind == "ReplicaSet" and (suffix == template_hash or self.get(deployment)):
            return deployment
        return controller

    def check_namespace(self, name: str | None) -> None:
        """Raise `UserError` for a namespace that does not exist, or it would pass for healthy."""
        if name is None or "Namespace" in self.unreadable:
            return
        # A file may have a namespace's objects, and not the Namespace.
        names = {each.name if each.kind == "Namespace" else each.namespace for each in self}
        if name not in names:
            raise UserError(f'the cluster has no namespace "{name}".{did_you_mean(name, names)}')
