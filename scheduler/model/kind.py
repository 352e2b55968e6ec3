"""A kind of object: where an API server keeps it, and how it is decoded."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

import msgspec

from scheduler.model.errors import third_party_code

_T_co = TypeVar("_T_co", covariant=True)
_Decoder = Callable[[bytes | msgspec.Raw], _T_co]


@dataclass(frozen=True)
class Kind(Generic[_T_co]):
    """A kind of Kubernetes object, as in `Kind("example.com/v1", "Rack", "racks", spec=Rack)`.

    One declaration drives the watch, the check of permissions, snapshots and the reading of files.
    """

    api_version: str
    name: str
    plural: str
    _: KW_ONLY
    #: The type into which each object's `spec` is decoded, such as a `msgspec.Struct`.
    spec: type[_T_co] | None = None
    #: The top-level field that `spec` describes, if that is another, such as `status` or `data`.
    field: str = "spec"
    namespaced: bool = False
    #: For a built-in kind, in place of `spec`: makes an object's record, or raises ValueError.
    decode: _Decoder[_T_co] = dataclasses.field(default=None, compare=False, repr=False)  # type: ignore[assignment]
    field_selector: str = ""
    label_selector: str = ""
    #: Whether Berth does without it where the API server lacks it, or forbids it.
    optional: bool = False
    #: Whether two leaders' writes to different objects of the kind can conflict. While it is not
    #: known to be current, it is in `Cluster.unlisted`, and the pods that need it wait.
    critical: bool = False
    #: What earlier releases serve it as, in the same form, the newest first.
    older_versions: tuple[str, ...] = ()
    #: What its watch is called in logs and metrics, if not by its plural.
    watch_name: str = ""
    #: Whether it shares its name with another built-in kind, and so is filed with its API group.
    qualified: bool = False

    def __post_init__(self) -> None:
        if not (self.name[:1].isupper() and self.plural.islower()):
            raise ValueError('a Kind is written as in Kind("example.com/v1", "Rack", "racks")')
        if self.spec is not None:
            object.__setattr__(self, "decode", _spec_decoder(self))
            # Without its objects only the pods wait that a plugin judges by them.
            object.__setattr__(self, "optional", True)
        elif self.decode is None:
            raise TypeError(f"the Kind {self.name} needs a spec: the type to decode objects into")

    @property
    def versions(self) -> "list[Kind[_T_co]]":
        """It as each API version has it, in the order in which to try them."""
        return [self, *(dataclasses.replace(self, api_version=v) for v in self.older_versions)]

    @property
    def key(self) -> str:
        """What tells it from the other built-in kinds: `Pod`, or `PodGroup.scheduling.k8s.io`."""
        return f"{self.name}.{self.group}" if self.qualified else self.name

    @property
    def title(self) -> str:
        """What its watch is called in logs and metrics."""
        return self.watch_name or self.plural

    @property
    def group(self) -> str:
        """Its API group, which is empty for the core group."""
        return self.api_version.rpartition("/")[0]

    @property
    def path(self) -> str:
        """The URL path of the collection across all namespaces."""
        return self.path_in("")

    def path_in(self, namespace: str) -> str:
        """Return the URL path of the collection in one namespace, or in all for an empty name."""
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"/{'apis' if self.group else 'api'}/{self.api_version}{scope}/{self.plural}"


@dataclass(frozen=True, slots=True)
class CustomObject:
    """The record of an object whose `Kind` has a `spec`, as a third-party plugin's has."""

    kind: Kind[object]
    #: Its name, after "namespace/" if it has one.
    key: str
    #: The JSON of its spec. Records are compared by this, since the spec may be of any type.
    written: bytes
    #: None where the object does not match its kind. `problem` then says how.
    spec: object = dataclasses.field(default=None, compare=False)
    problem: str = ""


class _Metadata(msgspec.Struct):
    """The name and namespace of an object."""

    name: str = ""
    namespace: str = ""


class _Named(msgspec.Struct):
    """An object of which only those are read."""

    metadata: _Metadata


_NAMED = msgspec.json.Decoder(_Named)
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def _spec_decoder(kind: Kind[Any]) -> _Decoder[CustomObject]:
    decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(kind.spec)

    def decode(data: bytes | msgspec.Raw) -> CustomObject:
        metadata = _NAMED.decode(data).metadata
        key = f"{metadata.namespace}/{metadata.name}".removeprefix("/")
        written = bytes(_FIELDS.decode(data).get(kind.field, b"null"))
        problem = "it has a namespace, and the plugin's Kind lacks namespaced=True"
        try:
            if kind.namespaced or not metadata.namespace:
                with third_party_code():  # Its `__post_init__` may raise anything.
                    spec = decoder.decode(b"{}" if written == b"null" else written)
                return CustomObject(kind, key, written, spec)
        except Exception as error:
            problem = f"{kind.field}: {error}"
        why = f"{kind.name} {key} does not match the type that a plugin gives it: {problem}"
        return CustomObject(kind, key, written, None, why)

    return decode
