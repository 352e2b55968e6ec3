"""A cluster's objects as they stood at one moment, whether listed live or read from files."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import msgspec

from scheduler.model.record import Record

Json = dict[str, Any]


class _Owner(msgspec.Struct):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class _Metadata(msgspec.Struct, rename="camel"):
    owner_references: tuple[_Owner, ...] = ()


class _Owned(msgspec.Struct):
    metadata: _Metadata


_OWNED = msgspec.json.Decoder(_Owned)


class Ref(NamedTuple):
    kind: str
    #: Empty for a cluster-scoped object.
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


class Manifest(Record, frozen=True):
    """One object. It is kept as JSON text, which takes a tenth of the memory of dictionaries."""

    kind: str
    namespace: str
    name: str
    data: bytes
    #: The file that it came from, for errors. Empty for an object that an API server listed.
    source: str = ""

    @classmethod
    def of(cls, document: Json, source: str = "") -> Self:
        metadata = document["metadata"]
        return cls(
            kind=document["kind"],
            namespace=metadata.get("namespace", ""),
            name=metadata["name"],
            data=msgspec.json.encode(document),
            source=source,
        )

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.namespace, self.name)

    @property
    def controller(self) -> Ref | None:
        owners = _OWNED.decode(self.data).metadata.owner_references
        return next((Ref(o.kind, self.namespace, o.name) for o in owners if o.controller), None)

    def load(self) -> Json:
        """A copy that the caller may change."""
        document: Json = msgspec.json.decode(self.data)
        return document

    def __str__(self) -> str:
        return f"{self.source}: {self.ref}" if self.source else str(self.ref)


class Snapshot:
    """Objects are as an API server stores them: defaults applied, and pods with a UID."""

    def __init__(
        self, manifests: Iterable[Manifest] = (), unreadable: Mapping[str, str] | None = None
    ) -> None:
        #: The kinds that could not be listed, each with the reason.
        self.unreadable = dict(unreadable or {})
        #: Finished pods with a gang's label. They are kept apart, since no other pod has finished.
        self.finished_members: dict[Ref, Manifest] = {}
        #: The objects that a person wrote, which unlike a snapshot's have all their fields.
        self.by_hand: set[Ref] = set()
        #: Whether it is of the first format, which lacks some of what advice needs.
        self.outdated = False
        #: For a file that `berth snapshot` wrote, the third-party plugins whose input it kept.
        self.pruned_for: frozenset[str] | None = None
        self._by_kind: dict[str, dict[tuple[str, str], Manifest]] = {}
        for manifest in manifests:
            self.add(manifest)

    def __iter__(self) -> Iterator[Manifest]:
        return (manifest for kind in self._by_kind.values() for manifest in kind.values())

    def add(self, manifest: Manifest) -> None:
        """Replace any object of the same kind and name."""
        self._by_kind.setdefault(manifest.kind, {})[manifest.namespace, manifest.name] = manifest

    def remove(self, ref: Ref) -> None:
        self._by_kind.get(ref.kind, {}).pop((ref.namespace, ref.name), None)

    def get(self, ref: Ref) -> Manifest | None:
        return self._by_kind.get(ref.kind, {}).get((ref.namespace, ref.name))

    def of_kind(self, kind: str) -> Collection[Manifest]:
        return self._by_kind.get(kind, {}).values()

    def owner_of(self, manifest: Manifest) -> Manifest:
        """The topmost controller that the snapshot holds: a pod's Deployment, or the pod itself."""
        seen = {manifest.ref}
        while (ref := manifest.controller) and ref not in seen and (owner := self.get(ref)):
            seen.add(ref)
            manifest = owner
        return manifest
